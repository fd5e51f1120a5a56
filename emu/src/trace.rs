//! The lines of a card's trace: its commands with their mailboxes, its doorbells and its resets.

use std::fmt::{self, Display};

use bareib_hca_layout::{CommandRegister, CommandStatus};
use bareib_verbs::layout::Layout;

use crate::fields::{Foreign, Given};

/// A value with more digits than a GID, such as a datagram's payload, is shown without the zero bytes at its end.
const LONGEST_WHOLE: usize = 32;

/// What a card has to tell, until the fabric fetches it.
pub(crate) struct Trace {
    foreign: Foreign,
    pub lines: Vec<String>,
    /// Those of the command that is running. They follow its line, which waits for its status.
    mailboxes: Vec<String>,
}

impl Trace {
    pub fn new(foreign: Foreign) -> Self {
        Self { foreign, lines: Vec::new(), mailboxes: Vec::new() }
    }

    /// A command with its status and any immediate result, unless it hangs.
    pub fn command(&mut self, register: CommandRegister, completion: Option<(CommandStatus, Option<u64>)>) {
        let (control, number) = (register.control(), register.number());
        let (opcode, modifier, input, output) =
            (control.opcode(), control.modifier(), register.input(), register.output());
        let token = if control.event() { format!(" token={:#x}", register.token()) } else { String::new() };
        let result = match completion {
            None => "hangs".into(),
            Some((status, None)) => format!("{status:?}"),
            Some((status, Some(result))) => format!("{status:?} result={result:#x}"),
        };
        self.lines.push(format!(
            "command {opcode:?} modifier={modifier} number={number:#x} in={input:#x} out={output:#x}{token}: {result}"
        ));
        self.lines.append(&mut self.mailboxes);
    }

    /// A part of a mailbox that the card has read.
    pub fn input<L: Layout>(&mut self, part: &L) {
        self.mailboxes.push(format!("  in {}{}", L::NAME, listed(&self.foreign.others(part, false))));
    }

    /// A part of a mailbox that the card has filled.
    pub fn output<L: Layout>(&mut self, part: &L) {
        self.mailboxes.push(format!("  out {}{}", L::NAME, listed(&self.foreign.others(part, false))));
    }

    /// An input mailbox that holds a single value.
    pub fn value(&mut self, value: fmt::Arguments<'_>) {
        self.mailboxes.push(format!("  in {value}"));
    }

    /// `about` is its kind, and whatever tells its queue or index.
    pub fn doorbell(&mut self, about: impl Display) {
        self.lines.push(format!("doorbell {about}"));
    }

    /// A doorbell in a UAR page, with all its fields: an index of 0 says as much as any other.
    pub fn doorbell_in<L: Layout>(&mut self, page: u32, about: impl Display, doorbell: &L) {
        self.doorbell(format_args!("{about}{} uar={page:#x}", listed(&self.foreign.others(doorbell, true))));
    }

    pub fn reset(&mut self, by: &str) {
        self.lines.push(format!("reset by the {by}"));
    }
}

fn listed(fields: &[Given]) -> String {
    let shown = |Given { name, value, .. }: &Given| match value.trim_end_matches("00") {
        start if value.len() > LONGEST_WHOLE && start.len() < value.len() => format!(" {name}={start}.."),
        _ => format!(" {name}={value}"),
    };
    fields.iter().map(shown).collect()
}
