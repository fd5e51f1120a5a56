//! The administrator's records, and the transfer of long tables.

use std::collections::BTreeSet;

use bareib_emu::Packet;
use bareib_mad::wire::*;
use bareib_mad::{Error, PathQuery};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{Lid, PKey, PortCapabilities, PortChanges, PortState};

use super::SWEEP;
use super::client::{query, with_client};
use crate::fixture::{PORT, set_pkeys};

/// In a query for nodes, ports or keys: the LID.
const BY_LID: u64 = 1;

#[test]
fn a_storage_target_is_found_as_srp_daemon_finds_it() {
    with_client(0, async |wait, pair, client| {
        let (own, set) = (pair.a.port(), PortCapabilities::DEVICE_MANAGEMENT);
        let wanted = PortRecord::new().with_info(PortInfo::new().with_capabilities(set.bits()));
        let exactly = query(SaAttribute::PORT_RECORD, PortRecord::CAPABILITIES, wanted);
        let targets = async |query| client.table(wait, query).await.into_iter().map(PortRecord).collect::<Vec<_>>();
        assert_eq!(targets(exactly.with_modifier(PortRecord::AT_LEAST)).await, []);

        pair.a.device.modify_port(wait, PORT, PortChanges { set, ..Default::default() }).await.unwrap();
        pair.a.device.set_description(wait, "shelf").await.unwrap();
        pair.sim.sleep(wait, SWEEP).await;
        let [port] = targets(exactly.with_modifier(PortRecord::AT_LEAST)).await[..] else { panic!("not one target") };
        assert_eq!((port.lid(), port.port(), port.info().state()), (own.lid, PORT, PortState::ACTIVE));
        assert_eq!(targets(exactly).await, []);

        let by_lid = |attribute, lid: Lid| query(attribute, BY_LID, lid.0.to_be_bytes());
        let node = NodeRecord(client.ask(wait, by_lid(SaAttribute::NODE_RECORD, own.lid)).await.unwrap());
        assert_eq!((node.node_info().port_guid(), node.description()), (own.guid, fill("shelf")));
        let keys = PKeyRecord(client.ask(wait, by_lid(SaAttribute::PKEY_RECORD, own.lid)).await.unwrap());
        assert_eq!(keys.keys(), fill([0xff, 0xff]));
        let manager = ManagerRecord(client.ask(wait, query(SaAttribute::MANAGER_RECORD, 0, [])).await.unwrap());
        assert_eq!((manager.sm_info().guid(), manager.sm_info().state()), (own.guid, SmState::MASTER));

        for (request, status) in [
            (by_lid(SaAttribute::NODE_RECORD, Lid(99)), SaMad::NO_RECORDS),
            (query(SaAttribute::NODE_RECORD, 0, []), SaMad::TOO_MANY_RECORDS),
            (query(SaAttribute(0x31), 0, []), MadStatus::BAD_ATTRIBUTE),
            (by_lid(SaAttribute::NODE_RECORD, own.lid).with_method(Method::DELETE), MadStatus::BAD_ATTRIBUTE),
            (by_lid(SaAttribute::NODE_RECORD, own.lid).with_class_version(1), MadStatus::BAD_VERSION),
        ] {
            assert_eq!(client.ask::<0>(wait, request).await, Err(status));
        }
    });
}

#[test]
fn the_longest_tables_arrive_whole_although_datagrams_are_lost() {
    with_client(61, async |wait, pair, client| {
        let mut count = 0;
        let every_seventh = move |packet: &Packet| {
            let is_transfer =
                packet.mad().is_some_and(|mad| mad.class() == Class::ADMINISTRATION && SaMad(mad.0).rmpp_active());
            count += usize::from(is_transfer);
            is_transfer && count % 7 == 1
        };
        pair.sim.fabric(|fabric| fabric.drop_next(6, every_seventh));
        let nodes = client.table(wait, query(SaAttribute::NODE_RECORD, 0, []).with_transaction(1)).await;
        let lids: BTreeSet<_> = nodes.into_iter().map(|node| NodeRecord(node).lid()).collect();
        assert_eq!(lids, (1..=64).map(Lid).collect());

        pair.sim.sleep(wait, SWEEP).await;
        client.inbox.take();
        let paths = client.table(wait, query(SaAttribute::PATH_RECORD, 0, []).with_transaction(2)).await;
        let ends = |path| (PathRecord(path).source_lid(), PathRecord(path).destination_lid());
        let pairs: BTreeSet<_> = paths.iter().copied().map(ends).collect();
        assert_eq!((paths.len(), pairs.len()), (64 * 64, 64 * 64));
    });
}

#[test]
fn a_transfer_that_goes_wrong_is_aborted_and_frees_its_place() {
    with_client(0, async |wait, pair, client| {
        let nodes = query(SaAttribute::NODE_RECORD, 0, []).with_method(Method::GET_TABLE);
        for (segment, window, status) in [(2, 9, RmppStatus::SEGMENT_TOO_BIG), (1, 0, RmppStatus::WINDOW_TOO_SMALL)] {
            client.send(&nodes);
            client.acknowledge(&client.segment(wait).await, segment, window);
            let abort = client.segment(wait).await;
            assert_eq!((abort.rmpp_type(), abort.rmpp_status()), (RmppType::ABORT, status));
        }

        (1..=9).for_each(|transaction| client.send(&nodes.with_transaction(transaction)));
        pair.sim.sleep(wait, Duration::from_secs(3)).await;
        let arrived = client.inbox.take();
        let count = |is_meant: fn(&Mad) -> bool| arrived.iter().filter(|(_, mad)| is_meant(mad)).count();
        assert_eq!(count(|mad| mad.status() == MadStatus::BUSY), 1);
        assert_eq!(count(|mad| SaMad(mad.0).rmpp_status() == RmppStatus::TOO_MANY_RETRIES), 8);
        assert_eq!(client.table::<{ NodeRecord::SIZE }>(wait, nodes).await.len(), 3);
    });
}

#[test]
fn paths_follow_the_partitions_that_the_ports_hold() {
    with_client(0, async |wait, pair, _| {
        set_pkeys(wait, pair.a, &[0xffff, 0x8001, 2, 0x8003]).await;
        set_pkeys(wait, pair.b, &[1, 2, 0xffff]).await;
        pair.sim.sleep(wait, SWEEP).await;
        let to = PathQuery::to(pair.a.port().gid());
        for (asked, found) in [(None, Some(0xffff)), (Some(1), Some(0x8001)), (Some(2), None), (Some(3), None)] {
            let path = pair.b.cm.agent().path(wait, PORT, &PathQuery { pkey: asked.map(PKey), ..to }).await;
            assert_eq!(path.map(|path| path.pkey().0), found.ok_or(Error::NoPath(to.destination)));
        }
    });
}
