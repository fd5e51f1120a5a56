//! The release archive: the command, its manual, and the licences of all that is compiled into it.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use bareib_setup::run;

use crate::workspace::{HOST, Package, Workspace};

pub const LICENCES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];
/// How the names of other crates' notices start.
const NOTICES: [&str; 5] = ["COPYING", "COPYRIGHT", "LICENCE", "LICENSE", "NOTICE"];

/// Gives the archive's path.
pub fn build(workspace: &Workspace) -> Result<PathBuf> {
    workspace.cargo(["build", "--release", "--locked", "--package", "bareib"])?;
    let (version, shipped) = (env!("CARGO_PKG_VERSION"), workspace.target.join("ship"));
    let name = format!("bareib-{version}-{HOST}");
    let folder = shipped.join(&name);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }

    copy(&workspace.target.join("release/bareib"), &folder.join("bareib"))?;
    // Only what git tracks, since somebody may have built the example in place.
    let listing = ["ls-files", "-z", "README.md", "CHANGELOG.md", "docs"];
    for file in
        run(Command::new("git").current_dir(&workspace.root).args(listing).args(LICENCES))?.split_terminator('\0')
    {
        copy(&workspace.root.join(file), &folder.join(file))?;
    }
    let others = workspace.closure(&["bareib", "bareib-boot"]).filter(|package| !package.is_ours);
    copy_notices(others, &folder.join("licenses"))?;

    let archive = shipped.join(format!("{name}.tar.gz"));
    let options = ["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"];
    run(Command::new("tar").current_dir(&shipped).args(options).arg("--file").arg(&archive).arg(name))?;
    Ok(archive)
}

fn copy_notices<'a>(packages: impl Iterator<Item = &'a Package>, into: &Path) -> Result<()> {
    let mut index =
        String::from("bareib is built from these crates, and from Rust's standard library (MIT OR Apache-2.0).\n\n");
    for Package { name, version, licence, folder, .. } in packages {
        writeln!(index, "{name} {version}: {licence}")?;
        for entry in fs::read_dir(folder)? {
            let (file, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
            let capitals = file.to_string_lossy().to_uppercase();
            if path.is_file() && NOTICES.iter().any(|notice| capitals.starts_with(notice)) {
                copy(&path, &into.join(format!("{name}-{version}")).join(file))?;
            }
        }
    }
    Ok(fs::write(into.join("README"), index)?)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    let copied = fs::create_dir_all(to.with_file_name("")).and_then(|()| fs::copy(from, to));
    copied.map(drop).with_context(|| format!("cannot copy {}", from.display()))
}
