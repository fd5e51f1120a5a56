//! An initiator's card, cabled to one that serves storage. Bringing them up costs far more than an input does, so they
//! are kept for as long as each input leaves them as it found them.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::rc::Rc;

use bareib_emu::CardKind;
use bareib_emu::inprocess::Sim;
use bareib_mad::SubnetManager;
use bareib_mad::wire::PathRecord;
use bareib_storage::block::{Bytes, Disk, RamDisk, Request};
use bareib_storage::nvmeof::Portal;
use bareib_storage::{DiskId, Grant, Initiator, Limits, RuleId, ServiceConfig, Target, TargetStorage, Unit, UnitId};
use bareib_test_support::arena::Arena;
use bareib_test_support::connection::Resources;
use bareib_test_support::disk::{Medium, PersistentMemory, SECTOR, SlowDisk};
use bareib_test_support::nvmeof::ADDRESS;
use bareib_test_support::{EVENT_TIMEOUT, Hca, Node, PORT, build_path, leak};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{Cq, CqConfig, Wait};

/// The initiator's memory: more than the target moves at once.
pub const MEMORY: usize = 96 << 10;
/// The size of each message buffer.
pub const BUFFER_SIZE: usize = 8400;
/// LUNs 0 and 1 lie here on the RAM disk and on the slow one, and LUNs 2 and 3, which are read-only, after them.
const WRITABLE: Range<usize> = 8 << 10..88 << 10;
const READ_ONLY: Range<usize> = 96 << 10..104 << 10;
const RAM: usize = 112 << 10;

pub struct World {
    pub initiator: Node,
    pub server: Node,
    pub target: &'static Target<Hca>,
    pub cq: Rc<Cq<Hca>>,
    pub resources: Rc<Resources>,
    ram: Bytes,
    slow: &'static SlowDisk,
    disks: [DiskId; 2],
    rule: RuleId,
    /// What the RAM disk holds outside its LUNs, in every sector.
    secret: [u8; SECTOR],
    /// What both nodes and the target hold while no initiator is there.
    idle: Cell<[usize; 8]>,
    /// Whether an input has had the slow disk written.
    pub has_written: Cell<bool>,
}

thread_local! {
    static KEPT: Cell<Option<ManuallyDrop<(Sim, World, Arena)>>> = const { Cell::new(None) };
}

impl World {
    /// Runs `work` on this thread's world, which is thrown away unless the second result is true.
    pub fn with<T>(work: impl AsyncFnOnce(Wait, &World) -> (T, bool)) -> T {
        let kept = KEPT.take().unwrap_or_else(|| {
            let sim = Sim::new(1);
            let world = sim.run(async |wait| Box::pin(Self::new(wait, &sim)).await);
            ManuallyDrop::new((sim, world, Arena::collect()))
        });
        let (output, is_sound) = kept.0.run(async |wait| Box::pin(work(wait, &kept.1)).await);
        if is_sound {
            KEPT.set(Some(kept));
        } else {
            let (sim, world, arena) = ManuallyDrop::into_inner(kept);
            drop(world);
            #[expect(unsafe_code, reason = "the world's storage")]
            // SAFETY: the world is gone, and `work` could keep nothing of it.
            unsafe {
                arena.free(Some(sim))
            };
        }
        output
    }

    async fn new(wait: Wait, sim: &Sim) -> Self {
        let functions = [CardKind::Arbel, CardKind::ConnectX3].map(|kind| sim.add_card(kind));
        sim.fabric(|fabric| fabric.add_cable(functions[0].card().port(1), functions[1].card().port(1))).unwrap();
        let (initiator, server) = (Node::start(wait, functions[0]).await, Node::start(wait, functions[1]).await);
        let subnet: &SubnetManager<Hca> = leak(SubnetManager::new());
        sim.spawn(async move |wait| panic!("{:?}", subnet.run(wait, server.cm.agent(), PORT).await));
        for node in [initiator, server] {
            node.device.wait_for_port(wait, PORT, EVENT_TIMEOUT).await.unwrap();
        }

        let limits =
            Limits { commands: 96, chunks: 4, channels: 4, channels_per_initiator: 3, depth: 32, ..Limits::MIN };
        let target = leak(TargetStorage::new()).start(wait, &server.function, limits).unwrap();
        let ram = leak(RamDisk::new(wait, &server.function, RAM).unwrap());
        let slow = SlowDisk::start(server, Medium::new(1));
        let disks =
            [leak(PersistentMemory(ram)) as &dyn Disk, slow].map(|disk| target.add_write_back_disk(disk).unwrap());
        let rule = target.edit(|catalog| catalog.add_rule()).unwrap();
        target.edit(|catalog| catalog.admit(rule, Initiator::Anyone)).unwrap();
        // A channel gets at most half, and an NVMe I/O queue is refused unless it gets all its entries.
        let mut service = ServiceConfig { shared_receives: 72, ..ServiceConfig::default() };
        service.nvme.portals.extend([Portal::new(PORT, ADDRESS)]);
        sim.spawn(async move |wait| panic!("{:?}", target.serve(wait, server.cm, &service).await));

        let (device, ram, mut dice) = (initiator.device, ram.memory().unwrap(), fastrand::Rng::with_seed(1));
        let secret = std::array::from_fn(|_| dice.u8(..));
        Self::unmapped().for_each(|offset| ram.write(offset, &secret));
        let resources = Resources::new(wait, initiator.cm, MEMORY, 512, BUFFER_SIZE).await;
        let cq = Rc::new(device.create_cq(wait, CqConfig::new(511)).await.unwrap());
        let (idle, has_written) = Default::default();
        let world =
            Self { initiator, server, target, cq, resources, ram, slow, disks, rule, secret, idle, has_written };
        world.rest(wait, Duration::from_secs(1)).await;
        world.idle.set(world.holdings());
        world
    }

    /// The offset of each sector of the RAM disk that is in no LUN.
    fn unmapped() -> impl Iterator<Item = usize> {
        (0..RAM).step_by(SECTOR).filter(|offset| !WRITABLE.contains(offset) && !READ_ONLY.contains(offset))
    }

    pub async fn rest(&self, wait: Wait, time: Duration) {
        self.server.function.sleep(wait, time).await;
    }

    pub fn path(&self) -> PathRecord {
        build_path(self.initiator.port(), self.server.port()).with_packet_life(8)
    }

    fn holdings(&self) -> [usize; 8] {
        let usage = self.target.usage();
        [
            usage.channels.into(),
            usage.active_commands.into(),
            usage.posted_commands.into(),
            usage.chunks.into(),
            self.server.cm.counters().identifiers + self.initiator.cm.counters().identifiers,
            self.server.device.object_count(),
            self.server.function.machine().live_blocks(),
            self.resources.pool.available(),
        ]
    }

    /// Waits at most `limit` for all that an input has made to go.
    pub async fn settles(&self, wait: Wait, limit: Duration) -> bool {
        let mut pause = Duration::from_millis(20);
        while self.holdings() != self.idle.get() && pause < limit {
            self.rest(wait, pause).await;
            pause *= 2;
        }
        self.server.events.take();
        self.holdings() == self.idle.get()
    }

    /// Runs `work` with four new LUNs. It must leave nothing behind, and reach no byte that its LUNs forbid.
    pub fn with_luns<T>(work: impl AsyncFnOnce(Wait, &World) -> T) -> T {
        Self::with(async |wait, world| {
            let units = [0, 1, 2, 3].map(|lun| world.add_lun(lun));
            world.resources.memory.write(0, &[0; MEMORY]).unwrap();
            let output = work(wait, world).await;
            assert!(
                world.settles(wait, EVENT_TIMEOUT).await,
                "{:?} is left of {:?}",
                world.holdings(),
                world.idle.get()
            );
            units.into_iter().for_each(|unit| world.target.remove_unit(unit).unwrap());
            world.check_disks();
            (output, true)
        })
    }

    fn add_lun(&self, lun: u8) -> UnitId {
        let (read_only, disk) = (lun >= 2, self.disks[usize::from(lun % 2)]);
        let (range, block_size) = (if read_only { READ_ONLY } else { WRITABLE }, if lun == 3 { 4096 } else { 512 });
        let (name, blocks) = (lun.to_string().as_str().try_into().unwrap(), range.len() as u64 / u64::from(block_size));
        let unit = Unit { offset: range.start as u64, block_size, ..Unit::new(name, disk, blocks, [lun + 1; 16]) };
        self.target.edit(|catalog| {
            let unit = catalog.add_unit(unit).unwrap();
            // LUN 2 is served only to an input that discovers it first.
            catalog
                .map(self.rule, lun, Grant { read_only, temporary: lun == 2, ..Grant::new(unit) })
                .map(|()| unit)
                .unwrap()
        })
    }

    fn check_disks(&self) {
        for request in self.slow.medium().log.drain(..) {
            let (offset, len, writes) = match request {
                Request::Read { offset, into } => (offset, into.size(), false),
                Request::Write { offset, from, .. } => (offset, from.size(), true),
                Request::Zero { offset, len, .. } | Request::Discard { offset, len } => (offset, len as usize, true),
                Request::Flush => continue,
            };
            let is_in = |lun: Range<usize>| lun.start as u64 <= offset && offset + len as u64 <= lun.end as u64;
            assert!(is_in(WRITABLE) || !writes && is_in(READ_ONLY), "no LUN allows {request:?}");
            self.has_written.update(|before| before || writes);
        }
        let has = |offset, bytes: &[u8; SECTOR]| self.ram.load::<SECTOR>(offset) == *bytes;
        assert!(Self::unmapped().all(|offset| has(offset, &self.secret)), "RAM outside the LUNs was written");
        assert!(READ_ONLY.step_by(SECTOR).all(|offset| has(offset, &[0; _])), "a read-only LUN was written");
        let mut fetched = vec![0; MEMORY];
        self.resources.memory.read(0, &mut fetched).unwrap();
        assert!(!fetched.as_chunks().0.contains(&self.secret), "RAM outside the LUNs was read");
    }
}
