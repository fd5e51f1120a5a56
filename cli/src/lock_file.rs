//! Where a configuration's history is kept: its lock file, and the images that were made from it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use bareib_setup::Cache;

use crate::configuration::History;
use crate::image::{DiscContents, is_disc};
use crate::input::{MIB, read_limited};
use crate::output::Output;

const MAX_FILE_SIZE: usize = 64 * MIB;

/// The lock file of a configuration. It need not exist yet.
#[derive(Clone, Debug)]
pub struct LockFile {
    path: PathBuf,
    history: Option<History>,
}

/// An image that may hold a history.
#[derive(Clone, Copy, Debug)]
pub enum PreviousImage<'a> {
    /// The argument of `--previous`, which must have one.
    Named(&'a Path),
    /// The file that a new image replaces, which may be anything.
    Replaced(&'a Path),
}

impl LockFile {
    /// Reads the lock file at `path`, if there is one.
    pub fn open(path: &Path) -> Result<Self> {
        let parse = |bytes: Vec<u8>| History::parse(&bytes).map_err(|problem| anyhow!("{}, {problem}", path.display()));
        let exists =
            path.is_symlink() || path.try_exists().with_context(|| format!("cannot read {}", path.display()))?;
        let history = exists.then(|| read_limited(path, MAX_FILE_SIZE).and_then(parse)).transpose()?;
        Ok(Self { path: path.into(), history })
    }

    /// Opens `vault.lock` for `vault.toml`, in any letter case. A pipe has no lock file.
    pub fn open_beside(configuration_path: &Path) -> Result<Option<Self>> {
        let is_file_descriptor = ["/dev", "/dev/fd", "/proc/self/fd"].map(Path::new).map(Some);
        if !configuration_path.is_file() || is_file_descriptor.contains(&configuration_path.parent()) {
            return Ok(None);
        }
        let default_path = match configuration_path.extension() {
            Some(extension) if extension.eq_ignore_ascii_case("toml") => configuration_path.with_extension("lock"),
            _ => configuration_path.with_added_extension("lock"),
        };
        Self::open(&find_ignoring_case(default_path, configuration_path)?).map(Some)
    }

    /// Its path.
    pub fn get_path(&self) -> &Path {
        &self.path
    }

    /// Replaces its contents, whole or not at all. A file that has this history already is not written.
    pub fn write(&self, history: &History) -> Result<()> {
        if self.history.as_ref() == Some(history) {
            return Ok(());
        }
        let written = Output::check(&self.path, &[]).and_then(|output| output.replace(history.to_string().as_bytes()));
        written.with_context(|| format!("cannot write the lock file {} (--lock names another)", self.path.display()))
    }
}

/// Returns `path`, unless it is absent and a file differs from it only in letter case, as after a copy through FAT.
fn find_ignoring_case(path: PathBuf, configuration_path: &Path) -> Result<PathBuf> {
    if path.exists() {
        return Ok(path);
    }
    let directory = path.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."));
    for entry in fs::read_dir(directory).with_context(|| format!("cannot list {}", directory.display()))? {
        let name = entry?.file_name();
        if path.file_name().is_some_and(|expected| expected.eq_ignore_ascii_case(&name)) {
            let other = path.with_file_name(name);
            // `Cargo.lock` beside `cargo.toml` is the lock file of `Cargo.toml`.
            let owner = other.with_extension("toml");
            if owner == configuration_path || !owner.exists() {
                return Ok(other);
            }
        }
    }
    Ok(path)
}

/// Returns the newest history that `lock_file` and `image` have, with the path of its source.
pub fn select_history(
    lock_file: Option<&LockFile>,
    image: Option<PreviousImage>,
) -> Result<Option<(History, PathBuf)>> {
    let locked = lock_file.and_then(|lock| Some((lock.history.clone()?, lock.path.clone())));
    let (image_path, image_history) = match image {
        None => return Ok(locked),
        Some(PreviousImage::Replaced(path)) if !path.is_file() || !is_disc(path) => return Ok(locked),
        // A damaged image is no obstacle to its replacement while the lock file has the history.
        Some(PreviousImage::Replaced(path)) if locked.is_some() => (path, read_image_history(path).unwrap_or(None)),
        Some(PreviousImage::Replaced(path)) => (path, read_image_history(path)?),
        Some(PreviousImage::Named(path)) => {
            ensure!(is_disc(path), "{} is not an image that `bareib image` has written", path.display());
            let history = read_image_history(path)?;
            ensure!(history.is_some(), "the image {} holds no configuration", path.display());
            (path, history)
        }
    };
    let Some(image_history) = image_history else { return Ok(locked) };
    let Some((history, path)) = locked else { return Ok(Some((image_history, image_path.into()))) };
    let is_related = history.has_same_origin(&image_history);
    ensure!(
        is_related || !matches!(image, Some(PreviousImage::Named(_))),
        "{} and the image {} have unrelated histories: delete the lock file, or leave out --previous",
        path.display(),
        image_path.display()
    );
    // The lock file may have been reverted with the configuration, after the image went into service.
    let image_is_newer = is_related && image_history.get_revision() > history.get_revision();
    Ok(Some(if image_is_newer { (image_history, image_path.into()) } else { (history, path) }))
}

fn read_image_history(path: &Path) -> Result<Option<History>> {
    let history = DiscContents::extract(&Cache::open()?, path).and_then(|contents| contents.read_history());
    history.with_context(|| format!("cannot read the history in the image {}", path.display()))
}
