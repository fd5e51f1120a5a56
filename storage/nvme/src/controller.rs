//! Controller initialization and the public controller interface.

use bareib_platform::sync::{Lock, Padded};
use bareib_platform::time::Duration;
use bareib_platform::{Delivery, Platform, Wait};
use heapless::Vec;
use spin::Once;

use crate::device::Device;
use crate::identify::ControllerInfo;
use crate::io_queue::{IoQueue, QueueMode, QueueState, get_queue_id};
use crate::namespace::Route;
use crate::request_table::{MAX_CHANNEL_DEPTH, MAX_SLOTS, RequestTable};
use crate::ring::Ring;
use crate::watchdog::Watchdog;
use crate::{ControllerState, Error, Health, Identity, MAX_NAMESPACES, Namespace};

/// A controller's settings.
#[derive(Clone, Copy, Debug)]
pub struct ControllerConfig {
    /// How long a command may be outstanding before the controller is reset.
    ///
    /// A request ends at most 2.375 times this plus 5 s after its submission, including resets and its retry.
    pub timeout: Duration,
    /// The permitted interrupt modes. The first that the platform supports is used.
    pub deliveries: &'static [Delivery],
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl ControllerConfig {
    /// The defaults. The timeout of 7 s ends every request within 22 s, before Linux's I/O timeout of 30 s.
    pub const fn new() -> Self {
        Self { timeout: Duration::from_secs(7), deliveries: Delivery::ALL, _non_exhaustive: () }
    }
}

impl Default for ControllerConfig {
    fn default() -> Self {
        Self::new()
    }
}

/// Static storage for one [`Controller`]. Its queues are allocated from the platform and never freed.
pub struct ControllerStorage<P: Platform> {
    device: Once<Device<P>>,
    controller: Once<Controller<P>>,
}

impl<P: Platform> ControllerStorage<P> {
    /// Creates empty storage.
    pub const fn new() -> Self {
        Self { device: Once::new(), controller: Once::new() }
    }

    /// Resets and initializes the controller at the PCI function `platform`. Run [`Controller::supervise`] next.
    pub async fn open(
        &'static self,
        wait: Wait,
        platform: P,
        config: ControllerConfig,
    ) -> Result<&'static Controller<P>, Error> {
        if self.device.is_completed() {
            return Err(Error::AlreadyOpen);
        }
        let device = self.device.try_call_once(|| Device::new(wait, platform, config.timeout))?;
        // Boot firmware may have left the controller enabled.
        device.function.disable(wait).await?;
        match Controller::initialize(wait, device, config.deliveries).await {
            Ok(controller) => Ok(self.controller.call_once(|| controller)),
            Err(error) => {
                // DMA stops even if the reset fails, and the first error is the one to report.
                let _ = device.function.disable(wait).await;
                device.detach_interrupts(wait);
                Err(error)
            }
        }
    }
}

impl<P: Platform> Default for ControllerStorage<P> {
    fn default() -> Self {
        Self::new()
    }
}

/// An initialized NVMe controller.
pub struct Controller<P: Platform> {
    pub(crate) device: &'static Device<P>,
    pub(crate) info: ControllerInfo,
    pub(crate) delivery: Delivery,
    /// The supported ones among `info.namespaces`.
    pub(crate) namespaces: Vec<Namespace<P>, MAX_NAMESPACES>,
}

/// Returns the number of CPUs that can have both an interrupt and doorbells of their own.
fn count_usable_queues<P: Platform>(device: &Device<P>, delivery: Delivery) -> u16 {
    let platform = &device.function.platform;
    let vector_count = if delivery == Delivery::Message { platform.vector_count() } else { 1 };
    let other_cpus = 1..platform.cpu_count().min(vector_count) as u16;
    1 + other_cpus.filter(|cpu| device.function.has_doorbells(get_queue_id(*cpu))).count() as u16
}

/// Allocates `queue_count` I/O queues, and attaches their interrupts.
///
/// CPU `n` uses queue `n % queue_count`. It has the channels from `n / queue_count * namespace_count` there, one for
/// each namespace.
fn allocate_io_queues<P: Platform>(
    wait: Wait,
    device: &'static Device<P>,
    queue_count: usize,
    namespace_count: usize,
) -> Result<(), Error> {
    let platform = &device.function.platform;
    let entry_count = device.function.capabilities.max_entries().clamp(1, MAX_SLOTS - 1) + 1;
    let max_channel_count = (platform.cpu_count().div_ceil(queue_count) * namespace_count).max(1);
    let depth = MAX_CHANNEL_DEPTH.min(usize::from(entry_count - 1) / max_channel_count);
    if depth == 0 {
        return Err(Error::QueueTooSmall { entry_count, required: max_channel_count + 1 });
    }
    for (cpu, cell) in device.io_queue_cells[..queue_count].iter().enumerate() {
        let channel_count = (platform.cpu_count() - cpu).div_ceil(queue_count) * namespace_count;
        let get_cpu = |channel_index| cpu + channel_index / namespace_count * queue_count;
        let state = Lock::new(QueueState {
            ring: Ring::new(wait, &device.function, get_queue_id(cpu as u16), entry_count)?,
            requests: RequestTable::new(wait, platform, channel_count, depth, get_cpu, &device.flush_count)?,
            mode: QueueMode::Suspended,
            invalid_completion: None,
        });
        let watchdog_signal = &device.watchdog_signal;
        let queue = cell.call_once(|| Padded(IoQueue { cpu: cpu as u16, watchdog_signal, state }));
        if cpu != 0 {
            platform.attach_cpu(wait, cpu, true, &queue.0)?;
        }
    }
    Ok(())
}

impl<P: Platform> Controller<P> {
    async fn initialize(wait: Wait, device: &'static Device<P>, deliveries: &[Delivery]) -> Result<Self, Error> {
        let delivery = device.attach_interrupt(wait, deliveries)?;
        let is_polled = delivery == Delivery::Polling;
        device.enable_controller(wait).await?;
        let queue_count = usize::from(device.negotiate_queue_count(wait, count_usable_queues(device, delivery)).await?);
        let info = device.identify_controller(wait).await?;
        let namespace_count = info.namespaces.iter().filter(|(_, geometry)| geometry.is_ok()).count();
        allocate_io_queues(wait, device, queue_count, namespace_count)?;
        device.create_io_queues(wait, !is_polled).await?;

        let supported = info.namespaces.iter().filter_map(|(nsid, geometry)| Some((*nsid, geometry.ok()?)));
        let create_namespace = |(index, (nsid, geometry))| {
            let cpus = (0..device.function.platform.cpu_count()).zip(device.io_queues().cycle());
            let routes =
                cpus.map(|(cpu, queue)| Route { queue, channel_index: cpu / queue_count * namespace_count + index });
            Namespace::new(nsid, geometry, routes.collect(), is_polled)
        };
        let namespaces = supported.enumerate().map(create_namespace).collect();
        device.set_queue_mode(QueueMode::Running);
        device.health.lock().state = ControllerState::Running;
        Ok(Self { device, info, delivery, namespaces })
    }

    /// Enforces timeouts, recovers from faults, and polls a controller that has no interrupt.
    ///
    /// One task must run this for as long as the controller is in use. It returns when the controller has stopped or
    /// failed.
    pub async fn supervise(&self, wait: Wait) {
        Watchdog::new(wait, self).run().await;
    }

    /// Waits for outstanding requests, flushes the write cache and disables the controller.
    /// [`supervise`](Self::supervise) must be running.
    pub async fn shut_down(&self, wait: Wait) -> Result<(), Error> {
        let device = self.device;
        let advance_shutdown = || match self.health().state {
            ControllerState::Running => {
                device.health.lock().state = ControllerState::ShuttingDown;
                device.set_queue_mode(QueueMode::Draining);
                device.watchdog_signal.notify();
                None
            }
            ControllerState::Resetting | ControllerState::ShuttingDown => None,
            ControllerState::Stopped => Some(Ok(())),
            ControllerState::Failed(error) => Some(Err(error)),
        };
        device.watchdog_signal.until(wait, advance_shutdown).await
    }

    /// The controller's PCI function.
    pub fn platform(&self) -> &P {
        &self.device.function.platform
    }

    /// The controller's serial number, model and firmware revision.
    pub fn identity(&self) -> &Identity {
        &self.info.identity
    }

    /// The interrupt mode in use.
    pub fn delivery(&self) -> Delivery {
        self.delivery
    }

    /// The controller's state and error history.
    pub fn health(&self) -> Health {
        *self.device.health.lock()
    }

    /// The number of I/O queue pairs.
    ///
    /// CPU `n` uses pair `n` modulo this count. CPUs on one pair share its lock and entries, and the lowest-numbered
    /// one handles its interrupt.
    pub fn queue_pair_count(&self) -> usize {
        self.device.io_queues().count()
    }

    /// The active NSIDs, including those of unsupported namespaces.
    pub fn namespace_ids(&self) -> impl Iterator<Item = u32> {
        self.info.namespaces.iter().map(|(nsid, _)| *nsid)
    }

    /// Returns the namespace with the NSID `id`, or the reason why it cannot be used.
    pub fn namespace(&self, id: u32) -> Result<&Namespace<P>, Error> {
        self.namespaces.iter().find(|namespace| namespace.id() == id).ok_or_else(|| {
            let active = self.info.namespaces.iter().find(|(nsid, _)| *nsid == id);
            active.and_then(|(_, geometry)| geometry.err()).unwrap_or(Error::NoNamespace(id))
        })
    }
}
