//! What cargo knows of this workspace.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bareib_setup::run;
use serde_json::Value;

pub const HOST: &str = "x86_64-unknown-linux-gnu";

pub struct Package {
    pub name: String,
    pub version: String,
    pub licence: String,
    pub folder: PathBuf,
    pub is_ours: bool,
    is_published: bool,
    /// The IDs of the packages that it links.
    dependencies: Vec<String>,
}

pub struct Workspace {
    pub root: PathBuf,
    pub target: PathBuf,
    /// By ID.
    packages: BTreeMap<String, Package>,
}

fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl Workspace {
    pub fn read() -> Result<Self> {
        let platforms = [HOST, "x86_64-unknown-none"].map(|platform| format!("--filter-platform={platform}"));
        let metadata = run(cargo().args(["metadata", "--locked", "--format-version=1"]).args(platforms))?;
        let metadata: Value = serde_json::from_str(&metadata)?;
        let package = |package: &Value| {
            let node = items(&metadata["resolve"]["nodes"]).filter(|node| node["id"] == package["id"]);
            let linked = node
                .flat_map(|node| items(&node["deps"]))
                .filter(|dependency| items(&dependency["dep_kinds"]).any(|kind| kind["kind"].is_null()));
            Package {
                name: text(&package["name"]),
                version: text(&package["version"]),
                licence: text(&package["license"]),
                folder: PathBuf::from(text(&package["manifest_path"])).with_file_name(""),
                is_ours: package["source"].is_null(),
                is_published: package["publish"].is_null(),
                dependencies: linked.map(|dependency| text(&dependency["pkg"])).collect(),
            }
        };
        Ok(Self {
            root: text(&metadata["workspace_root"]).into(),
            target: text(&metadata["target_directory"]).into(),
            packages: items(&metadata["packages"]).map(|each| (text(&each["id"]), package(each))).collect(),
        })
    }

    pub fn published(&self) -> impl Iterator<Item = &Package> {
        self.packages.values().filter(|package| package.is_ours && package.is_published)
    }

    /// The packages with these names, and all that they link.
    pub fn closure(&self, names: &[&str]) -> impl Iterator<Item = &Package> {
        let named = self.packages.iter().filter(|(_, package)| names.contains(&package.name.as_str()));
        let (mut waiting, mut found): (Vec<_>, _) = (named.map(|(id, _)| id).collect(), BTreeSet::new());
        while let Some(id) = waiting.pop() {
            if found.insert(id) {
                waiting.extend(&self.packages[id].dependencies);
            }
        }
        found.into_iter().map(|id| &self.packages[id])
    }

    /// Runs cargo at the root, and lets it show its progress.
    pub fn cargo<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let status = cargo().current_dir(&self.root).args(arguments).status().context("cannot run cargo")?;
        ensure!(status.success(), "cargo failed ({status})");
        Ok(())
    }
}
