//! The agent that owns a device's QP0s and QP1s.

mod firmware;
mod queues;
mod receive;
mod send;

use bareib_verbs::driver::{Driver, MaskOf};
use bareib_verbs::sync::{Lock, Signal};
use bareib_verbs::{Device, DeviceEvent, DeviceHandler, DeviceListener, Fault, HandlerId, Interrupt, PortNumber, Wait};
use heapless::{Deque, Vec};
use spin::Once;

use crate::wire::{Class, Mad};
use crate::{Error, Peer};

/// How many class handlers a device's ports have between them.
const CLASSES: usize = 16;
/// How many requests of our own await a response at once.
const EXCHANGES: usize = 8;
/// How many requests wait for the firmware.
const FIRMWARE_BACKLOG: usize = 16;

/// Serves one class on one port. It is called in interrupt context, and may send.
pub trait ClassHandler: Sync {
    /// A datagram has arrived that no [request](Agent::request) was waiting for.
    fn receive(&self, interrupt: &Interrupt, from: &Peer, mad: &Mad);

    /// Send buffers have come back, so what [`Error::NoBuffer`] held up can go now.
    fn room(&self, _: &Interrupt) {}

    /// Something happened to the device, or to any of its ports.
    fn device_event(&self, _: &Interrupt, _: DeviceEvent) {}

    /// The agent has stopped, because it was told to or the device has failed or is closing.
    fn stopped(&self, _: &Interrupt) {}

    #[doc(hidden)]
    fn get_handler_id(&self) -> HandlerId {
        HandlerId::new(self)
    }
}

/// What an agent has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Datagrams that arrived.
    pub received: u64,
    /// Datagrams that were posted.
    pub sent: u64,
    /// Datagrams of the wrong size, version or route, or on the wrong queue pair.
    pub malformed: u64,
    /// Datagrams of a class that has no handler, and responses that came too late.
    pub unclaimed: u64,
    /// Requests dropped because too many were waiting for the firmware.
    pub overflowed: u64,
    /// Answers that could not be made or sent, and requests that the card failed.
    pub failed: u64,
}

/// What an agent has in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Buffers that are posted, to send or to receive.
    pub buffers: usize,
    /// Requests that wait: its own for a response, and others' for the firmware.
    pub requests: usize,
}

#[derive(Clone, Copy)]
struct Registration {
    port: PortNumber,
    class: Class,
    handler: &'static dyn ClassHandler,
}

#[derive(Default)]
struct Tables {
    classes: Vec<Registration, CLASSES>,
    exchanges: [Option<send::Pending>; EXCHANGES],
    for_firmware: Deque<firmware::Job, FIRMWARE_BACKLOG>,
    /// Whether a failure has stopped a queue pair.
    stalled: bool,
    transaction: u64,
    counters: Counters,
}

/// Sends and receives a device's management datagrams. It comes from [`AgentStorage::start`].
pub struct Agent<D: Driver> {
    device: &'static Device<D>,
    listener: Once<DeviceListener<D>>,
    queues: Lock<MaskOf<D>, Option<queues::Queues<D>>>,
    tables: Lock<MaskOf<D>, Tables>,
    changed: Signal<MaskOf<D>>,
}

/// Room for one device's [`Agent`], to be put in a `static`. It takes no space in the image.
pub struct AgentStorage<D: Driver>(Once<Agent<D>>);

impl<D: Driver> AgentStorage<D> {
    /// Storage that belongs to no device yet.
    #[expect(clippy::new_without_default, reason = "it is only of use in a static, which `Default` cannot fill")]
    pub const fn new() -> Self {
        Self(Once::new())
    }

    /// Opens QP0 and QP1 on each port, which brings the links up. Keep [`Agent::run`] going afterwards.
    ///
    /// Call it again once the agent has stopped and the same device is open.
    pub async fn start(&'static self, wait: Wait, device: &'static Device<D>) -> Result<&'static Agent<D>, Error> {
        let agent = self.0.call_once(|| Agent {
            device,
            listener: Once::new(),
            queues: Lock::new(None),
            tables: Lock::new(Tables { transaction: device.entropy(), ..Tables::default() }),
            changed: Signal::new(),
        });
        if agent.device != device {
            return Err(bareib_verbs::Error::Busy("the agent's storage").into());
        }
        // The queue pairs of an earlier start may not have been torn down yet.
        device.reap(wait).await;
        let queues = queues::Queues::open(wait, device, agent).await?;
        let (listener, completions) = (agent.listener.call_once(|| DeviceListener::new(agent)), queues.completions());
        device.register_listener(listener)?;
        *agent.queues.lock() = Some(queues);
        completions.arm(bareib_verbs::Arm::Next)?;
        Ok(agent)
    }
}

impl<D: Driver> Agent<D> {
    /// The device that it serves.
    pub fn device(&self) -> &'static Device<D> {
        self.device
    }

    /// What it has seen.
    pub fn counters(&self) -> Counters {
        self.tables.lock().counters
    }

    /// What it has in use.
    pub fn usage(&self) -> Usage {
        let buffers = self.queues.lock().as_ref().map_or(0, queues::Queues::buffers_in_use);
        let tables = self.tables.lock();
        Usage { buffers, requests: tables.exchanges.iter().flatten().count() + tables.for_firmware.len() }
    }

    /// Has `handler` serve `class` on `port`, also after a restart.
    ///
    /// Of subnet management, [`Class::SUBNET`] gets traps and `SMInfo`, however they are routed.
    pub fn register(&self, port: PortNumber, class: Class, handler: &'static dyn ClassHandler) -> Result<(), Error> {
        self.device.port(port)?;
        let classes = &mut self.tables.lock().classes;
        if classes.iter().any(|held| (held.port, held.class) == (port, class)) {
            return Err(Error::ClassTaken(class));
        }
        classes.push(Registration { port, class, handler }).map_err(|_| Error::TooManyClasses(CLASSES))
    }

    /// Ends every registration of `handler`, as [`HandlerId`] identifies it. It may still be running on another CPU.
    pub fn retire(&self, handler: &dyn ClassHandler) {
        self.tables.lock().classes.retain(|held| held.handler.get_handler_id() != handler.get_handler_id());
    }

    /// Tells the handlers and retires the queue pairs, which takes the links down.
    pub fn stop(&self, wait: Wait) {
        self.device.as_handler(wait, |interrupt| self.shut_down(interrupt));
    }

    fn shut_down(&self, interrupt: &Interrupt) {
        let Some(_queues) = self.queues.lock().take() else { return };
        self.listener.get().inspect(|listener| self.device.retire_listener(listener));
        self.tables.lock().for_firmware.clear();
        self.handlers().for_each(|handler| handler.stopped(interrupt));
        self.changed.notify();
    }

    /// The handlers as they are now, so that none is called under the lock.
    fn handlers(&self) -> impl Iterator<Item = &'static dyn ClassHandler> + use<D> {
        self.tables.lock().classes.clone().into_iter().map(|held| held.handler)
    }

    fn count(&self, counter: impl FnOnce(&mut Counters) -> &mut u64) {
        *counter(&mut self.tables.lock().counters) += 1;
    }
}

impl<D: Driver> DeviceHandler<D> for Agent<D> {
    fn event(&self, interrupt: &Interrupt, _: &'static Device<D>, event: DeviceEvent) {
        self.handlers().for_each(|handler| handler.device_event(interrupt, event));
        match event {
            DeviceEvent::Fatal(Fault::Unmapped(_)) => {}
            DeviceEvent::Fatal(_) | DeviceEvent::Closing => self.shut_down(interrupt),
            _ => {}
        }
    }
}
