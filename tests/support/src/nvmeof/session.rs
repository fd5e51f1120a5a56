//! A host's association with a controller.

use bareib_nvme_layout::{AdminOpcode, IoOpcode};
use bareib_verbs::Wait;

use super::{NvmeQueue, build_admin, build_connect_data, build_io};
use crate::Node;
use crate::disk::SLOW_LUN;

/// An enabled controller with one I/O queue.
pub struct NvmeSession {
    /// The admin queue.
    pub admin: NvmeQueue,
    /// I/O queue 1.
    pub io: NvmeQueue,
    /// The controller ID.
    pub controller: u16,
}

impl NvmeSession {
    /// Connects `host` to the default subsystem of `target`.
    pub async fn start(wait: Wait, host: Node, target: Node) -> Self {
        let (admin, controller) = NvmeQueue::open_admin(wait, host, target, build_connect_data()).await;
        Self { admin, io: NvmeQueue::open_io(wait, host, target, controller, 1).await, controller }
    }

    /// Asserts that a write to [`SLOW_LUN`] succeeds and reads back, and that a Keep Alive succeeds.
    pub async fn assert_works(&self, wait: Wait) {
        let data = [self.io.sent_count.get() as u8 | 1; 1024];
        let [write, read] =
            [IoOpcode::WRITE, IoOpcode::READ].map(|opcode| build_io(opcode, SLOW_LUN, 90_000, data.len()));
        self.io.execute_data_out(wait, write, &data).await.unwrap();
        assert_eq!(self.io.execute_data_in(wait, read, data.len()).await.unwrap(), data);
        assert_eq!(self.admin.execute(wait, build_admin(AdminOpcode::KEEP_ALIVE)).await, Ok(0));
    }
}
