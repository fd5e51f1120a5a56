//! The sizes and the timeout of an initiator's connections.

use std::rc::Rc;

use bareib_cm::Manager;
use bareib_test_support::connection::{ConnectionConfig, Resources};
use bareib_verbs::Wait;
use bareib_verbs::time::Duration;

use super::appliance::LIMITS;
use super::reference::{BLOCK, BLOCKS_EACH};
use crate::Hca;

/// How long an initiator waits for a response before it abandons its connection.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);
/// The maximum number of outstanding commands of a worker.
pub const DEPTH: usize = 6;
/// The size of each command's data buffer.
pub const SLOT_BYTES: usize = BLOCKS_EACH * BLOCK;
/// The maximum size of immediate or in-capsule data.
pub const MAX_IMMEDIATE_BYTES: usize = 2 * BLOCK;

/// Creates the resources that an initiator keeps from one connection to the next.
pub async fn create_resources(wait: Wait, cm: &'static Manager<Hca>) -> Rc<Resources> {
    let buffer_count = usize::from(2 * LIMITS.channels * LIMITS.depth);
    Resources::new(wait, cm, DEPTH * SLOT_BYTES, buffer_count, MAX_IMMEDIATE_BYTES + 128).await
}

/// Receives are manual, so that an initiator can stall the target by posting none.
pub fn build_connection_config() -> ConnectionConfig {
    ConnectionConfig {
        send_depth: 2 * u32::from(LIMITS.depth),
        receive_depth: LIMITS.depth.into(),
        manual_receives: true,
        receive_timeout: Some(RESPONSE_TIMEOUT),
        ..ConnectionConfig::default()
    }
}
