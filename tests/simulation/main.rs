//! Seeded simulations, in which everything but the application is the real thing. One seed gives one run.
//!
//! ```text
//! BAREIB_SEEDS=1234 cargo test -p bareib-simulation storage::seeds_pass -- --nocapture
//! ```

#[macro_use]
mod chronicle;

mod connections;
mod seeds;
mod storage;
mod tally;
mod weather;

use std::sync::{Mutex, MutexGuard, PoisonError};

use bareib_test_support::{Hca, PORT, leak};

/// Takes a lock that masks no interrupts, so the stack must not be called while it is held.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
