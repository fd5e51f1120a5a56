//! The state that outlasts a command: each I_T nexus, and the target ports.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicU16, AtomicU32};

use bareib_verbs::platform::{Platform, PlatformError};
use bareib_verbs::{Guid, MAX_PORTS, PortNumber, Wait};
use heapless::Vec;

use super::attachment::{Attachment, ScanProgress};
use super::status::Sense;
use crate::logical_unit::{NexusId, UnitAttention, UnitAttentions};
use crate::poll_group::LunMap;
use crate::shared::SharedState;
use crate::table::Table;
use crate::{Endpoints, Limits, MAX_CARDS, RuleId, UnitId};

const MAX_TARGET_PORTS: usize = MAX_CARDS * MAX_PORTS;

struct NexusState {
    /// The generation of the LUN map that the initiator has been told of.
    reported_generation: AtomicU32,
    attentions: UnitAttentions,
    attachment: Attachment,
}

pub struct DeviceServer {
    nexuses: Table<NexusId, NexusState>,
    /// The relative identifier of each target port, or 0.
    ports: [AtomicU16; MAX_TARGET_PORTS],
}

/// Returns a port's relative identifier, which is never 0. It follows the card into any slot.
fn get_relative_port(card: Guid, port: PortNumber) -> u16 {
    /// The largest prime for which two ports per card fit in 16 bits.
    const CARD_MODULUS: u64 = 32_749;
    (card.0 % CARD_MODULUS * 2 + u64::from(port.0)) as u16
}

impl DeviceServer {
    pub fn new(wait: Wait, platform: &impl Platform, limits: &Limits) -> Result<Self, PlatformError> {
        let create_state = |_| NexusState {
            reported_generation: AtomicU32::new(0),
            attentions: UnitAttentions::new(),
            attachment: Attachment::new(),
        };
        Ok(Self { nexuses: Table::new(wait, platform, limits.channels, create_state)?, ports: Default::default() })
    }

    /// Lists a port in the target port group. There is a slot for every port of as many cards as can serve at once.
    pub fn add_port(&self, card: Guid, port: PortNumber) {
        let port = get_relative_port(card, port);
        self.ports
            .iter()
            .any(|slot| slot.compare_exchange(0, port, Relaxed, Relaxed).err().is_none_or(|it| it == port));
    }

    pub(super) fn get_sorted_ports(&self) -> Vec<u16, MAX_TARGET_PORTS> {
        let mut ports: Vec<_, _> = self.ports.iter().map(|port| port.load(Relaxed)).filter(|port| *port != 0).collect();
        ports.sort_unstable();
        ports
    }

    /// Raises LOGICAL UNIT RESET's unit attention for every nexus.
    pub fn report_reset(&self, unit: UnitId) {
        self.nexuses.values().for_each(|nexus| nexus.attentions.raise(unit, UnitAttention::LogicalUnitReset));
    }

    /// Clears the unit attentions of a removed unit, whose ID a new one may get.
    pub fn forget_unit(&self, unit: UnitId) {
        self.nexuses.values().for_each(|nexus| nexus.attentions.clear(unit));
    }
}

/// An I_T nexus, as each of its connections refers to it.
#[derive(Clone, Copy)]
pub struct Nexus {
    pub id: NexusId,
    pub map: &'static LunMap,
    state: &'static NexusState,
    /// The relative identifier of its target port.
    pub(super) port: u16,
}

impl Nexus {
    /// Starts a nexus, whose first command to each unit learns that no state of an earlier one is left.
    pub fn open(
        shared: &'static SharedState,
        id: NexusId,
        rule: RuleId,
        endpoints: Endpoints,
        scan: ScanProgress,
    ) -> Self {
        let (state, map) = (&shared.protocols.scsi.nexuses[id], &shared.lun_maps[rule]);
        state.reported_generation.store(map.generation(), Relaxed);
        state.attachment.initialize(scan);
        state.attentions.clear_all();
        map.iter().for_each(|(_, grant)| state.attentions.raise(grant.unit, UnitAttention::PowerOn));
        Self { id, map, state, port: get_relative_port(endpoints.card, endpoints.port) }
    }

    /// Releases its reservations, because the nexus is lost.
    pub fn release_reservations(&self, shared: &SharedState) {
        shared.logical_units.values().for_each(|unit| unit.reservation.release(self.id));
    }

    #[inline(always)]
    pub fn attachment(&self) -> &Attachment {
        &self.state.attachment
    }

    #[inline(always)]
    pub(super) fn is_attached(&self, lun: u8) -> bool {
        self.state.attachment.is_attached(lun)
    }

    #[inline(always)]
    pub(super) fn has_attention(&self, unit: UnitId) -> bool {
        self.has_reset_attention(unit) || self.state.reported_generation.load(Acquire) != self.map.generation()
    }

    #[inline(always)]
    pub(super) fn has_reset_attention(&self, unit: UnitId) -> bool {
        self.state.attentions.is_pending(unit)
    }

    /// Clears and returns the next unit attention.
    pub(super) fn take_attention(&self, unit: UnitId) -> Option<Sense> {
        match self.state.attentions.take(unit) {
            Some(UnitAttention::PowerOn) => Some(Sense::POWERED_ON),
            Some(UnitAttention::LogicalUnitReset) => Some(Sense::UNIT_RESET),
            None => self.mark_map_reported().then_some(Sense::LUNS_CHANGED),
        }
    }

    /// Records that the initiator is being told of its current LUN map, and returns whether that had changed.
    pub(super) fn mark_map_reported(&self) -> bool {
        let generation = self.map.generation();
        self.state.reported_generation.swap(generation, AcqRel) != generation
    }
}
