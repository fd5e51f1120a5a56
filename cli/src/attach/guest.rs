//! The user's QEMU. It stays in our process group, where it has the terminal, and still cannot outlive us.

use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// Waits for a word or the end of a pipe that only we hold open, and removes a file. Without the word it ends a process
/// and its descendants, since QEMU may run under a script: first by SIGTERM, on which QEMU restores the terminal.
const TETHER: &str = r#"
read -r ended
[ -z "$2" ] || rm -f -- "$2"
[ -z "$ended" ] || exit
family() { echo "$1"; for child in $(cat /proc/"$1"/task/*/children); do family "$child"; done; }
running() { for id; do kill -s 0 "$id" && echo "$id"; done; }
left=$(family "$1")
kill $left
for _ in $(seq 50); do
    left=$(running $left)
    [ "$left" ] || exit
    sleep 0.1
done
kill -s KILL $left
"#;

/// A shell reports a death by a signal as this plus the signal's number.
const SIGNALLED: i32 = 128;

pub(super) struct Guest {
    qemu: Child,
    tether: Child,
}

impl Guest {
    /// The file `socket` is removed when it ends.
    pub fn start(mut command: Command, socket: Option<&Path>) -> io::Result<Self> {
        let mut qemu = command.spawn()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", TETHER, "bareib-tether", &qemu.id().to_string()]).args(socket).process_group(0);
        let tether = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Ok(Self { tether: tether.inspect_err(|_| drop(qemu.kill()))?, qemu })
    }

    /// Its exit status, once it has ended.
    pub fn status(&mut self) -> io::Result<Option<u8>> {
        let Some(status) = self.qemu.try_wait()? else { return Ok(None) };
        // Its ID may now be given to another process. A tether that is gone does no harm.
        let _ = self.tether.stdin.take().map(|mut pipe| pipe.write_all(b"ended\n"));
        Ok(Some(status.code().unwrap_or(SIGNALLED + status.signal().unwrap_or(0)) as u8))
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        drop(self.tether.stdin.take());
        let _ = (self.qemu.wait(), self.tether.wait());
    }
}
