//! Identifiers whose events go to a handler.

use bareib_cm::wire::{Kind, Reason};
use bareib_cm::{Error, Event, Failure, Handler, IdRef, Listen, Offer, Reject};
use bareib_emu::Verdict;
use bareib_verbs::{Interrupt, QpEvent, QpKind, QpState, SendRequest};

use super::{SERVICE, Tap, Told, call, left_over, must};
use crate::fixture::{Hca, PORT, Recorder, leak, with_ends};

#[test]
fn b1_b4_a_request_inherits_its_listeners_handler_and_may_replace_it() {
    with_ends(async |wait, pair, a, b| {
        let (first, second) = (Told::new(), Told::new());
        let listener = pair.b.cm.create(first, 7).unwrap();
        listener.listen(Listen::new(SERVICE)).unwrap();
        let (qp, active) = (a.qp(wait, QpKind::Rc).await, pair.a.cm.create(Told::new(), 0).unwrap());
        active.connect(*qp, &call(&pair.a, &pair.b)).unwrap();

        let (passive, request) = must!(first.next(wait).await, (id, 7, Event::Request(request)) => (id, request));
        assert_eq!((request.listener, request.port, passive.manager().device()), (listener.id(), PORT, b.node.device));
        passive.set_handler(second, 8).unwrap();
        drop(active);
        assert_eq!(must!(second.next(wait).await, (id, 8, Event::Rejected(_)) => id), passive);
        assert_eq!(first.take(), []);
    });
}

#[test]
fn b1_a_direct_identifier_may_change_its_context_and_a_queued_one_has_none() {
    with_ends(async |wait, pair, _, _| {
        let told = Told::new();
        let (direct, queued) = (pair.b.cm.create(told, 1).unwrap(), pair.b.cm.listen(Listen::new(SERVICE)).unwrap());
        direct.set_context(2).unwrap();
        must!((queued.set_context(2), queued.set_handler(told, 2)), (Err(Error::Invalid(_)), Err(Error::Invalid(_))));
        pair.b.cm.stop(wait);
        assert_eq!(told.take(), [(*direct, 2, Event::DeviceRemoved)]);
    });
}

#[test]
fn b1_another_devices_queue_pair_or_port_is_refused() {
    with_ends(async |wait, pair, a, b| {
        let (own, foreign) = (a.qp(wait, QpKind::Rc).await, b.qp(wait, QpKind::Rc).await);
        let id = pair.a.cm.create(Told::new(), 0).unwrap();
        assert_eq!(id.connect(*foreign, &call(&pair.a, &pair.b)), Err(bareib_verbs::Error::WrongDevice.into()));
        assert_eq!(id.connect(*own, &call(&pair.b, &pair.a)), Err(Error::ForeignPort(pair.b.port().gid())));
        assert_eq!(id.connect(*own, &call(&pair.a, &pair.b)), Ok(()));
    });
}

#[test]
fn b1_time_outs_reach_the_handler_in_interrupt_context_too() {
    with_ends(async |wait, pair, a, _| {
        let (tap, told) = (Tap::doing(pair.sim, Verdict::Drop, Kind::REQ), Told::new());
        let (qp, id) = (a.qp(wait, QpKind::Rc).await, pair.a.cm.create(told, 3).unwrap());
        id.connect(*qp, &call(&pair.a, &pair.b)).unwrap();
        assert_eq!(told.next(wait).await, (*id, 3, Event::TimedOut));
        assert_eq!(tap.all(Kind::REQ).len(), 16);
    });
}

/// Refuses a request from inside the interrupt, and retires both it and the listener.
struct Once(std::sync::OnceLock<IdRef<Hca>>);

impl Handler<Hca> for Once {
    fn event(&self, _: &Interrupt, id: IdRef<Hca>, _: u64, event: &Event) {
        must!(event, Event::Request(_));
        id.reject(&Reject::consumer(b"closed")).unwrap();
        id.retire();
        self.0.get().unwrap().retire();
    }
}

#[test]
fn o7_a_handler_calls_back_in_and_retires_any_identifier() {
    with_ends(async |wait, pair, a, _| {
        let handler = leak(Once(Default::default()));
        let listener = pair.b.cm.create(handler, 0).unwrap();
        handler.0.set(*listener).unwrap();
        listener.listen(Listen::new(SERVICE)).unwrap();

        let (qp, connect) = (a.qp(wait, QpKind::Rc).await, call(&pair.a, &pair.b));
        let first = must!(pair.a.cm.connect(wait, *qp, &connect).await, Err(Failure::Rejected(rej)) => rej);
        assert!(first.reason() == Reason::CONSUMER && first.private_data().starts_with(b"closed"));
        let second = must!(pair.a.cm.connect(wait, *qp, &connect).await, Err(Failure::Rejected(rej)) => rej);
        assert_eq!((second.reason(), listener.state()), (Reason::INVALID_SERVICE_ID, Err(Error::Stale)));
        assert_eq!(left_over(wait, [pair.a, pair.b]).await, [0, 0]);
    });
}

#[test]
fn p3_no_event_follows_destroy_and_the_handle_stays_stale() {
    with_ends(async |wait, pair, a, _| {
        let (qp, told) = (a.qp(wait, QpKind::Rc).await, Told::new());
        let _tap = Tap::doing(pair.sim, Verdict::Delay(bareib_verbs::time::Duration::from_millis(5)), Kind::REJ);
        let old = pair.a.cm.create(told, 0).unwrap().into_ref();
        old.connect(*qp, &call(&pair.a, &pair.b)).unwrap();
        old.destroy(wait);
        assert_eq!(left_over(wait, [pair.a]).await, [0]);

        let every_slot: Vec<_> = std::iter::from_fn(|| pair.a.cm.create(told, 1).ok()).collect();
        assert_eq!(old.listen(Listen::new(SERVICE)), Err(Error::Stale));
        old.retire();
        assert_eq!((pair.a.cm.counters().identifiers, every_slot.len(), told.take()), (64, 64, vec![]));
    });
}

#[test]
fn c2_c3_the_first_packet_reaches_manager_and_queue_pair_and_establishes() {
    with_ends(async |wait, pair, a, b| {
        let (_tap, told, own) = (Tap::doing(pair.sim, Verdict::Drop, Kind::RTU), Told::new(), Recorder::new());
        let listener = pair.b.cm.create(told, 0).unwrap();
        listener.listen(Listen::new(SERVICE)).unwrap();
        let qp = a.qp(wait, QpKind::Rc).await;
        let peer = b.pd.create_qp(wait, bareib_verbs::QpConfig { handler: own, ..b.config(QpKind::Rc) }).await.unwrap();
        let answer = async {
            let passive = must!(told.next(wait).await, (id, _, Event::Request(_)) => id);
            passive.move_qp(wait, *peer, &[QpState::Init, QpState::Rtr]).await.unwrap();
            peer.post_receive([b.buffer()]).unwrap();
            passive.accept(*peer, &Offer::default()).unwrap();
            passive
        };
        let connect = call(&pair.a, &pair.b);
        let (active, passive) = embassy_futures::join::join(pair.a.cm.connect(wait, *qp, &connect), answer).await;
        let _active = active.unwrap();
        pair.b.events.take();
        qp.post_send([SendRequest::send(a.filled(b"early"))]).unwrap();

        assert_eq!(told.next(wait).await, (passive, 0, Event::Established(None)));
        let (reached, event): (_, bareib_verbs::Event<QpEvent>) = own.next(wait).await;
        assert_eq!((reached, event.kind, peer.state()), (*peer, QpEvent::Established, Ok(QpState::Rtr)));
        assert_eq!((b.message(wait).await, pair.b.events.take()), (b"early".to_vec(), vec![]));
    });
}
