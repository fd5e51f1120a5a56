//! One port of a card or switch: its link, its address and its tables.

use bareib_verbs::wire::{MadStatus, PhysicalState, PortInfo};
use bareib_verbs::{Gid, Guid, Lid, Mtu, PKey, PortState};

use super::Packet;
use super::counters::Counters;

const WIDTH_1X_OR_4X: u8 = 3;
const WIDTH_4X: u8 = 2;
const SPEED_UP_TO_QDR: u8 = 7;
const SPEED_QDR: u8 = 4;
/// About a quarter of a second, as a power of two of 4.096 µs.
const RESPONSE_TIME: u8 = 16;
const ARBITRATION_ENTRIES: u8 = 8;

/// Something that a card may report to its driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PortChange {
    /// The link came up or dropped.
    Link,
    Active,
    /// It is no longer active.
    Down,
    /// A subnet manager wrote `PortInfo`.
    Info {
        before: PortInfo,
        reregister: bool,
    },
    PKeys,
    Guids,
}

pub(crate) struct Port {
    pub info: PortInfo,
    pub pkeys: Vec<PKey>,
    pub guids: Vec<Guid>,
    pub counters: Counters,
    /// Whether its owner lets it bring up a link.
    pub enabled: bool,
    /// A subnet manager asked for the link to be trained again.
    pub retrain: bool,
    pub changes: Vec<PortChange>,
}

impl Port {
    pub fn new(guid: Guid, pkeys: usize, guids: u8) -> Self {
        let info = PortInfo::new()
            .with_gid_prefix(Gid::DEFAULT_PREFIX)
            .with_state(PortState::DOWN)
            .with_physical_state(PhysicalState::POLLING)
            .with_link_down_state(PhysicalState::POLLING)
            .with_width_supported(WIDTH_1X_OR_4X)
            .with_width_enabled(WIDTH_1X_OR_4X)
            .with_width_active(WIDTH_4X)
            .with_speed_supported(SPEED_UP_TO_QDR)
            .with_speed_enabled(SPEED_UP_TO_QDR)
            .with_speed_active(SPEED_QDR)
            .with_mtu_capability(Mtu::BYTES_4096)
            .with_neighbor_mtu(Mtu::BYTES_4096)
            .with_lane_capability(1)
            .with_operational_lanes(1)
            .with_arbitration_high_capacity(ARBITRATION_ENTRIES)
            .with_arbitration_low_capacity(ARBITRATION_ENTRIES)
            .with_guid_capacity(guids)
            .with_response_time(RESPONSE_TIME);
        let (mut pkeys, mut guids) = (vec![PKey(0); pkeys], vec![Guid(0); guids.into()]);
        (pkeys[0], guids[0]) = (PKey::DEFAULT, guid);
        Self { info, pkeys, guids, counters: Counters::default(), enabled: false, retrain: false, changes: Vec::new() }
    }

    pub fn wants_link(&self) -> bool {
        self.enabled && !self.retrain && self.info.physical_state() != PhysicalState::DISABLED
    }

    pub fn has_link(&self) -> bool {
        self.info.state() != PortState::DOWN
    }

    pub fn set_link(&mut self, up: bool) {
        self.retrain = false;
        if up == self.has_link() {
            return;
        }
        self.changes.push(PortChange::Link);
        if self.info.state() == PortState::ACTIVE {
            self.changes.push(PortChange::Down);
        }
        self.counters.link_downed += u64::from(!up);
        self.info.set_state(if up { PortState::INIT } else { PortState::DOWN });
        if self.info.physical_state() != PhysicalState::DISABLED {
            self.info.set_physical_state(if up { PhysicalState::LINK_UP } else { PhysicalState::POLLING });
        }
    }

    /// Whether a packet may leave: data needs an active port.
    pub fn sends(&self, packet: &Packet) -> bool {
        self.info.state() >= if packet.is_management() { PortState::INIT } else { PortState::ACTIVE }
    }

    /// Whether a packet may enter: data needs at least an armed port.
    pub fn receives(&self, packet: &Packet) -> bool {
        self.info.state() >= if packet.is_management() { PortState::INIT } else { PortState::ARMED }
    }

    /// The bits of a LID that choose among the paths to this port.
    pub fn path_mask(&self) -> u16 {
        (1 << self.info.lmc()) - 1
    }

    pub fn owns(&self, lid: Lid) -> bool {
        lid.is_unicast() && lid.0 & !self.path_mask() == self.info.lid().0
    }

    pub fn source_lid(&self, path_bits: u8) -> Lid {
        Lid(self.info.lid().0 | u16::from(path_bits) & self.path_mask())
    }

    pub fn gid(&self, index: u8) -> Gid {
        Gid::new(self.info.gid_prefix(), self.guids.get(usize::from(index)).copied().unwrap_or_default())
    }

    pub fn pkey(&self, index: u8) -> PKey {
        self.pkeys.get(usize::from(index)).copied().unwrap_or_default()
    }

    /// Takes what a subnet manager may set, or nothing if the state change is illegal.
    pub fn configure(&mut self, wanted: &PortInfo) -> Result<(), MadStatus> {
        let before = self.info;
        if wanted.neighbor_mtu() > before.mtu_capability() {
            return Err(MadStatus::BAD_VALUE);
        }
        match (before.state(), wanted.state()) {
            (_, PortState::UNCHANGED) => {}
            (_, PortState::DOWN) => self.retrain = true,
            (PortState::INIT, PortState::ARMED) => self.info.set_state(PortState::ARMED),
            (PortState::ARMED, PortState::ACTIVE) => self.info.set_state(PortState::ACTIVE),
            _ => return Err(MadStatus::BAD_VALUE),
        }
        if let physical @ (PhysicalState::POLLING | PhysicalState::DISABLED) = wanted.physical_state() {
            self.info.set_physical_state(physical);
            self.retrain = true;
        }
        self.info = self
            .info
            .with_m_key(wanted.m_key())
            .with_m_key_lease(wanted.m_key_lease())
            .with_m_key_protection(wanted.m_key_protection())
            .with_gid_prefix(wanted.gid_prefix())
            .with_lid(wanted.lid())
            .with_lmc(wanted.lmc())
            .with_sm_lid(wanted.sm_lid())
            .with_sm_service_level(wanted.sm_service_level())
            .with_subnet_timeout(wanted.subnet_timeout())
            .with_lane_high_limit(wanted.lane_high_limit())
            .with_lane_stall_count(wanted.lane_stall_count())
            .with_head_of_queue_life(wanted.head_of_queue_life())
            .with_init_type_reply(wanted.init_type_reply())
            .with_physical_error_limit(wanted.physical_error_limit())
            .with_overrun_error_limit(wanted.overrun_error_limit())
            .with_m_key_violations(wanted.m_key_violations())
            .with_pkey_violations(wanted.pkey_violations())
            .with_qkey_violations(wanted.qkey_violations());
        if wanted.neighbor_mtu().bytes().is_some() {
            self.info.set_neighbor_mtu(wanted.neighbor_mtu());
        }
        if wanted.operational_lanes() != 0 {
            self.info.set_operational_lanes(wanted.operational_lanes());
        }
        self.changes.push(PortChange::Info { before, reregister: wanted.client_reregister() });
        if wanted.state() == PortState::ACTIVE {
            self.changes.push(PortChange::Active);
        }
        Ok(())
    }
}
