//! The figures of a run, as a table and as JSON.

use std::fmt;

use serde_json::{Value, json};

use super::keys::Key;

/// What several samples of one measure say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    /// The middle sample.
    pub median: f64,
    /// From the least sample to the greatest.
    pub spread: f64,
}

impl Figure {
    pub(super) fn of(samples: &[f64]) -> Option<Self> {
        let mut samples = samples.to_vec();
        samples.sort_by(f64::total_cmp);
        Some(Self { median: *samples.get(samples.len() / 2)?, spread: samples.last()? - samples.first()? })
    }
}

/// One key's figures.
#[derive(Debug)]
pub struct Row {
    /// What was measured.
    pub key: &'static Key,
    /// Our figure.
    pub bareib: Figure,
    /// Linux's, if it has one and was run.
    pub linux: Option<Figure>,
}

/// The figures of a run. It displays as a table in Markdown.
#[derive(Debug)]
pub struct Report(pub Vec<Row>);

impl Report {
    /// One object that maps each key to `{"bareib": n, "linux": n or null}`.
    pub fn to_json(&self) -> Value {
        let entry = |row: &Row| json!({ "bareib": row.bareib.median, "linux": row.linux.map(|linux| linux.median) });
        self.0.iter().map(|row| (row.key.name, entry(row))).collect()
    }
}

/// Three digits or more, with the thousands set apart.
pub(super) fn number(value: f64) -> String {
    if value.fract() != 0.0 && value < 99.95 {
        return format!("{value:.*}", if value < 1.0 { 3 } else { 2 - usize::from(value >= 10.0) });
    }
    let digits = format!("{value:.0}");
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

impl Row {
    const HEADINGS: [&str; 9] = ["key", "unit", "bareib", "spread", "Linux", "spread", "ratio", "goal", "met"];

    fn cells(&self) -> [String; 9] {
        let (ours, theirs) = (self.bareib.median, self.linux.map(|linux| linux.median));
        let spread = |Figure { median, spread }| match median {
            0.0 => number(spread),
            _ => format!("{:.0}%", 100.0 * spread / median),
        };
        let goals: Vec<_> = self.key.goals.iter().map(ToString::to_string).collect();
        let verdicts: Vec<_> = self.key.goals.iter().map(|goal| goal.is_met(ours, theirs)).collect();
        let met = match () {
            () if verdicts.contains(&Some(false)) => "NO",
            () if verdicts.is_empty() || verdicts.contains(&None) => "",
            () => "yes",
        };
        [
            self.key.name.into(),
            self.key.unit.into(),
            number(ours),
            spread(self.bareib),
            theirs.map(number).unwrap_or_default(),
            self.linux.map(spread).unwrap_or_default(),
            theirs.filter(|theirs| *theirs != 0.0).map(|theirs| number(ours / theirs)).unwrap_or_default(),
            goals.join(", "),
            met.into(),
        ]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NUMERIC: std::ops::Range<usize> = 2..7;
        let mut lines: Vec<_> =
            [Row::HEADINGS.map(String::from)].into_iter().chain(self.0.iter().map(Row::cells)).collect();
        let width = |column: usize| lines.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0);
        let widths: [usize; 9] = std::array::from_fn(width);
        let rule = |column: usize| "-".repeat(widths[column] - 1) + if NUMERIC.contains(&column) { ":" } else { "-" };
        lines.insert(1, std::array::from_fn(rule));
        for cells in lines {
            for (column, (cell, width)) in cells.iter().zip(widths).enumerate() {
                if NUMERIC.contains(&column) { write!(f, "| {cell:>width$} ") } else { write!(f, "| {cell:width$} ") }?;
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::KEYS;

    fn row(name: &str, bareib: &[f64], linux: &[f64]) -> Row {
        let key = KEYS.iter().find(|key| key.name == name).unwrap();
        Row { key, bareib: Figure::of(bareib).unwrap(), linux: Figure::of(linux) }
    }

    #[test]
    fn a_row_has_medians_spreads_and_their_ratio() {
        let cells = row("srp_read_4k", &[1100.0, 900.0, 1000.0], &[20_000.0]).cells();
        assert_eq!(cells[2..], ["1,000", "20%", "20,000", "0%", "0.050", "≤ 0.1×, ≤ 1500", "yes"]);
    }

    #[test]
    fn a_goal_is_met_only_if_every_part_is_known_to_be() {
        let met = |bareib, linux: &[f64]| row("srp_read_4k", &[bareib], linux).cells()[8].clone();
        assert_eq!([met(1600.0, &[20_000.0]), met(1000.0, &[9000.0]), met(1600.0, &[])], ["NO"; 3]);
        assert_eq!(met(1000.0, &[]), "");
    }

    #[test]
    fn json_has_null_where_linux_has_no_figure() {
        let report = Report(vec![row("dispatch", &[120.0], &[]), row("boot", &[0.5], &[4.0])]);
        let expected =
            json!({ "dispatch": { "bareib": 120.0, "linux": null }, "boot": { "bareib": 0.5, "linux": 4.0 } });
        assert_eq!(report.to_json(), expected);
    }
}
