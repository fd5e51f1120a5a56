//! The state that all poll groups and the control plane share. It is read without a lock.

use bareib_verbs::Wait;
use bareib_verbs::platform::{Platform, PlatformError};

use crate::logical_unit::{LogicalUnit, RangeLocks, WriteLossTracker};
use crate::poll_group::{LunMap, Mailboxes};
use crate::protocol::SharedProtocolState;
use crate::table::Table;
use crate::{Limits, MAX_RULES, MAX_UNITS, RuleId, UnitId};

pub struct SharedState {
    pub lun_maps: Table<RuleId, LunMap>,
    pub logical_units: Table<UnitId, LogicalUnit>,
    pub range_locks: RangeLocks,
    pub write_losses: WriteLossTracker,
    pub mailboxes: Mailboxes,
    pub protocols: SharedProtocolState,
}

impl SharedState {
    pub fn new(wait: Wait, platform: &impl Platform, limits: &Limits, cpu_count: usize) -> Result<Self, PlatformError> {
        let request_count = limits.get_group_request_count(cpu_count);
        Ok(Self {
            lun_maps: Table::new(wait, platform, MAX_RULES as u16, |_| LunMap::new())?,
            logical_units: Table::new(wait, platform, MAX_UNITS as u16, |_| LogicalUnit::default())?,
            range_locks: RangeLocks::new(wait, platform, cpu_count, request_count)?,
            write_losses: WriteLossTracker::new(wait, platform, limits)?,
            mailboxes: Mailboxes::new(wait, platform, cpu_count, request_count)?,
            protocols: SharedProtocolState::new(wait, platform, limits)?,
        })
    }
}
