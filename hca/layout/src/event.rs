//! Event queue entries.

use bareib_verbs::layout::{at, flag, word};
use bareib_verbs::{Lid, PortNumber, codes, layout};

use crate::CommandStatus;

codes! {
    /// What an event reports.
    pub struct EventType(u8) {
        /// An armed CQ has a completion. It goes to the CQ's own EQ and needs no mapping.
        COMPLETION = 0x00,
        /// A QP moved to its alternate path.
        PATH_MIGRATED = 0x01,
        /// A QP in RTR got its first packet.
        COMMUNICATION_ESTABLISHED = 0x02,
        /// A send queue has drained.
        SQ_DRAINED = 0x03,
        /// A CQ has failed.
        CQ_ERROR = 0x04,
        /// A QP failed in a way that no completion can report.
        QP_FATAL = 0x05,
        /// A peer asked to migrate along another path than the alternate.
        PATH_MIGRATION_FAILED = 0x07,
        /// The card has failed.
        LOCAL_FATAL = 0x08,
        /// A port went down or became active.
        PORT_CHANGE = 0x09,
        /// A command has finished.
        COMMAND = 0x0a,
        /// An EQ has overflowed.
        EQ_OVERFLOW = 0x0f,
        /// A QP got an invalid request.
        QP_REQUEST_ERROR = 0x10,
        /// A QP got a request that its key does not allow.
        QP_ACCESS_ERROR = 0x11,
        /// An SRQ has failed.
        SRQ_ERROR = 0x12,
        /// A QP in error will take nothing more from its SRQ.
        LAST_WQE_REACHED = 0x13,
        /// An SRQ fell below its limit.
        SRQ_LIMIT = 0x14,
        /// The card is too hot.
        FATAL_WARNING = 0x1b,
        /// A subnet manager changed something.
        PORT_MANAGEMENT = 0x1d,
    }

    /// The detail of a port's event.
    pub struct EventSubtype(u8) {
        /// `PORT_CHANGE`: the link is down.
        PORT_DOWN = 0x01,
        /// `PORT_CHANGE`: the port is active.
        PORT_ACTIVE = 0x04,
        /// `PORT_MANAGEMENT`: the GUID table changed.
        GUID_TABLE = 0x14,
        /// `PORT_MANAGEMENT`: what the entry's flags say changed.
        PORT_INFO = 0x15,
        /// `PORT_MANAGEMENT`: the P_Key table changed.
        PKEY_TABLE = 0x16,
        /// `PORT_MANAGEMENT`: the map from service levels to lanes changed.
        LANE_MAP = 0x17,
    }

    /// Why a CQ failed.
    pub struct CqFailure(u8) {
        /// It was full.
        OVERRUN = 1,
        /// Its buffer could not be written.
        ACCESS = 2,
    }
}

impl EventType {
    /// Its bit in the input of `MAP_EQ`; 0 if it has none.
    pub const fn mask(self) -> u64 {
        if self.0 < 64 { 1 << self.0 } else { 0 }
    }
}

layout! {
    /// An event. Its type says which of the overlapping fields count.
    pub struct Eqe[32] {
        /// What it reports.
        event_type: EventType = at(0x01),
        /// The detail of a port's event.
        subtype: EventSubtype = at(0x03),
        /// The number of the QP, CQ or SRQ.
        number: u32 = word(0x04, 23, 0),
        /// `CQ_ERROR`: why.
        cq_failure: CqFailure = at(0x0f),
        /// `COMMAND`: its token.
        token: u16 = at(0x06),
        /// `COMMAND`: how it ended.
        status: CommandStatus = at(0x0f),
        /// `COMMAND`: its immediate result.
        output: u64 = at(0x10),
        /// `PORT_CHANGE`: the port.
        port: PortNumber = word(0x0c, 31, 28),
        /// `PORT_MANAGEMENT`: the port.
        managed_port: PortNumber = at(0x07),
        /// `PORT_INFO`: the subnet manager's LID.
        sm_lid: Lid = at(0x08),
        /// `PORT_INFO`: the port's LID.
        lid: Lid = at(0x0a),
        /// `PORT_INFO`: whether the service level to the subnet manager changed.
        sm_service_level_changed: bool = flag(0x0c, 4),
        /// `PORT_INFO`: whether clients must register again.
        client_reregister: bool = flag(0x0c, 3),
        /// `PORT_INFO`: whether the port's LID changed.
        lid_changed: bool = flag(0x0c, 2),
        /// `PORT_INFO`: whether the subnet prefix changed.
        prefix_changed: bool = flag(0x0c, 1),
        /// `PORT_INFO`: whether the subnet manager's LID changed.
        sm_lid_changed: bool = flag(0x0c, 0),
        /// `PORT_INFO`: the service level to the subnet manager.
        sm_service_level: u8 = at(0x13),
        /// `PORT_INFO`: the subnet prefix.
        gid_prefix: u64 = at(0x14),
        /// mlx4 writes it clear on even passes through the queue and set on odd ones.
        /// mthca clears it, and software sets it to give the entry back.
        owner: bool = flag(0x1c, 7),
    }
}
