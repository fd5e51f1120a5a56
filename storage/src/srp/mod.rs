//! The SCSI RDMA Protocol: the target, its discovery, and a small initiator.

mod buffer;
mod channel;
mod discovery;
mod initiator;
mod management;
mod session;
pub mod wire;

use bareib_verbs::platform::{Platform, PlatformError};
use bareib_verbs::{Guid, ServiceId, Wait};
pub(crate) use channel::{SrpChannel, SrpCommandState};
pub(crate) use discovery::DiscoveryAgent;
pub use initiator::{Initiator, InitiatorError, Transfer};
use session::{ChannelRecord, SessionRecord};

use crate::control::ControlContext;
use crate::host_table::HostTable;
use crate::logical_unit::NexusId;
use crate::poll_group::{ConnectionId, ControlRequest};
use crate::protocol::{Acceptance, Login, ProtocolControl, Refusal};
use crate::scsi::ScanProgress;
use crate::table::{FreeList, Table};
use crate::{Limits, UnitId};

/// The service that SRP listens on, on the card with this GUID.
pub const fn service(card: Guid) -> ServiceId {
    ServiceId(card.0)
}

pub(crate) struct SrpControl {
    sessions: Table<NexusId, Option<SessionRecord>>,
    free_sessions: FreeList<NexusId>,
    channels: Table<ConnectionId, Option<ChannelRecord>>,
    /// What a session that reconnects during this boot inherits.
    hosts: HostTable<ScanProgress>,
}

impl SrpControl {
    pub fn new(wait: Wait, platform: &impl Platform, limits: &Limits) -> Result<Self, PlatformError> {
        Ok(Self {
            sessions: Table::new(wait, platform, limits.channels, |_| None)?,
            free_sessions: FreeList::new(wait, platform, limits.channels)?,
            channels: Table::new(wait, platform, limits.channels, |_| None)?,
            hosts: HostTable::new(wait, platform, limits)?,
        })
    }
}

impl ProtocolControl for SrpControl {
    fn accept_connection(&mut self, context: &mut ControlContext, login: &Login<'_>) -> Result<Acceptance, Refusal> {
        self.handle_login(context, login)
    }

    fn handle_connected(&mut self, context: &mut ControlContext, connection: ConnectionId) {
        self.start_scan_timer(context, connection);
    }

    fn handle_request(&mut self, context: &mut ControlContext, request: ControlRequest) {
        self.start_task_management(context, &request);
    }

    fn handle_progress(&mut self, context: &mut ControlContext) {
        self.complete_task_management(context);
    }

    fn handle_disconnect(&mut self, context: &mut ControlContext, connection: ConnectionId) {
        self.close_channel(context, connection);
    }

    fn handle_drained(&mut self, context: &mut ControlContext, connection: ConnectionId) {
        self.free_channel(connection);
        self.complete_task_management(context);
    }

    fn handle_timer(&mut self, context: &mut ControlContext) {
        self.expire_scan_timers(context);
    }

    fn handle_catalog_change(&mut self, context: &mut ControlContext, removed_unit: Option<UnitId>) {
        removed_unit.into_iter().for_each(|unit| context.shared.protocols.scsi.forget_unit(unit));
        // A holder that has lost the unit from its map could never release it.
        for (id, unit) in context.shared.logical_units.iter() {
            if let Some(session) = unit.reservation.holder().and_then(|holder| self.sessions[holder].as_ref())
                && session.nexus.map.iter().all(|(_, grant)| grant.unit != id)
            {
                unit.reservation.release(session.nexus.id);
            }
        }
    }
}
