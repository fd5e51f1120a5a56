//! What the test images share.
#![no_std]

mod probe;

pub use probe::in_timer_interrupt;
