//! Writing down what the drivers ask of their cards.

use std::fmt::Display;
use std::io::{self, Write};

use bareib_verbs::time::Instant;

use super::sink::Sink;
use super::{CardId, Fabric};

impl Fabric {
    /// From now on writes a line for each firmware command, mailbox, doorbell, reset and violation of every card.
    pub fn start_trace(&mut self, file: impl Write + Send + 'static) {
        self.trace = Some(Sink::new(file));
        self.cards.iter_mut().for_each(|card| card.set_traced(true));
    }

    /// Leaves all but a card's violations out of the trace that has been started.
    pub fn omit_from_trace(&mut self, card: CardId) {
        self.cards[card.0].set_traced(false);
    }

    /// Ends the trace, and reports the first error in writing it.
    pub fn finish_trace(&mut self) -> io::Result<()> {
        self.cards.iter_mut().for_each(|card| card.set_traced(false));
        self.trace.take().map_or(Ok(()), Sink::finish)
    }

    pub(super) fn log(&mut self, card: CardId, line: impl Display) {
        if let Some(trace) = &mut self.trace {
            let seconds = (self.now - Instant::ZERO).as_secs_f64();
            trace.write(format!("[{seconds:11.6}] {card}: {line}\n").as_bytes());
        }
    }
}
