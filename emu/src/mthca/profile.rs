//! What each model of card reports. Values marked as assumed have no public source.

use std::ops::Range;

use bareib_mthca_layout::registers::{CLEAR_INTERRUPT, CONTROL_BAR, DOORBELL_BAR, MEMORY_BAR};
use bareib_mthca_layout::{AdapterInfo, DeviceCapabilities, FirmwareInfo, LOG_MESSAGE_SIZE, MTT_SEGMENT_SIZE, Mtt};
use bareib_verbs::Mtu;
use bareib_verbs::time::Duration;

use crate::CardKind;
use crate::card::{Profile, board_id};
use crate::pci::{Bar, Capability, Identity};

const MEMORY_SIZE: u64 = 128 << 20;
/// Where the card finds its own memory and BAR 0. Assumed: both are unlike any address on the host's side.
const MEMORY: Range<u64> = 0xff_0000_e000_0000..0xff_0000_e000_0000 + MEMORY_SIZE;
const REGISTERS: u64 = 0xd820_0000;
/// How much of the end of that memory the firmware takes. Assumed.
const FIRMWARE_SIZE: u64 = 6 << 20;
const SDR: u8 = 1;
const UP_TO_DDR: u8 = 3;

const CONTROL: Bar = Bar { index: CONTROL_BAR, size: 1 << 20, prefetchable: false };
const DOORBELLS: Bar = Bar { index: DOORBELL_BAR, size: 8 << 20, prefetchable: true };

const ARBEL: Identity = Identity {
    vendor: 0x15b3,
    device: 0x6282,
    class: 0x0c_0600,
    bars: &[CONTROL, DOORBELLS],
    capabilities: &[
        (Capability::Power, 0x40),
        (Capability::Vpd, 0x48),
        (Capability::Msi, 0x90),
        (Capability::MsiX, 0x84),
        (Capability::Express1, 0x60),
    ],
    vectors: 32,
    msix_table: 0x8_2000,
    msix_pending: 0x8_2200,
    memory: 0..0,
};
const SINAI: Identity = Identity { device: 0x6274, ..ARBEL };
const ARBEL_COMPAT: Identity = Identity {
    device: 0x6278,
    bars: &[CONTROL, DOORBELLS, Bar { index: MEMORY_BAR, size: MEMORY_SIZE, prefetchable: true }],
    memory: MEMORY,
    ..ARBEL
};
/// Its memory is hidden. The place of its MSI-X table is assumed.
const TAVOR: Identity = Identity {
    device: 0x5a44,
    capabilities: &[
        (Capability::MsiX, 0x40),
        (Capability::Vpd, 0x50),
        (Capability::Msi, 0x60),
        (Capability::PciX, 0x70),
    ],
    memory: MEMORY,
    ..ARBEL
};

/// The answers are those of firmware 4.6.2 in Tavor mode and of Sinai's 1.2.0. They are assumed to hold for the other
/// card of each mode, and for the versions given here, which are the last that Linux knows of.
pub(super) fn of(kind: CardKind) -> Profile {
    let (profile, [major, minor, patch]) = match kind {
        CardKind::Tavor => {
            (Profile { speeds: SDR, ..tavor_mode(&TAVOR, "MT23108 InfiniHost emulated by bareib") }, [3, 5, 0])
        }
        CardKind::ArbelCompat => (tavor_mode(&ARBEL_COMPAT, "MT25208 InfiniHostEx emulated by bareib"), [4, 8, 200]),
        CardKind::Sinai => (mem_free(&SINAI, "MT25204 InfiniHostLx emulated by bareib", kind.ports()), [1, 2, 0]),
        _ => (mem_free(&ARBEL, "MT25218 InfiniHostEx emulated by bareib", kind.ports()), [5, 3, 0]),
    };
    Profile { firmware: profile.firmware.with_major(major).with_minor(minor).with_patch(patch), ..profile }
}

fn tavor_mode(pci: &'static Identity, description: &'static str) -> Profile {
    let base = common(pci, description);
    let firmware = base.firmware.with_log_commands(6).with_start(MEMORY.end - FIRMWARE_SIZE).with_end(MEMORY.end - 1);
    let queues = base.device.with_ports(2).with_log_qp_entries(16).with_log_srq_entries(16);
    // The reserved SRQs and the revision are assumed.
    let device = with_wqes(queues, 59, 1008).with_log_reserved_srqs(4);
    let adapter = base.adapter.with_vendor(pci.vendor.into()).with_device(pci.device.into()).with_revision(0xa1);
    let reserved_mtts = base.reserved_mtts * (MTT_SEGMENT_SIZE / Mtt::SIZE) as u64;
    Profile { firmware, device, adapter, reserved_mtts, ..base }
}

fn mem_free(pci: &'static Identity, description: &'static str, ports: u8) -> Profile {
    let base = common(pci, description);
    let firmware = base
        .firmware
        .with_log_commands(4)
        .with_pages(5136 / 4)
        .with_clear_interrupt_offset(REGISTERS + CLEAR_INTERRUPT as u64)
        .with_eq_arm_offset(REGISTERS + 0x6_1748)
        .with_eq_consumer_offset(REGISTERS + 0x7_2000);
    let queues = base.device.with_ports(ports).with_log_qp_entries(14).with_log_srq_entries(14);
    // The size of the ICM address space is assumed.
    let device = with_wqes(queues, 27, 496)
        .with_log_reserved_srqs(6)
        .with_reserved_pds(4)
        .with_mtt_size(8)
        .with_mpt_size(64)
        .with_max_icm_size(1 << 39);
    Profile { firmware, device, ..base }
}

fn with_wqes(device: DeviceCapabilities, segments: u8, size: u16) -> DeviceCapabilities {
    device
        .with_send_segments(segments)
        .with_receive_segments(segments)
        .with_send_wqe_size(size)
        .with_receive_wqe_size(size)
}

fn common(pci: &'static Identity, description: &'static str) -> Profile {
    let known = DeviceCapabilities::new()
        .with_flags(0x0037_0347)
        .with_log_reserved_qps(10)
        .with_log_reserved_cqs(7)
        .with_log_reserved_mpts(4)
        .with_log_reserved_mtts(4)
        .with_reserved_uars(1)
        .with_log_eqs(6)
        .with_log_cq_entries(17)
        .with_log_uar_megabytes(3)
        .with_qpc_size(256)
        .with_cqc_size(64)
        .with_eqc_size(64)
        .with_srqc_size(32)
        .with_mtu(Mtu::BYTES_2048)
        .with_log_pkeys(6)
        .with_log_gids(5);
    // All the rest is assumed.
    let device = known
        .with_log_qps(24)
        .with_log_srqs(10)
        .with_log_cqs(24)
        .with_log_mpts(24)
        .with_log_pds(23)
        .with_log_groups(13)
        .with_log_group_members(6)
        .with_log_initiator_depth(7)
        .with_log_responder_depth(7)
        .with_log_total_responder_depth(28)
        .with_ack_delay(15)
        .with_widths(3)
        .with_lanes(8)
        .with_static_rates(0xf)
        .with_log_min_page_size(12)
        .with_altc_size(32)
        .with_uar_scratch_size(32);
    Profile {
        pci,
        description,
        firmware: FirmwareInfo::new().with_error_buffer_offset(REGISTERS + 0x8_2a50).with_error_buffer_words(16),
        device,
        adapter: AdapterInfo::new().with_interrupt_pin(31).with_board_id(board_id()),
        reserved_eqs: 1 << device.log_reserved_eqs(),
        reserved_mtts: 1 << device.log_reserved_mtts(),
        reserved_uars: device.reserved_uars().into(),
        log_message_size: LOG_MESSAGE_SIZE,
        log_pkeys: device.log_pkeys(),
        log_gids: device.log_gids(),
        mtu: device.mtu(),
        speeds: UP_TO_DDR,
        start_time: Duration::ZERO,
    }
}
