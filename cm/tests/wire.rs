//! The messages against the specification's tables, and what must hold for any bytes.

#[path = "../../mad/tests/table/mod.rs"]
mod table;

use std::net::{IpAddr, SocketAddr};

use bareib_cm::Error;
use bareib_cm::rdma::{Header, PortSpace};
use bareib_cm::wire::*;
use bareib_mad::wire::{Class, Method};
use bareib_verbs::ServiceId;
use proptest::prelude::*;
use table::check;

#[test]
fn p1_every_field_lies_where_the_specification_puts_it() {
    check::<Req>(
        "local_id:32 _:32 service:64 guid:64 _:64 qpn:24 responder_resources:8 _:24 initiator_depth:8 _:24
         remote_response_time:5 transport:2 flow_control:1 starting_psn:24 local_response_time:5 retry_count:3 pkey:16
         mtu:4 _:1 rnr_retry_count:3 max_retries:4 shared_receive:1 extended_transport:3 primary:352 alternate:352
         private_data:736",
    );
    check::<Path>(
        "local_lid:16 remote_lid:16 local_gid:128 remote_gid:128 flow_label:20 _:6 rate:6 traffic_class:8 hop_limit:8
         service_level:4 subnet_local:1 _:3 ack_timeout:5 _:3",
    );
    check::<Mra>("local_id:32 remote_id:32 subject:2 _:6 service_time:5 _:3 private_data:1776");
    check::<Rej>(
        "local_id:32 remote_id:32 subject:2 _:6 information_length:7 _:1 reason:16 information:576 private_data:1184",
    );
    check::<Rep>(
        "local_id:32 remote_id:32 _:32 qpn:24 _:40 starting_psn:24 _:8 responder_resources:8 initiator_depth:8 ack_delay:5
         failover:2 flow_control:1 rnr_retry_count:3 shared_receive:1 _:4 guid:64 private_data:1568",
    );
    check::<Rtu>("local_id:32 remote_id:32 private_data:1792");
    check::<Dreq>("local_id:32 remote_id:32 remote_qpn:24 _:8 private_data:1760");
    check::<Drep>("local_id:32 remote_id:32 private_data:1792");
    check::<Lap>(
        "local_id:32 remote_id:32 _:32 remote_qpn:24 remote_response_time:5 _:35 addresses:288 flow_label:20 _:4
         traffic_class:8 hop_limit:8 _:2 rate:6 service_level:4 subnet_local:1 _:3 ack_timeout:5 _:3 private_data:1344",
    );
    check::<Apr>("local_id:32 remote_id:32 information_length:8 status:8 _:16 information:576 private_data:1184");
    check::<SidrReq>("request_id:32 pkey:16 _:16 service:64 private_data:1728");
    check::<SidrRep>(
        "request_id:32 status:8 information_length:8 _:16 qpn:24 _:8 service:64 qkey:32 information:576 private_data:1088",
    );
    check::<Header>("version:8 ip_version:4 _:4 source_port:16 source_address:128 destination_address:128");
}

#[test]
fn the_service_ids_are_those_of_ucmatose_and_udaddy() {
    assert_eq!(PortSpace::TCP.service(7471), ServiceId(0x0106_1d2f));
    assert_eq!(PortSpace::UDP.service(7174), ServiceId(0x0111_1c06));
    assert_eq!(PortSpace::TCP.port(ServiceId(0x0111_1c06)), None);
}

#[test]
fn private_data_of_a_peer_addressed_by_gid_has_no_header() {
    assert_eq!(Header::split(&[0; 92]), None);
}

#[test]
fn a_header_of_a_later_version_is_not_taken_for_one() {
    let header = Header::between("192.0.2.2:1".parse().unwrap(), "192.0.2.1".parse().unwrap()).unwrap();
    assert_eq!(Header::split(&header.with_version(1).0), None);
}

#[test]
fn a_service_of_the_port_space_gives_its_port() {
    assert_eq!(PortSpace::TCP.port(ServiceId(0x0106_1d2f)), Some(7471));
}

#[test]
fn a_header_leaves_56_bytes_of_a_request() {
    let header = Header::between("192.0.2.2:1".parse().unwrap(), "192.0.2.1".parse().unwrap()).unwrap();
    assert_eq!(header.0[..2], [0, 0x40]);
    assert_eq!(header.source_address(), [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 192, 0, 2, 2]);
    assert_eq!(header.before::<92>(&[1; 57]), Err(Error::TooLong { what: "private data", given: 57, most: 56 }));
}

proptest! {
    #[test]
    fn a_message_survives_its_datagram(bytes: [u8; 232], transaction: u64) {
        let mad = Req(bytes).seal(transaction).to_mad();
        prop_assert_eq!((mad.class(), mad.class_version(), mad.method()), (Class::CONNECTION, 2, Method::SEND));
        prop_assert_eq!((mad.attribute(), mad.transaction(), mad.payload()), (0x10, transaction, bytes));
    }

    #[test]
    fn a_path_survives_a_lap(message: [u8; 232], bytes: [u8; 44]) {
        let lap = Lap(message).with_path(Path(bytes));
        // Debug shows each named field, and no reserved bit.
        prop_assert_eq!(format!("{:?}", lap.path()), format!("{:?}", Path(bytes)));
        prop_assert_eq!(lap.with_path(Lap(message).path()), Lap(message));
    }

    #[test]
    fn reversing_a_path_swaps_only_its_ends(bytes: [u8; 44]) {
        let (path, back) = (Path(bytes), Path(bytes).reversed());
        prop_assert_eq!((back.local_gid(), back.remote_lid()), (path.remote_gid(), path.local_lid()));
        prop_assert_eq!(back.reversed(), path);
    }

    #[test]
    fn addresses_survive_a_header(from: IpAddr, port: u16, to: IpAddr, rest: [u8; 56]) {
        let header = Header::between(SocketAddr::new(from, port), to);
        prop_assert_eq!(header.is_ok(), from.is_ipv4() == to.is_ipv4());
        if let Ok(header) = header {
            let private_data: [u8; 92] = header.before(&rest).unwrap();
            let (found, after) = Header::split(&private_data).unwrap();
            prop_assert_eq!((found.source(), found.destination()), (Some(SocketAddr::new(from, port)), Some(to)));
            prop_assert_eq!(after, rest);
        }
    }
}
