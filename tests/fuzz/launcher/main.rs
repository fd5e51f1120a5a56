//! `cargo fuzzer`: cargo-fuzz on stable Rust, with the card model left uninstrumented.
//!
//! The model would take most of the time, and its timing would make nearly every input look new. Stable cargo has no
//! flags for one crate alone, so this program is also the wrapper that it calls the compiler through.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::{env, io};

/// Set while it is the wrapper.
const WRAPPING: &str = "BAREIB_FUZZ_WRAPPING";
const USAGE: &str = "usage: cargo fuzzer build|run|cmin|tmin [TARGET] [ARGUMENTS OF CARGO-FUZZ]";

fn compiler(program: OsString, arguments: Vec<OsString>) -> Command {
    let is_model = arguments.array_windows().any(|[option, name]| option == "--crate-name" && name == "bareib_emu");
    let mut command = Command::new(program);
    command.args(arguments.iter().filter(|argument| !(is_model && *argument == "-Cpasses=sancov-module")));
    command
}

fn cargo_fuzz(verb: OsString, arguments: Vec<OsString>) -> io::Result<Command> {
    let cargo = || Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    if !cargo().args(["fuzz", "--version"]).output()?.status.success() {
        return Err(io::Error::other("cargo-fuzz is missing: run `cargo install --locked cargo-fuzz`"));
    }
    let mut command = cargo();
    command.arg("fuzz").arg(verb).args(["--fuzz-dir", concat!(env!("CARGO_MANIFEST_DIR"), "/..")]);
    command.args(["--sanitizer=none", "--debug-assertions", "--features=libfuzzer", "--codegen-units=16"]);
    command.args(arguments).env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "2");
    command.env("RUSTC_WORKSPACE_WRAPPER", env::current_exe()?).env(WRAPPING, "1");
    Ok(command)
}

fn main() -> ExitCode {
    let mut arguments = env::args_os().skip(1);
    let command = match arguments.next() {
        Some(program) if env::var_os(WRAPPING).is_some() => Ok(compiler(program, arguments.collect())),
        Some(verb) if ["build", "run", "cmin", "tmin"].iter().any(|known| verb == *known) => {
            cargo_fuzz(verb, arguments.collect())
        }
        _ => Err(io::Error::other(USAGE)),
    };
    eprintln!("{}", command.map_or_else(|error| error, |mut command| command.exec()));
    ExitCode::FAILURE
}

#[test]
fn only_the_model_loses_its_instrumentation() {
    for (name, kept) in [("bareib_emu", 3), ("bareib_cm", 4)] {
        let arguments = ["--crate-name", name, "-Cpasses=sancov-module", "-Cdebug-assertions"].map(OsString::from);
        assert_eq!(compiler("rustc".into(), arguments.into()).get_args().len(), kept, "{name}");
    }
}
