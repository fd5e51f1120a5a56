//! The mailboxes that concern ports, management datagrams and multicast.

use bareib_verbs::layout::{at, flag, word};
use bareib_verbs::wire::{Grh, Mad};
use bareib_verbs::{Gid, Lid, Mtu, PortNumber, Qpn, layout};

/// In the operation modifier of `MAD_IFC`: do not check the M_Key.
pub const MAD_IGNORE_M_KEY: u8 = 1;
/// In the operation modifier of `MAD_IFC`: do not check the B_Key.
pub const MAD_IGNORE_B_KEY: u8 = 2;
/// In the operation modifier of `MAD_IFC`: the mailbox says where the MAD came from.
pub const MAD_WITH_ORIGIN: u8 = 4;

layout! {
    /// The input of `SET_PORT` for an InfiniBand port.
    pub struct SetPort[256] {
        /// mlx4: whether to apply `mtu`.
        change_mtu: bool = flag(0, 22),
        /// mlx4: whether to apply `lanes`.
        change_lanes: bool = flag(0, 21),
        /// The largest MTU to offer.
        mtu: Mtu = word(0, 15, 12),
        /// How many data lanes to offer: 1, 2, 4 or 8.
        lanes: u8 = word(0, 7, 4),
        /// Whether to clear the count of Q_Key violations.
        reset_qkey_violations: bool = flag(0, 0),
        /// The capability mask of `PortInfo`. It is always applied.
        capabilities: u32 = at(4),
    }

    /// The input modifier of `MAD_IFC`.
    pub struct MadTarget[4] {
        /// With [`MAD_WITH_ORIGIN`]: the sender's LID.
        source: Lid = at(0),
        /// The port that the MAD is for.
        port: PortNumber = at(3),
    }

    /// The input of `MAD_IFC`. All but the MAD counts only with [`MAD_WITH_ORIGIN`].
    pub struct MadMailbox[512] {
        /// The request.
        mad: Mad = at(0),
        /// The QP that received it.
        local_qpn: Qpn = word(0x100, 23, 0),
        /// The QP that sent it.
        remote_qpn: Qpn = word(0x108, 23, 0),
        /// Its service level.
        service_level: u8 = word(0x10c, 31, 28),
        /// Whether it had a global route header.
        global: bool = flag(0x10c, 23),
        /// The low bits of the LID that it was sent to.
        path_bits: u8 = word(0x10c, 22, 16),
        /// mthca: the sender's LID.
        source: Lid = at(0x10e),
        /// The index of its P_Key.
        pkey_index: u16 = at(0x112),
        /// Its global route header.
        grh: Grh = at(0x140),
    }

    /// The head of an entry of the multicast table. [`MulticastMember`]s fill the rest.
    pub struct MulticastGroup[32] {
        /// The next entry of the hash chain, or 0.
        next: u32 = word(0, 31, 6),
        /// mlx4: 0 for InfiniBand.
        protocol: u8 = word(4, 31, 30),
        /// mlx4: how many members follow.
        members: u32 = word(4, 23, 0),
        /// The group.
        gid: Gid = at(16),
    }

    /// A QP attached to a group.
    pub struct MulticastMember[4] {
        /// mthca: set in each member. The first entry without it ends the list.
        valid: bool = flag(0, 31),
        /// mlx4: whether it is spared its own packets.
        block_loopback: bool = flag(0, 30),
        /// The queue pair.
        qpn: Qpn = word(0, 23, 0),
    }
}
