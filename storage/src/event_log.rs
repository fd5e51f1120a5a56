//! The event log, and the types that its entries are made of.

use core::fmt;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use bareib_nvme_layout::fabrics::MAX_NQN_LEN;
use bareib_verbs::sync::{InterruptMask, Lock};
use bareib_verbs::time::Instant;
use bareib_verbs::{Failure, Fault, Guid, PortEvent, PortNumber};
use heapless::Vec;
use spin::mutex::SpinMutex;

use crate::block::DiskError;
use crate::catalog::DiskId;
use crate::table::Key;

/// The number of entries that the event log keeps.
pub const MAX_LOG_ENTRIES: usize = 64;

/// The protocol of a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// The SCSI RDMA Protocol.
    #[default]
    Srp,
    /// NVMe over Fabrics.
    Nvme,
}

impl Protocol {
    pub(crate) const ALL: [Self; 2] = [Self::Srp, Self::Nvme];
}

/// A name that came from the fabric. It is shown escaped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostName(Vec<u8, MAX_NQN_LEN>);

impl HostName {
    /// As much of `name` as a qualified name may have.
    pub(crate) fn new(name: &[u8]) -> Self {
        Self(name.iter().copied().take(MAX_NQN_LEN).collect())
    }

    /// The name as it came.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// The protocol and the two ports of a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoints {
    /// The protocol.
    pub protocol: Protocol,
    /// The initiator's port, as it claims.
    pub initiator: Guid,
    /// The target's card.
    pub card: Guid,
    /// The port of that card.
    pub port: PortNumber,
}

/// Why a connection closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DisconnectReason {
    /// The initiator sent a DREQ.
    #[error("the initiator disconnected")]
    Disconnected,
    /// A new login replaced its session.
    #[error("the initiator logged in anew")]
    Replaced,
    /// The handshake was rejected, or timed out.
    #[error("the connection was never completed")]
    Unfinished,
    /// A work request failed.
    #[error("a transfer failed: {0}")]
    Transfer(Failure),
    /// The initiator broke a rule of the protocol or of the target.
    #[error("{0}")]
    Protocol(&'static str),
    /// Its send queue has stalled while it holds resources that others need. All connections on its path close.
    #[error("send queue stalled for 2 s while other initiators need its buffers or range locks")]
    Stalled,
    /// The card failed, or refused a request.
    #[error("the card could not serve it")]
    Card,
    /// The target was told to stop.
    #[error("the target is stopping")]
    Stopping,
}

/// Something that an operator would want to know.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "there is no heap to box a name in")]
pub enum Event {
    /// A connection is ready for commands.
    Connected(Endpoints),
    /// A login was refused. `host` is empty unless an NVMe host gave its name.
    #[non_exhaustive]
    Refused {
        /// Who asked, and where.
        endpoints: Endpoints,
        /// The NVMe host.
        host: HostName,
        /// Why.
        reason: &'static str,
    },
    /// A connection is closing.
    Disconnected(Endpoints, DisconnectReason),
    /// A disk failed a request at a byte.
    #[non_exhaustive]
    DiskFailed {
        /// The disk.
        disk: DiskId,
        /// The first byte of the request.
        offset: u64,
        /// What the disk said.
        error: DiskError,
    },
    /// A disk may have lost writes that were acknowledged and not flushed.
    LostWrites(DiskId),
    /// A session has used this temporary LUN without having discovered it during this boot. Only its first is logged.
    StaleDevice(Endpoints, u8),
    /// Something happened to a port of a card.
    Port(Guid, PortNumber, PortEvent),
    /// The target has started or stopped serving on a card.
    Card {
        /// Its node GUID.
        card: Guid,
        /// Whether it serves now.
        serving: bool,
    },
    /// A card has reported a fatal error.
    CardFailed(Guid, Fault),
    /// A card has joined a registry of which the target is a client.
    CardAdded(Guid),
    /// It has left that registry.
    CardRemoved(Guid),
}

/// An event and its time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogEntry {
    /// Counts the entries since the start, from 0.
    pub number: u64,
    /// Its time, to within a second.
    pub time: Instant,
    /// The event.
    pub event: Event,
}

/// A ring of the latest entries.
///
/// Each entry also has a lock of its own, so a crash at any moment leaves all but one of them readable.
pub struct EventLog<M> {
    lock: Lock<M, ()>,
    entries: [SpinMutex<Option<LogEntry>>; MAX_LOG_ENTRIES],
    count: AtomicU64,
}

impl<M: InterruptMask> EventLog<M> {
    pub fn new() -> Self {
        Self { lock: Lock::new(()), entries: [const { SpinMutex::new(None) }; _], count: AtomicU64::new(0) }
    }

    pub fn record(&self, time: Instant, event: Event) -> LogEntry {
        let _guard = self.lock.lock();
        let entry = LogEntry { number: self.count.load(Relaxed), time, event };
        *self.get_slot(entry.number).lock() = Some(entry.clone());
        self.count.store(entry.number + 1, Relaxed);
        entry
    }

    /// Returns the oldest entry that is kept and whose number is at least `min_number`.
    pub fn get_entry(&self, min_number: u64) -> Option<LogEntry> {
        let _guard = self.lock.lock();
        self.try_get_entry(min_number)
    }

    /// The same without waiting: it skips an entry that is locked.
    pub fn try_get_entry(&self, min_number: u64) -> Option<LogEntry> {
        let count = self.count.load(Relaxed);
        let read = |number| self.get_slot(number).try_lock()?.clone().filter(|entry| entry.number == number);
        (min_number.max(count.saturating_sub(MAX_LOG_ENTRIES as u64))..count).find_map(read)
    }

    /// The entries that exist now, oldest first, as `get_entry` reads them.
    pub fn iter_with(&self, get_entry: impl Fn(u64) -> Option<LogEntry>) -> impl Iterator<Item = LogEntry> {
        let end = self.count.load(Relaxed);
        core::iter::successors(get_entry(0), move |entry| get_entry(entry.number + 1))
            .take_while(move |entry| entry.number < end)
    }

    fn get_slot(&self, number: u64) -> &SpinMutex<Option<LogEntry>> {
        &self.entries[number as usize % MAX_LOG_ENTRIES]
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Srp => "SRP",
            Self::Nvme => "NVMe-oF",
        })
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.escape_ascii())
    }
}

impl fmt::Display for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} initiator \"{}\" on port {} of card {}", self.protocol, self.initiator, self.port, self.card)
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connected(endpoints) => write!(f, "{endpoints} has connected"),
            Self::Refused { endpoints, host, reason } if host.0.is_empty() => {
                write!(f, "{endpoints} was refused: {reason}")
            }
            Self::Refused { endpoints, host, reason } => write!(f, "{endpoints}, host {host}, was refused: {reason}"),
            Self::Disconnected(endpoints, reason) => write!(f, "{endpoints} has ended: {reason}"),
            Self::DiskFailed { disk, offset, error } => write!(f, "disk {} at byte {offset}: {error}", disk.index()),
            Self::LostWrites(disk) => write!(f, "disk {} may have lost cached writes", disk.index()),
            Self::StaleDevice(endpoints, lun) => write!(
                f,
                "{endpoints} may have a stale device for LUN {lun}, which is new in this boot: delete the session and log in again"
            ),
            Self::Port(card, port, event) => write!(f, "port {port} of card {card}: {event:?}"),
            Self::Card { card, serving: true } => write!(f, "serving on card {card}"),
            Self::Card { card, serving: false } => write!(f, "no longer serving on card {card}"),
            Self::CardFailed(card, fault) => write!(f, "card {card} has failed: {fault}"),
            Self::CardAdded(card) => write!(f, "card {card} was added"),
            Self::CardRemoved(card) => write!(f, "card {card} was removed"),
        }
    }
}

impl fmt::Display for LogEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>6} s  {}", (self.time - Instant::ZERO).as_secs(), self.event)
    }
}

#[cfg(test)]
mod tests {
    use bareib_emu::inprocess::Mask;

    use super::*;

    #[test]
    fn a_crash_while_one_entry_is_locked_loses_no_other() {
        crate::test_fixture::simulate(|_, _| {
            let log = EventLog::<Mask>::new();
            (0..100).for_each(|card| _ = log.record(Instant::ZERO, Event::CardAdded(Guid(card))));
            let _guards = (log.get_slot(50).lock(), log.lock.lock());
            let expected = (36..100).filter(|card| *card != 50).map(|card| Event::CardAdded(Guid(card)));
            assert!(log.iter_with(|number| log.try_get_entry(number)).map(|entry| entry.event).eq(expected));
        });
    }
}
