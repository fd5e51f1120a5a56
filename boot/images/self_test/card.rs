//! The order of the steps on one card.
//!
//! Traffic runs first with the links kept down, so that none of it can leave the card. The card is then reset, and
//! its ports join whatever they are cabled to, as those of any host do.

use core::pin::pin;

use bareib_boot::Card;
use bareib_kernel::{SystemClock, argument, pci, println, with_tasks};
use bareib_mad::AgentStorage;
use bareib_verbs::platform::Platform;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::wire::{Mad, MadStatus, Method, PortInfo, Smp, SmpAttribute};
use bareib_verbs::{Delivery, Device, DeviceConfig, DeviceStorage, Error, Lid, PortNumber, PortState, Status};
use bareib_verbs::{Unattended, Wait};

use crate::findings::{Findings, Place, Step};
use crate::problem::Problem;
use crate::traffic::Verb;

pub const MAX_CARDS: usize = 8;
/// More than an event queue has entries, so that it goes round.
const COMMANDS: usize = 600;
const REVISION: u16 = 0x08;
const SUBSYSTEM: u16 = 0x2c;

static DEVICES: [DeviceStorage<Card, 16, 4, 2, 8, 4>; MAX_CARDS] = [const { DeviceStorage::new() }; _];
static AGENTS: [AgentStorage<Card>; MAX_CARDS] = [const { AgentStorage::new() }; _];

pub struct Tester<'a> {
    wait: Wait,
    device: &'static Device<Card>,
    findings: &'a mut Findings,
    /// The best way for events to come that has worked.
    delivery: Option<&'static Delivery>,
}

impl Tester<'_> {
    /// Tests the card that is `index`th in the machine, and leaves it closed.
    pub async fn test(wait: Wait, index: usize, found: pci::Device, link_time: Duration) -> Findings {
        let mut findings = Findings::new(found);
        match claim(index, &mut findings) {
            Ok(device) => {
                let mut tester = Tester { wait, device, findings: &mut findings, delivery: None };
                let chores = pin!(async { device.run(wait).await });
                with_tasks([chores], pin!(tester.run(&AGENTS[index], link_time))).await;
            }
            Err(problem) => findings.record(Step::BringUp, None, Err(problem)),
        }
        findings
    }

    async fn run(&mut self, agent: &'static AgentStorage<Card>, link_time: Duration) {
        for delivery in Delivery::ALL.iter().rev() {
            let result = self.commands(delivery).await;
            self.findings.record(Step::Events(*delivery), None, result);
        }
        if let Some(card) = self.findings.capabilities.filter(|_| self.delivery.is_some()) {
            for port in card.ports() {
                self.traffic(Place { port, active: false }).await;
            }
            let result = self.links(agent, link_time).await;
            self.findings.record(Step::Links, None, result);
        }
        self.device.close(self.wait).await;
        self.findings.counters = self.device.counters();
    }

    /// Closes the card if it is open, resets it and brings it up.
    async fn restart(&self, delivery: &'static Delivery) -> Result<(), Error> {
        let delivery = core::slice::from_ref(delivery);
        let config = DeviceConfig { delivery, mapped_bytes: 16 << 20, ..DeviceConfig::default() };
        self.device.close(self.wait).await;
        self.device.open(self.wait, config, &Unattended).await
    }

    async fn restart_as_before(&self) -> Result<(), Error> {
        self.restart(self.delivery.ok_or(Error::Closed)?).await
    }

    /// Brings the card up, and runs commands whose results come by `delivery`.
    async fn commands(&mut self, delivery: &'static Delivery) -> Result<(), Problem> {
        if *delivery == Delivery::Pin && argument("no_pin").is_some() {
            return Err(Problem::NotRun("the command line has no_pin"));
        }
        let opened = self.restart(delivery).await.map_err(Problem::from);
        // An interrupt that cannot be routed, or is missed, is no fault of bring-up.
        let is_late = |problem: &Problem| !problem.is_failure() || *problem == Error::NoInterrupt(*delivery).into();
        if let Err(problem) = opened
            && !is_late(&problem)
        {
            self.findings.record(Step::BringUp, None, opened);
            return Err(Problem::NotRun("the card did not come up"));
        }
        self.findings.record(Step::BringUp, None, Ok(()));
        opened?;
        let (card, before) = (self.device.capabilities()?, self.device.counters().interrupts);
        self.findings.capabilities = Some(card);
        for port in (0..COMMANDS).flat_map(|_| card.ports()).take(COMMANDS) {
            self.look_at(port).await?;
        }
        if *delivery != Delivery::Polling && self.device.counters().interrupts == before {
            return Err(Problem::Wrong("the commands finished, but no interrupt came"));
        }
        self.delivery = Some(delivery);
        Ok(())
    }

    async fn look_at(&mut self, port: PortNumber) -> Result<PortState, Error> {
        let attributes = self.device.query_port(self.wait, port).await?;
        self.findings.port(port).attributes = Some(attributes);
        Ok(attributes.state)
    }

    async fn traffic(&mut self, place: Place) {
        let mut ready = self.prepare(place).await;
        for verb in Verb::ALL {
            if ready.is_ok() && self.device.fault().is_some() {
                ready = self.prepare(place).await;
            }
            let mut result = match ready {
                Ok(()) => self.verb(verb, place).await,
                unready => unready,
            };
            // Nothing obliges a card to loop back on a port that is down.
            let is_silence = |problem| match problem {
                Problem::Request(failure) => failure.status == Status::RetryExceeded,
                problem => matches!(problem, Problem::Missing(_)),
            };
            if let (Verb::Send, false, Err(problem)) = (verb, place.active, result)
                && is_silence(problem)
            {
                println!("  on port {}, {problem}", place.port);
                (ready, result) = (Err(Problem::NoLoopback), Err(Problem::NoLoopback));
            }
            self.findings.record(Step::Traffic(verb), Some(place), result);
        }
    }

    /// Runs a verb and destroys what it made. If the card has been stopped meanwhile, that is the cause.
    async fn verb(&self, verb: Verb, place: Place) -> Result<(), Problem> {
        let result = verb.run(self.wait, self.device, place).await;
        self.device.reap(self.wait).await;
        self.device.fault().map_or(result, |fault| Err(Error::DeviceFailed(fault).into()))
    }

    /// Readies a port for traffic. One that is down gets a LID from the firmware, in place of a subnet manager.
    async fn prepare(&mut self, Place { port, active }: Place) -> Result<(), Problem> {
        if self.device.fault().is_some() && active {
            return Err(Problem::NotRun("the card was stopped in an earlier step"));
        } else if active {
            return Ok(());
        }
        if self.device.fault().is_some() || self.device.delivery().ok() != self.delivery.copied() {
            self.restart_as_before().await?;
        }
        if self.look_at(port).await? != PortState::DOWN {
            return Err(Problem::NotRun("the firmware keeps the link up, so only a subnet manager may give a LID"));
        }
        let ask = async |method, data| {
            let request = Smp(Mad::smp(method, SmpAttribute::PORT_INFO, port.0.into()).0).with_data(data);
            let answer = self.device.process_mad(self.wait, port, &Mad(request.0), None).await?;
            match answer.status() {
                MadStatus::OK => Ok(PortInfo(Smp(answer.0).data())),
                status => Err(Problem::NoLid(status)),
            }
        };
        let lid = Lid(port.0.into());
        let wanted = ask(Method::GET, [0; _]).await?.unchanging().with_lid(lid).with_sm_lid(lid);
        ask(Method::SET, wanted.0).await.map(drop)
    }

    /// Lets the links come up, and repeats the traffic on each port that a subnet manager activates in time.
    async fn links(&mut self, agent: &'static AgentStorage<Card>, link_time: Duration) -> Result<(), Problem> {
        if link_time.is_zero() {
            return Err(Problem::NotRun("link_seconds is 0"));
        }
        // The reset takes away the LIDs that the ports were given.
        self.restart_as_before().await?;
        let (wait, device) = (self.wait, self.device);
        let agent = agent.start(wait, device).await?;
        println!("  waiting up to {link_time:?} for links and a subnet manager");
        let deadline = SystemClock.now() + link_time;
        let ports = async {
            for port in device.capabilities()?.ports() {
                match device.wait_for_port(wait, port, deadline - SystemClock.now()).await {
                    Ok(_) => self.traffic(Place { port, active: true }).await,
                    Err(lack @ (Error::NoLink(_) | Error::NoSubnetManager(_))) => println!("  {lack}"),
                    Err(error) => return Err(error),
                }
                self.look_at(port).await?;
            }
            Ok(())
        };
        Ok(with_tasks([pin!(async { agent.run(wait).await })], pin!(ports)).await?)
    }
}

/// Takes the card, and notes what its configuration space says.
fn claim(index: usize, findings: &mut Findings) -> Result<&'static Device<Card>, Problem> {
    let function = findings.pci.claim()?;
    let subsystem = function.read_config(SUBSYSTEM);
    findings.revision = function.read_config(REVISION) as u8;
    findings.subsystem = (subsystem as u16, (subsystem >> 16) as u16);
    findings.bars = core::array::from_fn(|bar| function.bar_range(bar as u8));
    Ok(DEVICES[index].claim(function)?)
}
