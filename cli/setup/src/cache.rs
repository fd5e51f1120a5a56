//! A folder of entries that are each built once.

use std::fs::{self, File, TryLockError};
use std::path::{self, Path, PathBuf};
use std::{env, process};

use anyhow::{Context, Result, ensure};

use crate::progress;

/// Where fetched and built things are kept. Any number of processes may share it.
#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    /// The user's cache: `$BAREIB_CACHE`, `$XDG_CACHE_HOME/bareib` or `~/.cache/bareib`.
    pub fn open() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let root = variable("BAREIB_CACHE")
            .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("bareib")))
            .or_else(|| Some(env::home_dir()?.join(".cache/bareib")))
            .context("there is no home folder to keep a cache in: set BAREIB_CACHE")?;
        Self::at(&root)
    }

    /// The cache in `root`, which is made when the first entry is.
    pub fn at(root: &Path) -> Result<Self> {
        let root = path::absolute(root)?;
        // Fetched programs find their libraries through a list of folders, in which nothing can be quoted.
        let splits = root.to_string_lossy().contains([':', ';']);
        ensure!(!splits, "the cache {} has a colon or semicolon in its path: set BAREIB_CACHE", root.display());
        Ok(Self { root })
    }

    /// The folder of the entry `name`, which `build` fills if it is not there yet.
    ///
    /// `build` works in another folder, which is renamed once it succeeds. So an entry is whole or
    /// absent, and must not record its own path.
    pub fn entry(&self, name: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let entry = self.root.join(name);
        if entry.is_dir() {
            return Ok(entry);
        }
        self.exclusive(name, |work| {
            if entry.is_dir() {
                return Ok(());
            }
            // The children of a killed builder may still be writing, so its folder is never reused.
            for abandoned in fs::read_dir(work)? {
                let _ = fs::remove_dir_all(abandoned?.path());
            }
            let partial = work.join(process::id().to_string());
            fs::create_dir(&partial)?;
            let built = build(&partial).and_then(|()| Ok(fs::rename(&partial, &entry)?));
            built.inspect_err(|_| drop(fs::remove_dir_all(&partial)))
        })?;
        Ok(entry)
    }

    /// Whether the entry `name` has been built.
    pub(crate) fn holds(&self, name: &str) -> bool {
        self.root.join(name).is_dir()
    }

    /// Gives `work` the lasting scratch folder `name`, while nobody else has it.
    pub fn exclusive<T>(&self, name: &str, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let folder = self.root.join("work").join(name);
        let lock = fs::create_dir_all(&folder)
            .and_then(|()| File::create(folder.with_added_extension("lock")))
            .with_context(|| format!("cannot write to the cache {} (BAREIB_CACHE moves it)", self.root.display()))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            progress(format_args!("waiting for another run that is preparing {name}"));
        }
        lock.lock().with_context(|| format!("cannot lock {}", folder.display()))?;
        work(&folder)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;

    use anyhow::bail;

    use super::*;

    #[test]
    fn racing_users_build_an_entry_once() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::at(root.path()).unwrap();
        let builds = AtomicUsize::new(0);
        let build = |folder: &Path| {
            builds.fetch_add(1, Ordering::Relaxed);
            Ok(fs::write(folder.join("file"), "whole")?)
        };
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert_eq!(fs::read(cache.entry("a", build).unwrap().join("file")).unwrap(), b"whole"));
            }
        });
        assert_eq!(builds.into_inner(), 1);
    }

    #[test]
    fn failed_and_killed_builds_leave_nothing_behind() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::at(root.path()).unwrap();
        let killed = root.path().join("work/a/1");
        fs::create_dir_all(&killed).unwrap();
        let failed = cache.entry("a", |folder| {
            fs::write(folder.join("half"), "")?;
            bail!("no network")
        });
        assert_eq!(failed.unwrap_err().to_string(), "no network");
        assert!(!killed.exists());
        assert_eq!(fs::read_dir(cache.entry("a", |_| Ok(())).unwrap()).unwrap().count(), 0);
    }

    #[test]
    fn an_unusable_cache_names_its_variable() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let error = Cache::at(file.path()).unwrap().entry("a", |_| Ok(())).unwrap_err();
        assert!(error.to_string().contains("BAREIB_CACHE"), "{error}");
        assert!(Cache::at(&file.path().join("a:b")).unwrap_err().to_string().ends_with("set BAREIB_CACHE"));
    }
}
