//! Log pages. Counters of 128 bits are declared by their lower halves.

use bareib_verbs::layout::little::{at, word};
use bareib_verbs::{PKey, codes, layout};

use crate::Status;

codes! {
    /// LID: names a log page.
    pub struct Page(u8) {
        /// A list of [`ErrorEntry`].
        ERRORS = 0x01,
        /// [`Health`].
        HEALTH = 0x02,
        /// [`FirmwareSlots`].
        FIRMWARE_SLOTS = 0x03,
        /// Up to 1,024 IDs of namespaces that have changed.
        CHANGED_NAMESPACES = 0x04,
        /// A [`DiscoveryHeader`], and a [`DiscoveryEntry`] for each way to a subsystem.
        DISCOVERY = 0x70,
    }
}

layout! {
    /// The result of an Asynchronous Event Request.
    pub struct Event[8] {
        /// Its type: 2 for a notice.
        kind: u8 = word(0, 2, 0),
        /// Which of that type it is.
        detail: u8 = at(1),
        /// The page that says more, and whose reading allows the next one.
        page: Page = at(2),
    }

    /// A command that failed.
    pub struct ErrorEntry[64] {
        /// Counts the errors, from 1.
        count: u64 = at(0),
        /// SQID.
        queue: u16 = at(8),
        /// CID.
        id: u16 = at(10),
        /// How it failed.
        status: Status = word(12, 11, 1),
        /// The byte and bit of the command that was wrong; all ones if that is not known.
        location: u16 = at(14),
        /// LBA.
        block: u64 = at(16),
        /// NSID.
        namespace: u32 = at(24),
    }

    /// SMART / Health Information.
    pub struct Health[512] {
        /// Available Spare, in per cent.
        spare: u8 = at(3),
        /// Data Units Read, each of 512,000 bytes.
        units_read: u64 = at(32),
        /// Data Units Written.
        units_written: u64 = at(48),
        /// Host Read Commands.
        reads: u64 = at(64),
        /// Host Write Commands.
        writes: u64 = at(80),
        /// Power On Hours.
        hours: u64 = at(128),
        /// Media and Data Integrity Errors.
        media_errors: u64 = at(160),
        /// Number of Error Information Log Entries.
        errors: u64 = at(176),
    }

    /// The start of the 512 bytes of Firmware Slot Information.
    pub struct FirmwareSlots[16] {
        /// AFI: the slot that runs.
        active: u8 = word(0, 2, 0),
        /// FRS1.
        first_revision: [u8; 8] = at(8),
    }

    /// The start of the discovery log, in the room of one entry.
    pub struct DiscoveryHeader[16] {
        /// GENCTR: it changes when the log does.
        generation: u64 = at(0),
        /// NUMREC.
        entries: u64 = at(8),
    }

    /// A way to a subsystem. Address and service are text, padded with spaces.
    pub struct DiscoveryEntry[1024] {
        /// TRTYPE: 1 for RDMA.
        transport: u8 = at(0),
        /// ADRFAM: 1 for IPv4.
        family: u8 = at(1),
        /// SUBTYPE: 2 for a subsystem with namespaces.
        subsystem_kind: u8 = at(2),
        /// PORTID.
        port: u16 = at(4),
        /// CNTLID.
        controller: u16 = at(6),
        /// ASQSZ: the most entries of an admin queue.
        admin_entries: u16 = at(8),
        /// TRSVCID.
        service: [u8; 32] = at(32),
        /// SUBNQN.
        subsystem: [u8; 256] = at(256),
        /// TRADDR.
        address: [u8; 256] = at(512),
        /// RDMA_QPTYPE: 1 for reliable connected.
        queue_pair_kind: u8 = at(768),
        /// RDMA_PRTYPE: 2 for InfiniBand.
        provider: u8 = at(769),
        /// RDMA_CMS: 1 for RDMA CM with IP addresses.
        connection_manager: u8 = at(770),
        /// RDMA_PKEY.
        partition: PKey = at(776),
    }
}
