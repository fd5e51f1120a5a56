//! Thousands of connections, and what each costs.

use bareib_cm::{ChannelStorage, Event, Listen, ManagerStorage, Offer};
use bareib_emu::inprocess::Function;
use bareib_verbs::{
    CqConfig, DeviceConfig, DeviceStorage, Outcome, QpConfig, QpKind, QpSizes, QpState, SendRequest, Wait,
};

use super::{SERVICE, Told, call, left_over, must};
use crate::fixture::{End, Hca, Node, PORT, Recorder, for_each_card, leak, manage};

const CONNECTIONS: usize = 4096;

#[test]
fn an_identifier_takes_the_bytes_that_the_manual_states() {
    assert_eq!(
        (ManagerStorage::<Hca>::BYTES_PER_IDENTIFIER, ChannelStorage::<Hca, 1>::BYTES_PER_IDENTIFIER),
        (512, 2130)
    );
}

async fn large_node(wait: Wait, function: Function) -> End {
    let (device, events) =
        (leak(DeviceStorage::<Hca, { CONNECTIONS + 4 }>::new()).claim(function).unwrap(), Recorder::new());
    device.open(wait, DeviceConfig::default(), events).await.unwrap();
    let cm = leak(ManagerStorage::<Hca, { CONNECTIONS + 1 }, 0>::new()).start(wait, device).await.unwrap();
    function.machine().spawn(async move |wait| device.run(wait).await);
    function.machine().spawn(async move |wait| cm.run(wait).await);
    let cq = device.create_cq(wait, CqConfig::new(2 * CONNECTIONS as u32)).await.unwrap();
    End { cq, ..End::new(wait, Node { function, device, cm, events }).await }
}

#[test]
fn four_thousand_and_ninety_six_connections_are_up_at_once() {
    let test = || {
        for_each_card(async |wait, sim, kind| {
            let cards = [sim.add_card(kind), sim.add_card(kind)];
            sim.add_switch(cards);
            let (a, b) = (large_node(wait, cards[0]).await, large_node(wait, cards[1]).await);
            manage(wait, a.node, &[(a.node, PORT), (b.node, PORT)]).await;
            let mut qps = Vec::new();
            for end in [&a, &b].repeat(CONNECTIONS) {
                qps.push(end.pd.create_qp(wait, QpConfig::new(QpKind::Rc, QpSizes::new(1, 1), &end.cq)).await.unwrap());
            }
            let (qps, told) = (qps.as_chunks::<2>().0, Told::new());
            let listener = b.node.cm.create(told, 0).unwrap();
            listener.listen(Listen { backlog: CONNECTIONS as u16, ..Listen::new(SERVICE) }).unwrap();

            let mut ids = Vec::new();
            for ([qp, _], index) in qps.iter().zip(0u64..) {
                ids.push(a.node.cm.create(told, index).unwrap());
                ids[index as usize]
                    .connect(**qp, &call(&a.node, &b.node).with_private_data(&index.to_le_bytes()))
                    .unwrap();
            }
            for _ in 0..3 * CONNECTIONS {
                let (id, index, event) = told.next(wait).await;
                let [qp, peer] = &qps[index as usize];
                match event {
                    Event::Request(request) => {
                        let index = u64::from_le_bytes(*request.message.private_data().first_chunk().unwrap());
                        let peer = *qps[index as usize][1];
                        id.move_qp(wait, peer, &[QpState::Init, QpState::Rtr]).await.unwrap();
                        id.set_handler(told, index).and(id.accept(peer, &Offer::default())).unwrap();
                        ids.push(id.into_owner());
                    }
                    Event::Reply(_) => {
                        id.move_qp(wait, **qp, &[QpState::Init, QpState::Rtr, QpState::Rts]).await.unwrap();
                        id.confirm(&[]).unwrap();
                    }
                    event => {
                        must!(event, Event::Established(_) => id.move_qp(wait, **peer, &[QpState::Rts]).await.unwrap())
                    }
                }
            }
            assert_eq!(ids.iter().filter(|id| id.state().unwrap().is_connected()).count(), 2 * CONNECTIONS);

            for ([qp, peer], index) in qps.iter().zip(0u32..) {
                peer.post_receive([b.buffer()]).unwrap();
                qp.post_send([SendRequest::send(a.filled(&index.to_le_bytes()))]).unwrap();
                assert_eq!(
                    (a.outcome(wait).await, b.message(wait).await),
                    (Ok(Outcome::Sent), index.to_le_bytes().to_vec())
                );
            }
            drop(ids);
            assert_eq!(left_over(wait, [a.node, b.node]).await, [0, 1]);
        });
    };
    // The storage passes through the stack on its way into a box.
    std::thread::Builder::new().stack_size(256 << 20).spawn(test).unwrap().join().unwrap();
}
