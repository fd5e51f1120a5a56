//! What cards, disks and the connection manager call in interrupt context. No handler takes the control plane's mutex.

use core::sync::atomic::Ordering::Relaxed;

use bareib_cm::{Handler, IdRef, Request};
use bareib_verbs::driver::Driver;
use bareib_verbs::time::Clock;
use bareib_verbs::{
    Arm, CqEvent, CqHandler, CqRef, Device, DeviceClient, DeviceEvent, DeviceHandler, Interrupt, QpEvent, QpHandler,
    QpRef, SrqEvent, SrqHandler, SrqRef, Wait,
};
use heapless::Deque;
use spin::Once;

use super::MAX_CARDS;
use crate::block::Watcher;
use crate::control::DataPlane;
use crate::poll_group::{ConnectionId, PollGroup};
use crate::table::Key;
use crate::{DisconnectReason, Event, Protocol, Target};

/// The maximum number of completion batches in one interrupt. It bounds how long other events wait.
const MAX_BATCH_COUNT: usize = 4;
/// The maximum number of connection requests that await the control plane.
const MAX_PENDING_LOGINS: usize = 64;

/// A connection and its CPU, as the context of its QP and its CM ID.
#[derive(Clone, Copy)]
pub struct ConnectionKey {
    pub cpu: usize,
    pub id: ConnectionId,
}

impl ConnectionKey {
    /// The low 16 bits are the connection's index.
    pub fn encode(self) -> u32 {
        (self.cpu as u32) << 16 | u32::from(self.id.index())
    }

    fn decode(context: u32) -> Self {
        Self { cpu: (context >> 16) as usize, id: ConnectionId::new(context as u16) }
    }
}

/// What a CM ID stands for.
#[derive(Clone, Copy)]
pub enum CmContext {
    Connection(ConnectionKey),
    /// A request in the [`Inbox`]. If the initiator gives up meanwhile, accepting it fails.
    PendingLogin,
    /// A listener, or a request that it has just received.
    Listener {
        card: u8,
        protocol: Protocol,
    },
}

impl CmContext {
    pub fn encode(self) -> u64 {
        match self {
            Self::Connection(key) => key.encode().into(),
            Self::PendingLogin => 1 << 32,
            Self::Listener { card, protocol } => (2 + protocol as u64) << 32 | u64::from(card),
        }
    }

    fn decode(context: u64) -> Self {
        match (context >> 32) as usize {
            0 => Self::Connection(ConnectionKey::decode(context as u32)),
            1 => Self::PendingLogin,
            kind => Self::Listener { card: context as u8, protocol: Protocol::ALL[kind - 2] },
        }
    }
}

pub struct PendingLogin<D: Driver> {
    pub card: u8,
    pub protocol: Protocol,
    pub id: IdRef<D>,
    pub request: Request,
}

/// The events that handlers leave for the control plane, other than those of a connection.
pub struct Inbox<D: Driver> {
    pub(super) logins: Deque<PendingLogin<D>, MAX_PENDING_LOGINS>,
    /// The device of each card that is being served.
    pub(super) devices: [Option<&'static Device<D>>; MAX_CARDS],
    pub(super) has_failed: [bool; MAX_CARDS],
}

impl<D: Driver> Default for Inbox<D> {
    fn default() -> Self {
        Self { logins: Deque::new(), devices: [None; _], has_failed: [false; _] }
    }
}

impl<D: Driver> Target<D> {
    fn log_device_event(&self, device: &Device<D>, event: Event) {
        self.pollers.log_event(device.now(), event);
    }

    /// Stops serving on a card whose shared queues have failed, or that is being removed.
    fn fail_card(&self, device: &Device<D>) {
        let mut inbox = self.inbox.lock();
        if let Some(card) = inbox.devices.iter().position(|served| *served == Some(device)) {
            inbox.has_failed[card] = true;
        }
        drop(inbox);
        self.pollers.wake_control_plane();
    }

    fn update_connection(&self, key: ConnectionKey, update: impl Fn(&mut PollGroup, ConnectionId)) {
        self.pollers.with_group(key.cpu, &mut |group| update(group, key.id));
    }

    fn queue_login(&self, login: PendingLogin<D>) {
        let id = login.id;
        let is_queued = id.set_context(CmContext::PendingLogin.encode()).is_ok()
            && self.inbox.lock().logins.push_back(login).is_ok();
        if !is_queued {
            // Without an answer, the initiator sends its REQ again.
            let _ = id.ignore();
        }
        self.pollers.wake_control_plane();
    }
}

/// The completion handler of one CPU's CQs.
pub struct CpuHandler<D: Driver> {
    pub cpu: usize,
    pub target: Once<&'static Target<D>>,
}

impl<D: Driver> CqHandler<D> for CpuHandler<D> {
    fn completion(&self, _: &Interrupt, cq: CqRef<D>) {
        let Some(target) = self.target.get() else { return };
        for _ in 0..MAX_BATCH_COUNT {
            if !target.pollers.with_poller(self.cpu, |poller| poller.poll_completions(cq)) {
                break;
            }
        }
        // It fails only if the CQ has been retired, and then no call is needed.
        let _ = cq.arm(Arm::Next);
    }

    fn event(&self, _: &Interrupt, cq: CqRef<D>, _: bareib_verbs::Event<CqEvent>) {
        self.target.get().inspect(|target| target.fail_card(cq.device()));
    }
}

impl<D: Driver> Watcher for Target<D> {
    fn disk_finished(&self, _: &Interrupt, cpu: usize) {
        if cpu < self.pollers.cpu_count() {
            self.pollers.with_poller(cpu, |poller| poller.group.poll_disks());
        }
        // `stop` polls for its own flushes.
        if self.is_stopping.load(Relaxed) {
            self.pollers.control_signal.notify();
        }
    }
}

impl<D: Driver> SrqHandler<D> for Target<D> {
    fn event(&self, _: &Interrupt, srq: SrqRef<D>, event: bareib_verbs::Event<SrqEvent>) {
        if event.kind == SrqEvent::Error {
            self.fail_card(srq.device());
        }
    }
}

impl<D: Driver> QpHandler<D> for Target<D> {
    fn event(&self, _: &Interrupt, qp: QpRef<D>, event: bareib_verbs::Event<QpEvent>) {
        let reason = match event.kind {
            QpEvent::Fatal => DisconnectReason::Card,
            QpEvent::RequestError => DisconnectReason::Protocol("the initiator sent an invalid request"),
            QpEvent::AccessError => DisconnectReason::Protocol("the initiator asked for the target's memory"),
            _ => return,
        };
        if let Ok(context) = qp.context() {
            self.update_connection(ConnectionKey::decode(context), |group, id| group.close_connection(id, reason));
        }
    }
}

impl<D: Driver> DeviceHandler<D> for Target<D> {
    fn event(&self, _: &Interrupt, device: &'static Device<D>, event: DeviceEvent) {
        match event {
            DeviceEvent::Port(port, event) => self.log_device_event(device, Event::Port(device.guid(), port, event)),
            DeviceEvent::Fatal(fault) => self.log_device_event(device, Event::CardFailed(device.guid(), fault)),
            _ => {}
        }
    }
}

/// As a client of a registry, a target stops serving on a card that leaves it.
impl<D: Driver> DeviceClient<D> for Target<D> {
    fn added(&self, _: Wait, device: &'static Device<D>) {
        self.log_device_event(device, Event::CardAdded(device.guid()));
    }

    fn removed(&self, _: Wait, device: &'static Device<D>) {
        self.log_device_event(device, Event::CardRemoved(device.guid()));
        self.fail_card(device);
    }
}

impl<D: Driver> Handler<D> for Target<D> {
    fn event(&self, _: &Interrupt, id: IdRef<D>, context: u64, event: &bareib_cm::Event) {
        use bareib_cm::Event::*;
        let (key, reason) = match (CmContext::decode(context), event) {
            (CmContext::Listener { card, protocol }, Request(request)) => {
                return self.queue_login(PendingLogin { card, protocol, id, request: *request });
            }
            (CmContext::Listener { .. }, ResolveRequest(_)) => return id.retire(),
            (CmContext::Listener { .. }, _) => return self.fail_card(id.manager().device()),
            (CmContext::Connection(key), Established(_)) => {
                return self.update_connection(key, PollGroup::mark_established);
            }
            (CmContext::Connection(key), DisconnectRequest(_) | Disconnected(_)) => {
                (key, DisconnectReason::Disconnected)
            }
            (CmContext::Connection(key), Rejected(_) | TimedOut) => (key, DisconnectReason::Unfinished),
            (CmContext::Connection(key), DeviceRemoved) => (key, DisconnectReason::Card),
            (CmContext::Connection(_), AlternateRequest(_)) => {
                let _ = id.answer_alternate(bareib_cm::wire::AlternateStatus::UNSUPPORTED, &[], &[]);
                return;
            }
            _ => return,
        };
        self.update_connection(key, |group, connection| group.close_connection(connection, reason));
    }
}
