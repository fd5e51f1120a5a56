//! The machine's NVMe controllers, which are found by serial number, in whatever slot they are.

use core::array;
use core::cell::{Cell, OnceCell};

use bareib_kernel::Mask;
use bareib_kernel::pci::{self, Function};
use bareib_nvme::{ControllerConfig, ControllerStorage, Error, PCI_CLASS};
use bareib_storage_config::{Config, Medium};
use bareib_verbs::Wait;
use bareib_verbs::sync::Signal;
use embassy_futures::join::join_array;
use heapless::Vec;

use crate::disks::Absence;

/// With the cards, these stay within the functions that the kernel can claim.
const MAX_CONTROLLERS: usize = 24;

pub type Controller = bareib_nvme::Controller<Function>;

struct Bay {
    unopened: Cell<Option<Function>>,
    /// Set once it has started, or has failed to.
    controller: OnceCell<Option<&'static Controller>>,
}

pub struct Controllers {
    bays: Vec<Bay, MAX_CONTROLLERS>,
    settled: Signal<Mask>,
}

impl Controllers {
    /// Touches none unless the configuration names an NVMe disk.
    pub fn claim_all(wait: Wait, config: Config<'_>) -> Self {
        let is_wanted = config.disks().any(|disk| matches!(disk.medium, Medium::Nvme { .. }));
        let mut bays = Vec::new();
        for device in pci::devices(wait).filter(|device| is_wanted && device.class == PCI_CLASS) {
            let bay =
                device.claim().map(|function| Bay { unopened: Cell::new(Some(function)), controller: OnceCell::new() });
            if !bay.is_ok_and(|bay| bays.push(bay).is_ok()) {
                log::warn!("the appliance drives {MAX_CONTROLLERS} NVMe controllers, so {device} stays off");
            }
        }
        Self { bays, settled: Signal::new() }
    }

    /// Starts them all at once, and watches over each until it is shut down.
    pub async fn run(&self, wait: Wait) {
        static STORAGE: [ControllerStorage<Function>; MAX_CONTROLLERS] = [const { ControllerStorage::new() }; _];
        let run = async |index: usize| {
            let bay = self.bays.get(index)?;
            let function = bay.unopened.take()?;
            let address = function.address();
            let opened = STORAGE[index].open(wait, function, ControllerConfig::default()).await;
            let opened = opened.inspect_err(|error| log::error!("NVMe controller at {address}: {error}")).ok();
            bay.controller.get_or_init(|| opened);
            self.settled.notify();
            let identity = opened?.identity();
            log::info!(
                "found NVMe \"{}\" at {address}: {}, firmware {}",
                identity.serial,
                identity.model,
                identity.firmware
            );
            opened?.supervise(wait).await;
            Some(())
        };
        join_array(array::from_fn::<_, MAX_CONTROLLERS, _>(run)).await;
    }

    /// Waits until each has started or has failed to.
    pub async fn settle(&self, wait: Wait) {
        self.settled.until(wait, || self.bays.iter().all(|bay| bay.controller.get().is_some()).then_some(())).await;
    }

    pub fn find(&self, serial: &str) -> Result<&'static Controller, Absence> {
        let mut found = self.started().filter(|controller| controller.identity().serial == serial);
        match (found.next(), found.next()) {
            (Some(only), None) => Ok(only),
            (None, _) => Err(Absence::NoController),
            _ => Err(Absence::TwoControllers),
        }
    }

    /// Has each store its cache and stop. It tries all, and gives the first failure.
    pub async fn shut_down(&self, wait: Wait) -> Result<(), Error> {
        let mut outcome = Ok(());
        for controller in self.started() {
            outcome = outcome.and(controller.shut_down(wait).await);
        }
        outcome
    }

    fn started(&self) -> impl Iterator<Item = &'static Controller> {
        self.bays.iter().filter_map(|bay| *bay.controller.get()?)
    }
}
