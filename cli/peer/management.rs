//! A management datagram that uses every part of an address, through libibumad.
#![expect(unsafe_code, reason = "calls a C library")]

use crate::library::{call, succeed};
use crate::link::{address_from, gid, ports};
use crate::requests::{HOP_LIMIT, PATH_BITS, PKEY_INDEX, SERVICE_LEVEL};
use crate::verbs::Card;

const MAD_SIZE: i32 = 256;
const PERFORMANCE: u8 = 4;
const GET: u8 = 0x01;
const RESPONSE: u8 = 0x81;
const PORT_COUNTERS: u16 = 0x12;
const GENERAL_QKEY: u32 = 0x8001_0000;
/// Enough to go round the send queue of QP1.
const REQUESTS: u64 = 260;
const PATIENCE_MS: i32 = 60_000;

/// `struct ib_user_mad`, and the datagram that follows it.
#[repr(C)]
#[derive(Default)]
struct Message {
    agent: u32,
    status: u32,
    timeout_retries_length: [u32; 3],
    qpn: [u8; 4],
    qkey: [u8; 4],
    lid: [u8; 2],
    service_level: u8,
    path_bits: u8,
    global: u8,
    gid_index: u8,
    hop_limit: u8,
    traffic_class: u8,
    gid: [u8; 16],
    flow_label: u32,
    pkey_index: u16,
    reserved: [u8; 6],
    version_class_version: [u8; 3],
    method: u8,
    mad_status: u16,
    class_specific: u16,
    transaction: u64,
    attribute: [u8; 2],
    rest_of_header: [u16; 23],
    data: [u8; 2],
    rest_of_data: [[u16; 19]; 5],
}

/// Asks the last port for its counters, at its second LID and in its second partition.
pub fn far_fetched_request(_: &Card) {
    let port = succeed(call!(umad_open_port(0 => usize, 1 => i32) -> i32));
    let agent =
        succeed(call!(umad_register(port => i32, PERFORMANCE.into() => i32, 1 => i32, 0 => u8, 0 => usize) -> i32));
    (1..=REQUESTS).for_each(|transaction| ask(port, agent, transaction));
}

fn ask(port: i32, agent: i32, transaction: u64) {
    let mut message = Message {
        qpn: 1_u32.to_be_bytes(),
        qkey: GENERAL_QKEY.to_be_bytes(),
        lid: (address_from(1).lid | u16::from(PATH_BITS)).to_be_bytes(),
        service_level: SERVICE_LEVEL,
        global: 1,
        hop_limit: HOP_LIMIT,
        gid: gid(ports()),
        pkey_index: PKEY_INDEX,
        version_class_version: [1, PERFORMANCE, 1],
        method: GET,
        transaction: transaction.to_be(),
        attribute: PORT_COUNTERS.to_be_bytes(),
        data: [0, ports()],
        ..Message::default()
    };
    let mut length = MAD_SIZE;
    succeed(
        call!(umad_send(port => i32, agent => i32, &mut message => *mut Message, length => i32, PATIENCE_MS => i32, 0 => i32) -> i32),
    );
    succeed(call!(umad_recv(port => i32, &mut message => *mut Message, &mut length => *mut i32, -1 => i32) -> i32));
    assert_eq!((message.status, message.method, message.mad_status), (0, RESPONSE, 0));
    assert_eq!((message.service_level, message.pkey_index), (SERVICE_LEVEL, PKEY_INDEX));
}
