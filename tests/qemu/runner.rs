//! The runner itself: each way for a case to go wrong must be reported as a failure, with its cause.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use bareib::{CardKind, Lab, Machine, MachineId, Runner, TestImage};
use bareib_tests::{Plan, Rig};
use libtest_mimic::Arguments;
use rustix::process::{Pid, Signal, kill_process};

type Boot = fn(&mut Lab, Machine) -> Result<MachineId>;

/// A test's name, the case that it runs, its machine, and what the report must say.
const FAILURES: [(&str, &str, Boot, &str); 8] = [
    ("a_panic", "crashes::panics", Lab::boot, "as it was told to"),
    ("an_error", "endings::gives_an_error", Lab::boot, "error: as it was told to"),
    ("a_triple_fault", "endings::triple_faults", Lab::boot, "was reset by a triple fault"),
    ("a_crash_of_qemu", "endings::hangs", boot_and_kill, "ended with its QEMU: signal: 9"),
    ("a_violation", "endings::misuses_the_card", boot_with_card, "violation: "),
    ("a_silent_exit_0", "endings::powers_off", Lab::boot, "powered off"),
    ("an_early_success", "endings::exits_early", Lab::boot, "never printed \"passed endings::exits_early\""),
    ("a_late_failure", "endings::fails_after_passing", Lab::boot, "reported failure"),
];

pub fn add(plan: &mut Plan) {
    for (name, case, boot, cause) in FAILURES {
        plan.scenario(format!("runner::{name}_fails_the_case"), move |_| {
            let mut inner = Plan::default();
            inner.suite("inner", "staged", boot);
            expect_failure(inner, case, cause)
        });
    }
    plan.scenario("runner::a_hang_fails_the_case", |_| {
        let mut inner = Plan::default();
        inner.suite("inner", "staged", Lab::boot).seconds(2);
        expect_failure(inner, "endings::hangs", "timed out")
    });
    plan.scenario("runner::a_hang_on_the_host_fails_the_scenario", |_| {
        let mut inner = Plan::default();
        let hang = |_: &_| loop {
            thread::park();
        };
        inner.scenario("inner::hangs", hang).seconds(0);
        expect_failure(inner, "hangs", "timed out on the host")
    })
    .machines(0);
    plan.scenario("runner::a_filter_chooses_cases_by_name", |_| {
        let mut inner = Plan::default();
        inner.suite("inner", "staged", Lab::boot);
        let (failed, report) = run(inner, "shows_ent")?;
        let named = report.contains("test inner::console::shows_entropy ... ok\n");
        ensure!(!failed && named && report.contains("test result: ok. 1 passed; 0 failed"), "{report}");
        Ok(())
    });
    plan.scenario("runner::bareib_run_counts_passes_and_each_kind_of_failure", counts_for_cargo).seconds(300);
    plan.scenario("runner::bareib_run_fails_a_case_whose_target_fails", |rig| {
        // With no case of its own on its command line, this target gives up at once.
        let image = TestImage { cases: vec!["endings::hangs".into()], target: Some(rig.image("kernel")?) };
        let report = run_for_cargo(rig, &Runner::new(rig.image("staged")?), &image)?;
        ensure!(report.contains("target reported failure") && report.contains("needs case=NAME"), "{report}");
        Ok(())
    })
    .machines(2);
}

/// What `bareib run` prints for the cases of `image`, of which some must fail.
fn run_for_cargo(rig: &Rig, runner: &Runner, image: &TestImage) -> Result<String> {
    let log = tempfile::NamedTempFile::new()?;
    let logfile = Some(log.path().display().to_string());
    let arguments = Arguments { logfile, test_threads: Some(1), ..Arguments::default() };
    ensure!(runner.test(&rig.qemu, image, &arguments)?.has_failed(), "every case passed");
    Ok(fs::read_to_string(&log)?)
}

fn counts_for_cargo(rig: &Rig) -> Result<()> {
    let runner = Runner::new(rig.image("staged")?);
    let cases = ["console::shows_entropy", "crashes::panics", "endings::exits_early", "endings::misuses_the_card"];
    let report = run_for_cargo(rig, &runner, &TestImage { cases: cases.map(Into::into).into(), target: None })?;
    let wanted = ["FAILED. 1 passed; 3 failed", "as it was told to", "never printed", "violation: "];
    ensure!(wanted.iter().all(|text| report.contains(text)), "{report}");

    let hurried = Runner { limit: Some(Duration::from_secs(1)), ..runner };
    let report = run_for_cargo(rig, &hurried, &TestImage { cases: vec!["endings::hangs".into()], target: None })?;
    ensure!(report.contains("0 passed; 1 failed") && report.contains("timed out"), "{report}");
    Ok(())
}

fn boot_and_kill(lab: &mut Lab, machine: Machine) -> Result<MachineId> {
    let id = lab.boot(machine)?;
    kill_process(Pid::from_raw(lab.process_id(id).try_into()?).context("no process")?, Signal::KILL)?;
    Ok(id)
}

fn boot_with_card(lab: &mut Lab, machine: Machine) -> Result<MachineId> {
    lab.boot(machine.card(CardKind::default()))
}

/// Whether the tests that `filter` chooses fail, and what the runner prints for them.
fn run(plan: Plan, filter: &str) -> Result<(bool, String)> {
    let log = tempfile::NamedTempFile::new()?;
    let arguments = Arguments {
        filter: Some(filter.into()),
        exact: filter.starts_with("inner::"),
        logfile: Some(log.path().display().to_string()),
        ..Arguments::default()
    };
    Ok((plan.run(&arguments)?.has_failed(), fs::read_to_string(&log)?))
}

fn expect_failure(plan: Plan, case: &str, cause: &str) -> Result<()> {
    let (failed, report) = run(plan, &format!("inner::{case}"))?;
    let named = report.contains(&format!("test inner::{case} ... FAILED\n"));
    ensure!(failed && named && report.contains(cause), "no failure for {cause:?}:\n{report}");
    Ok(())
}
