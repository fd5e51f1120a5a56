//! `bareib image` as a user runs it. The QEMU tests boot what it writes in many more ways.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

const CONFIGURATION: &str = include_str!("../../docs/examples/lab.toml");
const OLD: &str = "an earlier image";

fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("good.toml", CONFIGURATION), ("bad.toml", "[[disk]]\nram = 3"), ("old.iso", OLD)] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

#[track_caller]
fn run(folder: &Path, arguments: &str, status: i32, complaint: &str) {
    let output =
        Command::new(env!("CARGO_BIN_EXE_bareib")).current_dir(folder).args(arguments.split(' ')).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && stderr.contains(complaint), "{arguments}: {output:?}");
}

#[test]
fn a_refusal_names_its_cause_and_changes_nothing() {
    let folder = folder();
    let at = |name| folder.path().join(name);
    fs::hard_link(at("good.toml"), at("twin")).unwrap();
    symlink("good.toml", at("link")).unwrap();
    symlink("absent", at("dangling")).unwrap();
    UnixListener::bind(at("socket")).unwrap();
    let kernel = bareib::images::find("demo").unwrap();
    fs::write(at("kernel"), kernel).unwrap();
    fs::write(at("half"), &kernel[..kernel.len() / 2]).unwrap();
    fs::write(at("headless"), &kernel[..4096]).unwrap();
    let files = || fs::read_dir(folder.path()).unwrap().count();
    let before = files();

    for (arguments, status, complaint) in [
        ("-o old.iso", 2, "--config"),
        ("--self-test --config good.toml -o old.iso", 2, "cannot be used with"),
        ("--config absent.toml -o new.iso", 1, "cannot read absent.toml"),
        ("--config bad.toml -o old.iso", 1, "bad.toml, line"),
        ("--kernel good.toml -o old.iso", 1, "cannot boot good.toml: it is not an ELF file"),
        ("--kernel headless -o old.iso", 1, "it has no Multiboot2 header"),
        ("--kernel half -o old.iso", 1, "damaged or cut short"),
        ("--config good.toml --append \x1b -o old.iso", 1, "control character"),
        (&format!("--config good.toml --append {} -o old.iso", "x".repeat(1537)), 1, "longer than 1536 bytes"),
        ("--config good.toml -o absent/new.iso", 1, "cannot write absent/new.iso: No such file"),
        ("--config good.toml -o absent/", 1, "it names a folder"),
        ("--config good.toml -o .", 1, "it is not a regular file"),
        ("--config good.toml -o socket", 1, "it is not a regular file"),
        ("--config good.toml -o dangling", 1, "a link that leads nowhere"),
        ("--config good.toml -o ./good.toml", 1, "the image is made from"),
        ("--config good.toml -o twin", 1, "the image is made from"),
        ("--config good.toml -o link", 1, "the image is made from"),
        ("--kernel kernel -o kernel", 1, "the image is made from"),
    ] {
        run(folder.path(), &format!("image {arguments}"), status, complaint);
    }
    run(folder.path(), "lab --image old.iso --sm builtin", 1, "write it with --append sm=builtin");
    run(folder.path(), "lab --image kernel", 1, "kernel is not a file that `bareib image` has written");
    assert_eq!(files(), before);
    assert_eq!(["good.toml", "old.iso"].map(|name| fs::read_to_string(at(name)).unwrap()), [CONFIGURATION, OLD]);
}

#[test]
fn an_image_replaces_the_file_that_a_link_leads_to_and_keeps_its_mode() {
    let folder = folder();
    let old = folder.path().join("old.iso");
    fs::set_permissions(&old, Permissions::from_mode(0o600)).unwrap();
    symlink("old.iso", folder.path().join("-link")).unwrap();
    run(folder.path(), "image --config good.toml --output=-link", 0, "wrote -link");
    assert_eq!(fs::metadata(&old).unwrap().permissions().mode() & 0o777, 0o600);
    let image = fs::read(old).unwrap();
    assert_eq!([&image[510..512], &image[512..520], &image[0x8001..0x8006]], [&b"\x55\xaa"[..], b"EFI PART", b"CD001"]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 5, "only the lock file is new");
}

#[test]
fn f43_a_script_starts_beside_an_image_that_is_not_the_appliance() {
    let folder = folder();
    fs::write(folder.path().join("kernel"), bareib::images::find("bench").unwrap()).unwrap();
    fs::write(folder.path().join("script"), "echo started >&2").unwrap();
    run(folder.path(), "image --kernel kernel -o own.iso", 0, "wrote own.iso");
    run(folder.path(), "lab --image own.iso --firmware bios --script script --seconds 300", 0, "started");
}

#[test]
#[ignore = "a long run"]
fn stock_linux_uses_an_image_in_the_lab() {
    let folder = folder();
    let script = "set -e
        nvme connect -t rdma -a 192.0.2.1 -n \"$TARGET_NQN\"
        wait-for test -b /dev/nvme0n1
        head -c 1048576 /dev/urandom >/tmp/data
        dd if=/tmp/data of=/dev/nvme0n1 bs=1048576 oflag=direct
        dd if=/dev/nvme0n1 bs=1048576 count=1 iflag=direct | cmp - /tmp/data
        echo equal >&2";
    fs::write(folder.path().join("script"), script).unwrap();
    run(folder.path(), "image --config good.toml -o new.iso", 0, "wrote new.iso");
    for way in ["--firmware bios --drive usb", "--firmware uefi --drive cd"] {
        run(
            folder.path(),
            &format!("lab --image new.iso --config good.toml --script script --seconds 900 {way}"),
            0,
            "equal",
        );
    }
}
