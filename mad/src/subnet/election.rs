//! Which of a subnet's managers is to be master.
//!
//! A built-in manager gives way to any of another kind, whatever its priority, so that nobody has
//! to configure either. Among built-in ones a master stays, and otherwise the lowest GUID wins.

use core::cmp::Reverse;

use bareib_verbs::Guid;
use heapless::Vec;

use super::{Fabric, Miss, Setback, access};
use crate::DirectedRoute;
use crate::wire::{PortInfo, SmInfo, SmState, SmpAttribute};

/// How built-in managers know each other. The key would not do: older OpenSMs exit at a foreign one.
const SIGNATURE: u64 = u64::from_be_bytes(*b"bareibSM");
/// For how many sweeps a manager may be silent before it counts as gone. A busy host misses a few.
const PATIENCE: u8 = 16;
/// From this level of protection on, a port answers nobody who lacks its M_Key.
const PROTECTED_READS: u8 = 2;

#[derive(Default)]
pub struct Election {
    pub info: SmInfo,
    /// The best claim that this sweep has met. `None` would not be all zeros, and so would take room in an image.
    rival: Vec<(SmInfo, DirectedRoute), 1>,
    /// Whether this sweep has met a manager that did not answer.
    doubt: bool,
    sweeps_in_doubt: u8,
}

fn is_built_in(info: &SmInfo) -> bool {
    info.signature() == SIGNATURE
}

fn claim(info: &SmInfo) -> impl Ord + use<> {
    (!is_built_in(info), info.state() == SmState::MASTER, info.priority(), Reverse(info.guid()))
}

impl Election {
    pub const fn new() -> Self {
        Self { info: SmInfo::new(), rival: Vec::new(), doubt: false, sweeps_in_doubt: 0 }
    }

    pub fn start(&mut self, guid: Guid) {
        let info = SmInfo::new().with_guid(guid).with_state(SmState::DISCOVERING).with_signature(SIGNATURE);
        *self = Self { info, ..Self::new() };
    }

    fn is_master(&self) -> bool {
        self.info.state() == SmState::MASTER
    }

    /// A sweep begins.
    pub fn open(&mut self) {
        self.info.set_activity(self.info.activity().wrapping_add(1));
        self.rival.clear();
        self.doubt = false;
    }

    /// Asks a port that says it has a manager. One that has died may leave that capability set.
    pub async fn meet(&mut self, fabric: &mut impl Fabric, route: DirectedRoute) {
        let other = match access(fabric, route, SmpAttribute::SM_INFO, 0, None).await {
            Ok(info) => SmInfo(info),
            Err(miss) => return self.doubt |= miss == Miss::Silent,
        };
        let counts = match other.state() {
            _ if is_built_in(&other) => true,
            SmState::INACTIVE => false,
            // It writes nothing yet, and cannot be handed the subnet until it has made up its mind.
            SmState::DISCOVERING => !self.is_master(),
            _ => true,
        };
        let best = self.rival.first().map_or(self.info.with_signature(SIGNATURE), |(rival, _)| *rival);
        if counts && claim(&other) > claim(&best) {
            self.rival = Vec::from([(other, route)]);
        }
    }

    /// Whether a master of another kind has been met, so that there is no need to look further.
    pub fn is_settled(&self) -> bool {
        self.rival.iter().any(|(rival, _)| !is_built_in(rival) && rival.state() == SmState::MASTER)
    }

    /// Succeeds if this manager is to run the subnet. `incomplete` says that some of it was not seen, and may hold a master.
    pub async fn decide(&mut self, fabric: &mut impl Fabric, own: &PortInfo, incomplete: bool) -> Result<(), Setback> {
        let Some(&(rival, route)) = self.rival.first() else {
            // Only another manager sets a key. Its nodes then ignore us, so their silence does not show that it has gone.
            if incomplete && own.m_key_protection() >= PROTECTED_READS && own.sm_lid() != own.lid() {
                return Err(Setback::Keyed);
            }
            let is_unsure = !self.is_master() && (self.doubt || incomplete);
            self.sweeps_in_doubt = if is_unsure { self.sweeps_in_doubt + 1 } else { 0 };
            return if (1..PATIENCE).contains(&self.sweeps_in_doubt) { Err(Setback::Unsettled) } else { Ok(()) };
        };
        if self.is_master() && !is_built_in(&rival) {
            // One that is master already takes this as a reason to check all that we may have overwritten.
            let handed = access(fabric, route, SmpAttribute::SM_INFO, SmInfo::HANDOVER, Some(&self.info.0)).await;
            if handed.is_err() && rival.state() != SmState::MASTER {
                return Ok(());
            }
        }
        Err(Setback::Standby(rival.guid()))
    }

    /// The sweep has found out whether it may go on.
    pub fn close(&mut self, outcome: Result<(), Setback>) {
        // By the specification's rule such a rival would hand the subnet back to a manager that stands by.
        let would_yield =
            |(rival, _): &(SmInfo, _)| !is_built_in(rival) && rival.priority() == 0 && rival.guid() > self.info.guid();
        let (state, signature) = match outcome {
            Err(Setback::Unsettled) => return,
            Ok(()) => (SmState::MASTER, SIGNATURE),
            Err(Setback::Standby(_)) if self.rival.iter().any(would_yield) => (SmState::INACTIVE, SIGNATURE),
            Err(Setback::Standby(_) | Setback::Keyed) => (SmState::STANDBY, SIGNATURE),
            Err(Setback::NoLink) => (SmState::DISCOVERING, SIGNATURE),
            // No manager of either kind may wait for this one.
            Err(Setback::TooManyNodes | Setback::TooDeep) => (SmState::INACTIVE, 0),
        };
        self.info = self.info.with_state(state).with_signature(signature);
        self.sweeps_in_doubt = 0;
    }
}
