use bareib_mad::wire::{Notice, PerformanceAttribute, PerformanceMad, PortCounters, SwitchInfo, TrapNumber, request};
use bareib_verbs::wire::{
    Bth, Class, Grh, Lrh, Mad, MadStatus, Method, NodeInfo, NodeType, PortInfo, Smp, SmpAttribute,
};
use bareib_verbs::{Guid, Lid, PortNumber, PortState, Qpn};

use super::{Packet, Switch};

const SM: Lid = Lid(1);
const SWITCH: Lid = Lid(2);
const FAR: Lid = Lid(3);

/// The worked example of the InfiniBand specification, an RDMA write with both its CRCs.
const EXAMPLE: [u8; 58] = [
    0x70, 0x12, 0x37, 0x5c, 0x00, 0x0e, 0x17, 0xd2, 0x0a, 0x20, 0x24, 0x87, 0x00, 0x87, 0xb1, 0xb3, 0x00, 0x0d, 0xec,
    0x2a, 0x01, 0x71, 0x0a, 0x1c, 0x01, 0x5d, 0x40, 0x02, 0x38, 0xf2, 0x7a, 0x05, 0x00, 0x00, 0x00, 0x0e, 0xbb, 0x88,
    0x4d, 0x85, 0xfd, 0x5c, 0xfb, 0xa4, 0x72, 0x8b, 0xc0, 0x69, 0x0e, 0xd4, 0x00, 0x00, 0x96, 0x25, 0xb7, 0x5a, 0x45,
    0xfa,
];

#[test]
fn both_crcs_match_the_example_of_the_specification() {
    assert_eq!(Packet::parse(&EXAMPLE[..56]).unwrap().to_wire(), EXAMPLE);
}

#[test]
fn the_invariant_crc_ignores_what_a_router_may_change() {
    let crc = |lrh: Lrh, grh: Grh| {
        let wire = Packet::new(lrh, Some(grh), Bth::new(), vec![1, 2, 3]).to_wire();
        wire[wire.len() - 6..][..4].to_vec()
    };
    let plain = crc(Lrh::new(), Grh::new());
    assert_eq!(plain, crc(Lrh::new().with_source(FAR), Grh::new().with_hop_limit(9).with_flow_label(7)));
    assert_ne!(plain, crc(Lrh::new(), Grh::new().with_source(bareib_verbs::Gid([1; 16]))));
}

#[test]
fn a_packet_whose_headers_disagree_with_its_length_is_refused() {
    assert!((0..56).all(|length| Packet::parse(&EXAMPLE[..length]).is_none()));
}

fn smp(method: Method, attribute: SmpAttribute, modifier: u32, data: [u8; 64]) -> Mad {
    Mad(Smp(Mad::smp(method, attribute, modifier).0).with_data(data).0)
}

/// An SMP as it reaches the switch from the subnet manager on port 1, to go on by the ports of `onward`.
fn directed(mad: Mad, onward: &[u8]) -> Packet {
    let mut path = [0; 64];
    path[2..][..onward.len()].copy_from_slice(onward);
    let mad = Mad(Smp(mad.0).with_initial_path(path).0).with_class(Class::SUBNET_DIRECTED);
    Packet::management(
        Lid::PERMISSIVE,
        Lid::PERMISSIVE,
        Qpn::SMI,
        &mad.with_hop_pointer(1).with_hop_count(1 + onward.len() as u8),
    )
}

fn send(switch: &mut Switch, port: u8, packet: Packet) -> Vec<(u8, Packet)> {
    switch.receive(PortNumber(port), packet);
    switch.node.outbox.drain(..).map(|(port, packet)| (port.0, packet)).collect()
}

fn exits(switch: &mut Switch, port: u8, destination: Lid) -> Vec<u8> {
    let packet = Packet::new(Lrh::new().with_destination(destination), None, Bth::new(), vec![0; 8]);
    send(switch, port, packet).into_iter().map(|(port, _)| port).collect()
}

fn ask(switch: &mut Switch, mad: Mad) -> Mad {
    let [(1, reply)] = &send(switch, 1, directed(mad, &[]))[..] else { panic!("no reply on port 1") };
    reply.mad().unwrap()
}

fn set(switch: &mut Switch, attribute: SmpAttribute, modifier: u32, data: [u8; 64]) -> MadStatus {
    ask(switch, smp(Method::SET, attribute, modifier, data)).status()
}

fn get(switch: &mut Switch, attribute: SmpAttribute, modifier: u32) -> [u8; 64] {
    Smp(ask(switch, Mad::smp(Method::GET, attribute, modifier)).0).data()
}

fn set_state(switch: &mut Switch, port: u32, state: PortState) -> MadStatus {
    set(switch, SmpAttribute::PORT_INFO, port, PortInfo::new().with_state(state).0)
}

fn linked() -> Switch {
    let mut switch = Switch::new(Guid(0x77), 4);
    (1..=3).for_each(|port| switch.node.port(PortNumber(port)).unwrap().set_link(true));
    switch.report_links();
    switch
}

fn programmed() -> Switch {
    let mut switch = linked();
    let mut routes = [0xff; 64];
    routes[1..4].copy_from_slice(&[1, 0, 2]);
    set(&mut switch, SmpAttribute::PORT_INFO, 0, PortInfo::new().with_lid(SWITCH).with_sm_lid(SM).0);
    set(&mut switch, SmpAttribute::LINEAR_FORWARDING, 0, routes);
    set(
        &mut switch,
        SmpAttribute::SWITCH_INFO,
        0,
        SwitchInfo::new().with_linear_top(FAR).with_port_state_change(true).0,
    );
    for (port, state) in (1..=3).flat_map(|port| [(port, PortState::ARMED), (port, PortState::ACTIVE)]) {
        assert_eq!(set_state(&mut switch, port, state), MadStatus::OK);
    }
    switch
}

#[test]
fn a_switch_answers_a_directed_route_before_it_has_an_address() {
    let reply = ask(&mut linked(), Mad::smp(Method::GET, SmpAttribute::NODE_INFO, 0));
    let info = NodeInfo(Smp(reply.0).data());
    assert!(reply.returning());
    assert_eq!((info.node_type(), info.port_count(), info.local_port()), (NodeType::SWITCH, 4, PortNumber(1)));
}

#[test]
fn a_directed_route_passes_through_and_finds_its_way_back() {
    let mut switch = linked();
    let sent = send(&mut switch, 1, directed(Mad::smp(Method::GET, SmpAttribute::NODE_INFO, 0), &[3]));
    let [(3, onward)] = &sent[..] else { panic!("{sent:?}") };
    let mad = onward.mad().unwrap();
    assert_eq!(mad.hop_pointer(), 2);

    let back = send(&mut switch, 3, super::reply_to(onward, &mad.with_returning(true)));
    assert!(matches!(&back[..], [(1, reply)] if reply.mad().unwrap().hop_pointer() == 1));
}

#[test]
fn data_follows_the_forwarding_table_between_active_ports_only() {
    let mut switch = programmed();
    assert_eq!(exits(&mut switch, 1, FAR), [2]);
    assert_eq!(exits(&mut switch, 3, SM), [1]);
    assert!(exits(&mut switch, 1, Lid(4)).is_empty());
    [false, true].into_iter().for_each(|up| switch.node.port(PortNumber(2)).unwrap().set_link(up));
    assert!(exits(&mut switch, 1, FAR).is_empty());
}

#[test]
fn multicast_leaves_by_every_member_port_but_the_one_that_it_came_in_by() {
    let (mut switch, mut masks) = (programmed(), [0; 64]);
    masks[3] = 0b1110;
    set(&mut switch, SmpAttribute::MULTICAST_FORWARDING, 0, masks);
    assert_eq!(exits(&mut switch, 2, Lid(0xc001)), [1, 3]);
    assert!(exits(&mut switch, 2, Lid(0xc000)).is_empty());
    assert!(exits(&mut switch, 2, Lid(0xfffe)).is_empty());
}

#[test]
fn bad_requests_get_the_status_that_names_the_fault() {
    let mut switch = linked();
    assert_eq!(set_state(&mut switch, 1, PortState::ACTIVE), MadStatus::BAD_VALUE);
    assert_eq!(set_state(&mut switch, 4, PortState::ARMED), MadStatus::BAD_VALUE);
    assert_eq!(set_state(&mut switch, 5, PortState::UNCHANGED), MadStatus::BAD_VALUE);
    assert_eq!(set(&mut switch, SmpAttribute::LINEAR_FORWARDING, 768, [0; 64]), MadStatus::BAD_VALUE);
    assert_eq!(set(&mut switch, SmpAttribute::NODE_INFO, 0, [0; 64]), MadStatus::BAD_ATTRIBUTE);
    let future = Mad::smp(Method::GET, SmpAttribute::NODE_INFO, 0).with_class_version(9);
    assert_eq!(ask(&mut switch, future).status(), MadStatus::BAD_VERSION);
}

#[test]
fn a_set_without_the_management_key_is_dropped_and_counted() {
    let mut switch = linked();
    set(&mut switch, SmpAttribute::PORT_INFO, 0, PortInfo::new().with_m_key(5).0);
    assert_eq!(send(&mut switch, 1, directed(smp(Method::SET, SmpAttribute::PORT_INFO, 0, [0; 64]), &[])), []);
    assert_eq!(PortInfo(get(&mut switch, SmpAttribute::PORT_INFO, 0)).m_key_violations(), 1);
}

#[test]
fn a_lost_link_is_reported_to_the_subnet_manager_once() {
    let mut switch = programmed();
    assert!(!SwitchInfo(get(&mut switch, SmpAttribute::SWITCH_INFO, 0)).port_state_change());
    switch.node.port(PortNumber(2)).unwrap().set_link(false);
    let trap = switch.report_links().unwrap();
    assert_eq!(trap.lrh().destination(), SM);
    assert_eq!(Notice(Smp(trap.mad().unwrap().0).data()).trap(), TrapNumber::LINK_STATE);
    assert_eq!(switch.node.outbox.pop_front(), Some((PortNumber(1), trap)));
    assert_eq!(switch.report_links(), None);
    assert!(SwitchInfo(get(&mut switch, SmpAttribute::SWITCH_INFO, 0)).port_state_change());
}

#[test]
fn counters_count_and_are_cleared_by_selection() {
    let mut switch = programmed();
    (0..3).for_each(|_| drop(exits(&mut switch, 1, FAR)));
    let mut counters = |method| {
        let mut data = [0; 192];
        data[..PortCounters::SIZE]
            .copy_from_slice(&PortCounters::new().with_port(PortNumber(2)).with_select(1 << 14).0);
        let mad = request(Class::PERFORMANCE, 1, method, PerformanceAttribute::PORT_COUNTERS.0);
        let packet = Packet::management(SM, SWITCH, Qpn::GSI, &Mad(PerformanceMad(mad.0).with_data(data).0));
        let reply = send(&mut switch, 1, packet)[0].1.mad().unwrap();
        PortCounters::read(&PerformanceMad(reply.0).data())
            .map(|found| (found.transmit_packets(), found.transmit_words()))
    };
    assert_eq!(counters(Method::GET), Some((3, 24)));
    assert_eq!(counters(Method::SET), Some((0, 24)));
}
