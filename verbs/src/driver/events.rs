//! The way from a card's event queue to the handlers.

use core::future::poll_fn;
use core::pin::pin;

use crate::device::Poller;
use crate::sync::{InterruptMask, Lock, Signal};
use crate::{CqEvent, DeviceEvent, Error, Event, Fault, QpEvent, Qpn, SrqEvent, Wait};

/// The MSI-X vector of a device's first event queue.
///
/// A reset undoes its routing, and firmware may look at whether MSI-X is enabled when it is given the queue.
pub trait FirstVector: Sync {
    /// Enables MSI-X, and routes the vector.
    fn attach(&'static self, wait: Wait) -> Result<(), Error>;
    /// Frees it, if it is routed. A driver does so only if its start fails; later verbs does.
    fn detach(&self, wait: Wait);
}

/// A card's event queue.
pub trait EventQueue: Send + 'static {
    /// Gives `sink` at most a ringful of events, then arms the queue.
    fn drain(&mut self, sink: &impl EventSink);
}

/// Calls handlers on behalf of a driver's event loop, into which it is inlined.
///
/// Indices come from the card unchecked; one that names no live object is counted and dropped.
pub trait EventSink {
    /// An armed completion queue has a completion.
    fn completion(&self, cq: u32);
    /// Something happened to a completion queue.
    fn cq_event(&self, cq: u32, event: Event<CqEvent>);
    /// Something happened to the queue pair in slot `qp`, if it still has this number.
    fn qp_event(&self, qp: u32, number: Qpn, event: Event<QpEvent>);
    /// Something happened to a shared receive queue.
    fn srq_event(&self, srq: u32, event: Event<SrqEvent>);
    /// Something happened to the device. Any queue but the first may give only a fault, which a task passes on.
    fn device_event(&self, event: DeviceEvent);
    /// A firmware command has finished.
    fn command_done(&self, result: CommandResult);
    /// The card raised an event of a type that the driver does not know.
    fn unknown(&self, vendor_code: u32);
}

/// How a firmware command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommandResult {
    /// The token that it was posted with.
    pub token: u16,
    /// The firmware's status.
    pub status: u8,
    /// Its immediate result.
    pub output: u64,
}

/// Carries a command's result from the interrupt to the task that waits for it.
pub struct CommandChannel<M: InterruptMask> {
    /// The token of the command in flight, and its result once that has come.
    expected: Lock<M, Option<(u16, Option<CommandResult>)>>,
    arrived: Signal<M>,
    /// What an event has said that stops the card. No result may come after it.
    pub(crate) fault: Lock<M, Option<Fault>>,
    /// Set if no interrupt will bring the result.
    pub(crate) poller: Lock<M, Option<&'static dyn Poller>>,
}

impl<M: InterruptMask> CommandChannel<M> {
    pub(crate) fn new() -> Self {
        Self { expected: Lock::new(None), arrived: Signal::new(), fault: Lock::new(None), poller: Lock::new(None) }
    }

    /// The fault that an event has reported, if any has.
    pub fn fault(&self) -> Option<Fault> {
        *self.fault.lock()
    }

    /// Forgets any earlier command, and accepts only the result with `token`.
    pub fn expect(&self, token: u16) {
        *self.expected.lock() = Some((token, None));
    }

    /// Waits for the expected result.
    pub async fn result(&self, wait: Wait) -> CommandResult {
        self.polling(wait, self.arrived.until(wait, || self.expected.lock().and_then(|(_, result)| result))).await
    }

    /// Runs `future`, and serves the event queue meanwhile if no interrupt does.
    pub(crate) async fn polling<F: Future>(&self, wait: Wait, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|context| {
            let poller = *self.poller.lock();
            poller.into_iter().for_each(|poller| poller.poll(wait, context.waker()));
            future.as_mut().poll(context)
        })
        .await
    }

    /// Takes a result from the card. False means that nobody expected it.
    pub(crate) fn deliver(&self, result: CommandResult) -> bool {
        match &mut *self.expected.lock() {
            Some((token, place @ None)) if *token == result.token => *place = Some(result),
            _ => return false,
        }
        self.arrived.notify();
        true
    }
}
