//! Alternate paths, and the events of moving to them.

use bareib_verbs::{
    Address, AlternatePath, Inline, Lid, Migration, Outcome, QpAttributes, QpEvent, QpRef, SendRequest, Wait,
};

use crate::fixture::{End, Hca, QpEvents, with_ends};

async fn load(wait: Wait, qp: QpRef<Hca>, address: Address) {
    let alternate = Some(AlternatePath { address, pkey_index: 0, ack_timeout: 13 });
    qp.modify(wait, &QpAttributes { alternate, migration: Some(Migration::Rearm), ..Default::default() })
        .await
        .unwrap();
}

async fn exchange(wait: Wait, from: (&End, QpRef<Hca>), to: (&End, QpRef<Hca>)) {
    to.1.post_receive([to.0.buffer()]).unwrap();
    from.1.post_send([SendRequest::send(Inline(b"over"))]).unwrap();
    assert_eq!((to.0.message(wait).await, from.0.outcome(wait).await), (b"over".to_vec(), Ok(Outcome::Sent)));
}

fn migrate() -> QpAttributes {
    QpAttributes { migration: Some(Migration::Migrated), ..Default::default() }
}

#[test]
fn o6_c2_both_ends_migrate_and_the_connection_handler_hears_of_it() {
    with_ends(async |wait, _, a, b| {
        let managed = QpEvents::new();
        b.node.replace_cm_with_agent(wait).await;
        b.node.device.register_connection_handler(managed).unwrap();
        let ((qp, events), (peer, peer_events)) = (a.watched_qp(wait).await, b.watched_qp(wait).await);
        a.join(wait, *qp, b, *peer).await;
        let detour = |to: &End| Address { service_level: 2, ..to.node.address() };
        load(wait, *qp, detour(b)).await;
        load(wait, *peer, detour(a)).await;
        exchange(wait, (a, *qp), (b, *peer)).await;
        let armed = qp.query(wait).await.unwrap().attributes;
        assert_eq!(
            (armed.migration, armed.alternate.map(|path| path.address)),
            (Some(Migration::Armed), Some(detour(b)))
        );

        qp.modify(wait, &migrate()).await.unwrap();
        exchange(wait, (a, *qp), (b, *peer)).await;
        for (events, qp) in [(events, *qp), (peer_events, *peer), (managed, *peer)] {
            events.expect(wait, qp, QpEvent::PathMigrated).await;
        }
        assert_eq!(peer.query(wait).await.unwrap().attributes.address, Some(detour(a)));
    });
}

#[test]
fn o6_a_migration_along_another_path_than_the_alternate_is_an_error() {
    with_ends(async |wait, _, a, b| {
        let ((qp, _), (peer, events)) = (a.watched_qp(wait).await, b.watched_qp(wait).await);
        a.join(wait, *qp, b, *peer).await;
        load(wait, *qp, b.node.address()).await;
        load(wait, *peer, Address { lid: Lid(0x777), ..a.node.address() }).await;
        exchange(wait, (a, *qp), (b, *peer)).await;
        qp.modify(wait, &migrate()).await.unwrap();
        qp.post_send([SendRequest::send(())]).unwrap();
        events.expect(wait, *peer, QpEvent::PathMigrationError).await;
    });
}
