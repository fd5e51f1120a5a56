//! Lines from the serial port and the keyboard.

use core::sync::atomic::{AtomicBool, Ordering};

use bareib_platform::sync::Signal;
use bareib_platform::{Interrupt, InterruptHandler, Wait};
use spin::Once;

use super::keyboard::Keyboard;
use super::serial::Serial;
use super::with_serial;
use crate::{Lock, Mask, print, println};

const CONTROL_C: u8 = 0x03;
const BACKSPACE: u8 = 0x08;
const CONTROL_U: u8 = 0x15;
const DELETE: u8 = 0x7f;

static INPUT: Input = Input { arrived: Signal::new(), after_return: AtomicBool::new(false), keyboard: Lock::new(None) };

/// Why no line was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// There is neither a serial port nor a keyboard, or ACPI does not say where their interrupts go.
    #[error("this machine has no console input")]
    NoInput,
    /// The line did not fit a buffer of this size. All of it was dropped.
    #[error("the line is longer than {0} bytes")]
    TooLong(usize),
    /// The line is not UTF-8.
    #[error("the line is not UTF-8")]
    NotText,
}

struct Input {
    arrived: Signal<Mask>,
    after_return: AtomicBool,
    keyboard: Lock<Option<Keyboard>>,
}

impl Input {
    /// Tells whether anything can arrive.
    fn listen(&'static self) -> bool {
        let keyboard = Keyboard::open(self);
        let can_hear = with_serial(|serial| serial.listen(self)).flatten().is_some() || keyboard.is_some();
        *self.keyboard.lock() = keyboard;
        can_hear
    }

    fn receive(&self) -> Option<u8> {
        with_serial(Serial::receive).flatten().or_else(|| self.keyboard.lock().as_mut()?.receive())
    }
}

impl InterruptHandler for Input {
    fn interrupt(&self, _: &Interrupt) {
        self.arrived.notify();
    }
}

/// Reads a line that ends in CR, LF or both, without echo, and gives it without its end.
///
/// What was typed before the kernel started is lost, so prompt first.
pub async fn read_line(wait: Wait, buffer: &mut [u8]) -> Result<&str, ReadError> {
    let mut length = 0;
    while let Some(byte) = next_in_line(wait).await? {
        buffer.get_mut(length).into_iter().for_each(|slot| *slot = byte);
        length += 1;
    }
    finish_line(buffer, length)
}

/// Reads a line that a person types: it is echoed, and backspace, Ctrl-U and Ctrl-C erase.
///
/// Other control keys, but for tab, do nothing.
pub async fn edit_line(wait: Wait, buffer: &mut [u8]) -> Result<&str, ReadError> {
    let mut length = 0;
    while let Some(byte) = next_in_line(wait).await? {
        let erased = match byte {
            BACKSPACE | DELETE => length.min(1),
            CONTROL_U | CONTROL_C => length,
            _ if byte.is_ascii_control() && byte != b'\t' => 0,
            _ => {
                buffer.get_mut(length).into_iter().for_each(|slot| *slot = byte);
                length += 1;
                print!("{}", if matches!(byte, b' '..=b'~') { char::from(byte) } else { ' ' });
                0
            }
        };
        (0..erased).for_each(|_| print!("\x08 \x08"));
        length -= erased;
    }
    println!();
    finish_line(buffer, length)
}

/// The next byte, or none at the end of a line.
async fn next_in_line(wait: Wait) -> Result<Option<u8>, ReadError> {
    static CAN_HEAR: Once<bool> = Once::new();
    if !CAN_HEAR.call_once(|| INPUT.listen()) {
        return Err(ReadError::NoInput);
    }
    loop {
        let byte = INPUT.arrived.until(wait, || INPUT.receive()).await;
        let after_return = INPUT.after_return.swap(byte == b'\r', Ordering::Relaxed);
        match byte {
            b'\n' if after_return => {}
            b'\n' | b'\r' => return Ok(None),
            _ => return Ok(Some(byte)),
        }
    }
}

fn finish_line(buffer: &[u8], length: usize) -> Result<&str, ReadError> {
    let line = buffer.get(..length).ok_or(ReadError::TooLong(buffer.len()))?;
    str::from_utf8(line).map_err(|_| ReadError::NotText)
}
