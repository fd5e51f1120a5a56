//! QEMU's gdb stub, and learning when the guest stands still.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result, ensure};
use bareib_emu::qemu::Launch;
use serde_json::Value;

use crate::Lab;

/// Unlike `-mon`, a file leaves the user QEMU's default monitor, and with it the Ctrl-a of `-nographic`.
const MONITOR: &str = "[mon \"bareib-events\"]\nchardev = \"bareib-events\"\nmode = \"control\"\n";

/// Has QEMU wait for gdb at `socket`, before the guest's first instruction.
pub(super) fn listen(launch: &mut Launch, socket: &Path) -> Result<()> {
    if let Ok(found) = fs::symlink_metadata(socket) {
        ensure!(found.file_type().is_socket(), "it exists, and is no socket");
        // A datagram socket cannot connect to a stream's listener, which so never notices. A gdb stub would stop its guest.
        let probe = UnixDatagram::unbound()?.connect(socket);
        ensure!(probe.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused), "another program uses it");
        fs::remove_file(socket)?;
    }
    let listener = UnixListener::bind(socket)?;
    fs::set_permissions(socket, Permissions::from_mode(0o600))?;
    let device = format!("socket,id=bareib-gdb,fd={},server=on,wait=off", launch.inherit(listener));
    launch.arguments.extend(["-chardev", &device, "-gdb", "chardev:bareib-gdb", "-S"].map(String::from));
    Ok(())
}

/// Pauses the fabric whenever gdb or a monitor has stopped the guest. The flag tells whether that is so.
pub(super) fn follow_stops(launch: &mut Launch, lab: &Lab) -> Result<Arc<AtomicBool>> {
    let (mut monitor, theirs) = UnixStream::pair()?;
    monitor.write_all(br#"{"execute":"qmp_capabilities"}"#)?;
    launch.chardev("bareib-events", theirs);
    let file = lab.store("monitor", MONITOR.as_bytes())?;
    let file = file.to_str().context("the path of the scratch folder must be UTF-8")?;
    launch.arguments.extend(["-readconfig", file].map(String::from));

    let stopped = Arc::new(AtomicBool::new(false));
    let (flag, fabric) = (stopped.clone(), lab.fabric().clone());
    thread::spawn(move || {
        for line in BufReader::new(monitor).lines().map_while(Result::ok) {
            let message: Value = serde_json::from_str(&line).unwrap_or_default();
            if let Some(event @ ("STOP" | "RESUME")) = message["event"].as_str() {
                fabric.set_paused(event == "STOP");
                flag.store(event == "STOP", Ordering::Relaxed);
            }
        }
    });
    Ok(stopped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_is_replaced_only_if_it_was_abandoned() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("gdb");
        let other = UnixListener::bind(&socket).unwrap();
        assert_eq!(listen(&mut Launch::default(), &socket).unwrap_err().to_string(), "another program uses it");
        other.set_nonblocking(true).unwrap();
        assert_eq!(other.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        drop(other);
        listen(&mut Launch::default(), &socket).unwrap();
    }
}
