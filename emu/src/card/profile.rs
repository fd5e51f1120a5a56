//! What a model of card reports, which is also what the model enforces.

use bareib_hca_layout::{AdapterInfo, DeviceCapabilities, FirmwareInfo};
use bareib_verbs::time::Duration;
use bareib_verbs::wire::NodeType;
use bareib_verbs::{Guid, Mtu};

use crate::net::{Node, Port};
use crate::pci::Identity;

/// The `PortInfo` capabilities: traps, path migration, lane mapping, a system image GUID and client reregistration.
const PORT_CAPABILITIES: u32 = 1 << 3 | 1 << 5 | 1 << 6 | 1 << 11 | 1 << 25;

#[derive(Clone, Copy)]
pub(crate) struct Profile {
    pub pci: &'static Identity,
    pub description: &'static str,
    pub firmware: FirmwareInfo,
    pub device: DeviceCapabilities,
    pub adapter: AdapterInfo,
    // The rest is what the families report in different places, or not at all.
    pub reserved_eqs: u64,
    pub reserved_mtts: u64,
    pub reserved_uars: u32,
    pub log_message_size: u8,
    pub log_pkeys: u8,
    pub log_gids: u8,
    pub mtu: Mtu,
    /// The link speeds, as in `PortInfo`.
    pub speeds: u8,
    /// How long `RUN_FW` takes on a real card, if that is known.
    pub start_time: Duration,
}

impl Profile {
    /// The card as the subnet sees it after a reset.
    pub(super) fn node(&self, guid: Guid) -> Node {
        let ports = (1..=self.device.ports()).map(|number| {
            let guid = Guid(guid.0.wrapping_add(number.into()));
            let mut port = Port::new(guid, 1 << self.log_pkeys, 1 << self.log_gids);
            let link = port.info.with_speed_supported(self.speeds).with_speed_enabled(self.speeds);
            port.info = link
                .with_speed_active(1 << self.speeds.ilog2())
                .with_mtu_capability(self.mtu)
                .with_neighbor_mtu(self.mtu)
                .with_capabilities(PORT_CAPABILITIES);
            port
        });
        Node::new(NodeType::ADAPTER, guid, self.pci.device, self.description, ports.collect())
    }
}

/// The board's name, in the order in which the firmware gives its bytes.
pub(crate) fn board_id() -> [u8; 16] {
    std::array::from_fn(|index| b"BAREIB_EMULATED\0"[index ^ 3])
}
