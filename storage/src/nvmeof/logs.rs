//! Log pages, which are rebuilt for each 4 KiB part that is sent.

use bareib_nvme_layout::fabrics::ANY_CONTROLLER;
use bareib_nvme_layout::logs::{DiscoveryEntry, DiscoveryHeader, ErrorEntry, FirmwareSlots, Health, Page};
use bareib_nvme_layout::{EVERY_NAMESPACE, Status};
use bareib_verbs::time::Instant;

use super::capsule::Capsule;
use super::controller::Controller;
use super::identify::{format_field, get_firmware_revision, pad_text};
use super::portal::{ADMIN_ENTRIES, Portals};
use super::{Continuation, Step, StepResult};
use crate::block::Bytes;
use crate::control::ControlContext;
use crate::poll_group::{Action, DataDirection, MAX_TRANSFER_BYTES, SCRATCH_BYTES};

const DATA_UNIT: u64 = 512_000;
const FIRMWARE_PAGE_BYTES: usize = 512;
const CHANGED_PAGE_BYTES: usize = 4096;
const RDMA: u8 = 1;
const IPV4: u8 = 1;
const WITH_NAMESPACES: u8 = 2;
const RELIABLE_CONNECTED: u8 = 1;
const INFINIBAND: u8 = 2;
const RDMA_CM: u8 = 1;

/// The part of a page that is being sent.
struct Window {
    bytes: Bytes,
    start: u64,
}

impl Window {
    /// Puts `bytes` at `offset` in the page, as far as that shows.
    fn put(&self, offset: usize, bytes: &[u8]) {
        let hidden = self.start.saturating_sub(offset as u64).min(bytes.len() as u64) as usize;
        let index = ((offset as u64).saturating_sub(self.start) as usize).min(self.bytes.size());
        let shown = &bytes[hidden..];
        self.bytes.write(index, &shown[..shown.len().min(self.bytes.size() - index)]);
    }
}

impl Controller {
    /// Sends the next part of what Get Log Page asks for, of which `sent` bytes have gone.
    pub fn send_log(
        &mut self,
        context: &ControlContext,
        portals: &Portals,
        capsule: &mut Capsule,
        sent: u32,
    ) -> StepResult {
        let command = &{ capsule.entry };
        let (offset, len) = (command.page_offset(), (u64::from(command.page_words()) + 1) * 4);
        if len > MAX_TRANSFER_BYTES.into() || !offset.is_multiple_of(4) {
            return Err(Status::INVALID_FIELD.into());
        }
        let part = (len as u32 - sent).min(SCRATCH_BYTES as u32);
        let window = Window {
            bytes: capsule.command.scratch().part(0, part as usize),
            start: offset.saturating_add(sent.into()),
        };
        window.bytes.clear();
        let size = match command.page() {
            Page::DISCOVERY if self.is_discovery() => self.list_portals(portals, &window),
            _ if self.is_discovery() => return Err(Status::INVALID_LOG_PAGE.into()),
            Page::ERRORS => {
                window.put(0, &self.last_error.0);
                ErrorEntry::SIZE
            }
            Page::HEALTH if !matches!(command.namespace(), 0 | EVERY_NAMESPACE) => {
                return Err(Status::INVALID_FIELD.into());
            }
            Page::HEALTH => self.report_health(context, &window),
            Page::FIRMWARE_SLOTS => {
                window.put(0, &FirmwareSlots::new().with_active(1).with_first_revision(get_firmware_revision()).0);
                FIRMWARE_PAGE_BYTES
            }
            Page::CHANGED_NAMESPACES => {
                let ids = self.events.changed.iter().map(|lun| u32::from(lun) + 1);
                ids.enumerate().for_each(|(n, id)| window.put(n * 4, &id.to_le_bytes()));
                CHANGED_PAGE_BYTES
            }
            _ => return Err(Status::INVALID_LOG_PAGE.into()),
        };
        if offset > size as u64 {
            return Err(Status::INVALID_FIELD.into());
        }
        if sent == 0 {
            capsule.expect_data(DataDirection::ToInitiator, len as usize)?;
            // From here on a change raises a new event, since what is being sent lacks it.
            if command.page() == self.get_notice().0.page() && !command.retain_event() {
                self.events.mark_page_read();
                self.finish_first_scan();
            }
        }
        let continuation =
            if u64::from(sent + part) < len { Continuation::Log(sent + part) } else { Continuation::Finish };
        Ok(Step::Act(Action::SendData(part), continuation))
    }

    fn report_health(&self, context: &ControlContext, window: &Window) -> usize {
        let (counters, mut health) = (context.sum_counters(), Health::new());
        health.set_spare(100);
        health.set_units_read(counters.bytes_read.div_ceil(DATA_UNIT));
        health.set_units_written(counters.bytes_written.div_ceil(DATA_UNIT));
        health.set_reads(counters.reads);
        health.set_writes(counters.writes);
        health.set_hours((context.now - Instant::ZERO).as_secs() / 3600);
        health.set_media_errors(counters.disk_errors);
        health.set_errors(self.last_error.count());
        window.put(0, &health.0);
        Health::SIZE
    }

    fn list_portals(&self, portals: &Portals, window: &Window) -> usize {
        let mut count = 0;
        for (index, _, subsystem, portal) in portals.iter().filter(|_| self.is_admitted) {
            let mut entry = DiscoveryEntry::new();
            entry.set_transport(RDMA);
            entry.set_family(IPV4);
            entry.set_subsystem_kind(WITH_NAMESPACES);
            entry.set_port(u16::from(index) + 1);
            entry.set_controller(ANY_CONTROLLER);
            entry.set_admin_entries(ADMIN_ENTRIES);
            entry.set_service(format_field(format_args!("{}", subsystem.port_number)));
            entry.set_subsystem(pad_text(subsystem.name, 0));
            entry.set_address(format_field(format_args!("{}", portal.address)));
            entry.set_queue_pair_kind(RELIABLE_CONNECTED);
            entry.set_provider(INFINIBAND);
            entry.set_connection_manager(RDMA_CM);
            entry.set_partition(portal.pkey);
            count += 1;
            window.put(count * DiscoveryEntry::SIZE, &entry.0);
        }
        window.put(0, &DiscoveryHeader::new().with_generation(portals.generation.into()).with_entries(count as u64).0);
        (count + 1) * DiscoveryEntry::SIZE
    }
}
