//! The Identify command: controller identity, limits and namespaces.

use bareib_block::Geometry;
use bareib_nvme_layout::{AdminOpcode, Command, ControllerData, IDENTIFY_BYTES, NamespaceData, Subject};
use bareib_platform::{PAGE_SIZE, Platform, Wait};
use heapless::{String, Vec};

use crate::command::MAX_TRANSFER_BYTES;
use crate::device::Device;
use crate::{Error, MAX_NAMESPACES};

/// The first version with an active namespace list.
const VERSION_1_1: u32 = 0x1_01_00;
/// 65,536 blocks of 512 bytes, the limit of the NLB field.
const MAX_WRITE_ZEROES_BYTES: u32 = 32 << 20;
const MAX_DISCARD_BYTES: u32 = 1 << 30;
pub const MIN_SHUTDOWN_TIMEOUT_MS: u32 = 5_000;
const MAX_SHUTDOWN_TIMEOUT_MS: u32 = 60_000;

/// A controller's identification strings, without padding. A byte that is not printable ASCII becomes `?`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// The serial number (SN).
    pub serial: String<20>,
    /// The model number (MN).
    pub model: String<40>,
    /// The firmware revision (FR).
    pub firmware: String<8>,
}

/// The Identify data that the driver uses.
pub struct ControllerInfo {
    pub identity: Identity,
    pub shutdown_timeout_ms: u32,
    pub has_volatile_cache: bool,
    /// Each active NSID, with its geometry or the reason why it is unsupported.
    pub namespaces: Vec<(u32, Result<Geometry, Error>), MAX_NAMESPACES>,
}

fn parse_string<const N: usize>(field: [u8; N]) -> String<N> {
    let padded = field.map(|byte| if byte == 0 { b' ' } else { byte });
    padded.trim_ascii().iter().map(|&byte| if matches!(byte, b' '..=b'~') { char::from(byte) } else { '?' }).collect()
}

fn parse_geometry(controller: &ControllerData, id: u32, namespace: &NamespaceData) -> Result<Geometry, Error> {
    let block_size = match (namespace.format().metadata(), namespace.format().log_block_size()) {
        (0, lbads @ (9 | 12)) => 1 << lbads,
        (0, lbads) => return Err(Error::BlockSize { id, lbads }),
        (bytes, _) => return Err(Error::Metadata { id, bytes }),
    };
    let max_command_bytes = match controller.log_max_transfer() {
        mdts @ 1..16 => MAX_WRITE_ZEROES_BYTES.min((PAGE_SIZE as u32) << mdts),
        _ => MAX_WRITE_ZEROES_BYTES,
    };
    let block_count = namespace.blocks();
    let size = block_count.checked_mul(block_size.into()).ok_or(Error::NamespaceTooLarge { id, block_count })?;
    Ok(Geometry {
        // MDTS does not apply to Write Zeroes, but some controllers enforce it there.
        longest_zero: if controller.write_zeroes() { max_command_bytes } else { 0 },
        longest_discard: if controller.dataset_management() { MAX_DISCARD_BYTES } else { 0 },
        volatile_cache: controller.volatile_cache(),
        ..Geometry::new(size, block_size, max_command_bytes.min(MAX_TRANSFER_BYTES as u32))
    })
}

impl<P: Platform> Device<P> {
    /// Reads the data structure that `cns` selects into `identify_buffer`.
    async fn execute_identify(&self, wait: Wait, cns: Subject, nsid: u32) -> Result<(), Error> {
        self.identify_buffer.part(0, IDENTIFY_BYTES).clear();
        let command = Command::new()
            .with_admin_opcode(AdminOpcode::IDENTIFY)
            .with_first_page(self.identify_buffer.address())
            .with_subject(cns)
            .with_namespace(nsid);
        self.execute_admin_command(wait, &command).await.map(drop)
    }

    pub async fn identify_controller(&self, wait: Wait) -> Result<ControllerInfo, Error> {
        self.execute_identify(wait, Subject::CONTROLLER, 0).await?;
        let mut controller = ControllerData::new();
        self.identify_buffer.read(0, &mut controller.0);
        let mut nsids: [u32; MAX_NAMESPACES] = core::array::from_fn(|index| index as u32 + 1);
        if controller.version() >= VERSION_1_1 {
            self.execute_identify(wait, Subject::ACTIVE_NAMESPACES, 0).await?;
            nsids = core::array::from_fn(|index| u32::from_le_bytes(self.identify_buffer.read32(index * 4)));
        }
        let mut namespaces = Vec::new();
        for nsid in nsids.into_iter().filter(|nsid| (1..=controller.namespaces()).contains(nsid)) {
            self.execute_identify(wait, Subject::NAMESPACE, nsid).await?;
            let mut namespace = NamespaceData::new();
            self.identify_buffer.read(0, &mut namespace.0);
            if namespace.blocks() != 0 {
                // `namespaces` has the capacity of `nsids`.
                let _ = namespaces.push((nsid, parse_geometry(&controller, nsid, &namespace)));
            }
        }
        let rtd3e_ms = controller.shutdown_microseconds().div_ceil(1000);
        Ok(ControllerInfo {
            identity: Identity {
                serial: parse_string(controller.serial()),
                model: parse_string(controller.model()),
                firmware: parse_string(controller.firmware()),
            },
            shutdown_timeout_ms: rtd3e_ms.clamp(MIN_SHUTDOWN_TIMEOUT_MS, MAX_SHUTDOWN_TIMEOUT_MS),
            has_volatile_cache: controller.volatile_cache(),
            namespaces,
        })
    }
}
