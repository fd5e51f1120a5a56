//! What `bareib image` writes, booted as a real machine would: through SeaBIOS or OVMF, from a USB stick or a CD.

mod leftovers;
mod screen;
mod serving;

use std::fs;

use anyhow::{Result, bail, ensure};
use bareib::{CardKind, Configuration, Disc, Drive, Event, Exit, Firmware, Lab, Machine, MachineId};
use bareib_setup::Cache;
use bareib_setup::debian::Suite;
use bareib_tests::{Needs, Plan, Rig};
use bareib_verbs::platform::PAGE_SIZE;
use serde_json::json;

const FIRMWARES: [(&str, Firmware); 2] = [("bios", Firmware::Bios), ("uefi", Firmware::Uefi)];

/// A CPU that does not say that it is virtual. The kernel then ends by halting, and leaves the APIC's mode alone.
const REAL_CPU: [&str; 2] = ["-cpu", "max,erms=off,fsrm=off,hypervisor=off"];

/// How the kernel's last words start. A machine that halts gives no other sign.
const FATAL: [&str; 3] = ["error: ", "panicked", "exception at"];
/// GRUB says so, and goes on.
const NO_SCREEN: &str = "no suitable video mode found";

pub fn add(plan: &mut Plan) {
    serving::add(plan);
    screen::add(plan);
    leftovers::add(plan);
    scenario(plan, "bios::the_self_test_reports_by_serial_port_and_status", self_test_in_a_guest).long();
    for (name, firmware) in FIRMWARES {
        scenario(plan, &format!("{name}::appended_text_stays_text"), move |rig| appended_text(rig, firmware)).long();
        scenario(plan, &format!("{name}::holes_in_ram_are_left_alone"), move |rig| holes(rig, firmware)).long();
        scenario(plan, &format!("{name}::x2apic_is_on_already"), move |rig| wide_apic_ids(rig, firmware)).long();
    }
}

fn scenario<'a>(
    plan: &'a mut Plan,
    name: &str,
    body: impl FnOnce(&Rig) -> Result<()> + Send + 'static,
) -> &'a mut Needs {
    plan.scenario(format!("metal::{name}"), body).qemu(Suite::TrixieBackports).seconds(300)
}

/// Writes `disc`, and gives a machine with no card that boots the file.
fn machine(lab: &Lab, disc: &Disc, firmware: Firmware, drive: Drive) -> Result<Machine> {
    let (cache, file) = (Cache::open()?, lab.scratch("it's a disc, -o"));
    disc.write(&cache, &file, &[])?;
    Machine::new("target", file).through(&cache, firmware, drive)
}

/// A disc with one of the guest test images.
fn test_disc(rig: &Rig, image: &str, command_line: &str) -> Result<Disc> {
    Disc::new(fs::read(rig.image(image)?)?)?.append(command_line)
}

/// Waits for a line of `machine` that holds `text`, and gives it.
fn hear(rig: &Rig, lab: &mut Lab, machine: MachineId, text: &str) -> Result<String> {
    let is_fatal = |line: &str| FATAL.iter().any(|start| line.starts_with(start)) && !line.contains(NO_SCREEN);
    loop {
        match lab.next_event(rig.deadline)? {
            Event::Line(from, line) if from == machine && line.contains(text) => return Ok(line),
            Event::Line(from, line) if is_fatal(&line) => bail!("{} says: {line}", lab.name(from)),
            Event::Line(..) => {}
            Event::Exit(from, exit) => bail!(lab.ended(from, exit)),
        }
    }
}

fn read_memory(lab: &mut Lab, machine: MachineId, address: u64, size: usize) -> Result<Vec<u8>> {
    let file = lab.scratch("memory");
    lab.monitor(machine).execute("pmemsave", json!({ "val": address, "size": size, "filename": file }))?;
    Ok(fs::read(file)?)
}

fn appended_text(rig: &Rig, firmware: Firmware) -> Result<()> {
    let text = r#"case=console::shows_the_command_line it's "quoted" a\b \ $root ${x}; reboot }#é -- * ''"#;
    let mut lab = rig.lab()?;
    let id = lab.boot(machine(&lab, &test_disc(rig, "staged", &text.replace(' ', " \n"))?, firmware, Drive::Usb)?)?;
    rig.follow(lab, id)?.expect(&Exit::Passed, &format!("<{text}>"))
}

/// The machine that a card is passed through to: a CD, no screen, and the verdict as QEMU's status.
fn self_test_in_a_guest(rig: &Rig) -> Result<()> {
    let mut lab = rig.lab()?;
    let disc = Disc::embedded("self-test")?.append("link_seconds=0")?;
    let id = lab.boot(machine(&lab, &disc, Firmware::Bios, Drive::Cd)?.card(CardKind::Sinai))?;
    rig.follow(lab, id)?.expect(&Exit::Passed, "==== PASSED ====")
}

fn holes(rig: &Rig, firmware: Firmware) -> Result<()> {
    const CASE: &str = "heap::fills_all_ram";
    const RAM: usize = 128 << 20;
    /// OVMF keeps some pages here, in the midst of free RAM, for waking from sleep.
    const OVMF_HOLE: usize = 8 << 20;
    let mut lab = rig.lab()?;
    let disc = test_disc(rig, "staged", &format!("case={CASE}"))?.configure(&Configuration::of_lab())?;
    let id = lab.boot(machine(&lab, &disc, firmware, Drive::Usb)?.memory_mib(RAM as u64 >> 20).qemu_args(REAL_CPU))?;
    hear(rig, &mut lab, id, &format!("passed {CASE}"))?;
    let ram = read_memory(&mut lab, id, 0, RAM)?;

    let is_ours = |page: &[u8]| page.starts_with(b"our RAM.");
    let taken = ram.chunks(PAGE_SIZE).filter(|page| is_ours(page)).count() * PAGE_SIZE;
    ensure!(taken > RAM / 8 * 7, "the kernel has used only {taken} bytes");
    ensure!(is_ours(&ram[OVMF_HOLE..]) == (firmware == Firmware::Bios), "the page at 8 MiB has the wrong owner");
    let is_table = |bytes: &[u8]| {
        let table = bytes.get(..u32::from_le_bytes([4, 5, 6, 7].map(|at| bytes[at])) as usize).unwrap_or_default();
        !table.is_empty() && table.iter().fold(0u8, |sum, &byte| sum.wrapping_add(byte)) == 0
    };
    for name in ["FACP", "APIC", "MCFG", "DSDT"] {
        // Both firmwares keep their tables near the top.
        let mut places = (RAM / 8 * 7..RAM - 8).rev().filter(|&at| ram[at] == name.as_bytes()[0]).map(|at| &ram[at..]);
        ensure!(places.any(|bytes| bytes.starts_with(name.as_bytes()) && is_table(bytes)), "the {name} table is gone");
    }
    Ok(())
}

/// With a CPU whose APIC ID is 256, the firmware has to turn x2APIC on. That CPU is left out.
fn wide_apic_ids(rig: &Rig, firmware: Firmware) -> Result<()> {
    const CASE: &str = "kernel::every_cpu_takes_interrupts_and_wakes_tasks";
    let mut lab = rig.lab()?;
    let machine = machine(&lab, &test_disc(rig, "cpus", &format!("case={CASE} expected=2"))?, firmware, Drive::Cd)?
        .cpus(2)
        .qemu_args(REAL_CPU)
        .qemu_args(["-smp", "2,sockets=2,cores=129,maxcpus=258", "-device", "intel-iommu,intremap=on,eim=on"])
        .qemu_args(["-device", "max-x86_64-cpu,socket-id=1,core-id=0,thread-id=0"]);
    let id = lab.boot(machine)?;
    let summary = hear(rig, &mut lab, id, "MiB of RAM")?;
    ensure!(summary.ends_with("; x2APIC"), "{summary}");
    hear(rig, &mut lab, id, &format!("passed {CASE}")).map(drop)
}
