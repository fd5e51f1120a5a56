//! The bodies of the fuzz targets. Each public module is one, and has two functions:
//!
//! - `run` gives an input to the code that really reads such bytes, and panics if a property fails. It tells how many
//!   messages had an effect, so that a test can see that the seeds are not all refused.
//! - `seeds` builds valid inputs to start from.

pub mod agent;
pub mod card;
pub mod cm;
pub mod config;
pub mod ipoib;
pub mod nvmeof;
pub mod scsi;
pub mod srp;
pub mod subnet;

mod channels;
mod script;
#[cfg(test)]
mod smoke;
mod world;

use std::path::Path;
use std::{fs, io};

/// Puts seeds where `cargo fuzz run` looks for the corpus of `target`.
pub fn sow(target: &str, seeds: Vec<Vec<u8>>) -> io::Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&folder)?;
    seeds.iter().enumerate().try_for_each(|(number, seed)| fs::write(folder.join(format!("seed-{number}")), seed))
}

/// Makes a binary of the module `target`.
#[macro_export]
macro_rules! fuzz {
    ($target:ident) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::sow(stringify!($target), $crate::$target::seeds()).expect("cannot write the seeds"),
            |input: &[u8]| {
                $crate::$target::run(input);
            }
        );
    };
}
