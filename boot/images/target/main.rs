//! The storage appliance. It serves what the configuration in its boot module says, on every card of the machine.
#![no_std]
#![no_main]

mod cards;
mod console;
mod controllers;
mod disks;
mod link_check;
mod services;
mod store;

use core::array;
use core::cell::OnceCell;
use core::pin::pin;

use bareib_boot::Error;
use bareib_kernel::{Mask, OnPanic, argument, module, println, set_on_panic, with_tasks};
use bareib_storage_config::limits::MAX_CARDS;
use bareib_storage_config::{Config, Settings};
use bareib_verbs::Wait;
use bareib_verbs::sync::Signal;
use cards::Slot;
use controllers::Controllers;
use embassy_futures::join::join_array;
use embassy_futures::select::{Either, select};
use heapless::Vec;
use store::Store;

bareib_boot::entry!(main);

/// What the tasks share.
struct Appliance {
    config: Config<'static>,
    settings: Settings<&'static str>,
    slots: Vec<Slot, MAX_CARDS>,
    controllers: Controllers,
    /// Set once it holds all LUNs, so that no initiator takes a late one for a lost one.
    store: OnceCell<Store>,
    /// The store has been set, or a card has another state.
    changed: Signal<Mask>,
}

async fn main(wait: Wait) -> Result<(), Error> {
    let config = module().map(Config::parse).transpose()?.unwrap_or_default();
    let mut settings = config.settings();
    match argument("sm") {
        None => {}
        Some("builtin") => settings.subnet_manager = true,
        Some(_) => return Err("the only value of sm= is builtin".into()),
    }
    // The largest blocks are taken first, before the cards have cut up the free memory.
    let store = Store::new(wait, config, &bareib_boot::first_card(wait)?)?;
    let (slots, controllers) = (cards::claim_all(wait)?, Controllers::claim_all(wait, config));
    let appliance = Appliance { config, settings, slots, controllers, store: OnceCell::new(), changed: Signal::new() };
    cards::REGISTRY.register(wait, store.target)?;
    // What has failed before this would fail in the same way after a reboot.
    if settings.reboots && argument("on_panic").is_none() {
        set_on_panic(OnPanic::Reboot { seconds: settings.reboot_delay });
    }

    let cards = pin!(async {
        let run = async |index: usize| {
            if let Some(slot) = appliance.slots.get(index) {
                slot.run(wait, &appliance).await;
            }
        };
        join_array(array::from_fn::<_, MAX_CARDS, _>(run)).await;
    });
    let life = pin!(async {
        match select(appliance.last_failure(wait), appliance.serve(wait, store)).await {
            Either::First(failure) => {
                log::error!("no card is left, so the appliance stops");
                // Its disks' caches hold acknowledged writes.
                if let Err(error) = appliance.controllers.shut_down(wait).await {
                    log::error!("a disk did not shut down: {error}");
                }
                Err(failure)
            }
            Either::Second(outcome) => outcome,
        }
    });
    with_tasks([cards, pin!(appliance.controllers.run(wait))], life).await
}

impl Appliance {
    /// Fills the store, and then obeys the console until that asks for a shutdown.
    async fn serve(&self, wait: Wait, mut store: Store) -> Result<(), Error> {
        self.until(wait, || self.slots.iter().any(Slot::is_open)).await;
        if module().is_none() {
            log::warn!("no configuration came with the image, so every initiator is refused");
        }
        self.controllers.settle(wait).await;
        store.fill(&self.controllers)?;
        let store = self.store.get_or_init(|| store);
        self.changed.notify();
        println!("bareib {} has started; type help for its commands", self.settings.name);

        console::run(wait, self, store).await;
        // Whoever asked for a shutdown wants no reboot, however it goes.
        set_on_panic(OnPanic::Halt);
        let flushed = store.target.stop(wait).await;
        let stored = self.controllers.shut_down(wait).await;
        self.until(wait, || !self.slots.iter().any(Slot::is_open)).await;
        flushed?;
        stored?;
        println!("ok");
        Ok(())
    }

    /// Waits until every card is lost, and gives the reason of one.
    async fn last_failure(&self, wait: Wait) -> Error {
        let all_lost = || self.slots.iter().all(Slot::is_lost);
        self.changed.until(wait, || all_lost().then(|| self.slots.iter().find_map(Slot::take_failure))?).await
    }

    async fn until(&self, wait: Wait, condition: impl Fn() -> bool) {
        self.changed.until(wait, || condition().then_some(())).await;
    }
}
