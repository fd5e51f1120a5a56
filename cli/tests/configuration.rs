//! The configuration file as people write it, and get it wrong.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use bareib::Configuration;
use bareib_storage_config::{Config, Initiator, Medium};
use bareib_verbs::{Guid, PKey};

const DISK: &str = "[[disk]]\nname = 'ram'\nram = '1MiB'\n";
const LUN: &str = "[[lun]]\nname = 'a'\ndisk = 'ram'\n";
const RULE: &str = "[[access]]\nname = 'all'\n";
const PORT: &str = "[[card]]\nguid = 0x10\n[[card.port]]\nnumber = 1\n";

fn examples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/examples")
}

fn bareib(arguments: &[&str], file: &Path) -> Output {
    Command::new(env!("CARGO_BIN_EXE_bareib")).args(arguments).arg(file).output().unwrap()
}

#[track_caller]
fn parse(text: &str) -> Configuration {
    Configuration::parse(text.as_bytes()).unwrap_or_else(|problem| panic!("{problem}"))
}

#[track_caller]
fn expect_refusal(output: &Output, complaint: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && output.stdout.is_empty() && stderr.contains(complaint), "{stderr}");
}

#[test]
fn every_example_passes_and_its_normal_form_is_the_same_configuration() {
    let files: Vec<_> = fs::read_dir(examples()).unwrap().map(|file| file.unwrap().path()).collect();
    let files: Vec<_> = files.iter().filter(|file| file.extension().is_some_and(|end| end == "toml")).collect();
    assert!(files.len() >= 4);
    for file in files {
        let output = bareib(&["check"], file);
        // The lab's default is the one example that keeps the default NQN.
        let warning_count = usize::from(file.ends_with("lab.toml"));
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && stderr.lines().count() == warning_count, "{file:?}: {stderr}");
        let normal = String::from_utf8(output.stdout).unwrap();
        assert_eq!(parse(&normal), parse(&fs::read_to_string(file).unwrap()));
        assert_eq!(parse(&normal).to_string(), normal);
    }
}

#[test]
fn awkward_text_survives_the_normal_form() {
    let disk = "[[disk]]\nname = 'd'\nserial = 'a\"b\\c, d'\nlab_file = \"it's\\n\\\"é\\\".img\"\n";
    let original = parse(&format!("{disk}{RULE}hosts = 'nqn.\"\\'\nluns = []\n{PORT}protocols = []"));
    assert_eq!(parse(&original.to_string()), original);
}

#[test]
fn a_file_means_the_same_however_it_is_saved() {
    let plain = fs::read_to_string(examples().join("appliance.toml")).unwrap();
    let guids = [
        "\"0X0002C90300BA0201\"",
        "\"0002:C903:00ba:0201\"",
        "\"00:02:c9:03:00:ba:02:01\"",
        "\" 0002c90300ba0201 \"",
        "\"0x2c90300ba0201\"",
        "0x0002_c903_00ba_0201",
        "\"fe80::2:c903:ba:201\"",
        "\"ib.fe800000000000000002c90300ba0201\"",
        "\"0x00000000000000000002C90300BA0201\"",
    ];
    let guids = guids.map(|form| ("\"0x0002c90300ba0201\"", form));
    let sizes = ["\"1G\"", "\"1 gib\"", "\"1024M\"", "1073741824"].map(|form| ("\"1GiB\"", form));
    for (usual, form) in guids.into_iter().chain(sizes).chain([("\n", "\r\n"), ("[\"data\"]", "'data'")]) {
        assert!(plain.contains(usual));
        assert_eq!(parse(&format!("\u{feff}{}", plain.replace(usual, form).trim_end())), parse(&plain), "{form}");
    }
}

#[test]
fn the_kernel_reads_what_the_file_says() {
    let port = format!("{PORT}partitions = [{{ key = 1, address = '192.0.2.9/28' }}]");
    let rule =
        format!("{RULE}initiators = 0xffff00000000000a\nluns = {{ number = 255, lun = 'a', read_only = true }}\n");
    let blob = parse(&format!("name = 'vault'\n{DISK}{LUN}offset = '4K'\n{rule}{port}")).to_blob().unwrap();
    let config = Config::parse(&blob).unwrap();
    let settings = config.settings();
    assert_eq!((settings.nqn, settings.nvme_port), ("nqn.2026-12.org.bareib:vault", 4420));
    assert!(!settings.subnet_manager);
    assert!(config.disks().map(|disk| disk.medium).eq([Medium::Ram { size: 1 << 20 }]));
    assert!(config.luns().map(|lun| (lun.offset, lun.size, lun.block_size)).eq([(4096, None, 512)]));
    assert!(config.members().map(|member| member.initiator).eq([Initiator::Port(Guid(0xffff_0000_0000_000a))]));
    assert!(config.mappings().map(|mapping| (mapping.number, mapping.lun, mapping.read_only)).eq([(255, "a", true)]));
    assert!(config.ports().map(|port| (port.srp, port.nvme_of)).eq([(true, true)]));
    assert!(config.addresses().map(|address| (address.partition, address.prefix_length)).eq([(PKey(0x8001), 28)]));
}

#[test]
fn what_follows_a_panic_reaches_the_blob() {
    for (text, expected) in [
        ("", (true, 10, false)),
        ("on_panic = ' Halt'", (false, 10, false)),
        ("on_panic = 'reboot'\nreboot_delay = 0\nlink_check = true", (true, 0, true)),
    ] {
        let blob = parse(&parse(text).to_string()).to_blob().unwrap();
        let settings = Config::parse(&blob).unwrap().settings();
        assert_eq!((settings.reboots, settings.reboot_delay, settings.link_check), expected, "{text}");
    }
}

#[test]
fn partitions_under_the_built_in_manager_are_warned_of() {
    let port = format!("{PORT}partitions = [{{ key = 1, address = '192.0.2.9/28' }}]");
    for is_on in [false, true] {
        let warnings = parse(&format!("subnet_manager = {is_on}\n{DISK}{port}")).warnings();
        assert_eq!(warnings.iter().any(|warning| warning.contains("makes no partitions")), is_on);
    }
}

/// In each of these the last line is at fault.
#[test]
fn a_mistake_gets_its_line_cause_and_remedy() {
    let (lun, rule) = (format!("{DISK}{LUN}"), format!("{DISK}{LUN}{RULE}"));
    let nvme = "[[disk]]\nname = 'x'\nserial = 'S'\nlab_file = 'a'\n[[disk]]\nname = 'y'\n";
    let many: String = (0..32).map(|number| DISK.replace("'ram'", &format!("'d{number}'"))).collect();
    let cases = [
        ("", "nmae = 'a'", "unknown key \"nmae\"", "write name"),
        (DISK, "subnet_manager = true", "unknown key", "move it to the top"),
        (DISK, "[[luns]]", "unknown key \"luns\"", "write lun"),
        (DISK, "ram = '2MiB'", "duplicate", "say it once"),
        ("[[disk]]\n", "ram = 4GiB", "not TOML", "quotes"),
        ("", "name\u{a0}= 'a'", "not TOML", "retype the invisible character U+00A0"),
        ("", "name = 'a b'", "is not a name", "letters"),
        ("", "subnet_manager = 'yes'", "truth value", "true or false"),
        ("", "on_panic = 'restart'", "not a thing to do", "\"reboot\" or \"halt\""),
        ("", "on_panic = true", "not a thing to do", "\"reboot\" or \"halt\""),
        ("", "reboot_delay = '10s'", "not in range", "0 to 3600"),
        ("", "nvme_port = 65536", "not in range", "1 to 65535"),
        ("", "nqn = 'iqn.2001'", "not an NQN", "start with nqn."),
        ("[limits]\n", "buffer_memory = '1K'", "not in range", "64KiB to 1GiB"),
        ("[[disk]]\nname = 'a'\n", "ram = '4GB'", "not a size", "or 4GiB for powers of 1024"),
        (&lun, "size = '1.92TB'", "not a size", "write 1875000000KiB for powers of 1000"),
        (&lun, "size = '1.92T'", "not a size", "the nearest size below it is 2061584300KiB"),
        (DISK, "write_cache = true", "a RAM disk has no write_cache", "remove"),
        ("[[disk]]\nname = 'a'\n", "ram = 1000", "size of a disk", "multiple of 512"),
        (DISK, "serial = 'S'", "a RAM disk has no serial", "remove"),
        (DISK, "[[disk]]", "has no name", "name = "),
        (DISK, "[[disk]]\nname = 'ram'", "is taken", "another"),
        (nvme, "serial = 'T'\nlab_file = './a'", "backs the disk x too", "its own"),
        (&many, "[[disk]]", "one too many", "keep to 32"),
        (DISK, "[[lun]]\nname = 'a'\ndisk = 'Ram'", "no [[disk]] has the name", "write ram"),
        (&lun, "block_size = 520", "512 or 4096", "write 512"),
        (&lun, "block_size = '4K'\noffset = 512", "4096-byte blocks", "round it to whole blocks: 0B or 4KiB"),
        (&lun, "size = '2M'", "past the end of its disk, which has 1MiB", "size"),
        (&lun, "size = 0", "no block", "size"),
        (&lun, "[[lun]]\nname = 'b'\ndisk = 'ram'\noffset = '4K'", "b overlaps the LUN a", "give a a size"),
        (&lun, "size = '8K'\n[[lun]]\nname = 'b'\ndisk = 'ram'\noffset = '4K'", "overlaps", "a ends at 8KiB"),
        (&rule, "initiators = ['0002:c903:00ba']", "not a GUID", "16 hexadecimal digits"),
        (&rule, "initiators = [1234]", "not a GUID", "16 hexadecimal digits"),
        (&rule, "initiators = [0x1, '0x01']", "twice", "remove"),
        (&rule, "initiators = [0x1]\nanyone = true", "names nobody", "two rules"),
        (&rule, "anyone = true\nluns = []\n[[access]]\nname = 'b'\nanyone = true", "all already admits", "one rule"),
        (&rule, "anyone = true\nluns = ['a', 'a']", "already shows the LUN a", "once"),
        (&rule, "anyone = true\nluns = [{ number = 256, lun = 'a' }]", "not in range", "0 to 255"),
        (&rule, "anyone = true\nluns = [{ lun = 'a', readonly = true }]", "unknown key", "write read_only"),
        (PORT, "protocols = ['srp', 'iscsi']", "not a protocol", "srp, nvme-of"),
        (PORT, "protocols = ['NVMe-oF']", "needs an IPv4 address", "add address"),
        (PORT, "address = '192.0.2.1'", "with its network", "/24"),
        (PORT, "address = '192.0.2.255/24'", "address of a host", "first or last"),
        (PORT, "address = '192.0.2.1/24'\n[[card.port]]\nnumber = 2\naddress = '192.0.2.1/25'", "used twice", "own"),
        (PORT, "partitions = [{ key = 0x7fff, address = '192.0.2.1/24' }]", "default partition", "port's address"),
        (PORT, "[[card.port]]\nnumber = 1", "listed twice", "once"),
        (PORT, "[[card]]\nguid = '0x10'", "listed twice", "one [[card]]"),
    ];
    for (start, end, cause, remedy) in cases {
        let text = format!("{start}{end}\n").replace('\n', "\r\n");
        let problem = Configuration::parse(text.as_bytes()).expect_err(end);
        let is_placed = problem.line == text.lines().count() && end.ends_with(&problem.text);
        assert!(is_placed && problem.cause.contains(cause) && problem.remedy.contains(remedy), "{end}\n{problem}");
    }
}

#[test]
fn what_is_no_configuration_is_refused_in_a_few_plain_lines() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let cases = [
        (b"# caf\xe9\n".to_vec(), "line 1: this is not UTF-8"),
        (b"\n\x1b[2J".repeat(1000), "line 2: this is not TOML"),
        ([&b"a = "[..], &b"[".repeat(100_000)].concat(), "line 1: this is not TOML"),
        ([&b"k".repeat(100_000)[..], b" = 1"].concat(), "line 1: unknown key"),
        (b"#".repeat((4 << 20) + 1), "larger than 4 MiB"),
    ];
    for (bytes, complaint) in cases {
        fs::write(&file, bytes).unwrap();
        let output = bareib(&["check"], file.path());
        expect_refusal(&output, complaint);
        assert!(output.stderr.len() < 2000 && !output.stderr.contains(&0x1b));
    }
    expect_refusal(&bareib(&["check"], Path::new("/dev/zero")), "larger than 4 MiB");
    expect_refusal(&bareib(&["check"], Path::new("absent.toml")), "cannot read absent.toml");

    fs::write(&file, b"#".repeat(4 << 20)).unwrap();
    let output = bareib(&["check"], file.path());
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("every initiator is refused"));
}

#[test]
fn f44_the_normal_form_of_the_largest_configuration_is_within_the_limit() {
    let names: Vec<_> = (0..256).map(|number| format!("'{number:032}'")).collect();
    let lun = |(index, name)| format!("[[lun]]\nname = {name}\ndisk = 'ram'\noffset = {}\nsize = 512\n", index * 512);
    let rule =
        |(index, name)| format!("[[access]]\nname = {name}\nhosts = 'nqn.{index}'\nluns = [{}]\n", names.join(","));
    let tables: String = names.iter().enumerate().map(lun).chain(names[..64].iter().enumerate().map(rule)).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("{DISK}{tables}")).unwrap();
    let output = bareib(&["check"], file.path());
    assert!(output.status.success() && output.stdout.len() > 1 << 20, "{}", String::from_utf8_lossy(&output.stderr));
    fs::write(&file, &output.stdout).unwrap();
    assert!(bareib(&["check"], file.path()).stdout == output.stdout);
}

#[test]
fn f44_what_is_probably_a_mistake_is_warned_of() {
    let nvme_port = format!("{PORT}address = '192.0.2.1/24'\n");
    let build_rules = |public_item: &str| {
        format!(
            "{DISK}{LUN}{RULE}anyone = true\nluns = {public_item}\n[[access]]\nname = 'db'\ninitiators = 0x1\nluns = 'a'"
        )
    };
    let host = "nqn.2014-08.org.nvmexpress:uuid:0a1b2c3d-0000-4000-8000-00000000000e";
    // Each text is followed by its correction.
    let cases = [
        ("the file is empty", "# to do".into(), DISK.into()),
        (
            "is a device path",
            "disk = { name = 'd', serial = '/dev/nvme0n1' }".into(),
            "disk = { name = 'd', serial = 'S' }".into(),
        ),
        ("only 512 bytes", format!("{DISK}{LUN}size = 512"), format!("{DISK}{LUN}size = '1M'")),
        ("lets anyone write it", build_rules("'a'"), build_rules("{ lun = 'a', read_only = true }")),
        ("the default NQN", nvme_port.clone(), format!("name = 'vault'\n{nvme_port}")),
        (
            "has capitals",
            format!("{RULE}luns = []\nhosts = '{}'", host.replace("0a1b", "0A1B")),
            format!("{RULE}luns = []\nhosts = '{host}'"),
        ),
    ];
    for (expected, mistaken, corrected) in cases {
        let has_warning = |text: &String| parse(text).warnings().iter().any(|warning| warning.contains(expected));
        assert_eq!([&mistaken, &corrected].map(has_warning), [true, false], "{expected}");
    }
}

#[test]
fn the_lab_warns_as_check_does() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = bareib(&["lab", "--target", "linux", "--config"], file.path());
    expect_refusal(&output, "warning: there is no [[access]] rule");
}

#[test]
fn the_lab_never_changes_a_file_to_fit() {
    let folder = tempfile::tempdir().unwrap();
    let (file, image) = (folder.path().join("lab.toml"), folder.path().join("disk.img"));
    fs::write(&image, [7; 4096]).unwrap();
    let cases = [
        ("lab_file = 'disk.img'\nlab_size = '8K'", "has 4KiB, and the lab resizes no file"),
        ("lab_file = 'disk.img'\n[[lun]]\nname = 'a'\ndisk = 'd'\nsize = '8K'", "the LUN a does not fit"),
        ("lab_file = 'new.img'\nlab_size = '4K'\n[[lun]]\nname = 'a'\ndisk = 'd'\nsize = '8K'", "does not fit"),
        ("lab_file = 'new.img'", "does not exist: add lab_size"),
        ("lab_file = 'lab.toml'", "a disk has whole 512-byte blocks"),
        ("lab_file = '.'", "not a regular file"),
        ("[[disk]]\nname = 'huge'\nram = '1000P'", "and this host has"),
    ];
    for (keys, complaint) in cases {
        fs::write(&file, format!("[[disk]]\nname = 'd'\nserial = 'S'\n{keys}")).unwrap();
        expect_refusal(&bareib(&["lab", "--guest", file.to_str().unwrap(), "--config"], &file), complaint);
    }
    assert_eq!(fs::read(image).unwrap(), [7; 4096]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    expect_refusal(&bareib(&["lab", "--target", "linux", "--config"], &file), "needs --target bareib");
}
