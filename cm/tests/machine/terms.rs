//! What the two ends agree on, and the paths that they take from a request.

use bareib_cm::machine::{Endpoint, Node};
use bareib_cm::wire::{Reason, Rep, Req, Transport};
use bareib_cm::{Connect, Event, Offer};
use bareib_mad::Peer;
use bareib_verbs::{Lid, Mtu};

use crate::pair::*;

#[test]
fn p1_only_a_reliable_pair_with_its_own_receives_gives_credits() {
    let (rc, uc) = (Transport::RELIABLE, Transport::UNRELIABLE);
    for (transport, shared_receive, credits) in [(rc, false, true), (rc, true, false), (uc, false, false)] {
        let (mut pair, qp) = (Pair::new(), Endpoint { transport, shared_receive, ..qp(10) });
        let active = pair.a.machine.create(2).unwrap();
        pair.a.machine.connect(pair.now, active, qp, &to_b(), &A).unwrap();
        let request = Req(pair.a_to_b()[0].1.payload());
        pair.b.machine.accept(pair.now, event!(pair.b, Event::Request(_)), qp, &Offer::default()).unwrap();
        let reply = Rep(pair.b_to_a()[0].1.payload());
        assert_eq!((request.flow_control(), reply.flow_control()), (credits, credits));
        assert_eq!(pair.a.machine.terms(active).unwrap().1.transport, transport);
    }
}

#[test]
fn u5_the_reply_of_a_lesser_card_cuts_the_terms_down() {
    let mut pair = Pair::unlike(|node| Node { ack_delay: 20, initiator_depth: 2, migrates: false, ..node });
    let narrow = path(A, B, 2).with_mtu(Mtu::BYTES_1024);
    let (active, passive) = pair.establish(10, &Connect { alternate: Some(narrow), ..to_b() });
    let ((_, a), (_, b)) = (pair.a.machine.terms(active).unwrap(), pair.b.machine.terms(passive).unwrap());
    assert_eq!((a.responder_resources, b.initiator_depth), (2, 2));
    assert_eq!((a.mtu, b.mtu, a.alternate, b.alternate), (Mtu::BYTES_1024, Mtu::BYTES_1024, None, None));
    // Each waits for the other's card.
    assert_eq!((a.primary.path.ack_timeout(), b.primary.path.ack_timeout()), (21, 16));
}

#[test]
fn p4_each_reply_has_a_starting_psn_of_its_own() {
    let mut pair = Pair::new();
    let passives = [10, 20].map(|qpn| pair.establish(qpn, &to_b()).1);
    let [first, second] = passives.map(|id| pair.b.machine.terms(id).unwrap().1.receive_psn);
    assert_ne!(first, second);
}

#[test]
fn only_a_routed_request_with_permissive_lids_takes_those_of_its_datagram() {
    // The LIDs are the sender's and the receiver's. The datagram itself comes from A's first port, with path bits 5.
    let way_back = |subnet_local, [sender, receiver]: [Lid; 2]| {
        let mut pair = Pair::new();
        pair.ask(10, &to_b());
        let (to, mad) = pair.a.sent()[0];
        let request = Req(mad.payload());
        let path = request.primary().with_subnet_local(subnet_local).with_local_lid(sender).with_remote_lid(receiver);
        let answers = pair.replay(&[(Peer { path_bits: 5, ..to }, mad.with_payload(request.with_primary(path).0))]);
        let passive = pair.b.events.pop_front().ok_or_else(|| reason(&answers))?.id;
        let terms = pair.b.machine.terms(passive).unwrap().1;
        let back = terms.primary.peer(terms.pkey);
        Ok((back.lid, back.path_bits))
    };
    assert_eq!(way_back(false, [Lid::PERMISSIVE; 2]), Ok((A.lid(1), 5)));
    assert_eq!(way_back(false, [Lid(7), Lid(9)]), Ok((Lid(7), 9)));
    assert_eq!(way_back(true, [Lid::PERMISSIVE, Lid(9)]), Err(Reason::INVALID_LID));
}
