//! `bareib new` and `bareib run`, as someone who writes firmware uses them.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::{env, fs};

use bareib::images;

const BAREIB: &str = env!("CARGO_BIN_EXE_bareib");

fn bareib(folder: &Path, arguments: &[&str]) -> Output {
    Command::new(BAREIB).current_dir(folder).args(arguments).output().unwrap()
}

#[track_caller]
fn expect(output: &Output, status: i32, texts: &[&str]) {
    let all = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes)).concat();
    assert!(output.status.code() == Some(status), "{}: {all}", output.status);
    assert!(texts.iter().all(|text| all.contains(text)), "not all of {texts:?} are in: {all}");
}

#[test]
fn bad_input_is_refused_and_nothing_is_lost() {
    let folder = tempfile::tempdir().unwrap();
    let (demo, long) = (images::find("demo").unwrap(), "x".repeat(2000));
    for (name, bytes) in [("Cargo.toml", &b"mine"[..]), ("demo", demo), ("half", &demo[..demo.len() / 2])] {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let cases: [(&[&str], i32, &str); 13] = [
        (&["new", "fresh"], 2, "--git"),
        (&["new", "fresh", "--git", "../bareib"], 1, "\"../bareib\" is not a URL that cargo takes"),
        (&["new", ".", "--git", "file:///bareib"], 1, "it is not empty"),
        (&["new", "Cargo.toml", "--git", "file:///bareib"], 1, "cannot make a project in Cargo.toml"),
        (&["sysroot"], 1, "cannot read ./.cargo/config.toml"),
        (&["run", "absent"], 1, "the image absent is not a file"),
        (&["run", "Cargo.toml"], 1, "it is not an ELF file"),
        (&["run", "half"], 1, "it is damaged or cut short"),
        (&["run", BAREIB], 1, "it was not built for x86_64-unknown-none"),
        (&["run", "demo", "role=server"], 1, "its command line goes after --append"),
        (&["run", "demo", "--append", &long], 1, "longer than 1536 bytes"),
        (&["run", "demo", "--memory", "1"], 2, "--memory"),
        (&["run", "demo", "--pcap", "absent/run.pcap"], 1, "cannot write the capture"),
    ];
    for (arguments, status, complaint) in cases {
        expect(&bareib(folder.path(), arguments), status, &[complaint]);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
    assert_eq!(fs::read(folder.path().join("Cargo.toml")).unwrap(), b"mine");
}

#[test]
fn firmware_that_fails_or_runs_too_long_has_its_status() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("demo"), images::find("demo").unwrap()).unwrap();
    expect(&bareib(folder.path(), &["run", "demo"]), 1, &["needs role=server", "firmware reported failure"]);
    let lonely = ["run", "--seconds", "600", "demo", "--append", "role=server", "--seconds", "1"];
    expect(&bareib(folder.path(), &lonely), 124, &["timed out"]);
}

/// Follows docs/firmware.md. The crates come from the checkout's last commit.
#[test]
#[ignore = "builds the stack once more, and asks the registry for its index"]
fn the_example_boots_and_passes_its_tests_outside_the_workspace() {
    let scratch = tempfile::Builder::new().prefix("it's my ").tempdir().unwrap();
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let url = format!("file://{}", checkout.display());
    expect(&bareib(scratch.path(), &["new", "firmware", "--git", &url]), 0, &[]);

    let (project, path) = (scratch.path().join("firmware"), env::var_os("PATH").unwrap());
    let path = Path::new(BAREIB).parent().map(Path::to_owned).into_iter().chain(env::split_paths(&path));
    let path = env::join_paths(path).unwrap();
    let cargo = |arguments: &[&str]| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(&project).args(arguments).env("PATH", &path);
        for setting in ["RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS", "CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"] {
            cargo.env_remove(setting);
        }
        // This lints the example as it is built. `cargo clippy` would go through all its dependencies again.
        cargo.env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver").env("CLIPPY_ARGS", "-Dwarnings");
        cargo.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = cargo.spawn().unwrap();
        child.stdin.take().unwrap().write_all(b"\n").unwrap();
        child.wait_with_output().unwrap()
    };

    let run = cargo(&["run", "--", "--seconds", "300"]);
    expect(&run, 0, &[&url, "found ConnectX-3", "listening on service 0x0200000000000001"]);
    let test = cargo(&["test", "--", "--seconds", "300"]);
    expect(&test, 0, &["test text_comes_back_in_capitals ", "ok. 2 passed; 0 failed"]);
    expect(&cargo(&["test", "--", "--list"]), 0, &["text_comes_back_in_capitals: test\n"]);
    expect(&cargo(&["test", "--", "--pcap", "all.pcap"]), 1, &["a capture holds one case, not 2"]);
    let one = cargo(&["test", "past_the_end", "--", "--seconds", "300", "--card", "tavor", "--nocapture"]);
    expect(&one, 0, &["target | found InfiniHost", "1 passed; 0 failed", "1 filtered out"]);

    // The page's two short programs.
    let page = fs::read_to_string(checkout.join("docs/firmware.md")).unwrap();
    let programs: Vec<_> = page.split("```rust\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    let example = ["src/main.rs", "tests/service.rs"].map(|name| project.join(name));
    let source = fs::read_to_string(&example[0]).unwrap();
    let test = fs::read_to_string(&example[1]).unwrap();
    assert_eq!(programs.len(), example.len());
    example.iter().zip(programs).for_each(|(file, program)| fs::write(file, program).unwrap());
    expect(&cargo(&["run", "--", "--seconds", "300"]), 0, &["00:00.0"]);
    expect(&cargo(&["test", "--", "--seconds", "300"]), 0, &["test a_card_is_present ", "ok. 1 passed"]);

    // The test must notice firmware that does not do its job.
    fs::write(&example[0], source.replace("make_ascii_uppercase", "make_ascii_lowercase")).unwrap();
    fs::write(&example[1], test).unwrap();
    expect(&cargo(&["test", "capitals", "--", "--seconds", "300"]), 101, &["came back wrong", "0 passed; 1 failed"]);
}
