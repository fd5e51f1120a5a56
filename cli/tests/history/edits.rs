//! Each kind of edit, with its exact result.

use bareib::Configuration;
use bareib::configuration::{History, Update};
use bareib_storage_config::{Config, RetiredRange};

use super::{DISKS, LUNS, RULES, apply_text, get_base_text};

/// Builds each of `texts` in turn, accepting every change, and returns the last update.
#[track_caller]
fn apply_all(texts: &[&str]) -> Update {
    let first = apply_text(&History::default(), texts[0]);
    texts[1..].iter().fold(first, |update, text| apply_text(update.configuration.get_history(), text))
}

/// The base text with each `(old, new)` replacement.
#[track_caller]
fn edit_text(replacements: &[(&str, &str)]) -> String {
    replacements.iter().fold(get_base_text(), |text, (old, new)| {
        assert!(text.contains(old), "{old}");
        text.replace(old, new)
    })
}

/// The mappings that the kernel gets, as in `all:0=a all:1=b`.
fn format_mappings(update: &Update) -> String {
    let blob = update.configuration.to_blob().unwrap();
    let mappings = Config::parse(&blob).unwrap().mappings();
    mappings.map(|mapping| format!("{}:{}={}", mapping.rule, mapping.number, mapping.lun)).collect::<Vec<_>>().join(" ")
}

fn format_changes(update: &Update) -> String {
    update.changes.iter().map(|change| change.name.to_string()).collect::<Vec<_>>().join(" ")
}

fn get_identity(update: &Update, lun: &str) -> [u8; 16] {
    let blob = update.configuration.to_blob().unwrap();
    Config::parse(&blob).unwrap().identities().find(|identity| identity.lun == lun).unwrap().bytes
}

const DELETE_B: [(&str, &str); 2] =
    [("    { name = 'b', disk = 'x', offset = '32MiB', size = '32MiB' },\n", ""), ("'a', 'b'", "'a'")];

#[test]
fn f25_a_harmless_edit_keeps_every_number() {
    let add_c = ("lun = [", "lun = [{ name = 'c', disk = 'y' },");
    let cases: [(&[(&str, &str)], &str); 10] = [
        (&[("['a', 'b']", "['b']")], "all:1=b"),
        (&[("['a', 'b']", "['b', 'a']")], "all:0=a all:1=b"),
        (&[add_c, ("['a', 'b']", "['c', 'a', 'b']")], "all:0=a all:1=b all:2=c"),
        (&[add_c, ("['a', 'b']", "['c', 'b']")], "all:1=b all:2=c"),
        (&[("'a'", "'z'"), ("['z', 'b']", "['b', 'z']")], "all:0=z all:1=b"),
        (&[("'a'", "'A'")], "all:0=A all:1=b"),
        (&[("'x'", "'renamed'"), ("'all'", "'public'"), ("['a', 'b']", "'b'")], "public:1=b"),
        (&[("offset = '32MiB', size = '32MiB'", "offset = '32MiB'")], "all:0=a all:1=b"),
        (&[("['a', 'b']", "[{ number = 9, lun = 'a' }, 'b']")], "all:1=b all:9=a"),
        (&[("access = [", "access = [{ name = 'one', hosts = 'nqn.h', luns = 'b' }, ")], "one:1=b all:0=a all:1=b"),
    ];
    let base = apply_all(&[&get_base_text()]);
    for (replacements, expected) in cases {
        let update = apply_all(&[&get_base_text(), &edit_text(replacements)]);
        assert_eq!((format_mappings(&update), format_changes(&update)), (expected.into(), String::new()));
        assert_eq!(get_identity(&update, "b"), get_identity(&base, "b"));
    }
}

#[test]
fn f25_an_edit_that_changes_a_luns_blocks_is_named() {
    let replace_b = "{ name = 'b', disk = 'x', offset = '32MiB', size = '32MiB' }";
    let cases: [(&[(&str, &str)], &str); 11] = [
        (&[("offset = '32MiB'", "offset = '64MiB'")], "move:b"),
        (&[("'b', disk = 'x'", "'b', disk = 'y'")], "move:b"),
        (&[("serial = 'X'", "serial = 'x'")], "move:a move:b"),
        (&[("serial = 'X'", "serial = 'X', namespace = 2")], "move:a move:b"),
        (&[("serial = 'X'", "ram = '64MiB'")], "move:a move:b"),
        (&[("'x', size = '32MiB'", "'x', size = '16MiB'")], "shrink:a"),
        (&[("'b', disk", "'b', block_size = 4096, disk")], "block-size:b"),
        (&[("serial = 'X'", "serial = 'X', write_cache = true")], "cache-mode:a cache-mode:b"),
        (
            &[("name = 'a'", "name = 't'"), ("name = 'b'", "name = 'a'"), ("'t'", "'b'")],
            "move:b reuse-blocks:b move:a reuse-blocks:a",
        ),
        (&[(replace_b, "{ name = 'c', disk = 'x', offset = '32MiB' }"), ("'b'", "'c'")], "reuse-blocks:c"),
        (&[("['a', 'b']", "[{ number = 0, lun = 'b' }]")], "reuse-number:b"),
    ];
    for (replacements, expected) in cases {
        assert_eq!(format_changes(&apply_all(&[&get_base_text(), &edit_text(replacements)])), expected);
    }
    let unsized_b = edit_text(&[("offset = '32MiB', size = '32MiB'", "offset = '32MiB'")]);
    assert_eq!(format_changes(&apply_all(&[&unsized_b, &get_base_text()])), "shrink:b");
}

#[test]
fn f25_each_initiator_keeps_its_own_numbers() {
    let build_text = |rules: &str| format!("{DISKS}{LUNS}access = [{rules}]");
    let one_rule = "{ name = 'r', initiators = [0x1, 0x2], luns = ['a', 'b'] }";
    let two_rules = "{ name = 'r', initiators = 0x1, luns = 'a' }, { name = 's', initiators = 0x2, luns = 'b' }";
    let with_anyone = "{ name = 'r', hosts = 'nqn.h', luns = 'a' }, { name = 'all', anyone = true, luns = 'b' }";
    let only_anyone = "{ name = 'all', anyone = true, luns = 'b' }";
    let only_host = "{ name = 'r', hosts = 'nqn.h', luns = 'a' }";
    let cases: [(&[&str], &str, &str); 6] = [
        (&[one_rule, two_rules], "r:0=a s:1=b", ""),
        (&[two_rules, one_rule], "r:0=a r:1=b", "reuse-number:a renumber:b"),
        (&[with_anyone, only_anyone], "all:0=b", "reuse-number:b"),
        (&[only_anyone, with_anyone], "r:1=a all:0=b", ""),
        (&[only_host, "", only_anyone], "all:1=b", ""),
        (&[one_rule, "", "{ name = 'r', initiators = 0x2, luns = 'b' }"], "r:1=b", ""),
    ];
    for (rules, mappings, changes) in cases {
        let texts: Vec<_> = rules.iter().map(|rules| build_text(rules)).collect();
        let update = apply_all(&texts.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!((format_mappings(&update), format_changes(&update)), (mappings.into(), changes.into()), "{rules:?}");
    }
}

#[test]
fn f28_a_deleted_luns_blocks_and_number_stay_retired() {
    let (base_text, without_b) = (get_base_text(), edit_text(&DELETE_B));
    let base = apply_all(&[&base_text]);
    let blob = apply_all(&[&base_text, &without_b]).configuration.to_blob().unwrap();
    let config = Config::parse(&blob).unwrap();
    let ranges = config.retired_ranges().map(|RetiredRange(lun)| (lun.name, lun.disk, lun.offset, lun.size));
    assert_eq!(ranges.collect::<Vec<_>>(), [("b", "x", 32 << 20, Some(32 << 20))]);
    assert!(config.retired_numbers().all(|retired| retired.rule == "all" && retired.iter().eq([1])));

    let restored = apply_all(&[&base_text, &without_b, &base_text]);
    assert_eq!((format_mappings(&restored), format_changes(&restored)), ("all:0=a all:1=b".into(), String::new()));
    assert_eq!(get_identity(&restored, "b"), get_identity(&base, "b"));

    let with_c = edit_text(&[("'b'", "'c'")]);
    let reused = apply_all(&[&base_text, &without_b, &with_c]);
    assert_eq!(
        (format_mappings(&reused), format_changes(&reused)),
        ("all:0=a all:2=c".into(), "reuse-blocks:c".into())
    );
    assert_ne!(get_identity(&reused, "c"), get_identity(&base, "b"));
    assert_eq!(
        format_changes(&apply_all(&[&base_text, &without_b, &with_c, &without_b, &base_text])),
        "reuse-blocks:b"
    );

    let grown = without_b.replace("size = '32MiB'", "size = '48MiB'");
    assert_eq!(format_changes(&apply_all(&[&base_text, &without_b, &grown])), "reuse-blocks:a");
}

#[test]
fn f28_a_new_name_for_other_initiators_is_no_rename() {
    let build_text = |name: &str, host: &str| {
        format!(
            "{DISKS}lun = {{ name = '{name}', disk = 'x' }}\naccess = {{ name = 'r', hosts = '{host}', luns = '{name}' }}"
        )
    };
    let renamed = apply_all(&[&build_text("old", "nqn.one"), &build_text("new", "nqn.one")]);
    assert_eq!((format_changes(&renamed), renamed.renames), (String::new(), vec![("old".into(), "new".into())]));
    let replaced = apply_all(&[&build_text("old", "nqn.one"), &build_text("new", "nqn.two")]);
    assert_eq!(format_changes(&replaced), "reuse-blocks:new");
}

#[test]
fn ram_luns_keep_their_numbers_and_change_freely() {
    let in_ram = edit_text(&[("serial = 'X'", "ram = '128MiB'")]);
    let edited =
        in_ram.replace("offset = '32MiB', size = '32MiB'", "offset = '64MiB', size = '1MiB', block_size = 4096");
    let update = apply_all(&[&in_ram, &edited.replace("['a', 'b']", "'b'")]);
    assert_eq!((format_mappings(&update), format_changes(&update)), ("all:1=b".into(), String::new()));
}

#[test]
fn a_rule_that_has_used_every_number_is_refused_with_a_remedy() {
    let mut history = History::default();
    let build_text = |index: usize| {
        format!("{DISKS}lun = {{ name = 'l{index}', disk = 'x', offset = '{index}M', size = '1M' }}\n")
            + &RULES.replace("['a', 'b']", &format!("'l{index}'"))
    };
    for index in 0..256 {
        let update = history.apply(&Configuration::parse(build_text(index).as_bytes()).unwrap()).unwrap();
        assert_eq!(format_mappings(&update), format!("all:{index}=l{index}"));
        history = update.configuration.get_history().clone();
    }
    let error = history.apply(&Configuration::parse(build_text(256).as_bytes()).unwrap()).unwrap_err();
    assert!(error.to_string().ends_with("state one for LUN l256, and add --accept reuse-number:l256"), "{error}");
}

#[test]
fn a_lock_file_of_format_1_reads_back_however_it_is_saved() {
    let text = include_str!("format-1.lock");
    let history = History::parse(text.as_bytes()).unwrap();
    assert_eq!(history.to_string(), text);
    let update = apply_text(&history, &edit_text(&[("['a', 'b']", "['b', 'a']")]));
    // The file's named initiators fall into `anyone`, and have had another LUN as number 0.
    assert_eq!(
        (format_mappings(&update), format_changes(&update)),
        ("all:0=a all:1=b".into(), "reuse-number:a".into())
    );

    let upper_hexadecimal = |line: &str| match line.split_once("identity = ") {
        Some((_, digits)) => format!("identity = {}\n", digits.to_uppercase()),
        None => format!("  {}\n", line.split('#').next().unwrap()),
    };
    let variants =
        [format!("\u{feff}{}", text.replace('\n', "\r\n").trim_end()), text.lines().map(upper_hexadecimal).collect()];
    for variant in variants {
        assert_eq!(History::parse(variant.as_bytes()), Ok(history.clone()));
    }
}

#[test]
fn a_damaged_lock_file_is_refused() {
    let text = include_str!("format-1.lock");
    let cases = [
        (text.to_lowercase(), "edited or cut short"),
        (text.to_uppercase(), "not TOML"),
        (text.replace("number = 1", "number = 2"), "edited or cut short"),
        (text.replace("version = 1", "version = 2\nnew_key = 1"), "it has version 2, and this bareib reads version 1"),
        (text.replace("lun = 1", "lun = 99"), "not the id of a [[lun]]"),
        (format!("<<<<<<< HEAD\n{text}"), "not TOML"),
        (String::new(), "not a lock file"),
    ];
    for (damaged, expected) in cases {
        let problem = History::parse(damaged.as_bytes()).unwrap_err();
        assert!(problem.cause.contains(expected) && problem.remedy.contains("--previous IMAGE"), "{problem}");
    }
    for length in 0..text.trim_end().len() {
        assert!(History::parse(&text.as_bytes()[..length]).is_err(), "cut at byte {length}");
    }
}
