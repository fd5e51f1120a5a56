//! The status of an NVMe queue.

use core::fmt;

use super::{ADMIN_QUEUE, NvmeControl};
use crate::HostName;
use crate::poll_group::ConnectionId;

/// A connection that is a connected NVMe queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStatus {
    /// Its ID: 0 for an admin queue.
    pub queue: u16,
    /// Its controller's ID.
    pub controller: u16,
    /// Whether that is a discovery controller.
    pub discovery: bool,
    /// Whose controller it is.
    pub host: HostName,
}

impl NvmeControl {
    pub(crate) fn get_status(&self, connection: ConnectionId) -> Option<QueueStatus> {
        let queue = self.queues[connection]?;
        let controller = self.controllers[queue.admin?].as_ref()?;
        let (discovery, host) = (controller.is_discovery(), controller.host.clone());
        Some(QueueStatus { queue: queue.id, controller: controller.id, discovery, host })
    }
}

impl fmt::Display for QueueStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.queue {
            ADMIN_QUEUE => f.write_str("admin queue")?,
            queue => write!(f, "I/O queue {queue}")?,
        }
        let kind = if self.discovery { "discovery " } else { "" };
        write!(f, " of {kind}controller {} for host {}", self.controller, self.host)
    }
}
