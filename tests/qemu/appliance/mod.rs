//! The appliance as its operator meets it: the configuration, the cards and the console.

mod changes;
mod failures;
mod operator;

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use bareib::{Card, CardKind, Configuration, Session, equip};
use bareib_emu::{CardId, CommandFault};
use bareib_mlx4_layout::{CommandStatus, Opcode};
use bareib_setup::debian::Suite;
use bareib_tests::{Plan, Rig};
use bareib_verbs::Guid;
use operator::{Operator, STARTED, machine};

const ONE_LUN: &str = "
    name = 'vault'
    disk = { name = 'ram', ram = '2MiB' }
    lun = { name = 'first', disk = 'ram', size = '1MiB' }
    access = { name = 'all', anyone = true, luns = 'first' }
";

pub fn add(plan: &mut Plan) {
    for card in [CardKind::Tavor, CardKind::Arbel, CardKind::ConnectX3] {
        plan.scenario(format!("appliance::serves_in_64_mib_on_{card}"), move |rig| small_machine(rig, card));
    }
    plan.scenario("appliance::the_console_changes_luns_and_refuses_nonsense", console);
    plan.scenario("appliance::cards_are_known_by_guid_and_fail_alone", cards);
    for suite in [Suite::Bookworm, Suite::Trixie, Suite::TrixieBackports] {
        let name = |test| format!("appliance::{}::{test}", suite.name());
        plan.scenario(name("only_an_nvme_lun_keeps_its_identity"), identities).qemu(suite);
        plan.scenario(name("disks_are_known_by_serial_number_and_fail_alone"), disks).qemu(suite);
    }
    changes::add_tests(plan);
    failures::add(plan);
    plan.scenario("appliance::a_bad_module_is_one_line", bad_module);
    plan.scenario("appliance::the_plain_example_serves_linux", plain_example).seconds(600).machines(2);
    plan.scenario("appliance::the_peer_reaches_a_partition_and_joins_two_paths", paths).seconds(600).machines(2).long();
}

fn card(guid: u64) -> Card {
    Card { guid: Some(Guid(guid)), ..Card::default() }
}

/// Makes the next `count` starts of a card fail.
fn refuse_to_start(operator: &Operator, card: CardId, count: usize) {
    let refusal = CommandFault::Fail(CommandStatus::BAD_PARAMETER);
    operator.lab.fabric().with(|fabric| (0..count).for_each(|_| fabric.fail_command(card, Opcode::INIT_HCA, refusal)));
}

fn small_machine(rig: &Rig, card: CardKind) -> Result<()> {
    let configuration = Configuration::parse(ONE_LUN.as_bytes())?;
    let small = |lab: &_| Ok(equip(machine(lab)?.card(card), &configuration, lab)?.memory_mib(64).append("sm=builtin"));
    let mut operator = Operator::boot_with(rig, small)?;
    operator.hear("serving on card")?;
    operator.hear("port 2 is Active")?;
    operator.expect("status", "serves SRP\nActive: LID")?;
    operator.expect("counters", "posted_commands 1024\n")?;
    operator.shut_down(rig)
}

fn console(rig: &Rig) -> Result<()> {
    let mut operator = Operator::boot(rig, ONE_LUN, |machine| machine.card(card(0x10)))?;
    operator.hear("serving on card")?;
    let dialogue = [
        ("help", "shutdown"),
        ("Status", "disk ram: RAM, 2MiB, number 0\nLUN first: 1MiB at 0B of disk ram, 512-byte blocks"),
        ("junk\x15lunx\x7fs", "LUN first"),
        ("sessions", "no initiator is connected"),
        ("refused", "no login has been refused"),
        ("events", "serving on card 0x0000000000000010"),
        ("add second ram", "error: the range overlaps unit first"),
        ("add second ram offset=1M size=2M", "error: it reaches past the end of its disk, which has 2MiB"),
        ("add second ram offset=1MB", "powers of 1000"),
        ("add second ram offset=1M block_size=520", "error: a block has 512 or 4096 bytes"),
        ("add second rom", "error: no disk has that name"),
        ("add se/cond ram offset=1M", "error: a name has"),
        ("add first ram offset=1M", "error: unit first has the same name"),
        ("add second ram colour=1", "error: write: add LUN DISK"),
        ("add second ram offset=1M block_size=4K", "ok"),
        ("luns", "LUN second: 1MiB at 1MiB of disk ram, 4096-byte blocks"),
        ("map all 0 second", "error: LUN 0 of that rule is taken"),
        ("map all 256 second", "from 0 to 255"),
        ("map none 1 second", "error: no rule has that name"),
        ("map all 255 second read_only", "ok"),
        ("rules", "admits anyone\nshows first as 0\nshows second as 255, read-only\nok"),
        ("unmap all 255", "ok"),
        ("remove first", "ok"),
        ("rules", "admits anyone\nok"),
        ("remove first", "error: no LUN has that name"),
        ("panic now", "error: write: panic"),
        ("shutdown later", "error: write: shutdown"),
        ("\x1b[2J", "error: there is no such command"),
        (&"x ".repeat(100), "error: there is no such command"),
        (&"x".repeat(201), "error: the line is longer than 200 bytes"),
    ];
    dialogue.into_iter().try_for_each(|(line, text)| operator.expect(line, text))?;
    operator.shut_down(rig)
}

fn cards(rig: &Rig) -> Result<()> {
    let toml = format!(
        "{ONE_LUN}
        card = [
            {{ guid = 0x10, port = {{ number = 2, address = '192.0.2.1/24', protocols = 'nvme-of' }} }},
            {{ guid = 0x20, port = {{ number = 1 }} }},
        ]"
    );
    let mut operator =
        Operator::boot(rig, &toml, |machine| machine.card(card(0x30)).card(card(0x20)).card(card(0x10)))?;
    let [_, stillborn, mortal] = operator.lab.cards(operator.machine).try_into()?;
    refuse_to_start(&operator, stillborn, 100);
    operator.hear("will be reset in 500 ms: firmware command INIT_HCA failed")?;
    operator.hear("card 0x0000000000000030 is not in the configuration")?;
    operator.hear("serving on card 0x0000000000000010")?;
    operator.hear("serving on card 0x0000000000000030")?;
    let expected = [
        "port 1, 0x0000000000000031: serves no storage",
        "port 1, 0x0000000000000011: serves no storage",
        "port 2, 0x0000000000000012: serves NVMe-oF",
        "192.0.2.1/24",
        "card 0x0000000000000020: in the configuration, but not found",
    ];
    expected.into_iter().try_for_each(|text| operator.expect("cards", text))?;

    operator.lab.fabric().with(|fabric| fabric.fail_card(mortal));
    operator.hear("no longer serving on card 0x0000000000000010")?;
    operator.hear("ms: the card has been stopped: its firmware reported internal error")?;
    operator.hear("serving on card 0x0000000000000010")?;
    expected.into_iter().try_for_each(|text| operator.expect("cards", text))?;
    ensure!(!operator.ask("events")?.contains("no longer serving on card 0x0000000000000030"));
    operator.shut_down(rig)
}

fn identities(rig: &Rig) -> Result<()> {
    let toml = "disk = [{ name = 'ram', ram = '2MiB' }, { name = 'nvme', serial = 'S1' }]
        lun = [{ name = 'volatile', disk = 'ram' }, { name = 'persistent', disk = 'nvme' }]";
    let list_luns = |operator: &mut Operator| -> Result<Vec<String>> {
        operator.hear(STARTED)?;
        Ok(operator.ask("luns")?.lines().map(String::from).collect())
    };
    let mut operator = Operator::boot(rig, toml, |machine| machine.card(card(0x10)))?;
    let first = list_luns(&mut operator)?;
    operator.lab.reboot(operator.machine)?;
    let second = list_luns(&mut operator)?;
    ensure!(first[0] != second[0] && first[1] == second[1], "{first:?} {second:?}");
    ensure!(first[1].ends_with("identity 1a7d1592c7808df7f36ed04b4f531210"), "{first:?}");
    Ok(())
}

fn disks(rig: &Rig) -> Result<()> {
    let folder = tempfile::Builder::new().prefix("it's a, b").tempdir()?;
    let (file, old) = (folder.path().join("disks.toml"), folder.path().join("old.img"));
    fs::write(&old, [7; 8192])?;
    let disks = "disk = [
        { name = 'old', serial = 'A, \"1\"', lab_file = 'old.img' },
        { name = 'new', serial = 'A, \"1\"', namespace = 3, lab_file = 'new.img', lab_size = '3TiB' },
        { name = 'twin', serial = 'B' },
    ]
    lun = [{ name = 'a', disk = 'twin' }, { name = 'b', disk = 'new', offset = '1G' }]
    access = { name = 'all', anyone = true, luns = ['a', 'b'] }";
    fs::write(&file, disks)?;
    let twin = ["-blockdev", "driver=null-co,node-name=twin", "-device", "nvme,serial=B,drive=twin"];
    let configuration = Configuration::load(&file)?;
    let mut operator =
        Operator::boot_with(rig, |lab| equip(machine(lab)?.card(card(0x10)).qemu_args(twin), &configuration, lab))?;
    operator.hear("LUN a is left out: its disk is missing")?;
    let expected = [
        "namespace 1, 8KiB, number 0, running",
        "namespace 3, 3TiB, number 1, running",
        "missing: two NVMe controllers have that serial number",
        "LUN b: 3071GiB at 1GiB of disk new",
        "admits anyone\nshows b as 1\n",
    ];
    expected.into_iter().try_for_each(|text| operator.expect("status", text))?;
    operator.shut_down(rig)?;
    ensure!(fs::read(old)? == [7; 8192] && fs::metadata(folder.path().join("new.img"))?.len() == 3 << 40);
    Ok(())
}

fn bad_module(rig: &Rig) -> Result<()> {
    let mut damaged = Configuration::of_lab().to_blob()?;
    damaged[40] ^= 1;
    for (module, line) in [(ONE_LUN.into(), "does not read TOML"), (damaged, "its checksum is wrong")] {
        let mut lab = rig.lab()?;
        let module = lab.store_module("module", module)?;
        let id = lab.boot(machine(&lab)?.card(card(0x10)).module(module))?;
        let transcript = rig.follow(lab, id)?;
        transcript.expect_failure(line)?;
        ensure!(transcript.lines.len() == 1, "{transcript:#?}");
    }
    Ok(())
}

fn plain_example(rig: &Rig) -> Result<()> {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/examples/appliance.toml");
    let session = Session::appliance(Configuration::load(&example)?, CardKind::default())?;
    rig.script(session, include_str!("example.sh")).map(drop)
}

fn paths(rig: &Rig) -> Result<()> {
    let toml = format!(
        "{ONE_LUN}
        [[card]]
        guid = '0x0002c90300aa0010'
        port = [{{ number = 1, partitions = {{ key = 0x8001, address = '203.0.113.1/24' }} }}, {{ number = 2 }}]"
    );
    let session = Session::appliance(Configuration::parse(toml.as_bytes())?, CardKind::default())?;
    rig.script(session, include_str!("paths.sh")).map(drop)
}
