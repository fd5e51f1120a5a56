//! Builds the images in `boot/` for bare metal, and writes the table that embeds them. Also builds `peer/` for Linux.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;
use bareib_setup::{Cache, GuestBuilder, run};

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-changed=peer");
    run(Command::new(env::var("RUSTC")?)
        .args(["--edition=2024", "-Cpanic=abort", "-Cstrip=symbols", "peer/main.rs", "-o"])
        .arg(out.join("exercise-verbs")))?;

    let images = GuestBuilder::new(&Cache::open()?)?.build("bareib-boot")?;
    for source in &images.sources {
        println!("cargo::rerun-if-changed={}", source.display());
    }
    let rows: String =
        images.files.iter().map(|(name, file)| format!("({name:?}, include_bytes!({file:?})),")).collect();
    Ok(fs::write(out.join("images.rs"), format!("&[{rows}]"))?)
}
