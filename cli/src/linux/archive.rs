//! An initramfs in memory, and its "newc" cpio form.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const FOLDER: u32 = 0o040_755;
const FILE: u32 = 0o100_000;
const LINK: u32 = 0o120_777;

struct Entry {
    mode: u32,
    content: Vec<u8>,
}

/// Files by their path from the root. A later one replaces an earlier one.
#[derive(Default)]
pub struct Archive(BTreeMap<PathBuf, Entry>);

impl Archive {
    pub fn folder(&mut self, path: impl AsRef<Path>) {
        for folder in path.as_ref().ancestors().filter(|folder| folder.file_name().is_some()) {
            self.0.entry(relative(folder).into()).or_insert(Entry { mode: FOLDER, content: Vec::new() });
        }
    }

    pub fn file(&mut self, path: impl AsRef<Path>, permissions: u32, content: impl Into<Vec<u8>>) {
        self.insert(path.as_ref(), FILE | permissions, content.into());
    }

    pub fn link(&mut self, path: impl AsRef<Path>, target: impl Into<PathBuf>) {
        self.insert(path.as_ref(), LINK, target.into().into_os_string().into_vec());
    }

    /// Adds what is under the host's folder `root`, leaving out the paths that are not `wanted`.
    pub fn tree(&mut self, root: &Path, wanted: impl Fn(&Path) -> bool) -> Result<()> {
        for entry in walkdir::WalkDir::new(root).min_depth(1) {
            let entry = entry?;
            let path = entry.path().strip_prefix(root)?;
            if !wanted(path) {
                continue;
            } else if entry.path_is_symlink() {
                self.link(path, fs::read_link(entry.path())?);
            } else if entry.file_type().is_dir() {
                self.folder(path);
            } else {
                self.copy(entry.path(), path)?;
            }
        }
        Ok(())
    }

    /// Adds the host's file `source` as `path`.
    pub fn copy(&mut self, source: &Path, path: impl AsRef<Path>) -> Result<()> {
        let read = fs::metadata(source).and_then(|about| Ok((about.mode() & 0o777, fs::read(source)?)));
        let (permissions, content) = read.with_context(|| format!("cannot read {}", source.display()))?;
        self.file(path, permissions, content);
        Ok(())
    }

    pub fn contains(&self, path: impl AsRef<Path>) -> bool {
        self.0.contains_key(relative(path.as_ref()))
    }

    /// The content of every entry.
    pub fn contents(&self) -> impl Iterator<Item = &[u8]> {
        self.0.values().map(|entry| &entry.content[..])
    }

    pub fn to_cpio(&self) -> Vec<u8> {
        let trailer = Entry { mode: 0, content: Vec::new() };
        let entries = self.0.iter().map(|(path, entry)| (path.as_os_str().as_bytes(), entry));
        let mut cpio = Vec::new();
        for ((name, entry), inode) in entries.chain([(&b"TRAILER!!!"[..], &trailer)]).zip(1..) {
            let (owner, links, time, device, checksum) = (0, 1, 0, 0, 0);
            let (mode, size, name_size) = (entry.mode as usize, entry.content.len(), name.len() + 1);
            cpio.extend(b"070701");
            for field in
                [inode, mode, owner, owner, links, time, size, device, device, device, device, name_size, checksum]
            {
                cpio.extend(format!("{field:08x}").bytes());
            }
            for padded in [&[name, b"\0"].concat(), &entry.content] {
                cpio.extend(padded);
                cpio.resize(cpio.len().next_multiple_of(4), 0);
            }
        }
        cpio
    }

    fn insert(&mut self, path: &Path, mode: u32, content: Vec<u8>) {
        self.folder(path.parent().unwrap_or(path));
        self.0.insert(relative(path).into(), Entry { mode, content });
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
