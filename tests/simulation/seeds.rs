//! Running a range of seeds.

use std::fmt::Debug;
use std::ops::Range;
use std::process::Command;
use std::sync::Mutex;
use std::{env, panic, thread};

use crate::lock;
use crate::tally::{Milestone, Tally};

/// Names one seed, which is then narrated, or a range such as `0..100000`.
const VARIABLE: &str = "BAREIB_SEEDS";
/// Handlers and storage are static, so each run leaks them. No process runs more seeds than this.
const BATCH: u64 = 250;

/// A simulation.
pub struct Seeds<R> {
    /// The full name of the test that calls [`check`](Self::check).
    pub test: &'static str,
    /// Runs a seed, narrated or not, and panics if a check fails.
    pub play: fn(u64, bool) -> Tally<R>,
}

impl<R: Milestone> Seeds<R> {
    /// Runs the seeds that were asked for, or else the `usual` ones, which must reach everything.
    pub fn check(&self, usual: impl Iterator<Item = u64>) {
        let Some(text) = env::var_os(VARIABLE) else {
            let tally = self.in_this_process(usual, false);
            println!("{tally}");
            return assert_eq!(tally.missing(), [], "no seed has reached these");
        };
        let seeds = text.to_str().and_then(parse);
        self.run(
            seeds.unwrap_or_else(|| panic!("{VARIABLE} is {text:?}, but must be a seed or a range such as 0..100000")),
        );
    }

    pub fn run(&self, seeds: Range<u64>) {
        let count = seeds.end - seeds.start;
        let tally = if count > BATCH { self.in_batches(seeds) } else { self.in_this_process(seeds, count == 1) };
        println!("{tally}");
        assert_eq!(tally.seeds(), count);
    }

    fn in_this_process(&self, seeds: impl Iterator<Item = u64>, narrates: bool) -> Tally<R> {
        let (mut tally, &Self { test, play }) = (Tally::default(), self);
        for seed in seeds {
            tally.merge(&panic::catch_unwind(|| play(seed, narrates)).unwrap_or_else(|_| {
                panic!("seed {seed} failed; replay it with: {VARIABLE}={seed} cargo test -p bareib-simulation {test}")
            }));
        }
        tally
    }

    /// Has this program run each batch in a process of its own, one on each core.
    fn in_batches(&self, seeds: Range<u64>) -> Tally<R> {
        let (left, total) = (Mutex::new(seeds), Mutex::new(Tally::default()));
        let next_batch = || {
            let mut left = lock(&left);
            let batch = left.start..left.end.min(left.start.saturating_add(BATCH));
            left.start = batch.end;
            (!batch.is_empty()).then_some(batch)
        };
        let work = || {
            while let Some(batch) = next_batch() {
                let mut child = Command::new(env::current_exe().unwrap());
                child.args(["--exact", self.test, "--nocapture"]).env(VARIABLE, format!("{batch:?}"));
                let output = child.output().unwrap();
                if !output.status.success() {
                    *lock(&left) = 0..0;
                    panic!("seeds {batch:?} ended with {}:{}", output.status, String::from_utf8_lossy(&output.stderr));
                }
                let mut total = lock(&total);
                total.merge(&Tally::find_in(&String::from_utf8_lossy(&output.stdout)));
                eprintln!("{} seeds have passed", total.seeds());
            }
        };
        thread::scope(|scope| {
            (0..thread::available_parallelism().map_or(1, usize::from)).for_each(|_| _ = scope.spawn(work))
        });
        total.into_inner().unwrap()
    }
}

/// Checks that each of the first seeds gives the same run twice, and not that of the next.
pub fn check_repetition<T: PartialEq + Debug>(count: u64, play: impl Fn(u64) -> T) {
    let summaries = || (0..count).map(&play).collect::<Vec<_>>();
    let first = summaries();
    assert_eq!(first, summaries());
    assert_ne!(first[0], first[1]);
}

#[test]
fn a_choice_of_no_seeds_is_refused() {
    assert_eq!(["7", "2..9"].map(parse), [Some(7..8), Some(2..9)]);
    for text in ["", "9..2", "3..3", "1..", "many", "-1", &u64::MAX.to_string()] {
        assert_eq!(parse(text), None, "{text}");
    }
}

fn parse(text: &str) -> Option<Range<u64>> {
    let seeds = match text.split_once("..") {
        Some((first, end)) => first.parse().ok()?..end.parse().ok()?,
        None => text.parse().ok().and_then(|seed: u64| Some(seed..seed.checked_add(1)?))?,
    };
    (!seeds.is_empty()).then_some(seeds)
}
