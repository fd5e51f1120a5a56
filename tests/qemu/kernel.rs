//! The kernel on each board and QEMU, and what only the host can see of it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bareib::{Board, Cause, Event, Exit, Lab, Machine, MachineId};
use bareib_setup::debian::Suite;
use bareib_tests::{Plan, Rig};
use rustix::process::{Pid, Signal, kill_process};

/// Each QEMU that is supported, on both of the boards that cards are attached to.
pub const PLATFORMS: [(&str, Suite, Board); 6] = [
    ("qemu7_q35", Suite::Bookworm, Board::Q35),
    ("qemu7_microvm", Suite::Bookworm, Board::Microvm),
    ("qemu10_q35", Suite::Trixie, Board::Q35),
    ("qemu10_microvm", Suite::Trixie, Board::Microvm),
    ("qemu11_q35", Suite::TrixieBackports, Board::Q35),
    ("qemu11_microvm", Suite::TrixieBackports, Board::Microvm),
];

/// Cases that must crash, and what the report must say.
const CRASHES: [(&str, &str); 14] = [
    ("panics", "panicked at tests/guest/images/staged/crashes.rs:"),
    ("panics_while_printing", "no way to show this"),
    ("panics_while_reporting", "crashed while reporting a crash"),
    ("overflows_the_task_stack", ": stack overflow"),
    ("overflows_the_interrupt_stack", ": stack overflow"),
    ("reads_null", "page fault reading 0x0: not mapped"),
    ("writes_code", ": not writable"),
    ("writes_a_constant", ": not writable"),
    ("executes_the_stack", ": not executable"),
    ("executes_a_constant", ": not executable"),
    ("reads_a_malformed_address", "general protection fault"),
    ("awaits_under_a_lock", "a task holds a lock across an await"),
    ("starts_too_many_tasks", "more than 64 tasks at once"),
    ("drops_a_function_in_a_handler", "an interrupt handler has dropped a PCI function"),
];

type Spoil = fn(Machine) -> Machine;

/// Machines that the kernel must refuse, and how its one line starts.
const REFUSALS: [(&str, Spoil, &str); 8] = [
    ("too_little_memory", |machine| machine.memory_mib(4), "error: too little memory: this image needs"),
    ("too_little_memory_on_microvm", |machine| machine.board(Board::Microvm).memory_mib(3), "error: too little memory"),
    ("a_long_command_line", |machine| machine.append("x".repeat(2049)), "error: the command line is longer than 2048"),
    ("an_unknown_log_level", |machine| machine.append("log=loud"), "error: log= takes off, error"),
    ("an_unknown_serial_port", |machine| machine.append("serial=com9"), "error: serial= takes com1, com2 or off"),
    ("an_unknown_timer", |machine| machine.append("timer=sundial"), "error: timer= takes acpi, hpet or pit"),
    ("an_unknown_way_to_pci", |machine| machine.append("pci=port"), "error: pci= takes only ports"),
    (
        "a_machine_without_timers",
        |machine| machine.board(Board::Microvm).qemu_args(["-machine", "pit=off"]),
        "error: cannot calibrate the clock",
    ),
];

pub fn add(plan: &mut Plan) {
    for (name, qemu, board) in PLATFORMS {
        plan.suite(format!("kernel::{name}"), "kernel", move |lab, machine| lab.boot(machine.board(board))).qemu(qemu);
        plan.scenario(format!("kernel::{name}::lines_are_read"), move |rig| {
            lines_are_read(rig, |machine| machine.board(board))
        })
        .qemu(qemu);
    }
    plan.scenario("kernel::the_second_serial_port_is_the_console", |rig| {
        let second = ["-device", "isa-serial,chardev=console,index=1"];
        lines_are_read(rig, |machine| machine.without_serial_port().qemu_args(second).append("serial=com2"))
    });
    plan.scenario("kernel::the_hpet_calibrates_the_clock", |rig| {
        let case = "time::the_clock_agrees_with_the_real_time_clock";
        rig.pass("kernel", case, |lab, machine| lab.boot(machine.append("timer=hpet"))).map(drop)
    });
    plan.scenario("kernel::the_clock_is_calibrated_on_a_starved_machine", |rig| {
        rig.pass("kernel", "time::the_clock_agrees_with_the_real_time_clock", boot_starved).map(drop)
    });
    plan.suite("kernel::old_pc", "kernel", old_pc);
    for (case, report) in CRASHES {
        plan.scenario(format!("kernel::crash::{case}"), move |rig| {
            rig.run(rig.case("staged", &format!("crashes::{case}"))?)?.expect_failure(report)
        });
    }
    for (name, spoil, line) in REFUSALS {
        plan.scenario(format!("kernel::refuses::{name}"), move |rig| {
            let transcript = rig.run(spoil(rig.machine("kernel")?))?;
            ensure!(transcript.lines.len() == 1, "not one line: {:?}", transcript.lines);
            transcript.expect_failure(line)
        });
    }
    plan.scenario("kernel::a_report_gives_place_registers_and_callers", a_report_gives_place_registers_and_callers);
    plan.scenario("kernel::entropy_differs_from_boot_to_boot", entropy_differs_from_boot_to_boot);
    plan.scenario("kernel::the_log_level_comes_from_the_command_line", the_log_level_comes_from_the_command_line);
    plan.scenario("kernel::a_real_machine_halts_at_the_end", a_real_machine_halts_at_the_end);
    plan.scenario("kernel::the_heap_is_counted", |rig| rig.pass("staged", "heap::is_counted", Lab::boot).map(drop));
    plan.scenario("kernel::ram_above_4_gib_is_used", |rig| {
        rig.pass("staged", "heap::reaches_above_4_gib", |lab, machine| lab.boot(machine.memory_mib(6 << 10))).map(drop)
    });
}

/// No ACPI, no ECAM, no x2APIC and no RDRAND.
fn old_pc(lab: &mut Lab, machine: Machine) -> Result<MachineId> {
    lab.boot(machine.board(Board::I440fx).qemu_args(["-machine", "acpi=off", "-cpu", "qemu64"]))
}

/// For the first seconds the machine never runs for 4 ms on end, as on an overloaded host.
fn boot_starved(lab: &mut Lab, machine: Machine) -> Result<MachineId> {
    let machine = lab.boot(machine.board(Board::Q35))?;
    let qemu = Pid::from_raw(lab.process_id(machine).try_into()?).context("no process")?;
    for (signal, milliseconds) in [(Signal::STOP, 60), (Signal::CONT, 2)].repeat(150) {
        // It may have ended, and then its transcript says how.
        if kill_process(qemu, signal).is_err() {
            break;
        }
        sleep(Duration::from_millis(milliseconds));
    }
    Ok(machine)
}

fn wait_for_line(rig: &Rig, lab: &mut Lab, wanted: &str) -> Result<()> {
    loop {
        match lab.next_event(rig.deadline)? {
            Event::Line(_, line) if line == wanted => return Ok(()),
            Event::Line(..) => {}
            Event::Exit(machine, exit) => bail!(lab.ended(machine, exit)),
        }
    }
}

fn lines_are_read(rig: &Rig, equip: impl FnOnce(Machine) -> Machine) -> Result<()> {
    let mut lab = rig.lab()?;
    let machine = lab.boot(equip(rig.case("staged", "console::echoes_lines")?))?;
    wait_for_line(rig, &mut lab, "ready")?;
    lab.send(machine, "first\r");
    wait_for_line(rig, &mut lab, r#"Ok("first")"#)?;
    lab.send(machine, &format!("\n\n{}\nlonger than the FIFO: é\r\nend\n", "x".repeat(33)));
    let transcript = rig.follow(lab, machine)?;
    let expected =
        [r#"Ok("")"#, "Err(TooLong(32))", r#"Ok("longer than the FIFO: é")"#, "passed console::echoes_lines"];
    ensure!(transcript.lines == expected && transcript.exit == Exit::Passed, "{transcript:?}");
    Ok(())
}

fn a_report_gives_place_registers_and_callers(rig: &Rig) -> Result<()> {
    let transcript = rig.run(rig.case("staged", "crashes::runs_an_invalid_opcode")?)?;
    let said = |what| transcript.lines.iter().find_map(|line| line.strip_prefix(what)).context("the guest is silent");
    transcript.expect_failure(&format!("exception at {}: invalid opcode", said("place ")?))?;
    transcript.expect_failure(&format!("possible callers: {}", said("caller ")?))?;
    transcript.expect_failure("rax 00000000000000aa")?;
    transcript.expect_failure("r15 0000000000000015")
}

fn entropy_differs_from_boot_to_boot(rig: &Rig) -> Result<()> {
    for cpu in ["max", "qemu64"] {
        let boot =
            || rig.pass("staged", "console::shows_entropy", |lab, machine| lab.boot(machine.qemu_args(["-cpu", cpu])));
        let (first, second) = (boot()?.lines, boot()?.lines);
        ensure!(first != second, "both boots on {cpu} printed {first:?}");
    }
    Ok(())
}

fn the_log_level_comes_from_the_command_line(rig: &Rig) -> Result<()> {
    for (argument, expected) in [
        ("", &["WARN from an interrupt", "INFO usual"][..]),
        ("log=warn", &["WARN from an interrupt"]),
        ("log=debug", &["WARN from an interrupt", "INFO usual", "DEBUG detail"]),
    ] {
        let transcript = rig.pass("staged", "console::logs", |lab, machine| lab.boot(machine.append(argument)))?;
        let records: Vec<_> = transcript.lines.iter().filter_map(|line| Some(line.split_once("] ")?.1)).collect();
        ensure!(records == expected, "{argument:?} logged {records:?}");
    }
    Ok(())
}

fn a_real_machine_halts_at_the_end(rig: &Rig) -> Result<()> {
    let mut lab = rig.lab()?;
    lab.boot(rig.case("staged", "console::shows_entropy")?.qemu_args(["-cpu", "max,-hypervisor"]))?;
    wait_for_line(rig, &mut lab, "passed console::shows_entropy")?;
    let next = lab.next_event(Instant::now() + Duration::from_millis(500));
    ensure!(next.as_ref().is_err_and(|failure| failure.cause == Cause::TimedOut), "it went on: {next:?}");
    Ok(())
}
