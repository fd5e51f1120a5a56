//! The checks on a run as a whole.

use bareib_emu::Objects;
use bareib_storage::{Protocol, Usage};
use bareib_verbs::PortState;
use bareib_verbs::platform::{PAGE_SIZE, Platform};
use bareib_verbs::time::Duration;

use super::Reached;
use super::appliance::Appliance;
use super::card::{Card, News};
use super::mishaps::Mishap;
use super::plants::{Plant, spoil};
use super::resources::RESPONSE_TIMEOUT;
use super::story::{AMPLE, Story};
use super::worker::{Duty, Score, Worker};
use super::world::Route;

/// One for each protocol.
const LISTENERS: usize = 2;
/// More than a queue pair waits for an acknowledgement.
const LAST_RETRY: Duration = Duration::from_millis(300);

/// All that the target's machine holds.
#[derive(Debug, PartialEq, Eq)]
pub struct Census {
    usage: Usage,
    /// For each card: what it holds, the objects of its device, and its first BAR.
    cards: Vec<(Objects, usize, [u32; 2])>,
    dma_bytes: usize,
}

/// Each worker's route and score.
pub type Standing = Vec<(Route, Score)>;

impl Story<'_> {
    fn appliance(self) -> &'static Appliance {
        self.world.appliance.get().expect("the appliance has started")
    }

    /// What keeps the appliance or the subnet from being whole, if anything does.
    fn damage(self) -> Option<String> {
        let Some(appliance) = self.world.appliance.get() else { return Some("the appliance has not started".into()) };
        let is_up =
            |card: &Card| card.ports().map(|port| port.state == PortState::ACTIVE).reduce(|a, b| a && b) == Some(true);
        let listens = |card: &Card| card.cm.get().is_some_and(|cm| cm.counters().identifiers >= LISTENERS);
        let down = self.world.cards().into_iter().find(|card| !is_up(card));
        if let Some(card) = down.or(appliance.cards.iter().copied().find(|card| !listens(card))) {
            return Some(format!("{} has not recovered", card.function.card()));
        }
        // Clients hear of a fault only after the reset, which leaves the card with no event queue.
        let is_stopped = |card| self.sim.fabric(|fabric| fabric.needs_reset(card) || fabric.objects(card).eqs == 0);
        if let Some(card) = appliance.cards.iter().map(|card| card.function.card()).find(|card| is_stopped(*card)) {
            return Some(format!("{card} has not been reset and started"));
        }
        (!appliance.has_sound_disk() || !appliance.ledger.is_empty())
            .then(|| format!("the disk is {}", appliance.controller.health()))
    }

    /// Complains of channels that belong to no worker's session.
    pub fn strays(self) -> Option<String> {
        let queues = |worker: &Worker| if worker.protocol == Protocol::Nvme { 2 } else { 1 };
        let wanted: u16 = self.world.workers.iter().filter(|worker| worker.duty.get() != Duty::Rest).map(queues).sum();
        let channels = self.appliance().target.usage().channels;
        (channels != wanted).then(|| format!("the target is left with {channels} channels, and not {wanted}"))
    }

    /// Waits until everything is whole, and every worker has a session that works.
    pub async fn recover(self) {
        self.world.drive.get().heal();
        loop {
            let needs_reboot =
                || self.world.appliance.get().is_some_and(|appliance| appliance.ledger.has_repeated_timeouts());
            self.insist(AMPLE, || self.damage().filter(|_| !needs_reboot())).await;
            if needs_reboot() {
                self.reboot(false);
                continue;
            }
            // A probe whose last try met a dead path has yet to end its session, which is not the next mishap's doing.
            self.sleep(LAST_RETRY).await;
            self.check_progress(&self.world.workers, AMPLE).await;
            if self.damage().is_none() && self.world.workers.iter().all(|worker| worker.route.get().is_some()) {
                return;
            }
        }
    }

    /// Checks that each worker gets through a batch that starts after now.
    pub async fn check_progress<'w>(self, workers: impl IntoIterator<Item = &'w Worker>, limit: Duration) {
        let workers: Vec<_> = workers.into_iter().collect();
        workers.iter().for_each(|worker| worker.is_hurried.set(true));
        self.world.changed.notify();
        let is_stuck = |worker: &&&Worker| worker.is_hurried.get() || worker.is_busy.get();
        let complaint = || workers.iter().find(is_stuck).map(|worker| format!("worker {} is not served", worker.index));
        self.insist(limit, complaint).await;
    }

    /// Also forgets what the cards' clients have been told so far.
    pub fn standing(self) -> Standing {
        self.appliance().cards.iter().for_each(|card| _ = card.take_news());
        self.world.workers.iter().map(|worker| (worker.route.get().unwrap(), worker.score.get())).collect()
    }

    /// Sees a mishap through, and checks that it has touched only what it concerns.
    pub async fn check_isolation(self, mishap: Mishap, before: Standing) {
        let world = self.world;
        let is_spared = |worker: &&Worker| mishap.spares(world, worker.index, before[worker.index].0);
        let spared: Vec<_> = world.workers.iter().filter(is_spared).collect();
        match mishap {
            Mishap::Card(index, _) => {
                let card = self.appliance().cards[index];
                self.insist(AMPLE, || card.cm.get().map(|_| format!("{mishap:?} has not been noticed"))).await;
                self.check_progress(spared.iter().copied(), RESPONSE_TIMEOUT).await;
            }
            // The writes that are to be slow are still to come.
            Mishap::SlowWrites(_, time) => self.sleep(time.min(2 * world.cast.disk_time_out)).await,
            _ => {}
        }
        self.recover().await;
        for worker in spared {
            assert_eq!(worker.score.get(), before[worker.index].1, "{mishap:?} has hurt worker {}", worker.index);
            world.reach(Reached::SparedWorker);
        }
        for (index, card) in self.appliance().cards.iter().enumerate() {
            let news = card.take_news();
            let is_right = match mishap {
                Mishap::Card(failed, _) if failed == index => {
                    matches!(news[..], [News::Fatal(_), News::Removed, News::Added])
                }
                Mishap::TargetPanic | Mishap::PowerCut => news == [News::Added],
                _ => news.is_empty(),
            };
            assert!(is_right, "after {mishap:?} the clients of card {index} have been told {news:?}");
        }
    }

    /// Has every worker read all its blocks, write and flush. Between them they use every card.
    pub async fn prove(self) {
        let (workers, cards, first) = (&self.world.workers, self.world.cast.cards.len(), self.world.below(2));
        workers.iter().for_each(|worker| worker.duty.set(Duty::Prove((first + worker.index) % cards)));
        self.world.changed.notify();
        let unproven = || workers.iter().find(|worker| worker.duty.get() != Duty::Work);
        self.insist(AMPLE, || unproven().map(|worker| format!("worker {} is not served", worker.index))).await;
    }

    /// Ends every session, waits until no channel or identifier is left of any, and counts the rest.
    pub async fn rest(self) -> Census {
        self.assign(Duty::Rest);
        let identifiers = || {
            let counts = self.appliance().cards.iter().filter_map(|card| Some(card.cm.get()?.counters().identifiers));
            counts
                .max()
                .filter(|count| *count != LISTENERS)
                .map(|count| format!("a card is left with {count} identifiers"))
        };
        self.insist(AMPLE, || self.damage().or_else(|| self.strays()).or_else(identifiers)).await;
        let (appliance, mut cards) = (self.appliance(), Vec::new());
        for Card { function, device, .. } in &appliance.cards {
            device.reap(self.wait).await;
            assert_eq!(device.counters().bad_completions, 0, "a completion matched no request");
            let bar = [0x10, 0x14].map(|offset| function.read_config(offset));
            cards.push((self.sim.fabric(|fabric| fabric.objects(function.card())), device.object_count(), bar));
        }
        Census { usage: appliance.target.usage(), cards, dma_bytes: self.world.machine().live_bytes() }
    }

    pub async fn check_idle(self, idle: &Census) {
        spoil(self.wait, self.world, self.appliance().cards[0]).await;
        assert_eq!(self.rest().await, *idle, "more or less is held than before the first login");
    }

    /// Stops the appliance, after which it holds only the tables that it started with.
    pub async fn stop(self) {
        let (appliance, machine) = (self.appliance(), self.world.machine());
        assert_eq!(appliance.target.stop(self.wait).await, Ok(()));
        assert_eq!(appliance.controller.shut_down(self.wait).await, Ok(()));
        self.insist(AMPLE, || (appliance.living.get() != 0).then(|| "a card has not stopped".into())).await;
        if self.world.has(Plant::MemoryAfterStop) {
            self.world.drive.get().allocate(self.wait, PAGE_SIZE, PAGE_SIZE).unwrap();
        }
        assert_eq!(machine.live_bytes(), appliance.lasting_bytes, "memory is left allocated");
        assert_eq!(appliance.target.usage(), Usage::default(), "buffers are left in use");
        for Card { function, device, .. } in &appliance.cards {
            let on_card = self.sim.fabric(|fabric| fabric.objects(function.card()));
            assert_eq!((on_card, device.object_count()), Default::default(), "objects are left of a closed card");
        }
    }
}
