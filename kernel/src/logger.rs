//! Sends the `log` crate's records to the console.

use bareib_platform::time::Clock;
use log::{LevelFilter, Log, Metadata, Record};

use crate::start::StartError;
use crate::{SystemClock, argument, println};

struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        let micros = SystemClock.now().as_nanos() / 1000;
        println!("[{}.{:06}] {} {}", micros / 1_000_000, micros % 1_000_000, record.level(), record.args());
    }

    fn flush(&self) {}
}

pub(crate) fn init() -> Result<(), StartError> {
    let level = argument("log").map_or(Ok(LevelFilter::Info), str::parse).map_err(|_| StartError::UnknownLogLevel)?;
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(level);
    }
    Ok(())
}
