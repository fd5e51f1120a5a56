//! Linux's half of the [requests](crate::requests) that both drivers are given.

use std::ptr::null_mut;

use crate::abi::status::{LOCAL_PROTECTION, SUCCESS};
use crate::abi::*;
use crate::link::{End, address_from, atomic, gid, ports, rdma, signalled, usual_attributes};
use crate::requests::{self, Attribute, BATCH, Data, Form, Operation, SEGMENT, State, Transport};
use crate::verbs::Card;

/// Where requests land in the card's memory, and how much room each segment of a receive has.
const FAR: usize = 8192;
const ROOM: u32 = 256;
const GRH: usize = 40;
const MULTICAST_LID: u16 = 0xc001;

fn code(transport: Transport) -> u32 {
    match transport {
        Transport::Rc => RC,
        Transport::Uc => UC,
        Transport::Ud => UD,
    }
}

/// An address that leaves no field 0.
fn full_address(port: u8, lid: u16, gid: [u8; 16]) -> Address {
    let (flow_label, gid_index) = (requests::FLOW_LABEL, requests::GID_INDEX);
    let (hop_limit, traffic_class) = (requests::HOP_LIMIT, requests::TRAFFIC_CLASS);
    Address {
        route: Route { gid, flow_label, gid_index, hop_limit, traffic_class },
        lid,
        level_bits_rate_global: [requests::SERVICE_LEVEL, requests::PATH_BITS, requests::RATE, 1],
        port,
    }
}

pub fn tours(card: &Card) {
    let (cq, srq) = (card.cq(64), card.srq(7));
    for variant in requests::variants(ports(), card.largest_mtu()) {
        let path = full_address(variant.port, requests::PEER_LID, requests::PEER_GID);
        let attributes = QpAttributes {
            mtu: variant.mtu.into(),
            migration: variant.migration.into(),
            alternate: path,
            alternate_port: variant.port,
            alternate_timeout: requests::ACK_TIMEOUT,
            pkey_indexes: [requests::PKEY_INDEX; 2],
            report_drained: 1,
            ..usual_attributes(path, requests::PEER_QPN)
        };
        let transport = variant.transport;
        let (qp, number) = card.qp(code(transport), cq, if variant.shared { srq } else { null_mut() });
        for (state, given) in requests::TOUR {
            card.make_move(End { qp, number, cq, attributes, transport }, (state, given));
            if given.contains(&Attribute::ReportDrained) {
                card.expect_events(&[event::DRAINED]);
            } else if variant.shared && state == State::Error {
                card.expect_events(&[event::LAST_WQE]);
            }
        }
    }
}

fn request(card: &Card, form: Form) -> (Request, Vec<Segment>) {
    let (far, immediate) = (card.at(FAR, 0), requests::IMMEDIATE);
    let request = match form.operation {
        Operation::Send => signalled(opcode::SEND),
        Operation::SendImmediate => Request { immediate, ..signalled(opcode::SEND_IMMEDIATE) },
        Operation::Write => rdma(opcode::WRITE, far),
        Operation::WriteImmediate => Request { immediate, ..rdma(opcode::WRITE_IMMEDIATE, far) },
        Operation::Read => rdma(opcode::READ, far),
        Operation::Swap => atomic(opcode::COMPARE_SWAP, far, 1, 2),
        Operation::Add => atomic(opcode::FETCH_ADD, far, 3, 0),
    };
    match form.data {
        Data::Segments(count) => (request, (0..count).map(|index| card.at(index * 64, SEGMENT as u32)).collect()),
        Data::Inline(length) => {
            (Request { flags: request.flags | flag::INLINE, ..request }, vec![card.at(0, length as u32)])
        }
    }
}

pub fn forms(card: &Card) {
    for (transport, shared) in requests::TRANSPORTS.into_iter().flat_map(|one| [(one, false), (one, true)]) {
        let srq = if shared { card.srq(7) } else { null_mut() };
        let [a, b] = card.receivers(code(transport), 64, srq).map(|end| card.start(end));
        let address = if shared { address_from(1) } else { full_address(1, address_from(1).lid, gid(ports())) };
        let handle = card.address_handle(address).expose_provenance() as u64;
        let addressed = |request: Request| match transport {
            Transport::Ud => {
                Request { remote: [handle, u64::from(requests::QKEY) << 32 | u64::from(b.number), 0, 0], ..request }
            }
            _ => request,
        };
        for form in Form::all(transport) {
            let receives = form.receive_segments(transport).map_or(vec![], |count| vec![count; BATCH]);
            for &count in &receives {
                let room: Vec<_> = (0..count).map(|index| card.at(FAR + index * ROOM as usize, ROOM)).collect();
                if shared { card.receive_shared(srq, &room) } else { card.receive(b.qp, &room) }
            }
            let (request, data) = request(card, form);
            let flags =
                [request.flags | flag::FENCE | flag::SOLICITED, request.flags & !flag::SIGNALLED, request.flags];
            card.post(a.qp, &flags.map(|flags| (addressed(Request { flags, ..request }), &data[..])));
            (1..BATCH).for_each(|_| _ = card.expect(a, SUCCESS));
            let length = form.length() + if transport == Transport::Ud { GRH } else { 0 };
            receives.iter().for_each(|_| assert_eq!(card.expect(b, SUCCESS).length as usize, length, "{form:?}"));
        }
        if transport != Transport::Rc {
            card.run(a, addressed(signalled(opcode::SEND)), &[Segment { key: 0, ..card.at(0, 8) }], LOCAL_PROTECTION);
            assert_eq!(card.query(a.qp).state, state::SQ_ERROR);
            card.make_move(a, requests::RECOVERY);
        }
    }
}

pub fn groups_and_regions(card: &Card) {
    let [a, _] = card.connect(UD);
    for member in [true, false] {
        requests::GROUPS.into_iter().for_each(|group| card.set_membership(a.qp, group, MULTICAST_LID, member));
    }
    (0..=ALL_ACCESS)
        .filter(|access| access & LOCAL_WRITE != 0 || access & CHANGING == 0)
        .for_each(|access| card.register(access));
}
