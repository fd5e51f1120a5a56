//! `cargo ship` builds what a release consists of. It uploads nothing.

mod archive;
mod workspace;

use std::env;

use anyhow::{Result, bail, ensure};
use workspace::{Package, Workspace};

const USAGE: &str = "usage: cargo ship archive | cargo ship crates [OPTIONS OF cargo package]";

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match arguments.split_first() {
        Some((what, [])) if what == "archive" => {
            println!("{}", archive::build(&Workspace::read()?)?.display());
            Ok(())
        }
        Some((what, options)) if what == "crates" => package_libraries(&Workspace::read()?, options),
        _ => bail!(USAGE),
    }
}

/// They are packaged in one call, so that each is verified against the others' packages.
fn package_libraries(workspace: &Workspace, options: &[String]) -> Result<()> {
    let mut arguments = vec!["package", "--locked"];
    for Package { name, folder, .. } in workspace.published() {
        for licence in archive::LICENCES {
            ensure!(folder.join(licence).is_file(), "{name} lacks {licence}: link it to the workspace's");
        }
        arguments.extend(["--package", name]);
    }
    workspace.cargo(arguments.into_iter().chain(options.iter().map(String::as_str)))
}
