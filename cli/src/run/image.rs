//! Telling a test image from firmware, by the list that `bareib_boot::cases!` leaves in the file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use elf::ElfBytes;
use elf::endian::LittleEndian;

use crate::read_input;

const CASES: &str = ".bareib_cases";

/// What a test image holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TestImage {
    /// The names of its cases.
    pub cases: Vec<String>,
    /// The image to boot beside each case.
    pub target: Option<PathBuf>,
}

impl TestImage {
    /// What the ELF file `path` holds, or none if it has no cases.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        // QEMU opens it again, so a pipe will not do.
        ensure!(path.is_file(), "the image {} is not a file", path.display());
        Self::of_file(&read_input(path)?).with_context(|| format!("cannot boot {}", path.display()))
    }

    fn of_file(bytes: &[u8]) -> Result<Option<Self>> {
        ensure!(bytes.starts_with(b"\x7fELF"), "it is not an ELF file");
        let damaged = "it is damaged or cut short";
        let file = ElfBytes::<LittleEndian>::minimal_parse(bytes).context(damaged)?;
        ensure!(
            file.ehdr.e_type == elf::abi::ET_EXEC,
            "it was not built for x86_64-unknown-none with -Crelocation-model=static"
        );
        let Some(section) = file.section_header_by_name(CASES).context(damaged)? else { return Ok(None) };
        let (list, _) = file.section_data(&section).context(damaged)?;
        Self::of_list(str::from_utf8(list).context(damaged)?)
    }

    fn of_list(list: &str) -> Result<Option<Self>> {
        let mut image = Self::default();
        for entry in list.split_terminator('\0') {
            match entry.split_once('=') {
                Some(("case", name)) => image.cases.push(name.into()),
                Some(("target", file)) => image.target = Some(file.into()),
                _ => bail!("its list of cases holds {entry:?}: use a bareib command as new as its crates"),
            }
        }
        Ok(Some(image).filter(|image| !image.cases.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_may_have_any_path_and_an_unknown_entry_is_refused() {
        let image = TestImage::of_list("target=/a b/c=d\ne\0case=one\0case=two::three\0").unwrap().unwrap();
        assert_eq!(image.target.unwrap(), Path::new("/a b/c=d\ne"));
        assert_eq!(image.cases, ["one", "two::three"]);
        assert_eq!(TestImage::of_list("").unwrap(), None);
        assert!(TestImage::of_list("case=one\0ignore=one\0").unwrap_err().to_string().contains("\"ignore=one\""));
    }
}
