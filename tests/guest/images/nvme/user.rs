//! Using a disk from a task.

use bareib_kernel::{Mask, pci};
use bareib_nvme::{Controller, ControllerConfig, ControllerStorage};
use bareib_storage::block::{Bytes, Disk, DiskError, Request, Submitted, Tag, Watcher};
use bareib_verbs::raw::Memory;
use bareib_verbs::sync::Signal;
use bareib_verbs::{Interrupt, Wait};
use embassy_futures::join::join;

use crate::spy::Spy;

pub type Outcome = Result<(), DiskError>;

static STORAGE: [ControllerStorage<Spy>; 3] = [const { ControllerStorage::new() }; 3];
static FINISHED: Finished = Finished(Signal::new());

struct Finished(Signal<Mask>);

impl Watcher for Finished {
    fn disk_finished(&self, _: &Interrupt, _: usize) {
        self.0.notify();
    }
}

/// The machine's controller number `index`.
pub fn claim(wait: Wait, index: usize) -> pci::Function {
    pci::devices(wait).filter(|device| device.class == bareib_nvme::PCI_CLASS).nth(index).unwrap().claim().unwrap()
}

/// Opens controller number `index`, and runs `test` beside its watchdog, which `test` must end.
pub async fn with_controller(
    wait: Wait,
    index: usize,
    options: ControllerConfig,
    test: impl AsyncFnOnce(&'static Controller<Spy>),
) {
    let controller = STORAGE[index].open(wait, Spy(claim(wait, index)), options).await.unwrap();
    join(controller.supervise(wait), test(controller)).await;
}

#[derive(Clone, Copy)]
pub struct User {
    wait: Wait,
    /// Whose queue it uses.
    cpu: usize,
    pub disk: &'static dyn Disk,
    /// 512 KiB, from the start of a page.
    pub memory: Bytes,
}

impl User {
    pub fn new(wait: Wait, controller: &'static Controller<Spy>, namespace: u32) -> Self {
        let disk = controller.namespace(namespace).unwrap();
        disk.watch(&FINISHED);
        Self { wait, cpu: 0, disk, memory: Memory::new(wait, controller.platform(), 512 << 10).unwrap().leak() }
    }

    /// The same with the queue of `cpu`.
    pub fn on(self, cpu: usize) -> Self {
        Self { cpu, ..self }
    }

    pub fn read(self, offset: u64, len: usize) -> Request {
        Request::Read { offset, into: self.memory.part(0, len) }
    }

    pub fn write(self, offset: u64, len: usize, durable: bool) -> Request {
        Request::Write { offset, from: self.memory.part(0, len), durable }
    }

    pub fn queue(self, tag: u16, request: Request) {
        assert_eq!(self.disk.submit(self.cpu, Tag(tag), request), Submitted::Queued);
    }

    /// Waits until the watcher has been told of a finished request.
    pub async fn next(self) -> (Tag, Outcome) {
        FINISHED.0.until(self.wait, || self.disk.finished(self.cpu)).await
    }

    /// Waits for the tags below `count`, each to come once and with `outcome`.
    pub async fn expect_all(self, count: u16, outcome: Outcome) {
        let mut seen = [false; 256];
        for _ in 0..count {
            let (Tag(tag), got) = self.next().await;
            assert_eq!(got, outcome);
            assert!(tag < count && !core::mem::replace(&mut seen[usize::from(tag)], true), "tag {tag} is one too many");
        }
        assert_eq!(self.disk.finished(self.cpu), None);
    }

    pub async fn run(self, request: Request) -> Outcome {
        if let Submitted::Finished(outcome) = self.disk.submit(self.cpu, Tag(7), request) {
            return outcome;
        }
        self.disk.ring_doorbell(self.cpu);
        let (tag, outcome) = self.next().await;
        assert_eq!((tag, self.disk.finished(self.cpu)), (Tag(7), None));
        outcome
    }
}

/// Makes each word of `bytes` hold its offset on the disk, from `start`.
pub fn fill(bytes: Bytes, start: u64) {
    (0..bytes.size()).step_by(4).for_each(|at| bytes.write32(at, (start as u32 + at as u32).to_le_bytes()));
}

pub fn is_filled(bytes: Bytes, start: u64) -> bool {
    (0..bytes.size()).step_by(4).all(|at| bytes.read32(at) == (start as u32 + at as u32).to_le_bytes())
}
