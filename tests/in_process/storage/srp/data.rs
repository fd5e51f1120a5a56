//! Every way that data is described, to and from both kinds of disk.

use bareib_emu::CardKind;
use bareib_storage::block::Request;
use bareib_storage::srp::{self, InitiatorError, Transfer};
use bareib_storage::{Limits, ServiceConfig};
use bareib_test_support::srp::{Buffer, READ, SrpSession, WRITE, build_cdb, build_cm_request, build_login};
use bareib_verbs::Wait;

use super::{Appliance, Options, RAM, SLOW, on_card, session, with_each_mode, with_session, with_target};
use crate::connections::call;
use crate::fixture::{End, pattern};

/// `count` pieces that add up to `len`, last first, with a gap after each if there is room.
fn pieces(count: usize, len: usize) -> Vec<(usize, usize)> {
    let (each, gap) = (len / count, if len < 1 << 20 { 24 } else { 0 });
    let piece = |n: usize| (n * (each + gap), if n == count - 1 { len - n * each } else { each });
    (0..count).rev().map(piece).collect()
}

/// Writes through a list, checks the disk, and reads back through the same list.
async fn round_trip(
    wait: Wait,
    appliance: Appliance,
    host: &SrpSession,
    lun: u8,
    pieces: &[(usize, usize)],
    held: usize,
) {
    let len = pieces.iter().map(|(_, len)| len).sum();
    let (bytes, first) = (&pattern(len + held)[held..], pieces.len() as u64 % 1000);
    let mut rest = bytes;
    pieces.iter().for_each(|(offset, len)| host.memory.write(*offset, rest.split_off(..*len).unwrap()).unwrap());
    for opening in [WRITE, READ] {
        let unit = host.build_command(
            lun,
            build_cdb(opening, first, len / 512),
            opening == WRITE,
            &Buffer::Indirect(pieces.to_vec(), held),
        );
        let answer = host.execute(wait, &unit).await;
        assert_eq!((answer.outcome(), answer.0[18]), (Ok(()), 0), "{} pieces on LUN {lun}", pieces.len());
        if opening == WRITE {
            assert!(appliance.contents(lun, first * 512, len) == bytes);
            pieces.iter().for_each(|(offset, len)| host.memory.write(*offset, &vec![0; *len]).unwrap());
        }
    }
    assert!(pieces.iter().map(|piece| host.read_memory(*piece)).collect::<Vec<_>>().concat() == bytes);
}

#[test]
fn direct_listed_and_immediate_data_reach_both_disks_on_every_card() {
    for shared in [true, false] {
        with_target(
            || Options::sharing(shared),
            async |wait, pair, appliance| {
                let host = session(wait, pair).await;
                for lun in [RAM, SLOW] {
                    for len in [512, 4096, 66_048] {
                        host.write(wait, lun, WRITE, 3, &pattern(len)).await.unwrap();
                        assert!(host.read(wait, lun, 3, len).await.unwrap() == pattern(len));
                    }
                    let bytes = &pattern(7681)[1..];
                    let unit = host.build_command(lun, build_cdb(WRITE, 500, 15), true, &Buffer::Immediate(bytes));
                    assert_eq!(host.execute(wait, &unit).await.outcome(), Ok(()));
                    assert!(appliance.contents(lun, 500 * 512, bytes.len()) == bytes);
                    round_trip(wait, appliance, &host, lun, &pieces(255, 70_144), 255).await;
                }
                let counters = appliance.target.counters();
                assert_eq!((counters.immediate, counters.tables_fetched), (2, 0));
                appliance.assert_idle(wait, 1).await;
            },
        );
    }
}

#[test]
fn f21_descriptors_that_are_not_in_the_command_are_fetched() {
    with_each_mode(async |wait, pair, appliance| {
        let host = session(wait, pair).await;
        for lun in [RAM, SLOW] {
            round_trip(wait, appliance, &host, lun, &pieces(143, 143 * 512), 128).await;
            round_trip(wait, appliance, &host, lun, &[(0, 0), (7, 1), (100, 0), (200, 1023), (9, 0)], 0).await;
        }
        assert_eq!(appliance.target.counters().tables_fetched, 8);
        appliance.assert_idle(wait, 1).await;
    });
}

#[test]
fn four_mebibytes_pass_through_one_chunk_and_a_table_of_2048() {
    let options = Options { limits: Limits { chunks: 1, ..Options::default().limits }, ..Options::default() };
    with_session(&options, async |wait, _, appliance, host| {
        for lun in [RAM, SLOW] {
            round_trip(wait, appliance, &host, lun, &pieces(2048, 4 << 20), 128).await;
        }
        assert_eq!(appliance.target.counters().longest_transfer, 4 << 20);
        appliance.assert_idle(wait, 1).await;
    });
}

#[test]
fn f22_a_write_of_17_reads_completes_whatever_the_initiator_serves_at_once() {
    with_each_mode(async |wait, pair, appliance| {
        for resources in [1, 4, 16] {
            let mut connect = build_cm_request(pair.a, pair.b);
            connect.offer.responder_resources = resources;
            let host = SrpSession::connect(wait, pair.a, connect, build_login(pair.a, pair.b))
                .await
                .unwrap()
                .clear_unit_attentions(wait)
                .await;
            // The model fails a responder that is sent more reads than it agreed to.
            assert_eq!(host.id.terms().unwrap().responder_resources, resources);
            round_trip(wait, appliance, &host, RAM, &pieces(17, 17 * 512), 17).await;
        }
    });
}

#[test]
fn full_queues_everywhere_lose_nothing() {
    for shared_receives in [0, 8] {
        let service = ServiceConfig { shared_receives, ..ServiceConfig::default() };
        let options =
            Options { limits: Limits { chunks: 3, ..Options::default().limits }, service, ..Options::default() };
        options.medium.lock().unwrap().depth = 2;
        with_session(&options, async |wait, pair, appliance, first| {
            let hosts = [first, session(wait, pair).await, session(wait, pair).await];
            let (depth, len) = (hosts[0].login_response.credits() as usize, 72 << 10);
            let bytes = pattern(depth * len + hosts.len());
            for opening in [WRITE, READ] {
                for (number, host) in hosts.iter().enumerate() {
                    let fill =
                        if opening == WRITE { bytes[number..][..depth * len].to_vec() } else { vec![0; depth * len] };
                    host.memory.write(0, &fill).unwrap();
                    for n in 0..depth {
                        let cdb = build_cdb(opening, ((number * depth + n) * len / 512) as u64, len / 512);
                        let list = pieces(9, len).into_iter().map(|(_, len)| len).enumerate();
                        let list = list.map(|(place, each)| (n * len + place * each, each)).collect();
                        host.send(&host.build_command(SLOW, cdb, opening == WRITE, &Buffer::Indirect(list, 9)));
                    }
                }
                for host in &hosts {
                    for _ in 0..depth {
                        assert_eq!(host.receive(wait).await.outcome(), Ok(()));
                    }
                }
            }
            for (number, host) in hosts.iter().enumerate() {
                assert!(host.read_memory((0, depth * len)) == bytes[number..][..depth * len]);
            }
            appliance.assert_idle(wait, 3).await;
        });
    }
}

#[test]
fn blocks_past_two_tebibytes_are_not_those_below() {
    with_session(&Options::default(), async |wait, _, appliance, host| {
        host.write(wait, SLOW, WRITE, (1 << 32) + 1, &[7; 512]).await.unwrap();
        assert_eq!(appliance.contents(SLOW, (2 << 40) + 512, 512), [7; 512]);
        assert_eq!(host.read(wait, SLOW, 1, 512).await.unwrap(), [0; 512]);
    });
}

#[test]
fn data_is_not_copied_between_the_card_and_a_disk() {
    with_session(&Options::default(), async |wait, _, appliance, host| {
        let unit = host.build_command(SLOW, build_cdb(WRITE, 0, 1), true, &Buffer::Immediate(&[7; 512]));
        host.execute(wait, &unit).await.outcome().unwrap();
        // The disk was given the place in the message, which no chunk's alignment has.
        let log = &appliance.slow.medium().log;
        assert!(matches!(log[..], [Request::Write { from, .. }] if from.address().0 % 64 == 16), "{log:?}");
    });
}

#[test]
fn a_short_answer_is_cut_to_its_length_and_the_rest_is_counted() {
    with_session(&Options::default(), async |wait, _, _, host| {
        let mut inquiry = [0; 16];
        (inquiry[0], inquiry[4]) = (0x12, 36);
        for (room, under, over) in [(100, 64, 0), (36, 0, 0), (20, 0, 16)] {
            host.memory.write(0, &[0xee; 128]).unwrap();
            let response =
                host.execute(wait, &host.build_command(RAM, inquiry, false, &Buffer::Direct(0, room))).await.response();
            assert_eq!(
                (response.in_under(), response.in_over(), response.in_residual()),
                (under != 0, over != 0, under + over)
            );
            assert_eq!(host.read_memory((room.min(36), 64)), [0xee; 64]);
        }
    });
}

#[test]
fn the_small_initiator_writes_reads_and_reports() {
    on_card(CardKind::default(), &Options::default(), async |wait, pair, appliance| {
        let (end, path) = (End::new(wait, pair.a).await, call(&pair.a, &pair.b).path);
        let region = end.region(wait, 8192).await;
        region.write(0, &pattern(4096)).unwrap();
        let mut disk = srp::Initiator::log_in(wait, pair.a.cm, &end.pd, path, pair.b.device.guid()).await.unwrap();
        disk.transfer(wait, SLOW, 2, 8, Transfer::From(region.remote(), 4096)).await.unwrap();
        appliance.slow.medium().cut_power();
        disk.transfer(wait, SLOW, 2, 8, Transfer::Into(region.remote().plus(4096), 4096)).await.unwrap();
        let mut back = [0; 4096];
        region.read(4096, &mut back).unwrap();
        assert!(back[..] == pattern(4096));
        let absent = disk.command(wait, 3, [0; 16], Transfer::None).await;
        assert_eq!(absent, Err(InitiatorError::Status { status: 2, key: 5, code: 0x25, qualifier: 0 }));
        disk.log_out(wait).await.unwrap();
        appliance.assert_idle(wait, 0).await;
    });
}
