//! Getting the standard library for the bare-metal target.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::guest::clean_cargo;
use crate::{Cache, progress, run};

/// The target that guests are built for.
pub const TARGET: &str = "x86_64-unknown-none";

/// Where a toolchain or a conda prefix keeps the standard library's source.
const SOURCE: &str = "lib/rustlib/src/rust/library";
/// A closed network may swallow a download instead of refusing it.
const DOWNLOAD_SECONDS: &str = "300";

/// Makes the target usable. Gives the sysroot to name, unless the compiler's own will do.
pub fn sysroot(cache: &Cache) -> Result<Option<PathBuf>> {
    if is_installed()? {
        return Ok(None);
    }
    let (release, commit) = (version_field("release")?, version_field("commit-hash")?);
    let name = format!("sysroot-{release}-{commit:.9}");
    cache.exclusive("rust-target", |_| {
        if !cache.holds(&name) {
            progress(format_args!("installing the Rust target {TARGET}"));
            if let Err(error) = download("rustup", |rustup| rustup.args(["target", "add", TARGET])) {
                progress(format_args!("{error:#}"));
            }
            // Even if rustup succeeds, the compiler at hand may not be one of its own.
            if is_installed()? {
                return Ok(None);
            }
        }
        let built = cache.entry(&name, |folder| build(&source(cache, &release)?, folder));
        built.map(Some).with_context(|| {
            format!(
                "the Rust target {TARGET} is missing. Run `rustup target add {TARGET}`, or install the standard \
                 library's source (rust-src) or micromamba, and it will be built"
            )
        })
    })
}

fn rustc(arguments: &[&str]) -> Result<String> {
    let program = env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    Ok(run(Command::new(program).args(arguments))?.trim_end().to_owned())
}

fn version_field(name: &str) -> Result<String> {
    let version = rustc(&["-vV"])?;
    let value = version.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    Ok(value.with_context(|| format!("`rustc -vV` gives no {name}"))?.to_owned())
}

fn is_installed() -> Result<bool> {
    let libraries = fs::read_dir(rustc(&["--print", "target-libdir", "--target", TARGET])?);
    Ok(libraries.into_iter().flatten().flatten().any(|file| file.file_name().to_string_lossy().starts_with("libcore-")))
}

fn download(program: &str, arguments: impl FnOnce(&mut Command) -> &mut Command) -> Result<()> {
    ensure!(run(Command::new(program).arg("--version")).is_ok(), "{program} is not installed");
    let finished = run(arguments(Command::new("timeout").args(["--foreground", DOWNLOAD_SECONDS, program])));
    finished.map(drop).with_context(|| format!("{program} failed, or took more than {DOWNLOAD_SECONDS} s"))
}

/// The standard library's source: the compiler's own, or else conda-forge's of the same release.
fn source(cache: &Cache, release: &str) -> Result<PathBuf> {
    let own = Path::new(&rustc(&["--print", "sysroot"])?).join(SOURCE);
    if own.is_dir()
        || download("rustup", |rustup| rustup.args(["component", "add", "rust-src"])).is_ok() && own.is_dir()
    {
        return Ok(own);
    }
    let entry = cache.entry(&format!("rust-src-{release}"), |folder| {
        progress(format_args!("fetching the source of Rust {release} from conda-forge"));
        let package = format!("rust-src={release}");
        let options = ["create", "--yes", "--quiet", "--no-deps", "--channel", "conda-forge", &package];
        let (prefix, packages) = (folder.join("prefix"), folder.join("packages"));
        download("micromamba", |mamba| {
            mamba.args(options).arg("--prefix").arg(prefix).env("CONDA_PKGS_DIRS", &packages)
        })?;
        Ok(fs::remove_dir_all(packages)?)
    })?;
    Ok(entry.join("prefix").join(SOURCE))
}

/// Builds `core`, `alloc` and the compiler's built-ins as the dependencies of an empty crate.
fn build(source: &Path, sysroot: &Path) -> Result<()> {
    progress(format_args!("building the standard library for {TARGET}, which takes about half a minute, once"));
    let project = sysroot.join("project");
    fs::create_dir_all(project.join("src"))?;
    fs::write(project.join("Cargo.toml"), "[package]\nname = \"empty\"\nedition = \"2024\"\n[workspace]\n")?;
    fs::write(project.join("src/lib.rs"), "#![no_std]\n")?;
    run(clean_cargo(&project.join("target"), &["-Cembed-bitcode=yes".into()])
        .current_dir(&project)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", source)
        .args(["build", "--release", "--target", TARGET])
        .args(["-Zbuild-std=core,alloc", "-Zbuild-std-features=compiler-builtins-mem"]))?;

    let libraries = sysroot.join("lib/rustlib").join(TARGET).join("lib");
    fs::create_dir_all(&libraries)?;
    for file in fs::read_dir(project.join("target").join(TARGET).join("release/deps"))? {
        let (name, path) = file.map(|file| (file.file_name(), file.path()))?;
        if path.extension().is_some_and(|kind| kind == "rlib") && !name.to_string_lossy().starts_with("libempty-") {
            fs::rename(path, libraries.join(name))?;
        }
    }
    Ok(fs::remove_dir_all(project)?)
}
