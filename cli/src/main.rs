//! The `bareib` command.

mod commands;

use std::process::ExitCode;

use bareib::{Cause, Failure};
use bareib_setup::progress;
use clap::Parser;

/// The status of a run that took too long, as with `timeout`.
const TIMED_OUT: u8 = 124;

fn main() -> ExitCode {
    ExitCode::from(commands::Arguments::parse().run().unwrap_or_else(|error| {
        progress(format_args!("{error:#}"));
        let timed_out = error.downcast_ref::<Failure>().is_some_and(|failure| failure.cause == Cause::TimedOut);
        if timed_out { TIMED_OUT } else { 1 }
    }))
}
