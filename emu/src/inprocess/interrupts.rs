//! The thread as a CPU: it has an interrupt flag, and handlers cut in wherever that is set.
//!
//! It plays a machine's further CPUs too, for one whole handler at a time.
#![expect(unsafe_code, reason = "this is the system that vouches for masking and for interrupt context")]

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use bareib_verbs::Interrupt;
use bareib_verbs::platform::MAX_CPUS;
use bareib_verbs::sync::InterruptMask;
use bareib_verbs::time::Duration;

use super::world::World;

/// What entering a handler costs.
const ENTRY: Duration = Duration::from_micros(1);

thread_local! {
    static ENABLED: Cell<bool> = const { Cell::new(true) };
    static CPU: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn current_cpu() -> usize {
    CPU.get()
}

pub(super) fn enabled() -> bool {
    ENABLED.get()
}

/// The interrupt flag of this thread.
pub struct Mask;

// SAFETY: handlers start only in `deliver_one`, which runs only while the flag is set.
unsafe impl InterruptMask for Mask {
    fn mask() -> bool {
        ENABLED.replace(false)
    }

    unsafe fn unmask() {
        ENABLED.set(true);
        if let Some(world) = World::running() {
            world.maybe_deliver();
        }
    }
}

/// Clears the flag while it lives. Its end is no moment for an interrupt.
pub(super) struct Masked(bool);

impl Masked {
    pub fn new() -> Self {
        Self(Mask::mask())
    }
}

impl Drop for Masked {
    fn drop(&mut self) {
        ENABLED.set(self.0);
    }
}

/// An MSI-X message that a CPU has yet to take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Raised {
    pub slot: usize,
    pub cpu: usize,
    pub data: u32,
}

impl Raised {
    /// In place of a message's data: the slot's pin is asserted.
    pub const PIN: u32 = u32::MAX;
}

/// The messages of all cards, oldest first.
#[derive(Clone, Default)]
pub(super) struct Pending(Arc<Mutex<VecDeque<Raised>>>);

impl Pending {
    /// As in an APIC, a vector that is raised twice is taken once.
    pub fn raise(&self, raised: Raised) {
        let mut queue = self.queue();
        if !queue.contains(&raised) {
            queue.push_back(raised);
        }
    }

    pub fn queue(&self) -> MutexGuard<'_, VecDeque<Raised>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl World {
    /// A moment at which a task can be interrupted. The seed says whether it is.
    pub fn maybe_deliver(&self) {
        let possible = || self.run_deadline.get().is_some() && !self.pending.queue().is_empty() && !thread::panicking();
        while enabled() && possible() && self.random.borrow_mut().bool() {
            self.deliver_one();
        }
    }

    /// Takes the oldest message of one CPU. The seed says which of those that have any, and are not held.
    fn next_message(&self) -> Option<Raised> {
        let (mut queue, slots, cpus) = (self.pending.queue(), self.slots.borrow(), self.cpus.borrow());
        queue.front()?;
        let is_taken = |raised: &Raised| !cpus[slots[raised.slot].machine].held[raised.cpu];
        let oldest = |cpu| queue.iter().position(|raised| raised.cpu == cpu && is_taken(raised));
        let places: Vec<_> = (0..MAX_CPUS).filter_map(oldest).collect();
        let place = if let [only] = places[..] { only } else { self.random.borrow_mut().choice(places)? };
        queue.remove(place)
    }

    /// Runs the handler of a message, and tells whether there was a message.
    pub fn deliver_one(&self) -> bool {
        let Some(raised @ Raised { slot, cpu, data }) = self.next_message() else { return false };
        let handlers: Vec<_> = {
            let slots = self.slots.borrow();
            // All the pins of a machine are on one line.
            let reached = slots.iter().enumerate().filter(|(index, other)| {
                *index == slot || (data == Raised::PIN && other.machine == slots[slot].machine)
            });
            reached.filter_map(|(_, slot)| slot.handlers.get(&(cpu, data)).copied()).collect()
        };
        // A line is a level: it interrupts again unless the card releases it, or nobody listens.
        if data == Raised::PIN && !handlers.is_empty() {
            self.pending.raise(raised);
        }
        let _masked = Masked::new();
        CPU.set(cpu);
        for handler in handlers {
            self.spend(ENTRY);
            // SAFETY: the flag is clear until after the token is gone.
            handler.interrupt(&unsafe { Interrupt::new() });
        }
        CPU.set(0);
        true
    }
}
