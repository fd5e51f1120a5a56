//! A small NVMe controller with one namespace. It finishes commands out of order, and panics at a driver's mistake.

mod commands;
mod medium;
mod timing;

use std::collections::BTreeMap;

use bareib_nvme_layout::registers::{self, AdminQueueSizes, Capabilities, Configuration, ControllerStatus, Shutdown};
use bareib_nvme_layout::{Command, Completion, IoOpcode};
use bareib_verbs::DmaAddr;
use bareib_verbs::time::{Duration, Instant};
use commands::get_transfer_size;
pub use medium::Medium;
use timing::CommandScheduler;
pub use timing::DriveTiming;

use crate::{Host, MsixMessage};

pub(crate) const BAR_SIZE: usize = 2 * registers::DOORBELLS;
const ADMIN_QUEUE: u16 = 0;
const LONGEST_LATENCY_MICROS: u64 = 200;
const NO_MEMORY: &str = "the NVMe controller was pointed at memory that is not there";

/// The limits that a controller reports, and its speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DriveConfig {
    /// The maximum size of a queue, from 2.
    pub max_queue_entries: u16,
    /// MDTS: the base-2 logarithm of the maximum transfer size in 4 KiB pages, from 1.
    pub mdts: u8,
    /// With `None`, each command takes a random time below 200 µs, whatever its size.
    pub timing: Option<DriveTiming>,
}

/// Limits so low that a driver's queues fill up and a modest write is split: 16 entries and 16 KiB.
impl Default for DriveConfig {
    fn default() -> Self {
        Self { max_queue_entries: 16, mdts: 2, timing: None }
    }
}

/// What can befall a controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DriveFault {
    /// The next write takes so long, while other commands go on. Each of these is for one more write.
    SlowWrite(Duration),
    /// The next read or write fails with an error of the medium.
    BadBlock,
    /// It reports a fatal state, and has lost its cache.
    Crash,
    /// It does nothing more until it is reset, shows no sign of that, and has lost its cache.
    Hang,
    /// It has reset itself, and lost its cache.
    SelfReset,
}

/// One queue in the host's memory.
#[derive(Clone, Copy, Default)]
struct Ring {
    start: DmaAddr,
    entries: u16,
    head: u16,
    /// How many entries the controller has written to it.
    written: u64,
    vector: u16,
}

/// A command that has been fetched and has not completed.
struct Started {
    queue: u16,
    command: Command,
    due: Instant,
    /// How often the driver has sent it.
    sends: u8,
}

pub(crate) struct Controller {
    host: Box<dyn Host>,
    random: fastrand::Rng,
    pub medium: Medium,
    size: u64,
    config: DriveConfig,
    scheduler: Option<CommandScheduler>,
    pub is_bus_master: bool,
    /// The words below the doorbells, as they were written.
    words: BTreeMap<usize, [u8; 4]>,
    status: ControllerStatus,
    /// It has failed, in a way that its driver has yet to answer with a reset.
    pub is_dead: bool,
    /// By their ID, which is the same for the two of a pair.
    submissions: BTreeMap<u16, Ring>,
    completions: BTreeMap<u16, Ring>,
    started: Vec<Started>,
    /// What resets have cut short, until its queue's next doorbell.
    voided: Vec<Started>,
    slow_writes: Vec<Duration>,
    bad_blocks: usize,
    pub max_sends: u8,
}

impl Controller {
    pub fn new(host: Box<dyn Host>, random: fastrand::Rng, medium: Medium, size: u64, config: DriveConfig) -> Self {
        assert!(config.max_queue_entries >= 2 && config.mdts >= 1, "a limit is too low in {config:?}");
        Self {
            host,
            random,
            medium,
            size,
            config,
            scheduler: config.timing.map(CommandScheduler::new),
            is_bus_master: false,
            words: BTreeMap::new(),
            status: ControllerStatus::new(),
            is_dead: false,
            submissions: BTreeMap::new(),
            completions: BTreeMap::new(),
            started: Vec::new(),
            voided: Vec::new(),
            slow_writes: Vec::new(),
            bad_blocks: 0,
            max_sends: 0,
        }
    }

    pub fn inject(&mut self, fault: DriveFault) {
        match fault {
            DriveFault::SlowWrite(time) => return self.slow_writes.push(time),
            DriveFault::BadBlock => return self.bad_blocks += 1,
            DriveFault::Crash => self.status.set_fatal(true),
            DriveFault::Hang => {}
            DriveFault::SelfReset => self.write(Instant::ZERO, registers::CONFIGURATION, [0; 4]),
        }
        self.is_dead = true;
        self.medium.cut_power();
    }

    /// Takes back the faults that wait for a command.
    pub fn heal(&mut self) {
        (self.slow_writes, self.bad_blocks) = Default::default();
    }

    /// Whether a command that it has could still touch memory from this address on.
    pub fn holds(&self, address: DmaAddr) -> bool {
        self.started.iter().any(|started| started.command.first_page() == address)
    }

    pub fn read(&self, offset: usize) -> [u8; 4] {
        let capabilities =
            Capabilities::new().with_max_entries(self.config.max_queue_entries - 1).with_nvm_commands(true);
        match offset {
            ..Capabilities::SIZE => capabilities.with_half_seconds(1).0.as_chunks().0[offset / 4],
            registers::STATUS => self.status.0,
            _ => self.words.get(&offset).copied().unwrap_or_default(),
        }
    }

    pub fn write(&mut self, now: Instant, offset: usize, word: [u8; 4]) {
        if let Some(doorbell) = offset.checked_sub(registers::DOORBELLS).map(|offset| offset / 4) {
            return self.ring(now, (doorbell / 2) as u16, doorbell % 2 == 1, u32::from_le_bytes(word) as u16);
        }
        let old = self.words.insert(offset, word).unwrap_or_default();
        if offset == registers::CONFIGURATION {
            self.configure(Configuration(old), Configuration(word));
        }
    }

    fn configure(&mut self, old: Configuration, new: Configuration) {
        if !new.enabled() {
            (self.status, self.submissions, self.completions) = Default::default();
            self.voided.append(&mut self.started);
            self.scheduler.iter_mut().for_each(CommandScheduler::reset);
        } else if !old.enabled() {
            let sizes = AdminQueueSizes(self.read(registers::ADMIN_QUEUE_SIZES));
            let ring = |register, last: u16| {
                let [low, high] = [0, 4].map(|half| u64::from(u32::from_le_bytes(self.read(register + half))));
                Ring { start: DmaAddr(high << 32 | low), entries: last + 1, ..Ring::default() }
            };
            let submissions = ring(registers::ADMIN_SUBMISSIONS, sizes.submissions());
            self.completions.insert(ADMIN_QUEUE, ring(registers::ADMIN_COMPLETIONS, sizes.completions()));
            self.submissions.insert(ADMIN_QUEUE, submissions);
            (self.status, self.is_dead) = (ControllerStatus::new().with_ready(true), false);
        } else if new.shutdown() != 0 && !self.is_dead {
            self.medium.flush();
            self.status.set_shutdown(Shutdown::COMPLETE);
        }
    }

    fn ring(&mut self, now: Instant, queue: u16, is_completion: bool, index: u16) {
        let Some(ring) = (if is_completion { &mut self.completions } else { &mut self.submissions }).get_mut(&queue)
        else {
            return assert!(self.is_dead, "a doorbell rang for NVMe queue {queue}, which is not there");
        };
        assert!(index < ring.entries, "NVMe queue {queue} has no entry {index}");
        let Ring { start, entries, head, .. } = std::mem::replace(ring, Ring { head: index, ..*ring });
        if is_completion {
            return;
        }
        for place in (head..).map(|place| place % entries).take_while(|place| *place != index) {
            let mut command = Command::new();
            self.host.read(start.plus(usize::from(place) * Command::SIZE), &mut command.0).expect(NO_MEMORY);
            self.start(now, queue, command);
        }
        self.voided.retain(|voided| voided.queue != queue);
    }

    fn start(&mut self, now: Instant, queue: u16, command: Command) {
        let is_twin = |other: &&Started| other.queue == queue && other.command.id() == command.id();
        assert!(!self.started.iter().any(|other| is_twin(&other)), "two commands of NVMe queue {queue} have one ID");
        let earlier = self.voided.iter().filter(is_twin).find(|other| queue != ADMIN_QUEUE && other.command == command);
        let sends = 1 + earlier.map_or(0, |earlier| earlier.sends);
        let is_write = queue != ADMIN_QUEUE && command.io_opcode() == IoOpcode::WRITE;
        let usual = match &mut self.scheduler {
            Some(scheduler) if queue != ADMIN_QUEUE => {
                scheduler.schedule(now, get_transfer_size(&command) as u64) - now
            }
            _ => Duration::from_micros(self.random.u64(1..LONGEST_LATENCY_MICROS)),
        };
        let due = now + self.slow_writes.pop_if(|_| is_write).unwrap_or(usual);
        self.max_sends = self.max_sends.max(sends);
        self.started.push(Started { queue, command, due, sends });
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let works = self.is_bus_master && !self.is_dead && self.status.shutdown() == Shutdown::NONE;
        self.started.iter().map(|started| started.due).min().filter(|_| works)
    }

    /// Carries out and completes every command that is due.
    pub fn advance(&mut self, now: Instant) {
        while let Some(due) = self.next_deadline().filter(|due| *due <= now)
            && let Some(place) = self.started.iter().position(|started| started.due == due)
        {
            let Started { queue, command, .. } = self.started.remove(place);
            let completion = if queue == ADMIN_QUEUE { self.administer(&command) } else { self.carry_out(&command) };
            self.complete(queue, completion.with_id(command.id()));
        }
    }

    fn complete(&mut self, queue: u16, completion: Completion) {
        let ring = self.completions.get_mut(&queue).expect("an NVMe submission queue has no completion queue");
        let (pass, place) = (ring.written / u64::from(ring.entries), (ring.written % u64::from(ring.entries)) as u16);
        assert_ne!((place + 1) % ring.entries, ring.head, "NVMe completion queue {queue} is full");
        ring.written += 1;
        let completion =
            completion.with_queue(queue).with_head(self.submissions[&queue].head).with_phase(pass % 2 == 0);
        self.host.write(ring.start.plus(usize::from(place) * Completion::SIZE), &completion.0).expect(NO_MEMORY);
        self.host.interrupt(MsixMessage { vector: ring.vector, address: 0, data: 0 });
    }
}
