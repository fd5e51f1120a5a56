//! The checks on a run as a whole.

use bareib_cm::State;
use bareib_emu::Objects;
use bareib_emu::inprocess::Sim;
use bareib_verbs::Wait;
use bareib_verbs::time::{Clock, Duration};

use super::Reached;
use super::end::End;
use super::node::{BUFFERS, Node, Service};
use super::tap::Tap;
use crate::lock;
use crate::weather::LONGEST_DELAY;

/// Far longer than all the time-outs of a round together.
const PATIENCE: Duration = Duration::from_secs(60);
/// Longer than any packet is held back, so that a pause with none sent ends with none in flight.
const PAUSE: Duration = LONGEST_DELAY.saturating_mul(3);

pub struct Audit<'a> {
    pub wait: Wait,
    pub sim: &'a Sim,
    pub tap: &'a Tap,
    pub nodes: &'a [Node; 2],
}

/// The state of an end whose task still runs, if it has an identifier.
fn state(end: &End) -> Option<State> {
    let finished = end.facts().finished;
    let id = end.facts().id.filter(|_| !finished)?;
    id.state().ok()
}

impl Audit<'_> {
    /// Waits until each end is listening, connected or gone, and the managers hold nothing else.
    pub async fn settle(&self) {
        let deadline = self.sim.now() + PATIENCE;
        loop {
            let packets = lock(&self.tap.seen).packets;
            self.sim.sleep(self.wait, PAUSE).await;
            let quiet = lock(&self.tap.seen).packets == packets;
            match self.unrest().or_else(|| (!quiet).then(|| "packets keep coming".into())) {
                Some(unrest) => assert!(self.sim.now() < deadline, "the run does not settle: {unrest}"),
                None => return,
            }
        }
    }

    fn unrest(&self) -> Option<String> {
        let mut held = [0; 2];
        for end in self.tap.run.ends().into_iter().filter(|end| !end.facts().finished) {
            match state(end) {
                Some(State::Listening | State::Established) => held[end.era.machine] += 1,
                state => return Some(format!("{end:?} is stuck in state {state:?}")),
            }
        }
        let in_use = self.nodes.each_ref().map(|node| node.cm.counters().identifiers);
        (in_use != held).then(|| format!("the managers have {in_use:?} identifiers in use, but the ends hold {held:?}"))
    }

    /// An end may be connected alone only if its peer could not tell it otherwise.
    pub fn check_agreement(&self) {
        let run = self.tap.run;
        for end in run.ends().into_iter().filter(|end| state(end) == Some(State::Established)) {
            let partner = end.facts().partner.expect("a connected end knows its peer");
            assert_eq!(partner.facts().partner, Some(end), "{partner:?} is connected to another end");
            run.reach(if state(partner) == Some(State::Established) {
                check_pair(end, partner);
                Reached::BothConnected
            } else if partner.era.is_over(run) {
                Reached::PeerLostItsDevice
            } else {
                let own = end.facts().wire_ids.map(|[own, peers]| [peers, own]);
                let ids = own.or(partner.facts().wire_ids).expect("one of the two has taken a reply");
                let farewells = lock(&self.tap.seen).farewells.get(&ids).copied().unwrap_or_default();
                let all_lost = farewells.lost > 0 && farewells.delivered == 0;
                assert!(all_lost, "{end:?} is connected, but {partner:?} is not: {farewells:?}");
                Reached::FarewellsLost
            });
        }
    }

    /// No request was ever established unless the caller had taken its reply, and no other.
    pub fn check_establishment(&self) {
        for end in self.tap.run.ends().into_iter().filter(|end| end.facts().established) {
            let partner = end.facts().partner.expect("a request has a caller");
            assert_eq!(partner.facts().partner, Some(end), "{end:?} was established without {partner:?}");
        }
    }

    pub async fn check_buffers(&self, service: &Service) {
        service.cm.device().reap(self.wait).await;
        assert_eq!(service.pool.available(), BUFFERS, "buffers have not returned to their pool");
    }

    /// Stops the managers and closes the devices. An agent's pool is an object until its last buffer is back.
    pub async fn check_nothing_is_left(&self) {
        for Node { function, device, cm, bare, .. } in self.nodes {
            let on_card = || self.sim.fabric(|fabric| fabric.objects(function.card()));
            cm.stop(self.wait);
            device.reap(self.wait).await;
            assert_eq!(on_card(), *bare, "objects are left on the card");
            assert_eq!(device.object_count(), 0, "objects are left in the device's tables");
            assert_eq!(device.counters().bad_completions, 0, "a completion matched no request");
            device.close(self.wait).await;
            assert_eq!(on_card(), Objects::default(), "objects are left on the closed card");
            assert_eq!(function.machine().live_blocks(), 0, "memory is left allocated");
        }
    }
}

/// Two connected ends have the same terms, and what one has had acknowledged, the other has received.
fn check_pair(near: &End, far: &End) {
    let [ours, theirs] = [near, far].map(|end| end.facts().id.unwrap()).map(|id| id.terms().unwrap());
    assert_eq!((ours.transport, ours.mtu, ours.send_psn), (theirs.transport, theirs.mtu, theirs.receive_psn));
    assert!(ours.initiator_depth <= theirs.responder_resources);
    let (acknowledged, far) = (near.facts().acknowledged, far.facts());
    assert!(far.sabotaged || acknowledged <= far.expected, "data from {near:?} was acknowledged, but never arrived");
}
