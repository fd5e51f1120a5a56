//! What any run has: its dice, its tally, the fault that is planted in it, and a voice.

use std::fmt;
use std::panic::{RefUnwindSafe, catch_unwind};
use std::sync::Mutex;

use bareib_verbs::time::Duration;

use crate::lock;
use crate::tally::{Milestone, Tally};

/// `R` is what a run can reach, and `P` what can be planted in it.
pub struct Chronicle<R, P> {
    dice: Mutex<fastrand::Rng>,
    tally: Mutex<Tally<R>>,
    plant: Option<P>,
    /// Whether the run tells its story.
    narrates: bool,
}

impl<R: Milestone, P: PartialEq> Chronicle<R, P> {
    pub fn new(seed: u64, plant: Option<P>, narrates: bool) -> Self {
        Self { dice: Mutex::new(fastrand::Rng::with_seed(!seed)), tally: Mutex::default(), plant, narrates }
    }

    pub fn has(&self, plant: P) -> bool {
        self.plant == Some(plant)
    }

    pub fn reach(&self, reached: R) {
        lock(&self.tally).add(reached, 1);
    }

    pub fn tally(&self) -> Tally<R> {
        lock(&self.tally).clone()
    }

    pub fn tell(&self, line: fmt::Arguments<'_>) {
        if self.narrates {
            println!("{line}");
        }
    }

    pub fn below(&self, bound: usize) -> usize {
        lock(&self.dice).usize(..bound)
    }

    pub fn one_in(&self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// From a microsecond to 65 ms, with each order of magnitude as likely as the next.
    pub fn moment(&self) -> Duration {
        let bound = 2 << self.below(16);
        Duration::from_micros(1 + self.below(bound) as u64)
    }
}

/// Whether some seed fails with `message`. In others, a planted fault may trip another check first.
pub fn is_caught<T>(play: impl Fn(u64) -> T + RefUnwindSafe, message: &str) -> bool {
    let mut failures = (0..100).filter_map(|seed| catch_unwind(|| play(seed)).err());
    failures.any(|failure| {
        let text = failure.downcast_ref::<String>().map(String::as_str).or(failure.downcast_ref().copied());
        text.is_some_and(|text| text.contains(message))
    })
}

/// A test for each of a simulation's plants, which its `play` must fail for with that message.
macro_rules! caught {
    ($($name:ident: $plant:ident => $message:literal,)*) => {$(
        #[test]
        fn $name() {
            assert!($crate::chronicle::is_caught(|seed| play(seed, Some(Plant::$plant), false), $message));
        }
    )*};
}

/// Declares `Reached`, whose first variant is `Seed`.
macro_rules! milestones {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Reached { Seed, $($name),* }

        impl $crate::tally::Milestone for Reached {
            const ALL: &[Self] = &[Self::Seed, $(Self::$name),*];
        }
    };
}
