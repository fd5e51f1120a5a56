//! The reliable requester's side of responses: acknowledgements, read data, time-outs and retries.

use bareib_mad::wire::timeout;
use bareib_verbs::Psn;
use bareib_verbs::time::{Duration, Instant};

use super::headers::{Aeth, Headers, Kind};
use super::{Access, Chip, Migration, Operation, Qp, Status, buffer};

const RETRY_FOR_EVER: u8 = 7;

/// The wait that a receiver-not-ready code stands for: 10 µs, 20, 30, 40, 60, 80, 120 and so on.
fn rnr_wait(code: u8) -> Duration {
    let tens = match code {
        0 => 1 << 16,
        1 => 1,
        _ => (2 + u64::from(code % 2)) << (code / 2 - 1),
    };
    Duration::from_micros(10 * tens)
}

impl Qp {
    pub(super) fn ack_deadline(&self, chip: &impl Chip) -> Option<Instant> {
        let code = self.attributes.path.ack_timeout;
        (code != 0).then(|| chip.now() + timeout(code))
    }

    pub(super) fn take_response(&mut self, chip: &mut impl Chip, psn: Psn, headers: &Headers, payload: &[u8]) {
        let oldest = self.requester.unacknowledged;
        if psn.since(oldest) >= self.requester.fresh.since(oldest) {
            return;
        }
        let positive = headers.kind == Kind::Acknowledge && headers.aeth.class() == Aeth::ACK;
        if !self.retire_before(chip, psn.plus(positive.into())) {
            // It answers a later request than a read or atomic whose response is missing.
            return self.recover(chip);
        }
        if headers.kind != Kind::Acknowledge {
            return match self.take_data(chip, psn, headers.kind, payload) {
                Ok(()) => self.progress(chip, psn.plus(1)),
                failure => self.finish(chip, failure),
            };
        }
        match (headers.aeth.class(), headers.aeth.value()) {
            (Aeth::ACK, _) => {}
            (Aeth::NOT_READY, wait) => self.pause(chip, wait),
            (Aeth::NAK, Aeth::OUT_OF_SEQUENCE) => self.recover(chip),
            (Aeth::NAK, Aeth::INVALID_REQUEST) => self.finish(chip, Err(Status::RemoteInvalidRequest)),
            (Aeth::NAK, Aeth::ACCESS_ERROR) => self.finish(chip, Err(Status::RemoteAccess)),
            (Aeth::NAK, Aeth::OPERATION_ERROR) => self.finish(chip, Err(Status::RemoteOperation)),
            _ => self.finish(chip, Err(Status::BadResponse)),
        }
    }

    /// Acknowledges every packet before `end`, unless a response is missing among them.
    fn retire_before(&mut self, chip: &mut impl Chip, end: Psn) -> bool {
        while self.requester.unacknowledged != end {
            let Some(oldest) = self.requester.pending.front().filter(|oldest| !oldest.awaits_data()) else {
                return false;
            };
            let whole = end.since(oldest.first) >= oldest.packets;
            self.progress(chip, if whole { oldest.end() } else { end });
        }
        true
    }

    fn take_data(&mut self, chip: &mut impl Chip, psn: Psn, kind: Kind, payload: &[u8]) -> Result<(), Status> {
        let oldest = self.requester.pending.front().ok_or(Status::BadResponse)?;
        let (data, offset) = (&oldest.request.data, psn.since(oldest.first) * self.attributes.mtu);
        let expected = self.attributes.mtu.min(oldest.length - offset);
        match (oldest.request.operation, kind, payload.try_into()) {
            (Operation::Read(_), Kind::ReadResponse, _) if payload.len() == expected as usize => {
                buffer::scatter(chip, data, offset, Access::Scatter, payload)
            }
            (Operation::Atomic(..), Kind::AtomicAcknowledge, Ok(original)) => {
                buffer::scatter(chip, data, 0, Access::Scatter, &u64::from_be_bytes(original).to_le_bytes())
            }
            _ => Err(Status::BadResponse),
        }
    }

    /// Notes that all before `end`, which lies within the oldest request or just after it, has arrived.
    fn progress(&mut self, chip: &mut impl Chip, end: Psn) {
        let deadline = self.ack_deadline(chip);
        let requester = &mut self.requester;
        if requester.next.since(requester.unacknowledged) < end.since(requester.unacknowledged) {
            requester.next = end;
        }
        requester.unacknowledged = end;
        (requester.retries, requester.rnr_retries) = (0, 0);
        (requester.recovering, requester.paused) = (false, false);
        requester.deadline = deadline.filter(|_| requester.next != end);
        if requester.pending.front().is_some_and(|oldest| oldest.end() == end) {
            self.finish(chip, Ok(()));
        }
    }

    fn pause(&mut self, chip: &mut impl Chip, wait: u8) {
        if self.requester.paused {
            return;
        }
        if self.attributes.rnr_retry != RETRY_FOR_EVER {
            if self.requester.rnr_retries >= self.attributes.rnr_retry {
                return self.finish(chip, Err(Status::RnrRetryExceeded));
            }
            self.requester.rnr_retries += 1;
        }
        self.rewind();
        self.requester.retries = 0;
        self.requester.paused = true;
        self.requester.deadline = Some(chip.now() + rnr_wait(wait));
    }

    fn recover(&mut self, chip: &mut impl Chip) {
        if !self.requester.recovering {
            self.retry(chip);
        }
    }

    fn retry(&mut self, chip: &mut impl Chip) {
        if self.requester.retries < self.attributes.retry_count {
            self.requester.retries += 1;
        } else if self.attributes.migration == Migration::Armed {
            self.migrate(chip);
        } else {
            return self.finish(chip, Err(Status::RetryExceeded));
        }
        self.rewind();
    }

    fn rewind(&mut self) {
        let requester = &mut self.requester;
        (requester.cursor, requester.next) = (0, requester.unacknowledged);
        (requester.recovering, requester.deadline) = (true, None);
    }

    /// Acts on a deadline that has passed. Call [`Qp::work`] afterwards.
    pub fn expire(&mut self, chip: &mut impl Chip) {
        let due = self.requester.deadline.take_if(|deadline| *deadline <= chip.now()).is_some();
        if due && !std::mem::take(&mut self.requester.paused) {
            self.retry(chip);
        }
    }
}
