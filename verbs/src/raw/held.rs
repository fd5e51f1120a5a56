//! Memory in a device's table, which is freed once its holder and every user have let go.

use super::pool::{Lender, Pool};
use super::{Array, Memory, MemoryView};
use crate::device::Control;
use crate::driver::Driver;
use crate::object::{Key, Object, Owned};
use crate::{Device, Error};

/// The one handle that can retire an entry of the memory table. Closing the device leaves it valid.
pub struct HeldMemory<D: Driver> {
    owner: Owned<D>,
    view: MemoryView<'static>,
}

impl<D: Driver> HeldMemory<D> {
    pub fn new(control: &Control<D>, size: usize) -> Result<Self, Error> {
        let device = control.device;
        let owner = Owned(Object { device, key: device.memory.begin(())? });
        let memory = Memory::new(control.wait, &device.platform, size)?;
        // SAFETY: the memory is freed only after `owner` has been dropped, and `view` lends no longer than that.
        let view = unsafe { memory.view().part(0, size).into_static() };
        *device.memory.slot(owner.0.key.index).body.lock() = Some(memory);
        Ok(Self { owner, view })
    }

    #[inline]
    pub fn view(&self) -> MemoryView<'_> {
        self.view
    }

    /// Makes `user` keep the memory allocated.
    pub fn lend_to(&self, user: Object<D>) -> Result<(), Error> {
        user.depend_on(self.owner.0)
    }
}

impl<D: Driver> Lender for Device<D> {
    fn give_back(&self, memory: Key) {
        self.retire(memory);
    }
}

impl Pool {
    /// Allocates a pool, and tells which entry of the memory table it is.
    pub fn create<D: Driver>(control: &Control<D>, count: u32, capacity: u32) -> Result<(Self, Key), Error> {
        let held = core::mem::ManuallyDrop::new(HeldMemory::new(control, Self::size(count, capacity))?);
        let key = held.owner.0.key;
        // SAFETY: the memory is fresh, and with its holder forgotten only `give_back` retires it.
        Ok((unsafe { Self::new(held.view, count, capacity, control.device, key) }, key))
    }
}

impl<D: Driver> Control<D> {
    /// Frees a doomed entry of the memory table.
    pub(crate) fn tear_down_memory(&self, index: u16) {
        let memory = self.device.memory.slot(index).body.lock().take();
        if let Some(memory) = memory {
            // SAFETY: it is this device's; its holder has gone, and so has every key that covered it.
            unsafe { memory.free(self.wait, &self.device.platform) }
        }
    }

    /// Frees an array that was made on this device's platform.
    pub(crate) fn free_array<T>(&self, array: Array<T>) {
        // SAFETY: a device's tables hold only arrays from its own platform.
        unsafe { array.free(self.wait, &self.device.platform) }
    }
}
