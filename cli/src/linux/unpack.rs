//! Takes the ELF kernel out of a bzImage once, where an emulated CPU would spend seconds on it at every boot.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bareib_setup::Cache;
use lzma_rust2::XzReader;

use crate::input::fingerprint;

/// Fields of the x86 boot protocol's header.
const SETUP_SECTORS: usize = 0x1f1;
const PAYLOAD_OFFSET: usize = 0x248;
const SECTOR: usize = 512;

const XZ_MAGIC: &[u8] = b"\xfd7zXZ\0";

/// The quickest form in which QEMU can boot `image`, whose build settings are in `config`.
pub fn quickest(cache: &Cache, image: &Path, config: &Path) -> Result<PathBuf> {
    let has_pvh = fs::read_to_string(config).is_ok_and(|config| config.lines().any(|line| line == "CONFIG_PVH=y"));
    let bytes = fs::read(image)?;
    let Some(payload) = payload(&bytes).filter(|payload| has_pvh && payload.starts_with(XZ_MAGIC)) else {
        return Ok(image.into());
    };
    let folder = cache.entry(&format!("vmlinux-{}", fingerprint(payload)), |folder| {
        io::copy(&mut XzReader::new(payload, false), &mut File::create(folder.join("vmlinux"))?)?;
        Ok(())
    })?;
    Ok(folder.join("vmlinux"))
}

fn payload(image: &[u8]) -> Option<&[u8]> {
    let setup = (usize::from(*image.get(SETUP_SECTORS)?) + 1) * SECTOR;
    let offset = u32::from_le_bytes(*image.get(PAYLOAD_OFFSET..)?.first_chunk()?);
    image.get(setup + offset as usize..)
}
