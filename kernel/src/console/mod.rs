//! The console: a serial port, the screen and a keyboard, as far as the machine has them. Printing is safe in any context.
#![expect(unsafe_code, reason = "drives the console's devices")]

mod input;
mod keyboard;
mod screen;
mod serial;
mod terminal;

use core::fmt::{self, Arguments, Write};

use heapless::Vec;
use spin::mutex::SpinMutex;
use x86_64::instructions::interrupts::without_interrupts;

pub use self::input::{ReadError, edit_line, read_line};
use self::screen::Canvas;
pub use self::screen::{Screen, ScreenKind};
use self::serial::{COM1, COM2, Serial};
use self::terminal::Terminal;
use crate::argument;
use crate::start::StartError;

/// Output up to this size is never interleaved with an interrupt handler's.
const WHOLE_OUTPUT: usize = 256;

struct Devices {
    serial: Option<Serial>,
    canvas: Option<Canvas>,
}

static DEVICES: SpinMutex<Devices> = SpinMutex::new(Devices { serial: None, canvas: None });
static TERMINAL: SpinMutex<Terminal> = SpinMutex::new(Terminal::new());

/// Prints to the console.
#[macro_export]
macro_rules! print {
    ($($argument:tt)*) => { $crate::console::write(format_args!($($argument)*)) };
}

/// Prints a line to the console.
#[macro_export]
macro_rules! println {
    () => { $crate::print!("\n") };
    ($($argument:tt)*) => { $crate::print!("{}\n", format_args!($($argument)*)) };
}

/// Opens the serial port that the command line names. If it names none that exists, the first one gets the error.
pub(crate) fn init() -> Result<(), StartError> {
    let socket = match argument("serial") {
        None | Some("com1") => Ok(Some(COM1)),
        Some("com2") => Ok(Some(COM2)),
        Some("off") => Ok(None),
        Some(_) => Err(StartError::UnknownSerialPort),
    };
    DEVICES.lock().serial = socket.as_ref().map_or(Some(COM1), |socket| *socket).and_then(Serial::open);
    socket.map(drop)
}

/// Shows all further output on `screen` too. Its memory is mapped for good, and nobody else's.
pub(crate) unsafe fn add_screen(screen: Screen) {
    // SAFETY: the caller's promise.
    DEVICES.lock().canvas = unsafe { Canvas::new(screen) };
}

/// Frees the console for a crash report. Its present user must never run again.
pub(crate) unsafe fn seize() {
    // SAFETY: the caller's promise.
    unsafe {
        DEVICES.force_unlock();
        TERMINAL.force_unlock();
    }
}

/// Waits until the last byte has left.
pub(crate) fn drain() {
    with_serial(Serial::drain);
}

fn with_serial<T>(work: impl FnOnce(&mut Serial) -> T) -> Option<T> {
    without_interrupts(|| DEVICES.lock().serial.as_mut().map(work))
}

/// Prints formatted text. The macros [`print!`] and [`println!`] call this.
pub fn write(text: Arguments) {
    let mut output = Output(Vec::new());
    // Only a value's own formatting can fail, and what it managed is still worth showing.
    let _ = output.write_fmt(text);
    output.send();
}

/// Formats outside the lock, so that a value which prints or panics cannot deadlock.
struct Output(Vec<u8, WHOLE_OUTPUT>);

impl Output {
    fn push(&mut self, byte: u8) {
        while self.0.push(byte).is_err() {
            self.send();
        }
    }

    fn send(&mut self) {
        without_interrupts(|| {
            let Devices { serial, canvas } = &mut *DEVICES.lock();
            // The screen comes first, so that whatever the port has sent is there too.
            canvas.iter_mut().for_each(|canvas| TERMINAL.lock().write(canvas, &self.0));
            serial.iter_mut().for_each(|serial| serial.send(&self.0));
        });
        self.0.clear();
    }
}

impl Write for Output {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            if byte == b'\n' {
                self.push(b'\r');
            }
            self.push(byte);
        }
        Ok(())
    }
}
