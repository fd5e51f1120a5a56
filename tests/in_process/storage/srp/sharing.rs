//! One initiator cannot keep the target from another.

use bareib_emu::inprocess::Sim;
use bareib_emu::{CardConfig, CardKind, Packet, Verdict};
use bareib_storage::{CatalogError, DisconnectReason, ServiceConfig};
use bareib_test_support::srp::{Buffer, READ, SrpSession, TEST_UNIT_READY_CDB, WRITE, build_cdb, build_login};
use bareib_verbs::Guid;
use bareib_verbs::time::{Clock, Duration};

use super::{Appliance, Options, RAM, SLOW, session, with_session};
use crate::fixture::{AMPLE, Node, Pair, simulate, trio};

const ACKNOWLEDGE: u8 = 0x11;

/// Runs `test` with a target, and two initiators on other machines.
pub fn with_rivals(options: &Options, test: impl AsyncFn(bareib_verbs::Wait, &Sim, Appliance, [Node; 2])) {
    simulate(async |wait, sim| {
        let functions = [options.cpus, 1, 1].map(|cpus| sim.add_machine().with_cpus(cpus).add_card(CardKind::Arbel));
        let [target, first, second] = trio(wait, sim, functions).await;
        test(wait, sim, Appliance::start(wait, target, options).await, [first, second]).await;
    });
}

#[test]
fn a_dead_path_leaves_half_the_chunks_however_many_channels_it_has() {
    with_rivals(&Options::default(), async |wait, sim, appliance, [stalled, healthy]| {
        let mut channels = Vec::new();
        for _ in 0..4 {
            channels.push(SrpSession::start(wait, stalled, appliance.node).await.clear_unit_attentions(wait).await);
        }
        let (host, lid) = (
            SrpSession::start(wait, healthy, appliance.node).await.clear_unit_attentions(wait).await,
            stalled.port().lid,
        );
        let is_lost = move |packet: &Packet| packet.lrh().destination() == lid && packet.bth().opcode() != ACKNOWLEDGE;
        sim.fabric(|fabric| {
            fabric.set_filter(move |_, packet| if is_lost(packet) { Verdict::Drop } else { Verdict::Pass })
        });
        for channel in channels.iter().collect::<Vec<_>>().repeat(8) {
            channel.send(&channel.build_command(SLOW, build_cdb(WRITE, 0, 8), true, &Buffer::Direct(0, 4096)));
        }
        appliance.until(wait, || appliance.target.usage().active_commands == 32).await;
        assert_eq!(appliance.target.usage().chunks, 8);
        host.assert_works(wait).await;
        assert_eq!(appliance.target.usage().channels, 5);
        appliance.assert_idle(wait, 1).await;
    });
}

#[test]
fn an_initiator_gets_half_the_commands_that_are_left_for_its_own_queues() {
    with_rivals(&Options::sharing(false), async |wait, _, appliance, nodes| {
        let mut hosts = Vec::new();
        for (node, due) in nodes.into_iter().zip([128, 64]) {
            let (request, mut granted) = (build_login(node, appliance.node).with_multichannel(1), 0);
            while let Ok(host) = SrpSession::log_in(wait, node, appliance.node, request).await {
                granted += host.login_response.credits();
                hosts.push(host);
            }
            assert_eq!(granted, due);
        }
    });
}

#[test]
fn a_channel_that_takes_no_responses_is_ended() {
    with_session(&Options::default(), async |wait, pair, appliance, bystander| {
        let host = session(wait, pair).await;
        // It never takes a response, so after 64 it has no receive left.
        for _ in 0..70 {
            host.send(&host.build_command(RAM, TEST_UNIT_READY_CDB, false, &Buffer::None));
            pair.sim.sleep(wait, Duration::from_millis(1)).await;
            host.drain_cq();
        }
        pair.sim.sleep(wait, AMPLE).await;
        assert_eq!(appliance.channel_endings(), []);
        appliance.assert_idle(wait, 1).await;
        assert_eq!(appliance.channel_endings(), [DisconnectReason::Protocol("send queue stalled for 30 s")]);
        bystander.assert_works(wait).await;
    });
}

#[test]
fn stuck_channels_that_hold_a_whole_shared_queue_are_ended_early_with_all_on_their_path() {
    with_rivals(&Options::default(), async |wait, sim, appliance, [stuck, healthy]| {
        let (host, mut channels) =
            (SrpSession::start(wait, healthy, appliance.node).await.clear_unit_attentions(wait).await, Vec::new());
        for _ in 0..3 {
            channels.push(SrpSession::start(wait, stuck, appliance.node).await.clear_unit_attentions(wait).await);
        }
        let _next_in_turn = SrpSession::start(wait, stuck, appliance.node).await.clear_unit_attentions(wait).await;
        // Each takes no response until it has no receive left, and then uses all its credits.
        for channel in &channels {
            for _ in 0..65 {
                channel.send(&channel.build_command(RAM, TEST_UNIT_READY_CDB, false, &Buffer::None));
                sim.sleep(wait, Duration::from_millis(1)).await;
                channel.drain_cq();
            }
            (0..32).for_each(|_| {
                _ = channel.send(&channel.build_command(SLOW, build_cdb(WRITE, 0, 1), true, &Buffer::Direct(0, 512)))
            });
        }
        appliance.until(wait, || appliance.target.usage().posted_commands == 0).await;
        sim.timeout(wait, Duration::from_secs(4), host.assert_works(wait)).await.unwrap();
        assert_eq!(appliance.channel_endings(), [DisconnectReason::Stalled; 4]);
    });
}

#[test]
fn a_card_without_shared_queues_leaves_another_cards_share_of_the_commands() {
    simulate(async |wait, sim| {
        let (machine, without_srq) = (sim.add_machine(), true);
        let old = machine.add_custom_card(CardConfig { without_srq, ..CardConfig::new(CardKind::Tavor, Guid(0x100)) });
        let pair = Pair::of(wait, sim, [sim.add_card(CardKind::Tavor), old]).await;
        let share = |shared_receives| ServiceConfig { shared_receives, ..ServiceConfig::default() };
        let appliance = Appliance::start(wait, pair.b, &Options { service: share(64), ..Options::default() }).await;
        let mut hosts = Vec::new();
        while let Ok(host) =
            SrpSession::log_in(wait, pair.a, pair.b, build_login(pair.a, pair.b).with_multichannel(1)).await
        {
            hosts.push(host);
        }
        appliance.serve_on(wait, Node::start(wait, machine.add_card(CardKind::Arbel)).await, &share(192)).await;
        assert_eq!((appliance.endings.take(), appliance.target.usage().claimed_commands), (vec![], 32 + 192));
    });
}

#[test]
fn a_removed_units_blocks_go_to_no_other_while_a_command_is_on_them() {
    with_session(&Options::default(), async |wait, _, appliance, host| {
        let target = appliance.target;
        let (grant, unit) = target
            .inspect(|catalog| catalog.find(appliance.rule, SLOW).map(|(grant, unit)| (grant, unit.clone())))
            .unwrap();
        appliance.slow.set_paused(true);
        host.send(&host.build_command(SLOW, build_cdb(READ, 0, 1), false, &Buffer::Direct(0, 512)));
        appliance.until(wait, || appliance.slow.outstanding_count() == 1).await;
        target.remove_unit(grant.unit).unwrap();
        assert_eq!(target.edit(|catalog| catalog.add_unit(unit.clone())), Err(CatalogError::StillInUse));
        appliance.slow.set_paused(false);
        assert_eq!(host.receive(wait).await.outcome(), Ok(()));
        target.edit(|catalog| catalog.add_unit(unit)).unwrap();
        assert_eq!(host.read(wait, SLOW, 0, 512).await, Err([5, 0x25, 0]));
    });
}

#[test]
fn a_removed_units_memory_goes_to_no_other_while_a_card_may_have_yet_to_send_it() {
    for (opening, outward) in [(READ, false), (WRITE, true)] {
        with_session(&Options::default(), async |wait, pair, appliance, host| {
            let target = appliance.target;
            let (grant, unit) = target
                .inspect(|catalog| catalog.find(appliance.rule, RAM).map(|(grant, unit)| (grant, unit.clone())))
                .unwrap();
            let add = || target.edit(|catalog| catalog.add_unit(unit.clone())).err();
            let (served, commands) = (pair.b.function.card().port(1), target.counters().commands);
            let lose = move |from, _: &Packet| if from == served { Verdict::Drop } else { Verdict::Pass };
            pair.sim.fabric(|fabric| fabric.set_filter(lose));
            host.send(&host.build_command(RAM, build_cdb(opening, 0, 1), outward, &Buffer::Direct(0, 512)));
            appliance.until(wait, || target.counters().commands > commands).await;
            target.remove_unit(grant.unit).unwrap();
            assert_eq!(add(), Some(CatalogError::StillInUse));
            pair.sim.fabric(|fabric| fabric.set_filter(|_, _| Verdict::Pass));
            assert_eq!(host.receive(wait).await.outcome(), Ok(()));
            pair.settle(wait).await;
            assert_eq!(add(), None);
        });
    }
}
