//! Keeps temporary namespaces inactive until a host has dropped the block devices of an earlier boot.
//!
//! A reconnection looks like a first connection, and Linux runs its I/O queues while it compares identifiers. So a new
//! controller omits those namespaces from its first active namespace list, which makes the host remove them, and then
//! sends a Namespace Attribute Changed event. The host reads that event's log page only after the first scan.

use bareib_nvme_layout::{Command, Subject};

use super::controller::Controller;
use crate::control::ControlContext;
use crate::host_table::HostKey;
use crate::{Grant, Unit};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScanState {
    NotStarted,
    /// The host has had a list without the temporary namespaces.
    FirstListSent,
    /// The host has no device from an earlier boot on this controller.
    Complete,
}

impl Controller {
    /// The active namespace with the ID `lun + 1`.
    pub fn find_namespace<'a>(&self, context: &'a ControlContext, lun: u8) -> Option<(Grant, &'a Unit)> {
        context.catalog.find(self.rule?, lun).filter(|(grant, _)| !grant.temporary || self.scan == ScanState::Complete)
    }

    /// Runs before an Identify command is answered.
    pub fn advance_scan(&mut self, context: &ControlContext, command: &Command) {
        let Some(rule) = self.rule.filter(|_| command.subject() != Subject::CONTROLLER) else { return };
        let starts_scan = command.subject() == Subject::ACTIVE_NAMESPACES && command.namespace() == 0;
        match self.scan {
            // Such a host scans only once.
            _ if !self.has_notice_enabled() => self.scan = ScanState::Complete,
            ScanState::NotStarted if starts_scan => {
                self.scan = ScanState::FirstListSent;
                self.report_changed_namespaces(context, context.catalog.get_temporary_luns(rule));
            }
            // A host that has posted no event request can still rescan.
            ScanState::FirstListSent if starts_scan && !self.events.is_notice_sent() => self.scan = ScanState::Complete,
            _ => {}
        }
    }

    /// Runs when the host reads the Changed Namespace List.
    pub fn finish_first_scan(&mut self) {
        if self.scan == ScanState::FirstListSent {
            self.scan = ScanState::Complete;
        }
    }

    pub fn get_host_key(&self, context: &ControlContext) -> HostKey {
        let name_hash = super::identify::hash_name(self.host.as_bytes()).wrapping_add(self.admin_record.portal.into());
        HostKey { endpoints: context.get_connection(self.admin).endpoints, identifier: self.host_id, name_hash }
    }
}
