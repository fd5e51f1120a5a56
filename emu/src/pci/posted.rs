//! Writes and interrupts on their way to the machine. They arrive in order, and before the answer to any read.

use bareib_verbs::DmaAddr;
use bareib_verbs::time::Instant;

use super::Bus;
use crate::{DmaFault, Rule};

pub(super) enum Posted {
    Write(DmaAddr, Vec<u8>),
    Interrupt(Option<u16>),
}

impl Bus {
    /// When something that leaves `now` arrives, unless that is at once.
    fn arrival(&mut self, now: Instant) -> Option<Instant> {
        self.pace.delay().map(|delay| now + delay).max(self.posted.back().map(|(due, _)| *due))
    }

    /// Writes to memory that the driver may be watching.
    pub fn post_write(&mut self, now: Instant, address: DmaAddr, bytes: &[u8]) -> Result<(), DmaFault> {
        let leaves = self.config.is_bus_master() && !self.identity.memory.contains(&address.0);
        let Some(due) = self.arrival(now).filter(|_| leaves) else { return self.write(address, bytes) };
        self.posted.push_back((due, Posted::Write(address, bytes.to_vec())));
        Ok(())
    }

    /// Raises a vector, or with none asserts the pin.
    pub fn post_interrupt(&mut self, now: Instant, vector: Option<u16>) {
        self.activity.interrupts += 1;
        match self.arrival(now) {
            Some(due) => self.posted.push_back((due, Posted::Interrupt(vector))),
            None => self.arrive(Posted::Interrupt(vector)),
        }
    }

    pub fn next_arrival(&self) -> Option<Instant> {
        self.posted.front().map(|(due, _)| *due)
    }

    /// Lets all arrive that is due by `now`.
    pub fn arrive_by(&mut self, now: Instant) {
        while let Some((_, posted)) = self.posted.pop_front_if(|(due, _)| *due <= now) {
            self.arrive(posted);
        }
    }

    /// Lets everything arrive.
    pub fn flush(&mut self) {
        std::mem::take(&mut self.posted).into_iter().for_each(|(_, posted)| self.arrive(posted));
    }

    fn arrive(&mut self, posted: Posted) {
        match posted {
            // It has left the card, so turning bus mastering off does not stop it.
            Posted::Write(address, bytes) => {
                self.activity.transfers += 1;
                if self.host.write(address, &bytes).is_err() {
                    self.violation(Rule::Dma, format!("a write to {address} finds no memory when it arrives"));
                }
            }
            Posted::Interrupt(Some(vector)) => self.interrupt(vector),
            Posted::Interrupt(None) => self.set_pin(true),
        }
    }
}
