//! The hosts' subnet managers. Sweeps would be most of a run's cost, so mostly one runs only while a port waits for it.

use std::cell::Cell;

use bareib_cm::Manager;
use bareib_mad::SubnetManager;
use bareib_mad::subnet::Standing;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{PortState, Wait};
use embassy_futures::select::select;

use super::world::World;
use crate::{Hca, PORT, leak};

const GLANCE: Duration = Duration::from_millis(100);
/// How long a manager that was called in tries, before another host may.
const TURN: Duration = Duration::from_secs(2);

/// One host's manager, from one boot to the next.
pub struct Post {
    manager: &'static SubnetManager<Hca>,
    is_running: Cell<bool>,
    /// Whether it has been lost.
    pub is_absent: Cell<bool>,
}

impl Post {
    pub fn new() -> Self {
        Self { manager: leak(SubnetManager::new()), is_running: Cell::new(false), is_absent: Cell::new(false) }
    }

    pub fn is_master(&self) -> bool {
        matches!(self.manager.standing(), Standing::Master(_))
    }

    pub async fn keep(&self, wait: Wait, world: &World, cm: &'static Manager<Hca>) -> ! {
        let is_resident = world.cast.has_resident_managers;
        let is_called_for = || {
            let ports = world.cards().into_iter().flat_map(|card| card.ports());
            is_resident || ports.map(|port| port.state).any(|state| matches!(state, PortState::INIT | PortState::ARMED))
        };
        loop {
            world.sleep(wait, GLANCE + 4 * world.moment()).await;
            let is_taken = !is_resident && world.hosts.borrow().iter().any(|host| host.post.is_running.get());
            if self.is_absent.get() || is_taken || !is_called_for() {
                continue;
            }
            let end = world.now() + if is_resident { Duration::MAX } else { TURN };
            let term = async {
                while !self.is_absent.get() && world.now() < end && (is_called_for() || !self.is_master()) {
                    world.sleep(wait, if is_resident { GLANCE } else { GLANCE / 10 }).await;
                }
            };
            self.is_running.set(true);
            select(async { self.manager.run(wait, cm.agent(), PORT).await.unwrap() }, term).await;
            self.is_running.set(false);
        }
    }
}
