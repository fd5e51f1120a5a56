//! The interfaces of one device, as a task.

use core::convert::Infallible;
use core::future::pending;

use bareib_mad::wire::MemberRecord;
use bareib_mad::{Agent, GroupQuery, Retry};
use bareib_verbs::driver::{Driver, MaskOf};
use bareib_verbs::sync::{Lock, Signal};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::wire::Grh;
use bareib_verbs::{
    Completion, CqConfig, CqRef, Device, DeviceEvent, DeviceHandler, DeviceListener, Interrupt, Outcome, QpConfig,
    QpKind, QpSizes, Wait,
};
use embassy_futures::select::{Either, select};
use embassy_futures::yield_now;
use heapless::Vec;
use spin::Once;

use crate::link::{DEPTH, Link, RECEIVE_SIZE};
use crate::wire::{FrameHeader, LinkAddress};
use crate::{Error, Host, Interface, MAX_INTERFACES, Schedule, State, Status};

/// Short, because the interfaces take turns. The schedule tries again.
const JOIN_RETRY: Retry = Retry { interval: Duration::from_millis(250), tries: 4 };

struct Entry {
    host: Host,
    schedule: Schedule,
    state: State,
}

/// Room for the interfaces of one device, to be put in a `static`.
pub struct Ipoib<D: Driver> {
    listener: Once<DeviceListener<D>>,
    entries: Lock<MaskOf<D>, Vec<Entry, MAX_INTERFACES>>,
    changed: Signal<MaskOf<D>>,
}

/// The interfaces at work. Each has the same index among the links and the entries.
struct Running<'a, D: Driver> {
    ipoib: &'static Ipoib<D>,
    agent: &'static Agent<D>,
    links: Vec<Link<'a, D>, MAX_INTERFACES>,
}

impl<D: Driver> Ipoib<D> {
    /// Storage that serves nothing yet.
    #[expect(clippy::new_without_default, reason = "it is only of use in a static, which `Default` cannot fill")]
    pub const fn new() -> Self {
        Self { listener: Once::new(), entries: Lock::new(Vec::new()), changed: Signal::new() }
    }

    /// How each interface that is being served is doing.
    pub fn status(&self) -> Vec<Status, MAX_INTERFACES> {
        let status = |Entry { host, state, .. }: &Entry| Status {
            interface: host.interface(),
            state: *state,
            counters: host.counters,
        };
        self.entries.lock().iter().map(status).collect()
    }

    /// Serves `interfaces` until the future is dropped, waiting for links and subnet managers as need be.
    ///
    /// It fails if the list is wrong, the device has no room for it, or the device fails or closes.
    pub async fn run(
        &'static self,
        wait: Wait,
        agent: &'static Agent<D>,
        interfaces: &[Interface],
    ) -> Result<Infallible, Error> {
        Interface::check_all(interfaces)?;
        if interfaces.is_empty() {
            return pending().await;
        }
        let (device, count) = (agent.device(), interfaces.len());
        let pd = device.create_pd(wait).await?;
        let cq = device.create_cq(wait, CqConfig::new(2 * DEPTH * count as u32)).await?;
        // An answer leaves in the buffer that its question came in, so only the announcement needs another.
        let buffers = device.create_pool(wait, (DEPTH as usize + 1) * count, RECEIVE_SIZE).await?;
        let mut links = Vec::new();
        for &Interface { port, .. } in interfaces {
            device.port(port)?;
            let qp = pd.create_qp(wait, QpConfig::new(QpKind::Ud, QpSizes::new(DEPTH, DEPTH), &cq)).await?;
            links.extend([Link { qp, port, buffers: &buffers, keys: Default::default() }]);
        }
        self.claim(interfaces)?;
        let running = Running { ipoib: self, agent, links };
        device.register_listener(self.listener.call_once(|| DeviceListener::new(self)))?;
        let (Either::First(error) | Either::Second(error)) =
            select(running.answer(wait, *cq), running.keep_joined(wait)).await;
        Err(error.into())
    }

    fn claim(&self, interfaces: &[Interface]) -> Result<(), bareib_verbs::Error> {
        let mut entries = self.entries.lock();
        if !entries.is_empty() {
            return Err(bareib_verbs::Error::Busy("IPoIB's storage"));
        }
        let entry =
            |interface| Entry { host: Host::new(interface), schedule: Schedule::default(), state: State::Joining };
        entries.extend(interfaces.iter().copied().map(entry));
        Ok(())
    }
}

impl<D: Driver> DeviceHandler<D> for Ipoib<D> {
    fn event(&self, _: &Interrupt, _: &'static Device<D>, event: DeviceEvent) {
        // Each kind of port event can end a membership, or change an address or key.
        if let DeviceEvent::Port(port, _) = event {
            for entry in self.entries.lock().iter_mut().filter(|entry| entry.host.interface().port == port) {
                entry.schedule.disturb();
            }
            self.changed.notify();
        }
    }
}

impl<D: Driver> Running<'_, D> {
    fn with<R>(&self, index: usize, work: impl FnOnce(&mut Entry) -> R) -> R {
        work(&mut self.ipoib.entries.lock()[index])
    }

    async fn keep_joined(&self, wait: Wait) -> bareib_verbs::Error {
        let device = self.agent.device();
        let next = || self.ipoib.entries.lock().iter().map(|entry| entry.schedule.due()).min().unwrap_or_default();
        loop {
            let is_due = self.ipoib.changed.until(wait, || (next() <= device.now()).then_some(()));
            select(is_due, device.sleep_until(wait, next())).await;
            for index in 0..self.links.len() {
                if self.with(index, |entry| entry.schedule.due()) <= device.now() {
                    self.renew(wait, index).await;
                }
            }
        }
    }

    async fn renew(&self, wait: Wait, index: usize) {
        let interface = self.with(index, |entry| {
            entry.schedule.begin();
            entry.host.interface()
        });
        let outcome = self.join(wait, index, interface).await;
        let state = outcome.map_or_else(State::Down, |group| State::Up {
            mtu: group.mtu().bytes().unwrap_or_default().saturating_sub(FrameHeader::SIZE),
        });
        let now = self.agent.device().now();
        let before = self.with(index, |entry| {
            entry.schedule.finish(now, outcome.is_ok());
            core::mem::replace(&mut entry.state, state)
        });
        if before != state {
            log::info!("IPoIB {interface}: {state}");
        }
    }

    async fn join(&self, wait: Wait, index: usize, interface: Interface) -> Result<MemberRecord, bareib_mad::Error> {
        let (device, link, Interface { port, pkey, .. }) = (self.agent.device(), &self.links[index], interface);
        let own = device.wait_for_port(wait, port, Duration::ZERO).await?;
        let pkey_index = device.find_pkey(port, pkey).ok_or(bareib_mad::Error::NoPartition(pkey))?;
        let group =
            self.agent.join(wait, port, &GroupQuery { retry: JOIN_RETRY, ..GroupQuery::broadcast(pkey) }).await?;
        let address = LinkAddress::new().with_qpn(link.qp.number()?).with_gid(own.gid());
        let announcement = self.with(index, |entry| {
            entry.host.link = address;
            entry.host.announcement()
        });
        link.enter(wait, &group, pkey_index).await?;
        self.note_sending(index, link.broadcast(&group, &announcement));
        Ok(group)
    }

    async fn answer(&self, wait: Wait, cq: CqRef<D>) -> bareib_verbs::Error {
        loop {
            let completion = match cq.next(wait).await {
                Ok(completion) => completion,
                Err(error) => return error,
            };
            if let Some(index) = self.links.iter().position(|link| *link.qp == completion.qp) {
                self.complete(index, completion);
                self.links[index].fill();
            }
            // A flood of pings must not keep other tasks waiting.
            yield_now().await;
        }
    }

    fn complete(&self, index: usize, mut completion: Completion<D>) {
        match (completion.result, completion.buffers.pop()) {
            (Ok(Outcome::Received(received)), Some(mut buffer)) => {
                // Only this task changes the host, so it works on a copy, with interrupts open.
                let mut host = self.with(index, |entry| entry.host);
                let conflicts = host.counters.conflicts;
                let reply = host.receive(buffer.get_mut(Grh::SIZE..).unwrap_or_default());
                self.with(index, |entry| entry.host = host);
                if let Some(reply) = reply {
                    self.note_sending(index, self.links[index].reply(buffer, &received.source, reply));
                }
                if (conflicts, host.counters.conflicts) == (0, 1) {
                    log::warn!("IPoIB {}: LID {} claims the same address", host.interface(), received.source.lid);
                }
            }
            (Ok(_), _) => {}
            // The queue pair has stopped, and the next join restarts it.
            (Err(failure), _) => {
                self.with(index, |entry| {
                    entry.host.counters.failed += u64::from(failure.status != bareib_verbs::Status::Flushed);
                    entry.schedule.disturb();
                });
                self.ipoib.changed.notify();
            }
        }
    }

    fn note_sending(&self, index: usize, sent: Option<()>) {
        self.with(index, |entry| entry.host.counters.failed += u64::from(sent.is_none()));
    }
}

impl<D: Driver> Drop for Running<'_, D> {
    fn drop(&mut self) {
        self.ipoib.listener.get().inspect(|listener| self.agent.device().retire_listener(listener));
        self.ipoib.entries.lock().clear();
    }
}
