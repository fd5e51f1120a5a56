//! The connection manager on real queue pairs.

mod channel;
mod devices;
mod direct;
mod echo;
mod field;
mod first_request;
mod paths;
mod protocol;
mod scale;
mod sending;
mod waiting;

use std::sync::{Arc, Mutex};

use bareib_cm::wire::Kind;
use bareib_cm::{Connect, Event, IdRef, Identifier, Listen, Offer};
use bareib_emu::Verdict;
use bareib_emu::inprocess::Sim;
use bareib_mad::wire::{Class, Mad, PathRecord};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{PKey, PortNumber, Qp, QpKind, QpRef, ServiceId, Wait};
pub use echo::{Client, Echo};
use embassy_futures::join::join;

use crate::fixture::{AMPLE, End, Hca, Node, PORT, Recorder, direct_path};

pub const SERVICE: ServiceId = ServiceId(0x1000);
/// Long enough for a message to arrive, and too short for a retry.
const MOMENT: Duration = Duration::from_millis(10);

/// What a direct identifier's handler is given.
type Told = Recorder<(IdRef<Hca>, u64, Event)>;

/// Takes apart a value that must match.
macro_rules! must {
    ($value:expr, $pattern:pat $(=> $result:expr)?) => {
        match $value {
            $pattern => { $($result)? }
            other => panic!("expected {}, not {other:?}", stringify!($pattern)),
        }
    };
}
use must;

/// The path between two ports, without asking an administrator.
pub fn path_between(from: &Node, near: PortNumber, to: &Node, far: PortNumber) -> PathRecord {
    direct_path(from.device.port(near).unwrap(), to.device.port(far).unwrap())
}

/// A connection to [`SERVICE`] between the first ports of two nodes.
pub fn call(from: &Node, to: &Node) -> Connect<'static> {
    Connect::new(SERVICE, path_between(from, PORT, to, PORT))
}

/// Sends a request from `end`, and lets it arrive.
async fn ask<'a>(wait: Wait, end: &'a End, connect: &Connect<'_>) -> (Identifier<Hca>, Qp<'a, Hca>) {
    let (qp, node) = (end.qp(wait, QpKind::Rc).await, end.node);
    let id = node.cm.channel().create(node.device.guid(), 0).unwrap().into_owner();
    id.connect(*qp, connect).unwrap();
    node.device.sleep(wait, MOMENT).await;
    (id, qp)
}

/// Connects `qp` of `from` to `peer` of `to`, with an identifier in each manager's own channel.
async fn establish(
    wait: Wait,
    (from, qp): (&Node, QpRef<Hca>),
    (to, peer): (&Node, QpRef<Hca>),
    connect: &Connect<'_>,
) -> [Identifier<Hca>; 2] {
    let listener = to.cm.listen(Listen::new(connect.service)).unwrap();
    let answer = async {
        let (passive, _) = listener.next_request(wait).await.unwrap();
        passive.accept_and_wait(wait, peer, &Offer::default()).await.unwrap();
        passive
    };
    let (active, passive) = join(from.cm.connect(wait, qp, connect), answer).await;
    [active.unwrap().0, passive]
}

/// Lets every retry and timewait run out, and tells how many identifiers each node then holds.
async fn left_over<const N: usize>(wait: Wait, nodes: [Node; N]) -> [usize; N] {
    nodes[0].device.sleep(wait, AMPLE).await;
    nodes.map(|node| node.cm.counters().identifiers)
}

/// The connection messages that cards have sent.
pub struct Tap(Arc<Mutex<Vec<(Mad, PKey)>>>);

impl Tap {
    /// Starts to listen. `verdict` decides on each message.
    fn new(sim: &Sim, mut verdict: impl FnMut(Kind) -> Verdict + Send + 'static) -> Self {
        let seen = Arc::<Mutex<Vec<_>>>::default();
        let tap = Self(seen.clone());
        sim.fabric(|fabric| {
            fabric.set_filter(move |_, packet| match packet.mad().filter(|mad| mad.class() == Class::CONNECTION) {
                Some(mad) => {
                    seen.lock().unwrap().push((mad, packet.bth().pkey()));
                    verdict(Kind(mad.attribute()))
                }
                None => Verdict::Pass,
            });
        });
        tap
    }

    /// Starts to listen, and does `verdict` to every message of one kind.
    pub fn doing(sim: &Sim, verdict: Verdict, to: Kind) -> Self {
        Self::new(sim, move |kind| if kind == to { verdict } else { Verdict::Pass })
    }

    fn passive(sim: &Sim) -> Self {
        Self::new(sim, |_| Verdict::Pass)
    }

    pub fn all(&self, kind: Kind) -> Vec<Mad> {
        self.0.lock().unwrap().iter().map(|(mad, _)| *mad).filter(|mad| mad.attribute() == kind.0).collect()
    }

    fn pkeys(&self) -> Vec<PKey> {
        self.0.lock().unwrap().iter().map(|(_, pkey)| *pkey).collect()
    }
}
