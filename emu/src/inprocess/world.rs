//! The state of one simulation. Handles find it through their thread, so they are plain `Send` values.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::thread;

use bareib_verbs::time::{Duration, Instant};

use super::Halt;
use super::drive::Bay;
use super::executor::Task;
use super::interrupts::{self, Pending};
use super::machine::{Cpus, Slot};
use super::memory::Memory;
use crate::Fabric;

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(600);

/// What reading the clock costs. Everything takes some time, so that even a busy loop reaches its deadline.
const CLOCK_READ: Duration = Duration::from_nanos(25);

thread_local! {
    static WORLDS: RefCell<Vec<(WorldId, Weak<World>)>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct WorldId(u64);

impl WorldId {
    pub fn get(self) -> Rc<World> {
        let found = WORLDS.with_borrow(|worlds| worlds.iter().find(|(id, _)| *id == self)?.1.upgrade());
        found.expect("the simulation should be alive, and on this thread")
    }
}

pub(super) struct World {
    pub id: WorldId,
    pub seed: u64,
    pub random: RefCell<fastrand::Rng>,
    pub time: Cell<Instant>,
    pub time_limit: Cell<Duration>,
    /// When the present run must have ended.
    pub run_deadline: Cell<Option<Instant>>,
    pub timers: RefCell<BTreeMap<Instant, Vec<Waker>>>,
    pub tasks: RefCell<Vec<Rc<Task>>>,
    /// The DMA memory of each machine.
    pub memories: RefCell<Vec<Memory>>,
    /// The CPUs of each machine.
    pub cpus: RefCell<Vec<Cpus>>,
    /// The cards of all machines.
    pub slots: RefCell<Vec<Slot>>,
    pub drives: RefCell<Vec<Bay>>,
    pub pending: Pending,
    /// How many GUIDs were given out.
    pub nodes: Cell<u64>,
    pub loses_barriers: Cell<bool>,
    fabric: RefCell<Fabric>,
}

impl World {
    pub fn new(seed: u64) -> Rc<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let mut random = fastrand::Rng::with_seed(seed);
        let world = Rc::new(Self {
            id: WorldId(COUNT.fetch_add(1, Ordering::Relaxed)),
            seed,
            random: RefCell::new(random.fork()),
            time: Cell::default(),
            time_limit: Cell::new(DEFAULT_TIME_LIMIT),
            run_deadline: Cell::default(),
            timers: RefCell::default(),
            tasks: RefCell::default(),
            memories: RefCell::default(),
            cpus: RefCell::default(),
            slots: RefCell::default(),
            drives: RefCell::default(),
            pending: Pending::default(),
            nodes: Cell::default(),
            loses_barriers: Cell::default(),
            fabric: RefCell::new(Fabric::new(seed)),
        });
        WORLDS.with_borrow_mut(|worlds| {
            worlds.retain(|(_, world)| world.strong_count() > 0);
            worlds.push((world.id, Rc::downgrade(&world)));
        });
        world
    }

    /// The simulation that this thread is running, if it is.
    pub fn running() -> Option<Rc<Self>> {
        WORLDS.with_borrow(|worlds| {
            worlds.iter().filter_map(|(_, world)| world.upgrade()).find(|world| world.run_deadline.get().is_some())
        })
    }

    /// Brings the fabric up to the present and lends it. No handler runs meanwhile.
    pub fn fabric<T>(&self, access: impl FnOnce(&mut Fabric) -> T) -> T {
        let _masked = interrupts::Masked::new();
        let mut fabric = self.fabric.borrow_mut();
        fabric.advance(self.time.get());
        access(&mut fabric)
    }

    pub fn now(&self) -> Instant {
        self.spend(CLOCK_READ);
        self.time.get()
    }

    /// Moves the clock on. The executor cannot stop code that never yields, so this does.
    pub fn spend(&self, cost: Duration) {
        self.time.set(self.time.get() + cost);
        let limit = self.time_limit.get();
        if self.run_deadline.get().is_some_and(|deadline| self.time.get() > deadline + limit) && !thread::panicking() {
            panic!("{}, in a loop that never yields", Halt::TimeLimit(limit));
        }
    }

    pub fn wake_at(&self, deadline: Instant, waker: &Waker) {
        let mut timers = self.timers.borrow_mut();
        let wakers = timers.entry(deadline).or_default();
        if !wakers.iter().any(|known| known.will_wake(waker)) {
            wakers.push(waker.clone());
        }
    }
}
