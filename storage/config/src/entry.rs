//! What a configuration says. Any change here needs a new version of the blob.
//!
//! The structs never gain a field: a new setting is a new kind of [`Entry`].

use core::fmt;
use core::net::Ipv4Addr;

use bareib_verbs::{Guid, PKey, PortNumber};
use serde::{Deserialize, Serialize};

use crate::Lun;

/// One statement of a configuration, with text of type `T`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Entry<T> {
    /// What holds for the whole appliance.
    Settings(Settings<T>),
    /// A disk.
    Disk(Disk<T>),
    /// A range of a disk.
    Lun(Lun<T>),
    /// Whom a rule admits.
    Member(Member<T>),
    /// What a rule shows.
    Mapping(Mapping<T>),
    /// A port that serves.
    Port(Port),
    /// A port's IPv4 address.
    Address(Address),
    /// A disk with `write_cache = true`.
    WriteBackDisk(WriteBackDisk<T>),
    /// The identity of a LUN on an NVMe disk.
    Identity(Identity<T>),
    /// Blocks that still hold the data of a former LUN.
    RetiredRange(RetiredRange<T>),
    /// LUN numbers that a rule's initiators have had.
    RetiredNumbers(RetiredNumbers<T>),
}

/// What holds for the whole appliance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings<T> {
    /// Its name, which the fabric sees in each card's description.
    pub name: T,
    /// The name of its one NVMe subsystem.
    pub nqn: T,
    /// The RDMA CM port on which it serves NVMe over Fabrics.
    pub nvme_port: u16,
    /// Whether sessions share a receive queue, on cards that have them.
    pub shared_receive_queue: bool,
    /// Whether the built-in subnet manager runs.
    pub subnet_manager: bool,
    /// Whether it answers anyone's `ucmatose` and `udaddy`.
    pub link_check: bool,
    /// Whether a panic or a fatal error is followed by a reboot, rather than a halt.
    pub reboots: bool,
    /// The seconds before that reboot.
    pub reboot_delay: u16,
    /// How much it gives to initiators.
    pub limits: Limits,
}

impl Settings<&str> {
    /// What a file that says nothing means.
    pub const DEFAULT: Self = Self {
        name: "target",
        nqn: "nqn.2026-12.org.bareib:target",
        nvme_port: 4420,
        shared_receive_queue: true,
        subnet_manager: false,
        link_check: false,
        reboots: true,
        reboot_delay: 10,
        limits: Limits {
            connections: 128,
            connections_per_initiator: 64,
            queue_depth: 128,
            commands: 1024,
            buffer_memory: 8 << 20,
        },
    };
}

/// How much the appliance gives to initiators, on all cards together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// SRP channels and NVMe queues at once.
    pub connections: u16,
    /// Those that one initiator port may have.
    pub connections_per_initiator: u16,
    /// Commands at once on one connection.
    pub queue_depth: u16,
    /// Commands that can be received at once.
    pub commands: u16,
    /// The bytes that hold data on its way between disk and card.
    pub buffer_memory: u64,
}

/// A disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk<T> {
    /// The name by which LUNs refer to it.
    pub name: T,
    /// What it is.
    pub medium: Medium<T>,
}

/// Where a disk keeps its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Medium<T> {
    /// In RAM, which starts as zeros at every boot.
    Ram {
        /// Its bytes.
        size: u64,
    },
    /// In a namespace of an NVMe controller, in whatever slot that is.
    Nvme {
        /// The controller's serial number, without its padding.
        serial: T,
        /// The namespace's ID.
        namespace: u32,
    },
}

/// A disk whose volatile cache may hold acknowledged writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriteBackDisk<T> {
    /// The disk's name.
    pub disk: T,
}

/// The identity that the lock file records for a LUN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity<T> {
    /// The LUN's name.
    pub lun: T,
    /// Its NGUID, from which its SCSI designators are computed.
    pub bytes: [u8; 16],
}

/// Blocks that no LUN has now, described as a LUN with the name of their last owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetiredRange<T>(pub Lun<T>);

/// LUN numbers that a rule does not use, and for which one of its initiators may still have a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetiredNumbers<T> {
    /// The rule's name.
    pub rule: T,
    bitmap: [u8; 32],
}

impl<T> RetiredNumbers<T> {
    /// The set of `numbers`, for `rule`.
    pub fn new(rule: T, numbers: impl IntoIterator<Item = u8>) -> Self {
        let mut bitmap = [0; _];
        for number in numbers {
            bitmap[usize::from(number / 8)] |= 1 << (number % 8);
        }
        Self { rule, bitmap }
    }

    /// The numbers, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u8> {
        (0..=u8::MAX).filter(|number| self.bitmap[usize::from(number / 8)] & 1 << (number % 8) != 0)
    }
}

/// Puts an initiator under an access rule. A rule exists through its members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member<T> {
    /// The rule's name.
    pub rule: T,
    /// Whom it admits.
    pub initiator: Initiator<T>,
}

/// Whom a rule admits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Initiator<T> {
    /// Whoever no other rule names.
    Anyone,
    /// The SRP initiator on the port with this GUID.
    Port(#[serde(with = "GuidForm")] Guid),
    /// The NVMe host with this NQN.
    Host(T),
}

impl<T: fmt::Display> fmt::Display for Initiator<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anyone => f.write_str("anyone"),
            Self::Port(guid) => guid.fmt(f),
            Self::Host(nqn) => nqn.fmt(f),
        }
    }
}

/// Shows a LUN to the members of a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping<T> {
    /// The rule's name.
    pub rule: T,
    /// The number under which SCSI shows it. Its NVMe namespace ID is one more.
    pub number: u8,
    /// The LUN's name.
    pub lun: T,
    /// Whether writes are refused.
    pub read_only: bool,
}

/// A port that serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// The node GUID of its card.
    #[serde(with = "GuidForm")]
    pub card: Guid,
    /// Its number on that card.
    #[serde(with = "PortNumberForm")]
    pub number: PortNumber,
    /// Whether it serves SRP.
    pub srp: bool,
    /// Whether it serves NVMe over Fabrics, at each of its addresses.
    pub nvme_of: bool,
}

/// A port's IPv4 address in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// The node GUID of the card.
    #[serde(with = "GuidForm")]
    pub card: Guid,
    /// The port's number on that card.
    #[serde(with = "PortNumberForm")]
    pub port: PortNumber,
    /// The partition, with the membership bit set.
    #[serde(with = "PKeyForm")]
    pub partition: PKey,
    /// The address.
    pub ip: Ipv4Addr,
    /// How many of its bits name the network.
    pub prefix_length: u8,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Guid")]
struct GuidForm(u64);

#[derive(Serialize, Deserialize)]
#[serde(remote = "PortNumber")]
struct PortNumberForm(u8);

#[derive(Serialize, Deserialize)]
#[serde(remote = "PKey")]
struct PKeyForm(u16);
