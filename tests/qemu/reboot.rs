//! What any image does after a crash, as its command line says.

use anyhow::{Result, ensure};
use bareib::{Board, Exit, Machine};
use bareib_tests::{Plan, Rig};

type Build = fn(Machine) -> Machine;

/// Machines, and the first way to reset that works on each.
const WAYS: [(&str, Build, &str); 4] = [
    ("by_a_port_that_acpi_names", |machine| machine.board(Board::Q35), "ACPI's register"),
    ("by_memory_that_acpi_names", |machine| machine.board(Board::Microvm), "ACPI's register"),
    ("by_the_chip_set", |machine| without_acpi(machine.board(Board::I440fx)), "port 0xcf9"),
    ("by_a_triple_fault", |machine| without_acpi(machine.board(Board::Microvm)), "a triple fault"),
];

pub fn add(plan: &mut Plan) {
    for (name, build, way) in WAYS {
        plan.scenario(format!("reboot::{name}"), move |rig| {
            let lines = reboots(rig, build(rig.case("staged", "crashes::reads_null")?))?;
            ensure!(lines.last() == Some(&format!("resetting by {way}")), "{lines:#?}");
            Ok(())
        });
    }
    plan.scenario("reboot::from_a_handler_on_another_cpu", |rig| {
        let machine = rig.case("cpus", "kernel::panics_while_others_print")?;
        reboots(rig, machine.cpus(4).append("expected=4")).map(drop)
    });
    plan.scenario("reboot::after_a_crash_in_the_last_words", |rig| {
        let lines = reboots(rig, rig.case("staged", "crashes::panics_in_its_last_words")?)?;
        ensure!(lines[1..3] == ["last words", "crashed while reporting a crash"], "{lines:#?}");
        Ok(())
    });
    plan.scenario("reboot::follows_no_success_and_no_unknown_word", |rig| {
        rig.pass("staged", "console::logs", |lab, machine| lab.boot(machine.append("on_panic=reboot,0")))?;
        rig.run(rig.machine("staged")?.append("on_panic=retry"))?.expect_failure("error: on_panic= takes halt")
    });
}

fn without_acpi(machine: Machine) -> Machine {
    machine.qemu_args(["-machine", "acpi=off"])
}

fn reboots(rig: &Rig, machine: Machine) -> Result<Vec<String>> {
    let transcript = rig.run(machine.append("on_panic=reboot,0"))?;
    transcript.expect(&Exit::Reset, "rebooting in 0 s")?;
    Ok(transcript.lines)
}
