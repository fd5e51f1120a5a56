//! Logins, and the sessions that their channels make up.

use bareib_verbs::time::{Duration, Instant};
use heapless::Vec;

use super::management::{MAX_PENDING_FUNCTIONS, PendingFunction};
use super::wire::{Command, Format, Kind, LoginRejection, LoginRequest, LoginResponse, Rejection, Response};
use super::{SrpChannel, SrpControl};
use crate::control::ControlContext;
use crate::host_table::HostKey;
use crate::logical_unit::NexusId;
use crate::poll_group::{ConnectionId, MESSAGE_BYTES};
use crate::protocol::{Acceptance, Login, Refusal, Session};
use crate::scsi::{Nexus, ScanProgress};
use crate::{DisconnectReason, Initiator, RuleId};

const FORMATS: u16 = Format::DIRECT.bit() | Format::INDIRECT.bit();
/// Every IU that is not a command fits in this length.
const MIN_IU_LEN: u32 = 64;
/// The maximum time from a new login's last channel to its first command.
const SCAN_TIMEOUT: Duration = Duration::from_secs(10);

/// The channels between one initiator port and one target port.
pub struct SessionRecord {
    pub nexus: Nexus,
    host: HostKey,
    /// Cleared when its last channel begins to close, or a new login replaces it.
    is_open: bool,
    open_channel_count: u16,
    /// Its channels that have not drained.
    channel_count: u16,
    scan_deadline: Option<Instant>,
}

pub struct ChannelRecord {
    pub nexus: Nexus,
    pub pending_functions: Vec<PendingFunction, MAX_PENDING_FUNCTIONS>,
}

/// A rejection, and its reason for the event log.
type LoginError = (Rejection, &'static str);

impl SrpControl {
    pub(super) fn handle_login(
        &mut self,
        context: &mut ControlContext,
        login: &Login<'_>,
    ) -> Result<Acceptance, Refusal> {
        let request = LoginRequest::read(&login.request.private_data()).unwrap_or_default();
        let result =
            check_login(context, login, &request).and_then(|rule| self.open_channel(context, login, &request, rule));
        result.map_err(|(code, reason)| {
            let rejection = LoginRejection::new().with_kind(Kind::LOGIN_REJECTION).with_reason(code);
            Refusal { reason, private_data: Vec::from_array(rejection.with_tag(request.tag()).with_formats(FORMATS).0) }
        })
    }

    fn open_channel(
        &mut self,
        context: &mut ControlContext,
        login: &Login<'_>,
        request: &LoginRequest,
        rule: RuleId,
    ) -> Result<Acceptance, LoginError> {
        let host = HostKey { endpoints: login.endpoints, identifier: request.initiator(), name_hash: 0 };
        let existing = self.sessions.values().flatten().find(|it| it.is_open && it.host == host).map(|it| it.nexus.id);
        let joined = existing.filter(|_| request.multichannel() == 1);
        // This comes first even if the login is then refused: its retry finds the old channels' slots free.
        if let (Some(nexus), None) = (existing, joined) {
            let is_member = |id, _: &_| self.channels[id].as_ref().is_some_and(|channel| channel.nexus.id == nexus);
            context.close_connections(DisconnectReason::Replaced, is_member);
            self.end_session(context, nexus);
        }
        let code = if joined.is_some() { Rejection::CHANNEL_LIMIT } else { Rejection::NO_RESOURCES };
        let connection = login.connection.map_err(|reason| (code, reason))?;
        if joined.is_some() && context.count_spare_connections(login.endpoints.initiator) == 0 {
            return Err((code, "the remaining channels are reserved for new sessions"));
        }
        // There are as many session slots as connections.
        let id = joined.or_else(|| self.free_sessions.pop());
        let id = id.ok_or((Rejection::NO_RESOURCES, "the target has all the sessions that it can"))?;
        let session = self.sessions[id].get_or_insert_with(|| SessionRecord {
            nexus: Nexus::open(context.shared, id, rule, host.endpoints, self.hosts.get(host).unwrap_or_default()),
            host,
            is_open: true,
            open_channel_count: 0,
            channel_count: 0,
            scan_deadline: None,
        });
        (session.open_channel_count, session.channel_count) =
            (session.open_channel_count + 1, session.channel_count + 1);
        session.scan_deadline = None;
        session.nexus.attachment().set_scan_overdue(false);
        self.channels[connection] = Some(ChannelRecord { nexus: session.nexus, pending_functions: Vec::new() });

        let (offset, max_iu_len) = (request.immediate_offset(), request.max_iu_len());
        let has_immediate = request.immediate() && offset.is_multiple_of(4) && usize::from(offset) > Command::SIZE;
        let channel =
            SrpChannel { nexus: session.nexus, max_iu_len, immediate_offset: if has_immediate { offset } else { 0 } };
        let response = LoginResponse::new()
            .with_kind(Kind::LOGIN_RESPONSE)
            .with_credits(login.max_depth.into())
            .with_tag(request.tag())
            .with_max_request_len(max_iu_len)
            .with_max_response_len(Response::MAX_SIZE.next_multiple_of(4) as u32)
            .with_formats(FORMATS)
            .with_immediate(has_immediate)
            .with_multichannel(u8::from(existing.is_some()) + u8::from(joined.is_some()));
        Ok(Acceptance {
            depth: login.max_depth,
            session: Session::Srp(channel),
            private_data: Vec::from_array(response.0),
        })
    }

    fn get_session_mut(&mut self, connection: ConnectionId) -> Option<&mut SessionRecord> {
        self.sessions[self.channels[connection].as_ref()?.nexus.id].as_mut()
    }

    pub(super) fn start_scan_timer(&mut self, context: &ControlContext, connection: ConnectionId) {
        self.get_session_mut(connection).into_iter().for_each(|it| it.scan_deadline = Some(context.now + SCAN_TIMEOUT));
    }

    pub(super) fn expire_scan_timers(&self, context: &ControlContext) {
        let is_overdue =
            |session: &&SessionRecord| session.scan_deadline.is_some_and(|deadline| context.now >= deadline);
        self.sessions.values().flatten().filter(is_overdue).for_each(|it| it.nexus.attachment().set_scan_overdue(true));
    }

    /// The nexus is lost. The host's next session inherits its scan progress.
    fn end_session(&mut self, context: &ControlContext, id: NexusId) {
        let Some(session) = self.sessions[id].as_mut().filter(|session| session.is_open) else { return };
        session.is_open = false;
        session.nexus.release_reservations(context.shared);
        let progress = session.nexus.attachment().get_progress();
        if progress != ScanProgress::default() {
            self.hosts.insert(session.host, progress);
        }
    }

    pub(super) fn close_channel(&mut self, context: &ControlContext, connection: ConnectionId) {
        self.channels[connection].iter_mut().for_each(|channel| channel.pending_functions.clear());
        let Some(session) = self.get_session_mut(connection) else { return };
        session.open_channel_count -= 1;
        if let (0, id) = (session.open_channel_count, session.nexus.id) {
            self.end_session(context, id);
        }
    }

    pub(super) fn free_channel(&mut self, connection: ConnectionId) {
        let Some(ChannelRecord { nexus, .. }) = self.channels[connection].take() else { return };
        let remove_channel = |session: &mut SessionRecord| {
            session.channel_count -= 1;
            session.channel_count == 0
        };
        if self.sessions[nexus.id].take_if(remove_channel).is_some() {
            self.free_sessions.push(nexus.id);
        }
    }
}

/// Returns the access rule of a well-formed login.
fn check_login(context: &ControlContext, login: &Login<'_>, request: &LoginRequest) -> Result<RuleId, LoginError> {
    let (endpoints, max_iu_len) = (login.endpoints, request.max_iu_len());
    let rule = context.catalog.find_rule(|initiator| initiator == Initiator::Port(endpoints.initiator));
    let rule = rule.ok_or((Rejection::NO_NEXUS, "no access rule names it"))?;
    let is_other_port = (request.target_extension(), request.target_controller()) != (endpoints.card.0, endpoints.card);
    let checks = [
        (request.kind() != Kind::LOGIN_REQUEST, Rejection::UNSPECIFIED, "its request is not an SRP login"),
        (is_other_port, Rejection::NO_NEXUS, "it asked for another target port"),
        (max_iu_len > MESSAGE_BYTES as u32, Rejection::IU_TOO_LONG, "its commands would be too long"),
        (max_iu_len < MIN_IU_LEN, Rejection::UNSPECIFIED, "its commands would be too short"),
        (request.formats() & !FORMATS != 0, Rejection::BUFFER_FORMAT, "it needs an unknown form of descriptor"),
        (request.multichannel() > 1, Rejection::MULTICHANNEL, "it asked for an unknown treatment of its channels"),
    ];
    checks.into_iter().find(|(has_failed, ..)| *has_failed).map_or(Ok(rule), |(_, code, reason)| Err((code, reason)))
}
