//! The user's terminal, lent to a shell in the peer.

use std::io::{self, IsTerminal, Read, Write, stdin};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rustix::termios::{self, OptionalActions, Termios};

/// Ctrl-], which ends the lab even when the guest no longer listens.
const ESCAPE: u8 = 0x1d;

/// The terminal's rows and columns.
pub fn size() -> (u16, u16) {
    termios::tcgetwinsize(stdin())
        .ok()
        .filter(|size| size.ws_row > 0)
        .map_or((24, 80), |size| (size.ws_row, size.ws_col))
}

/// Passes standard input to the guest key by key, until dropped.
pub struct Keyboard {
    saved: Option<Termios>,
    escaped: Arc<AtomicBool>,
}

impl Keyboard {
    pub fn connect(guest: UnixStream) -> io::Result<Self> {
        let saved = termios::tcgetattr(stdin()).ok();
        if let Some(saved) = &saved {
            let mut raw = saved.clone();
            raw.make_raw();
            raw.output_modes = saved.output_modes;
            termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        }
        let escaped = Arc::new(AtomicBool::new(false));
        let flag = escaped.clone();
        thread::spawn(move || forward(guest, &flag));
        Ok(Self { saved, escaped })
    }

    pub fn escaped(&self) -> bool {
        self.escaped.load(Ordering::Relaxed)
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        if let Some(saved) = &self.saved {
            let _ = termios::tcsetattr(stdin(), OptionalActions::Now, saved);
        }
    }
}

fn forward(mut guest: UnixStream, escaped: &AtomicBool) -> io::Result<()> {
    let interactive = stdin().is_terminal();
    for key in stdin().lock().bytes().map_while(Result::ok) {
        if interactive && key == ESCAPE {
            escaped.store(true, Ordering::Relaxed);
            return Ok(());
        }
        guest.write_all(&[key])?;
    }
    // A serial line has no end of file.
    guest.write_all(b"\nexit\n")
}
