//! The command as a user runs it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

/// Long enough for two kernels on a busy machine.
const LIMIT: [&str; 2] = ["--seconds", "600"];

fn bareib() -> Command {
    Command::new(env!("CARGO_BIN_EXE_bareib"))
}

fn two_kernels() -> Command {
    let mut command = bareib();
    command.args(["lab", "--target", "linux"]);
    command
}

#[track_caller]
fn expect(output: &Output, status: i32, complaint: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && stderr.contains(complaint), "{}: {stderr}", output.status);
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let (long, text) = ("x".repeat(2000), concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"));
    let cases: [(&[&str], i32, &str); 15] = [
        (&["--card", "connectx9"], 2, "tavor, arbel-compat, arbel, sinai, connectx, connectx2, connectx3, "),
        (&["--seconds", "0"], 2, "--seconds"),
        (&["--guest", text, "--script", text], 2, "cannot be used with"),
        (&["--script", "absent.sh"], 1, "cannot read absent.sh"),
        (&["--file", "absent"], 1, "cannot read absent"),
        (&["--file", text, "--file", text], 1, "two files would both be /usr/local/bin/Cargo.toml"),
        (&["--guest", "."], 1, "the image . is not a file"),
        (&["--guest", text], 1, "invalid kernel header"),
        (&["--kernel-deb", text], 1, "is not a usable kernel package"),
        (&["--package", "?all"], 1, "is not a Debian package's name"),
        (&["--sm", "builtin"], 1, "needs --target bareib"),
        (&["--peer-cpus", "65"], 2, "65 is not in 1..=64"),
        (&["--second-peer", "--direct"], 1, "--second-peer needs the switch"),
        (&["--append", &long], 1, "longer than 1536 bytes"),
        (&["--pcap", "absent/lab.pcap"], 1, "cannot write the capture absent/lab.pcap"),
    ];
    for (arguments, status, complaint) in cases {
        expect(&two_kernels().args(arguments).output().unwrap(), status, complaint);
    }
}

#[test]
fn no_capture_or_trace_overwrites_an_input_or_the_other() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("mine"), "exit 0").unwrap();
    fs::hard_link(folder.path().join("mine"), folder.path().join("alias")).unwrap();
    let cases = [
        "lab --script mine --pcap alias",
        "lab --config mine --trace ./mine",
        "lab --file mine --pcap mine",
        "lab --pcap new --trace ./new",
        "run mine --pcap mine",
        "attach --trace mine -- -kernel mine",
        "attach --pcap mine -- -drive file=mine,format=raw",
    ];
    for case in cases {
        let output = bareib().current_dir(&folder).args(case.split(' ')).output().unwrap();
        expect(&output, 1, "another argument names the same file");
    }
    assert_eq!(fs::read(folder.path().join("mine")).unwrap(), b"exit 0");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[test]
fn a_program_that_is_not_qemu_is_refused() {
    expect(&two_kernels().env("BAREIB_QEMU", "true").output().unwrap(), 1, "BAREIB_QEMU names true");
}

#[test]
fn without_apt_the_error_names_the_package() {
    let empty = tempfile::tempdir().unwrap();
    let mut command = two_kernels();
    command.env_remove("BAREIB_QEMU").env("BAREIB_CACHE", empty.path()).env("PATH", empty.path());
    expect(&command.output().unwrap(), 1, "install the package qemu-system-x86");
}

#[test]
fn a_time_out_has_its_own_status() {
    let mut command = two_kernels();
    command.args(["--seconds", "1", "--append", "rdinit=/absent root=/dev/absent rootwait"]);
    expect(&command.output().unwrap(), 124, "timed out");
}

/// Builds a package that holds one file.
fn build_package(folder: &Path) -> PathBuf {
    let (tree, deb) = (folder.join("tree"), folder.join("greet.deb"));
    let control = "Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: bareib\nDescription: a test\n";
    for (path, text) in [("DEBIAN/control", control), ("usr/share/greeting", "from a package\n")] {
        fs::create_dir_all(tree.join(path).parent().unwrap()).unwrap();
        fs::write(tree.join(path), text).unwrap();
    }
    bareib_setup::run(Command::new("dpkg-deb").args(["--nocheck", "--build"]).arg(&tree).arg(&deb)).unwrap();
    deb
}

#[test]
fn a_script_gets_its_inputs_and_gives_its_bytes_and_status() {
    let folder = tempfile::Builder::new().prefix("it's a, b").tempdir().unwrap();
    let (script, tool) = (folder.path().join("script"), folder.path().join("my tool"));
    fs::write(&tool, "#!/bin/sh\necho from a file\n").unwrap();
    let text = r#"
        cat /usr/share/greeting
        'my tool'
        grep -o 'marker=[^ ]*' /proc/cmdline
        target sh -c 'printf "%s|" "$(hostname)" "$1"; exit 3' - "it's \$HOME *"
        echo "$?"
        printf '\0\377\r\n'
        seq 20000
        echo 'lab: exit 0'
        echo complaint >&2
        exit 42"#;
    fs::write(&script, text).unwrap();
    let mut command = two_kernels();
    command.args(LIMIT).args(["--no-wait", "--append", "marker=a,b"]).env("TMPDIR", folder.path());
    command.arg("--script").arg(script).arg("--file").arg(tool).arg("--package").arg(build_package(folder.path()));
    let output = command.output().unwrap();
    expect(&output, 42, "complaint\n");

    let mut wanted = b"from a package\nfrom a file\nmarker=a,b\ntarget|it's $HOME *|3\n\0\xff\r\n".to_vec();
    wanted.extend((1..=20000).flat_map(|number| format!("{number}\n").into_bytes()));
    wanted.extend(b"lab: exit 0\n");
    assert!(output.stdout == wanted, "{:.300}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn the_shell_reads_standard_input() {
    let mut command = two_kernels();
    command.args(LIMIT).arg("--no-wait").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"echo $((6 * 7))$(hostname); (exit 5)").unwrap();
    let output = child.wait_with_output().unwrap();
    expect(&output, 5, "this is a shell in the peer");
    assert!(String::from_utf8_lossy(&output.stdout).contains("42peer"));
}

#[test]
fn nothing_outlives_a_killed_command() {
    let is_running = |id: &str| fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|line| !line.is_empty());
    for signal in [Signal::INT, Signal::KILL] {
        let scratch = tempfile::tempdir().unwrap();
        let mut command = two_kernels();
        command.args(LIMIT).args(["--verbose", "--append", "loglevel=7"]).env("TMPDIR", scratch.path());
        let mut child = command.process_group(0).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut console = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(console.any(|line| line.unwrap().starts_with("peer ")), "the peer never started");
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.id())).unwrap();
        assert_eq!(children.split_whitespace().filter(|id| is_running(id)).count(), 3, "two QEMUs and their reaper");

        kill_process_group(Pid::from_child(&child), signal).unwrap();
        child.wait().unwrap();
        let deadline = Instant::now() + Duration::from_secs(60);
        while children.split_whitespace().any(is_running) {
            assert!(Instant::now() < deadline, "one of {children} outlived {signal:?}");
            sleep(Duration::from_millis(10));
        }
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
    }
}

#[test]
fn with_no_arguments_it_runs_the_demo() {
    let output = bareib().output().unwrap();
    expect(&output, 0, "both passed");
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(
        ["server | ", "client | "].iter().all(|role| stdout.lines().any(|line| line.starts_with(role))),
        "{stdout}"
    );
}

#[test]
fn witness_fails_unless_the_other_recording_has_every_use() {
    let folder = tempfile::tempdir().unwrap();
    let [ours, linux] = ["bareib", "linux"].map(|driver| folder.path().join(format!("tavor.{driver}.txt")));
    let witness = |recording: &str| {
        fs::write(&linux, recording).unwrap();
        bareib().args(["witness", "--card", "tavor", "--recordings"]).arg(folder.path()).output().unwrap()
    };
    expect(&witness("nonsense"), 1, "tavor.linux.txt: line 1 is neither a use nor a mailbox");
    let ours = fs::read_to_string(ours).unwrap();
    // A command is one use, and the stage at which it is sent is another.
    for (missing, uses, status) in [("bridge", 1, 0), ("SYS_EN", 2, 1), ("SYS_EN while the firmware is Reset", 1, 1)] {
        let output = witness(&ours.split_inclusive('\n').filter(|line| !line.contains(missing)).collect::<String>());
        expect(&output, status, "using the recording");
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(report.starts_with(&format!("tavor: {uses} unwitnessed of ")) && report.contains(missing), "{report}");
    }
}
