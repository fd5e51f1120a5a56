//! The stack, and the way to the peer.

use bareib_boot::{Card, Error, Stack, StackConfig};
use bareib_cm::wire::{Reason, Rep, ResolveStatus, SidrRep};
use bareib_cm::{Connect, Event, Failure, Identifier, Manager, Patience, Resolve};
use bareib_kernel::{SystemClock, argument};
use bareib_mad::wire::PathRecord;
use bareib_mad::{PathQuery, SubnetManager};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{Pd, PortNumber, QpRef, ServiceId, Wait};
use embassy_futures::select::{Either, select};

use crate::link_check::LinkCheck;

pub const PORT: PortNumber = PortNumber(1);
/// The pause between tries while the peer is not ready. The runner's deadline ends them.
const PAUSE: Duration = Duration::from_millis(250);
/// Four seconds a message, as Linux allows: a busy host can pause the peer for long.
const PATIENCE: Patience = Patience { response_time: 20, retries: 15 };

pub struct Node {
    pub wait: Wait,
    pub manager: &'static Manager<Card>,
    pub pd: Pd<Card>,
}

/// Runs `program`, which must succeed, and serves link checks meanwhile.
pub async fn with_node(wait: Wait, program: impl AsyncFnOnce(&Node) -> Result<(), Error>) {
    static STACK: Stack<1024, 256> = Stack::new();
    static LINK_CHECK: LinkCheck = LinkCheck::new();
    static SUBNET: SubnetManager<Card> = SubnetManager::new();
    let config = StackConfig { subnet_manager: argument("sm").map(|_| (&SUBNET, PORT)), ..StackConfig::default() };
    let outcome = STACK.run(wait, config, async |manager| {
        manager.device().set_description(wait, "bareib target").await?;
        let node = Node::new(wait, manager).await?;
        match select(LINK_CHECK.serve(wait, manager), program(&node)).await {
            Either::First(Err(error)) => Err(error),
            Either::Second(outcome) => outcome,
        }
    });
    outcome.await.unwrap_or_else(|error| panic!("{error}"));
}

impl Node {
    pub async fn new(wait: Wait, manager: &'static Manager<Card>) -> Result<Self, Error> {
        Ok(Self { wait, manager, pd: manager.device().create_pd(wait).await? })
    }

    /// The path to the peer, once the subnet has one.
    pub async fn path(&self) -> Result<PathRecord, Error> {
        let peer = argument("peer").and_then(|gid| gid.parse().ok()).ok_or("the command line needs peer=GID")?;
        self.manager.device().wait_for_port(self.wait, PORT, Duration::from_secs(3600)).await?;
        loop {
            match self.manager.agent().path(self.wait, PORT, &PathQuery::to(peer)).await {
                Err(bareib_mad::Error::NoPath(_) | bareib_mad::Error::TimedOut { .. }) => self.pause().await,
                outcome => return Ok(outcome?),
            }
        }
    }

    /// What to ask the peer for.
    pub async fn request(&self, service: ServiceId) -> Result<Connect<'static>, Error> {
        Ok(Connect { patience: PATIENCE, ..Connect::new(service, self.path().await?) })
    }

    /// Connects, once the peer listens.
    pub async fn connect(&self, qp: QpRef<Card>, request: &Connect<'_>) -> Result<(Identifier<Card>, Rep), Failure> {
        loop {
            match self.manager.connect(self.wait, qp, request).await {
                Err(Failure::Rejected(reject)) if reject.reason() == Reason::INVALID_SERVICE_ID => self.pause().await,
                outcome => return outcome,
            }
        }
    }

    /// Resolves `service`, once the peer listens.
    pub async fn resolve(&self, service: ServiceId, path: PathRecord) -> Result<SidrRep, Error> {
        loop {
            let id = self.manager.channel().create(self.manager.device().guid(), 0)?.into_owner();
            id.resolve(&Resolve { patience: PATIENCE, ..Resolve::new(service, path) })?;
            match id.next_event(self.wait).await? {
                Event::Resolved(reply) if reply.status() == ResolveStatus::UNSUPPORTED => self.pause().await,
                Event::Resolved(reply) => return Ok(reply),
                event => panic!("a SIDR REQ led to {event:?}"),
            }
        }
    }

    async fn pause(&self) {
        SystemClock.sleep(self.wait, PAUSE).await;
    }
}
