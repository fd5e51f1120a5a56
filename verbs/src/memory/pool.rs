//! Pools of equal buffers.

use crate::driver::Driver;
use crate::object::Key;
use crate::raw::Pool;
use crate::{Buffer, Device, Error, Wait};

/// Equal [`Buffer`]s that any context takes and drops without a lock.
///
/// They work with every queue of the machine. The memory is freed once the pool and all its
/// buffers have been dropped.
pub struct BufferPool<D: Driver> {
    pool: Pool,
    count: usize,
    device: &'static Device<D>,
    memory: Key,
}

impl<D: Driver> Device<D> {
    /// Makes a pool of `count` buffers of `capacity` bytes, each aligned to 64.
    pub async fn create_pool(&'static self, wait: Wait, count: usize, capacity: usize) -> Result<BufferPool<D>, Error> {
        Error::check_range("the number of buffers", count as u64, 1..=1 << 24)?;
        Error::check_range("a buffer's capacity", capacity as u64, 1..=1 << 30)?;
        let control = self.control_for_creation(wait).await?;
        let (pool, memory) = Pool::create(&control, count as u32, capacity as u32)?;
        Ok(BufferPool { pool, count, device: self, memory })
    }
}

impl<D: Driver> BufferPool<D> {
    /// Takes a buffer, if one is free. It has its full length and is zeroed, so it cannot leak an earlier message.
    #[inline]
    pub fn take(&self) -> Option<Buffer> {
        let mut buffer = self.pool.take()?;
        buffer.fill(0);
        Some(buffer)
    }

    /// How many buffers are free.
    pub fn available(&self) -> usize {
        self.count.saturating_sub(self.pool.taken())
    }

    /// Frees the memory now. [`Error::InUse`] means that buffers are out, and it goes with the last.
    pub async fn destroy(self, wait: Wait) -> Result<(), Error> {
        drop(self.pool);
        self.device.reap(wait).await;
        if self.device.table(self.memory.kind).holds(self.memory) { Err(Error::InUse) } else { Ok(()) }
    }
}
