//! Tokens that prove which context the code runs in.
#![expect(unsafe_code, reason = "only the system may vouch for a context")]

use core::marker::PhantomData;

/// Proof of running in a task. Everything that waits or allocates asks for it.
///
/// It is neither `Send` nor `Sync`, and handlers are `Sync`, so no handler can hold one.
#[derive(Clone, Copy, Debug)]
pub struct Wait(PhantomData<*const ()>);

impl Wait {
    /// Makes the token. This is an executor's job.
    ///
    /// # Safety
    ///
    /// The caller is not in an interrupt, and no interrupt handler can reach the token.
    pub const unsafe fn new() -> Self {
        Self(PhantomData)
    }
}

/// Proof of running in interrupt context, where interrupts are masked. Handlers only borrow it.
#[derive(Debug)]
pub struct Interrupt(PhantomData<*const ()>);

impl Interrupt {
    /// Makes the token. This is the job of the system's interrupt entry.
    ///
    /// # Safety
    ///
    /// Interrupts stay masked on this CPU for as long as the token lives.
    pub const unsafe fn new() -> Self {
        Self(PhantomData)
    }
}
