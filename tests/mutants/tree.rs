//! A copy of the workspace, so that a run that is cut short leaves no mutant in the sources.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

const CARGO_MUTANTS_VERSION: &str = "27.1.0";

pub struct Tree {
    /// Holds the copy, cargo-mutants and the results.
    folder: PathBuf,
    /// Each file as it was when the run began.
    sources: BTreeMap<String, Vec<u8>>,
    _lock: File,
}

/// Runs a command that must succeed, and gives what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

impl Tree {
    /// Copies the checkout that holds the current folder, and installs cargo-mutants beside the copy.
    pub fn open() -> Result<Self> {
        let root = PathBuf::from(output(Command::new("git").args(["rev-parse", "--show-toplevel"]))?.trim_end());
        let folder = root.join("target/mutation");
        fs::create_dir_all(&folder)?;
        let lock = File::create(folder.join("lock"))?;
        lock.try_lock().with_context(|| format!("another run is using {}", folder.display()))?;

        let names = output(Command::new("git").current_dir(&root).args(["ls-files", "-zco", "--exclude-standard"]))?;
        let names = names.split_terminator('\0').filter(|name| root.join(name).is_file());
        let sources = names.map(|name| Ok((name.to_owned(), fs::read(root.join(name))?))).collect::<Result<_>>()?;
        let tree = Self { folder, sources, _lock: lock };
        tree.fill(&BTreeMap::new())?;
        tree.remove_strays()?;
        let install = ["install", "--debug", "--locked", "cargo-mutants", "--version", CARGO_MUTANTS_VERSION, "--root"];
        let installed = Command::new(tree.beside("bin/cargo-mutants")).args(["mutants", "--version"]).output();
        if !installed.is_ok_and(|found| found.stdout.trim_ascii().ends_with(CARGO_MUTANTS_VERSION.as_bytes())) {
            output(Command::new("cargo").args(install).arg(&tree.folder))?;
        }
        Ok(tree)
    }

    pub fn path(&self) -> PathBuf {
        self.beside("tree")
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn source(&self, name: &str) -> Result<&str> {
        Ok(str::from_utf8(self.sources.get(name).with_context(|| format!("git does not list {name}"))?)?)
    }

    /// Makes the copy equal to the sources, but for the `changed` files.
    pub fn fill(&self, changed: &BTreeMap<&str, String>) -> Result<()> {
        let contents = |name: &str| changed.get(name).map(String::as_bytes);
        self.sources.iter().try_for_each(|(name, source)| self.write(name, contents(name).unwrap_or(source)))
    }

    /// A test that the checkout has lost must catch no mutant.
    fn remove_strays(&self) -> Result<()> {
        for entry in WalkDir::new(self.path()) {
            let entry = entry?;
            let name = entry.path().strip_prefix(self.path())?.to_string_lossy();
            if !entry.file_type().is_dir() && !self.sources.contains_key(&*name) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    /// Leaves a file alone if it is right, so that cargo does not build it again.
    fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        let path = self.path().join(name);
        if !fs::read(&path).is_ok_and(|found| found == contents) {
            fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))?;
            fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    /// A command that runs in the copy, where the property tests are short and repeatable.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.path()).env("CARGO_TARGET_DIR", self.beside("build")).envs([
            ("PROPTEST_CASES", "32"),
            ("PROPTEST_RNG_SEED", "1"),
            ("PROPTEST_MAX_SHRINK_ITERS", "0"),
            ("PROPTEST_DISABLE_FAILURE_PERSISTENCE", "1"),
            ("RUST_BACKTRACE", "0"),
            // A woven function has the locals of all its mutants.
            ("RUST_MIN_STACK", "67108864"),
        ]);
        command
    }

    pub fn cargo_mutants(&self) -> Command {
        let mut command = self.command(self.beside("bin/cargo-mutants"));
        command.args(["mutants", "--package=bareib-cm", "--package=bareib-verbs", "--colors=never"]);
        command
    }
}
