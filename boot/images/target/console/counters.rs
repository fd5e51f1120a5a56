//! What has been done since the start and, from `connections` on, every resource that could leak.

use bareib_boot::Card;
use bareib_cm::Manager;
use bareib_kernel::memory;
use bareib_verbs::Usage;

use super::say;
use crate::Appliance;
use crate::cards::Slot;
use crate::store::Store;

pub fn show(appliance: &Appliance, store: &Store) {
    let (done, used) = (store.target.counters(), store.target.usage());
    let sum = |count: fn(&Slot) -> u64| appliance.slots.iter().map(count).sum();
    let objects =
        |count: fn(Usage) -> usize| appliance.slots.iter().map(|slot| count(slot.device.usage()) as u64).sum();
    let managed = |count: fn(&Manager<Card>) -> usize| {
        appliance.slots.iter().filter_map(Slot::manager).map(|manager| count(manager) as u64).sum()
    };
    let rows = [
        ("commands", done.commands),
        ("reads", done.reads),
        ("writes", done.writes),
        ("bytes_read", done.bytes_read),
        ("bytes_written", done.bytes_written),
        ("longest_transfer", done.longest_transfer),
        ("immediate", done.immediate),
        ("tables_fetched", done.tables_fetched),
        ("flushes", done.flushes),
        ("disk_errors", done.disk_errors),
        ("aborted", done.aborted),
        ("logins", done.logins),
        ("refusals", done.refusals),
        ("card_failures", sum(|slot| slot.failures().into())),
        ("empty_polls", sum(|slot| slot.device.empty_polls())),
        ("allocations", memory::usage().allocations),
        ("connections", used.channels.into()),
        ("active_commands", used.active_commands.into()),
        ("claimed_commands", used.claimed_commands.into()),
        ("posted_commands", used.posted_commands.into()),
        ("buffers", used.chunks.into()),
        ("queue_pairs", objects(|objects| objects.qps)),
        ("shared_receive_queues", objects(|objects| objects.srqs)),
        ("completion_queues", objects(|objects| objects.cqs)),
        ("regions", objects(|objects| objects.regions)),
        ("memory_blocks", objects(|objects| objects.memories)),
        ("domains", objects(|objects| objects.pds)),
        ("cm_identifiers", managed(|manager| manager.counters().identifiers)),
        ("mad_buffers", managed(|manager| manager.agent().usage().buffers)),
        ("mad_requests", managed(|manager| manager.agent().usage().requests)),
        ("free_memory", memory::usage().free as u64),
    ];
    rows.iter().for_each(|(name, value)| say!("{name} {value}"));
}
