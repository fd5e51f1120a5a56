//! The interface between the core and the fabric protocols. It is the only module that names all of them.

use bareib_cm::wire::Req;
use bareib_verbs::platform::{Platform, PlatformError};
use bareib_verbs::{RKey, Wait};
use heapless::Vec;

use crate::control::ControlContext;
use crate::nvmeof::{NvmeCommandState, NvmeControl, NvmeQueue};
use crate::poll_group::{
    Action, BlockIo, Command, CommandContext, ConnectionId, ControlRequest, Failure, ResponseContext,
};
use crate::scsi::DeviceServer;
use crate::shared::SharedState;
use crate::srp::{SrpChannel, SrpCommandState, SrpControl};
use crate::{Endpoints, Limits, Protocol, UnitId};

/// The maximum length of a response, which is sent inline.
pub const MAX_RESPONSE_BYTES: usize = 56;

/// A protocol's data path, implemented by its per-connection state. It runs on the connection's CPU, in an interrupt.
pub trait FabricProtocol {
    /// Decodes a message if it is a valid read or write, and nothing keeps it from running.
    fn parse_transfer(&self, shared: &'static SharedState, command: &mut Command) -> Option<BlockIo>;

    /// Decodes any message.
    fn parse_command(&self, context: &mut CommandContext<'_>, command: &mut Command) -> Action;

    /// Takes the result of an action. It is not called if the action succeeded and `command.state` is still
    /// [`CommandState::None`]: the response then follows at once.
    fn continue_command(
        &self,
        context: &mut CommandContext<'_>,
        command: &mut Command,
        result: Result<(), Failure>,
    ) -> Action;

    /// Builds the response and passes it to `sink`.
    fn build_response(&self, context: ResponseContext<'_>, command: &Command, sink: impl ResponseSink);
}

/// Takes one response.
pub trait ResponseSink {
    /// Sends `response`, and invalidates the initiator's `key` if the HCA can. The command's message is then gone.
    fn send_response(self, response: &[u8], key: Option<RKey>);
}

/// A protocol's control plane. It runs in a task, one call at a time.
pub trait ProtocolControl {
    fn accept_connection(&mut self, context: &mut ControlContext, login: &Login<'_>) -> Result<Acceptance, Refusal>;

    /// The connection's QP has reached RTS. Its first commands may have arrived earlier.
    fn handle_connected(&mut self, _context: &mut ControlContext, _connection: ConnectionId) {}

    /// Takes a request after [`Action::Control`]. It owns the request until it resumes it or the connection closes.
    fn handle_request(&mut self, context: &mut ControlContext, request: ControlRequest);

    /// An aborted request has ended, or a fence has completed.
    fn handle_progress(&mut self, _context: &mut ControlContext) {}

    /// The connection has begun to close. The protocol must forget the requests of it that it owns.
    fn handle_disconnect(&mut self, context: &mut ControlContext, connection: ConnectionId);

    /// No request of the connection is left at an HCA or a disk. Its ID is reused after this call.
    fn handle_drained(&mut self, context: &mut ControlContext, connection: ConnectionId);

    /// Runs every [`TIMER_PERIOD`](crate::control::TIMER_PERIOD).
    fn handle_timer(&mut self, context: &mut ControlContext);

    /// LUN maps have changed, and `removed_unit` has left the catalog.
    fn handle_catalog_change(&mut self, context: &mut ControlContext, removed_unit: Option<UnitId>);
}

/// A connection request.
pub struct Login<'a> {
    pub endpoints: Endpoints,
    pub request: &'a Req,
    /// The ID that the connection gets if it is accepted, or why none is available.
    pub connection: Result<ConnectionId, &'static str>,
    /// The maximum queue depth that receive buffers can back.
    pub max_depth: u16,
    pub receives: ReceiveSource,
}

/// Where the connections of a card get their receive buffers.
#[derive(Clone, Copy)]
pub enum ReceiveSource {
    /// From SRQs, which have this many on all CPUs together.
    Shared(u16),
    /// From the target's pool, for each QP's own receive queue. The card's QPs may take this many in total.
    Dedicated(u16),
}

/// The parameters of an accepted connection. [`ProtocolControl::handle_drained`] is certain to follow.
pub struct Acceptance {
    /// The maximum number of outstanding commands.
    pub depth: u16,
    pub session: Session,
    pub private_data: Vec<u8, 64>,
}

pub struct Refusal {
    /// For the event log.
    pub reason: &'static str,
    pub private_data: Vec<u8, 64>,
}

/// A connection's protocol state, which its poll group stores.
#[derive(Clone, Copy)]
pub enum Session {
    Srp(SrpChannel),
    Nvme(NvmeQueue),
}

impl Default for Session {
    fn default() -> Self {
        Self::Nvme(NvmeQueue::default())
    }
}

impl FabricProtocol for Session {
    #[inline(always)]
    fn parse_transfer(&self, shared: &'static SharedState, command: &mut Command) -> Option<BlockIo> {
        match self {
            Self::Srp(channel) => channel.parse_transfer(shared, command),
            Self::Nvme(queue) => queue.parse_transfer(shared, command),
        }
    }

    fn parse_command(&self, context: &mut CommandContext<'_>, command: &mut Command) -> Action {
        match self {
            Self::Srp(channel) => channel.parse_command(context, command),
            Self::Nvme(queue) => queue.parse_command(context, command),
        }
    }

    fn continue_command(
        &self,
        context: &mut CommandContext<'_>,
        command: &mut Command,
        result: Result<(), Failure>,
    ) -> Action {
        match self {
            Self::Srp(channel) => channel.continue_command(context, command, result),
            Self::Nvme(queue) => queue.continue_command(context, command, result),
        }
    }

    #[inline(always)]
    fn build_response(&self, context: ResponseContext<'_>, command: &Command, sink: impl ResponseSink) {
        match self {
            Self::Srp(channel) => channel.build_response(context, command, sink),
            Self::Nvme(queue) => queue.build_response(context, command, sink),
        }
    }
}

/// A command's protocol state, which its request stores.
#[derive(Clone, Copy, Default)]
#[repr(u8)]
pub enum CommandState {
    /// The command succeeds if its action does.
    #[default]
    None,
    Srp(SrpCommandState),
    Nvme(NvmeCommandState),
}

/// The protocols' state that all CPUs read.
pub struct SharedProtocolState {
    pub scsi: DeviceServer,
}

impl SharedProtocolState {
    pub fn new(wait: Wait, platform: &impl Platform, limits: &Limits) -> Result<Self, PlatformError> {
        Ok(Self { scsi: DeviceServer::new(wait, platform, limits)? })
    }
}

/// Every protocol's control plane.
pub struct ProtocolControls {
    pub srp: SrpControl,
    pub nvme: NvmeControl,
}

impl ProtocolControls {
    pub fn new(wait: Wait, platform: &impl Platform, limits: &Limits) -> Result<Self, PlatformError> {
        Ok(Self { srp: SrpControl::new(wait, platform, limits)?, nvme: NvmeControl::new(wait, platform, limits)? })
    }

    pub fn get_mut(&mut self, protocol: Protocol) -> &mut dyn ProtocolControl {
        match protocol {
            Protocol::Srp => &mut self.srp,
            Protocol::Nvme => &mut self.nvme,
        }
    }
}
