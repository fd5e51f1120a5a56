//! What an acknowledgement promises.

use std::collections::BTreeMap;

use bareib_emu::CardKind;
use bareib_storage::block::{DiskError, Request};
use bareib_test_support::srp::{Buffer, FLUSH, READ, SrpSession, WRITE, WRITE_FUA, build_cdb};
use bareib_verbs::time::{Clock, Duration};
use embassy_futures::join::join;
use embassy_futures::select::select;

use super::{Appliance, Options, SLOW, on_card, session, with_session};
use crate::fixture::{AMPLE, Node, PORT, Pair, simulate};

#[test]
fn what_was_forced_or_flushed_survives_fifty_cuts_of_power() {
    let (options, mut random) = (Options::default(), fastrand::Rng::with_seed(1));
    simulate(async |wait, sim| {
        let pair = Pair::start(wait, sim, CardKind::Arbel).await;
        let (mut node, mut next_block, mut promised, mut lost) = (pair.b, 0, Vec::new(), 0);
        let contents = |block: u64| [block as u8 | 1; 512];
        for _ in 0..50 {
            Appliance::start(wait, node, &options).await;
            let host = SrpSession::start(wait, pair.a, node).await.clear_unit_attentions(wait).await;
            // For each tag: the blocks that its success makes durable, and the one that it only writes.
            let (mut outstanding, mut unflushed) = (BTreeMap::new(), Vec::new());
            let cut = sim.sleep(wait, Duration::from_micros(random.u64(200..2000)));
            let load = async {
                loop {
                    while outstanding.len() < 8 {
                        next_block += 1;
                        let bytes = contents(next_block);
                        let write = |opening| {
                            host.build_command(
                                SLOW,
                                build_cdb(opening, next_block, 1),
                                true,
                                &Buffer::Immediate(&bytes),
                            )
                        };
                        let (unit, effect) = match random.u8(..8) {
                            0 => (
                                host.build_command(SLOW, build_cdb(FLUSH, 0, 0), false, &Buffer::None),
                                (unflushed.clone(), None),
                            ),
                            1 | 2 => (write(WRITE_FUA), (vec![next_block], None)),
                            _ => (write(WRITE), (vec![], Some(next_block))),
                        };
                        outstanding.insert(host.send(&unit), effect);
                    }
                    let answer = host.receive(wait).await;
                    let (durable, written) =
                        answer.outcome().map(|()| outstanding.remove(&answer.response().tag())).unwrap().unwrap();
                    promised.extend(durable);
                    unflushed.extend(written);
                }
            };
            select(load, cut).await;
            let function = node.function.machine().reboot()[0];
            options.medium.lock().unwrap().cut_power();
            let is_there = |block: &u64| options.medium.lock().unwrap().contents(block * 512, 512) == contents(*block);
            assert!(promised.iter().all(is_there));
            lost += unflushed.iter().filter(|block| !is_there(block)).count();
            drop(host);
            node = Node::start(wait, function).await;
            node.device.wait_for_port(wait, PORT, AMPLE).await.unwrap();
            // The old connection's place in the initiator's channel must come free.
            sim.sleep(wait, Duration::from_secs(1)).await;
        }
        assert!(promised.len() > 100 && lost > 50, "{} promised, {lost} lost", promised.len());
    });
}

#[test]
fn f29_by_default_every_acknowledged_write_survives_a_power_cut_with_no_flush() {
    const WRITE_SAME: [u8; 2] = [0x93, 0];
    const COMPARE_AND_WRITE: [u8; 2] = [0x89, 0];
    const MODE_SENSE_CACHING: [u8; 16] = [0x1a, 0x08, 0x08, 0, 24, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    const WCE_OFFSET: usize = 6;
    let options = Options { write_back: false, ..Options::default() };
    on_card(CardKind::default(), &options, async |wait, pair, mut appliance| {
        for round in 0..20u8 {
            let host = SrpSession::start(wait, pair.a, appliance.node).await.clear_unit_attentions(wait).await;
            let value = round + 1;
            let old_block = appliance.contents(SLOW, 0, 512);
            // The opcode, the block count, the data, and the value that each byte then has.
            let (opcode, block_count, data, expected) = match round % 5 {
                0 => (WRITE, 1, vec![value; 512], value),
                1 => (WRITE, 300, vec![value; 300 * 512], value),
                2 => (WRITE_SAME, 300, vec![0; 512], 0),
                3 => (WRITE_SAME, 300, vec![value; 512], value),
                _ => (COMPARE_AND_WRITE, 1, [old_block, vec![value; 512]].concat(), value),
            };
            host.memory.write(0, &data).unwrap();
            let is_immediate = round >= 10 && data.len() <= 1024;
            let buffer = if is_immediate { Buffer::Immediate(&data) } else { Buffer::Direct(0, data.len()) };
            host.execute(wait, &host.build_command(SLOW, build_cdb(opcode, 0, block_count), true, &buffer))
                .await
                .outcome()
                .unwrap();
            host.execute(wait, &host.build_command(SLOW, MODE_SENSE_CACHING, false, &Buffer::Direct(0, 24)))
                .await
                .outcome()
                .unwrap();
            assert_eq!(host.read_memory((WCE_OFFSET, 1)), [0]);

            drop(host);
            appliance = appliance.reboot(wait, &options).await;
            assert!(
                appliance.contents(SLOW, 0, block_count * 512).iter().all(|byte| *byte == expected),
                "round {round}"
            );
            pair.sim.sleep(wait, Duration::from_secs(1)).await;
        }
    });
}

#[test]
fn nothing_is_acknowledged_before_the_disk_has_it() {
    with_session(&Options::default(), async |wait, pair, appliance, host| {
        appliance.slow.set_paused(true);
        host.send(&host.build_command(SLOW, build_cdb(WRITE, 0, 1), true, &Buffer::Direct(0, 512)));
        host.send(&host.build_command(SLOW, build_cdb(FLUSH, 0, 0), false, &Buffer::None));
        assert!(pair.sim.timeout(wait, AMPLE, host.receive(wait)).await.is_err());
        appliance.slow.set_paused(false);
        assert_eq!([host.receive(wait).await.outcome(), host.receive(wait).await.outcome()], [Ok(()); 2]);
    });
}

#[test]
fn a_disks_error_reaches_the_initiator_and_no_older_data_does() {
    with_session(&Options::default(), async |wait, _, appliance, host| {
        for _ in 0..16 {
            host.write(wait, SLOW, WRITE, 0, &[0x5e; 4096]).await.unwrap();
        }
        let flush = host.build_command(SLOW, build_cdb(FLUSH, 0, 0), false, &Buffer::None);
        appliance.slow.medium().failures = vec![DiskError::TimedOut, DiskError::Unwritable, DiskError::Unreadable];
        assert_eq!(host.read(wait, SLOW, 64, 4096).await, Err([3, 0x11, 0]));
        assert_eq!(host.read_memory((0, 4096)), [0xee; 4096]);
        assert_eq!(host.write(wait, SLOW, WRITE, 0, &[1; 512]).await, Err([3, 0x0c, 0]));
        assert!(host.execute(wait, &flush).await.outcome().is_err());
        assert_eq!(host.read(wait, SLOW, 64, 4096).await.unwrap(), [0; 4096]);
        assert_eq!(appliance.target.counters().disk_errors, 3);
        appliance.assert_idle(wait, 1).await;
    });
}

#[test]
fn stopping_ends_the_sessions_and_flushes_the_disks() {
    with_session(&Options::default(), async |wait, pair, appliance, host| {
        host.write(wait, SLOW, WRITE, 0, &[1; 512]).await.unwrap();
        appliance.slow.set_paused(true);
        host.send(&host.build_command(SLOW, build_cdb(WRITE, 1, 1), true, &Buffer::Immediate(&[1; 512])));
        appliance.until(wait, || appliance.slow.outstanding_count() == 1).await;
        let release = async {
            host.id.wait_for_disconnect(wait, *host.qp).await.unwrap();
            appliance.slow.set_paused(false);
        };
        assert_eq!(join(appliance.target.stop(wait), release).await.0, Ok(()));
        appliance.slow.medium().cut_power();
        assert_eq!(appliance.contents(SLOW, 0, 1024), [1; 1024]);
        pair.settle(wait).await;
        assert_eq!((appliance.endings.take(), appliance.target.usage()), (vec![Ok(())], Default::default()));
    });
}

#[test]
fn of_racing_compare_and_writes_among_reads_on_two_cpus_one_wins() {
    with_session(&Options { cpus: 2, ..Options::default() }, async |wait, pair, appliance, host| {
        let other = session(wait, pair).await;
        for round in 0..8u8 {
            let expected = appliance.contents(SLOW, 0, 512);
            for (host, base) in [(&host, 1), (&other, 5)] {
                for value in (base..base + 4).map(|n| 16 * round + n) {
                    let bytes = [&expected[..], &[value; 512]].concat();
                    host.send(&host.build_command(SLOW, build_cdb(READ, 0, 1), false, &Buffer::Direct(0, 512)));
                    host.send(&host.build_command(SLOW, build_cdb([0x89, 0], 0, 1), true, &Buffer::Immediate(&bytes)));
                }
            }
            let mut miscompares = 0;
            for host in [&host, &other].repeat(8) {
                miscompares += usize::from(
                    host.receive(wait).await.outcome().inspect_err(|sense| assert_eq!(*sense, [0xe, 0x1d, 0])).is_err(),
                );
            }
            assert_eq!(miscompares, 7);
        }
        let log = &appliance.slow.medium().log;
        assert_eq!(log.iter().filter(|request| matches!(request, Request::Write { .. })).count(), 8);
    });
}
