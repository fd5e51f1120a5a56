//! Having cargo-mutants build and run mutants one by one.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Result, bail, ensure};

use crate::mutant::Mutant;
use crate::suite::{PACKAGES, SKIPS, SUITES, Suite, limits};
use crate::tree::{Tree, output};
use crate::verdicts::{Verdict, Verdicts};

/// The processor time that a whole test binary may take.
const SECONDS: u64 = 60;
/// The statuses of cargo-mutants for no survivor, survivors, and time-outs.
const FINISHED: [i32; 3] = [0, 2, 3];
const LISTS: [(&str, Verdict); 4] = [
    ("caught.txt", Verdict::Caught),
    ("timeout.txt", Verdict::Stopped),
    ("unviable.txt", Verdict::Unviable),
    ("missed.txt", Verdict::Survived),
];

/// Runs `mutants`, which are some of `all`.
pub fn run(tree: &Tree, all: &[Mutant], mutants: &[&Mutant], verdicts: &mut Verdicts) -> Result<()> {
    for suite in &SUITES {
        let is_due = |mutant: &&Mutant| mutant.file.starts_with(suite.covers) && !verdicts.is_settled(mutant);
        let due: Vec<_> = mutants.iter().copied().filter(is_due).collect();
        if due.is_empty() {
            continue;
        }
        tree.fill(&BTreeMap::new())?;
        pass_over(tree, all.iter().filter(|mutant| due.iter().all(|due| due.name != mutant.name)))?;
        run_suite(tree, suite)?;
        let read = |list| fs::read_to_string(tree.beside("mutants.out").join(list));
        let lists = LISTS.iter().map(|(list, verdict)| Ok((read(list)?, *verdict))).collect::<Result<Vec<_>>>()?;
        for mutant in due {
            let Some((_, verdict)) = lists.iter().find(|(list, _)| list.lines().any(|name| name == mutant.name)) else {
                bail!("cargo-mutants did not run {}", mutant.name);
            };
            verdicts.record(mutant, *verdict, suite.name)?;
        }
    }
    Ok(())
}

/// Lists mutants as done, for `--iterate`. The filter `--re` would let through all those that delete a field.
fn pass_over<'a>(tree: &Tree, mutants: impl Iterator<Item = &'a Mutant>) -> Result<()> {
    let results = tree.beside("mutants.out");
    if results.exists() {
        fs::remove_dir_all(&results)?;
    }
    fs::create_dir(&results)?;
    let names: Vec<_> = mutants.map(|mutant| mutant.name.as_str()).collect();
    Ok(fs::write(results.join("previously_caught.txt"), names.join("\n"))?)
}

fn run_suite(tree: &Tree, suite: &Suite) -> Result<()> {
    let runner = ("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", limits(SECONDS).join(" "));
    // The baseline of cargo-mutants would test only the mutated package.
    output(suite.cargo_test(tree).args(["--quiet", "--"]).args(SKIPS).env(runner.0, &runner.1))?;

    let mut command = tree.cargo_mutants();
    command
        .args(["--in-place", "--iterate", "--baseline=skip", "--timeout=3600", "--no-shuffle", "--output"])
        .arg(tree.beside(""));
    command.args(PACKAGES.map(|package| format!("--test-package={package}")));
    command.args(suite.options().map(|option| format!("--cargo-arg={option}")));
    let status = command.args(["--", "--"]).args(SKIPS).env(runner.0, runner.1).status()?;
    ensure!(status.code().is_some_and(|code| FINISHED.contains(&code)), "cargo-mutants ended with {status}");
    Ok(())
}
