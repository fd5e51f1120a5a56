//! What can befall the appliance and its initiators.

use bareib_emu::inprocess::Drive;
use bareib_emu::{CommandFault, DriveFault, Endpoint};
use bareib_verbs::time::Duration;

use super::Reached;
use super::appliance::Appliance;
use super::plants::Plant;
use super::reference::{BYTES, Lun};
use super::story::{AMPLE, Story};
use super::world::{Route, World};
use crate::PORT;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CardFault {
    ErrorBuffer,
    HungCommand,
    EventOverflow,
    AllOnes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Card(usize, CardFault),
    /// So many writes each take this long.
    SlowWrites(usize, Duration),
    Disk(DriveFault),
    CableFlap(Endpoint),
    /// The subnet's master goes, and a cable is pulled meanwhile.
    ManagerLost(Endpoint),
    HostCrash(usize),
    /// The target reboots, and its disk keeps its cache.
    TargetPanic,
    PowerCut,
    /// The last host takes all that it can, and if it `stalls` takes no answer.
    Bully {
        stalls: bool,
    },
}

impl Mishap {
    /// The kinds that are inflicted at once, or nearly, each by what it reaches.
    pub const BRIEF: &[Reached] = {
        use Reached::*;
        &[
            ErrorBuffer,
            HungCommand,
            EventOverflow,
            AllOnes,
            SlowWrite,
            TimedOutRequest,
            BadBlock,
            DriveCrash,
            DriveHang,
            DriveSelfReset,
            CableFlap,
            HostCrash,
            TargetPanic,
            PowerCut,
        ]
    };
    const LASTING: &[Reached] =
        &[Reached::ManagerLost, Reached::ManagerTookOver, Reached::GreedyInitiator, Reached::StallingInitiator];

    pub fn kinds() -> Vec<Reached> {
        [Self::BRIEF, Self::LASTING].concat()
    }

    pub fn of_kind(world: &World, kind: Reached) -> Self {
        let (card, port) = (world.below(2), world.pick(&world.cables).0);
        match kind {
            Reached::ErrorBuffer => Self::Card(card, CardFault::ErrorBuffer),
            Reached::HungCommand => Self::Card(card, CardFault::HungCommand),
            Reached::EventOverflow => Self::Card(card, CardFault::EventOverflow),
            Reached::AllOnes => Self::Card(card, CardFault::AllOnes),
            Reached::SlowWrite => Self::SlowWrites(world.pick(&[1, 2]), Duration::from_secs(world.pick(&[1, 10, 100]))),
            // So many that some fall to writes that are being retried.
            Reached::TimedOutRequest => Self::SlowWrites(24, AMPLE),
            Reached::BadBlock => Self::Disk(DriveFault::BadBlock),
            Reached::DriveCrash => Self::Disk(DriveFault::Crash),
            Reached::DriveHang => Self::Disk(DriveFault::Hang),
            Reached::DriveSelfReset => Self::Disk(DriveFault::SelfReset),
            Reached::CableFlap => Self::CableFlap(port),
            Reached::HostCrash => Self::HostCrash(world.below(world.workers.len())),
            Reached::TargetPanic => Self::TargetPanic,
            Reached::PowerCut => Self::PowerCut,
            Reached::ManagerLost | Reached::ManagerTookOver => Self::ManagerLost(port),
            Reached::GreedyInitiator => Self::Bully { stalls: false },
            Reached::StallingInitiator => Self::Bully { stalls: true },
            _ => unreachable!("{kind:?} is no mishap"),
        }
    }

    /// Whether a worker with a session by this route must notice nothing.
    pub fn spares(self, world: &World, worker: usize, route: Route) -> bool {
        let near = world.hosts.borrow()[worker].card.function.card().port(route.host_port);
        let far = world.functions.borrow()[route.card].card().port(route.port);
        match self {
            Self::Card(card, _) => card != route.card,
            Self::CableFlap(port) | Self::ManagerLost(port) => port != near && port != far,
            Self::HostCrash(host) => host != worker,
            Self::Bully { .. } => worker + 1 != world.workers.len(),
            Self::SlowWrites(..) | Self::Disk(_) | Self::TargetPanic | Self::PowerCut => false,
        }
    }
}

impl Story<'_> {
    pub async fn inflict(self, mishap: Mishap) {
        let world = self.world;
        match mishap {
            Mishap::Card(card, fault) => self.fail_card(card, fault),
            Mishap::SlowWrites(count, time) => (0..count).for_each(|_| self.fail_disk(DriveFault::SlowWrite(time))),
            Mishap::Disk(fault) => self.fail_disk(fault),
            Mishap::CableFlap(port) => self.flap(port).await,
            Mishap::ManagerLost(port) => self.lose_manager(port).await,
            Mishap::HostCrash(index) => {
                world.reach(Reached::HostCrash);
                let function = world.hosts.borrow()[index].card.function.machine().reboot()[0];
                world.hosts.borrow_mut()[index] = world.boot_host(index, function);
                world.workers[index].route.set(None);
                world.reference.borrow_mut().write_off(index);
            }
            Mishap::TargetPanic | Mishap::PowerCut => self.reboot(mishap == Mishap::PowerCut),
            Mishap::Bully { stalls } => self.bully(stalls).await,
        }
    }

    fn fail_card(self, index: usize, fault: CardFault) {
        let (world, functions) = (self.world, self.world.functions.borrow());
        let (card, absence) = (functions[index].card(), world.pick(&[0, 0, 700, 4000]));
        self.sim.fabric(|fabric| match fault {
            CardFault::ErrorBuffer => fabric.fail_card(card),
            CardFault::HungCommand => fabric.fail_command_after(card, 0, CommandFault::Hang),
            CardFault::EventOverflow => fabric.overflow_events(card, world.below(2)),
            CardFault::AllOnes => fabric.drop_off_bus(card, Duration::from_millis(absence)),
        });
        if let (CardFault::HungCommand, Some(appliance)) = (fault, world.appliance.get()) {
            world.machine().spawn(async move |wait| _ = appliance.cards[index].device.query_port(wait, PORT).await);
        }
        if world.has(Plant::SecondCardFails) {
            self.sim.fabric(|fabric| fabric.fail_card(functions[1 - index].card()));
        }
    }

    fn fail_disk(self, fault: DriveFault) {
        let world = self.world;
        let (reached, loses_cache) = match fault {
            DriveFault::SlowWrite(_) => (Reached::SlowWrite, false),
            DriveFault::BadBlock => (Reached::BadBlock, false),
            DriveFault::Crash => (Reached::DriveCrash, true),
            DriveFault::Hang => (Reached::DriveHang, true),
            DriveFault::SelfReset => (Reached::DriveSelfReset, true),
            other => unreachable!("no mishap is {other:?}"),
        };
        // A disk that fails as the machine boots is never served.
        if loses_cache && world.appliance.get().is_none() {
            return;
        }
        world.drive.get().inject(fault);
        world.reach(reached);
        if loses_cache {
            world.reference.borrow_mut().lose_cache(Lun::Nvme);
        }
    }

    async fn flap(self, port: Endpoint) {
        let (world, cables) = (self.world, &self.world.cables);
        let (_, cable) = *cables.iter().find(|(end, _)| *end == port).unwrap();
        world.reach(Reached::CableFlap);
        self.sim.fabric(|fabric| fabric.unplug(cable));
        self.sleep(64 * world.moment()).await;
        self.sim.fabric(|fabric| fabric.replug(cable));
    }

    /// Where managers are resident, another must take over. Elsewhere there is none for a while.
    async fn lose_manager(self, port: Endpoint) {
        let (world, hosts) = (self.world, self.world.hosts.borrow().clone());
        let is_resident = world.cast.has_resident_managers;
        world.reach(Reached::ManagerLost);
        hosts.iter().for_each(|host| host.post.is_absent.set(!is_resident || host.post.is_master()));
        self.flap(port).await;
        self.sleep(Duration::from_secs(3)).await;
        if is_resident {
            let has_master = || hosts.iter().any(|host| host.post.is_master());
            self.insist(AMPLE, || (!has_master()).then(|| "no manager has taken over".into())).await;
            world.reach(Reached::ManagerTookOver);
            self.recover().await;
        }
        hosts.iter().for_each(|host| host.post.is_absent.set(false));
    }

    pub fn reboot(self, cuts_power: bool) {
        let (world, reference) = (self.world, &mut *self.world.reference.borrow_mut());
        let (functions, mut medium) = (world.machine().reboot(), world.drive.get().medium(std::mem::take));
        world.reach(if cuts_power { Reached::PowerCut } else { Reached::TargetPanic });
        reference.reboot();
        if cuts_power {
            medium.cut_power();
            reference.lose_cache(Lun::Nvme);
        }
        world.drive.set(Drive::new(functions[0], medium, BYTES as u64));
        world.functions.replace(functions);
        Appliance::boot(world);
    }
}
