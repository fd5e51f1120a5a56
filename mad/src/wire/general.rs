//! What every class shares.

use bareib_verbs::layout::{at, bits};
use bareib_verbs::time::Duration;
use bareib_verbs::{Gid, Lid, PKey, QKey, Qpn, codes, layout};

use super::{Class, Mad, MadStatus, Method};

codes! {
    /// What a generic notice reports.
    pub struct TrapNumber(u16) {
        /// A port can be reached.
        PORT_ARRIVED = 64,
        /// It no longer can.
        PORT_LEFT = 65,
        /// A multicast group was created.
        GROUP_CREATED = 66,
        /// One was deleted.
        GROUP_DELETED = 67,
        /// A switch port went up or down.
        LINK_STATE = 128,
        /// A port's capabilities or its node's description changed.
        LOCAL_CHANGE = 144,
        /// A node's system GUID changed.
        SYSTEM_GUID = 145,
        /// A request carried the wrong management key.
        BAD_M_KEY = 256,
        /// A packet carried the wrong partition key.
        BAD_PKEY = 257,
        /// A datagram carried the wrong queue key.
        BAD_QKEY = 258,
        /// In a subscription: any.
        ANY = 0xffff,
    }

    /// How much a notice matters.
    pub struct NoticeType(u8) {
        /// The issuer has failed.
        FATAL = 0,
        /// It needs attention now.
        URGENT = 1,
        /// A key check failed.
        SECURITY = 2,
        /// It concerns subnet management.
        SUBNET = 3,
        /// It is for information.
        INFORMATION = 4,
    }
}

layout! {
    /// The contents of a trap.
    pub struct Notice[64] {
        /// Whether the specification defines it, and not a maker.
        generic: bool = bits(0, 1),
        /// How much it matters.
        kind: NoticeType = bits(1, 7),
        /// The issuer's node type.
        producer: u32 = bits(8, 24),
        /// What happened.
        trap: TrapNumber = at(4),
        /// The port that issued it.
        issuer: Lid = at(6),
        /// Flips each time the queue of notices is emptied.
        toggle: bool = bits(64, 1),
        /// How many notices are queued.
        count: u16 = bits(65, 15),
        /// In [`TrapNumber::LINK_STATE`]: the switch.
        switch_lid: Lid = at(10),
        /// In [`TrapNumber::LOCAL_CHANGE`]: the port.
        changed_lid: Lid = at(12),
        /// In [`TrapNumber::LOCAL_CHANGE`]: whether `changes` says more.
        other_changes: bool = bits(127, 1),
        /// In [`TrapNumber::LOCAL_CHANGE`]: the port's new capabilities.
        capabilities: u32 = at(16),
        /// In [`TrapNumber::LOCAL_CHANGE`]: what else changed. Bit 0 is the node's description.
        changes: u16 = at(20),
    }

    /// What a port's agent of one class can do, and where to find it.
    pub struct ClassPortInfo[72] {
        /// The newest datagram version that it supports.
        base_version: u8 = at(0),
        /// The newest version of the class that it supports.
        class_version: u8 = at(1),
        /// Its options. The high byte's meaning belongs to the class.
        capabilities: u16 = at(2),
        /// More options of the class.
        more_capabilities: u32 = bits(32, 27),
        /// Its longest response time, for [`timeout`].
        response_time: u8 = bits(59, 5),
        /// Where requests should go instead, if not zero.
        redirect_gid: Gid = at(8),
        /// The LID that requests should go to instead, if not zero.
        redirect_lid: Lid = at(28),
        /// The partition of redirected requests.
        redirect_pkey: PKey = at(30),
        /// The queue pair of redirected requests.
        redirect_qpn: Qpn = bits(264, 24),
        /// The queue key of redirected requests.
        redirect_qkey: QKey = at(36),
    }
}

impl Notice {
    /// As `producer`: a manager, and not a node.
    pub const CLASS_MANAGER: u32 = 4;
}

impl ClassPortInfo {
    /// Its attribute number, the same in every class that has it.
    pub const ATTRIBUTE: u16 = 1;
}

/// The time that a five-bit field stands for: 4.096 µs, doubled `exponent` times.
pub const fn timeout(exponent: u8) -> Duration {
    Duration::from_nanos(4096 << if exponent < 31 { exponent } else { 31 })
}

/// A datagram with its common header filled in, but for the transaction and modifier.
pub fn request(class: Class, class_version: u8, method: Method, attribute: u16) -> Mad {
    Mad::new()
        .with_base_version(Mad::BASE_VERSION)
        .with_class(class)
        .with_class_version(class_version)
        .with_method(method)
        .with_attribute(attribute)
}

/// A copy of `request`, turned into its response.
pub fn response(request: &Mad, status: MadStatus) -> Mad {
    let method = match request.method() {
        Method::SET => Method::GET_RESPONSE,
        Method::TRAP => Method::TRAP_REPRESS,
        Method(code) => Method(code | 0x80),
    };
    request.with_method(method).with_status(status).with_returning(request.class() == Class::SUBNET_DIRECTED)
}

/// A data field that starts with `attribute` and is zero beyond it.
pub fn fill<const N: usize>(attribute: impl AsRef<[u8]>) -> [u8; N] {
    let (mut field, len) = ([0; N], attribute.as_ref().len().min(N));
    field[..len].copy_from_slice(&attribute.as_ref()[..len]);
    field
}
