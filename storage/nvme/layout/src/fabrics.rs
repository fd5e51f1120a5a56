//! What NVMe over Fabrics adds, and its binding to RDMA.

use bareib_verbs::layout::little::{at, flag, word};
use bareib_verbs::{RKey, codes, layout};

/// The name that every discovery subsystem answers to.
pub const DISCOVERY_NAME: &str = "nqn.2014-08.org.nvmexpress.discovery";
/// The most bytes of a qualified name.
pub const MAX_NQN_LEN: usize = 223;
/// The controller ID that asks for a new controller.
pub const ANY_CONTROLLER: u16 = 0xffff;
/// IDs from here up name no controller.
pub const RESERVED_CONTROLLERS: u16 = 0xfff0;
/// A command's [`pointer_kind`](crate::Command::pointer_kind) on a fabric.
pub const BY_DESCRIPTOR: u8 = 1;

codes! {
    /// What a fabrics command asks for.
    pub struct FabricsKind(u8) {
        /// Property Set.
        PROPERTY_SET = 0x00,
        /// Connect.
        CONNECT = 0x01,
        /// Property Get.
        PROPERTY_GET = 0x04,
    }

    /// The type and subtype of a descriptor.
    pub struct DescriptorKind(u8) {
        /// A data block at an offset after the command.
        IN_CAPSULE = 0x01,
        /// A keyed data block.
        KEYED = 0x40,
        /// The same, whose key the response is to invalidate.
        KEYED_ONCE = 0x4f,
    }

    /// Why an RDMA connection is refused.
    pub struct Rejection(u16) {
        /// Invalid Private Data Length.
        PRIVATE_DATA = 1,
        /// Invalid RECFMT.
        RECORD_FORMAT = 2,
        /// Invalid QID.
        QUEUE = 3,
        /// Invalid HSQSIZE.
        SEND_ENTRIES = 4,
        /// Invalid HRQSIZE.
        RECEIVE_ENTRIES = 5,
        /// No Resources.
        NO_RESOURCES = 6,
        /// Invalid IRD.
        RESPONDER_RESOURCES = 7,
    }
}

layout! {
    /// Where a command's data is.
    pub struct Descriptor[16] {
        /// Its address, or its offset.
        address: u64 = at(0),
        /// Its length, if it is in the capsule.
        length: u32 = at(8),
        /// Its length, if it is keyed.
        keyed_length: u32 = word(8, 23, 0),
        /// Its key.
        key: RKey = at(11),
        /// Which of those it is.
        kind: DescriptorKind = at(15),
    }

    /// The data of Connect. Names end with a zero.
    pub struct ConnectData[1024] {
        /// HOSTID.
        host_id: [u8; 16] = at(0),
        /// CNTLID.
        controller: u16 = at(16),
        /// SUBNQN.
        subsystem: [u8; 256] = at(256),
        /// HOSTNQN.
        host: [u8; 256] = at(512),
    }

    /// The result of a Connect with an invalid parameter.
    pub struct InvalidParameter[8] {
        /// IPO: its first byte.
        offset: u16 = at(0),
        /// IATTR: whether that is in the data, not the command.
        in_data: bool = flag(2, 0),
    }

    /// The private data of a request for an RDMA connection.
    pub struct QueueRequest[32] {
        /// RECFMT: 0.
        record_format: u16 = at(0),
        /// QID.
        queue: u16 = at(2),
        /// HRQSIZE: the responses that the host has room for.
        receive_entries: u16 = at(4),
        /// HSQSIZE, from 0.
        send_entries: u16 = at(6),
    }

    /// That of its acceptance.
    pub struct QueueAcceptance[32] {
        /// CRQSIZE: the commands that the controller has room for.
        receive_entries: u16 = at(2),
    }

    /// That of its refusal.
    pub struct QueueRejection[4] {
        /// STS.
        reason: Rejection = at(2),
    }
}

impl InvalidParameter {
    /// Connect's QID.
    pub const QUEUE: Self = Self([42, 0, 0, 0, 0, 0, 0, 0]);
    /// Its SQSIZE.
    pub const ENTRIES: Self = Self([44, 0, 0, 0, 0, 0, 0, 0]);
    /// Its data's HOSTID.
    pub const HOST_ID: Self = Self::of_data(0);
    /// Its data's CNTLID.
    pub const CONTROLLER: Self = Self::of_data(16);
    /// Its data's SUBNQN.
    pub const SUBSYSTEM: Self = Self::of_data(256);
    /// Its data's HOSTNQN.
    pub const HOST: Self = Self::of_data(512);

    const fn of_data(offset: u16) -> Self {
        Self((1 << 16 | offset as u64).to_le_bytes())
    }
}
