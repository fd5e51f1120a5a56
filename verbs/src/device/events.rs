//! Delivering a device's events, and registering for them.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::Device;
use super::lanes::Lane;
use crate::dispatch::{HandlerSlot, Listener, Listeners};
use crate::driver::{CommandResult, Driver, EventSink, MaskOf};
use crate::object::{Key, Kind, Object};
use crate::platform::MAX_CPUS;
use crate::sync::{Lock, Padded};
use crate::{
    ConnectionHandler, CqEvent, CqRef, DeviceEvent, DeviceHandler, Error, Event, Fault, Interrupt, QpEvent, QpRef, Qpn,
    SrqEvent, SrqRef, Wait,
};

/// A client's registration for device events, in storage that the client provides.
pub struct DeviceListener<D: Driver>(Listener<MaskOf<D>, &'static dyn DeviceHandler<D>>);

impl<D: Driver> DeviceListener<D> {
    /// A registration for `handler`, on no device yet.
    pub const fn new(handler: &'static dyn DeviceHandler<D>) -> Self {
        Self(Listener::new(handler))
    }
}

/// What a device has seen since it was claimed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Interrupts served, on all CPUs.
    pub interrupts: u64,
    /// Events dropped because their object or command had gone.
    pub stale_events: u64,
    /// Events of a type that the driver does not know.
    pub unknown_events: u64,
    /// Completions dropped because they matched no outstanding request.
    pub bad_completions: u64,
}

pub struct Events<D: Driver> {
    pub(super) lanes: [Padded<Lane<D>>; MAX_CPUS],
    listeners: Listeners<MaskOf<D>, &'static dyn DeviceHandler<D>>,
    opener: HandlerSlot<MaskOf<D>, &'static dyn DeviceHandler<D>>,
    connections: HandlerSlot<MaskOf<D>, &'static dyn ConnectionHandler<D>>,
    /// The fault that clients have been told of.
    fault: Lock<MaskOf<D>, Option<Fault>>,
    stale: AtomicU64,
    unknown: AtomicU64,
    pub(crate) bad_completions: AtomicU64,
}

impl<D: Driver> Events<D> {
    pub(super) fn new() -> Self {
        Self {
            lanes: core::array::from_fn(Lane::new),
            listeners: Listeners::new(),
            opener: HandlerSlot::new(),
            connections: HandlerSlot::new(),
            fault: Lock::new(None),
            stale: AtomicU64::new(0),
            unknown: AtomicU64::new(0),
            bad_completions: AtomicU64::new(0),
        }
    }
}

impl<D: Driver> Device<D> {
    /// Has a listener get every device event, after those registered before it.
    pub fn register_listener(&self, listener: &'static DeviceListener<D>) -> Result<(), Error> {
        if self.events.listeners.add(&listener.0) { Ok(()) } else { Err(Error::Busy("the listener")) }
    }

    /// Stops a listener's events. Its handler may still be running on another CPU.
    pub fn retire_listener(&self, listener: &DeviceListener<D>) {
        self.events.listeners.remove(&listener.0);
    }

    /// Stops a listener's events. When this returns, its handler is not running.
    pub fn unregister_listener(&self, wait: Wait, listener: &DeviceListener<D>) {
        self.retire_listener(listener);
        self.quiesce(wait);
    }

    /// Takes the device's one slot for a connection manager.
    pub fn register_connection_handler(&self, handler: &'static dyn ConnectionHandler<D>) -> Result<(), Error> {
        if self.events.connections.fill(handler) { Ok(()) } else { Err(Error::Busy("the connection handler's slot")) }
    }

    /// Frees that slot, if `handler` [is](crate::HandlerId) its holder. It may still be running on another CPU.
    pub fn retire_connection_handler(&self, handler: &dyn ConnectionHandler<D>) {
        self.events.connections.clear(|holder| holder.get_handler_id() == handler.get_handler_id());
    }

    /// Frees that slot, if `handler` holds it. When this returns, it is not running.
    pub fn unregister_connection_handler(&self, wait: Wait, handler: &dyn ConnectionHandler<D>) {
        self.retire_connection_handler(handler);
        self.quiesce(wait);
    }

    /// Returns once every handler of this device that had been called has returned, on every CPU.
    pub fn quiesce(&self, wait: Wait) {
        self.lanes().iter().for_each(|lane| lane.gate.quiesce(wait));
    }

    /// Runs `work` as if it were a handler: in interrupt context, and never beside another of CPU 0.
    ///
    /// A layer uses it to call its own handlers when a timer expires. `work` is `Send` so that it cannot hold a [`Wait`].
    pub fn as_handler<R>(&self, _: Wait, work: impl FnOnce(&Interrupt) -> R + Send) -> R {
        self.events.lanes[0].gate.pass(|interrupt, _| work(interrupt))
    }

    /// Why the card was stopped, if it was.
    pub fn fault(&self) -> Option<Fault> {
        *self.events.fault.lock()
    }

    /// What the device has seen.
    pub fn counters(&self) -> Counters {
        let events = &self.events;
        Counters {
            interrupts: self.lanes().iter().map(|lane| lane.interrupts.load(Relaxed)).sum(),
            stale_events: events.stale.load(Relaxed),
            unknown_events: events.unknown.load(Relaxed),
            bad_completions: events.bad_completions.load(Relaxed),
        }
    }

    pub(super) fn set_opener(&self, handler: &'static dyn DeviceHandler<D>) {
        let filled = self.events.opener.fill(handler);
        debug_assert!(filled);
    }

    pub(super) fn stop_serving_events(&self) {
        self.events.opener.clear(|_| true);
        self.lanes().iter().for_each(|lane| lane.gate.pass(|_, served| *served = None));
        *self.events.fault.lock() = None;
        *self.commands.fault.lock() = None;
    }

    /// Does from a task what CPU 0's interrupt does.
    pub(super) fn drain_events(&self) {
        self.events.lanes[0].drain(0);
    }

    /// Delivers an event that software found.
    pub(super) fn raise(&'static self, _: Wait, event: DeviceEvent) {
        self.events.lanes[0].gate.pass(|interrupt, _| Pass { device: self, interrupt, cpu: 0 }.device_event(event));
    }
}

/// One pass through a gate.
pub(super) struct Pass<'a, D: Driver> {
    pub device: &'static Device<D>,
    pub interrupt: &'a Interrupt,
    /// Where it runs.
    pub cpu: u8,
}

impl<D: Driver> Pass<'_, D> {
    #[cold]
    pub fn stale(&self) {
        self.device.events.stale.fetch_add(1, Relaxed);
    }
}

impl<D: Driver> EventSink for Pass<'_, D> {
    #[inline(always)]
    fn completion(&self, cq: u32) {
        let Some(slot) = self.device.cqs.slots.get(cq as usize) else { return self.stale() };
        let cpu = slot.body.cpu.load(Relaxed);
        if cpu != self.cpu {
            return self.forward(cq as u16, cpu.into());
        }
        let Some((generation, handler)) = slot.life.occupant() else { return self.stale() };
        let key = Key { kind: Kind::Cq, index: cq as u16, generation };
        slot.body.events.fetch_add(1, Relaxed);
        handler.completion(self.interrupt, CqRef(Object { device: self.device, key }));
    }

    fn cq_event(&self, cq: u32, event: Event<CqEvent>) {
        let Some((key, handler, _)) = self.device.cqs.occupant(cq) else { return self.stale() };
        handler.event(self.interrupt, CqRef(Object { device: self.device, key }), event);
    }

    fn qp_event(&self, qp: u32, number: Qpn, event: Event<QpEvent>) {
        let device = self.device;
        let slot = device.qps.slots.get(qp as usize);
        let Some(body) = slot.map(|slot| &slot.body).filter(|body| body.note_event(device, number, event.kind)) else {
            return self.stale();
        };
        if body.has_left_shared_queue() {
            device.changed.notify();
        }
        let live = || device.qps.occupant(qp).map(|(key, handler, _)| (QpRef(Object { device, key }), handler));
        let Some((reference, _)) = live() else { return self.stale() };
        if let (QpEvent::Established | QpEvent::PathMigrated, Some(manager)) =
            (event.kind, device.events.connections.get())
        {
            manager.event(self.interrupt, reference, event);
        }
        // The connection handler may have retired it.
        if let Some((reference, handler)) = live() {
            handler.event(self.interrupt, reference, event);
        }
    }

    fn srq_event(&self, srq: u32, event: Event<SrqEvent>) {
        let Some((key, handler, _)) = self.device.srqs.occupant(srq) else { return self.stale() };
        handler.event(self.interrupt, SrqRef(Object { device: self.device, key }), event);
    }

    fn device_event(&self, event: DeviceEvent) {
        let (device, events) = (self.device, &self.device.events);
        match event {
            DeviceEvent::Port(port, change) if !device.note_port_event(port, change) => return self.stale(),
            DeviceEvent::Fatal(fault) if !matches!(fault, Fault::Unmapped(_)) => {
                device.commands.fault.lock().get_or_insert(fault);
                // A card fails once, however many ways it shows it, and device handlers run on CPU 0 alone.
                if device.fault().is_some() || self.cpu != 0 {
                    return;
                }
                *events.fault.lock() = Some(fault);
                device.add_chore();
                device.completions.notify();
            }
            _ => {}
        }
        events.listeners.for_each(|handler| handler.event(self.interrupt, device, event));
        if let Some(opener) = events.opener.get() {
            opener.event(self.interrupt, device, event);
        }
    }

    fn command_done(&self, result: CommandResult) {
        if !self.device.commands.deliver(result) {
            self.stale();
        }
    }

    fn unknown(&self, vendor_code: u32) {
        // Logging slows down as the count grows, so that a faulty card cannot flood the console.
        if (self.device.events.unknown.fetch_add(1, Relaxed) + 1).is_power_of_two() {
            log::warn!("card {}: event of unknown type {vendor_code:#x}", self.device.guid());
        }
    }
}
