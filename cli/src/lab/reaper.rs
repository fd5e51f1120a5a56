//! Ends every QEMU and removes the scratch folder, however this process ends.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// Waits for the end of a pipe that only we hold open, then kills its own process group.
const SCRIPT: &str = r#"read -r _; rm -rf -- "$1"; kill -s KILL 0"#;

/// A shell that leads the process group of the QEMUs. It acts even after we were killed outright.
pub(super) struct Reaper {
    shell: Child,
    folder: PathBuf,
}

impl Reaper {
    pub fn start() -> io::Result<Self> {
        let private = PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("bareib-").permissions(private).tempdir()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "bareib-reaper"]).arg(folder.path()).process_group(0);
        let shell = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { shell, folder: folder.keep() })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Starts a process that cannot outlive us.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.process_group(self.shell.id().cast_signed()).spawn()
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.shell.wait();
    }
}
