//! The files and text that a user gives.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};

use anyhow::{Context, Result, ensure};

pub(crate) const MIB: usize = 1 << 20;
/// The most that an input file, and a whole initramfs, may hold.
pub(crate) const SIZE_LIMIT: usize = 1024 * MIB;
/// Linux keeps 2,048 bytes of its command line, and the lab needs some of them.
const LONGEST_APPEND: usize = 1536;

/// Reads a file that the user named. It may be a pipe.
pub fn read_input(path: &Path) -> Result<Vec<u8>> {
    read_limited(path, SIZE_LIMIT)
}

/// Reads a file or pipe of at most `max_size` bytes.
pub(crate) fn read_limited(path: &Path, max_size: usize) -> Result<Vec<u8>> {
    let too_large = || format!("{} is larger than {} MiB", path.display(), max_size / MIB);
    ensure!(fs::metadata(path).map_or(0, |about| about.len()) <= max_size as u64, too_large());
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_size as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() <= max_size, too_large());
    Ok(bytes)
}

/// Whether writing `output` would change the regular file `other`, under whatever name, or make it.
pub fn overwrites(output: &Path, other: &Path) -> bool {
    match (fs::metadata(output), fs::metadata(other)) {
        (Ok(output), Ok(other)) => output.is_file() && (output.dev(), output.ino()) == (other.dev(), other.ino()),
        _ => path::absolute(output).is_ok_and(|output| path::absolute(other).is_ok_and(|other| output == other)),
    }
}

/// Refuses `outputs` that would overwrite one of the `inputs`, or each other.
pub fn protect_inputs(
    outputs: impl IntoIterator<Item = impl AsRef<Path>>,
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Result<()> {
    let mut taken: Vec<_> = inputs.into_iter().map(|input| input.as_ref().to_owned()).collect();
    taken.retain(|input| input.exists());
    for output in outputs {
        let output = output.as_ref();
        let is_taken = taken.iter().any(|other| overwrites(output, other));
        ensure!(!is_taken, "cannot write {}: another argument names the same file", output.display());
        taken.push(output.to_owned());
    }
    Ok(())
}

/// Tells the cache entries of different inputs apart.
pub(crate) fn fingerprint(input: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

pub(crate) fn check_append(text: &str) -> Result<()> {
    ensure!(text.len() <= LONGEST_APPEND, "the text to append is longer than {LONGEST_APPEND} bytes");
    Ok(())
}
