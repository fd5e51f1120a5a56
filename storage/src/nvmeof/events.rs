//! Asynchronous events. Each kind of controller has one: its namespaces, or the discovery log, have changed.

use bareib_nvme_layout::Status;
use bareib_nvme_layout::logs::{Event, Page};
use heapless::Vec;

use super::control::complete_command;
use super::controller::Controller;
use super::{Step, StepResult};
use crate::control::ControlContext;
use crate::lun_set::LunSet;
use crate::poll_group::{Action, RequestHandle};

pub const MAX_REQUESTS: usize = 4;
const NOTICE: u8 = 2;
/// Each notice's detail, and its bit among the events that a host enables.
const NAMESPACES_CHANGED: (u8, u32) = (0x00, 1 << 8);
const DISCOVERY_CHANGED: (u8, u32) = (0xf0, 1 << 31);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Notice {
    #[default]
    None,
    /// It waits for a request.
    Due,
    /// No other is sent until the host has read the log page.
    Sent,
}

#[derive(Default)]
pub struct Events {
    pub enabled: u32,
    pub requests: Vec<RequestHandle, MAX_REQUESTS>,
    /// What the log of changed namespaces holds.
    pub changed: LunSet,
    notice: Notice,
}

impl Events {
    /// A reset ends the requests with no completion.
    pub fn reset(&mut self, context: &ControlContext) {
        core::mem::take(self).requests.iter().for_each(|request| context.resume_request(*request, |_| Action::Drop));
    }

    pub fn is_notice_sent(&self) -> bool {
        self.notice == Notice::Sent
    }

    pub fn mark_page_read(&mut self) {
        (self.notice, self.changed) = (Notice::None, LunSet::default());
    }
}

impl Controller {
    /// Its notice, and the bit that enables that.
    pub fn get_notice(&self) -> (Event, u32) {
        let (page, (detail, bit)) = match self.is_discovery() {
            true => (Page::DISCOVERY, DISCOVERY_CHANGED),
            false => (Page::CHANGED_NAMESPACES, NAMESPACES_CHANGED),
        };
        (Event::new().with_kind(NOTICE).with_detail(detail).with_page(page), bit)
    }

    pub fn request_event(&mut self, context: &ControlContext, handle: RequestHandle) -> StepResult {
        // It may be held indefinitely, and other initiators need the SRQ.
        if context.with_group_of(handle.connection, |group| group.is_srq_crowded(handle.id)) {
            return Err(Status::TOO_MANY_EVENT_REQUESTS.into());
        }
        self.events.requests.push(handle).map_err(|_| Status::TOO_MANY_EVENT_REQUESTS)?;
        self.deliver_notice(context);
        Ok(Step::Hold)
    }

    pub fn report_changed_namespaces(&mut self, context: &ControlContext, changed: LunSet) {
        if !changed.is_empty() {
            self.events.changed.add_all(changed);
            self.raise_notice(context);
        }
    }

    pub fn has_notice_enabled(&self) -> bool {
        self.events.enabled & self.get_notice().1 != 0
    }

    pub fn raise_notice(&mut self, context: &ControlContext) {
        if self.events.notice == Notice::None && self.has_notice_enabled() {
            self.events.notice = Notice::Due;
            self.deliver_notice(context);
        }
    }

    fn deliver_notice(&mut self, context: &ControlContext) {
        if self.events.notice == Notice::Due
            && let Some(request) = self.events.requests.pop()
        {
            self.events.notice = Notice::Sent;
            complete_command(context, request, Status::SUCCESS, u64::from_le_bytes(self.get_notice().0.0));
        }
    }
}
