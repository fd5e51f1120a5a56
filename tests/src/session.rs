//! Sessions with stock Linux.

use std::time::Instant;

use anyhow::{Result, ensure};
use bareib::{Output, Session, is_complaint};
use bareib_setup::Cache;

use crate::Rig;

/// How a session went.
#[derive(Debug)]
pub struct Report {
    /// The exit status of its script.
    pub status: u8,
    /// What the script wrote to standard output.
    pub stdout: String,
    /// What it wrote to standard error.
    pub stderr: String,
    /// The lines of both consoles, each as `name | line`.
    pub console: Vec<String>,
    /// Those of them that are a kernel's warning or an InfiniBand driver's error.
    pub complaints: Vec<String>,
}

impl Report {
    /// Checks that the script succeeded, and that Linux complained of nothing unexpected.
    ///
    /// Once the script has said "faults begin", a line that holds any of `excuses` is expected.
    pub fn expect_success(&self, excuses: &[&str]) -> Result<()> {
        let Self { status, stdout, stderr, console, .. } = self;
        ensure!(*status == 0, "the script ended with {status}\n{}\n{stdout}{stderr}", console.join("\n"));
        let faults = console.iter().position(|line| line.ends_with("faults begin")).unwrap_or(console.len());
        let (calm, stormy) = console.split_at(faults);
        let unexcused = stormy.iter().filter(|line| !excuses.iter().any(|excuse| line.contains(excuse)));
        let lines = calm.iter().chain(unexcused).map(String::as_str);
        // `ib_srp` reports the end of any connection.
        let complaints: Vec<_> =
            lines.filter(|line| is_complaint(line) && !line.contains("connection closed")).collect();
        ensure!(complaints.is_empty(), "Linux complained:\n{}", complaints.join("\n"));
        Ok(())
    }
}

impl Rig {
    /// Runs `session` within this test's deadline.
    pub fn session(&self, session: Session) -> Result<Report> {
        self.watch_session(session, |_| ())
    }

    /// The same, and shows `watch` each line of the consoles as it comes.
    pub fn watch_session(&self, mut session: Session, mut watch: impl FnMut(&str)) -> Result<Report> {
        session.limit = Some(self.deadline.saturating_duration_since(Instant::now()));
        let (mut stdout, mut stderr, mut console, mut complaints) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut hear = |machine: &str, line: &str| {
            let named = format!("{machine} | {line}");
            complaints.extend(is_complaint(line).then(|| named.clone()));
            watch(&named);
            console.push(named);
        };
        let output = Output { stdout: &mut stdout, stderr: &mut stderr, console: &mut hear };
        let status = session.run(&Cache::open()?, self.qemu.clone(), output);
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let status =
            status.map_err(|error| error.context(format!("the script printed\n{stdout}{stderr}\nand then")))?;
        Ok(Report { status, stdout, stderr, console, complaints })
    }

    /// Runs `script` in the peer, and gives its standard output.
    ///
    /// It is an error if any of its commands fails, or a kernel complains.
    pub fn script(&self, session: Session, script: &str) -> Result<String> {
        let script = Some(format!("set -e\n{script}").into_bytes());
        let Report { status, stdout, stderr, complaints, .. } = self.session(Session { script, ..session })?;
        let complaints = complaints.join("\n");
        ensure!(status == 0 && complaints.is_empty(), "the script ended with {status}\n{stdout}{stderr}{complaints}");
        Ok(stdout)
    }
}
