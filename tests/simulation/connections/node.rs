//! A machine with the stack running on it, and what can befall its device.

use std::future::pending;
use std::rc::Rc;

use bareib_cm::{Channel, ChannelStorage, Error, Manager, ManagerStorage, State};
use bareib_emu::Objects;
use bareib_emu::inprocess::{Function, Machine, Sim};
use bareib_mad::SubnetManager;
use bareib_mad::wire::PathRecord;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{Buffer, BufferPool, Delivery, Device, DeviceConfig, DeviceStorage, Pd, Registry, Unattended, Wait};

use super::Reached;
use super::end::{End, Era, Style};
use super::listeners::read_channel;
use super::plants::Plant;
use super::run::Run;
use super::{Id, link};
use crate::{Hca, PORT, leak};

/// The tables are small enough to fill up at times.
const QPS: usize = 12;
const IDENTIFIERS: usize = 14;
const QUEUED: usize = 4;
/// Enough for every queue pair, and for those that have been retired but not torn down.
pub const BUFFERS: usize = QPS * 2 * link::MESSAGES as usize;

/// Polling is left out: it would look for events thousands of times in each of a run's idle seconds.
async fn open(wait: Wait, run: &Run, device: &'static Device<Hca>) {
    let mut delivery = &[Delivery::Message];
    if run.whim(4) {
        delivery = &[Delivery::Pin];
        run.reach(Reached::InterruptPin);
    }
    let config = DeviceConfig {
        mapped_bytes: 1 << 20,
        responder_resources: 4,
        multicast_groups: 1,
        delivery,
        ..Default::default()
    };
    device.open(wait, config, &Unattended).await.unwrap();
}

/// A machine from one boot to the next.
pub struct Node {
    run: &'static Run,
    pub index: usize,
    pub function: Function,
    pub device: &'static Device<Hca>,
    pub cm: &'static Manager<Hca>,
    /// What the card holds when it has just been opened.
    pub bare: Objects,
    storage: &'static ManagerStorage<Hca, IDENTIFIERS, QUEUED>,
    registry: Registry<Hca>,
    channel: &'static Channel<Hca>,
    manages: bool,
}

impl Node {
    /// Brings the stack up, with a subnet manager if it `manages`.
    pub async fn boot(
        wait: Wait,
        sim: &Sim,
        run: &'static Run,
        index: usize,
        function: Function,
        manages: bool,
    ) -> Self {
        let device = leak(DeviceStorage::<Hca, QPS, 10, 1, 6, 6>::new()).claim(function).unwrap();
        open(wait, run, device).await;
        let (bare, storage) = (sim.fabric(|fabric| fabric.objects(function.card())), leak(ManagerStorage::new()));
        let cm = storage.start(wait, device).await.unwrap();
        let (registry, channel) = (Registry::new(), leak(ChannelStorage::<Hca, QUEUED>::new()).open());
        registry.add(wait, device).and_then(|()| registry.register(wait, cm)).unwrap();
        channel.attach(cm).unwrap();

        let machine = function.machine();
        machine.spawn(async move |wait| device.run(wait).await);
        machine.spawn(
            async move |wait| {
                if run.has(Plant::StoppedTimers) { cm.agent().run(wait).await } else { cm.run(wait).await }
            },
        );
        machine.spawn(async move |wait| read_channel(wait, run, channel, device).await);
        if manages {
            let subnet: &SubnetManager<Hca> = leak(SubnetManager::new());
            machine.spawn(async move |wait| match subnet.run(wait, cm.agent(), PORT).await.unwrap() {});
        }
        Self { run, index, function, device, cm, bare, storage, registry, channel, manages }
    }

    /// Takes the device away in one of four ways, and brings it back.
    pub async fn lose_device(&mut self, wait: Wait, sim: &Sim) {
        let Self { run, index, device, .. } = *self;
        let mishap = run.pick(&[Reached::Reboot, Reached::Unregistered, Reached::Closed, Reached::CardFailed]);
        run.tell(format_args!("machine {index}: {mishap:?}"));
        run.reach(mishap);
        run.record().losses[index] += 1;
        match mishap {
            Reached::Reboot => {
                let function = self.function.machine().reboot()[0];
                run.ends().iter().filter(|end| end.era.machine == index).for_each(|end| end.facts().finished = true);
                *self = Self::boot(wait, sim, run, index, function, self.manages).await;
                return;
            }
            Reached::Unregistered => self.registry.remove(wait, device),
            Reached::CardFailed => {
                sim.fabric(|fabric| fabric.fail_card(self.function.card()));
                while device.fault().is_none() {
                    device.sleep(wait, Duration::from_millis(250)).await;
                }
            }
            _ => {}
        }
        if mishap == Reached::Unregistered {
            device.sleep(wait, run.moment()).await;
            self.registry.add(wait, device).unwrap();
        } else {
            device.close(wait).await;
            open(wait, run, device).await;
        }
        self.storage.start(wait, device).await.unwrap();
    }

    pub async fn serve(&self, wait: Wait, path: PathRecord) -> Rc<Service> {
        let Self { run, device, cm, channel, .. } = *self;
        let era = Era { machine: self.index, losses: run.record().losses[self.index] };
        let pd = device.create_pd(wait).await.unwrap();
        let pool = device.create_pool(wait, BUFFERS, link::SIZES[1]).await.unwrap();
        Rc::new(Service { run, era, machine: self.function.machine(), cm, channel, pd, pool, path })
    }
}

/// What the application's tasks on one machine share, for one era.
pub struct Service {
    pub run: &'static Run,
    pub era: Era,
    pub machine: Machine,
    pub cm: &'static Manager<Hca>,
    channel: &'static Channel<Hca>,
    pub pd: Pd<Hca>,
    pub pool: BufferPool<Hca>,
    /// To the other machine.
    pub path: PathRecord,
}

impl Service {
    pub fn buffer(&self) -> Buffer {
        self.pool.take().expect("buffers have not returned to their pool")
    }

    /// Gives `end` its identifier.
    pub fn create(&self, end: &'static End) -> Result<Id, Error> {
        let id = match end.style {
            _ if self.era.is_over(self.run) => return Err(Error::DeviceRemoved),
            Style::Direct => self.cm.create(end, end.serial)?.into_ref(),
            Style::Queued => self.channel.create(self.cm.device().guid(), end.serial)?,
            Style::Awaited => self.cm.channel().create(self.cm.device().guid(), end.serial)?,
        };
        Ok(*end.facts().id.insert(id))
    }

    /// Destroys or retires the identifier of `end`, if it still has one.
    pub fn give_up(&self, wait: Wait, end: &End) {
        let (run, retired) = (self.run, end.facts().retired);
        let Some(id) = end.facts().id.filter(|_| !retired) else { return };
        end.tell("gives up");
        let planted = run.has(Plant::DestroyInVain) || run.has(Plant::LeakedIdentifier) && end.style == Style::Awaited;
        if planted && id.state() != Ok(State::Listening) {
            // The identifier lives on.
        } else if run.whim(2) {
            id.retire();
            run.reach(Reached::Retired);
        } else if end.style == Style::Queued {
            let heard = end.facts().heard;
            assert_eq!(self.channel.destroy(wait, id), Ok(heard), "{end:?} has heard another number of events");
        } else {
            id.destroy(wait);
            run.reach(Reached::Destroyed);
        }
        end.facts().retired = true;
    }

    /// Takes its time, now and then.
    pub async fn dawdle(&self, wait: Wait) {
        if self.run.whim(3) {
            self.cm.device().sleep(wait, self.run.moment()).await;
        }
    }

    /// Ends soon one time in `odds`, and otherwise never.
    pub async fn perhaps_later(&self, wait: Wait, odds: usize) {
        if !self.run.whim(odds) {
            return pending().await;
        }
        self.cm.device().sleep(wait, self.run.moment()).await;
    }
}
