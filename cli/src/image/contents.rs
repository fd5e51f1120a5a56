//! Reads a disc back.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{self, Path};

use anyhow::{Context, Result, anyhow};
use bareib_setup::{Cache, DiscTools, run};
use tempfile::TempDir;

use super::{HISTORY, KERNEL, MODULE};
use crate::configuration::History;
use crate::read_input;

/// Part of the line that the appliance prints when its console starts, in every release.
const APPLIANCE_BANNER: &[u8] = b" has started; type help for its commands";

/// The files of a disc, in a temporary directory.
pub(crate) struct DiscContents(TempDir);

impl DiscContents {
    /// `path` may be a file or a block device.
    pub fn extract(cache: &Cache, path: &Path) -> Result<Self> {
        let tools = DiscTools::fetch(cache)?;
        let directory = tempfile::tempdir().context("cannot create a temporary directory")?;
        // xorriso sees only fixed names, so it takes no user's path for an option or a pattern.
        symlink(path::absolute(path)?, directory.path().join("disc.iso"))?;
        let arguments = ["-no_rc", "-osirrox", "on", "-indev", "stdio:disc.iso", "-chmod_r", "u+rwx", "/boot", "--"];
        let extraction = ["-extract", "/boot", "boot", "-rollback_end"];
        run(tools.command("xorriso").current_dir(&directory).args(arguments).args(extraction))?;
        Ok(Self(directory))
    }

    /// `None` if the disc has no configuration.
    pub fn read_history(&self) -> Result<Option<History>> {
        match self.read_file(HISTORY)? {
            Some(text) => Ok(Some(History::parse(&text).map_err(|problem| anyhow!(problem.cause))?)),
            None => self.read_file(MODULE)?.map(|blob| History::from_blob(&blob)).transpose(),
        }
    }

    /// Whether its kernel is the appliance, and not the self-test or a user's firmware.
    pub fn is_appliance(&self) -> Result<bool> {
        let kernel = self.read_file(KERNEL)?.unwrap_or_default();
        Ok(kernel.windows(APPLIANCE_BANNER.len()).any(|window| window == APPLIANCE_BANNER))
    }

    fn read_file(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.0.path().join(name);
        fs::exists(&path)?.then(|| read_input(&path)).transpose()
    }
}
