//! The machine, bound to a device's agent, clock and events.

use bareib_mad::wire::{Class, Mad};
use bareib_mad::{Agent, AgentStorage, ClassHandler, Peer};
use bareib_verbs::driver::{Driver, MaskOf};
use bareib_verbs::sync::{Lock, Signal};
use bareib_verbs::time::{Clock, Instant};
use bareib_verbs::{
    ConnectionHandler, Device, DeviceClient, Features, Gid, Interrupt, MAX_PORTS, PKey, PortCapabilities, PortChanges,
    PortNumber, PortState, QpEvent, QpRef, Wait,
};
use embassy_futures::select::{Either, select};
use heapless::Vec;
use spin::Once;
use static_cell::ConstStaticCell;

use crate::identifier::Owner;
use crate::machine::{MAX_IDENTIFIERS, Machine, Node, Ports, Report, Slot};
use crate::{Channel, ChannelStorage, Counters, Error, Handler, IdRef, Identifier};

/// Later than any timer.
const NEVER: Instant = Instant::from_nanos(u64::MAX);

/// Room for one device's [`Manager`] and its agent, to be put in a `static`. It takes no space in the image.
///
/// `IDENTIFIERS` counts listeners, connections, and what lingers in timewait. `QUEUED` of them can
/// be in the manager's own [`Channel`], which the calls that wait use.
pub struct ManagerStorage<D: Driver, const IDENTIFIERS: usize = 64, const QUEUED: usize = 16> {
    agent: AgentStorage<D>,
    manager: Once<Manager<D>>,
    link: Once<Link<D>>,
    slots: ConstStaticCell<Vec<Slot<Owner<D>>, IDENTIFIERS>>,
    channel: ChannelStorage<D, QUEUED>,
}

impl<D: Driver, const IDENTIFIERS: usize, const QUEUED: usize> ManagerStorage<D, IDENTIFIERS, QUEUED> {
    /// What each of `IDENTIFIERS` takes.
    pub const BYTES_PER_IDENTIFIER: usize = size_of::<Slot<Owner<D>>>();

    /// Storage that belongs to no device yet.
    #[expect(clippy::new_without_default, reason = "it is only of use in a static, which `Default` cannot fill")]
    pub const fn new() -> Self {
        const { assert!(IDENTIFIERS >= 1 && IDENTIFIERS <= MAX_IDENTIFIERS, "a manager has 1 to 65,535 identifiers") };
        let slots = ConstStaticCell::new(Vec::new());
        Self {
            agent: AgentStorage::new(),
            manager: Once::new(),
            link: Once::new(),
            slots,
            channel: ChannelStorage::new(),
        }
    }

    /// Starts the agent and the manager of an open device. Keep [`Manager::run`] going afterwards.
    ///
    /// Call it again once the manager has stopped, or a start has failed or been dropped, and the same device is open.
    pub async fn start(&'static self, wait: Wait, device: &'static Device<D>) -> Result<&'static Manager<D>, Error> {
        let (card, agent) = (device.capabilities()?, self.agent.start(wait, device).await?);
        let manager = self.manager.call_once(|| {
            let node = Node {
                guid: card.guid,
                ack_delay: card.ack_delay,
                responder_resources: card.responder_resources,
                initiator_depth: card.initiator_depth,
                migrates: card.features.contains(Features::PATH_MIGRATION),
            };
            let machine = Machine::new(node, device.entropy(), self.slots.take());
            let core = Lock::new(Core { machine, held: None, alarm: NEVER });
            Manager { agent, channel: self.channel.open(), core, alarm_moved: Signal::new() }
        });
        let link = self.link.call_once(|| Link(manager));
        let unfinished = UnfinishedStart { link, wait };
        manager.join(wait, link).await?;
        core::mem::forget(unfinished);
        Ok(manager)
    }
}

/// Undoes a start that fails or is dropped, so that the next one finds nothing taken.
struct UnfinishedStart<D: Driver> {
    link: &'static Link<D>,
    wait: Wait,
}

impl<D: Driver> Drop for UnfinishedStart<D> {
    fn drop(&mut self) {
        let Self { link, wait } = *self;
        link.0.stop(wait);
        // An agent that stopped before the link was registered has not told it.
        link.0.device().as_handler(wait, |interrupt| link.stopped(interrupt));
    }
}

struct Core<D: Driver> {
    machine: Machine<'static, Owner<D>>,
    /// A datagram that waits for the next send completion.
    held: Option<(Peer, Mad)>,
    /// When the task next looks at the timers.
    alarm: Instant,
}

/// The connection manager of one device. It comes from [`ManagerStorage::start`].
///
/// It stops when its device fails or closes. Register it as a client to have it stop when the
/// device leaves a [`Registry`](bareib_verbs::Registry) too.
pub struct Manager<D: Driver> {
    agent: &'static Agent<D>,
    channel: &'static Channel<D>,
    core: Lock<MaskOf<D>, Core<D>>,
    alarm_moved: Signal<MaskOf<D>>,
}

impl<D: Driver> Manager<D> {
    /// The device that it serves.
    pub fn device(&self) -> &'static Device<D> {
        self.agent.device()
    }

    /// The device's agent, for path queries and other classes.
    pub fn agent(&self) -> &'static Agent<D> {
        self.agent
    }

    /// Its own channel.
    pub fn channel(&self) -> &'static Channel<D> {
        self.channel
    }

    /// What it has seen.
    pub fn counters(&self) -> Counters {
        self.core.lock().machine.counters()
    }

    /// Makes a direct identifier, whose events go to `handler` with `context`.
    pub fn create(&'static self, handler: &'static dyn Handler<D>, context: u64) -> Result<Identifier<D>, Error> {
        self.create_for(Owner::Direct { handler, context }).map(IdRef::into_owner)
    }

    /// Runs the agent and the timers for ever. The device's own `run` is its opener's to keep going.
    pub async fn run(&'static self, wait: Wait) -> ! {
        match select(self.agent.run(wait), self.run_timers(wait)).await {
            Either::First(never) | Either::Second(never) => never,
        }
    }

    /// Ends every identifier with [`Event::DeviceRemoved`](crate::Event::DeviceRemoved), and stops the agent.
    pub fn stop(&self, wait: Wait) {
        self.agent.stop(wait);
    }

    async fn join(&'static self, wait: Wait, link: &'static Link<D>) -> Result<(), Error> {
        let device = self.device();
        let changes = PortChanges { set: PortCapabilities::CONNECTION_MANAGEMENT, ..PortChanges::default() };
        self.core.lock().machine.restore_device();
        self.channel.attach(self)?;
        // All is registered before the first wait, so that a stop during one finds it all.
        device.register_connection_handler(link)?;
        device.capabilities()?.ports().try_for_each(|port| self.agent.register(port, Class::CONNECTION, link))?;
        for port in device.capabilities()?.ports() {
            device.modify_port(wait, port, changes).await?;
        }
        Ok(())
    }

    pub(crate) fn create_for(&'static self, owner: Owner<D>) -> Result<IdRef<D>, Error> {
        Ok(IdRef { manager: self, id: self.core.lock().machine.create(owner)? })
    }

    /// Works the machine, and then sends what it has to send. Every call goes through here.
    pub(crate) fn step<R>(&self, work: impl FnOnce(&mut Machine<'static, Owner<D>>, Instant) -> R) -> R {
        let mut core = self.core.lock();
        let result = work(&mut core.machine, self.device().now());
        while let Some((to, mad)) = core.held.take().or_else(|| core.machine.transmit()) {
            // Any other failure is as good as a loss on the wire. So is a port that is down,
            // which must not hold up the other's messages.
            let is_active = || self.device().port(to.port).is_ok_and(|port| port.state == PortState::ACTIVE);
            if self.agent.try_send(&to, &mad) == Err(bareib_mad::Error::NoBuffer) && is_active() {
                core.held = Some((to, mad));
                break;
            }
        }
        let earlier = core.machine.deadline().filter(|deadline| *deadline < core.alarm);
        if let Some(deadline) = earlier {
            core.alarm = deadline;
            drop(core);
            self.alarm_moved.notify();
        }
        result
    }

    /// Tells an identifier's owner. CPU 0 admits one handler at a time, which keeps events in order.
    fn deliver(&'static self, interrupt: &Interrupt, report: Option<Report<Owner<D>>>) {
        let Some(Report { id, owner, event }) = report else { return };
        let id = IdRef { manager: self, id };
        match owner {
            Owner::Direct { handler, context } => handler.event(interrupt, id, context, &event),
            Owner::Queued { channel, member } => channel.push(member, id, event),
        }
    }

    fn is_due(&self, now: Instant) -> bool {
        self.core.lock().machine.deadline().is_some_and(|deadline| deadline <= now)
    }

    fn expire(&'static self, interrupt: &Interrupt) {
        self.deliver(interrupt, self.step(Machine::expire));
    }

    async fn run_timers(&'static self, wait: Wait) -> ! {
        let device = self.device();
        loop {
            let now = device.now();
            while self.is_due(now) {
                device.as_handler(wait, |interrupt| self.expire(interrupt));
            }
            let alarm = {
                let mut core = self.core.lock();
                core.alarm = core.machine.deadline().unwrap_or(NEVER);
                core.alarm
            };
            let moved = self.alarm_moved.until(wait, || (self.core.lock().alarm != alarm).then_some(()));
            match alarm {
                NEVER => moved.await,
                _ => _ = select(moved, device.sleep_until(wait, alarm)).await,
            }
        }
    }
}

/// A manager as a handler. Its events hand out references that must last for ever, and `&self` does not.
struct Link<D: Driver>(&'static Manager<D>);

impl<D: Driver> ClassHandler for Link<D> {
    fn receive(&self, interrupt: &Interrupt, from: &Peer, mad: &Mad) {
        self.0.deliver(interrupt, self.0.step(|machine, now| machine.receive(now, *from, mad, self.0.device())));
    }

    fn room(&self, _: &Interrupt) {
        self.0.step(|_, _| ());
    }

    fn stopped(&self, interrupt: &Interrupt) {
        self.0.agent.retire(self);
        self.0.device().retire_connection_handler(self);
        self.0.step(|machine, _| machine.remove_device());
        while self.0.is_due(Instant::ZERO) {
            self.0.expire(interrupt);
        }
    }
}

impl<D: Driver> ConnectionHandler<D> for Link<D> {
    fn event(&self, interrupt: &Interrupt, qp: QpRef<D>, event: bareib_verbs::Event<QpEvent>) {
        let Ok(qpn) = qp.number() else { return };
        let report = self.0.step(|machine, _| match event.kind {
            QpEvent::Established => machine.first_packet(qpn),
            QpEvent::PathMigrated => machine.migrated(qpn),
            _ => None,
        });
        self.0.deliver(interrupt, report);
    }
}

impl<D: Driver> DeviceClient<D> for Manager<D> {
    fn added(&self, _: Wait, _: &'static Device<D>) {}

    fn removed(&self, wait: Wait, device: &'static Device<D>) {
        if device == self.device() {
            self.stop(wait);
        }
    }
}

impl<D: Driver> Ports for Device<D> {
    fn port_of(&self, gid: Gid) -> Option<PortNumber> {
        (1..=MAX_PORTS as u8).map(PortNumber).find(|port| self.find_gid(*port, gid).is_some())
    }

    fn is_member(&self, port: PortNumber, pkey: PKey) -> bool {
        self.find_pkey(port, pkey).is_some()
    }
}
