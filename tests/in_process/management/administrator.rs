//! Path queries, and the built-in administrator's answers.

use bareib_emu::Verdict;
use bareib_mad::wire::path_component::*;
use bareib_mad::wire::*;
use bareib_mad::{Error, PathQuery, Peer};
use bareib_verbs::{Gid, Guid, Mtu, PKey, ServiceId, Wait};
use embassy_futures::join::join_array;

use super::RETRY;
use crate::fixture::{PORT, Pair, with_pair};

/// Has `b` ask for the path to `a` by LIDs.
async fn ask(wait: Wait, pair: &Pair<'_>, method: Method, more: u64, record: PathRecord) -> (MadStatus, SaMad) {
    let record = record.with_source_lid(pair.b.port().lid).with_destination_lid(pair.a.port().lid);
    let header = request(Class::ADMINISTRATION, SaMad::CLASS_VERSION, method, SaAttribute::PATH_RECORD.0);
    let query = SaMad(header.0).with_components(SOURCE_LID ^ DESTINATION_LID ^ more).with_data(fill(record));
    let answer =
        pair.b.cm.agent().request(wait, &Peer::general(PORT, pair.a.port().lid), &Mad(query.0), RETRY).await.unwrap();
    (answer.status(), SaMad(answer.0))
}

#[test]
fn a_path_describes_both_ports_also_to_the_administrators_own_node() {
    with_pair(async |wait, pair| {
        for (from, to) in [(pair.a, pair.b), (pair.b, pair.a), (pair.b, pair.b)] {
            let query =
                PathQuery { pkey: Some(PKey(0x7fff)), service: Some(ServiceId(5)), ..PathQuery::to(to.port().gid()) };
            let path = from.cm.agent().path(wait, PORT, &query).await.unwrap();
            assert_eq!((path.source_gid(), path.source_lid()), (from.port().gid(), from.port().lid));
            assert_eq!((path.destination_gid(), path.destination_lid()), (to.port().gid(), to.port().lid));
            assert_eq!(
                (path.mtu(), path.pkey(), path.service(), path.reversible()),
                (to.port().mtu, PKey::DEFAULT, ServiceId(5), true)
            );
        }
    });
}

#[test]
fn an_unknown_port_or_partition_has_no_path() {
    with_pair(async |wait, pair| {
        let stranger = PathQuery::to(Gid::new(Gid::DEFAULT_PREFIX, Guid(1)));
        for query in [stranger, PathQuery { pkey: Some(PKey(0x8001)), ..PathQuery::to(pair.a.port().gid()) }] {
            assert_eq!(pair.b.cm.agent().path(wait, PORT, &query).await, Err(Error::NoPath(query.destination)));
        }
    });
}

#[test]
fn queries_are_retried_wait_their_turn_and_end() {
    with_pair(async |wait, pair| {
        let is_query =
            |packet: &bareib_emu::Packet| packet.mad().is_some_and(|mad| mad.class() == Class::ADMINISTRATION);
        let (agent, query) = (pair.b.cm.agent(), PathQuery::to(pair.a.port().gid()));
        pair.sim.fabric(|fabric| fabric.drop_next(20, is_query));
        let paths = join_array([(); 20].map(|()| agent.path(wait, PORT, &query))).await;
        assert_eq!(paths.map(|path| path.unwrap().destination_lid()), [pair.a.port().lid; 20]);

        pair.sim.fabric(|fabric| {
            fabric.set_filter(move |_, packet| if is_query(packet) { Verdict::Drop } else { Verdict::Pass })
        });
        assert_eq!(
            agent.path(wait, PORT, &query).await,
            Err(Error::TimedOut { class: Class::ADMINISTRATION, lid: pair.a.port().lid })
        );
    });
}

#[test]
fn selectors_bound_the_mtu_and_rate() {
    with_pair(async |wait, pair| {
        let mtu = |selector, mtu| (MTU | MTU_SELECTOR, PathRecord::new().with_mtu_selector(selector).with_mtu(mtu));
        let rate =
            |selector, rate| (RATE | RATE_SELECTOR, PathRecord::new().with_rate_selector(selector).with_rate(rate));
        let (_, best) = ask(wait, pair, Method::GET, 0, PathRecord::new()).await;
        let (most, fastest) = (PathRecord(fill(best.data())).mtu(), PathRecord(fill(best.data())).rate());
        let cases = [
            (mtu(Selector::LESS, Mtu::BYTES_2048), Some((Mtu::BYTES_1024, fastest))),
            (mtu(Selector::EXACTLY, Mtu::BYTES_512), Some((Mtu::BYTES_512, fastest))),
            (mtu(Selector::GREATER, Mtu::BYTES_512), Some((most, fastest))),
            (mtu(Selector::GREATER, Mtu::BYTES_4096), None),
            (mtu(Selector::LESS, Mtu::BYTES_256), None),
            (rate(Selector::LESS, Rate::GBPS_10), Some((most, Rate::GBPS_5))),
            (rate(Selector::EXACTLY, Rate::GBPS_120), None),
        ];
        for ((components, record), expected) in cases {
            let (status, answer) = ask(wait, pair, Method::GET, components, record).await;
            let path = PathRecord(fill(answer.data()));
            assert_eq!((status == MadStatus::OK).then(|| (path.mtu(), path.rate())), expected, "{record:?}");
        }
        assert_eq!(ask(wait, pair, Method::GET, SOURCE_LID, PathRecord::new()).await.0, SaMad::TOO_FEW_COMPONENTS);
    });
}

#[test]
fn a_table_of_paths_is_one_segment() {
    with_pair(async |wait, pair| {
        for (components, length) in [(0, 84), (PKEY, 20)] {
            let (status, table) = ask(wait, pair, Method::GET_TABLE, components, PathRecord::new()).await;
            assert_eq!(
                (status, table.rmpp_length(), table.rmpp_first() && table.rmpp_last()),
                (MadStatus::OK, length, true)
            );
        }
    });
}
