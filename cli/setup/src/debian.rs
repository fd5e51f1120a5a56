//! Debian's amd64 packages, fetched by apt with private lists and unpacked without installing.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};

use crate::{Cache, progress, run};

/// The only keys that a mirror's lists may be signed with.
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// The names under which a machine's own sources point at Debian's main archive.
const RELEASES: [&str; 8] = ["bookworm", "trixie", "forky", "sid", "oldstable", "stable", "testing", "unstable"];

/// Read after the machine's configuration, so its proxies hold but its hooks do not run.
const CONFIGURATION: &str = r#"
#clear APT::Update;
#clear APT::Architectures;
#clear APT::Default-Release;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear Acquire::IndexTargets::deb::Contents-deb;
APT::Architecture "amd64";
APT::Install-Recommends "false";
APT::Install-Suggests "false";
APT::Get::AllowUnauthenticated "false";
APT::Update::Error-Mode "any";
APT::Sandbox::User "root";
Acquire::AllowInsecureRepositories "false";
Acquire::Languages "none";
Acquire::Retries "2";
Debug::NoLocking "true";
"#;

/// A part of Debian's archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suite {
    /// Debian 12.
    Bookworm,
    /// Debian 13.
    Trixie,
    /// Debian 13 with newer programs.
    TrixieBackports,
}

impl Suite {
    /// The name in the archive.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bookworm => "bookworm",
            Self::Trixie => "trixie",
            Self::TrixieBackports => "trixie-backports",
        }
    }

    fn source_list(self, mirror: &str) -> String {
        let line = |suite: Self| format!("deb [signed-by={KEYRING}] {mirror} {} main\n", suite.name());
        match self {
            Self::TrixieBackports => line(Self::Trixie) + &line(self),
            _ => line(self),
        }
    }
}

/// A package file.
#[derive(Clone, Debug)]
pub struct Deb(pub PathBuf);

impl Deb {
    /// A field of its control file, such as `Package`.
    pub fn field(&self, name: &str) -> Result<String> {
        Ok(run(Command::new("dpkg-deb").args(["--field", "--"]).arg(&self.0).arg(name))?.trim().to_owned())
    }

    /// Unpacks its files under `root`. None of its scripts run.
    pub fn unpack(&self, root: &Path) -> Result<()> {
        run(Command::new("dpkg-deb").args(["--extract", "--"]).arg(&self.0).arg(root)).map(drop)
    }
}

/// Downloads `packages` and all that they depend on into `folder`.
///
/// A package is a name, or the absolute path of a `.deb`, of which only the dependencies are given.
pub fn download(cache: &Cache, suite: Suite, packages: &[&str], folder: &Path) -> Result<Vec<Deb>> {
    for package in packages {
        ensure!(package.starts_with('/') || is_package_name(package), "{package:?} is not a Debian package's name");
    }
    progress(format_args!("fetching {} from Debian {}", packages.join(", "), suite.name()));
    fs::create_dir_all(folder.join("partial"))?;
    cache.exclusive(&format!("apt-{}", suite.name()), |state| {
        update(state, suite)?;
        let mut install = apt(state);
        install.arg("-o").arg(setting("Dir::Cache::archives", folder));
        // Without this, apt takes an unknown name for a regular expression.
        install.args(["-o", "APT::Cmd::Pattern-Only=true"]);
        run(install.args(["install", "--download-only", "--yes", "-t", suite.name(), "--"]).args(packages))
    })?;
    let mut files = fs::read_dir(folder)?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "deb"));
    files.sort();
    Ok(files.into_iter().map(Deb).collect())
}

/// Unpacks `packages` and all that they depend on under `root`.
pub fn install(cache: &Cache, suite: Suite, packages: &[&str], root: &Path) -> Result<()> {
    let downloads = root.join("downloads");
    let debs = download(cache, suite, packages, &downloads)?;
    progress(format_args!("unpacking {} packages", debs.len()));
    debs.iter().try_for_each(|deb| deb.unpack(root))?;
    Ok(fs::remove_dir_all(downloads)?)
}

fn is_package_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.starts_with(plain) && !name.ends_with('-') && name.chars().all(|c| plain(c) || "+-.".contains(c))
}

/// Brings the private lists up to date from the first of the machine's mirrors that has the suite.
fn update(state: &Path, suite: Suite) -> Result<()> {
    fs::create_dir_all(state.join("lists/partial"))?;
    fs::create_dir_all(state.join("empty"))?;
    fs::write(state.join("apt.conf"), CONFIGURATION)?;
    fs::write(state.join("status"), "")?;
    let format = "$(REPO_URI) $(RELEASE) $(COMPONENT)";
    let targets = run(Command::new("apt-get").args(["indextargets", "--no-release-info", "--format", format]))?;
    let mut failure = anyhow!("this machine's apt sources name no Debian mirror");
    for mirror in mirrors(&targets) {
        fs::write(state.join("sources.list"), suite.source_list(mirror))?;
        match run(apt(state).arg("update")).with_context(|| format!("cannot get the lists of {}", suite.name())) {
            Ok(_) => return Ok(()),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn mirrors(targets: &str) -> Vec<&str> {
    let mut mirrors = Vec::new();
    for target in targets.lines() {
        if let [mirror, release, "main"] = target.split(' ').collect::<Vec<_>>()[..]
            && RELEASES.contains(&release)
            && !mirrors.contains(&mirror)
        {
            mirrors.push(mirror);
        }
    }
    mirrors
}

/// An apt that sees no installed package and writes only under `state`.
fn apt(state: &Path) -> Command {
    let mut apt = Command::new("apt-get");
    apt.env("LC_ALL", "C").arg("--quiet").arg("-c").arg(state.join("apt.conf"));
    for (key, file) in [
        ("Dir::State", ""),
        ("Dir::State::lists", "lists"),
        ("Dir::State::status", "status"),
        ("Dir::Cache", ""),
        ("Dir::Log", ""),
        ("Dir::Etc::sourcelist", "sources.list"),
        ("Dir::Etc::sourceparts", "empty"),
        ("Dir::Etc::preferences", "status"),
        ("Dir::Etc::preferencesparts", "empty"),
    ] {
        apt.arg("-o").arg(setting(key, &state.join(file)));
    }
    apt
}

fn setting(key: &str, path: &Path) -> OsString {
    let mut setting = OsString::from(format!("{key}="));
    setting.push(path);
    setting
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_main_archives_count_as_mirrors() {
        let targets = "file:/security/ trixie-security main\nfile:/vendor/ trixie stable\n\
                       file:/debian/ trixie main\nfile:/debian/ trixie main\nfile:/flat/ ./ \n";
        assert_eq!(mirrors(targets), ["file:/debian/"]);
    }

    #[test]
    fn options_and_patterns_are_not_package_names() {
        assert!(["fio", "libstdc++6", "python3.11", "sg3-utils"].into_iter().all(is_package_name));
        assert!(!["", "-o", "?all", "lib*", "fio-", "fio=1", "a b"].into_iter().any(is_package_name));
    }
}
