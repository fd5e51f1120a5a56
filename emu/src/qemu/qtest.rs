//! MSI-X for the proxy route, which has none: QEMU's test protocol writes each message into the guest.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use super::Launch;
use crate::MsixMessage;

/// The one qtest connection that all the cards of a QEMU share.
#[derive(Clone)]
pub(super) struct Interrupts(Sender<MsixMessage>);

impl Interrupts {
    pub fn of(launch: &mut Launch) -> io::Result<Self> {
        if let Some(interrupts) = &launch.qtest {
            return Ok(interrupts.clone());
        }
        let (ours, theirs) = UnixStream::pair()?;
        // QEMU looks for the device under this very name.
        launch.chardev("qtest", theirs);
        launch.arguments.extend(["-qtest", "chardev:qtest", "-qtest-log", "none"].map(String::from));
        let (sender, messages) = mpsc::channel();
        // A card must never wait for QEMU, which may itself be waiting for the card.
        thread::spawn(move || deliver(&messages, &ours));
        Ok(launch.qtest.insert(Self(sender)).clone())
    }

    pub fn send(&self, message: MsixMessage) {
        // The receiver ends with QEMU, and then there is nobody to interrupt.
        let _ = self.0.send(message);
    }
}

fn deliver(messages: &Receiver<MsixMessage>, mut socket: &UnixStream) -> io::Result<()> {
    let mut replies = BufReader::new(socket);
    for MsixMessage { address, data, .. } in messages {
        socket.write_all(format!("writel {address:#x} {data:#x}\n").as_bytes())?;
        replies.skip_until(b'\n')?;
    }
    Ok(())
}
