//! A device's events on each of the CPUs.
//!
//! CPU 0 serves the card's first event queue, which carries every kind of event. A further CPU takes only completion
//! notices: from an event queue of its own if the card has one for it, and otherwise from CPU 0, through its inbox.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::events::Pass;
use super::{Control, Device};
use crate::dispatch::{Gate, Inbox};
use crate::driver::{Driver, EventQueue, EventSink, MaskOf};
use crate::platform::{InterruptHandler, Platform};
use crate::sync::Padded;
use crate::{Delivery, Error, Interrupt, Wait};

/// An open device, and the CPU's event queue if it has one.
type Served<D> = (&'static Device<D>, Option<<D as Driver>::Events>);

/// All that one CPU writes on its way to a device's handlers.
pub struct Lane<D: Driver> {
    cpu: u8,
    pub(super) gate: Gate<MaskOf<D>, Option<Served<D>>>,
    inbox: Inbox,
    pub(super) interrupts: AtomicU64,
}

impl<D: Driver> Lane<D> {
    pub(super) fn new(cpu: usize) -> Padded<Self> {
        Padded(Self { cpu: cpu as u8, gate: Gate::new(None), inbox: Inbox::new(), interrupts: AtomicU64::new(0) })
    }

    pub(super) fn serve(&self, device: &'static Device<D>, queue: Option<D::Events>) {
        self.gate.pass(|_, served| *served = Some((device, queue)));
    }

    /// Takes the lane's events, on `cpu`. Notices for the queues of other CPUs are forwarded.
    #[inline(never)]
    pub(super) fn drain(&self, cpu: u8) {
        self.gate.pass(
            #[inline(always)]
            |interrupt, served| {
                let Some((device, queue)) = served else { return };
                let pass = Pass { device, interrupt, cpu };
                // A line that is shared goes on interrupting while this card is being reset.
                if let Some(queue) = queue.as_mut().filter(|_| !device.is_silent()) {
                    queue.drain(&pass);
                }
                if !self.inbox.is_empty() {
                    self.take_forwarded(&pass);
                }
            },
        );
    }

    #[inline(never)]
    fn take_forwarded(&self, pass: &Pass<'_, D>) {
        self.inbox.take(|cq| &pass.device.cqs.slot(cq as u16).body.forwarded, |cq| pass.completion(cq));
    }
}

impl<D: Driver> InterruptHandler for Lane<D> {
    fn interrupt(&self, _: &Interrupt) {
        self.interrupts.fetch_add(1, Relaxed);
        self.drain(self.cpu);
    }
}

impl<D: Driver> Pass<'_, D> {
    /// Hands the notice of completion queue `cq` to the `cpu` that it belongs to.
    #[inline(never)]
    pub(super) fn forward(&self, cq: u16, cpu: usize) {
        let device = self.device;
        // No further CPU is ever told of CPU 0's queues, but a slot that is being emptied counts as one of them.
        if cpu == 0 {
            self.stale();
        } else if device.events.lanes[cpu].inbox.post(cq.into(), &device.cqs.slot(cq).body.forwarded) {
            device.platform.interrupt_cpu(cpu);
        }
    }
}

impl<D: Driver> Device<D> {
    /// The lanes of the CPUs that the platform has.
    pub(super) fn lanes(&self) -> &[Padded<Lane<D>>] {
        &self.events.lanes[..self.cpu_count()]
    }

    /// Drops the notices that another CPU has yet to take for a completion queue that the card has given back.
    ///
    /// The task empties that CPU's lane itself, so it never waits for the CPU to take an interrupt.
    pub(super) fn drop_notices(&self, _: Wait, cq: u16) {
        let cpu = self.cqs.slot(cq).body.cpu.swap(0, Relaxed);
        if cpu != 0 {
            self.events.lanes[usize::from(cpu)].drain(0);
        }
    }
}

impl<D: Driver> Control<D> {
    /// Starts the lanes of the CPUs after the first.
    pub(super) async fn start_lanes(&mut self, delivery: Delivery) -> Result<(), Error> {
        let (device, wait) = (self.device, self.wait);
        for (cpu, lane) in device.lanes().iter().enumerate().skip(1) {
            let has_vector = delivery == Delivery::Message && cpu < device.platform.vector_count();
            let queue = if has_vector { self.driver()?.create_events(wait).await? } else { None };
            device.platform.attach_cpu(wait, cpu, queue.is_some(), &lane.0)?;
            lane.serve(device, queue);
        }
        Ok(())
    }
}
