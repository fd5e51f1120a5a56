//! The subnet manager and administrator as a task on one port.

use core::convert::Infallible;
use core::fmt;
use core::future::pending;

use bareib_verbs::driver::{Driver, MaskOf};
use bareib_verbs::sync::{Lock, Signal};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{DeviceEvent, Interrupt, MAX_PORTS, PortCapabilities, PortChanges, PortEvent, PortNumber, Wait};
use embassy_futures::select::{Either, select, select_array};
use spin::mutex::SpinMutex;

use super::{Administrator, Fabric, Setback, Sweeper, Topology};
use crate::wire::{Class, Mad, MadStatus, Method, SmInfo, Smp, SmpAttribute, response};
use crate::{Agent, ClassHandler, Error, Peer, Retry};

const SMP_RETRY: Retry = Retry { interval: Duration::from_millis(100), tries: 3 };
/// The pause after a change. It doubles with each sweep, up to one of the two below.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// A link that comes up raises no event on an adapter, so it is looked for this often.
const UNSETTLED_PAUSE: Duration = Duration::from_millis(320);
/// A trap can be lost.
const SETTLED_PAUSE: Duration = Duration::from_secs(2);

/// What a subnet manager is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// With a tag of zero for the first, a static manager takes no room in the image.
#[repr(u8)]
#[non_exhaustive]
pub enum Standing {
    /// It is not running, or has yet to finish its first sweep.
    Idle,
    /// It runs a subnet of this many switches and adapter ports.
    Master(usize),
    /// Its last sweep did not set up the whole subnet.
    Held(Setback),
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Idle => f.write_str("it is idle"),
            Self::Master(nodes) => write!(f, "{nodes} switches and adapter ports are up"),
            Self::Held(setback) => setback.fmt(f),
        }
    }
}

struct Shared<D: Driver> {
    agent: Option<&'static Agent<D>>,
    administrator: Administrator,
    info: SmInfo,
    standing: Standing,
    /// Whether something has changed since the last sweep began.
    disturbed: bool,
    /// Whether the administrator may have something to send.
    stirred: bool,
}

/// The subnet manager and administrator of one port, to be put in a `static`.
pub struct SubnetManager<D: Driver> {
    /// Only ever tried, and held for the whole of a run. It is here to keep the future small.
    sweeper: SpinMutex<Sweeper>,
    shared: Lock<MaskOf<D>, Shared<D>>,
    changed: Signal<MaskOf<D>>,
}

/// A manager at work on a port.
struct Post<D: Driver> {
    manager: &'static SubnetManager<D>,
    agent: &'static Agent<D>,
    port: PortNumber,
    wait: Wait,
}

impl<D: Driver> SubnetManager<D> {
    /// A manager that is not running.
    #[expect(clippy::new_without_default, reason = "it is only of use in a static, which `Default` cannot fill")]
    pub const fn new() -> Self {
        let shared = Shared {
            agent: None,
            administrator: Administrator::new(),
            info: SmInfo::new(),
            standing: Standing::Idle,
            disturbed: false,
            stirred: false,
        };
        Self { sweeper: SpinMutex::new(Sweeper::new()), shared: Lock::new(shared), changed: Signal::new() }
    }

    /// The subnet as it was last set up. It is empty while the manager stands by.
    pub fn topology(&self) -> Topology {
        self.shared.lock().administrator.topology().clone()
    }

    /// What it is doing.
    pub fn standing(&self) -> Standing {
        self.shared.lock().standing
    }

    /// [Runs](Self::run) a manager on each port of a device. Of two on one subnet, one stands by for the other.
    pub async fn run_on_every_port(
        managers: &'static [Self; MAX_PORTS],
        wait: Wait,
        agent: &'static Agent<D>,
    ) -> Result<Infallible, Error> {
        let card = agent.device().capabilities()?;
        let mut ports = card.ports();
        let run = async |manager: &'static Self, port| match port {
            Some(port) => manager.run(wait, agent, port).await,
            None => pending().await,
        };
        select_array(managers.each_ref().map(|manager| run(manager, ports.next()))).await.0
    }

    /// Runs the subnet behind `port` until the future is dropped. It fails only if it cannot start.
    pub async fn run(
        &'static self,
        wait: Wait,
        agent: &'static Agent<D>,
        port: PortNumber,
    ) -> Result<Infallible, Error> {
        let mut sweeper = self.sweeper.try_lock().ok_or(bareib_verbs::Error::Busy("the subnet manager"))?;
        sweeper.start(agent.device().port(port)?.guid);
        self.update(|shared| (shared.agent, shared.info) = (Some(agent), sweeper.info()));
        let post = Post { manager: self, agent, port, wait };
        agent.register(port, Class::SUBNET, self)?;
        agent.register(port, Class::ADMINISTRATION, self)?;
        let (Either::First(never) | Either::Second(never)) = select(post.sweep(&mut sweeper), post.transmit()).await;
        Ok(never)
    }

    /// Changes the shared state, and wakes the task if that has given it work.
    fn update<R>(&self, change: impl FnOnce(&mut Shared<D>) -> R) -> R {
        let mut shared = self.shared.lock();
        let result = change(&mut shared);
        shared.disturbed |= shared.administrator.take_multicast_change();
        shared.stirred |= shared.administrator.is_busy();
        let has_work = shared.disturbed || shared.stirred;
        drop(shared);
        if has_work {
            self.changed.notify();
        }
        result
    }
}

impl<D: Driver> ClassHandler for SubnetManager<D> {
    fn receive(&self, _: &Interrupt, from: &Peer, mad: &Mad) {
        let answer = self.update(|shared| {
            let info = |status| Some(Mad(Smp(response(mad, status).0).with_data(shared.info.0).0));
            let answer = match (mad.class(), mad.method(), SmpAttribute(mad.attribute())) {
                (Class::ADMINISTRATION, ..) => shared.administrator.receive(from, mad),
                (_, Method::TRAP, _) => {
                    shared.disturbed = true;
                    Some(response(mad, MadStatus::OK))
                }
                (_, Method::GET, SmpAttribute::SM_INFO) => info(MadStatus::OK),
                (_, Method::SET, SmpAttribute::SM_INFO) if mad.modifier() == SmInfo::ACKNOWLEDGE => info(MadStatus::OK),
                // It decides for itself when to stand by, and takes a subnet from nobody.
                (_, Method::SET, _) => info(MadStatus::BAD_VALUE),
                _ => None,
            };
            shared.agent.zip(answer)
        });
        if let Some((agent, answer)) = answer {
            agent.reply(from, &answer);
        }
    }

    fn room(&self, _: &Interrupt) {
        self.update(|_| ());
    }

    fn device_event(&self, _: &Interrupt, event: DeviceEvent) {
        if let DeviceEvent::Port(_, PortEvent::Error | PortEvent::SmChange) = event {
            self.update(|shared| shared.disturbed = true);
        }
    }
}

impl<D: Driver> Post<D> {
    async fn sweep(mut self: &Self, sweeper: &mut Sweeper) -> Infallible {
        let (mut pause, mut told) = (SHORTEST_PAUSE, Standing::Idle);
        loop {
            let outcome = match self.advertise().await {
                Ok(()) => sweeper.sweep(&mut self).await,
                Err(_) => Err(Setback::NoLink),
            };
            let standing = outcome.map_or_else(Standing::Held, |topology| Standing::Master(topology.ports().len()));
            let before = self.manager.update(|shared| {
                shared.info = sweeper.info();
                core::mem::replace(&mut shared.standing, standing)
            });
            if before != standing {
                pause = SHORTEST_PAUSE;
            }
            let is_unsettled = standing == Standing::Held(Setback::Unsettled);
            if !is_unsettled && core::mem::replace(&mut told, standing) != standing {
                log::info!("subnet manager of port {}: {standing}", self.port);
            }
            let is_urgent = is_unsettled || standing == Standing::Held(Setback::NoLink);
            // No flood of traps or joins makes it sweep without a break.
            self.agent.device().sleep(self.wait, SHORTEST_PAUSE).await;
            pause = match self.rest(Some(pause - SHORTEST_PAUSE), |shared| &mut shared.disturbed).await {
                true => SHORTEST_PAUSE,
                false => (pause * 2).min(if is_urgent { UNSETTLED_PAUSE } else { SETTLED_PAUSE }),
            };
        }
    }

    async fn transmit(&self) -> Infallible {
        let send = &mut |to: &Peer, mad: &Mad| self.agent.try_send(to, mad) != Err(Error::NoBuffer);
        loop {
            let now = self.agent.device().now();
            let deadline = self.manager.shared.lock().administrator.transmit(now, send);
            self.rest(deadline.map(|deadline| deadline - now), |shared| &mut shared.stirred).await;
        }
    }

    /// Waits at most `limit` for a flag, and clears it. Tells whether it was set.
    async fn rest(&self, limit: Option<Duration>, flag: fn(&mut Shared<D>) -> &mut bool) -> bool {
        let is_set = || core::mem::take(flag(&mut self.manager.shared.lock())).then_some(());
        let expiry = async {
            match limit {
                Some(limit) => self.agent.device().sleep(self.wait, limit).await,
                None => pending().await,
            }
        };
        select(self.manager.changed.until(self.wait, is_set), expiry).await.is_first()
    }

    /// Tells other managers that one is here. A reset of the card undoes this.
    async fn advertise(&self) -> Result<(), bareib_verbs::Error> {
        let (device, set) = (self.agent.device(), PortCapabilities::SUBNET_MANAGER);
        if device.port(self.port)?.capabilities.contains(set) {
            return Ok(());
        }
        device.modify_port(self.wait, self.port, PortChanges { set, ..PortChanges::default() }).await
    }
}

impl<D: Driver> Fabric for &Post<D> {
    async fn exchange(&mut self, request: &Mad) -> Option<Mad> {
        self.agent.request(self.wait, &Peer::directed(self.port), request, SMP_RETRY).await.ok()
    }

    fn administrator<R>(&mut self, work: impl FnOnce(&mut Administrator) -> R) -> R {
        self.manager.update(|shared| work(&mut shared.administrator))
    }
}

impl<D: Driver> Drop for Post<D> {
    fn drop(&mut self) {
        self.agent.retire(self.manager);
        let mut shared = self.manager.shared.lock();
        (shared.agent, shared.standing) = (None, Standing::Idle);
        shared.administrator.resign();
    }
}
