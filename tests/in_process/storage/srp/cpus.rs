//! A target on four CPUs.

use bareib_emu::CardKind;
use bareib_storage::srp::wire::{Function, FunctionResult};
use bareib_storage::{Limits, ServiceConfig};
use bareib_test_support::srp::{Buffer, READ, SrpSession, WRITE, build_cdb};
use bareib_verbs::Wait;
use bareib_verbs::time::Clock;

use super::{Appliance, Options, RAM, SLOW, on_card, session, stranger};
use crate::fixture::{AMPLE, Pair, pattern};

/// Runs `test` with one channel of a session on each CPU.
fn with_four(test: impl AsyncFn(Wait, &Pair<'_>, Appliance, [SrpSession; 4])) {
    for (kind, shared_receives) in [(CardKind::ConnectX3, 256), (CardKind::Arbel, 256), (CardKind::Tavor, 0)] {
        println!("on {kind}");
        let (limits, service) = (
            Limits { commands: 512, ..Options::default().limits },
            ServiceConfig { shared_receives, ..ServiceConfig::default() },
        );
        on_card(kind, &Options { cpus: 4, limits, service, ..Options::default() }, async |wait, pair, appliance| {
            let next = async || session(wait, pair).await;
            let hosts = [next().await, next().await, next().await, next().await];
            assert_eq!(appliance.target.channels().map(|channel| channel.cpu).collect::<Vec<_>>(), [0, 1, 2, 3]);
            test(wait, pair, appliance, hosts).await;
            appliance.assert_idle(wait, 0).await;
        });
    }
}

#[test]
fn every_cpu_moves_the_right_data_with_no_help_from_another() {
    with_four(async |wait, _, appliance, hosts| {
        let bytes = pattern(16 * 4096 + hosts.len());
        for lun in [RAM, SLOW] {
            // The first command after any other asks for a permit.
            for host in &hosts {
                host.read(wait, lun, 0, 512).await.unwrap();
            }
            let referred = appliance.target.counters().referred;
            for opening in [WRITE, READ] {
                for (number, host) in hosts.iter().enumerate() {
                    host.memory.write(0, if opening == WRITE { &bytes[number..] } else { &[0; 16 * 4096] }).unwrap();
                    for n in 0..16 {
                        let cdb = build_cdb(opening, 8 * (16 * number + n) as u64, 8);
                        host.send(&host.build_command(lun, cdb, opening == WRITE, &Buffer::Direct(n * 4096, 4096)));
                    }
                }
                for host in hosts.iter().collect::<Vec<_>>().repeat(16) {
                    assert_eq!(host.receive(wait).await.outcome(), Ok(()));
                }
            }
            assert!(
                hosts
                    .iter()
                    .enumerate()
                    .all(|(number, host)| host.read_memory((0, 16 * 4096)) == bytes[number..][..16 * 4096])
            );
            assert_eq!(appliance.target.counters().referred, referred);
        }
    });
}

#[test]
fn a_cpu_that_stands_still_delays_only_its_own_channel() {
    with_four(async |wait, pair, _, hosts| {
        pair.b.function.machine().hold_cpu(2, true);
        hosts[2].send(&hosts[2].build_command(RAM, build_cdb(READ, 0, 1), false, &Buffer::Direct(0, 512)));
        for number in [0, 1, 3] {
            hosts[number].assert_works(wait).await;
        }
        assert!(pair.sim.timeout(wait, AMPLE / 10, hosts[2].receive(wait)).await.is_err());
        pair.b.function.machine().hold_cpu(2, false);
        assert_eq!(hosts[2].receive(wait).await.outcome(), Ok(()));
    });
}

#[test]
fn a_reservation_and_a_reset_reach_every_cpu() {
    with_four(async |wait, pair, appliance, hosts| {
        let rival = stranger(wait, pair).await.clear_unit_attentions(wait).await;
        appliance.slow.set_paused(true);
        hosts.iter().for_each(|host| {
            _ = host.send(&host.build_command(SLOW, build_cdb(READ, 0, 1), false, &Buffer::Direct(0, 512)))
        });
        appliance.until(wait, || appliance.slow.outstanding_count() == 4).await;
        rival.send_task_management(SLOW, Function::LOGICAL_UNIT_RESET, 0);
        pair.settle(wait).await;
        appliance.slow.set_paused(false);
        assert_eq!(rival.receive(wait).await.result(), Some(FunctionResult::COMPLETE));
        for host in &hosts {
            assert_eq!(host.receive(wait).await.outcome(), Err([0xff, 0x40, 0]));
            host.read(wait, RAM, 0, 512).await.unwrap();
        }
        rival
            .execute(wait, &rival.build_command(RAM, build_cdb([0x16, 0], 0, 0), false, &Buffer::None))
            .await
            .outcome()
            .unwrap();
        for host in &hosts {
            assert_eq!(host.read(wait, RAM, 0, 512).await, Err([0xff, 0x18, 0]));
        }
    });
}
