//! The capsules and the CM private data that a host sends.

use std::net::Ipv4Addr;

use bareib_nvme_layout::fabrics::{
    ANY_CONTROLLER, BY_DESCRIPTOR, ConnectData, Descriptor, DescriptorKind, FabricsKind, QueueRequest,
};
use bareib_nvme_layout::logs::Page;
use bareib_nvme_layout::{AdminOpcode, Command, Feature, IoOpcode, Subject, registers};
use bareib_storage::nvmeof::SubsystemConfig;
use bareib_verbs::Remote;
use bareib_verbs::layout;
use bareib_verbs::layout::{at, bits};

/// The target's IP address.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// The host NQN.
pub const HOST: &str = "nqn.2026-12.org.bareib:host";
/// The default number of entries in a queue.
pub const ENTRIES: u16 = 32;
/// The value of CC with which Linux enables a controller.
pub const ENABLED: u64 = 0x46_0001;

layout! {
    /// The private data of a request: RDMA CM's header, and then NVMe's own.
    pub struct RdmaHeader[68] {
        /// The IP version.
        ip_version: u8 = bits(8, 4),
        /// The target's IPv4 address.
        destination: [u8; 4] = at(32),
        /// NVMe's private data.
        request: QueueRequest = at(36),
    }
}

/// Builds the CM private data for queue `queue_id`.
pub fn build_rdma_header(queue_id: u16) -> RdmaHeader {
    let request = QueueRequest::new().with_queue(queue_id).with_receive_entries(ENTRIES).with_send_entries(ENTRIES - 1);
    RdmaHeader::new().with_ip_version(4).with_destination(ADDRESS.octets()).with_request(request)
}

/// Pads `text` to the size of an NQN field.
pub fn encode_nqn(text: &str) -> [u8; 256] {
    bareib_mad::wire::fill(text)
}

/// Builds the Connect data for a new controller of the default subsystem.
pub fn build_connect_data() -> ConnectData {
    let data = ConnectData::new().with_host_id([7; 16]).with_controller(ANY_CONTROLLER);
    data.with_host(encode_nqn(HOST)).with_subsystem(encode_nqn(SubsystemConfig::default().name))
}

/// Builds an admin command with an empty keyed SGL.
pub fn build_admin(opcode: AdminOpcode) -> Command {
    let empty_sgl = Descriptor::new().with_kind(DescriptorKind::KEYED);
    Command::new().with_admin_opcode(opcode).with_pointer_kind(BY_DESCRIPTOR).with_descriptor(empty_sgl)
}

/// Builds a Fabrics command.
pub fn build_fabrics(kind: FabricsKind) -> Command {
    build_admin(AdminOpcode::FABRICS).with_fabrics_kind(kind)
}

/// Builds a Connect command for queue `queue_id`.
pub fn build_connect(queue_id: u16) -> Command {
    build_fabrics(FabricsKind::CONNECT).with_connect_queue(queue_id).with_connect_entries(ENTRIES - 1)
}

/// Builds a Property Set command that writes `value` to CC.
pub fn build_set_configuration(value: u64) -> Command {
    build_fabrics(FabricsKind::PROPERTY_SET).with_property(registers::CONFIGURATION as u32).with_property_value(value)
}

/// Builds a Set Features command.
pub fn build_set_feature(feature: Feature, value: u32) -> Command {
    build_admin(AdminOpcode::SET_FEATURES).with_feature(feature).with_value(value)
}

/// Builds an Identify command.
pub fn build_identify(subject: Subject, namespace: u32) -> Command {
    build_admin(AdminOpcode::IDENTIFY).with_subject(subject).with_namespace(namespace)
}

/// Builds a Get Log Page command for `len` bytes.
pub fn build_get_log_page(page: Page, len: usize) -> Command {
    build_admin(AdminOpcode::GET_LOG_PAGE).with_page(page).with_page_words(len as u32 / 4 - 1)
}

/// Builds an I/O command for `len` bytes from `lba`, on the namespace whose NSID is `lun + 1`.
pub fn build_io(opcode: IoOpcode, lun: u8, lba: u64, len: usize) -> Command {
    let command = build_admin(AdminOpcode(opcode.0)).with_namespace(u32::from(lun) + 1);
    command.with_first_block(lba).with_blocks((len / 512).saturating_sub(1) as u16)
}

/// Builds an SGL descriptor for `len` bytes at `offset` in the in-capsule data.
pub fn build_in_capsule_sgl(offset: u64, len: usize) -> Descriptor {
    Descriptor::new().with_kind(DescriptorKind::IN_CAPSULE).with_address(offset).with_length(len as u32)
}

/// Builds an SGL descriptor for `len` bytes at `offset` in `memory`.
pub fn build_keyed_sgl(memory: Remote, offset: usize, len: usize) -> Descriptor {
    let start = memory.plus(offset as u64);
    let descriptor = Descriptor::new().with_kind(DescriptorKind::KEYED);
    descriptor.with_address(start.address).with_key(start.key).with_keyed_length(len as u32)
}
