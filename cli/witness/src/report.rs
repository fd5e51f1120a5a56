//! One card's report.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bareib_emu::CardKind;
use bareib_emu::usage::{BRIDGE, Usage, Use, UseKind};

use crate::Difference;
use crate::contexts::compare;

const NO_BRIDGE: &str = "QEMU has no such bridge, so Linux finds none to restore; the in-process tests cover it";

/// What one recording has and another lacks. Printed with `{:#}`, it also lists the differences that have a reason.
#[derive(Clone, Debug)]
pub struct Report {
    card: CardKind,
    used: BTreeMap<UseKind, usize>,
    compared: usize,
    /// What our driver used, and Linux did not.
    pub unwitnessed: Vec<Use>,
    /// The fields that the two fill differently for the same request.
    pub differences: Vec<Difference>,
}

impl Report {
    /// Compares the recordings of one model of card.
    pub fn new(card: CardKind, ours: &Usage, linux: &Usage) -> Self {
        let mut used = BTreeMap::new();
        ours.uses.iter().for_each(|found| *used.entry(found.kind).or_default() += 1);
        let unwitnessed = ours.uses.difference(&linux.uses).cloned().collect();
        Self { card, used, compared: ours.mailboxes.len(), unwitnessed, differences: compare(ours, linux) }
    }

    /// Whether nothing but Tavor's bridge is unwitnessed.
    pub fn is_witnessed(&self) -> bool {
        self.unwitnessed.iter().all(|found| self.is_bridge(found))
    }

    fn is_bridge(&self, found: &Use) -> bool {
        self.card == CardKind::Tavor && found.name == BRIDGE
    }

    /// Lists the fields under each reason, and the commands that have them.
    fn write_reasons(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut reasons = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
        for Difference { command, field, reason, .. } in &self.differences {
            let opcode = command.split(' ').next().unwrap_or_default();
            let opcode = if field.contains('.') { "QP moves" } else { opcode };
            if let Some(reason) = reason {
                reasons.entry(reason).or_default().entry(opcode).or_default().insert(field.as_str());
            }
        }
        reasons.into_iter().try_for_each(|(reason, commands)| {
            writeln!(f, "  {reason}")?;
            commands
                .into_iter()
                .try_for_each(|(opcode, fields)| writeln!(f, "    {opcode}: {}", Vec::from_iter(fields).join(", ")))
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (card, total) = (self.card, self.used.values().sum::<usize>());
        let counts: Vec<_> = self.used.iter().map(|(kind, count)| format!("{count} of {}s", kind.name())).collect();
        writeln!(f, "{card}: {} unwitnessed of {total} uses ({})", self.unwitnessed.len(), counts.join(", "))?;
        for found in &self.unwitnessed {
            writeln!(f, "  {:9} {}", found.kind.name(), found.name)?;
            if self.is_bridge(found) {
                writeln!(f, "  {:9} ({NO_BRIDGE})", "")?;
            }
        }
        let unexplained: Vec<_> = self.differences.iter().filter(|found| found.reason.is_none()).collect();
        writeln!(f, "{card}: {} unexplained differences in {} mailboxes", unexplained.len(), self.compared)?;
        for Difference { command, field, ours, linux, .. } in unexplained {
            writeln!(f, "  {command}: {field} is {ours}, and {linux} with Linux")?;
        }
        if f.alternate() { self.write_reasons(f) } else { Ok(()) }
    }
}
