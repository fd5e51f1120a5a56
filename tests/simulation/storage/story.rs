//! One seed's run: rounds of mishaps under load, a proof that all is well, and the clearing up.

use bareib_emu::CardKind;
use bareib_emu::inprocess::Sim;
use bareib_storage::Protocol;
use bareib_verbs::Wait;
use bareib_verbs::time::{Clock, Duration, Instant};

use super::appliance::Appliance;
use super::mishaps::Mishap;
use super::plants::Plant;
use super::reference::WORKERS;
use super::worker::Duty;
use super::world::{Cast, World};
use super::{Chronicle, Reached};
use crate::tally::Tally;
use crate::weather::Weather;
use crate::{leak, lock};

/// Longer than two hung commands, and every time-out that follows from them.
pub const AMPLE: Duration = Duration::from_secs(200);

#[derive(Clone, Copy)]
pub struct Story<'a> {
    pub wait: Wait,
    pub sim: &'a Sim,
    pub world: &'static World,
}

/// Runs one seed, and panics if a check fails.
pub fn play(seed: u64, plant: Option<Plant>, narrates: bool) -> (Tally<Reached>, Instant) {
    let chronicle = leak(Chronicle::new(seed, plant, narrates));
    // The seeds take turns at the first mishap, so that a few reach every kind.
    let kinds = Mishap::kinds();
    let first = plant.and_then(Plant::mishap).unwrap_or(kinds[seed as usize % kinds.len()]);
    let ended = stage(seed, chronicle, pick_cast(chronicle, first), async |story| story.tell(first).await);
    chronicle.reach(Reached::Seed);
    (chronicle.tally(), ended)
}

/// Tells a story in a fresh simulation, and gives the time at its end.
pub fn stage(seed: u64, chronicle: &'static Chronicle, cast: Cast, tell: impl AsyncFnOnce(Story<'_>)) -> Instant {
    let sim = Sim::new(seed);
    sim.set_time_limit(10 * AMPLE);
    let world = World::new(&sim, chronicle, cast);
    sim.run(async |wait| tell(Story { wait, sim: &sim, world }).await);
    let ended = sim.now();
    #[expect(unsafe_code, reason = "targets and rebooted machines never give their memory back")]
    // SAFETY: only the world, which is leaked and ends here, leads to anything of the machines.
    unsafe {
        sim.discard()
    };
    ended
}

fn pick_cast(dice: &Chronicle, first: Reached) -> Cast {
    let perhaps = |odds, reached| dice.one_in(odds).then(|| dice.reach(reached)).is_some();
    let protocols: [_; WORKERS] = [Protocol::Srp, Protocol::Nvme, dice.pick(&[Protocol::Srp, Protocol::Nvme])];
    // A second port costs its share of every sweep, and one host that has one is enough.
    let two_ports = dice.below(WORKERS);
    let host = |index| (if index == two_ports { dice.pick(CardKind::ALL) } else { CardKind::Sinai }, protocols[index]);
    let loses_cache = matches!(first, Reached::DriveCrash | Reached::DriveHang | Reached::DriveSelfReset);
    Cast {
        cards: (0..2).map(|_| (dice.pick(CardKind::ALL), perhaps(4, Reached::NoSharedQueue))).collect(),
        cpus: 1 + usize::from(perhaps(2, Reached::TwoCpus)),
        uses_pin: perhaps(5, Reached::InterruptPin),
        reads_ahead: perhaps(10, Reached::ReadAhead),
        // Shorter than an initiator's patience, or longer.
        disk_time_out: Duration::from_secs(dice.pick(&[2, 15])),
        write_back: !perhaps(3, Reached::WriteThrough),
        has_flush_bursts: perhaps(if loses_cache { 1 } else { 8 }, Reached::FlushBurst),
        hosts: (0..WORKERS).map(host).collect(),
        has_resident_managers: perhaps(
            if first == Reached::ManagerTookOver { 1 } else { 40 },
            Reached::ResidentManagers,
        ),
    }
}

impl Story<'_> {
    async fn tell(self, first: Reached) {
        let world = self.world;
        Appliance::boot(world);
        let idle = self.rest().await;
        self.assign(Duty::Work);
        self.recover().await;
        self.single_mishap(first).await;
        for _ in 0..world.below(3) {
            if world.one_in(2) { self.storm().await } else { self.single_mishap(world.pick(&Mishap::kinds())).await }
        }
        self.prove().await;
        self.check_idle(&idle).await;
        self.stop().await;
    }

    /// One mishap on a sound fabric. Whatever it does not concern must not notice it.
    async fn single_mishap(self, kind: Reached) {
        let (mishap, before) = (Mishap::of_kind(self.world, kind), self.standing());
        self.hurry_and_then(mishap).await;
        self.check_isolation(mishap, before).await;
    }

    /// Mishaps that overlap each other and the recovery from each, in bad weather.
    async fn storm(self) {
        let (world, weather) = (self.world, Weather::pick(self.world));
        world.tell(format_args!("{weather:?}"));
        world.reach(Reached::Storm);
        *lock(world.weather) = weather;
        for _ in 0..2 + world.below(3) {
            self.hurry_and_then(Mishap::of_kind(world, world.pick(Mishap::BRIEF))).await;
            self.sleep(64 * world.moment()).await;
        }
        *lock(world.weather) = Weather::default();
        self.sleep(Duration::from_secs(1)).await;
        self.recover().await;
    }

    async fn hurry_and_then(self, mishap: Mishap) {
        self.hurry();
        self.sleep(self.world.moment() / 64).await;
        self.world.tell(format_args!("{:?}: {mishap:?}", self.sim.now()));
        self.inflict(mishap).await;
    }

    /// Has every worker start a batch.
    pub fn hurry(self) {
        self.world.workers.iter().for_each(|worker| worker.is_hurried.set(true));
        self.world.changed.notify();
    }

    pub fn assign(self, duty: Duty) {
        self.world.workers.iter().for_each(|worker| worker.duty.set(duty));
        self.world.changed.notify();
    }

    pub async fn sleep(self, time: Duration) {
        self.sim.sleep(self.wait, time).await;
    }

    /// Waits for at most `limit` until `complaint` has none.
    pub async fn insist(self, limit: Duration, mut complaint: impl FnMut() -> Option<String>) {
        let (deadline, mut pause) = (self.sim.now() + limit, Duration::from_millis(2));
        while let Some(complaint) = complaint() {
            assert!(self.sim.now() < deadline, "after {limit:?}, {complaint}");
            self.sleep(pause).await;
            pause = (4 * pause).min(Duration::from_millis(250));
        }
    }
}
