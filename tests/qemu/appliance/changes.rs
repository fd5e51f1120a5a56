//! Console changes and reboots never give a host other blocks or other data.

use anyhow::Result;
use bareib::witness::CHECKS;
use bareib::{CardKind, Configuration, Session, equip};
use bareib_tests::{Plan, Rig};

use super::card;
use super::operator::{Operator, STARTED, machine};

const CONFIGURATION: &str = "
    disk = [{ name = 'nvme', serial = 'S1', lab_size = '64MiB' }, { name = 'ram', ram = '8MiB' }]
    lun = [
        { name = 'a', disk = 'nvme', size = '8MiB' },
        { name = 'b', disk = 'nvme', offset = '8MiB', size = '8MiB' },
        { name = 'r', disk = 'ram', size = '4MiB' },
        { name = 's', disk = 'ram', offset = '4MiB' },
    ]
    access = { name = 'all', anyone = true, luns = ['a', 'b', 'r', 's'] }
";

pub fn add_tests(plan: &mut Plan) {
    plan.scenario("appliance::f26_f27_f28_the_console_refuses_what_a_reboot_undoes_and_any_reuse", check_console);
    plan.scenario("appliance::f44_a_lun_past_its_disks_end_is_shown_with_the_cause", check_unavailable_lun);
    plan.scenario("appliance::f28_f29_f43_linux_gets_errors_from_stale_devices", check_linux).seconds(600).machines(2);
}

fn parse(text: &str) -> Result<Configuration> {
    Ok(Configuration::parse(text.as_bytes())?)
}

fn check_console(rig: &Rig) -> Result<()> {
    let earlier = CONFIGURATION
        .replace("lun = [", "lun = [{ name = 'old', disk = 'nvme', offset = '32MiB', size = '8MiB' },")
        .replace("'s'] }", "'s', 'old'] }");
    let configuration = parse(&earlier)?.get_history().apply(&parse(CONFIGURATION)?)?.configuration;
    let mut operator = Operator::boot_with(rig, |lab| equip(machine(lab)?.card(card(0x10)), &configuration, lab))?;
    operator.hear(STARTED)?;
    let not_persistent = "error: a reboot would undo this change: edit the configuration and write a new image, \
                          or end the line with the word temporary";
    let dialogue = [
        ("disks", "0 resets, write-through"),
        ("unmap all 0", not_persistent),
        ("remove b", not_persistent),
        ("add c nvme offset=16M size=8M", not_persistent),
        ("rules", "shows a as 0\nshows b as 1\n"),
        ("unmap all 0 temporary", "ok"),
        ("unmap all 1 TEMPORARY", "ok"),
        ("map all 0 b temporary", "error: number 0 has meant another LUN"),
        ("map all 4 b temporary", "error: number 4 has meant another LUN"),
        ("map all 7 b", not_persistent),
        ("map all 0 a read_only", not_persistent),
        ("map all 7 b read_only temporary", "ok"),
        ("status", "temporary: LUN a is hidden as number 0 of rule all\ntemporary: LUN b is hidden as number 1"),
        ("changes", "temporary: LUN b is read-only as number 7 of rule all\nok"),
        ("map all 0 a", "ok"),
        ("remove b temporary", "ok"),
        ("add c nvme offset=12M size=8M temporary", "error: the range holds data of LUN b"),
        ("add c nvme offset=16M temporary", "error: the range holds data of LUN old"),
        ("add c nvme offset=16M size=8M temporary", "ok"),
        ("map all 7 c temporary", "error: number 7 has meant another LUN"),
        ("changes", "temporary: LUN b is removed\ntemporary: LUN c is added\nok"),
        ("remove c", "ok"),
        ("add d nvme offset=16M size=8M temporary", "error: the range holds data of LUN c"),
        ("remove s", "ok"),
        ("add temporary ram offset=4M", "ok"),
        ("map all 3 temporary", "error: number 3 has meant another LUN"),
        ("map all 8 temporary", "ok"),
        ("remove temporary", "ok"),
    ];
    dialogue.into_iter().try_for_each(|(line, text)| operator.expect(line, text))?;
    operator.shut_down(rig)
}

fn check_unavailable_lun(rig: &Rig) -> Result<()> {
    // The lab refuses such a LUN, so the disk comes from one configuration and the module from another.
    let too_large = parse(&CONFIGURATION.replace("offset = '8MiB', size = '8MiB'", "offset = '8MiB', size = '1GiB'"))?;
    let mut operator = Operator::boot_with(rig, |lab| {
        let machine = equip(machine(lab)?.card(card(0x10)), &parse(CONFIGURATION)?, lab)?;
        Ok(machine.module(lab.store_module("too-large", too_large.to_blob()?)?))
    })?;
    operator.hear(STARTED)?;
    for command in ["status", "luns", "events"] {
        operator.expect(command, "LUN b is left out: it reaches past the end of its disk, which has 64MiB")?;
    }
    operator.expect("add c nvme offset=16M temporary", "error: the range holds data of LUN b")?;
    operator.expect("map all 1 r", "error: number 1 has meant another LUN")?;
    operator.shut_down(rig)
}

fn check_linux(rig: &Rig) -> Result<()> {
    let cards =
        "card = { guid = '0x0002c90300ba0100', port = [{ number = 1, address = '192.0.2.1/24' }, { number = 2 }] }";
    let script = ["set -e\n", CHECKS, include_str!("../srp/common.sh"), include_str!("stale_devices.sh")].concat();
    let session = Session::appliance(parse(&[CONFIGURATION, cards].concat())?, CardKind::default())?;
    rig.session(Session { script: Some(script.into()), ..session })?.expect_success(&["ib_srp: ", "nvme nvme"])
}
