//! Two queue pairs of one card, on its first and last port. With two ports their packets cross the switch.

use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::ptr::null_mut;

use crate::abi::*;
use crate::requests::{self, Attribute, CONNECTING, State, Transport};
use crate::verbs::{Card, wait_for};

#[derive(Clone, Copy)]
pub struct End {
    pub qp: Handle,
    pub number: u32,
    pub cq: Handle,
    pub attributes: QpAttributes,
    pub transport: Transport,
}

fn ports_folder() -> PathBuf {
    std::fs::read_dir("/sys/class/infiniband").unwrap().next().unwrap().unwrap().path().join("ports")
}

fn port_fact(port: u8, name: &str) -> String {
    std::fs::read_to_string(ports_folder().join(format!("{port}/{name}"))).unwrap().trim().into()
}

pub fn ports() -> u8 {
    std::fs::read_dir(ports_folder()).unwrap().count() as u8
}

pub fn gid(port: u8) -> [u8; 16] {
    port_fact(port, "gids/0").parse::<Ipv6Addr>().unwrap().octets()
}

/// The way from one port to the other, or to itself if there is no other.
pub fn address_from(port: u8) -> Address {
    let lid = port_fact(ports() + 1 - port, "lid");
    Address { lid: u16::from_str_radix(lid.trim_start_matches("0x"), 16).unwrap(), port, ..Default::default() }
}

pub fn usual_attributes(path: Address, remote_qpn: u32) -> QpAttributes {
    QpAttributes {
        port: path.port,
        access: ALL_ACCESS,
        qkey: requests::QKEY,
        mtu: requests::MTU.into(),
        path,
        remote_qpn,
        receive_psn: requests::PSN,
        send_psn: requests::PSN,
        depths: [requests::READS; 2],
        min_rnr_timer: requests::RNR_TIMER,
        timeout: requests::ACK_TIMEOUT,
        retries: [requests::RETRIES; 2],
        ..Default::default()
    }
}

/// The mask of those attributes that the transport has.
fn mask_of(given: &[Attribute], transport: Transport) -> i32 {
    let bits = given.iter().filter(|attribute| attribute.suits(transport)).map(|attribute| match attribute {
        Attribute::Port => mask::PORT,
        Attribute::PKey => mask::PKEY_INDEX,
        Attribute::QKey => mask::QKEY,
        Attribute::Access => mask::ACCESS,
        Attribute::Connection => mask::CONNECTION,
        Attribute::Path => mask::PATH | mask::PORT,
        Attribute::SendPsn => mask::SEND_PSN,
        Attribute::ResponderDepth => mask::RESPONDER_DEPTH,
        Attribute::RnrTimer => mask::RNR_TIMER,
        Attribute::Retrying => mask::RETRYING,
        Attribute::Alternate => mask::ALTERNATE_PATH,
        Attribute::Migration => mask::MIGRATION,
        Attribute::ReportDrained => mask::REPORT_DRAINED,
    });
    bits.fold(0, |all, bits| all | bits)
}

pub fn signalled(opcode: u32) -> Request {
    Request { opcode, flags: flag::SIGNALLED, ..Default::default() }
}

pub fn rdma(opcode: u32, remote: Segment) -> Request {
    Request { remote: [remote.address, remote.key.into(), 0, 0], ..signalled(opcode) }
}

pub fn atomic(opcode: u32, remote: Segment, operand: u64, swap: u64) -> Request {
    Request { remote: [remote.address, operand, swap, remote.key.into()], ..signalled(opcode) }
}

impl Card {
    /// Both ends in RTR, each with a CQ of that size. The second may receive through an SRQ.
    pub fn receivers(&self, transport: u32, entries: i32, srq: Handle) -> [End; 2] {
        let cqs = [(); 2].map(|()| self.cq(entries));
        let qps = [self.qp(transport, cqs[0], null_mut()), self.qp(transport, cqs[1], srq)];
        let transport = match transport {
            RC => Transport::Rc,
            UC => Transport::Uc,
            _ => Transport::Ud,
        };
        [(0, 1), (1, ports())].map(|(side, port)| {
            let ((qp, number), attributes) = (qps[side], usual_attributes(address_from(port), qps[1 - side].1));
            let end = End { qp, number, cq: cqs[side], attributes, transport };
            CONNECTING[..2].iter().for_each(|&step| self.make_move(end, step));
            end
        })
    }

    pub fn start(&self, end: End) -> End {
        self.make_move(end, CONNECTING[2]);
        end
    }

    #[track_caller]
    pub fn make_move(&self, end: End, (to, given): (State, &[Attribute])) {
        let to = match to {
            State::Reset => state::RESET,
            State::Init => state::INIT,
            State::Rtr => state::RTR,
            State::Rts => state::RTS,
            State::Sqd => state::SQD,
            State::Error => state::ERROR,
        };
        self.enter(end, to, mask_of(given, end.transport));
    }

    pub fn connect(&self, transport: u32) -> [End; 2] {
        self.receivers(transport, 64, null_mut()).map(|end| self.start(end))
    }

    #[track_caller]
    pub fn enter(&self, end: End, state: u32, mask: i32) {
        self.modify(end.qp, QpAttributes { state, ..end.attributes }, mask);
    }

    /// Waits for the next completion, which must have that status.
    #[track_caller]
    pub fn expect(&self, end: End, status: u32) -> Completion {
        let completion = wait_for(|| self.poll(end.cq));
        assert_eq!(completion.status, status, "{completion:?}");
        completion
    }

    #[track_caller]
    pub fn run(&self, end: End, request: Request, data: &[Segment], status: u32) -> Completion {
        self.post(end.qp, &[(request, data)]);
        self.expect(end, status)
    }

    #[track_caller]
    pub fn expect_events(&self, kinds: &[u32]) {
        assert_eq!(kinds.iter().map(|_| wait_for(|| self.event())).collect::<Vec<_>>(), kinds);
    }
}
