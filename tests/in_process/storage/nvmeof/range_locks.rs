//! Overlapping commands of different connections, protocols and CPUs.

use std::collections::BTreeSet;

use bareib_emu::{CardKind, PacketFaults};
use bareib_nvme_layout::{IoOpcode, Range};
use bareib_storage::Protocol;
use bareib_storage::block::Request;
use bareib_test_support::nvmeof::{build_in_capsule_sgl, build_io};
use bareib_test_support::srp::{Buffer, WRITE, build_cdb};
use bareib_verbs::time::Duration;

use super::{Options, RAM, SLOW, on_card, options, with_session_on};
use crate::storage::initiator::{Outcome, TestInitiator, Transfer};
use crate::storage::srp;

fn build_options(cpus: usize) -> Options {
    let mut options = Options { cpus, ..options(true) };
    (options.limits.commands, options.service.shared_receives) = (512, 256);
    options
}

#[test]
fn f32_a_read_of_a_ram_disk_never_returns_parts_of_two_writes() {
    // It takes several packets at any MTU, and fits in an SRP IU.
    const IO_BYTES: usize = 15 * 512;
    on_card(CardKind::default(), &build_options(4), async |wait, pair, appliance| {
        let mut initiators = Vec::new();
        for protocol in [Protocol::Srp, Protocol::Nvme].repeat(2) {
            initiators.push(TestInitiator::connect(wait, pair, protocol).await);
        }
        assert_eq!(appliance.target.channels().map(|channel| channel.cpu).collect::<BTreeSet<_>>().len(), 4);
        let faults = PacketFaults { reordering: 0.1, max_delay: Duration::from_micros(100), ..PacketFaults::default() };
        pair.sim.fabric(|fabric| fabric.set_packet_faults(faults));
        let (mut rng, mut concurrent_read_count) = (fastrand::Rng::with_seed(32), 0);
        for round in 0..120 {
            rng.shuffle(&mut initiators);
            let bytes = [2 * round + 1, 2 * round + 2];
            let write = if rng.bool() { Transfer::Write } else { Transfer::ImmediateWrite };
            let mut commands =
                [(Transfer::Write, bytes[0]), (write, bytes[1]), (Transfer::Read, 0xff), (Transfer::Read, 0xff)];
            rng.shuffle(&mut commands);
            let previous_byte = appliance.contents(RAM, 0, 1)[0];
            for (initiator, (transfer, byte)) in initiators.iter().zip(commands) {
                initiator.send(transfer, RAM, 0, &[byte; IO_BYTES]);
            }
            for (initiator, (transfer, _)) in initiators.iter().zip(commands) {
                assert_eq!(initiator.receive(wait).await.1, Outcome::Success);
                if transfer == Transfer::Read {
                    let mut data = initiator.get_connection().read_memory((0, IO_BYTES));
                    data.dedup();
                    assert!(data.len() == 1 && (data[0] == previous_byte || bytes.contains(&data[0])), "{data:?}");
                    concurrent_read_count += usize::from(data[0] != previous_byte);
                }
            }
            let mut stored = appliance.contents(RAM, 0, IO_BYTES);
            stored.dedup();
            assert!(stored.len() == 1 && bytes.contains(&stored[0]), "{stored:?} in round {round}");
        }
        assert!((20..220).contains(&concurrent_read_count), "{concurrent_read_count} of 240 reads followed a write");
    });
}

#[test]
fn a_long_discard_is_ordered_against_an_overlapping_write_of_another_connection() {
    const DISCARD_BLOCKS: u32 = (200 << 20) / 512;
    for cpus in [1, 3] {
        let options = build_options(cpus);
        options.medium.lock().unwrap().geometry.longest_discard = 256 << 20;
        with_session_on(CardKind::default(), &options, async |wait, pair, appliance, session| {
            let writer = srp::session(wait, pair).await;
            let send_write = |lba: u32| {
                writer.send(&writer.build_command(SLOW, build_cdb(WRITE, lba.into(), 1), true, &Buffer::Direct(0, 512)))
            };
            let discard = build_io(IoOpcode::DATASET_MANAGEMENT, SLOW, 0, 0).with_deallocate_ranges(true);
            let discard = discard.with_descriptor(build_in_capsule_sgl(0, Range::SIZE));
            for lba in [0, DISCARD_BLOCKS / 3, DISCARD_BLOCKS - 1] {
                for is_discard_first in [true, false] {
                    appliance.slow.medium().log.clear();
                    appliance.slow.set_paused(true);
                    let mut discard_id = 0;
                    for is_discard in [is_discard_first, !is_discard_first] {
                        if is_discard {
                            discard_id = session.io.send(discard, &Range::new().with_blocks(DISCARD_BLOCKS).0);
                        } else {
                            send_write(lba);
                        }
                        pair.settle(wait).await;
                        assert_eq!(appliance.slow.outstanding_count(), 1, "LBA {lba} on {cpus} CPUs");
                    }
                    // The block after the discarded range is not locked.
                    send_write(DISCARD_BLOCKS);
                    pair.settle(wait).await;
                    assert_eq!(appliance.slow.outstanding_count(), 2);
                    appliance.slow.set_paused(false);
                    assert_eq!(session.io.receive_result(wait, discard_id).await, Ok(0));
                    for _ in 0..2 {
                        assert_eq!(writer.receive(wait).await.outcome(), Ok(()));
                    }
                    let log = appliance.slow.medium().log.clone();
                    let discard_index = log.iter().position(|request| matches!(request, Request::Discard { .. }));
                    let write_index = log.iter().position(
                        |request| matches!(request, Request::Write { offset, .. } if *offset == u64::from(lba) * 512),
                    );
                    assert_eq!(discard_index.unwrap() < write_index.unwrap(), is_discard_first, "{log:?}");
                }
            }
        });
    }
}
