//! A user's firmware project: what `bareib new` and `bareib sysroot` do.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bareib_setup::{Cache, TARGET, sysroot};
use toml_writer::ToTomlValue;

macro_rules! example {
    ($($file:literal),+) => {
        [$(($file, include_str!(concat!("../../docs/examples/firmware/", $file)))),+]
    };
}

const EXAMPLE: [(&str, &str); 5] =
    example![".cargo/config.toml", ".gitignore", "Cargo.toml", "src/main.rs", "tests/service.rs"];
/// Cargo keeps what the project needs of this, so it starts with the versions that bareib was tested with.
const LOCK: (&str, &str) = ("Cargo.lock", include_str!("../../Cargo.lock"));
/// What stands for the URL in the example.
const PLACEHOLDER: &str = "\"file:///path/to/bareib\"";
const SCHEMES: [&str; 5] = ["https://", "http://", "ssh://", "git://", "file:///"];

const SYSROOT_FILE: &str = "sysroot.toml";
const SYSROOT_HEADING: &str = "# Written by `bareib sysroot`, for this machine and this release of Rust.\n";

/// Writes the example firmware into `folder`, which is absent or empty. It takes bareib's crates from `git_url`.
pub fn create(folder: &Path, git_url: &str) -> Result<()> {
    let has_scheme = |scheme| git_url.strip_prefix(scheme).is_some_and(|rest| !rest.is_empty());
    ensure!(
        SCHEMES.into_iter().any(has_scheme) && !git_url.contains(char::is_control),
        "{git_url:?} is not a URL that cargo takes: one starts with {}",
        SCHEMES.join(" or ")
    );
    let write = || {
        ensure!(!folder.as_os_str().is_empty(), "it has no name");
        fs::create_dir_all(folder)?;
        ensure!(fs::read_dir(folder)?.all(|entry| entry.is_ok_and(|it| it.file_name() == ".git")), "it is not empty");
        for (name, text) in EXAMPLE.into_iter().chain([LOCK]) {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            File::create_new(path)?.write_all(text.replace(PLACEHOLDER, &git_url.to_toml_value()).as_bytes())?;
        }
        Ok(())
    };
    write().with_context(|| format!("cannot make a project in {}", folder.display()))
}

/// Gets the bare-metal target if need be, and tells the project in `folder` where it is.
pub fn supply_target(cache: &Cache, folder: &Path) -> Result<()> {
    let config = folder.join(".cargo/config.toml");
    let text = fs::read_to_string(&config).with_context(|| format!("cannot read {}", config.display()))?;
    ensure!(text.contains(SYSROOT_FILE), "{} does not include {SYSROOT_FILE}", config.display());
    point_to(&config.with_file_name(SYSROOT_FILE), sysroot(cache)?.as_deref())
}

/// Makes `file` name the sysroot, or removes it if the compiler's own will do.
fn point_to(file: &Path, sysroot: Option<&Path>) -> Result<()> {
    let update = || {
        match fs::read_to_string(file) {
            Ok(old) if old.is_empty() || old.starts_with(SYSROOT_HEADING) => fs::remove_file(file)?,
            Ok(_) => bail!("bareib did not write it"),
            Err(error) => ensure!(error.kind() == ErrorKind::NotFound, error),
        }
        let Some(sysroot) = sysroot else { return Ok(()) };
        let path = sysroot.to_str().context("cargo takes only paths in UTF-8: set BAREIB_CACHE")?.to_toml_value();
        Ok(fs::write(file, format!("{SYSROOT_HEADING}[target.{TARGET}]\nrustflags = [\"--sysroot\", {path}]\n"))?)
    };
    update().with_context(|| format!("cannot update {}", file.display()))
}

#[cfg(test)]
mod tests {
    use toml::de::DeTable;

    use super::*;

    const AWKWARD: &str = "/it's \"a\" \\b $c";

    #[test]
    fn the_url_stays_text_in_every_dependency() {
        let (folder, url) = (tempfile::tempdir().unwrap(), format!("file://{AWKWARD}"));
        create(folder.path(), &url).unwrap();
        let text = fs::read_to_string(folder.path().join("Cargo.toml")).unwrap();
        let manifest = DeTable::parse(&text).unwrap().into_inner();
        let dependencies = manifest["dependencies"].get_ref().as_table().unwrap();
        let ours = dependencies.iter().filter(|(name, _)| name.get_ref().starts_with("bareib"));
        let urls: Vec<_> = ours.map(|(_, source)| source.get_ref()["git"].get_ref().as_str().unwrap()).collect();
        assert_eq!(urls, [&url; 5]);
    }

    #[test]
    fn the_sysroot_file_follows_the_toolchain_and_a_foreign_one_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(SYSROOT_FILE);
        for sysroot in ["/old", AWKWARD] {
            point_to(&file, Some(Path::new(sysroot))).unwrap();
            let text = fs::read_to_string(&file).unwrap();
            let config = DeTable::parse(&text).unwrap().into_inner();
            let flags = config["target"].get_ref()[TARGET].get_ref()["rustflags"].get_ref();
            assert_eq!([0, 1].map(|at| flags[at].get_ref().as_str().unwrap()), ["--sysroot", sysroot]);
        }
        point_to(&file, None).unwrap();
        assert!(!file.exists());

        fs::write(&file, "# mine").unwrap();
        assert!(format!("{:#}", point_to(&file, None).unwrap_err()).ends_with("bareib did not write it"));
        assert_eq!(fs::read_to_string(&file).unwrap(), "# mine");
    }
}
