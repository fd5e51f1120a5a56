//! Running many mutants from one build.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::mutant::Mutant;
use crate::suite::{SKIPS, SUITES, Suite, limits};
use crate::tree::{Tree, output};
use crate::verdicts::{Verdict, Verdicts};
use crate::weave::{CHOICE, REACHED, Woven, weave};

const FAILED_TEST_STATUS: i32 = 101;
/// The limit on a test with no mutant.
const BASELINE_SECONDS: u64 = 120;

struct Test {
    binary: String,
    name: String,
    /// With a mutant, it counts as hanging after this much processor time.
    seconds: u64,
    reaches: BTreeSet<usize>,
}

pub fn run(tree: &Tree, mutants: &[&Mutant], verdicts: &mut Verdicts) -> Result<()> {
    let mut viable: BTreeMap<usize, &Mutant> = mutants.iter().copied().enumerate().collect();
    let binaries = build_viable(tree, &mut viable, verdicts)?;
    // One list for each binary, so that the quick ones stay in front.
    let mut lists = binaries.iter().map(|binary| baseline(tree, binary)).collect::<Result<Vec<_>>>()?;
    viable.into_iter().try_for_each(|(number, mutant)| {
        let (verdict, test) = judge(tree, number, &mut lists)?;
        verdicts.record(mutant, verdict, &test)
    })
}

/// Builds the test binaries, taking out the mutants that the compiler refuses until it refuses none.
fn build_viable(tree: &Tree, viable: &mut BTreeMap<usize, &Mutant>, verdicts: &mut Verdicts) -> Result<Vec<String>> {
    'weaving: loop {
        let mut files = BTreeMap::<&str, Vec<_>>::new();
        viable.iter().for_each(|(number, mutant)| files.entry(&mutant.file).or_default().push((*number, *mutant)));
        let woven = files.iter().map(|(file, mutants)| Ok((*file, weave(tree.source(file)?, mutants))));
        let woven = woven.collect::<Result<BTreeMap<_, _>>>()?;
        tree.fill(&woven.iter().map(|(file, woven)| (*file, woven.text.clone())).collect())?;

        let mut binaries = Vec::new();
        for suite in SUITES.iter().filter(|suite| files.keys().any(|file| file.starts_with(suite.covers))) {
            let (built, errors) = build(tree, suite)?;
            binaries.extend(built);
            for error in &errors {
                let Some(number) = culprit(error, &woven) else {
                    bail!("an error lies in no mutant:\n{}", error["rendered"].as_str().unwrap_or_default());
                };
                if let Some(mutant) = viable.remove(&number) {
                    verdicts.record(mutant, Verdict::Unviable, error["message"].as_str().unwrap_or_default())?;
                }
            }
            if !errors.is_empty() {
                continue 'weaving;
            }
        }
        return Ok(binaries);
    }
}

/// Gives the binaries of `suite`, and the compiler's errors.
fn build(tree: &Tree, suite: &Suite) -> Result<(Vec<String>, Vec<Value>)> {
    eprintln!("building {}", suite.name);
    let result = suite.cargo_test(tree).args(["--no-run", "--message-format=json"]).output()?;
    let lines = serde_json::Deserializer::from_slice(&result.stdout).into_iter().collect::<Result<Vec<Value>, _>>()?;
    let binaries = lines.iter().filter_map(|line| line["executable"].as_str().map(str::to_owned)).collect();
    let is_error = |message: &&Value| message["level"] == "error" && !message["spans"][0].is_null();
    let errors: Vec<_> = lines.iter().map(|line| &line["message"]).filter(is_error).cloned().collect();
    ensure!(result.status.success() || !errors.is_empty(), "{}", String::from_utf8_lossy(&result.stderr));
    Ok((binaries, errors))
}

/// The mutant whose copy an error points at, perhaps by way of macros.
fn culprit(error: &Value, woven: &BTreeMap<&str, Woven>) -> Option<usize> {
    let primary = error["spans"].as_array()?.iter().find(|span| span["is_primary"] == true);
    std::iter::successors(primary, |span| span["expansion"].get("span")).find_map(|span| {
        let (file, byte) = (woven.get(span["file_name"].as_str()?)?, span["byte_start"].as_u64()? as usize);
        file.copies.iter().find(|(_, copy)| copy.contains(&byte)).map(|(number, _)| *number)
    })
}

fn test_command(tree: &Tree, binary: &str, name: &str, seconds: u64) -> Command {
    let [program, arguments @ ..] = limits(seconds);
    let mut command = tree.command(program);
    command.args(arguments).args([binary, "--exact", name]).env_remove(CHOICE);
    command
}

/// Runs each test with no mutant, to see that it passes, how long it takes and which mutants it reaches.
fn baseline(tree: &Tree, binary: &str) -> Result<Vec<Test>> {
    let names = output(tree.command(binary).args(["--list", "--format=terse"]).args(SKIPS))?;
    let measure = |name: &str| {
        let start = Instant::now();
        let result = test_command(tree, binary, name, BASELINE_SECONDS).output().context("cannot run timeout")?;
        let [printed, notes] = [&result.stdout, &result.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        ensure!(result.status.success(), "with no mutant, {name} ends with {}:\n{printed}{notes}", result.status);
        let reaches = notes.lines().filter_map(|line| line.strip_prefix(REACHED)?.parse().ok()).collect();
        Ok(Test { binary: binary.into(), name: name.into(), seconds: (start.elapsed() * 3).as_secs() + 2, reaches })
    };
    names.lines().filter_map(|line| line.strip_suffix(": test")).map(measure).collect()
}

/// Runs the tests that reach a mutant until one fails, and names that one.
fn judge(tree: &Tree, number: usize, lists: &mut [Vec<Test>]) -> Result<(Verdict, String)> {
    for tests in lists {
        for (place, test) in tests.iter().enumerate().filter(|(_, test)| test.reaches.contains(&number)) {
            let mut command = test_command(tree, &test.binary, &test.name, test.seconds);
            let status =
                command.env(CHOICE, number.to_string()).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
            if !status.success() {
                // The next mutant is a neighbour, so the same test is likely to catch it.
                tests[..=place].rotate_right(1);
                let verdict =
                    if status.code() == Some(FAILED_TEST_STATUS) { Verdict::Caught } else { Verdict::Stopped };
                return Ok((verdict, tests[0].name.clone()));
            }
        }
    }
    Ok((Verdict::Survived, String::new()))
}
