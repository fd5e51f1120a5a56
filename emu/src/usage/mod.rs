//! What a driver has used of a card: its commands, the fields of its mailboxes, the forms of its
//! requests, and its registers. Names come from the layouts.
//!
//! Without a [`Recorder`], each place that would record costs one test of an `Option`.
//!
//! ```
//! use bareib_emu::CardKind;
//! use bareib_emu::inprocess::Sim;
//! use bareib_emu::usage::Recorder;
//!
//! let (sim, recorder) = (Sim::new(1), Recorder::default());
//! let card = sim.add_card(CardKind::ConnectX3).card();
//! sim.fabric(|fabric| {
//!     fabric.record_usage(&recorder);
//!     fabric.read_bar(card, 0, 0x8_069c, 4);
//! });
//! assert_eq!(recorder.usage(CardKind::ConnectX3).to_string(), "register\tread of the owner word, 4 bytes\n");
//! ```

mod fields;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::{self, Display};
use std::hash::{BuildHasher, Hash};
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};

pub(crate) use fields::outline;

use crate::CardKind;

/// The name of the one use that no guest of QEMU can make.
pub const BRIDGE: &str = "write to the configuration of the card's bridge";

/// What starts the line of a [`Mailbox`] in a recording's text.
const MAILBOX: &str = "mailbox";

/// The kinds of thing that a driver can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UseKind {
    /// A firmware command, with its modifier and the parameters that it is given.
    Command,
    /// A field of a command's mailbox that is not 0, or a named value of it.
    Field,
    /// An opcode, a field or an order of segments in a work request.
    Request,
    /// A register, a field of a doorbell or its record, or a way to interrupt.
    Register,
}

impl UseKind {
    const ALL: [Self; 4] = [Self::Command, Self::Field, Self::Request, Self::Register];

    /// Its name in a report.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::Field => "field",
            Self::Request => "request",
            Self::Register => "register",
        }
    }
}

/// One thing that a driver has used.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    /// Its kind.
    pub kind: UseKind,
    /// What it is, such as `SW2HW_MPT: atomic`.
    pub name: String,
}

/// What a command handed to the card.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mailbox {
    /// The command, with the transport of a QP, or whether a region is physical.
    pub command: String,
    /// The value of each field that is not 0 or has a name.
    pub fields: BTreeMap<String, String>,
}

/// All that the drivers of one model of card have used. As text it has a line for each entry, and can be parsed again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Each use, once.
    pub uses: BTreeSet<Use>,
    /// Each distinct context or set of settings.
    pub mailboxes: BTreeSet<Mailbox>,
    /// While recording: hashes of what has been seen. Nearly everything is a repeat, and naming it is slow.
    seen: HashSet<u64>,
}

impl Usage {
    pub(crate) fn add(&mut self, kind: UseKind, name: impl Display) {
        self.uses.insert(Use { kind, name: name.to_string() });
    }

    /// Whether `key` comes for the first time. It must hold all that the names of its uses depend on.
    pub(crate) fn is_new(&mut self, key: impl Hash) -> bool {
        self.seen.insert(self.seen.hasher().hash_one(key))
    }
}

impl Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.uses.iter().try_for_each(|Use { kind, name }| writeln!(f, "{}\t{name}", kind.name()))?;
        self.mailboxes.iter().try_for_each(|Mailbox { command, fields }| {
            let fields: String = fields.iter().map(|(name, value)| format!("\t{name}={value}")).collect();
            writeln!(f, "{MAILBOX}\t{command}{fields}")
        })
    }
}

/// A line that no recording has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {0} is neither a use nor a mailbox")]
pub struct BadRecording(usize);

impl FromStr for Usage {
    type Err = BadRecording;

    fn from_str(text: &str) -> Result<Self, BadRecording> {
        let mut usage = Self::default();
        for (line, number) in text.lines().zip(1..) {
            let (start, rest) = line.split_once('\t').ok_or(BadRecording(number))?;
            if start == MAILBOX {
                let mut cells = rest.split('\t');
                let command = cells.next().unwrap_or_default().to_owned();
                let fields = cells.map(|cell| cell.split_once('=').map(|(name, value)| (name.into(), value.into())));
                let fields = fields.collect::<Option<_>>().ok_or(BadRecording(number))?;
                usage.mailboxes.insert(Mailbox { command, fields });
            } else {
                let kind = UseKind::ALL.into_iter().find(|kind| kind.name() == start);
                usage.add(kind.ok_or(BadRecording(number))?, rest);
            }
        }
        Ok(usage)
    }
}

/// Collects a [`Usage`] for each model of card, from any number of [fabrics](crate::Fabric::record_usage). Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Recorder(Arc<Mutex<HashMap<CardKind, Usage>>>);

impl Recorder {
    /// What has been used of that model so far.
    pub fn usage(&self, card: CardKind) -> Usage {
        self.with(card, |usage| Usage { seen: HashSet::new(), ..usage.clone() })
    }

    pub(crate) fn with<T>(&self, card: CardKind, access: impl FnOnce(&mut Usage) -> T) -> T {
        access(self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(card).or_default())
    }
}
