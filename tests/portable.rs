//! The stack builds without the kernel, and knows no processor.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use bareib_setup::{TARGET, run};

const PORTABLE: [&str; 11] = [
    "bareib-platform",
    "bareib-block",
    "bareib-verbs",
    "bareib-mthca",
    "bareib-mlx4",
    "bareib-mad",
    "bareib-cm",
    "bareib-ipoib",
    "bareib-storage",
    "bareib-storage-config",
    "bareib-nvme",
];
/// Parts of the names of crates that are tied to this kernel or to its processor.
const TIED_CRATES: [&str; 5] = ["bareib-kernel", "bareib-boot", "x86", "cpuid", "apic"];
const TIED_CODE: [&str; 5] = ["arch::", "asm!", "target_arch", "target_feature", "x86_64::"];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

/// What ties `packages`, or anything that they depend on, to the kernel or to x86.
fn ties(packages: &[&str]) -> Vec<String> {
    let mut tree = Command::new(env!("CARGO"));
    tree.args(["tree", "--locked", "--all-features", "--edges=normal,no-proc-macro", "--prefix=none", "--no-dedupe"]);
    let tree = run(tree.args(["--target", TARGET]).args(packages.iter().flat_map(|name| ["--package", name]))).unwrap();
    let mut crates: Vec<_> = tree.lines().filter_map(|line| line.split_once(' ')).collect();
    crates.sort();
    crates.dedup();

    let mut ties = Vec::new();
    for (name, origin) in crates {
        ties.extend(TIED_CRATES.iter().any(|part| name.contains(part)).then(|| format!("the crate {name}")));
        // Only the workspace's own crates are followed by a folder.
        let Some(folder) = origin.split_once(" (").and_then(|(_, rest)| rest.strip_suffix(')')) else { continue };
        for file in sources(&Path::new(folder).join("src")) {
            let text = fs::read_to_string(&file).unwrap();
            let found = TIED_CODE.iter().filter(|code| text.contains(*code));
            ties.extend(found.map(|code| format!("{code} in {}", file.display())));
        }
    }
    ties
}

#[test]
fn the_stack_needs_neither_the_kernel_nor_x86() {
    assert_eq!(ties(&PORTABLE), [""; 0]);
}

#[test]
fn the_same_check_finds_the_ties_of_an_image() {
    let ties = ties(&["bareib-boot"]);
    for wanted in ["the crate bareib-kernel", "the crate x86_64", "asm! in "] {
        assert!(ties.iter().any(|tie| tie.starts_with(wanted)), "{wanted:?} is not among {ties:#?}");
    }
}

#[test]
fn the_porting_page_names_every_method_of_the_platform() {
    let (page, source) = (include_str!("../docs/porting.md"), include_str!("../platform/src/platform.rs"));
    let methods: Vec<_> = source.split(" fn ").skip(1).filter_map(|rest| Some(rest.split_once('(')?.0)).collect();
    let missing: Vec<_> = methods.iter().filter(|method| !page.contains(&format!("`{method}`"))).collect();
    assert!(methods.contains(&"map_bar") && missing.is_empty(), "docs/porting.md lacks {missing:?}");
}
