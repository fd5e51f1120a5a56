//! [`Target`] and [`TargetStorage`]: start-up, configuration and shutdown.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use bareib_verbs::driver::{Driver, MaskOf};
use bareib_verbs::platform::{MAX_CPUS, Platform};
use bareib_verbs::raw::Array;
use bareib_verbs::sync::Lock;
use bareib_verbs::{DeviceListener, Wait};
use heapless::Vec;
use spin::Once;
use spin::mutex::SpinMutex;

use crate::block::{Disk, DiskError, Request, Submitted, Tag};
use crate::control::ControlContext;
use crate::shared::SharedState;
use crate::srp::DiscoveryAgent;
use crate::transport::{ControlPlane, CpuHandler, Inbox, MAX_CARDS, Pollers};
use crate::{Catalog, CatalogError, DisconnectReason, DiskId, Error, Limits, UnitId};

/// Serves disks to initiators. [`TargetStorage::start`] creates it.
///
/// Call its methods from tasks, on any CPU. Only [`salvage_journal`](Self::salvage_journal) is for interrupt context.
pub struct Target<D: Driver> {
    /// It does not mask interrupts: no handler takes it, and no task holds it across an `await`.
    pub(crate) control: SpinMutex<ControlPlane<D>>,
    pub(crate) pollers: &'static Pollers<D>,
    pub(crate) shared: &'static SharedState,
    pub(crate) inbox: &'static Lock<MaskOf<D>, Inbox<D>>,
    pub(crate) cq_handlers: Vec<CpuHandler<D>, MAX_CPUS>,
    pub(crate) is_stopping: AtomicBool,
    pub(crate) srp_discovery: [DiscoveryAgent<D>; MAX_CARDS],
    pub(crate) device_listeners: [Once<DeviceListener<D>>; MAX_CARDS],
}

/// Memory for a [`Target`], to be put in a `static`. It takes no space in the image.
pub struct TargetStorage<D: Driver>(Once<Target<D>>);

impl<D: Driver> TargetStorage<D> {
    /// Creates storage that holds no target yet.
    #[expect(clippy::new_without_default, reason = "it is only of use in a static, which `Default` cannot fill")]
    pub const fn new() -> Self {
        Self(Once::new())
    }

    /// Returns the target, once it has started.
    pub fn get(&self) -> Option<&Target<D>> {
        self.0.get()
    }

    /// Allocates the target's tables and buffers, which are never freed. `platform` is any PCI function of the machine.
    pub fn start(
        &'static self,
        wait: Wait,
        platform: &impl Platform,
        limits: Limits,
    ) -> Result<&'static Target<D>, Error> {
        limits.check()?;
        if self.0.is_completed() {
            return Err(Error::Started);
        }
        let cpu_count = platform.cpu_count().min(MAX_CPUS);
        let shared = &*Array::leak_one(wait, platform, SharedState::new(wait, platform, &limits, cpu_count)?)?;
        let pollers = &*Array::leak_one(wait, platform, Pollers::new(wait, platform, shared, &limits, cpu_count)?)?;
        let inbox = &*Array::leak_one(wait, platform, Lock::default())?;
        let target = self.0.try_call_once(|| {
            let context = ControlContext::new(wait, platform, limits, cpu_count, shared, pollers)?;
            Ok::<_, Error>(Target {
                control: SpinMutex::new(ControlPlane::new(wait, platform, context)?),
                pollers,
                shared,
                inbox,
                cq_handlers: (0..cpu_count).map(|cpu| CpuHandler { cpu, target: Once::new() }).collect(),
                is_stopping: AtomicBool::new(false),
                srp_discovery: Default::default(),
                device_listeners: [const { Once::new() }; _],
            })
        })?;
        target.cq_handlers.iter().for_each(|handler| _ = handler.target.call_once(|| target));
        Ok(target)
    }
}

impl<D: Driver> Target<D> {
    /// Adds a disk, whose only user the target becomes. A write to it is durable when it is acknowledged.
    pub fn add_disk(&'static self, disk: &'static dyn Disk) -> Result<DiskId, CatalogError> {
        self.register_disk(disk, false)
    }

    /// Adds a disk whose volatile cache may hold acknowledged writes, until the initiator flushes them.
    pub fn add_write_back_disk(&'static self, disk: &'static dyn Disk) -> Result<DiskId, CatalogError> {
        self.register_disk(disk, true)
    }

    fn register_disk(&'static self, disk: &'static dyn Disk, is_write_back: bool) -> Result<DiskId, CatalogError> {
        self.with_control(|control| control.context.add_disk(disk, is_write_back)).inspect(|_| disk.watch(self))
    }

    /// Changes units and rules. Initiators see the changes when `change` has returned, and their sessions are notified.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Catalog) -> T) -> T {
        self.with_control(|control| {
            control.context.free_removed_units();
            let result = change(&mut control.context.catalog);
            control.commit_catalog(None);
            result
        })
    }

    /// Removes a unit from the catalog and from every rule's map. Commands that have started run to completion.
    pub fn remove_unit(&self, unit: UnitId) -> Result<(), CatalogError> {
        self.with_control(|control| {
            control.context.catalog.remove_unit(unit)?;
            control.commit_catalog(Some(unit));
            Ok(())
        })
    }

    /// Permanently ends every session and every call of [`serve`](Self::serve), and then flushes the disks.
    ///
    /// It tries each disk, and returns the first failure.
    pub async fn stop(&self, wait: Wait) -> Result<(), Error> {
        self.is_stopping.store(true, Relaxed);
        self.with_control(|control| {
            (0..MAX_CARDS as u8).for_each(|card| control.leave_card(card, DisconnectReason::Stopping))
        });
        self.pollers.control_signal.until(wait, || (!self.control.lock().has_cards()).then_some(())).await;
        let mut result = Ok(());
        for id in self.inspect(Catalog::iter_disk_ids) {
            result = result.and(self.flush_disk(wait, self.inspect(|catalog| catalog.get_device(id).disk)).await);
        }
        Ok(result?)
    }

    /// Flushes a disk that the poll groups no longer use.
    async fn flush_disk(&self, wait: Wait, disk: &dyn Disk) -> Result<(), DiskError> {
        let mut is_queued = false;
        let poll_flush = || {
            if !is_queued {
                match disk.submit(0, Tag(0), Request::Flush) {
                    Submitted::Finished(result) => return Some(result),
                    submitted => is_queued = submitted == Submitted::Queued,
                }
                disk.ring_doorbell(0);
            }
            disk.finished(0).map(|(_, result)| result)
        };
        self.pollers.control_signal.until(wait, poll_flush).await
    }
}
