//! How `check`, `image` and `lab` read and write the lock file.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use bareib::configuration::History;
use bareib_setup::{Cache, DiscTools, run};
use bareib_storage_config::Config;
use tempfile::TempDir;

use super::{apply_text, get_base_text};

/// What the first release compiled the base text to.
const FORMAT_2_BLOB: &[u8] = include_bytes!("format-2.blob");

struct Project(TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        fs::write(project.get_path("vault.toml"), get_base_text()).unwrap();
        project
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read_file(&self, name: &str) -> Vec<u8> {
        fs::read(self.get_path(name)).unwrap()
    }

    #[track_caller]
    fn edit_configuration(&self, old: &str, new: &str) {
        let text = String::from_utf8(self.read_file("vault.toml")).unwrap();
        assert!(text.contains(old), "{old}");
        fs::write(self.get_path("vault.toml"), text.replace(old, new)).unwrap();
    }

    /// Checks the exit status, and that standard output or standard error has `expected_text`.
    #[track_caller]
    fn expect_output(&self, arguments: &str, expected_status: i32, expected_text: &str) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bareib"));
        let output = command.current_dir(&self.0).args(arguments.split(' ')).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(expected_status) && text.contains(expected_text), "{arguments}:\n{text}");
    }

    #[track_caller]
    fn build_image(&self) {
        self.expect_output(BUILD, 0, "wrote vault.iso");
    }
}

const BUILD: &str = "image --config vault.toml -o vault.iso";
const B_IS_0: &str = r#"{ number = 0, lun = "b""#;
const B_IS_1: &str = r#"{ number = 1, lun = "b""#;

#[test]
fn f25_image_writes_the_lock_file_and_check_and_lab_obey_it() {
    let project = Project::new();
    project.expect_output("check vault.toml", 0, B_IS_1);
    assert!(!project.get_path("vault.lock").exists());
    project.build_image();
    project.edit_configuration("['a', 'b']", "['b']");
    project.expect_output("check vault.toml", 0, B_IS_1);

    project.edit_configuration("offset = '32MiB', size = '32MiB'", "offset = '32MiB', size = '16MiB'");
    let files_before = ["vault.lock", "vault.iso"].map(|name| project.read_file(name));
    for command in ["check vault.toml", "lab --config vault.toml", BUILD, &format!("{BUILD} --accept shrink:a")] {
        project.expect_output(command, 1, "shrink:b: 32MiB at 32MiB of NVMe \"X\" namespace 1 -> 16MiB at 32MiB");
        project.expect_output(command, 1, "add --accept shrink:b");
    }
    project.expect_output("check vault.toml --accept shrink:b", 0, B_IS_1);
    project.expect_output("check vault.toml --accept grow:b", 2, "expected one of move, shrink");
    for output in ["vault.lock", "./vault.lock"] {
        project.expect_output(&format!("image --config vault.toml --accept shrink:b -o {output}"), 1, "the lock file");
    }
    assert!(files_before == ["vault.lock", "vault.iso"].map(|name| project.read_file(name)));
    project.expect_output(&format!("{BUILD} --accept shrink:b"), 0, "wrote vault.iso");
    project.expect_output("check vault.toml --accept shrink:b", 0, "warning: --accept shrink:b names no change");
}

#[test]
fn an_image_has_the_history_that_a_lost_or_reverted_lock_file_lacks() {
    let project = Project::new();
    project.build_image();
    let first_lock = project.read_file("vault.lock");
    project.edit_configuration("['a', 'b']", "['b', { number = 2, lun = 'a' }]");
    project.build_image();
    let second_lock = project.read_file("vault.lock");
    project.edit_configuration("{ number = 2, lun = 'a' }", "'a'");

    fs::write(project.get_path("vault.lock"), first_lock).unwrap();
    project.build_image();
    assert_eq!(project.read_file("vault.lock"), second_lock);

    fs::remove_file(project.get_path("vault.lock")).unwrap();
    project.expect_output("check vault.toml", 0, B_IS_0);
    project.expect_output("check vault.toml --previous vault.iso", 0, B_IS_1);
    project.expect_output("check vault.toml --previous vault.toml", 1, "is not an image");
    project.build_image();
    assert_eq!(project.read_file("vault.lock"), second_lock);

    project.expect_output("image --config vault.toml --lock other.lock -o other.iso", 0, "wrote other.iso");
    project.expect_output("check vault.toml --previous other.iso", 1, "have unrelated histories");
    fs::write(project.get_path("cut.iso"), &project.read_file("vault.iso")[..40_000]).unwrap();
    project.expect_output(
        "image --config vault.toml --lock new.lock -o cut.iso",
        1,
        "cannot read the history in the image",
    );
}

#[test]
fn an_image_of_the_first_release_gives_its_numbers_and_identities() {
    let project = Project::new();
    fs::create_dir_all(project.get_path("disc/boot")).unwrap();
    fs::write(project.get_path("disc/boot/configuration"), FORMAT_2_BLOB).unwrap();
    let mut xorriso = DiscTools::fetch(&Cache::open().unwrap()).unwrap().command("xorriso");
    run(xorriso.current_dir(&project.0).args("-as mkisofs -rational-rock -output vault.iso disc".split(' '))).unwrap();
    project.edit_configuration("['a', 'b']", "['b']");
    // That release always used the cache, so its hosts flush in either mode.
    project.expect_output("check vault.toml --previous vault.iso", 0, B_IS_1);
    project.edit_configuration("serial = 'X'", "serial = 'X', write_cache = true");
    project.build_image();
    project.expect_output("check vault.toml", 0, B_IS_1);

    let update = apply_text(&History::from_blob(FORMAT_2_BLOB).unwrap(), &get_base_text());
    let (old, blob) = (Config::parse_any_release(FORMAT_2_BLOB).unwrap(), update.configuration.to_blob().unwrap());
    let new = Config::parse(&blob).unwrap();
    assert!(new.mappings().eq(old.mappings()));
    // The console of that release prints these.
    let identities = new.identities().map(|identity| format!("{:032x}", u128::from_be_bytes(identity.bytes)));
    assert_eq!(
        identities.collect::<Vec<_>>(),
        ["7ea6ba8a95708953a2d555415c38727b", "c147c94dc2e7a660c7d2d35a7c3ac0cf"]
    );
}

#[test]
fn a_lock_file_is_found_in_any_letter_case_and_never_ignored() {
    let project = Project::new();
    project.edit_configuration("['a', 'b']", "['b']");
    let history = apply_text(&History::default(), &get_base_text()).configuration.get_history().to_string();
    fs::write(project.get_path("VAULT.LOCK"), &history).unwrap();
    project.expect_output("check vault.toml", 0, B_IS_1);
    fs::rename(project.get_path("vault.toml"), project.get_path("Vault.TOML")).unwrap();
    project.expect_output("check Vault.TOML", 0, B_IS_1);

    let utf_16: Vec<u8> = format!("\u{feff}{history}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(project.get_path("VAULT.LOCK"), utf_16).unwrap();
    project.expect_output("check Vault.TOML", 1, "VAULT.LOCK, line 1: this is not UTF-8");
}

#[test]
fn the_lab_writes_the_lock_file_only_for_a_lab_file() {
    let project = Project::new();
    fs::write(project.get_path("guest"), bareib::images::find("demo").unwrap()).unwrap();
    let run_lab = || project.expect_output("lab --config vault.toml --guest guest --append role=none", 1, "booting");
    run_lab();
    assert!(!project.get_path("vault.lock").exists());
    project.edit_configuration("serial = 'X'", "serial = 'X', lab_file = 'x.img', lab_size = '64MiB'");
    run_lab();
    project.edit_configuration("['a', 'b']", "['b']");
    project.expect_output("check vault.toml", 0, B_IS_1);
    project.expect_output("lab --config vault.toml --pcap x.img", 1, "it is the lock file or a lab_file");
}
