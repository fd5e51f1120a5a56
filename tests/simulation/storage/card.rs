//! A card's life in any machine: it is opened, added, used, removed and closed, until its user has ended in order.

use std::cell::Cell;
use std::error::Error;
use std::sync::Mutex;

use bareib_cm::{Manager, ManagerStorage};
use bareib_emu::inprocess::Function;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{
    Delivery, Device, DeviceClient, DeviceConfig, DeviceEvent, DeviceHandler, DeviceStorage, Fault, Interrupt,
    PortAttributes, PortNumber, Registry, Wait,
};
use embassy_futures::select::{Either3, select3};

use super::plants::Plant;
use super::{Chronicle, Reached};
use crate::{Hca, leak, lock};

const REST: Duration = Duration::from_secs(1);

/// What a client of the registry is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    Added,
    Fatal(Fault),
    Removed,
}

/// Keeps all that it is told of one card.
struct Client {
    chronicle: &'static Chronicle,
    news: Mutex<Vec<News>>,
}

impl DeviceClient<Hca> for Client {
    fn added(&self, _: Wait, _: &'static Device<Hca>) {
        lock(&self.news).push(News::Added);
    }

    fn removed(&self, _: Wait, _: &'static Device<Hca>) {
        lock(&self.news).push(News::Removed);
    }
}

impl DeviceHandler<Hca> for Client {
    fn event(&self, _: &Interrupt, _: &'static Device<Hca>, event: DeviceEvent) {
        let DeviceEvent::Fatal(fault) = event else { return };
        lock(&self.news).push(News::Fatal(fault));
        self.chronicle.reach(match fault {
            Fault::Internal(_) => Reached::ErrorBuffer,
            Fault::Command(_) => Reached::HungCommand,
            Fault::EventOverflow => Reached::EventOverflow,
            Fault::Vanished => Reached::AllOnes,
            _ => panic!("a card has reported that {fault}"),
        });
    }
}

/// A card from one boot of its machine to the next.
pub struct Card {
    pub function: Function,
    pub device: &'static Device<Hca>,
    delivery: &'static [Delivery],
    storage: &'static ManagerStorage<Hca, 64, 16>,
    /// Its manager, while it is in use.
    pub cm: Cell<Option<&'static Manager<Hca>>>,
    client: &'static Client,
}

impl Card {
    pub fn new(chronicle: &'static Chronicle, function: Function, uses_pin: bool) -> &'static Self {
        leak(Self {
            function,
            device: leak(DeviceStorage::<Hca, 20, 16, 2, 6, 4>::new()).claim(function).unwrap(),
            // Polling is left out: it would look for events thousands of times in each of a run's idle seconds.
            delivery: &[Delivery::Message, Delivery::Pin][usize::from(uses_pin)..],
            storage: leak(ManagerStorage::new()),
            cm: Cell::new(None),
            client: leak(Client { chronicle, news: Mutex::default() }),
        })
    }

    /// Takes what its client has been told.
    pub fn take_news(&self) -> Vec<News> {
        std::mem::take(&mut lock(&self.client.news))
    }

    /// Its ports, while it is in use and has not failed.
    pub fn ports(&self) -> impl Iterator<Item = PortAttributes> {
        let works = self.cm.get().is_some() && self.device.fault().is_none();
        (1..=2).filter_map(move |number| self.device.port(PortNumber(number)).ok().filter(|_| works))
    }

    pub async fn live(&self, wait: Wait, work: impl AsyncFn(&'static Manager<Hca>) -> Result<(), Box<dyn Error>>) {
        let (chronicle, registry) = (self.client.chronicle, Registry::<Hca>::new());
        registry.register(wait, self.client).unwrap();
        loop {
            let outcome = self.open_and(wait, &registry, &work).await;
            self.cm.set(None);
            registry.remove(wait, self.device);
            self.device.close(wait).await;
            let Err(error) = outcome else { return };
            chronicle.tell(format_args!("{:?}: {}: {error}", self.function.now(), self.function.card()));
            self.function.sleep(wait, if chronicle.has(Plant::EndlessRest) { Duration::MAX } else { REST }).await;
        }
    }

    async fn open_and(
        &self,
        wait: Wait,
        registry: &Registry<Hca>,
        work: impl AsyncFn(&'static Manager<Hca>) -> Result<(), Box<dyn Error>>,
    ) -> Result<(), Box<dyn Error>> {
        let Self { device, delivery, .. } = *self;
        let config = DeviceConfig {
            mapped_bytes: 4 << 20,
            responder_resources: 4,
            multicast_groups: 1,
            delivery,
            ..Default::default()
        };
        device.open(wait, config, self.client).await?;
        registry.add(wait, device)?;
        let cm = self.storage.start(wait, device).await?;
        self.cm.set(Some(cm));
        let Either3::Third(outcome) = select3(device.run(wait), cm.run(wait), work(cm)).await;
        outcome
    }
}
