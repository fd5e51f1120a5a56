//! Periodic checks: silent and stalled initiators, stalled disks, and lost disk caches.

use bareib_verbs::time::Duration;

use super::ControlContext;
use crate::table::Key;
use crate::{DisconnectReason, Event};

pub const TIMER_PERIOD: Duration = Duration::from_millis(500);
/// After this many periods without a command, an empty RDMA write checks that the initiator is still there.
const PROBE_PERIOD_COUNT: u8 = 20;
/// The timeout of a send queue. An initiator can ask for unlimited RNR retries, and then post no receive.
const STALL_PERIOD_COUNT: u8 = 60;
/// The same timeout while it holds buffers or locks that another initiator needs.
const BLOCKING_STALL_PERIOD_COUNT: u8 = 4;

/// What the last timer period saw of a connection.
#[derive(Clone, Copy, Default)]
pub struct ConnectionHealth {
    pub arrival_count: u64,
    completed_sequence: u64,
    silent_period_count: u8,
    stalled_period_count: u8,
}

impl ControlContext {
    /// Runs once per [`TIMER_PERIOD`]. `empty_srq_cpus` has a bit for each CPU that has an SRQ without receives.
    pub fn check_health(&mut self, empty_srq_cpus: u32) {
        let (mut starved_cpus, mut has_lock_waiters) = (empty_srq_cpus, false);
        for cpu in 0..self.cpu_count {
            self.with_group(cpu, |group| {
                group.handle_timer();
                starved_cpus |= u32::from(group.is_out_of_buffers()) << cpu;
                has_lock_waiters |= group.has_lock_waiters();
            });
        }
        for id in self.connections.keys() {
            let Some(record) = self.connections[id].filter(|record| record.is_open && record.is_connected) else {
                continue;
            };
            let (activity, old) = (self.get_activity(id), record.health);
            let is_silent = activity.arrival_count == old.arrival_count;
            let is_stalled = activity.awaits_completion && activity.completed_sequence == old.completed_sequence;
            let health = ConnectionHealth {
                arrival_count: activity.arrival_count,
                completed_sequence: activity.completed_sequence,
                silent_period_count: if is_silent { old.silent_period_count % PROBE_PERIOD_COUNT + 1 } else { 1 },
                stalled_period_count: if is_stalled {
                    old.stalled_period_count + 1
                } else {
                    activity.awaits_completion.into()
                },
            };
            self.connections[id].iter_mut().for_each(|record| record.health = health);

            let blocks_others = || {
                self.iter_connections().any(|(_, other)| {
                    let shares_buffers = other.cpu == record.cpu && starved_cpus & 1 << record.cpu != 0;
                    other.is_open
                        && other.endpoints.initiator != record.endpoints.initiator
                        && other.health.stalled_period_count < BLOCKING_STALL_PERIOD_COUNT
                        && (shares_buffers && activity.holds_buffers || has_lock_waiters && activity.holds_range_lock)
                })
            };
            if health.stalled_period_count > STALL_PERIOD_COUNT {
                self.close_connection(id, DisconnectReason::Protocol("send queue stalled for 30 s"));
            } else if health.stalled_period_count > BLOCKING_STALL_PERIOD_COUNT && blocks_others() {
                // Its other connections on the path would take the buffers next.
                self.close_connections(DisconnectReason::Stalled, |_, other| other.endpoints == record.endpoints);
            } else if health.silent_period_count == PROBE_PERIOD_COUNT {
                self.with_group(record.cpu, |group| group.fence_connection(id));
            }
        }
        self.log_cache_losses();
    }

    fn log_cache_losses(&mut self) {
        for disk in self.catalog.iter_disk_ids() {
            let device = self.catalog.get_device(disk);
            let loss_count = device.disk.losses();
            // The cache of a write-through disk holds no acknowledged write.
            if core::mem::replace(&mut self.logged_loss_counts[disk.to_usize()], loss_count) != loss_count
                && !device.needs_fua
            {
                self.log_event(Event::LostWrites(disk));
            }
        }
    }
}
