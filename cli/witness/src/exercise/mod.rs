//! Makes our driver use all that it can of a card, in this process.
//!
//! The in-process tests fail if they make the driver use anything that this does not.

mod management;
mod queues;
#[path = "../../../peer/requests.rs"]
mod requests;
mod traffic;

use std::thread;

use anyhow::{Context, Result, anyhow};
use bareib_emu::CardKind;
use bareib_emu::inprocess::{Function, Sim};
use bareib_emu::usage::{Recorder, Usage};
use bareib_hca::{Adapter, Either};
use bareib_mad::{AgentStorage, SubnetManager};
use bareib_mlx4::ConnectX;
use bareib_mthca::InfiniHost;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{Delivery, Device, DeviceConfig, DeviceStorage, Guid, PortNumber, Unattended, Wait};

use self::queues::Bench;

type Hca = Adapter<Function, Either<InfiniHost, ConnectX>>;

const SWITCH: Guid = Guid(0x0002_c902_0000_0001);
/// In virtual time.
const PATIENCE: Duration = Duration::from_secs(60);
const IDLE_TIME: Duration = Duration::from_secs(6);
/// This crate is not optimised, so its futures are large.
const STACK_SIZE: usize = 64 << 20;

/// Records our driver on a card of that model. A violation or a failed request is an error.
pub fn exercise(card: CardKind) -> Result<Usage> {
    let thread = thread::Builder::new().stack_size(STACK_SIZE).spawn(move || {
        let recorder = Recorder::default();
        for delivery in Delivery::ALL.chunks(1) {
            run(card, delivery, &recorder).with_context(|| format!("with events by {:?}", delivery[0]))?;
        }
        anyhow::Ok(recorder.usage(card))
    })?;
    let outcome = thread.join().unwrap_or_else(|_| Err(anyhow!("it panicked")));
    outcome.with_context(|| format!("bareib's driver failed its exercise on {card}"))
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// From opening the card to closing it, with every port on one switch.
fn run(card: CardKind, delivery: &'static [Delivery], recorder: &Recorder) -> Result<()> {
    let sim = Sim::new(1);
    let function = sim.add_machine().with_cpus(2).add_card(card);
    sim.fabric(|fabric| {
        fabric.record_usage(recorder);
        let switch = fabric.add_switch(SWITCH, 8);
        (1..=card.ports())
            .try_for_each(|port| fabric.add_cable(function.card().port(port), switch.port(port)).map(drop))
    })?;
    let device = leak(DeviceStorage::<Hca>::new()).claim(function)?;
    sim.try_run(async |wait| {
        device.open(wait, DeviceConfig { delivery, ..DeviceConfig::default() }, &Unattended).await?;
        sim.spawn(async move |wait| device.run(wait).await);
        let agent = leak(AgentStorage::<Hca>::new()).start(wait, device).await?;
        sim.spawn(async move |wait| agent.run(wait).await);
        let subnet: &SubnetManager<Hca> = leak(SubnetManager::new());
        // If it does not start, the ports stay down, which is reported.
        sim.spawn(async move |wait| _ = subnet.run(wait, agent, PortNumber(1)).await);
        for port in device.capabilities()?.ports() {
            device.wait_for_port(wait, port, PATIENCE).await?;
        }
        management::use_ports(wait, agent).await?;
        // The queues do not depend on how events come.
        if delivery == [Delivery::Message] {
            use_queues(wait, device).await?;
        }
        // Long enough for the driver to look at the error buffer.
        sim.sleep(wait, IDLE_TIME).await;
        device.close(wait).await;
        Ok(())
    })?
}

async fn use_queues(wait: Wait, device: &'static Device<Hca>) -> Result<()> {
    let bench = Bench::new(wait, device).await?;
    bench.tours(wait).await?;
    bench.groups_and_regions(wait).await?;
    for transport in requests::TRANSPORTS {
        for shared in [false, true] {
            bench.forms(wait, transport, shared).await.with_context(|| format!("in the traffic of {transport:?}"))?;
        }
    }
    bench.fast_registration(wait).await
}
