//! Machines with several CPUs.

use anyhow::{Result, ensure};
use bareib::{Board, CardKind, Lab, Machine};
use bareib_setup::debian::Suite;
use bareib_tests::{Plan, Rig};

const KERNEL: &str = "kernel::every_cpu_takes_interrupts_and_wakes_tasks";
const CARD: &str = "card::handlers_run_on_their_cpus_and_none_outlasts_destroy";

fn with_four(machine: Machine) -> Machine {
    machine.cpus(4).append("expected=4")
}

/// Runs the kernel's case on a machine of which `expected` CPUs must be running.
fn expect_running(rig: &Rig, expected: usize, equip: impl FnOnce(Machine) -> Machine) -> Result<()> {
    let boot = |lab: &mut Lab, machine: Machine| lab.boot(equip(machine.append(format!("expected={expected}"))));
    let transcript = rig.pass("cpus", KERNEL, boot)?;
    let logged: Vec<_> = transcript.lines.iter().filter_map(|line| Some(line.split_once("] ")?.1)).collect();
    ensure!(logged.iter().copied().eq((1..expected).map(|cpu| format!("INFO CPU {cpu} sets a timer"))), "{logged:?}");
    Ok(())
}

pub fn add(plan: &mut Plan) {
    // QEMU 7 emulates only the xAPIC, and 11 the x2APIC too.
    plan.scenario("cpus::four_start_with_xapic", |rig| expect_running(rig, 4, |machine| machine.cpus(4)))
        .qemu(Suite::Bookworm);
    plan.scenario("cpus::four_start_with_x2apic", |rig| {
        expect_running(rig, 4, |machine| machine.cpus(4).board(Board::Microvm))
    })
    .qemu(Suite::TrixieBackports);
    plan.scenario("cpus::eight_of_ten_start", |rig| expect_running(rig, 8, |machine| machine.cpus(10)));
    plan.scenario("cpus::the_command_line_asks_for_fewer", |rig| {
        expect_running(rig, 2, |machine| machine.cpus(4).append("cpus=2"))?;
        rig.run(rig.machine("cpus")?.append("cpus=9"))?.expect_failure("error: cpus= takes a number from 1 to 8")
    });
    plan.scenario("cpus::a_stack_has_its_guard", |rig| {
        let transcript = rig.run(with_four(rig.case("cpus", "kernel::overflows_a_stack")?))?;
        ["CPU 2: exception at ", ": stack overflow"].iter().try_for_each(|text| transcript.expect_failure(text))
    });
    plan.scenario("cpus::a_panic_stops_the_others", |rig| {
        let transcript = rig.run(with_four(rig.case("cpus", "kernel::panics_while_others_print")?))?;
        transcript.expect_failure("CPU 3: panicked at ")?;
        let last = transcript.lines.last();
        ensure!(last.is_some_and(|line| line.ends_with("as it was told to")), "the last line is {last:?}");
        Ok(())
    });
    for (route, qemu, kinds) in [
        ("in_parallel", Suite::TrixieBackports, &[CardKind::Tavor, CardKind::Arbel, CardKind::ConnectX3][..]),
        ("in_turns", Suite::Bookworm, &[CardKind::ConnectX3]),
    ] {
        for &kind in kinds {
            plan.scenario(format!("cpus::{kind}::handlers_run_{route}"), move |rig| {
                rig.pass("cpus", CARD, |lab, machine| lab.boot(with_four(machine).card(kind))).map(drop)
            })
            .qemu(qemu);
        }
    }
}
