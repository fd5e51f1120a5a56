//! Building for bare metal, with a cargo of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::Cache;
use crate::toolchain::{self, TARGET};

/// What an outer cargo or the user has set for the host's build. `CARGO_CFG_` and `CARGO_FEATURE_`
/// would reach the guests' build scripts.
const HOST_SETTINGS: [&str; 8] = [
    "CARGO_BUILD_BUILD_DIR",
    "CARGO_CFG_",
    "CARGO_FEATURE_",
    "CARGO_INCREMENTAL",
    "CARGO_PROFILE_",
    "CLIPPY_",
    "RUSTC_LINKER",
    "RUSTFLAGS",
];

/// A cargo that builds in `target_dir` with exactly these flags, whatever it inherits.
pub(crate) fn clean_cargo(target_dir: &Path, flags: &[OsString]) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    for (name, _) in env::vars_os() {
        if HOST_SETTINGS.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    // An empty value also overrides a wrapper that a configuration file names.
    cargo.env("RUSTC_WRAPPER", "").env("RUSTC_WORKSPACE_WRAPPER", "");
    cargo.env("CARGO_TARGET_DIR", target_dir).env("CARGO_BUILD_BUILD_DIR", target_dir);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join(OsStr::new("\x1f")));
    cargo
}

/// The binaries of one package, built for bare metal.
#[derive(Debug, Default)]
pub struct Images {
    /// Each image's ELF file, by name.
    pub files: BTreeMap<String, PathBuf>,
    /// The files of the workspace that they were built from.
    pub sources: BTreeSet<PathBuf>,
}

/// Builds this workspace's crates for bare metal.
#[derive(Debug)]
pub struct GuestBuilder {
    workspace: PathBuf,
    target_dir: PathBuf,
    flags: Vec<OsString>,
}

impl GuestBuilder {
    /// Gets the bare-metal target if need be. The caller is a program that cargo has built.
    ///
    /// All callers in one target folder share its subfolder `bare-metal`, so nothing is built twice.
    pub fn new(cache: &Cache) -> Result<Self> {
        let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).context("no workspace")?.to_owned();
        let program = env::current_exe()?;
        let is_profile_folder = |folder: &&Path| folder.join(".fingerprint").is_dir();
        let outer = program.ancestors().find(is_profile_folder).and_then(Path::parent);
        let target_dir = outer.map_or_else(|| workspace.join("target"), Path::to_owned).join("bare-metal");

        let mut flags = vec!["-Crelocation-model=static".into(), "-Clink-arg=-Tbareib.ld".into()];
        if let Some(sysroot) = toolchain::sysroot(cache)? {
            flags.extend(["--sysroot".into(), sysroot.into()]);
        }
        Ok(Self { workspace, target_dir, flags })
    }

    /// A cargo command, such as `build` or `clippy`, that is ready for its choice of packages.
    pub fn cargo(&self, subcommand: impl AsRef<OsStr>) -> Command {
        let mut cargo = clean_cargo(&self.target_dir, &self.flags);
        cargo.current_dir(&self.workspace).arg(subcommand).args(["--target", TARGET, "--profile", "guest"]);
        cargo
    }

    /// Builds every image of `package`, with its feature `guest`. Compiler errors go to standard error.
    pub fn build(&self, package: &str) -> Result<Images> {
        let output = self
            .cargo("build")
            .args(["--quiet", "--package", package, "--features", "guest", "--message-format=json-render-diagnostics"])
            .stdin(Stdio::null())
            .stderr(Stdio::inherit())
            .output()
            .context("cannot run cargo")?;
        ensure!(output.status.success(), "{package} does not build for {TARGET}");

        let mut images = Images::default();
        images.sources.extend(["Cargo.toml", "Cargo.lock"].map(|file| self.workspace.join(file)));
        for message in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
            let message = message?;
            if message["package_id"].as_str().is_some_and(|id| id.starts_with("path+")) {
                images.sources.extend(message["manifest_path"].as_str().map(PathBuf::from));
            }
            if let (Some(name), Some(file)) = (message["target"]["name"].as_str(), message["executable"].as_str()) {
                let rule = fs::read_to_string(Path::new(file).with_added_extension("d"))?;
                images.sources.extend(prerequisites(&rule).map(|source| self.workspace.join(source)));
                images.files.insert(name.to_owned(), file.into());
            }
        }
        Ok(images)
    }
}

/// The files after the colon of a make rule, in which a backslash protects a space.
fn prerequisites(rule: &str) -> impl Iterator<Item = String> {
    let protected = rule.trim_end().replace("\\ ", "\0");
    let files: Vec<_> = protected.split(' ').skip(1).map(|file| file.replace('\0', " ")).collect();
    files.into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_may_have_spaces_in_their_paths() {
        let sources: Vec<_> = prerequisites("/my\\ work/demo: /my\\ work/a.rs /b.ld\n").collect();
        assert_eq!(sources, ["/my work/a.rs", "/b.ld"]);
    }
}
