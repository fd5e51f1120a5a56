//! A disk that is slow, completes out of order, fails on demand, and loses whatever was not flushed.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, OnceLock};

use bareib_emu::inprocess::Mask;
use bareib_storage::block::{Bytes, Disk, DiskError, Geometry, RamDisk, Request, Submitted, Tag, Watcher};
use bareib_verbs::sync::Signal;
use bareib_verbs::time::{Clock, Duration};

use crate::{Node, leak};

/// The LUN at which fixtures map the RAM disk.
pub const RAM_LUN: u8 = 0;
/// The LUN at which fixtures map the [`SlowDisk`].
pub const SLOW_LUN: u8 = 1;
/// The block size of both disks.
pub const SECTOR: usize = bareib_emu::Medium::SECTOR;
const LATENCY: Duration = Duration::from_micros(20);

/// The disk's state that persists across reboots, and the parameters that a test sets.
pub struct Medium {
    sectors: bareib_emu::Medium,
    rng: fastrand::Rng,
    /// The value of [`Disk::geometry`].
    pub geometry: Geometry,
    /// The maximum number of outstanding requests per CPU.
    pub depth: usize,
    /// The errors of the next requests, last first.
    pub failures: Vec<DiskError>,
    /// The value of [`Disk::losses`].
    pub losses: u32,
    /// Every request that has succeeded.
    pub log: Vec<Request>,
}

impl Medium {
    /// Creates a sparse medium of 4 TiB. `seed` determines the order of completions.
    pub fn new(seed: u64) -> &'static Mutex<Self> {
        let geometry = Geometry {
            longest_zero: 1 << 20,
            longest_discard: 1 << 20,
            ..Geometry::new(4 << 40, SECTOR as u32, 32 << 10)
        };
        let (sectors, rng) = (Default::default(), fastrand::Rng::with_seed(seed));
        leak(Mutex::new(Self { sectors, rng, geometry, depth: 16, failures: Vec::new(), losses: 0, log: Vec::new() }))
    }

    fn execute(&mut self, request: Request) -> Result<(), DiskError> {
        let Geometry { size, longest_transfer, longest_zero, longest_discard, .. } = self.geometry;
        let (offset, len, max_len) = match request {
            Request::Read { offset, into: bytes } | Request::Write { offset, from: bytes, .. } => {
                assert!(bytes.address().0.is_multiple_of(4), "{request:?}");
                (offset, bytes.size(), longest_transfer)
            }
            Request::Zero { offset, len, .. } => (offset, len as usize, longest_zero),
            Request::Discard { offset, len } => (offset, len as usize, longest_discard),
            Request::Flush => (0, SECTOR, longest_transfer),
        };
        assert!((1..=max_len as usize).contains(&len) && offset + len as u64 <= size, "{request:?}");
        assert!((offset | len as u64).is_multiple_of(SECTOR as u64), "{request:?}");
        self.failures.pop().map_or(Ok(()), Err)?;
        self.log.push(request);
        match request {
            Request::Read { into, .. } => into.write(0, &self.contents(offset, len)),
            Request::Write { from, durable, .. } => {
                let mut bytes = vec![0; len];
                from.read(0, &mut bytes);
                self.store(offset, &bytes, durable);
            }
            Request::Zero { .. } => self.store(offset, &vec![0; len], false),
            Request::Discard { .. } => {}
            Request::Flush => self.flush(),
        }
        Ok(())
    }
}

impl Deref for Medium {
    type Target = bareib_emu::Medium;

    fn deref(&self) -> &Self::Target {
        &self.sectors
    }
}

impl DerefMut for Medium {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.sectors
    }
}

/// A RAM disk that claims to be persistent memory, so that initiators need not discover it first.
pub struct PersistentMemory(pub &'static RamDisk);

impl Disk for PersistentMemory {
    fn geometry(&self) -> Geometry {
        Geometry { volatile_medium: false, ..self.0.geometry() }
    }

    fn memory(&self) -> Option<Bytes> {
        self.0.memory()
    }

    fn submit(&self, cpu: usize, tag: Tag, request: Request) -> Submitted {
        self.0.submit(cpu, tag, request)
    }
}

#[derive(Default)]
struct Queues {
    // Each entry starts with the CPU whose queue it is in.
    submitted: Vec<(usize, Tag, Request)>,
    started: Vec<(usize, Tag, Request)>,
    finished: Vec<(usize, Tag, Result<(), DiskError>)>,
    paused: bool,
}

/// The controller of a [`Medium`], which lasts for one boot.
pub struct SlowDisk {
    medium: &'static Mutex<Medium>,
    queues: Mutex<Queues>,
    watcher: OnceLock<&'static dyn Watcher>,
    doorbell: Signal<Mask>,
}

impl SlowDisk {
    /// Starts the controller on the machine of `node`.
    pub fn start(node: Node, medium: &'static Mutex<Medium>) -> &'static Self {
        let disk = leak(Self { medium, queues: Mutex::default(), watcher: OnceLock::new(), doorbell: Signal::new() });
        node.function.machine().spawn(async move |wait| {
            loop {
                disk.doorbell.until(wait, || disk.is_ready().then_some(())).await;
                node.function.sleep(wait, LATENCY).await;
                while disk.is_ready() {
                    let (mut queues, mut medium) = (disk.queues(), disk.medium());
                    let index = medium.rng.usize(..queues.started.len());
                    let (cpu, tag, request) = queues.started.swap_remove(index);
                    queues.finished.push((cpu, tag, medium.execute(request)));
                    if medium.rng.bool() {
                        break;
                    }
                }
                let cpus: BTreeSet<_> = disk.queues().finished.iter().map(|(cpu, ..)| *cpu).collect();
                for cpu in cpus {
                    node.device.as_handler(wait, |interrupt| disk.watcher.get().unwrap().disk_finished(interrupt, cpu));
                }
            }
        });
        disk
    }

    /// Locks the medium.
    pub fn medium(&self) -> MutexGuard<'static, Medium> {
        self.medium.lock().unwrap()
    }

    /// Pauses or resumes the execution of requests.
    pub fn set_paused(&self, paused: bool) {
        self.queues().paused = paused;
        self.doorbell.notify();
    }

    /// The number of requests that have started and have not been executed.
    pub fn outstanding_count(&self) -> usize {
        self.queues().started.len()
    }

    fn queues(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock().unwrap()
    }

    fn is_ready(&self) -> bool {
        let queues = self.queues();
        !queues.paused && !queues.started.is_empty()
    }
}

impl Disk for SlowDisk {
    fn geometry(&self) -> Geometry {
        self.medium().geometry
    }

    fn losses(&self) -> u32 {
        self.medium().losses
    }

    fn watch(&self, watcher: &'static dyn Watcher) {
        assert!(self.watcher.set(watcher).is_ok());
    }

    fn submit(&self, cpu: usize, tag: Tag, request: Request) -> Submitted {
        let queues = &mut *self.queues();
        let waiting = queues.submitted.iter().chain(&queues.started).map(|entry| entry.0);
        if waiting.chain(queues.finished.iter().map(|entry| entry.0)).filter(|owner| *owner == cpu).count()
            >= self.medium().depth
        {
            return Submitted::Full;
        }
        queues.submitted.push((cpu, tag, request));
        Submitted::Queued
    }

    fn ring_doorbell(&self, cpu: usize) {
        let mut queues = self.queues();
        let batch: Vec<_> = queues.submitted.extract_if(.., |entry| entry.0 == cpu).collect();
        queues.started.extend(batch);
        drop(queues);
        self.doorbell.notify();
    }

    fn finished(&self, cpu: usize) -> Option<(Tag, Result<(), DiskError>)> {
        let finished = &mut self.queues().finished;
        let (_, tag, outcome) = finished.remove(finished.iter().rposition(|entry| entry.0 == cpu)?);
        Some((tag, outcome))
    }
}
