//! The unikernel images that are built into this program.

use anyhow::{Context, Result};

const IMAGES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/images.rs"));

/// The ELF file of the binary `name` of `bareib-boot`.
pub fn find(name: &str) -> Result<&'static [u8]> {
    let found = IMAGES.iter().find_map(|&(image, bytes)| (image == name).then_some(bytes));
    found.with_context(|| format!("this build has no {name} image"))
}
