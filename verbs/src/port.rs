//! What describes a port.

use crate::wire::{PhysicalState, PortInfo};
use crate::{Gid, Guid, Lid, codes};

/// The most ports that a device has.
pub const MAX_PORTS: usize = 2;
/// How many of a port's P_Keys are cached, and so usable.
pub const MAX_PKEYS: usize = 128;
/// How many of a port's GIDs are cached, and so usable.
pub const MAX_GIDS: usize = 32;

codes! {
    /// The largest payload of a packet, as the wire encodes it.
    pub struct Mtu(u8) {
        /// 256 bytes.
        BYTES_256 = 1,
        /// 512 bytes.
        BYTES_512 = 2,
        /// 1,024 bytes.
        BYTES_1024 = 3,
        /// 2,048 bytes.
        BYTES_2048 = 4,
        /// 4,096 bytes.
        BYTES_4096 = 5,
    }

    /// The logical state of a port.
    pub struct PortState(u8) {
        /// In a request: leave the state as it is.
        UNCHANGED = 0,
        /// There is no link.
        DOWN = 1,
        /// The link is up and waits for a subnet manager.
        INIT = 2,
        /// The port has its address and is about to carry data.
        ARMED = 3,
        /// The port carries data.
        ACTIVE = 4,
    }
}

impl Mtu {
    /// The size in bytes, if the code is valid.
    pub const fn bytes(self) -> Option<usize> {
        match self.0 {
            1..=5 => Some(128 << self.0),
            _ => None,
        }
    }
}

bitflags::bitflags! {
    /// Services that a port advertises to the subnet manager.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct PortCapabilities: u32 {
        /// A subnet manager runs here.
        const SUBNET_MANAGER = 1 << 1;
        /// It answers connection requests.
        const CONNECTION_MANAGEMENT = 1 << 16;
        /// It answers device management.
        const DEVICE_MANAGEMENT = 1 << 19;
        /// It answers a vendor's class.
        const VENDOR_CLASS = 1 << 20;
        /// It tells its clients when they must register again.
        const CLIENT_REREGISTER = 1 << 25;
        const _ = !0;
    }
}

/// What [`Device::modify_port`](crate::Device::modify_port) does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortChanges {
    /// Services to advertise.
    pub set: PortCapabilities,
    /// Services to withdraw.
    pub clear: PortCapabilities,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

/// A port's address and state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortAttributes {
    /// The logical state.
    pub state: PortState,
    /// The physical state.
    pub physical_state: PhysicalState,
    /// The port's GUID.
    pub guid: Guid,
    /// The subnet prefix.
    pub gid_prefix: u64,
    /// The base LID.
    pub lid: Lid,
    /// How many low bits of a LID select a path to this port.
    pub lmc: u8,
    /// Where the master subnet manager is.
    pub sm_lid: Lid,
    /// The service level that reaches it.
    pub sm_service_level: u8,
    /// The MTU in use on the link.
    pub mtu: Mtu,
    /// The largest MTU possible.
    pub max_mtu: Mtu,
    /// The link width, as the wire encodes it.
    pub width: u8,
    /// The lane speed, as the wire encodes it.
    pub speed: u8,
    /// The longest trip across the subnet, as a power of two of 4.096 µs.
    pub subnet_timeout: u8,
    /// The services that it advertises.
    pub capabilities: PortCapabilities,
    /// Packets refused for their P_Key.
    pub pkey_violations: u16,
    /// Packets refused for their Q_Key.
    pub qkey_violations: u16,
}

impl PortAttributes {
    pub(crate) fn new(info: &PortInfo, guid: Guid) -> Self {
        Self {
            state: info.state(),
            physical_state: info.physical_state(),
            guid,
            gid_prefix: info.gid_prefix(),
            lid: info.lid(),
            lmc: info.lmc(),
            sm_lid: info.sm_lid(),
            sm_service_level: info.sm_service_level(),
            mtu: info.neighbor_mtu(),
            max_mtu: info.mtu_capability(),
            width: info.width_active(),
            speed: info.speed_active(),
            subnet_timeout: info.subnet_timeout(),
            capabilities: PortCapabilities::from_bits_retain(info.capabilities()),
            pkey_violations: info.pkey_violations(),
            qkey_violations: info.qkey_violations(),
        }
    }

    /// The link's signalling rate, in units of 2.5 Gb/s. Lanes faster than 10 Gb/s count as that.
    pub const fn link_rate(&self) -> u8 {
        link_rate(self.width, self.speed)
    }

    /// The port's first GID.
    pub const fn gid(&self) -> Gid {
        Gid::new(self.gid_prefix, self.guid)
    }
}

impl PortInfo {
    /// As [`PortAttributes::link_rate`].
    pub fn link_rate(&self) -> u8 {
        link_rate(self.width_active(), self.speed_active())
    }
}

/// The speed's code is a lane's multiple of 2.5 Gb/s.
const fn link_rate(width: u8, speed: u8) -> u8 {
    let lanes = match width {
        2 => 4,
        4 => 8,
        8 => 12,
        _ => 1,
    };
    lanes * (speed & 0xf)
}
