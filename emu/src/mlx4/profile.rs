//! What each model of card reports.

use bareib_mlx4_layout::registers::{CONTROL_BAR, DOORBELL_BAR, FIRST_QUEUE_UAR};
use bareib_mlx4_layout::{AdapterInfo, DeviceCapabilities, FirmwareInfo, FunctionInfo, PortCapabilities};
use bareib_verbs::time::Duration;
use bareib_verbs::{LKey, Mtu};

use crate::CardKind;
use crate::card::{self, board_id};
use crate::pci::{Bar, Capability, Identity};

const UP_TO_QDR: u8 = 7;

const CONNECTX3_PCI: Identity = Identity {
    vendor: 0x15b3,
    device: 0x1003,
    class: 0x02_8000,
    bars: &[
        Bar { index: CONTROL_BAR, size: 1 << 20, prefetchable: false },
        Bar { index: DOORBELL_BAR, size: 8 << 20, prefetchable: true },
    ],
    capabilities: &[
        (Capability::Power, 0x40),
        (Capability::Vpd, 0x48),
        (Capability::MsiX, 0x9c),
        (Capability::Express2, 0x60),
    ],
    vectors: 128,
    msix_table: 0x7_c000,
    msix_pending: 0x7_d000,
    memory: 0..0,
};

static CONNECTX: Identity = Identity { device: 0x6732, class: 0x0c_0600, vectors: 256, ..CONNECTX3_PCI };
static CONNECTX2: Identity = Identity { device: 0x673c, class: 0x0c_0600, vectors: 256, ..CONNECTX3_PCI };
static CONNECTX3: Identity = CONNECTX3_PCI;
static CONNECTX3_PRO: Identity = Identity { device: 0x1007, class: 0x02_0700, ..CONNECTX3_PCI };

/// Assumed: no report gives the pin's number.
const INTERRUPT_PIN: u8 = 33;

/// The firmware's answers to the queries, which are also the limits that the model enforces.
#[derive(Clone, Copy)]
pub(super) struct Profile {
    pub pci: &'static Identity,
    pub firmware: FirmwareInfo,
    pub device: DeviceCapabilities,
    pub function: FunctionInfo,
    pub port: PortCapabilities,
    pub adapter: AdapterInfo,
    description: &'static str,
    start_time: Duration,
}

impl Profile {
    pub fn of(kind: CardKind) -> Self {
        let version = |major, minor, patch| connectx_firmware().with_major(major).with_minor(minor).with_patch(patch);
        let third = Self {
            pci: &CONNECTX3,
            firmware: version(2, 30, 8000),
            device: connectx3_device(),
            function: FunctionInfo::new().with_reserved_eqs(28).with_max_eqs(156).with_reserved_uars(7),
            port: connectx_port(),
            adapter: AdapterInfo::new().with_interrupt_pin(INTERRUPT_PIN).with_board_id(board_id()),
            description: "MT4099 ConnectX3 emulated by bareib",
            start_time: Duration::from_millis(2700),
        };
        // These have no QUERY_FUNC; `function` only repeats what their other answers say.
        let older = Self {
            device: older_device(),
            function: FunctionInfo::new().with_reserved_eqs(4).with_max_eqs(512).with_reserved_uars(1),
            start_time: Duration::from_millis(650),
            ..third
        };
        match kind {
            CardKind::Tavor | CardKind::ArbelCompat | CardKind::Arbel | CardKind::Sinai => {
                unreachable!("{kind} is no ConnectX")
            }
            CardKind::ConnectX => Self {
                pci: &CONNECTX,
                firmware: version(2, 6, 818),
                // This firmware claims 256 BlueFlame registers in a page that holds 8.
                device: older.device.with_log_blueflame_registers(8),
                description: "MT26418 ConnectX emulated by bareib",
                ..older
            },
            // Assumed: the firmware's version, and that its answers are the first generation's.
            CardKind::ConnectX2 => Self {
                pci: &CONNECTX2,
                firmware: version(2, 9, 1000),
                description: "MT26428 ConnectX2 emulated by bareib",
                ..older
            },
            CardKind::ConnectX3 => third,
            // Its first answer reserves fewer EQs than QUERY_FUNC does, which a driver must not believe.
            CardKind::ConnectX3Pro => Self {
                pci: &CONNECTX3_PRO,
                firmware: version(2, 42, 5000),
                device: third.device.with_log_reserved_eqs(3).with_reserved_uars(2).with_memory_extensions(0x3d5b_8ec2),
                description: "MT4103 ConnectX3 Pro emulated by bareib",
                ..third
            },
        }
    }

    /// The part that every family has.
    pub fn common(&self) -> card::Profile {
        let Self { pci, firmware, device, function, port, adapter, description, start_time } = *self;
        card::Profile {
            pci,
            description,
            firmware,
            device,
            adapter,
            reserved_eqs: function.reserved_eqs().into(),
            reserved_mtts: 1 << device.log_reserved_mtts(),
            // Told a count by QUERY_FUNC, Linux puts queues in the pages of EQ doorbells too, so those are no mistake.
            reserved_uars: if device.system_eqs() == 0 { FIRST_QUEUE_UAR } else { function.reserved_uars().into() },
            log_message_size: device.log_message_size(),
            log_pkeys: port.log_pkeys(),
            log_gids: port.log_gids(),
            mtu: port.mtu(),
            speeds: UP_TO_QDR,
            start_time,
        }
    }
}

fn connectx_firmware() -> FirmwareInfo {
    FirmwareInfo::new()
        .with_pages(6168 / 4)
        .with_interface_revision(3)
        .with_log_commands(4)
        .with_clear_interrupt_offset(0xf_0058)
        .with_error_buffer_offset(0x1_f020)
        .with_error_buffer_words(16)
}

fn connectx_port() -> PortCapabilities {
    PortCapabilities::new()
        .with_infiniband(true)
        .with_mtu(Mtu::BYTES_4096)
        .with_widths(3)
        .with_log_gids(7)
        .with_log_pkeys(7)
        .with_log_vlans(7)
        .with_log_macs(7)
        .with_lanes(8)
}

fn older_device() -> DeviceCapabilities {
    connectx3_device()
        .with_system_eqs(0)
        .with_log_reserved_mpts(4)
        .with_log_reserved_mtts(4)
        .with_reserved_uars(1)
        .with_reserved_lkey(LKey(0x500))
        .with_port_management_events(false)
        .with_wide_eqes(false)
        .with_wide_cqes(false)
        .with_memory_extensions(0xcc0)
}

fn connectx3_device() -> DeviceCapabilities {
    let limits = DeviceCapabilities::new()
        .with_ports(2)
        .with_log_qps(24)
        .with_log_srqs(23)
        .with_log_cqs(24)
        .with_log_eqs(9)
        .with_system_eqs(1024)
        .with_log_mpts(24)
        .with_log_pds(23)
        .with_log_groups(16)
        .with_log_group_members(8)
        .with_log_qp_entries(14)
        .with_log_srq_entries(14)
        .with_log_cq_entries(22)
        .with_log_initiator_depth(7)
        .with_log_responder_depth(7)
        .with_log_total_responder_depth(28)
        .with_log_message_size(30)
        .with_send_segments(62)
        .with_send_wqe_size(1008)
        .with_receive_segments(32)
        .with_receive_wqe_size(512)
        .with_ack_delay(15)
        // Assumed: every rate from 2.5 to 40 Gb/s.
        .with_static_rates(0x1f80)
        .with_log_min_page_size(12)
        .with_log_uar_megabytes(2)
        .with_log_blueflame_size(9)
        .with_log_blueflame_registers(3)
        .with_max_icm_size(1 << 40);
    let reserved = limits
        .with_log_reserved_qps(6)
        .with_log_reserved_srqs(6)
        .with_log_reserved_cqs(7)
        .with_log_reserved_eqs(2)
        .with_log_reserved_mpts(8)
        .with_log_reserved_mtts(6)
        .with_reserved_pds(4)
        .with_reserved_uars(7)
        .with_reserved_lkey(LKey(0x8000));
    let sizes = reserved
        .with_qpc_size(256)
        .with_cqc_size(128)
        .with_eqc_size(128)
        .with_srqc_size(128)
        .with_mtt_size(8)
        .with_mpt_size(64)
        .with_cmpt_size(64)
        .with_rdmarc_size(32)
        .with_altc_size(64)
        .with_auxc_size(1);
    sizes
        .with_rc(true)
        .with_uc(true)
        .with_ud(true)
        .with_srq(true)
        .with_pkey_counter(true)
        .with_qkey_counter(true)
        .with_path_migration(true)
        .with_atomics(true)
        .with_address_port_check(true)
        .with_multicast(true)
        .with_port_management_events(true)
        .with_wide_eqes(true)
        .with_wide_cqes(true)
        .with_blueflame(true)
        .with_memory_extensions(0x10_4cc0)
}
