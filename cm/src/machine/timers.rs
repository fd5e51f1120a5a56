//! Retries, time-outs, timewait, and the end of the device.

use bareib_mad::wire::timeout;
use bareib_verbs::time::Instant;

use super::table::Place;
use super::{Machine, Report, Role, State};
use crate::Event;

impl<O: Copy> Machine<'_, O> {
    /// When [`expire`](Self::expire) next has work.
    pub fn deadline(&self) -> Option<Instant> {
        self.table.next_timer().map(|(deadline, _)| deadline)
    }

    /// Serves the earliest timer, if it has run out. Call it until the deadline is later than `now`.
    pub fn expire(&mut self, now: Instant) -> Option<Report<O>> {
        let (_, place) = self.table.next_timer().filter(|(deadline, _)| *deadline <= now)?;
        let entry = &mut self.table[place];
        let event = match entry.state {
            State::Closed => {
                entry.role = Role::Orphan;
                self.table.clear_timer(place);
                Event::DeviceRemoved
            }
            State::Timewait => {
                self.enter(place, State::Closed);
                Event::TimewaitExit
            }
            _ if entry.retries_left > 0 => {
                entry.retries_left -= 1;
                self.counters.retries += 1;
                self.send_again(place);
                self.restart_timer(now, place);
                return None;
            }
            State::AlternateSent => {
                self.answered(place, State::Established);
                Event::AlternateReply(None)
            }
            State::DisconnectSent => {
                self.enter_timewait(now, place);
                Event::Disconnected(None)
            }
            State::ResolveSent => {
                self.answered(place, State::Closed);
                Event::TimedOut
            }
            _ => {
                self.give_up(now, place);
                Event::TimedOut
            }
        };
        self.report(place, event)
    }

    /// Ends every identifier and sends nothing more. [`expire`](Self::expire) then reports each.
    pub fn remove_device(&mut self) {
        if core::mem::replace(&mut self.removed, true) {
            return;
        }
        self.first_listener = None;
        self.loose_answers.clear();
        for place in 0..self.table.capacity() {
            self.answered(place, State::Closed);
            if self.table[place].owner.is_some() && !matches!(self.table[place].role, Role::Orphan) {
                self.table.set_timer(place, Instant::ZERO);
            }
        }
        // Nothing is left to send, so this only frees the slots that waited for their turn.
        self.next_message();
    }

    /// Takes new identifiers again, on a device that has come back.
    pub fn restore_device(&mut self) {
        self.removed = false;
    }

    /// Enters `state`, in which the last message is repeated until it has an answer.
    pub(super) fn await_answer(&mut self, now: Instant, place: Place, state: State) {
        self.enter(place, state);
        self.table[place].retries_left = self.table[place].patience.retries;
        self.restart_timer(now, place);
    }

    /// Enters `state`, in which the last message need not be sent any more.
    pub(super) fn answered(&mut self, place: Place, state: State) {
        self.table[place].unsent = false;
        self.enter(place, state);
    }

    pub(super) fn restart_timer(&mut self, now: Instant, place: Place) {
        self.table.set_timer(place, now + self.table[place].answer_time());
    }

    /// Lingers for a trip there and back and the peer's delay, which is the acknowledgement time-out.
    pub(super) fn enter_timewait(&mut self, now: Instant, place: Place) {
        self.enter(place, State::Timewait);
        self.table.set_timer(place, now + timeout(self.table[place].terms.primary.path.ack_timeout()));
    }
}
