//! libiscsi's SCSI conformance tests, run over SG_IO against an SRP LUN on an NVMe disk.

use anyhow::{Context, Result, ensure};
use bareib::{CardKind, Configuration, Session};
use bareib_tests::{Plan, Rig};

/// The cases in the SCSI family of Debian 12's `iscsi-test-cu`.
const CASE_COUNT: usize = 215;
/// The others skip themselves: they need an optional command, a removable medium or an iSCSI transport.
const EXPECTED_PASS_COUNT: usize = 124;

const SCRIPT: &str = "set -e
    ibsrpdm -c | sort | head -n 1 >/sys/class/infiniband_srp/srp-mlx4_0-1/add_target
    wait-for test -b /dev/sda -a -c /dev/sg0
    iscsi-test-cu --dataloss --test=SCSI /dev/sg0
";

/// The names of the cases, as `Suite.Test`, by result.
#[derive(Default)]
struct Results {
    passed: Vec<String>,
    skipped: Vec<String>,
    failed: Vec<String>,
}

pub fn add(plan: &mut Plan) {
    plan.scenario("scsi_conformance::libiscsi_finds_no_failure", run_suite).seconds(900).machines(2);
}

fn run_suite(rig: &Rig) -> Result<()> {
    let configuration = Configuration::parse(include_bytes!("appliance.toml"))?;
    let mut session =
        Session { script: Some(SCRIPT.into()), ..Session::appliance(configuration, CardKind::ConnectX3)? };
    session.linux.packages.push("libiscsi-bin".into());
    let report = rig.session(session)?;
    let output = format!("{}{}", report.stdout, report.stderr);
    let Results { passed, skipped, failed } = parse_results(&report.stdout).with_context(|| output.clone())?;
    ensure!(
        failed.is_empty() && passed.len() == EXPECTED_PASS_COUNT && passed.len() + skipped.len() == CASE_COUNT,
        "{output}\n{} passed, {} skipped, and these failed: {failed:?}; expected {EXPECTED_PASS_COUNT} of {CASE_COUNT} \
         to pass and none to fail",
        passed.len(),
        skipped.len(),
    );
    report.expect_success(&[])
}

/// Parses CUnit's verbose output. CUnit reports a skipped case as passed, so only libiscsi's marker distinguishes them.
fn parse_results(output: &str) -> Result<Results> {
    let (suites, _) = output.split_once("\nRun Summary:").context("iscsi-test-cu printed no run summary")?;
    let mut results = Results::default();
    for suite in suites.split("\nSuite: ").skip(1) {
        let suite_name = suite.lines().next().unwrap_or_default();
        for case in suite.split("\n  Test: ").skip(1) {
            let (case_name, log) = case.split_once(" ...").with_context(|| format!("no result in {case:?}"))?;
            let names = match (log.lines().any(|line| line == "passed"), log.contains("[SKIPPED]")) {
                (true, false) => &mut results.passed,
                (true, true) => &mut results.skipped,
                (false, _) => &mut results.failed,
            };
            names.push(format!("{suite_name}.{case_name}"));
        }
    }
    Ok(results)
}
