//! Multicast groups, and subscriptions to what happens to groups and ports.

use bareib_mad::wire::member_component::*;
use bareib_mad::wire::*;
use bareib_mad::{Error, GroupQuery};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{Gid, Lid, Mtu, PKey, PortCapabilities, PortChanges, QKey, Wait};

use super::SWEEP;
use super::client::{Client, query, with_client};
use crate::fixture::{AMPLE, PORT};

const JOIN: u64 = GROUP | PORT_GID | JOIN_STATE;
const CREATE: u64 = JOIN | QKEY | PKEY | SERVICE_LEVEL | FLOW_LABEL | TRAFFIC_CLASS;
const PORT_GID: u64 = member_component::PORT;

fn member(client: &Client, number: u16) -> MemberRecord {
    let group = format!("ff12:601b:ffff::{number:x}").parse().unwrap();
    let record = MemberRecord::new().with_group(group).with_port(client.node.port().gid());
    record.with_qkey(QKey(7)).with_pkey(PKey::DEFAULT).with_join_state(join_state::FULL)
}

async fn change(
    wait: Wait,
    client: &Client,
    method: Method,
    components: u64,
    record: MemberRecord,
) -> Result<MemberRecord, MadStatus> {
    client.ask(wait, SaMad::request(method, SaAttribute::MEMBER_RECORD, components, &record.0)).await.map(MemberRecord)
}

async fn groups(wait: Wait, client: &Client) -> Vec<Gid> {
    let table = client.table(wait, query(SaAttribute::MEMBER_RECORD, 0, [])).await;
    table.into_iter().map(|group| MemberRecord(group).group()).collect()
}

async fn subscribe(wait: Wait, client: &Client, info: InformInfo) -> Result<[u8; 0], MadStatus> {
    client.ask(wait, SaMad::request(Method::SET, SaAttribute::INFORM_INFO, 0, &info.0)).await
}

#[test]
fn the_broadcast_group_is_there_from_the_start_and_stays() {
    with_client(0, async |wait, pair, client| {
        let (agent, broadcast) = (pair.b.cm.agent(), GroupQuery::broadcast(PKey(0x7fff)));
        assert_eq!(broadcast.group.to_string(), "ff12:401b:ffff::ffff:ffff");
        let group = agent.join(wait, PORT, &broadcast).await.unwrap();
        assert_eq!(
            (group.lid(), group.qkey(), group.mtu(), group.scope()),
            (Lid(0xc000), QKey(0xb1b), Mtu::BYTES_2048, 2)
        );
        assert_eq!(agent.leave(wait, PORT, &broadcast).await, Ok(()));
        assert_eq!(agent.leave(wait, PORT, &broadcast).await, Err(Error::Refused(SaMad::INVALID)));
        assert_eq!(groups(wait, client).await, [broadcast.group]);

        let unknown = GroupQuery { group: member(client, 1).group(), ..broadcast };
        assert_eq!(agent.join(wait, PORT, &unknown).await, Err(Error::NoGroup(unknown.group)));
        assert_eq!(agent.join(wait, PORT, &GroupQuery::broadcast(PKey(5))).await, Err(Error::Refused(SaMad::INVALID)));
    });
}

#[test]
fn a_join_that_contradicts_the_group_or_the_port_is_refused() {
    with_client(0, async |wait, pair, client| {
        let (old, new) = (member(client, 1).with_mtu(Mtu::BYTES_1024), member(client, 2));
        assert_eq!(change(wait, client, Method::SET, CREATE | MTU, old).await.unwrap().mtu(), Mtu::BYTES_1024);
        for (components, record, status) in [
            (JOIN | QKEY, old.with_qkey(QKey(8)), SaMad::INVALID),
            (JOIN | MTU | MTU_SELECTOR, old.with_mtu_selector(Selector::GREATER), SaMad::INVALID),
            (JOIN, old.with_port(pair.a.port().gid()), SaMad::INVALID_GID),
            (JOIN, old.with_join_state(0), SaMad::INVALID),
            (GROUP | JOIN_STATE, old, SaMad::TOO_FEW_COMPONENTS),
            (JOIN, new, SaMad::TOO_FEW_COMPONENTS),
            (CREATE, new.with_join_state(join_state::SEND_ONLY), SaMad::INVALID),
            (CREATE, new.with_group(pair.a.port().gid()), SaMad::INVALID_GID),
            (CREATE, new.with_pkey(PKey(0x8005)), SaMad::INVALID),
            (CREATE | RATE, new.with_rate(Rate::GBPS_120), SaMad::INVALID),
        ] {
            assert_eq!(change(wait, client, Method::SET, components, record).await, Err(status), "{record:?}");
        }
        assert_eq!(groups(wait, client).await[1..], [old.group()]);
        let named = change(wait, client, Method::SET, CREATE, new.with_group(Gid::default())).await.unwrap();
        assert_eq!((named.group().is_multicast(), named.lid()), (true, Lid(0xc002)));
    });
}

#[test]
fn a_port_runs_out_of_groups_and_they_go_with_their_last_founder() {
    with_client(0, async |wait, pair, client| {
        for number in 1..=32 {
            change(wait, client, Method::SET, CREATE, member(client, number)).await.unwrap();
        }
        assert_eq!(change(wait, client, Method::SET, CREATE, member(client, 33)).await, Err(SaMad::NO_RESOURCES));
        pair.a.cm.agent().join(wait, PORT, &GroupQuery::broadcast(PKey::DEFAULT)).await.unwrap();
        let listener = member(client, 9).with_join_state(join_state::NON_MEMBER);
        assert_eq!(change(wait, client, Method::SET, JOIN, listener).await.unwrap().join_state(), 3);
        change(wait, client, Method::DELETE, JOIN, member(client, 9)).await.unwrap();
        assert_eq!(change(wait, client, Method::SET, CREATE, member(client, 33)).await.unwrap().lid(), Lid(0xc009));

        pair.sim.fabric(|fabric| fabric.unplug(pair.cables[1]));
        pair.sim.fabric(|fabric| fabric.replug(pair.cables[1]));
        pair.sim.sleep(wait, SWEEP).await;
        assert_eq!(groups(wait, client).await.len(), 1);
    });
}

#[test]
fn subscribers_hear_of_ports_groups_and_capabilities() {
    with_client(0, async |wait, pair, client| {
        let heard = async || {
            let mut reports = Vec::new();
            for _ in 0..6 {
                pair.sim.sleep(wait, SWEEP / 6).await;
                reports.extend(client.reports());
            }
            reports
        };
        let subjects = async || {
            heard().await.iter().map(|report| (report.notice().trap().0, report.subject())).collect::<Vec<_>>()
        };
        subscribe(wait, client, InformInfo::to(TrapNumber::ANY)).await.unwrap();
        let group = member(client, 1);
        change(wait, client, Method::SET, CREATE, group).await.unwrap();
        change(wait, client, Method::DELETE, JOIN, group).await.unwrap();
        assert_eq!(subjects().await, [(66, group.group()), (67, group.group())]);

        let function = pair.sim.add_card(Default::default());
        let cable = pair.sim.fabric(|fabric| fabric.add_cable(function.card().port(1), client.switch.port(3))).unwrap();
        let third = crate::fixture::Node::start(wait, function).await;
        assert_eq!(subjects().await, [(64, third.port().gid())]);
        let set = PortCapabilities::DEVICE_MANAGEMENT;
        third.device.modify_port(wait, PORT, PortChanges { set, ..Default::default() }).await.unwrap();
        let [change] = heard().await[..] else { panic!("not one report") };
        let (notice, port) = (change.notice(), third.port());
        assert_eq!(
            (notice.trap().0, notice.changed_lid(), notice.capabilities()),
            (144, port.lid, port.capabilities.bits())
        );
        pair.sim.fabric(|fabric| fabric.unplug(cable));
        assert_eq!(subjects().await, [(65, port.gid())]);

        subscribe(wait, client, InformInfo::to(TrapNumber::ANY).with_subscribe(0)).await.unwrap();
        subscribe(wait, client, InformInfo::to(TrapNumber::PORT_LEFT)).await.unwrap();
        subscribe(wait, client, InformInfo::to(TrapNumber::ANY).with_gid(group.group())).await.unwrap();
        pair.sim.fabric(|fabric| fabric.replug(cable));
        assert_eq!(subjects().await, []);
    });
}

#[test]
fn a_report_is_repeated_and_a_subscriber_that_never_answers_makes_room() {
    with_client(0, async |wait, pair, client| {
        let other = |number: u16| InformInfo::to(TrapNumber(1000 + number));
        for info in (1..32).map(other).chain([InformInfo::to(TrapNumber::GROUP_CREATED); 2]) {
            subscribe(wait, client, info).await.unwrap();
        }
        assert_eq!(subscribe(wait, client, other(0)).await, Err(SaMad::NO_RESOURCES));
        assert_eq!(subscribe(wait, client, other(0).with_subscribe(0)).await, Err(SaMad::INVALID));
        change(wait, client, Method::SET, CREATE, member(client, 1)).await.unwrap();
        pair.sim.sleep(wait, AMPLE).await;
        assert_eq!(client.inbox.take().len(), 4);
        subscribe(wait, client, other(0)).await.unwrap();
        assert_eq!(
            client.table::<{ InformRecord::SIZE }>(wait, query(SaAttribute::INFORM_RECORD, 0, [])).await.len(),
            32
        );
    });
}

#[test]
fn no_request_panics_the_administrator() {
    with_client(0, async |wait, pair, client| {
        let (own, mut random) = (client.node.port().gid(), fastrand::Rng::with_seed(1));
        let mut next = move || random.u32(..) as usize;
        for _ in 0..3000 {
            let noise = SaMad(std::array::from_fn(|_| if next() % 3 == 0 { next() as u8 } else { 0 }));
            let record = MemberRecord(fill(noise.data())).with_port(own);
            let components = [0, CREATE, noise.components(), CREATE | noise.components()][next() % 4];
            let mad =
                Mad(noise.with_data(fill(record)).with_components(components).0).with_transaction(next() as u64 % 4);
            let mad = mad.with_base_version(1).with_class(Class::ADMINISTRATION).with_class_version(2);
            let method = Method([1, 2, 0x12, 0x15, 0x86, next() as u8][next() % 6]);
            client.send(
                &mad.with_method(method).with_attribute([1, 3, 0x11, 0x12, 0x18, 0x33, 0x35, 0x38, 0xf3][next() % 9]),
            );
            pair.sim.sleep(wait, Duration::from_millis(1)).await;
        }
        pair.sim.sleep(wait, AMPLE).await;
        assert!(client.inbox.take().len() > 1000);
        assert_eq!(client.table::<{ NodeRecord::SIZE }>(wait, query(SaAttribute::NODE_RECORD, 0, [])).await.len(), 3);
    });
}
