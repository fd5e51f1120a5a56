//! Alternate paths, on two ports of each card.

use bareib_cm::wire::AlternateStatus;
use bareib_cm::{Connect, Event};
use bareib_emu::inprocess::Sim;
use bareib_emu::{CableId, CardKind};
use bareib_verbs::{Address, Error, Guid, Lid, PortNumber, QpKind, QpRef, SendRequest, Wait};
use embassy_futures::join::join;

use super::{call, establish, must, path_between};
use crate::fixture::{End, Hca, Node, PORT, for_each_card, manage};

const SPARE: PortNumber = PortNumber(2);

/// Two nodes with both ports on one switch, and the cable of the second's first port.
async fn doubly_cabled(wait: Wait, sim: &Sim, kind: CardKind) -> (End, End, CableId) {
    let (a, b) = (Node::start(wait, sim.add_card(kind)).await, Node::start(wait, sim.add_card(kind)).await);
    let ports = [(a, PORT), (b, PORT), (a, SPARE), (b, SPARE)];
    let cables: Vec<_> = sim.fabric(|fabric| {
        let switch = fabric.add_switch(Guid(0x5000), 4);
        let cable = |((node, port), socket): (&(Node, PortNumber), u8)| {
            fabric.add_cable(node.function.card().port(port.0), switch.port(socket))
        };
        ports.iter().zip(1..).map(cable).collect()
    });
    manage(wait, a, &ports).await;
    (End::new(wait, a).await, End::new(wait, b).await, cables[1].unwrap())
}

/// A message each way, which also lets the two ends see that both are armed.
async fn talk(wait: Wait, (a, qp): (&End, QpRef<Hca>), (b, peer): (&End, QpRef<Hca>)) {
    for (from, sender, to, receiver) in [(a, qp, b, peer), (b, peer, a, qp)] {
        receiver.post_receive([to.buffer()]).unwrap();
        sender.post_send([SendRequest::send(from.filled(b"ping"))]).unwrap();
        assert!(from.outcome(wait).await.is_ok());
        assert_eq!(to.message(wait).await, b"ping");
    }
}

#[test]
fn p1_c2_a_connection_migrates_to_the_path_of_its_req_or_of_a_lap() {
    for by_lap in [false, true] {
        for_each_card(async |wait, sim, kind| {
            if kind.ports() == 1 {
                let node = Node::start(wait, sim.add_card(kind)).await;
                let spare = node.device.address_handle(Address::new(SPARE, Lid(1)));
                return assert_eq!(spare, Err(Error::NoSuchPort(SPARE)));
            }
            let (a, b, cable) = doubly_cabled(wait, sim, kind).await;
            let (qp, peer) = (a.qp(wait, QpKind::Rc).await, b.qp(wait, QpKind::Rc).await);
            let spare = path_between(&a.node, SPARE, &b.node, SPARE);
            let connect = Connect { alternate: (!by_lap).then_some(spare), ..call(&a.node, &b.node) };
            let [active, passive] = establish(wait, (&a.node, *qp), (&b.node, *peer), &connect).await;
            if by_lap {
                active.load_alternate(&spare, &[]).unwrap();
                must!(passive.next_event(wait).await, Ok(Event::AlternateRequest(_)));
                passive.answer_alternate(AlternateStatus::LOADED, &[], &[]).unwrap();
                must!(active.next_event(wait).await, Ok(Event::AlternateReply(Some(_))));
                for (id, qp) in [(&active, &qp), (&passive, &peer)] {
                    qp.modify(wait, &id.alternate_attributes().unwrap()).await.unwrap();
                }
            }
            talk(wait, (&a, *qp), (&b, *peer)).await;

            sim.fabric(|fabric| fabric.unplug(cable));
            talk(wait, (&a, *qp), (&b, *peer)).await;
            for id in [&active, &passive] {
                assert_eq!((id.next_event(wait).await, id.terms().unwrap().primary.port), (Ok(Event::Migrated), SPARE));
            }
            active.disconnect(&[]).unwrap();
            let (ended, _) = join(active.next_event(wait), passive.wait_for_disconnect(wait, *peer)).await;
            must!(ended, Ok(Event::Disconnected(Some(_))));
        });
    }
}
