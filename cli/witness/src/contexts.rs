//! Compares what the two drivers hand to the card.
//!
//! Both are asked for the same things, so the mailbox of Linux's that is most like one of ours is for the same request.

use std::collections::{BTreeMap, BTreeSet};

use bareib_emu::usage::{Mailbox, Usage};

use crate::reasons::reason;

/// The value of a field that a mailbox leaves empty.
pub const ZERO: &str = "0";

/// A field that the two drivers fill differently.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// As in a [`Mailbox`].
    pub command: String,
    /// The field's name.
    pub field: String,
    /// One value that our driver gave it.
    pub ours: String,
    /// What Linux gave it then.
    pub linux: String,
    /// Why that is in order, if it is known to be.
    pub reason: Option<&'static str>,
}

fn value<'a>(mailbox: &'a Mailbox, field: &str) -> &'a str {
    mailbox.fields.get(field).map_or(ZERO, String::as_str)
}

fn between(ours: &Mailbox, linux: &Mailbox) -> Vec<Difference> {
    let fields: BTreeSet<_> = ours.fields.keys().chain(linux.fields.keys()).collect();
    let values = fields.into_iter().map(|field| (field, value(ours, field), value(linux, field)));
    let differing = values.filter(|(_, ours, linux)| ours != linux).map(|(field, one, other)| Difference {
        command: ours.command.clone(),
        field: field.clone(),
        ours: one.into(),
        linux: other.into(),
        reason: reason(&ours.command, field, one, other),
    });
    differing.collect()
}

/// Each difference once, by its command, field and reason.
pub fn compare(ours: &Usage, linux: &Usage) -> Vec<Difference> {
    let mut found = BTreeMap::new();
    for mailbox in &ours.mailboxes {
        let candidates = linux.mailboxes.iter().filter(|other| other.command == mailbox.command);
        let nearest = candidates
            .map(|other| between(mailbox, other))
            .min_by_key(|list| (list.iter().filter(|one| one.reason.is_none()).count(), list.len()));
        let missing = || Difference {
            command: mailbox.command.clone(),
            field: "the mailbox".into(),
            ours: "given".into(),
            linux: "never".into(),
            reason: None,
        };
        for one in nearest.unwrap_or_else(|| vec![missing()]) {
            found.entry((one.command.clone(), one.field.clone(), one.reason)).or_insert(one);
        }
    }
    found.into_values().collect()
}
