//! Verbs whose futures are dropped half-way.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use bareib_emu::CommandFault;
use bareib_mlx4_layout::{CommandStatus, Opcode};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{
    Access, CqConfig, DeviceConfig, Error, Fault, Gid, Inline, Outcome, PortState, Psn, QpAttributes, QpConfig, QpKind,
    QpSizes, QpState, Remote, SendRequest, Unattended, Wait,
};

use crate::fixture::{End, PORT, Pair, claim, for_each_card, masked, with_ends};

/// Drops `future` when it has had to wait `waits` times. Tells whether it finished before that.
async fn finishes_within(mut waits: usize, future: impl Future) -> bool {
    let mut future = pin!(future);
    poll_fn(|context| {
        if masked(|| future.as_mut().poll(context)).is_ready() {
            return Poll::Ready(true);
        }
        waits -= 1;
        if waits == 0 { Poll::Ready(false) } else { Poll::Pending }
    })
    .await
}

/// Polls `future` once, so that it posts its first command to node `b`, and drops it.
pub async fn abandon(wait: Wait, pair: &Pair<'_>, future: impl Future) {
    pair.settle(wait).await;
    // A sweep may have the firmware busy, and this waits for its turn.
    pair.b.device.reap(wait).await;
    assert!(!finishes_within(1, future).await);
}

#[test]
fn a_verb_that_is_dropped_half_way_loses_nothing() {
    // The node without the subnet manager is idle, so each verb gets its turn at once.
    with_ends(async |wait, pair, b, a| {
        let (device, function) = (a.node.device, a.node.function);
        let census = async || {
            device.reap(wait).await;
            (
                pair.sim.fabric(|fabric| fabric.objects(function.card())),
                device.object_count(),
                function.machine().live_blocks(),
            )
        };
        let before = census().await;
        abandon(wait, pair, device.create_cq(wait, CqConfig::new(1))).await;
        abandon(wait, pair, a.pd.create_region(wait, 1, Access::empty())).await;
        abandon(wait, pair, device.create_pd(wait).await.unwrap().destroy(wait)).await;
        let (qp, peer) = a.connect(wait, b, QpKind::Rc).await;
        qp.post_receive([a.buffer()]).unwrap();
        abandon(wait, pair, qp.modify(wait, &QpAttributes::to(QpState::Reset))).await;
        End::advance(wait, *qp, 3, b, *peer).await;
        qp.post_receive([a.buffer()]).unwrap();
        abandon(wait, pair, qp.destroy(wait)).await;
        assert_eq!((census().await, a.pool.available(), device.fault()), (before, End::BUFFERS, None));
    });
}

#[test]
fn a_group_that_is_left_half_way_is_left_whole() {
    with_ends(async |wait, pair, _, b| {
        let (qp, _) = b.connect(wait, b, QpKind::Ud).await;
        let groups: Vec<Gid> = (0..16).map(|number| format!("ff12::{:x}", number * 16).parse().unwrap()).collect();
        for group in &groups {
            qp.attach_multicast(wait, *group).await.unwrap();
        }
        for (group, left) in groups.iter().zip((0..16).rev()) {
            abandon(wait, pair, qp.detach_multicast(wait, *group)).await;
            b.node.device.reap(wait).await;
            assert_eq!(pair.sim.fabric(|fabric| fabric.objects(b.node.function.card()).groups), left);
        }
    });
}

#[test]
fn an_ordinary_refusal_of_a_dropped_verb_does_not_stop_the_card() {
    with_ends(async |wait, pair, a, b| {
        let (device, card) = (b.node.device, b.node.function.card());
        let refuse = |opcode, status| pair.sim.fabric(|it| it.fail_command(card, opcode, CommandFault::Fail(status)));
        let (qp, _peer) = b.connect(wait, a, QpKind::Rc).await;
        qp.post_send([SendRequest::write(Inline(b"no"), Remote::default())]).unwrap();
        abandon(wait, pair, qp.modify(wait, &QpAttributes::to(QpState::Sqd))).await;
        assert_eq!(qp.query(wait).await.map(|status| status.state), Ok(QpState::Error));
        abandon(wait, pair, async {
            refuse(Opcode::MAD_IFC, CommandStatus::BAD_PACKET);
            device.query_port(wait, PORT).await
        })
        .await;
        device.reap(wait).await;
        assert_eq!(device.fault(), None);

        // This one leaves the card with memory that the driver is about to free.
        refuse(Opcode::TO_RESET_QP, CommandStatus::BAD_QP_STATE);
        abandon(wait, pair, qp.destroy(wait)).await;
        device.reap(wait).await;
        assert_eq!(device.fault(), Some(Fault::Command("TO_RESET_QP")));
    });
}

#[test]
fn an_object_whose_command_was_never_posted_is_not_taken_back() {
    for_each_card(async |wait, sim, kind| {
        let function = sim.add_card(kind);
        let device = claim(function);
        device.open(wait, DeviceConfig::default(), &Unattended).await.unwrap();
        let objects = || sim.fabric(|fabric| fabric.objects(function.card()));
        let before = objects();
        for waits in 1.. {
            // On mthca a queue's key comes first, and its context then has to wait for the register.
            let linger = CommandFault::Linger(Duration::from_millis(1));
            sim.fabric(|fabric| fabric.fail_command_after(function.card(), 0, linger));
            let finished = finishes_within(waits, device.create_cq(wait, CqConfig::new(1))).await;
            device.reap(wait).await;
            assert_eq!((device.fault(), objects()), (None, before), "after {waits} waits");
            if finished {
                break;
            }
        }
    });
}

#[test]
fn later_moves_build_on_one_that_was_dropped() {
    with_ends(async |wait, pair, a, b| {
        let (qp, peer) = (a.qp(wait, QpKind::Rc).await, b.qp(wait, QpKind::Rc).await);
        let [init, rtr, rts] = End::moves(QpKind::Rc, &a.node, *qp);
        End::advance(wait, *qp, 3, b, *peer).await;
        peer.modify(wait, &init).await.unwrap();
        abandon(wait, pair, peer.modify(wait, &rtr)).await;
        assert_eq!(peer.query(wait).await.unwrap().state, QpState::Rtr);
        // Reads are allowed only with the responder resources of the dropped move.
        peer.modify(wait, &QpAttributes { access: Some(Access::REMOTE_READ), ..rts }).await.unwrap();
        let region = b.region(wait, 8).await;
        qp.post_send([SendRequest::read(a.filled(&[0; 8]), region.remote())]).unwrap();
        assert_eq!(a.outcome(wait).await, Ok(Outcome::Read));
    });
}

#[test]
fn a_link_comes_up_though_the_move_of_qp0_that_raises_it_was_dropped() {
    for_each_card(async |wait, sim, kind| {
        let function = sim.add_card(kind);
        let device = claim(function);
        sim.add_switch([function]);
        device.open(wait, DeviceConfig::default(), &Unattended).await.unwrap();
        let (pd, cq) = (device.create_pd(wait).await.unwrap(), device.create_cq(wait, CqConfig::new(2)).await.unwrap());
        let qp = pd.create_qp(wait, QpConfig::new(QpKind::Smi(PORT), QpSizes::new(1, 1), &cq)).await.unwrap();
        let init = QpAttributes { pkey_index: Some(0), qkey: Some(End::QKEY), ..QpAttributes::to(QpState::Init) };
        qp.modify(wait, &init).await.unwrap();
        assert!(!finishes_within(1, qp.modify(wait, &QpAttributes::to(QpState::Rtr))).await);
        assert_eq!(qp.query(wait).await.unwrap().state, QpState::Rtr);
        qp.modify(wait, &QpAttributes { send_psn: Some(Psn(0)), ..QpAttributes::to(QpState::Rts) }).await.unwrap();
        sim.sleep(wait, Duration::from_secs(10)).await;
        assert_eq!(device.query_port(wait, PORT).await.unwrap().state, PortState::INIT);
    });
}

#[test]
fn a_close_that_is_dropped_is_finished_by_the_chores_or_the_next_opening() {
    for_each_card(async |wait, sim, kind| {
        let function = sim.add_card(kind);
        let device = claim(function);
        for waits in 1.. {
            device.open(wait, DeviceConfig::default(), &Unattended).await.unwrap();
            let _cq = device.create_cq(wait, CqConfig::new(1)).await.unwrap();
            let finished = finishes_within(waits, device.close(wait)).await;
            assert_eq!(device.create_pd(wait).await.err(), Some(Error::Closed), "after {waits} waits");
            if finished || waits % 2 == 0 {
                device.reap(wait).await;
                assert_eq!((function.machine().live_blocks(), device.fault()), (0, None), "after {waits} waits");
            }
            if finished {
                return assert!(waits > 1);
            }
        }
    });
}
