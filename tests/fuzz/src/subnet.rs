//! The subnet manager on a fabric whose nodes answer anything, and its administrator under any request.

use std::collections::{BTreeMap, BTreeSet};

use bareib_mad::subnet::{Administrator, Fabric, Sweeper};
use bareib_mad::wire::{
    InformInfo, Mad, MadStatus, MemberRecord, Method, NodeInfo, NodeType, PortInfo, RmppType, SaAttribute, SaMad,
    SmInfo, SmState, Smp, SmpAttribute, SwitchInfo, TrapNumber, fill, join_state, response,
};
use bareib_mad::{GroupQuery, PathQuery, Peer};
use bareib_test_support::PORT;
use bareib_verbs::time::{Duration, Instant};
use bareib_verbs::{Gid, Guid, Lid, Mtu, PKey, PortCapabilities, PortNumber, PortState};
use embassy_futures::block_on;

use crate::script::{operations, patch, step, steps};

/// More than the largest subnet takes: 64 switches of 255 ports.
const MAX_EXCHANGES: usize = 200_000;
/// More rounds of retries than a table or a report gets.
const MAX_ROUNDS: usize = 10_000;

operations! {
    /// The bytes are a datagram for the administrator, from the LID in the argument.
    Ask,
    /// Patches an attribute that has been read. The argument says which, counting those that the first byte names.
    Patch,
    /// The argument chooses a node, and the first byte its `Mood`.
    Mood,
    Sweep,
    /// The argument counts hundredths of a second.
    Wait,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Mood {
    #[default]
    Willing,
    Silent,
    Refusing,
    /// It agrees to each write, and does none.
    Stubborn,
}

/// A node is known by the ports that lead to it.
type Path = Vec<u8>;

/// A switch with two hosts and a second switch, which has three. Every other port leads to a host once it is up.
#[derive(Default)]
struct Subnet {
    attributes: BTreeMap<(SmpAttribute, Path, u32), [u8; 64]>,
    moods: BTreeMap<Path, Mood>,
    administrator: Administrator,
    exchanges: usize,
}

fn guid(path: &[u8]) -> Guid {
    Guid(path.iter().fold(2, |guid: u64, port| guid.wrapping_mul(256) + u64::from(*port)))
}

fn at_first(attribute: SmpAttribute, path: &[u8], modifier: u32) -> [u8; 64] {
    let node_type = if matches!(path, [1] | [1, 4]) { NodeType::SWITCH } else { NodeType::ADAPTER };
    let state = if matches!(modifier, 5..=8) { PortState::DOWN } else { PortState::INIT };
    let port = PortInfo::new().with_state(state).with_mtu_capability(Mtu::BYTES_2048);
    let node = NodeInfo::new().with_node_type(node_type).with_port_count(6).with_local_port(PortNumber(1));
    match attribute {
        SmpAttribute::NODE_INFO => node.with_node_guid(guid(path)).with_port_guid(guid(path)).0,
        // One host has a manager that is not running.
        SmpAttribute::PORT_INFO if path == [1, 3] => port.with_capabilities(PortCapabilities::SUBNET_MANAGER.bits()).0,
        SmpAttribute::PORT_INFO => port.with_width_active(2).with_speed_active(4).0,
        SmpAttribute::PKEY_TABLE => fill(PKey::DEFAULT.0.to_be_bytes()),
        SmpAttribute::SWITCH_INFO => SwitchInfo::new().with_linear_capacity(1024).with_multicast_capacity(64).0,
        SmpAttribute::SM_INFO => SmInfo::new().with_guid(guid(path)).with_state(SmState::INACTIVE).0,
        _ => [0; _],
    }
}

impl Fabric for Subnet {
    async fn exchange(&mut self, request: &Mad) -> Option<Mad> {
        self.exchanges += 1;
        assert!(self.exchanges < MAX_EXCHANGES, "the sweep does not end");
        let (smp, attribute, modifier) = (Smp(request.0), SmpAttribute(request.attribute()), request.modifier());
        let path = smp.initial_path()[1..=request.hop_count().into()].to_vec();
        let mood = *self.moods.entry(path.clone()).or_default();
        let value = self.attributes.entry((attribute, path, modifier));
        let value = value.or_insert_with_key(|(_, path, _)| at_first(attribute, path, modifier));
        match (mood, request.method(), attribute) {
            (Mood::Silent, ..) => return None,
            (Mood::Refusing, ..) => return Some(response(request, MadStatus::BAD_VALUE)),
            (Mood::Willing, Method::SET, SmpAttribute::PORT_INFO) => {
                let (old, new) = (PortInfo(*value), PortInfo(smp.data()));
                *value = if new.state() == PortState::UNCHANGED { new.with_state(old.state()).0 } else { new.0 };
            }
            (Mood::Willing, Method::SET, _) => *value = smp.data(),
            _ => {}
        }
        Some(Mad(Smp(response(request, MadStatus::OK).0).with_data(*value).0))
    }

    fn administrator<R>(&mut self, work: impl FnOnce(&mut Administrator) -> R) -> R {
        work(&mut self.administrator)
    }
}

impl Subnet {
    fn sweep(&mut self, sweeper: &mut Sweeper) {
        self.exchanges = 0;
        if let Ok(topology) = block_on(sweeper.sweep(self)) {
            let lids: BTreeSet<_> = topology.ports().map(|(_, lid)| lid).filter(|lid| lid.is_unicast()).collect();
            assert_eq!(lids.len(), topology.ports().len(), "a port lacks a LID of its own");
        }
    }
}

/// Each sweep ends and gives unique LIDs, each answer fits its request, and every table and report is given up in time.
pub fn run(input: &[u8]) -> usize {
    let (mut subnet, mut sweeper, mut now, mut answers) = (Subnet::default(), Sweeper::new(), Instant::ZERO, 0);
    sweeper.start(guid(&[]));
    subnet.sweep(&mut sweeper);
    for (operation, argument, bytes) in steps(input) {
        let (first, rest) = bytes.split_first().unwrap_or((&0, &[]));
        match operation {
            Op::Ask => {
                let request = Mad(fill(bytes));
                if let Some(answer) = subnet.administrator.receive(&Peer::general(PORT, Lid(argument.into())), &request)
                {
                    assert!(answer.method().is_response() && answer.transaction() == request.transaction());
                    answers += usize::from(answer.status() == MadStatus::OK);
                }
                check_as_answer(&request);
            }
            Op::Patch => {
                let named =
                    subnet.attributes.iter_mut().filter(|((attribute, ..), _)| attribute.0 == u16::from(*first));
                named.skip(argument.into()).take(1).for_each(|(_, value)| patch(value, rest));
            }
            Op::Mood => {
                let mood = [Mood::Willing, Mood::Silent, Mood::Refusing, Mood::Stubborn][usize::from(first % 4)];
                subnet.moods.values_mut().skip(argument.into()).take(1).for_each(|held| *held = mood);
            }
            Op::Sweep => subnet.sweep(&mut sweeper),
            Op::Wait => now = now + Duration::from_millis(10) * argument.into(),
        }
        subnet.administrator.transmit(now, &mut |_, _| (answers += 1, true).1);
    }
    let mut rounds = 0;
    while let Some(deadline) = subnet.administrator.transmit(now, &mut |_, _| true) {
        (now, rounds) = (deadline, rounds + 1);
        assert!(rounds < MAX_ROUNDS, "the administrator never gives up");
    }
    assert!(!subnet.administrator.is_busy());
    answers
}

/// What a client takes from another administrator's answer can be made an address of.
fn check_as_answer(answer: &Mad) {
    let path = PathQuery::to(Gid::default()).result(answer);
    assert!(path.is_err() || path.is_ok_and(|path| path.destination_lid().is_unicast()));
    let group = GroupQuery::broadcast(PKey::DEFAULT).result(answer);
    assert!(group.is_err() || group.is_ok_and(|group| group.address(PORT).lid.is_multicast()));
}

/// Each table, a path, a group's life, and a subscriber that hears of changes to the fabric.
pub fn seeds() -> Vec<Vec<u8>> {
    use SaAttribute as A;
    let gid = |path: &[u8]| Gid::new(Gid::DEFAULT_PREFIX, guid(path));
    // The third node to be found is the first host.
    let (ask, host) = (|mad: Mad| step(Op::Ask, 3, &mad.0), gid(&[1, 2]));
    let subscribe = ask(SaMad::request(Method::SET, A::INFORM_INFO, 0, &InformInfo::to(TrapNumber::ANY).0));
    let broadcast = |method| ask(GroupQuery::broadcast(PKey::DEFAULT).request(method, host));
    let group = MemberRecord::new().with_port(host).with_pkey(PKey::DEFAULT).with_join_state(join_state::FULL);
    let found = ask(SaMad::request(Method::SET, A::MEMBER_RECORD, 0x1_30c6, &group.0));
    let sweep = step(Op::Sweep, 0, &[]);
    let mut seeds = vec![
        ask(PathQuery::to(gid(&[1, 4, 3])).request(host)),
        ask(SaMad::request(Method::GET, A::CLASS_PORT_INFO, 0, &[])),
        [subscribe.clone(), broadcast(Method::SET), found, sweep.clone(), broadcast(Method::DELETE)].concat(),
        [subscribe.clone(), step(Op::Mood, 5, &[1]), sweep.clone(), step(Op::Wait, 100, &[])].concat(),
    ];
    for attribute in
        [SmpAttribute::NODE_INFO, SmpAttribute::PORT_INFO, SmpAttribute::SWITCH_INFO, SmpAttribute::SM_INFO]
    {
        let change = step(Op::Patch, 0, &[attribute.0 as u8, 20, 3]);
        seeds.push([subscribe.clone(), change, sweep.clone(), sweep.clone()].concat());
    }
    let records = [A::NODE_RECORD, A::PORT_RECORD, A::MANAGER_RECORD, A::PKEY_RECORD, A::PATH_RECORD];
    for attribute in records.into_iter().chain([A::MEMBER_RECORD, A::INFORM_RECORD]) {
        let request = SaMad::request(Method::GET_TABLE, attribute, 0, &[]);
        let window = SaMad(request.0).with_rmpp_active(true).with_rmpp_type(RmppType::ACKNOWLEDGEMENT);
        let window = Mad(window.with_rmpp_segment(1).with_rmpp_length(4).0);
        seeds.push([subscribe.clone(), ask(request), ask(window)].concat());
    }
    seeds
}
