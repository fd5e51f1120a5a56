//! A target on a node, with a RAM disk and a slow one.

use std::cell::RefCell;
use std::sync::Mutex;

use bareib_storage::block::{Disk, RamDisk};
use bareib_storage::{
    DisconnectReason, Error, Event, Grant, Initiator, Limits, RuleId, ServiceConfig, Target, TargetStorage, Unit,
};
use bareib_test_support::disk::{Medium, PersistentMemory, RAM_LUN, SLOW_LUN, SlowDisk};
use bareib_verbs::Wait;
use bareib_verbs::time::{Clock, Duration};

use crate::fixture::{AMPLE, Hca, Node, PORT, leak};

/// The LUN of the RAM disk, whose blocks are of 512 bytes.
pub const RAM: u8 = RAM_LUN;
/// The LUN of the slow disk, likewise.
pub const SLOW: u8 = SLOW_LUN;
pub const RAM_BYTES: usize = 5 << 20;

/// How an [`Appliance`] is set up.
#[derive(Clone)]
pub struct Options {
    pub limits: Limits,
    pub service: ServiceConfig,
    /// Whom its one rule admits.
    pub admitted: Vec<Initiator>,
    pub medium: &'static Mutex<Medium>,
    /// For a test that makes the target's machine too.
    pub cpus: usize,
    /// Whether the slow disk is added as write-back.
    pub write_back: bool,
    /// Whether the RAM disk is added as it is, and not as [`PersistentMemory`].
    pub volatile_ram: bool,
}

impl Options {
    /// With a shared receive queue, or without.
    pub fn sharing(shared: bool) -> Self {
        Self {
            limits: Limits {
                commands: 256,
                chunks: 16,
                channels: 12,
                channels_per_initiator: 8,
                depth: 32,
                ..Limits::MIN
            },
            service: ServiceConfig { shared_receives: if shared { 96 } else { 0 }, ..ServiceConfig::default() },
            admitted: vec![Initiator::Anyone],
            medium: Medium::new(1),
            cpus: 1,
            write_back: true,
            volatile_ram: false,
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::sharing(true)
    }
}

#[derive(Clone, Copy)]
pub struct Appliance {
    pub node: Node,
    pub target: &'static Target<Hca>,
    pub ram: &'static RamDisk,
    pub slow: &'static SlowDisk,
    pub rule: RuleId,
    /// How each call of `serve` has ended.
    pub endings: &'static RefCell<Vec<Result<(), Error>>>,
}

impl Appliance {
    pub async fn start(wait: Wait, node: Node, options: &Options) -> Self {
        let target = leak(TargetStorage::new()).start(wait, &node.function, options.limits).unwrap();
        let ram = leak(RamDisk::new(wait, &node.function, RAM_BYTES).unwrap());
        let slow = SlowDisk::start(node, options.medium);
        let rule = target.edit(|catalog| catalog.add_rule()).unwrap();
        let memory: &dyn Disk = if options.volatile_ram { ram } else { leak(PersistentMemory(ram)) };
        for (lun, name, disk) in [(RAM, "ram", memory), (SLOW, "slow", slow)] {
            let id = if options.write_back { target.add_write_back_disk(disk) } else { target.add_disk(disk) };
            let unit = Unit::new(name.try_into().unwrap(), id.unwrap(), disk.geometry().size / 512, [lun + 1; 16]);
            let unit = target.edit(|catalog| catalog.add_unit(unit)).unwrap();
            target.edit(|catalog| catalog.map(rule, lun, Grant::new(unit))).unwrap();
        }
        options.admitted.iter().for_each(|initiator| target.edit(|catalog| catalog.admit(rule, *initiator)).unwrap());
        let this = Self { node, target, ram, slow, rule, endings: leak(RefCell::default()) };
        this.serve_on(wait, node, &options.service).await;
        this
    }

    /// Serves on a card of its machine, and returns once that has begun or failed.
    pub async fn serve_on(self, wait: Wait, node: Node, service: &ServiceConfig) {
        let begun = Event::Card { card: node.device.guid(), serving: true };
        let (first, ended) =
            (self.target.journal().last().map_or(0, |entry| entry.number + 1), self.endings.borrow().len());
        let service = service.clone();
        node.function.machine().spawn(async move |wait| {
            let ending = self.target.serve(wait, node.cm, &service).await;
            self.endings.borrow_mut().push(ending);
        });
        let has_begun = || self.target.journal().any(|entry| entry.number >= first && entry.event == begun);
        self.until(wait, || has_begun() || self.endings.borrow().len() > ended).await;
    }

    /// Cuts the power of its machine and of the slow disk, and starts it again.
    pub async fn reboot(self, wait: Wait, options: &Options) -> Self {
        let function = self.node.function.machine().reboot()[0];
        options.medium.lock().unwrap().cut_power();
        let node = Node::start(wait, function).await;
        node.device.wait_for_port(wait, PORT, AMPLE).await.unwrap();
        Self::start(wait, node, options).await
    }

    /// Gives the port of `node` a rule of its own, which has only the slow disk, as `lun`.
    pub fn single_out(self, node: Node, lun: u8, read_only: bool) -> RuleId {
        let initiator = Initiator::Port(node.port().guid);
        self.target.edit(|catalog| {
            let (rule, (grant, _)) = (catalog.add_rule().unwrap(), catalog.find(self.rule, SLOW).unwrap());
            catalog.admit(rule, initiator).unwrap();
            catalog.map(rule, lun, Grant { read_only, ..grant }).unwrap();
            rule
        })
    }

    /// Waits for a condition. The simulation's time limit is the deadline.
    pub async fn until(self, wait: Wait, condition: impl Fn() -> bool) {
        let mut pause = Duration::from_micros(50);
        while !condition() {
            self.node.function.sleep(wait, pause).await;
            pause = (2 * pause).min(Duration::from_millis(500));
        }
    }

    /// What a LUN holds.
    pub fn contents(self, lun: u8, offset: u64, len: usize) -> Vec<u8> {
        if lun == SLOW {
            return self.slow.medium().contents(offset, len);
        }
        let mut bytes = vec![0; len];
        self.ram.memory().unwrap().read(offset as usize, &mut bytes);
        bytes
    }

    /// Why channels have ended, oldest first.
    pub fn channel_endings(self) -> Vec<DisconnectReason> {
        let ending = |happening| if let Event::Disconnected(_, ending) = happening { Some(ending) } else { None };
        self.target.journal().filter_map(|entry| ending(entry.event)).collect()
    }

    /// Waits until only `channels` are left, and checks that nothing else is held.
    pub async fn assert_idle(self, wait: Wait, channels: u16) {
        self.until(wait, || self.target.usage().channels == channels).await;
        // The card may still be sending the last chunk.
        self.node.function.sleep(wait, Duration::from_millis(1)).await;
        let usage = self.target.usage();
        assert_eq!((usage.active_commands, usage.chunks, usage.posted_commands), (0, 0, usage.claimed_commands));
    }
}
