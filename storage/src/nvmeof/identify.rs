//! What a controller says of itself and its namespaces.

use bareib_nvme_layout::fabrics::MAX_NQN_LEN;
use bareib_nvme_layout::{
    BlockFormat, CAPSULE_LIMITS, CapsuleLimits, Command, Completion, ControllerData, EVERY_NAMESPACE, IDENTIFY_BYTES,
    NamespaceData, NamespaceIdentifier, SUBSYSTEM_NAME, Status, Subject,
};
use bareib_verbs::platform::PAGE_SIZE;
use core::fmt::{self, Write};
use heapless::String;

use super::capsule::{self, Capsule, IN_CAPSULE_BYTES};
use super::controller::{Controller, KEEP_ALIVE_STEP, VERSION};
use super::events::MAX_REQUESTS;
use super::{Continuation, Step, StepResult};
use crate::block::Bytes;
use crate::control::ControlContext;
use crate::poll_group::{Action, DataDirection, MAX_TRANSFER_BYTES};

const IO_CONTROLLER: u8 = 1;
const DISCOVERY_CONTROLLER: u8 = 2;
const NGUID: u8 = 2;
const ALIGNED_DESCRIPTORS: u8 = 2;
const FLUSHES_ALL: u8 = 3;
/// The delay before a host retries a command for a stalled disk. Linux's 5 retries then outlast a disk's reset.
const RETRY_DELAY_DECISECONDS: u16 = 30;
const CAPSULE_UNIT: usize = 16;
const HIGHEST_NAMESPACE: u32 = u8::MAX as u32 + 1;

/// As much of `text` as fits, followed by `padding`.
pub fn pad_text<const N: usize>(text: &str, padding: u8) -> [u8; N] {
    let mut field = [padding; N];
    field.iter_mut().zip(text.bytes()).for_each(|(slot, byte)| *slot = byte);
    field
}

/// A short text, padded with spaces.
pub fn format_field<const N: usize>(text: fmt::Arguments<'_>) -> [u8; N] {
    let mut line = String::<16>::new();
    // Every caller's text fits.
    let _ = line.write_fmt(text);
    pad_text(&line, b' ')
}

pub fn get_firmware_revision() -> [u8; 8] {
    pad_text(env!("CARGO_PKG_VERSION"), b' ')
}

/// FNV-1a.
pub fn hash_name(name: &[u8]) -> u64 {
    name.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
}

/// A hash of the subsystem's name, so that every port and every boot agree.
fn build_serial(name: &str) -> [u8; 20] {
    format_field(format_args!("{:016x}", hash_name(name.as_bytes())))
}

impl Controller {
    pub fn identify(&mut self, context: &ControlContext, capsule: &mut Capsule) -> StepResult {
        capsule.expect_data(DataDirection::ToInitiator, IDENTIFY_BYTES)?;
        let (command, page) = (&capsule.entry, capsule.command.scratch().part(0, IDENTIFY_BYTES));
        page.clear();
        self.advance_scan(context, command);
        let find =
            || capsule::get_lun(command).map(|lun| self.find_namespace(context, lun)).ok_or(Status::INVALID_NAMESPACE);
        match (command.subject(), self.rule) {
            (Subject::CONTROLLER, _) => self.describe_controller(page),
            (Subject::NAMESPACE, Some(_)) => {
                if let Some((grant, unit)) = find()? {
                    let mut data = NamespaceData::new();
                    data.set_blocks(unit.blocks);
                    data.set_capacity(unit.blocks);
                    data.set_used(unit.blocks);
                    data.set_shared(true);
                    data.set_write_protected(grant.read_only);
                    data.set_identity(unit.identity);
                    data.set_first_format(BlockFormat::new().with_log_block_size(unit.block_size.ilog2() as u8));
                    page.write(0, &data.0);
                }
            }
            (Subject::ACTIVE_NAMESPACES, Some(_)) if command.namespace() >= EVERY_NAMESPACE - 1 => {
                return Err(Status::INVALID_NAMESPACE.into());
            }
            (Subject::ACTIVE_NAMESPACES, Some(_)) => {
                let luns = (0..=u8::MAX).filter(|lun| self.find_namespace(context, *lun).is_some());
                luns.map(|lun| u32::from(lun) + 1)
                    .filter(|id| *id > command.namespace())
                    .enumerate()
                    .for_each(|(n, id)| page.write32(n * 4, id.to_le_bytes()));
            }
            (Subject::NAMESPACE_IDENTIFIERS, Some(_)) => {
                let (_, unit) = find()?.ok_or(Status::INVALID_FIELD)?;
                let identifier = NamespaceIdentifier::new().with_kind(NGUID).with_length(unit.identity.len() as u8);
                page.write(0, &identifier.with_value(unit.identity).0);
            }
            (Subject::COMMAND_SET_LIMITS, Some(_)) if command.command_set() == 0 => {}
            _ => return Err(Status::INVALID_FIELD.into()),
        }
        Ok(Step::Act(Action::SendData(IDENTIFY_BYTES as u32), Continuation::Finish))
    }

    fn describe_controller(&self, page: Bytes) {
        let mut data = ControllerData::new();
        data.set_serial(build_serial(self.subsystem));
        data.set_model(pad_text("bareib", b' '));
        data.set_firmware(get_firmware_revision());
        data.set_log_max_transfer((MAX_TRANSFER_BYTES / PAGE_SIZE as u32).ilog2() as u8);
        data.set_id(self.id);
        data.set_version(VERSION);
        data.set_events(self.get_notice().1);
        data.set_long_host_ids(true);
        data.set_traffic_keeps_alive(true);
        data.set_kind(DISCOVERY_CONTROLLER);
        data.set_event_requests(MAX_REQUESTS as u8 - 1);
        data.set_page_offsets(true);
        data.set_keep_alive_step((KEEP_ALIVE_STEP.as_millis() / 100) as u16);
        data.set_max_commands(self.admin_record.max_io_depth);
        data.set_descriptors(ALIGNED_DESCRIPTORS);
        data.set_keyed_descriptors(true);
        data.set_offset_descriptors(true);
        if !self.is_discovery() {
            data.set_kind(IO_CONTROLLER);
            data.set_retry_delay(RETRY_DELAY_DECISECONDS);
            data.set_several_ports(true);
            data.set_several_controllers(true);
            data.set_fixed_firmware(true);
            data.set_firmware_slots(1);
            data.set_command_sizes(Command::SIZE.ilog2() as u8 * 0x11);
            data.set_completion_sizes(Completion::SIZE.ilog2() as u8 * 0x11);
            data.set_namespaces(HIGHEST_NAMESPACE);
            data.set_dataset_management(true);
            data.set_write_zeroes(true);
            data.set_volatile_cache(self.reports_write_cache);
            data.set_flush_of_all(FLUSHES_ALL);
            let limits = CapsuleLimits::new()
                .with_command(((Command::SIZE + IN_CAPSULE_BYTES) / CAPSULE_UNIT) as u32)
                .with_response((Completion::SIZE / CAPSULE_UNIT) as u32)
                .with_descriptors(1);
            page.write(CAPSULE_LIMITS, &limits.0);
        }
        page.write(0, &data.0);
        page.write(SUBSYSTEM_NAME, &pad_text::<MAX_NQN_LEN>(self.subsystem, 0));
    }
}
