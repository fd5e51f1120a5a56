//! `cargo guest COMMAND [ARGUMENTS]` runs a cargo command for the bare-metal target.
//!
//! Unless the arguments name a package, it covers every image and all that they depend on.

use std::env;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};
use bareib_setup::{Cache, GuestBuilder};

const ALL_IMAGES: [&str; 3] = ["--package=bareib-boot", "--package=bareib-guest-tests", "--features=guest"];

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let (command, rest) = arguments.split_first().context("usage: cargo guest build|check|clippy [ARGUMENTS]")?;
    let mut cargo = GuestBuilder::new(&Cache::open()?)?.cargo(command);
    let names_package = |argument: &str| argument.starts_with("-p") || argument.starts_with("--package");
    if !rest.iter().filter_map(|argument| argument.to_str()).any(names_package) {
        cargo.args(ALL_IMAGES);
    }
    Err(cargo.args(rest).exec()).context("cannot run cargo")
}
