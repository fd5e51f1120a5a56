//! Requests that arrive while the passive QP is in RTR, and are answered from the interrupt handler.

use bareib_cm::wire::Kind;
use bareib_cm::{Event, Listen, Offer};
use bareib_emu::Verdict;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{
    Arm, Cq, CqConfig, CqHandler, CqRef, Interrupt, QpConfig, QpKind, QpRef, QpState, SendRequest, Status, Wait,
};
use embassy_futures::join::join;

use super::{MOMENT, SERVICE, Tap, Told, call, must};
use crate::fixture::{End, Hca, PORT, with_ends};

const REQUESTS: [&[u8]; 3] = [b"first", b"second", b"third"];

/// Echoes each message, and never checks the QP's state.
struct EchoHandler;

impl CqHandler<Hca> for EchoHandler {
    fn completion(&self, _: &Interrupt, cq: CqRef<Hca>) {
        cq.drain(|completion| match (completion.result, completion.received()) {
            (Ok(_), Some(_)) => completion.qp.post_send([SendRequest::send(completion.buffers)]).unwrap(),
            (Ok(_), None) => completion.qp.post_receive([completion.buffers]).unwrap(),
            (Err(failure), _) => assert_eq!(failure.status, Status::Flushed),
        });
    }
}

async fn create_echo_cq(wait: Wait, end: &End) -> Cq<Hca> {
    let cq = end.node.device.create_cq(wait, CqConfig::with_handler(64, &EchoHandler)).await.unwrap();
    cq.arm(Arm::Next).unwrap();
    cq
}

async fn post_receives(wait: Wait, end: &End, qp: QpRef<Hca>) {
    end.node.cm.prepare(wait, qp, PORT).await.unwrap();
    qp.post_receive(REQUESTS.map(|_| end.buffer())).unwrap();
}

fn send_requests(end: &End, qp: QpRef<Hca>) {
    qp.post_send(REQUESTS.map(|request| SendRequest::send(end.filled(request)).unsignalled())).unwrap();
}

async fn expect_replies(wait: Wait, end: &End) {
    for request in REQUESTS {
        assert_eq!(end.message(wait).await, request);
    }
}

#[test]
fn f40_c3_early_requests_are_answered_in_order_with_the_rtu_on_time_late_or_lost() {
    with_ends(async |wait, pair, a, b| {
        let (cq, listener) = (create_echo_cq(wait, b).await, pair.b.cm.listen(Listen::new(SERVICE)).unwrap());
        for verdict in [Verdict::Pass, Verdict::Delay(Duration::from_millis(5)), Verdict::Drop] {
            for kind in [QpKind::Rc, QpKind::Uc] {
                Tap::doing(pair.sim, verdict, Kind::RTU);
                let qp = a.qp(wait, kind).await;
                let peer = b.pd.create_qp(wait, QpConfig::new(kind, End::SIZES, &cq)).await.unwrap();
                let server = async {
                    let (connection, _) = listener.next_request(wait).await.unwrap();
                    post_receives(wait, b, *peer).await;
                    let rtu = connection.accept_and_wait(wait, *peer, &Offer::default()).await.unwrap();
                    assert!(matches!(verdict, Verdict::Pass) || rtu.is_none(), "data must establish the connection");
                    connection.wait_for_disconnect(wait, *peer).await.unwrap();
                };
                let client = async {
                    post_receives(wait, a, *qp).await;
                    let (connection, _) = pair.a.cm.connect(wait, *qp, &call(&pair.a, &pair.b)).await.unwrap();
                    send_requests(a, *qp);
                    expect_replies(wait, a).await;
                    connection.disconnect_and_wait(wait, *qp).await.unwrap();
                };
                join(server, client).await;
                qp.destroy(wait).await.unwrap();
                peer.destroy(wait).await.unwrap();
            }
        }
        assert_eq!([a.pool.available(), b.pool.available()], [End::BUFFERS; 2]);
    });
}

#[test]
fn f40_a_direct_identifier_sends_its_replies_when_it_moves_the_qp_to_rts() {
    with_ends(async |wait, pair, a, b| {
        Tap::doing(pair.sim, Verdict::Drop, Kind::RTU);
        let (cq, events) = (create_echo_cq(wait, b).await, Told::new());
        let (qp, peer) = (a.qp(wait, QpKind::Rc).await, b.qp_on(wait, &cq).await);
        let listener = pair.b.cm.create(events, 0).unwrap();
        listener.listen(Listen::new(SERVICE)).unwrap();
        post_receives(wait, a, *qp).await;
        post_receives(wait, b, *peer).await;
        let accept = async {
            let passive = must!(events.next(wait).await, (id, _, Event::Request(_)) => id);
            passive.move_qp(wait, *peer, &[QpState::Init, QpState::Rtr]).await.unwrap();
            passive.accept(*peer, &Offer::default()).unwrap();
            passive
        };
        let (passive, active) = join(accept, pair.a.cm.connect(wait, *qp, &call(&pair.a, &pair.b))).await;
        let _active = active.unwrap();
        send_requests(a, *qp);
        must!(events.next(wait).await, (_, _, Event::Established(None)));
        pair.sim.sleep(wait, MOMENT).await;
        assert!(a.cq.poll().is_none() && peer.state() == Ok(QpState::Rtr));
        passive.move_qp(wait, *peer, &[QpState::Rts]).await.unwrap();
        expect_replies(wait, a).await;
    });
}
