//! What the seeds have reached, so that a fault or outcome cannot drop out of the runs unnoticed.

use std::collections::BTreeMap;
use std::fmt;

pub trait Milestone: Copy + Ord + fmt::Debug + Send + 'static {
    /// The first is the end of a run.
    const ALL: &[Self];
}

/// How often each was reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally<R>(BTreeMap<R, u64>);

impl<R> Default for Tally<R> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<R: Milestone> Tally<R> {
    /// How many runs it is of.
    pub fn seeds(&self) -> u64 {
        self.count(R::ALL[0])
    }

    pub fn add(&mut self, reached: R, count: u64) {
        *self.0.entry(reached).or_default() += count;
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(reached, count)| self.add(*reached, *count));
    }

    pub fn count(&self, reached: R) -> u64 {
        self.0.get(&reached).copied().unwrap_or(0)
    }

    pub fn missing(&self) -> Vec<R> {
        R::ALL.iter().copied().filter(|reached| self.count(*reached) == 0).collect()
    }

    /// The tally that `text` shows among its other lines.
    pub fn find_in(text: &str) -> Self {
        let entry = |line: &str| {
            let (count, name) = line.trim().split_once(' ')?;
            Some((*R::ALL.iter().find(|reached| format!("{reached:?}") == name)?, count.parse().ok()?))
        };
        Self(text.lines().filter_map(entry).collect())
    }
}

impl<R: Milestone> fmt::Display for Tally<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        R::ALL.iter().try_for_each(|reached| write!(f, "\n{:10} {reached:?}", self.count(*reached)))
    }
}
