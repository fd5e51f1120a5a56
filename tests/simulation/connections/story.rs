//! One seed's run: rounds of calls in bad weather, a call in good weather, and the clearing up.

use std::hash::Hasher;
use std::rc::Rc;
use std::sync::Mutex;

use bareib_emu::CardKind;
use bareib_emu::inprocess::{Function, Sim};
use bareib_mad::PathQuery;
use bareib_mad::wire::{Mad, MadStatus, Method, PathRecord, PortInfo, Smp, SmpAttribute};
use bareib_test_support::build_path;
use bareib_verbs::time::{Clock, Duration, Instant};
use bareib_verbs::{Gid, Lid, Mtu, PortState, ServiceId, Wait};

use super::Reached;
use super::audit::Audit;
use super::end::Style;
use super::node::{Node, Service};
use super::plants::{self, Plant};
use super::run::{Run, Stage};
use super::tap::Tap;
use super::{calls, link, listeners};
use crate::chronicle::Chronicle;
use crate::lock;
use crate::tally::Tally;
use crate::weather::Weather;
use crate::{PORT, leak};

/// A service that nobody listens for.
const UNHEARD: ServiceId = ServiceId(0x2000);

/// What two runs of one seed must have in common.
#[derive(Debug, PartialEq, Eq)]
pub struct Summary {
    pub tally: Tally<Reached>,
    digest: u64,
    ended: Instant,
}

/// Runs one seed, and panics if a check fails.
pub fn play(seed: u64, plant: Option<Plant>, narrates: bool) -> Summary {
    let sim = Sim::new(seed);
    let run = leak(Run::new(Chronicle::new(seed, plant, narrates)));
    let tap = leak(Tap { run, seen: Mutex::default() });
    let functions = [(); 2].map(|()| sim.add_card(run.pick(CardKind::ALL)));
    // A sweep costs as much as the rest of a run, so most runs have a bare cable and set their own ports.
    let managed = run.whim(12);
    if managed {
        sim.add_switch(functions);
        run.reach(Reached::ManagedSubnet);
    } else {
        sim.fabric(|fabric| fabric.add_cable(functions[0].card().port(PORT.0), functions[1].card().port(PORT.0)))
            .unwrap();
    }
    sim.fabric(|fabric| fabric.set_filter(|from, packet| tap.judge(from, packet)));
    sim.run(async |wait| Story::begin(wait, &sim, tap, functions, managed).await.tell().await);
    run.reach(Reached::Seed);
    Summary { tally: run.tally(), digest: lock(&tap.seen).digest.finish(), ended: sim.now() }
}

struct Story<'a> {
    wait: Wait,
    sim: &'a Sim,
    run: &'static Run,
    tap: &'static Tap,
    managed: bool,
    nodes: [Node; 2],
    services: Vec<Rc<Service>>,
}

impl<'a> Story<'a> {
    async fn begin(wait: Wait, sim: &'a Sim, tap: &'static Tap, functions: [Function; 2], managed: bool) -> Self {
        let run = tap.run;
        let nodes = [
            Node::boot(wait, sim, run, 0, functions[0], managed).await,
            Node::boot(wait, sim, run, 1, functions[1], false).await,
        ];
        let mut story = Self { wait, sim, run, tap, managed, nodes, services: Vec::new() };
        story.activate_ports().await;
        for index in 0..2 {
            let service = story.open_for_business(index).await;
            story.services.push(service);
        }
        story
    }

    async fn tell(mut self) {
        for _ in 0..=self.run.below(2) {
            self.round().await;
        }
        self.close().await;
        self.probe().await;
        self.close().await;
        plants::spoil(self.wait, self.sim, self.run, &self.nodes[0]).await;
        let (audit, services) = (self.audit(), self.services.iter());
        audit.check_establishment();
        for service in services {
            audit.check_buffers(service).await;
        }
        self.services.clear();
        self.audit().check_nothing_is_left().await;
    }

    fn audit(&self) -> Audit<'_> {
        Audit { wait: self.wait, sim: self.sim, tap: self.tap, nodes: &self.nodes }
    }

    async fn round(&mut self) {
        let Self { wait, sim, run, tap, .. } = *self;
        let weather = Weather::pick(run);
        tap.set(weather);
        for _ in 0..2 + run.below(5) {
            let wanted = if run.whim(16) { UNHEARD } else { run.pick(&Style::ALL).service() };
            calls::dial(self.services[run.below(2)].clone(), run.pick(&Style::ALL), wanted);
        }
        if run.whim(4) {
            sim.sleep(wait, run.moment()).await;
            run.reach(Reached::Blackout);
            tap.set(Weather::BLACKOUT);
            sim.sleep(wait, 8 * run.moment()).await;
            tap.set(weather);
        }
        if run.whim(4) {
            sim.sleep(wait, run.moment()).await;
            let index = run.below(2);
            self.nodes[index].lose_device(wait, sim).await;
            self.activate_ports().await;
            self.services[index] = self.open_for_business(index).await;
            tap.set(weather);
            calls::dial(self.services[run.below(2)].clone(), run.pick(&Style::ALL), run.pick(&Style::ALL).service());
        }
        self.audit().settle().await;
        self.audit().check_agreement();
    }

    /// Has every end give up.
    async fn close(&self) {
        self.run.record().stage = Stage::Closing;
        self.run.ends().iter().for_each(|end| end.changed.notify());
        self.audit().settle().await;
    }

    /// Whatever has happened, a call on a sound fabric must now get through.
    async fn probe(&self) {
        let Self { run, services, .. } = self;
        run.record().stage = Stage::Probe;
        self.tap.set(if run.has(Plant::EndlessBlackout) { Weather::BLACKOUT } else { Weather::default() });
        let (caller, style) = (run.below(2), run.pick(&Style::ALL));
        listeners::listen(services[1 - caller].clone(), style);
        self.sim.sleep(self.wait, Duration::from_millis(1)).await;
        let end = calls::dial(services[caller].clone(), run.pick(&Style::ALL), style.service());
        self.audit().settle().await;
        self.audit().check_agreement();
        let partner = end.facts().partner;
        let got_all =
            partner.is_some_and(|partner| [end, partner].iter().all(|end| end.facts().expected == link::MESSAGES));
        assert!(got_all, "{end:?} did not get through on a sound fabric");
    }

    async fn open_for_business(&self, index: usize) -> Rc<Service> {
        let service = self.nodes[index].serve(self.wait, self.path_from(index).await).await;
        Style::ALL.into_iter().for_each(|style| listeners::listen(service.clone(), style));
        service
    }

    /// Waits for the subnet manager to get through the weather, or else does its job.
    async fn activate_ports(&self) {
        let wait = self.wait;
        if self.managed {
            let mut weather = Weather::pick(self.run);
            weather.hits_subnet_management = true;
            self.tap.set(weather);
            self.sim.sleep(wait, Duration::from_millis(500)).await;
            self.tap.set(Weather::default());
            // A sweep that began in that weather may yet take routes away, until the next has ended.
            self.sim.sleep(wait, Duration::from_secs(3)).await;
            return;
        }
        for state in [PortState::ARMED, PortState::ACTIVE] {
            for node in &self.nodes {
                let info = PortInfo::new().with_gid_prefix(Gid::DEFAULT_PREFIX).with_lid(Lid(1 + node.index as u16));
                let set = Smp(Mad::smp(Method::SET, SmpAttribute::PORT_INFO, PORT.0.into()).0);
                let set = Mad(set.with_data(info.with_state(state).0).0);
                assert_eq!(node.device.process_mad(wait, PORT, &set, None).await.unwrap().status(), MadStatus::OK);
            }
        }
    }

    async fn path_from(&self, index: usize) -> PathRecord {
        let [near, far] = [index, 1 - index].map(|index| self.nodes[index].device.port(PORT).unwrap());
        if self.managed {
            return self.nodes[index].cm.agent().path(self.wait, PORT, &PathQuery::to(far.gid())).await.unwrap();
        }
        build_path(near, far).with_mtu(Mtu::BYTES_256)
    }
}
