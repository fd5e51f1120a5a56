//! Runs drivers in this process, against emulated cards and on a virtual clock.
//!
//! One seed gives one run: it picks the order of tasks, the moments of interrupts, the order of CPUs, and when the
//! cards [fetch early and answer late](crate::Timing). Everything belongs to the thread that made the [`Sim`].
//!
//! ```
//! use bareib_emu::CardKind;
//! use bareib_emu::inprocess::Sim;
//! use bareib_verbs::platform::Platform;
//! use bareib_verbs::time::{Clock, Duration};
//!
//! let sim = Sim::new(7);
//! let function = sim.add_card(CardKind::ConnectX3);
//! let identity = sim.run(async |wait| {
//!     function.sleep(wait, Duration::from_secs(60)).await;
//!     function.read_config(0)
//! });
//! assert_eq!(identity, 0x1003_15b3);
//! ```

mod bridge;
mod drive;
mod executor;
mod function;
mod host;
mod interrupts;
mod machine;
mod memory;
#[cfg(test)]
mod tests;
mod world;

use std::rc::Rc;
use std::task::Waker;
use std::thread;

use bareib_verbs::time::{Clock, Duration, Instant};
use bareib_verbs::{Guid, Wait};
pub use drive::Drive;
pub use executor::Halt;
pub use function::{Function, MappedBar};
pub use interrupts::Mask;
pub use machine::Machine;
use world::World;

use crate::{CableId, CardKind, Fabric};

/// The first GUID that the simulation gives out, and the distance to the next.
const FIRST_GUID: u64 = 0x0002_c903_0051_0000;
const GUID_STEP: u64 = 0x10;

/// Machines, their fabric, and an executor for their tasks.
///
/// Dropping it frees everything but the DMA blocks that drivers still hold, since a leaked driver may
/// go on using them. [`discard`](Self::discard) frees those too.
pub struct Sim(Rc<World>);

impl Sim {
    /// An empty simulation.
    pub fn new(seed: u64) -> Self {
        Self(World::new(seed))
    }

    /// Adds a machine with no card.
    pub fn add_machine(&self) -> Machine {
        Machine::new(&self.0)
    }

    /// Adds a machine with one card.
    pub fn add_card(&self, kind: CardKind) -> Function {
        self.add_machine().add_card(kind)
    }

    /// Adds a switch with the first port of each card cabled to it, and gives those cables.
    pub fn add_switch<const N: usize>(&self, cards: [Function; N]) -> [CableId; N] {
        let guid = self.0.next_guid();
        self.fabric(|fabric| {
            let switch = fabric.add_switch(guid, u8::try_from(N.max(8)).expect("a switch has at most 254 ports"));
            std::array::from_fn(|n| {
                fabric.add_cable(cards[n].card().port(1), switch.port(n as u8 + 1)).expect("the port should be free")
            })
        })
    }

    /// Lends the fabric, for cables, faults and captures. `access` must not call a driver.
    pub fn fabric<T>(&self, access: impl FnOnce(&mut Fabric) -> T) -> T {
        self.0.fabric(access)
    }

    /// Sets how much virtual time each run may take. It starts as ten minutes.
    pub fn set_time_limit(&self, limit: Duration) {
        self.0.time_limit.set(limit);
    }

    /// From now on every driver behaves as if it had left its barriers out.
    pub fn lose_barriers(&self) {
        self.0.loses_barriers.set(true);
    }

    /// Starts a background task that belongs to no machine. It makes progress during runs.
    pub fn spawn(&self, task: impl AsyncFnOnce(Wait) + 'static) {
        self.0.spawn(None, task);
    }

    /// Runs `main` to its end, and the background tasks meanwhile.
    ///
    /// # Panics
    ///
    /// At a violation, or when the time limit has passed.
    #[track_caller]
    pub fn run<T>(&self, main: impl AsyncFnOnce(Wait) -> T) -> T {
        match self.try_run(main) {
            Ok(output) => output,
            Err(halt) => panic!("{halt}"),
        }
    }

    /// The same, for a test that expects a [`Halt`].
    pub fn try_run<T>(&self, main: impl AsyncFnOnce(Wait) -> T) -> Result<T, Halt> {
        self.0.run(main)
    }

    /// Ends the simulation and frees all its DMA memory, so that any number can run in one process.
    ///
    /// # Safety
    ///
    /// Nothing that was built on its functions is used or dropped afterwards.
    #[expect(unsafe_code, reason = "only the caller knows that its leaked drivers are finished")]
    pub unsafe fn discard(self) {
        self.0.drop_tasks(|_| true);
        for memory in self.0.memories.borrow().iter() {
            // SAFETY: the tasks are gone, and the caller vouches for everything else.
            unsafe { memory.release_all() };
        }
    }
}

impl Clock for Sim {
    fn now(&self) -> Instant {
        self.0.now()
    }

    fn wake_at(&self, deadline: Instant, waker: &Waker) {
        self.0.wake_at(deadline, waker);
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!(
                "the simulation had seed {} and had run for {:?}",
                self.0.seed,
                self.0.time.get() - Instant::ZERO
            );
        }
        // Their destructors may still reach for the cards.
        self.0.drop_tasks(|_| true);
    }
}

impl World {
    fn next_guid(&self) -> Guid {
        Guid(FIRST_GUID + GUID_STEP * self.nodes.replace(self.nodes.get() + 1))
    }
}
