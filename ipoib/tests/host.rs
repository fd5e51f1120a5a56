//! The protocol against frames that are spelled out byte by byte.

use std::net::Ipv4Addr;

use bareib_ipoib::wire::{LinkAddress, checksum};
use bareib_ipoib::{Host, Interface, Reply, Schedule};
use bareib_verbs::time::{Duration, Instant};
use bareib_verbs::{PKey, PortNumber, Qpn};
use proptest::prelude::*;

const INTERFACE: Interface = Interface::new(PortNumber(1), Ipv4Addr::new(192, 0, 2, 1), 24);
const OWN: &str = "00000048 fe80000000000000 0002c90300000001";
const ASKER: &str = "80000049 fe80000000000000 0002c90300000002";
const NOBODY: &str = "00000000 0000000000000000 0000000000000000";

fn bytes(hexadecimal: &str) -> Vec<u8> {
    let digits: Vec<_> = hexadecimal.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect()
}

fn host() -> Host {
    let mut host = Host::new(INTERFACE);
    host.link = LinkAddress::read(&bytes(OWN)).unwrap();
    host
}

fn answer(host: &mut Host, mut frame: Vec<u8>) -> Option<Vec<u8>> {
    host.receive(&mut frame).map(|reply| frame[..reply.len].into())
}

fn arp(operation: u8, sender_link: &str, sender: u8, target_link: &str, target: u8) -> Vec<u8> {
    bytes(&format!(
        "08060000 0020 0800 14 04 00{operation:02x} {sender_link} c00002{sender:02x} {target_link} c00002{target:02x}"
    ))
}

/// An ICMP packet between two hosts of the network. `fragment` is the word of flags and offset.
fn ip(source: u8, destination: u8, fragment: u16, payload: &[u8]) -> Vec<u8> {
    let length = 20 + payload.len();
    let mut header =
        bytes(&format!("4500 {length:04x} 1234 {fragment:04x} 4001 0000 c00002{source:02x} c00002{destination:02x}"));
    let sum = checksum(&header);
    header[10..12].copy_from_slice(&sum.to_be_bytes());
    [&[8, 0, 0, 0], &header[..], payload].concat()
}

fn echo(kind: u8, data: &[u8]) -> Vec<u8> {
    let mut message = [&[kind, 0, 0, 0, 0, 7, 0, 9], data].concat();
    let sum = checksum(&message);
    message[2..4].copy_from_slice(&sum.to_be_bytes());
    message
}

#[test]
fn the_checksum_is_that_of_rfc_1071() {
    assert_eq!([checksum(&bytes("0001 f203 f4f5 f6f7")), checksum(&[1])], [!0xddf2, !0x0100]);
}

#[test]
fn arp_is_answered_at_the_queue_pair_that_it_names() {
    let mut frame = arp(1, ASKER, 2, NOBODY, 1);
    assert_eq!(host().receive(&mut frame), Some(Reply { len: 60, qpn: Some(Qpn(0x49)) }));
    assert_eq!(frame, arp(2, OWN, 1, ASKER, 2));
    assert_eq!(host().announcement()[..], arp(1, OWN, 1, NOBODY, 1));
}

#[test]
fn what_gets_no_answer_is_counted_by_its_cause() {
    let damaged = |mut frame: Vec<u8>, place: usize| {
        frame[place] ^= 1;
        frame
    };
    let ping = ip(2, 1, 0, &echo(8, b"data"));
    let ignored = [
        arp(1, ASKER, 2, NOBODY, 3),
        arp(2, ASKER, 2, OWN, 1),
        arp(1, OWN, 1, NOBODY, 1),
        bytes("86dd0000"),
        ip(2, 255, 0, &echo(8, b"")),
        ip(255, 1, 0, &echo(8, b"")),
        ip(2, 1, 0, &echo(0, b"")),
        ip(2, 1, 5, b"a stray fragment"),
    ];
    let malformed = [
        vec![8],
        arp(1, NOBODY, 2, NOBODY, 1),
        damaged(arp(1, ASKER, 2, NOBODY, 1), 8),
        ping[..ping.len() - 1].into(),
        damaged(ping.clone(), 12),
        damaged(ping.clone(), 33),
        ip(2, 1, 0, &[8, 0, 0xf7, 0xff]),
    ];
    for (frames, counts) in
        [(&ignored[..], (1, 0, 0)), (&malformed, (0, 1, 0)), (&[arp(1, ASKER, 1, NOBODY, 1)], (0, 0, 1))]
    {
        for frame in frames {
            let mut host = host();
            assert_eq!(answer(&mut host, frame.clone()), None);
            assert_eq!((host.counters.ignored, host.counters.malformed, host.counters.conflicts), counts, "{frame:x?}");
        }
    }
}

#[test]
fn a_wrong_list_of_interfaces_is_refused_with_its_cause() {
    let at = |last| Interface { address: Ipv4Addr::new(192, 0, 2, last), ..INTERFACE };
    for (interfaces, cause) in [
        (vec![Interface { prefix_length: 33, ..INTERFACE }], "longer than 32 bits"),
        (vec![Interface { pkey: PKey(0x8000), ..INTERFACE }], "names no partition"),
        (vec![at(255)], "192.0.2.255/24 on port 1, P_Key 0xffff: the address is not a host's"),
        (vec![at(1), Interface { pkey: PKey(0x7fff), ..at(1) }], "given twice"),
        ((1..10).map(at).collect(), "more than the 8"),
    ] {
        let error = Interface::check_all(&interfaces).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(
        Interface::check_all(&[Interface { prefix_length: 31, ..at(0) }, Interface { prefix_length: 32, ..at(9) }]),
        Ok(())
    );
}

#[test]
fn joins_back_off_and_an_event_during_one_calls_for_another() {
    let (mut schedule, now) = (Schedule::default(), Instant::ZERO + Duration::from_secs(5));
    let pauses = [false, false, false, false, false, false, false, true, false].map(|joined| {
        schedule.begin();
        schedule.finish(now, joined);
        (schedule.due() - now).as_millis()
    });
    assert_eq!(pauses, [50, 100, 200, 400, 800, 1600, 2000, 60_000, 50]);
    schedule.begin();
    schedule.disturb();
    schedule.finish(now, true);
    assert!(schedule.due() <= now);
}

proptest! {
    #[test]
    fn a_ping_comes_back_in_the_fragments_that_it_went_in(data: Vec<u8>, words in 1..20_usize) {
        let (mut host, request, reply) = (host(), echo(8, &data), echo(0, &data));
        for (number, (request, reply_part)) in request.chunks(8 * words).zip(reply.chunks(8 * words)).enumerate() {
            let fragment = u16::from((number + 1) * 8 * words < reply.len()) << 13 | (number * words) as u16;
            prop_assert_eq!(answer(&mut host, ip(2, 1, fragment, request)), Some(ip(1, 2, fragment, reply_part)));
        }
        prop_assert_eq!(host.counters.echoed, 1);
    }

    #[test]
    fn no_answer_is_longer_than_its_frame(is_arp: bool, damage: Vec<(prop::sample::Index, u8)>, len in 0..80_usize) {
        let mut frame = if is_arp { arp(1, ASKER, 2, NOBODY, 1) } else { ip(2, 1, 0, &echo(8, b"data")) };
        for (place, byte) in damage.into_iter().take(2) {
            *place.get_mut(&mut frame) = byte;
        }
        frame.resize(len, 0);
        prop_assert!(host().receive(&mut frame).is_none_or(|reply| reply.len <= len));
    }
}
