//! A subnet manager and administrator for a cable or a few switches.
//!
//! A [`Sweeper`] and an [`Administrator`] own neither clock nor device. The first talks to a
//! [`Fabric`], and tells the second what it has found. [`SubnetManager`] binds both to a port.

mod administrator;
mod configure;
mod discover;
mod election;
mod forwarding;
mod manager;
mod topology;

pub use administrator::Administrator;
use bareib_verbs::{Guid, Lid, Mtu, PortNumber};
use election::Election;
use heapless::Vec;
pub use manager::{Standing, SubnetManager};
pub use topology::Topology;

use crate::DirectedRoute;
use crate::wire::{Mad, MadStatus, Method, PortInfo, SmInfo, Smp, SmpAttribute};

/// How many switches and adapter ports a subnet may have.
pub const MAX_NODES: usize = 64;
/// The longest trip across the subnet that is promised: 67 ms.
const PACKET_LIFE: u8 = 14;

/// What a sweep works through.
pub trait Fabric {
    /// The response to a directed-route request, or none if it does not come in good time.
    fn exchange(&mut self, request: &Mad) -> impl Future<Output = Option<Mad>>;

    /// Lends `work` the subnet's administrator, which goes on answering during a sweep.
    fn administrator<R>(&mut self, work: impl FnOnce(&mut Administrator) -> R) -> R;
}

/// Why a sweep left the subnet as it was, or set up only part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Setback {
    /// Its own port is down.
    #[error("its port has no link")]
    NoLink,
    /// A node was silent or refused a setting. The next sweep tries again.
    #[error("a node did not answer, or refused a setting")]
    Unsettled,
    /// The manager at the port with this GUID has the better claim.
    #[error("it stands by for the subnet manager at port {0}")]
    Standby(Guid),
    /// Another manager has set a management key, which hides it and the nodes.
    #[error("it stands by for a subnet manager whose M_Key it lacks")]
    Keyed,
    /// The subnet has more than [`MAX_NODES`] switches and adapter ports.
    #[error("the subnet has more than {MAX_NODES} switches and adapter ports, so it is left alone")]
    TooManyNodes,
    /// A node is more than [`DirectedRoute::MAX_HOPS`] hops away.
    #[error("the subnet is more than {hops} hops deep, so it is left alone", hops = DirectedRoute::MAX_HOPS)]
    TooDeep,
}

/// Why a request brought no attribute.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Miss {
    Silent,
    Refused,
}

impl From<Miss> for Setback {
    fn from(_: Miss) -> Self {
        Self::Unsettled
    }
}

/// One end of a link.
#[derive(Clone, Copy, PartialEq, Eq)]
struct End {
    route: DirectedRoute,
    port: PortNumber,
}

/// Runs a subnet of up to [`MAX_NODES`] switches and adapter ports.
#[derive(Default)]
pub struct Sweeper {
    topology: Topology,
    /// Every LID given out, so that a port gets its own back after a time away.
    lids: Vec<(Guid, Lid), MAX_NODES>,
    /// Links that are up but not active. Any that find no room here wait for the next sweep.
    waking: Vec<([End; 2], Mtu), MAX_NODES>,
    /// Whether the sweep in progress has had to leave something out.
    incomplete: bool,
    election: Election,
}

impl Sweeper {
    /// A manager that has not been started.
    pub const fn new() -> Self {
        let election = Election::new();
        Self { topology: Topology::new(), lids: Vec::new(), waking: Vec::new(), incomplete: false, election }
    }

    /// Makes it the manager at port `guid`, which has not looked at its subnet yet.
    pub fn start(&mut self, guid: Guid) {
        self.election.start(guid);
    }

    /// What it tells other subnet managers.
    pub fn info(&self) -> SmInfo {
        self.election.info
    }

    /// Explores the subnet, gives each port a LID, programs the switches and activates the links.
    ///
    /// A sweep that finds everything in order writes nothing.
    pub async fn sweep(&mut self, fabric: &mut impl Fabric) -> Result<&Topology, Setback> {
        self.election.open();
        let outcome = match self.discover(fabric).await {
            Ok(()) => self.election.decide(fabric, &self.topology.nodes[0].info, self.incomplete).await,
            Err(setback) => Err(setback),
        };
        self.election.close(outcome);
        if let Err(Setback::Standby(_) | Setback::Keyed) = outcome {
            // What the other manager gives out will be what counts.
            self.lids.clear();
            fabric.administrator(Administrator::resign);
        }
        outcome?;
        self.assign_lids();
        self.assign_prefix();
        // A port asks for paths as soon as it is active, and is reported only then.
        self.publish(fabric);
        self.configure(fabric).await;
        self.publish(fabric);
        if self.incomplete { Err(Setback::Unsettled) } else { Ok(&self.topology) }
    }

    fn publish(&self, fabric: &mut impl Fabric) {
        fabric.administrator(|administrator| administrator.adopt(&self.topology, self.info()));
    }
}

/// Reads an attribute, or with `value` writes it.
async fn access(
    fabric: &mut impl Fabric,
    route: DirectedRoute,
    attribute: SmpAttribute,
    modifier: u32,
    value: Option<&[u8; 64]>,
) -> Result<[u8; 64], Miss> {
    let method = if value.is_some() { Method::SET } else { Method::GET };
    let request = route.request(method, attribute, modifier, value.copied().unwrap_or([0; _]));
    let response = fabric.exchange(&request).await.ok_or(Miss::Silent)?;
    if response.status() == MadStatus::OK { Ok(Smp(response.0).data()) } else { Err(Miss::Refused) }
}

impl End {
    /// Reads the port's state, or with `value` writes it.
    async fn access(self, fabric: &mut impl Fabric, value: Option<&PortInfo>) -> Result<PortInfo, Miss> {
        let value = value.map(|info| &info.0);
        access(fabric, self.route, SmpAttribute::PORT_INFO, self.port.0.into(), value).await.map(PortInfo)
    }
}
