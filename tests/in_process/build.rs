//! Extracts the first example of each library's crate documentation into `OUT_DIR`, for `front_pages.rs` to run.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

const CRATE_DIRECTORIES: [&str; 8] =
    ["cm", "hca/mlx4", "hca/mthca", "ipoib", "mad", "storage", "storage/nvme", "verbs"];

fn main() -> Result<(), Box<dyn Error>> {
    let output_directory = PathBuf::from(env::var("OUT_DIR")?);
    for directory in CRATE_DIRECTORIES {
        let path = format!("../../{directory}/src/lib.rs");
        println!("cargo::rerun-if-changed={path}");
        let source = fs::read_to_string(&path).map_err(|error| format!("cannot read {path}: {error}"))?;
        let example = extract_example(&source).ok_or_else(|| format!("{path} has no `//!` example"))?;
        fs::write(output_directory.join(directory.replace('/', "_") + ".rs"), example)?;
    }
    Ok(())
}

/// Returns the first code block as a module's items. Top-level assertions are statements, so they become a test.
fn extract_example(source: &str) -> Option<String> {
    let lines = source.lines().filter_map(|line| line.strip_prefix("//!"));
    let lines = lines.map(|line| line.strip_prefix(' ').unwrap_or(line));
    let block = lines.skip_while(|line| *line != "```").skip(1).take_while(|line| *line != "```");
    let (assertions, items): (Vec<_>, Vec<_>) = block.partition(|line| line.starts_with("assert"));
    let mut example = items.join("\n");
    if !assertions.is_empty() {
        example += &format!("\n#[test]\nfn assertions_hold() {{\n{}\n}}\n", assertions.join("\n"));
    }
    (!items.is_empty()).then_some(example)
}
