//! An initiator that takes all that it can get.

use std::rc::Rc;

use bareib_storage::srp::wire::Rejection;
use bareib_storage::{DisconnectReason, Event};
use bareib_test_support::connection::{Fallible, Resources};
use bareib_test_support::srp::parse_rejection;
use bareib_verbs::Wait;
use bareib_verbs::time::Duration;

use super::Reached;
use super::reference::{BLOCKS_EACH, Lun, Operation, Verb};
use super::resources::{RESPONSE_TIMEOUT, create_resources};
use super::session::{Session, Way, log_in};
use super::story::{AMPLE, Story};
use super::worker::Duty;

/// Logs in until it is refused, which must be with one of SRP's reasons for that. Gives each channel's credits too.
async fn hoard(wait: Wait, resources: &Rc<Resources>, ways: &[Way]) -> Vec<(Session, usize)> {
    let mut channels = Vec::new();
    loop {
        match log_in(wait, resources, ways[channels.len() % ways.len()], true).await {
            Ok(channel) => {
                let credits = channel.login_response.credits() as usize;
                channels.push((Session::from_srp(wait, channel), credits));
            }
            Err(failure) => {
                let Some(reason) = parse_rejection(&failure, 0) else {
                    panic!("a login past a limit was not refused, but {failure}")
                };
                assert!(matches!(reason, Rejection::CHANNEL_LIMIT | Rejection::NO_RESOURCES), "refused for {reason:?}");
                return channels;
            }
        }
    }
}

/// Uses every credit for a long read.
async fn flood(wait: Wait, session: &Session, credits: usize, stalls: bool) -> Fallible<()> {
    if stalls {
        session.connection().maximize_rnr_timer(wait).await?
    } else {
        session.connection().post_receives(credits)?
    }
    let read = Operation { verb: Verb::Read, lun: Lun::Nvme, blocks: 0..BLOCKS_EACH / 8 };
    (0..credits).try_for_each(|_| session.send(0, &read, &[]))
}

impl Story<'_> {
    /// Has the last host play the bully. Meanwhile the others must be served, and be let in anew.
    pub async fn bully(self, stalls: bool) {
        let (world, appliance) = (self.world, self.world.appliance.get().unwrap());
        let (bully, others) = world.workers.split_last().unwrap();
        world.reach(if stalls { Reached::StallingInitiator } else { Reached::GreedyInitiator });
        bully.duty.set(Duty::Rest);
        world.changed.notify();
        self.insist(AMPLE, || self.strays()).await;

        let (route, way) = world.pick_route(bully.index, Some(0)).unwrap();
        let other = std::iter::repeat_with(|| world.pick_route(bully.index, Some(1)).unwrap());
        let ways = [way, other.into_iter().find(|(other, _)| other.host_port == route.host_port).unwrap().1];
        let cm = world.hosts.borrow()[bully.index].card.cm.get().unwrap();
        let resources = create_resources(self.wait, cm).await;
        let channels = hoard(self.wait, &resources, &ways[..world.pick(&[1, 2])]).await;
        world.reach(Reached::LoginRefused);
        for (session, credits) in &channels {
            flood(self.wait, session, *credits, stalls).await.unwrap();
        }
        let used = appliance.target.usage().channels;
        assert!(used < appliance.target.limits().channels, "one initiator has left no channel for another");
        self.sleep(world.moment()).await;
        self.check_progress(others, RESPONSE_TIMEOUT).await;
        let guest = &others[world.below(others.len())];
        guest.duty.set(Duty::Prove(0));
        world.changed.notify();
        self.insist(2 * RESPONSE_TIMEOUT, || {
            (guest.duty.get() != Duty::Work).then(|| "an initiator is kept out".into())
        })
        .await;

        let mut happenings = appliance.target.journal().map(|entry| entry.event);
        if happenings.any(|news| matches!(news, Event::Disconnected(_, DisconnectReason::Stalled))) {
            world.reach(Reached::HoarderEnded);
        }
        drop(channels);
        self.sleep(Duration::from_millis(10)).await;
        bully.duty.set(Duty::Work);
    }
}
