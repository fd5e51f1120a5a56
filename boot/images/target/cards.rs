//! The life of each card: it starts, serves, fails and starts again without regard to the others.

use core::cell::{Cell, Ref, RefCell};
use core::pin::pin;
use core::{fmt, iter};

use bareib_boot::{Card, Error, first_card};
use bareib_cm::{Manager, ManagerStorage};
use bareib_kernel::pci::PciAddress;
use bareib_kernel::{SystemClock, println, with_tasks};
use bareib_storage_config::limits::{CONNECTIONS, MAX_CARDS};
use bareib_verbs::platform::MAX_CPUS;
use bareib_verbs::time::{Clock, Duration, Instant};
use bareib_verbs::{Device, DeviceConfig, DeviceStorage, Guid, Registry, Unattended, Wait};
use heapless::Vec;

use crate::services::Services;
use crate::{Appliance, link_check};

/// Every connection, and as many again as the link check has for management and for those that have just ended.
const QPS: usize = *CONNECTIONS.end() as usize + 2 * link_check::MAX_CONNECTIONS;
/// A card that has failed rests for this long, and twice as long after each further failure in a row.
const FIRST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(64);
/// A card that has been open for this long has recovered, and its next failure is a first one.
const RECOVERY: Duration = Duration::from_secs(5);
/// After so many failures in a row, a card is no reason for the appliance to go on.
const HOPELESS: u32 = 5;

pub static REGISTRY: Registry<Card, MAX_CARDS, 1> = Registry::new();
static DEVICES: [DeviceStorage<Card, QPS, 16, MAX_CPUS>; MAX_CARDS] = [const { DeviceStorage::new() }; _];
static MANAGERS: [ManagerStorage<Card, QPS>; MAX_CARDS] = [const { ManagerStorage::new() }; _];

pub enum State {
    Starting,
    Open(&'static Manager<Card>),
    /// It has failed, and is about to be reset.
    Resting(Error),
    Stopped,
}

/// A card of the machine.
pub struct Slot {
    pub address: PciAddress,
    pub services: Services,
    pub device: &'static Device<Card>,
    manager: &'static ManagerStorage<Card, QPS>,
    state: RefCell<State>,
    opened: Cell<Instant>,
    /// How often it has failed, in all and in a row.
    failures: Cell<u32>,
    streak: Cell<u32>,
}

pub fn claim_all(wait: Wait) -> Result<Vec<Slot, MAX_CARDS>, Error> {
    let mut functions = iter::from_fn(|| first_card(wait).ok());
    let mut slots = Vec::new();
    for (index, function) in (0..MAX_CARDS).zip(&mut functions) {
        slots.extend([Slot {
            address: function.address(),
            services: Services::of_card(index),
            device: DEVICES[index].claim(function)?,
            manager: &MANAGERS[index],
            state: RefCell::new(State::Starting),
            opened: Cell::new(Instant::ZERO),
            failures: Cell::new(0),
            streak: Cell::new(0),
        }]);
    }
    if let Some(extra) = functions.next() {
        log::warn!(
            "the appliance drives {MAX_CARDS} cards, so the one at {} and any after it stay off",
            extra.address()
        );
    }
    Ok(slots)
}

impl Slot {
    pub fn state(&self) -> Ref<'_, State> {
        self.state.borrow()
    }

    /// Its connection manager, while it is open.
    pub fn manager(&self) -> Option<&'static Manager<Card>> {
        if let State::Open(manager) = *self.state() { Some(manager) } else { None }
    }

    pub fn is_open(&self) -> bool {
        self.manager().is_some()
    }

    /// Whether resets have not helped so far. They go on all the same.
    pub fn is_lost(&self) -> bool {
        matches!(*self.state(), State::Resting(_)) && self.streak.get() >= HOPELESS
    }

    pub fn take_failure(&self) -> Option<Error> {
        if let State::Resting(error) = self.state.replace(State::Stopped) { Some(error) } else { None }
    }

    pub fn failures(&self) -> u32 {
        self.failures.get()
    }

    /// Its node GUID, once it has started.
    pub fn guid(&self) -> Option<Guid> {
        Some(self.device.guid()).filter(|guid| *guid != Guid::default())
    }

    /// Serves until the target stops.
    ///
    /// Every failure is followed by another try: a card that has gone wrong can show that as any error at all.
    pub async fn run(&self, wait: Wait, appliance: &Appliance) {
        loop {
            let outcome = self.open_and_serve(wait, appliance).await;
            let (fault, had_recovered) = (self.device.fault(), self.has_recovered());
            REGISTRY.remove(wait, self.device);
            self.device.close(wait).await;
            let Err(error) = outcome else { return self.enter(appliance, State::Stopped) };
            self.failures.update(|count| count.saturating_add(1));
            self.streak.update(|count| if had_recovered { 1 } else { count.saturating_add(1) });
            // Its users know only that it has gone.
            let cause = fault.map_or(error, |fault| bareib_verbs::Error::DeviceFailed(fault).into());
            self.enter(appliance, State::Resting(cause));
            log::error!("{self}");
            SystemClock.sleep(wait, self.rest()).await;
            if matches!(*self.state(), State::Stopped) {
                return;
            }
        }
    }

    fn has_recovered(&self) -> bool {
        self.is_open() && SystemClock.now() - self.opened.get() >= RECOVERY
    }

    fn rest(&self) -> Duration {
        (FIRST_REST * 2u32.saturating_pow(self.streak.get().saturating_sub(1))).min(LONGEST_REST)
    }

    async fn open_and_serve(&self, wait: Wait, appliance: &Appliance) -> Result<(), Error> {
        let device = self.device;
        device.open(wait, DeviceConfig::default(), &Unattended).await?;
        REGISTRY.add(wait, device)?;
        let manager = self.manager.start(wait, device).await?;
        let card = device.capabilities()?;
        println!("found {} {}, firmware {}, {} ports", card.model, card.guid, card.firmware, card.port_count);
        self.opened.set(SystemClock.now());
        self.enter(appliance, State::Open(manager));
        let (chores, management) = (pin!(async { device.run(wait).await }), pin!(async { manager.run(wait).await }));
        with_tasks([chores, management], pin!(self.services.run(wait, appliance, manager))).await
    }

    fn enter(&self, appliance: &Appliance, state: State) {
        self.state.replace(state);
        appliance.changed.notify();
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("card ")?;
        self.guid().iter().try_for_each(|guid| write!(f, "{guid} "))?;
        write!(f, "at {}: ", self.address)?;
        match (&*self.state(), self.device.capabilities()) {
            (State::Open(_), Ok(card)) => {
                write!(f, "{}, firmware {}, {} failures", card.model, card.firmware, self.failures())
            }
            (State::Starting, _) => f.write_str("starting"),
            (State::Resting(error), _) => {
                write!(f, "failed, and will be reset in {} ms: {error}", self.rest().as_millis())
            }
            (State::Open(_) | State::Stopped, _) => f.write_str("stopped"),
        }
    }
}
