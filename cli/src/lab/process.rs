//! One running QEMU, and the threads that turn what it does into events.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use bareib_setup::Qemu;

use super::reaper::Reaper;
use super::{Event, Exit, Machine, MachineId};

/// QEMU turns the value v at the exit port into the status 2v + 1.
const PASSED: i32 = 2 * 0x10 + 1;
const FAILED: i32 = 2 * 0x11 + 1;

/// A longer console line is split.
const LONGEST_LINE: u64 = 64 * 1024;

/// QEMU starts paused, so that its monitor reports even the earliest reset.
const MONITOR_START: &[u8] = br#"{"execute":"qmp_capabilities"}{"execute":"cont"}"#;
const MONITOR_QUIT: &[u8] = br#"{"execute":"quit"}"#;

struct Shared {
    child: Mutex<Child>,
    stopped: AtomicBool,
}

pub(super) struct Process {
    shared: Arc<Shared>,
    pub console: UnixStream,
    monitor: UnixStream,
    keyboard: Sender<String>,
    watcher: Option<JoinHandle<()>>,
}

impl Process {
    pub fn start(
        qemu: &Qemu,
        mut machine: Machine,
        id: MachineId,
        reaper: &Reaper,
        events: Sender<Event>,
    ) -> Result<Self> {
        let (console, theirs) = UnixStream::pair()?;
        machine.launch.chardev("console", theirs);
        let (mut monitor, theirs) = UnixStream::pair()?;
        machine.launch.chardev("monitor", theirs);
        monitor.write_all(MONITOR_START)?;

        let mut command = machine.command(qemu);
        command.args(["-S", "-mon", "chardev=monitor,mode=control"]);
        machine.launch.apply(&mut command);
        let (complaints, theirs) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(theirs.try_clone()?).stderr(theirs);
        let child = reaper.spawn(&mut command).context("cannot start QEMU")?;
        // The command holds QEMU's ends, and ours see no end of file until those are closed.
        drop(command);

        let (keyboard, typed) = mpsc::channel::<String>();
        let (mut input, output, reports) = (console.try_clone()?, console.try_clone()?, monitor.try_clone()?);
        let (silence, silence_ends) = mpsc::channel::<()>();
        // A guest that does not read must not stall whoever types.
        thread::spawn(move || {
            // Setting up a serial port empties it.
            let _ = silence_ends.recv();
            typed.iter().try_for_each(|text| input.write_all(text.as_bytes()))
        });

        let shared = Arc::new(Shared { child: Mutex::new(child), stopped: AtomicBool::new(false) });
        let watched = shared.clone();
        let watcher = thread::spawn(move || {
            let [monitor, complaints] = [collect(reports), collect(complaints)];
            let mut console = BufReader::new(output);
            let _ = console.fill_buf();
            drop(silence);
            for line in lines(console) {
                let _ = events.send(Event::Line(id, line));
            }
            let [monitor, complaints] = [monitor, complaints].map(|text| text.join().unwrap_or_default());
            let status = watched.child.lock().unwrap_or_else(PoisonError::into_inner).wait();
            let exit = match status {
                Ok(status) if status.code().is_none() && watched.stopped.load(Ordering::Relaxed) => Exit::Stopped,
                Ok(status) => classify(status, &monitor, &complaints),
                Err(error) => Exit::Crashed(error.to_string()),
            };
            let _ = events.send(Event::Exit(id, exit));
        });
        Ok(Self { shared, console, monitor, keyboard, watcher: Some(watcher) })
    }

    pub fn send(&self, text: &str) {
        // If QEMU is gone, its exit event says so.
        let _ = self.keyboard.send(text.to_owned());
    }

    pub fn id(&self) -> u32 {
        self.shared.child.lock().unwrap_or_else(PoisonError::into_inner).id()
    }

    pub fn stop(&self) {
        self.shared.stopped.store(true, Ordering::Relaxed);
        let _ = self.shared.child.lock().unwrap_or_else(PoisonError::into_inner).kill();
        // If that was a script which started QEMU, QEMU is still there.
        let _ = (&self.monitor).write_all(MONITOR_QUIT);
    }

    /// Stops it, and waits until it has let go of its files and sent its last event.
    pub fn end(&mut self) {
        self.stop();
        let _ = self.watcher.take().map(JoinHandle::join);
    }

    pub fn has_ended(&self) -> bool {
        self.watcher.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

fn classify(status: ExitStatus, monitor: &str, complaints: &str) -> Exit {
    match status.code() {
        Some(PASSED) => Exit::Passed,
        Some(FAILED) => Exit::Failed,
        Some(0) if monitor.contains("\"guest-reset\"") => Exit::Reset,
        Some(0) if monitor.contains("\"guest-shutdown\"") => Exit::PoweredOff,
        _ => Exit::Crashed(format!("{status}\n{complaints}").trim_end().to_owned()),
    }
}

fn collect(mut stream: impl Read + Send + 'static) -> JoinHandle<String> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        // An error is just another way for QEMU to hang up.
        let _ = stream.read_to_end(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    })
}

fn lines(mut stream: impl BufRead) -> impl Iterator<Item = String> {
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        let _ = stream.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line);
        (!line.is_empty()).then(|| String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_console_may_hold_any_bytes_and_end_in_mid_line() {
        let read: Vec<_> = lines(&b"one\r\n\n\xfftwo\nthr"[..]).collect();
        assert_eq!(read, ["one", "", "\u{fffd}two", "thr"]);
    }

    #[test]
    fn an_endless_line_is_split() {
        assert_eq!(lines(BufReader::new(io::repeat(b'x'))).next().unwrap().len() as u64, LONGEST_LINE);
    }
}
