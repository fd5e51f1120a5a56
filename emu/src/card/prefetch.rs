//! Reading send queues ahead of their doorbells.
//!
//! A driver's writes may reach the card in any order between two barriers. So the card looks at each barrier, and
//! takes the worst case: with a word that hands something over, it sees the rest as it was at the barrier before.

use super::{Card, Family, WorkQueues};
use crate::transport::State;

/// How many send queues the card keeps reading.
const WATCHED: usize = 4;

impl<F: Family> Card<F> {
    /// Keeps reading a QP's send queue, in place of the one that was served longest ago.
    pub(super) fn watch(&mut self, index: u32) {
        if !self.core.bus.pace.timing.reads_ahead {
            return;
        }
        self.watched.retain(|other| *other != index);
        self.watched.push_front(index);
        if let Some(qp) = self.watched.remove(WATCHED).and_then(|oldest| self.qps.get_mut(&oldest)) {
            qp.queues.stop_reading_ahead();
        }
        self.read_ahead(index);
    }

    pub fn barrier(&mut self) {
        (0..self.watched.len()).for_each(|place| self.read_ahead(self.watched[place]));
    }

    fn read_ahead(&mut self, index: u32) {
        let can_read = !self.firmware.dead && self.core.bus.config.is_bus_master();
        let Some(qp) = self.qps.get_mut(&index).filter(|_| can_read) else { return };
        if matches!(qp.transport.state(), State::Init | State::ReadyToReceive) {
            return;
        }
        match qp.queues.read_ahead(&mut self.core) {
            Ok(true) => self.wake(index),
            Ok(false) => {}
            Err(refusal) => _ = refusal.record(&mut self.core.bus, format_args!("reading ahead")),
        }
    }
}
