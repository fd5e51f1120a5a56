//! What the dispatch code takes from `crate::sync`, with the checker's mutex for the spin lock.

use std::marker::PhantomData;
use std::sync::{Mutex, OnceLock};

pub use bareib_verbs::{Interrupt, Wait};
pub use loom::sync::atomic::AtomicU32;

/// Each thread is a CPU that takes no interrupt but the one that it was started for.
pub trait InterruptMask: 'static {}

pub struct Cpu;

impl InterruptMask for Cpu {}

#[expect(unsafe_code, reason = "the test is the executor")]
pub fn task() -> Wait {
    // SAFETY: it is called outside every pass.
    unsafe { Wait::new() }
}

/// The checker's mutex cannot be made in a constant, so it is made when first taken.
pub struct Lock<M, T> {
    initial: Mutex<Option<T>>,
    mutex: OnceLock<loom::sync::Mutex<T>>,
    mask: PhantomData<fn() -> M>,
}

impl<M, T> Lock<M, T> {
    pub const fn new(value: T) -> Self {
        Self { initial: Mutex::new(Some(value)), mutex: OnceLock::new(), mask: PhantomData }
    }

    pub fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
        let make = || loom::sync::Mutex::new(self.initial.lock().unwrap().take().unwrap());
        self.mutex.get_or_init(make).lock().unwrap()
    }
}
