//! A file that is replaced whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::{Builder, NamedTempFile};

use crate::input::overwrites;

/// A path, with no link at its end, where a regular file may be put.
pub(crate) struct Output(PathBuf);

impl Output {
    /// Refuses whatever could not or should not be replaced, before any work is done.
    pub(crate) fn check(path: &Path, inputs: &[&Path]) -> Result<Self> {
        let output = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                ensure!(!path.is_symlink(), "it is a link that leads nowhere");
                ensure!(!path.as_os_str().as_encoded_bytes().ends_with(b"/"), "it names a folder");
                Self(path::absolute(path)?)
            }
            Err(error) => bail!(error),
            Ok(found) => {
                ensure!(!found.file_type().is_block_device(), "it is a disk: write a file, and copy that with dd");
                ensure!(found.is_file(), "it is not a regular file");
                ensure!(
                    !inputs.iter().any(|input| overwrites(path, input)),
                    "it is a file that the image is made from"
                );
                // Renaming would get past a file's own protection.
                File::options().write(true).open(path)?;
                Self(fs::canonicalize(path)?)
            }
        };
        // A stick that is not plugged in has no file there, and one of that name would hide it when it is.
        let folder = fs::canonicalize(output.folder()?)?;
        ensure!(folder != Path::new("/dev"), "there is no such device: write a file, and copy that with dd");
        output.draft()?;
        Ok(output)
    }

    /// The old file stays until the new one is whole and on the disk.
    pub(crate) fn replace(self, bytes: &[u8]) -> Result<()> {
        let mut draft = self.draft()?;
        // An image holds the rules of access, so a file that was private stays so.
        if let Ok(old) = fs::metadata(&self.0) {
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(&self.0).map(drop).map_err(|failure| failure.error)?)
    }

    fn folder(&self) -> Result<&Path> {
        self.0.parent().context("it names a folder")
    }

    fn draft(&self) -> Result<NamedTempFile> {
        Ok(Builder::new().prefix(".bareib").permissions(Permissions::from_mode(0o666)).tempfile_in(self.folder()?)?)
    }
}
