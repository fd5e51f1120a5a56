//! A guest's RAM, mapped from the files that QEMU shares.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bareib_verbs::DmaAddr;
use vm_memory::{Bytes, FileOffset, GuestAddress, GuestMemoryMmap, GuestRegionMmap};

use crate::{DmaFault, Host, MsixMessage};

/// The memory map of one guest, shared by a card and its connection.
#[derive(Clone, Default)]
pub(super) struct GuestRam(Arc<Mutex<GuestMemoryMmap>>);

impl GuestRam {
    /// Maps `size` bytes of `file`, from `offset`, as the guest's memory at `address`.
    pub fn region(address: u64, size: u64, file: File, offset: u64) -> io::Result<GuestRegionMmap> {
        GuestRegionMmap::from_range(GuestAddress(address), size as usize, Some(FileOffset::new(file, offset)))
            .map_err(io::Error::other)
    }

    pub fn replace(&self, mut regions: Vec<GuestRegionMmap>) -> io::Result<()> {
        regions.sort_by_key(vm_memory::GuestMemoryRegion::start_addr);
        *self.map() = if regions.is_empty() {
            GuestMemoryMmap::new()
        } else {
            GuestMemoryMmap::from_regions(regions).map_err(io::Error::other)?
        };
        Ok(())
    }

    pub fn insert(&self, region: GuestRegionMmap) -> io::Result<()> {
        let mut map = self.map();
        *map = map.insert_region(Arc::new(region)).map_err(io::Error::other)?;
        Ok(())
    }

    /// Forgets a region. QEMU also withdraws ranges that it never shared, such as ROM.
    pub fn remove(&self, address: u64, size: u64) {
        let mut map = self.map();
        if let Ok((rest, _)) = map.remove_region(GuestAddress(address), size) {
            *map = rest;
        }
    }

    fn map(&self) -> MutexGuard<'_, GuestMemoryMmap> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A guest as its card sees it: its RAM, and the route's way to interrupt it.
pub(super) struct Guest<F> {
    pub ram: GuestRam,
    pub interrupt: F,
    /// Takes the level of the pin, on a route that can carry it.
    pub pin: Option<Box<dyn FnMut(bool) + Send>>,
}

impl<F: FnMut(MsixMessage) + Send> Host for Guest<F> {
    fn read(&mut self, address: DmaAddr, bytes: &mut [u8]) -> Result<(), DmaFault> {
        self.ram.map().read_slice(bytes, GuestAddress(address.0)).map_err(|_| DmaFault)
    }

    fn write(&mut self, address: DmaAddr, bytes: &[u8]) -> Result<(), DmaFault> {
        self.ram.map().write_slice(bytes, GuestAddress(address.0)).map_err(|_| DmaFault)
    }

    fn interrupt(&mut self, message: MsixMessage) {
        (self.interrupt)(message);
    }

    fn set_pin(&mut self, asserted: bool) {
        self.pin.iter_mut().for_each(|pin| pin(asserted));
    }
}
