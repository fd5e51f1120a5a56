//! Static allocation for the stack's storage and handlers. A fuzzer allocates millions of them, so they can be freed.
#![expect(unsafe_code, reason = "frees `'static` allocations once nothing refers to them")]

use std::any::Any;
use std::cell::RefCell;
use std::mem::ManuallyDrop;

use bareib_emu::inprocess::Sim;

thread_local! {
    static ALLOCATIONS: RefCell<Vec<*mut dyn Any>> = const { RefCell::new(Vec::new()) };
}

/// Makes `value` static, unless an [`Arena`] collects and frees it. Its destructor never runs.
pub fn leak<T: 'static>(value: T) -> &'static T {
    leak_mut(value)
}

/// Like [`leak`], but returns a mutable reference.
pub fn leak_mut<T: 'static>(value: T) -> &'static mut T {
    let pointer = Box::into_raw(Box::new(ManuallyDrop::new(value)));
    ALLOCATIONS.with_borrow_mut(|allocations| allocations.push(pointer));
    // SAFETY: the allocation is new, and only `Arena::free` frees it.
    unsafe { &mut *pointer }
}

/// The leaked values of one fixture.
pub struct Arena(Vec<*mut dyn Any>);

impl Arena {
    /// Takes the values that this thread has leaked since the last call.
    pub fn collect() -> Self {
        Self(ALLOCATIONS.take())
    }

    /// Frees the values, and the simulation `sim` that used them.
    ///
    /// # Safety
    ///
    /// Nothing that refers to either is used or dropped afterwards.
    pub unsafe fn free(self, sim: Option<Sim>) {
        // SAFETY: guaranteed by the caller. The tasks are discarded first, since they refer to the values.
        unsafe {
            sim.into_iter().for_each(|sim| sim.discard());
            self.0.into_iter().for_each(|pointer| drop(Box::from_raw(pointer)));
        }
    }
}
