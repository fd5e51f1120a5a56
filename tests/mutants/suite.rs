//! The tests that mutants face.

use std::process::Command;

use crate::tree::Tree;

/// Every build names them all, so that their dependencies keep the same features and are built once.
pub const PACKAGES: [&str; 3] = ["bareib-cm", "bareib-verbs", "bareib-in-process-tests"];

/// The mutated packages are built many times, so they are built quickly.
const OPTIONS: [&str; 4] = [
    "--no-default-features",
    "--config=profile.dev.debug=false",
    "--config=profile.dev.package.bareib-cm.opt-level=0",
    "--config=profile.dev.package.bareib-verbs.opt-level=0",
];

/// Test binaries that are built together.
pub struct Suite {
    pub name: &'static str,
    targets: &'static [&'static str],
    /// How the names of the files that it can test begin.
    pub covers: &'static str,
}

/// The quickest comes first.
pub const SUITES: [Suite; 3] = [
    Suite { name: "the protocol's tests", targets: &["--test=machine", "--test=wire", "--lib"], covers: "cm/" },
    Suite { name: "the loom tests", targets: &["--test=loom"], covers: "verbs/src/dispatch/" },
    Suite { name: "the tests on a card", targets: &["--test=in_process"], covers: "" },
];

impl Suite {
    /// The options of `cargo test`, but for the packages.
    pub fn options(&self) -> impl Iterator<Item = &str> {
        OPTIONS.iter().chain(self.targets).copied()
    }

    pub fn cargo_test(&self, tree: &Tree) -> Command {
        let mut cargo = tree.command("cargo");
        cargo.arg("test").args(self.options()).args(PACKAGES.map(|package| format!("--package={package}")));
        cargo
    }
}

/// Leaves out the tests of thousands of connections, which take longer than all the rest.
pub const SKIPS: [&str; 2] = ["--skip=4096", "--skip=four_thousand"];

/// The words before a test binary that end it after `seconds` of processor time.
///
/// A limit on the clock would take a busy host for a hang, so that one is only for a test that blocks.
pub fn limits(seconds: u64) -> [String; 6] {
    ["timeout", "900", "prlimit", "--core=0", "--data=8000000000", &format!("--cpu={seconds}")].map(str::to_owned)
}
