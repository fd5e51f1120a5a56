//! The management datagram and the header that all its classes share.

use crate::layout::{at, bits};
use crate::{codes, layout};

codes! {
    /// Which kind of management a datagram belongs to.
    pub struct Class(u8) {
        /// Subnet management, routed by LID.
        SUBNET = 0x01,
        /// Subnet administration.
        ADMINISTRATION = 0x03,
        /// Performance counters.
        PERFORMANCE = 0x04,
        /// Device management.
        DEVICE = 0x06,
        /// Connection management.
        CONNECTION = 0x07,
        /// Subnet management, routed hop by hop.
        SUBNET_DIRECTED = 0x81,
    }

    /// What a datagram asks for or answers.
    pub struct Method(u8) {
        /// Read an attribute.
        GET = 0x01,
        /// Write an attribute.
        SET = 0x02,
        /// A message that expects no response.
        SEND = 0x03,
        /// An agent's unsolicited notice.
        TRAP = 0x05,
        /// A notice forwarded to a subscriber.
        REPORT = 0x06,
        /// Stops a trap from being repeated.
        TRAP_REPRESS = 0x07,
        /// Read every matching record.
        GET_TABLE = 0x12,
        /// Remove a record.
        DELETE = 0x15,
        /// Answers `GET` and `SET`.
        GET_RESPONSE = 0x81,
        /// Answers `REPORT`.
        REPORT_RESPONSE = 0x86,
        /// Answers `GET_TABLE`.
        GET_TABLE_RESPONSE = 0x92,
        /// Answers `DELETE`.
        DELETE_RESPONSE = 0x95,
    }

    /// How a request went. The high byte's meaning belongs to the class.
    pub struct MadStatus(u16) {
        /// It succeeded.
        OK = 0,
        /// Try again later.
        BUSY = 0x01,
        /// The class or its version is not supported.
        BAD_VERSION = 0x04,
        /// The method is not supported.
        BAD_METHOD = 0x08,
        /// The method is not supported for this attribute.
        BAD_ATTRIBUTE = 0x0c,
        /// The attribute or its modifier holds an invalid value.
        BAD_VALUE = 0x1c,
    }
}

impl Class {
    /// Whether it is subnet management, however routed, and so travels on QP0.
    pub const fn is_subnet(self) -> bool {
        matches!(self, Self::SUBNET | Self::SUBNET_DIRECTED)
    }
}

impl Method {
    /// Whether it answers a request.
    pub const fn is_response(self) -> bool {
        self.0 & 0x80 != 0
    }
}

layout! {
    /// A management datagram of any class.
    pub struct Mad[256] {
        /// [`Mad::BASE_VERSION`].
        base_version: u8 = at(0),
        /// The kind of management.
        class: Class = at(1),
        /// The version of that class.
        class_version: u8 = at(2),
        /// What it asks for or answers.
        method: Method = at(3),
        /// In a directed-route packet: whether it is on its way back.
        returning: bool = bits(32, 1),
        /// How the request went.
        status: MadStatus = bits(33, 15),
        /// In a directed-route packet: the hop that it has reached.
        hop_pointer: u8 = at(6),
        /// In a directed-route packet: the length of its path.
        hop_count: u8 = at(7),
        /// Pairs a response with its request.
        transaction: u64 = at(8),
        /// What it is about, numbered within the class.
        attribute: u16 = at(16),
        /// Which instance of the attribute.
        modifier: u32 = at(20),
        /// The part that the class defines.
        payload: [u8; 232] = at(24),
    }
}

impl Mad {
    /// The only base version there is.
    pub const BASE_VERSION: u8 = 1;
}
