//! Running other programs, and telling the user what takes time.

use std::env;
use std::fmt::Display;
use std::fs::File;
use std::io::{Write, stderr};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// How many of a failed program's last lines its error quotes.
const QUOTED_LINES: usize = 20;

/// Says on standard error what is happening. A test harness does not hold it back.
pub fn progress(message: impl Display) {
    // Cargo keeps a build script's output to itself, so there the terminal is told, over cargo's progress bar.
    let terminal = env::var_os("CARGO_CFG_TARGET_ARCH").and_then(|_| File::options().write(true).open("/dev/tty").ok());
    // Nobody may be listening, which is no reason to stop the work.
    let _ = match terminal {
        Some(mut terminal) => writeln!(terminal, "\r\x1b[Kbareib: {message}"),
        None => writeln!(stderr(), "bareib: {message}"),
    };
}

/// Runs `command` to its end and gives its output. If it fails, the error quotes its complaints.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {program}"))?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> = complaints.lines().collect();
    let last = &lines[lines.len().saturating_sub(QUOTED_LINES)..];
    ensure!(output.status.success(), "{program} failed ({}):\n{}", output.status, last.join("\n"));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
