//! A second QMP monitor, through which the host asks things of a running QEMU.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::Machine;

/// The host may be very busy.
const PATIENCE: Duration = Duration::from_secs(300);

/// The monitor of one machine's QEMU. It comes from [`Lab::monitor`](super::Lab::monitor).
pub struct Monitor {
    socket: BufReader<UnixStream>,
    is_greeted: bool,
}

impl Monitor {
    pub(super) fn attach(machine: &mut Machine) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        machine.launch.chardev("requests", theirs);
        machine.launch.arguments.extend(["-mon", "chardev=requests,mode=control"].map(String::from));
        Ok(Self { socket: BufReader::new(ours), is_greeted: false })
    }

    /// Runs a QMP command, and gives what it returns.
    pub fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        if !std::mem::replace(&mut self.is_greeted, true) {
            self.execute("qmp_capabilities", json!({}))?;
        }
        let request = json!({ "execute": command, "arguments": arguments }).to_string();
        self.socket.get_ref().write_all(request.as_bytes())?;
        for line in (&mut self.socket).lines() {
            let mut message: Value = serde_json::from_str(&line?)?;
            if let Some(error) = message.get("error") {
                bail!("QEMU refused {command}: {}", error["desc"]);
            }
            if let Some(result) = message.get_mut("return") {
                return Ok(result.take());
            }
        }
        bail!("QEMU ended before it answered {command}")
    }

    /// The instructions that all CPUs have run. It needs `-icount`, and is exact while they are halted.
    pub fn instructions(&mut self) -> Result<u64> {
        self.execute("query-replay", json!({}))?["icount"].as_u64().context("QEMU gives no count of instructions")
    }

    /// Runs a command of the human monitor, and gives what it prints.
    pub fn ask(&mut self, line: &str) -> Result<String> {
        let answer = self.execute("human-monitor-command", json!({ "command-line": line }))?;
        answer.as_str().map(String::from).context("QEMU's answer is no text")
    }

    /// Runs one that says nothing when it succeeds.
    pub fn command(&mut self, line: &str) -> Result<()> {
        let complaint = self.ask(line)?;
        ensure!(complaint.is_empty(), "QEMU refused `{line}`: {}", complaint.trim());
        Ok(())
    }
}
