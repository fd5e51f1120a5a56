//! The target's machine, from one boot to the next.

use std::cell::Cell;
use std::error::Error;

use bareib_emu::inprocess::Drive;
use bareib_nvme::{Controller, ControllerConfig, ControllerState, ControllerStorage};
use bareib_storage::block::{Disk, RamDisk};
use bareib_storage::nvmeof::Portal;
use bareib_storage::{Grant, Initiator, Limits, ServiceConfig, Target, TargetStorage, Unit};
use bareib_test_support::nvmeof::ADDRESS;
use bareib_verbs::{PortNumber, Wait};

use super::card::Card;
use super::ledger::Ledger;
use super::plants::Plant;
use super::reference::{BLOCK, BYTES, Lun};
use super::world::World;
use crate::{Hca, leak};

/// So small that one initiator could fill every table, if it were let.
pub const LIMITS: Limits =
    Limits { commands: 192, chunks: 4, channels: 14, channels_per_initiator: 7, depth: 16, ..Limits::MIN };

pub struct Appliance {
    pub target: &'static Target<Hca>,
    pub cards: Vec<&'static Card>,
    pub controller: &'static Controller<Drive>,
    pub ledger: &'static Ledger,
    /// The memory that it keeps for good.
    pub lasting_bytes: usize,
    /// How many of its cards have yet to end in order.
    pub living: Cell<usize>,
}

impl Appliance {
    /// Starts it in a task of its machine, and tries again until that succeeds.
    pub fn boot(world: &'static World) {
        world.appliance.set(None);
        let claim = |card: &_| Card::new(world.chronicle, *card, world.cast.uses_pin);
        let cards: Vec<_> = world.functions.borrow().iter().map(claim).collect();
        world.machine().spawn(async move |wait| {
            while let Err(error) = Self::start(wait, world, &cards).await {
                world.tell(format_args!("the appliance does not start: {error}"));
            }
        });
    }

    pub fn has_sound_disk(&self) -> bool {
        self.controller.health().state == ControllerState::Running && !self.controller.platform().needs_reset()
    }

    async fn start(wait: Wait, world: &'static World, cards: &[&'static Card]) -> Result<(), Box<dyn Error>> {
        let (drive, machine) = (world.drive.get(), world.machine());
        let mut limits = LIMITS;
        if world.has(Plant::NoLimit) {
            limits.channels_per_initiator = limits.channels;
        }
        let target = leak(TargetStorage::new()).start(wait, &drive, limits)?;
        let ram = leak(RamDisk::new(wait, &drive, BYTES)?);
        let options = ControllerConfig { timeout: world.cast.disk_time_out, ..ControllerConfig::default() };
        let controller = leak(ControllerStorage::new()).open(wait, drive, options).await?;
        machine.spawn(async move |wait| controller.supervise(wait).await);
        let ledger = leak(Ledger::new(world.chronicle, controller, options.timeout));
        let rule = target.edit(|catalog| catalog.add_rule())?;
        for (lun, disk) in [(Lun::Ram, ram as &dyn Disk), (Lun::Nvme, ledger)] {
            let name = format!("{lun:?}").as_str().try_into().unwrap();
            let disk = if world.cast.write_back { target.add_write_back_disk(disk) } else { target.add_disk(disk) }?;
            let (blocks, block_size) = ((BYTES / BLOCK) as u64, BLOCK as u32);
            let unit = Unit { block_size, ..Unit::new(name, disk, blocks, [1 + lun as u8; _]) };
            target.edit(|catalog| {
                let unit = catalog.add_unit(unit)?;
                catalog.map(rule, lun as u8, Grant::new(unit))
            })?;
        }
        target.edit(|catalog| catalog.admit(rule, Initiator::Anyone))?;

        let this = leak(Self {
            target,
            living: Cell::new(cards.len()),
            cards: cards.to_vec(),
            controller,
            ledger,
            lasting_bytes: machine.live_bytes(),
        });
        for card in &this.cards {
            machine.spawn(async move |wait| {
                card.live(wait, async |cm| Ok(target.serve(wait, cm, &service()).await?)).await;
                this.living.update(|living| living - 1);
            });
        }
        world.appliance.set(Some(this));
        Ok(())
    }
}

fn service() -> ServiceConfig {
    let mut service = ServiceConfig { shared_receives: LIMITS.commands / 2, ..ServiceConfig::default() };
    service.nvme.portals.extend([1, 2].map(|port| Portal::new(PortNumber(port), ADDRESS)));
    service
}
