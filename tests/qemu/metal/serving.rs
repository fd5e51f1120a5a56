//! The appliance serves an initiator from a machine that is as awkward as QEMU can make it.

use anyhow::{Context, Result, ensure};
use bareib::{Card, CardKind, Configuration, Disc, Drive, Firmware, Lab, Machine, MachineId, Wiring, images};
use bareib_tests::{Plan, Rig};
use serde_json::{Value, json};

use super::{FIRMWARES, REAL_CPU, hear, machine, scenario};

/// The RAM disk is as large as all RAM below 4 GiB, so the card has to reach above.
const LOW_RAM: [&str; 2] = ["-machine", "max-ram-below-4g=128M"];
const CONFIGURATION: &str = "
    nqn = 'nqn.2026-12.org.bareib:bench'
    disk = { name = 'ram', ram = '128MiB' }
    lun = { name = 'first', disk = 'ram', size = '16MiB', block_size = 512 }
    access = { name = 'all', anyone = true, luns = 'first' }
    card = { guid = '0x0002c90300ba0100', port = { number = 1, address = '192.0.2.1/24' } }
";
const BRIDGES: [&str; 3] = [
    "pcie-root-port,id=root,chassis=1",
    "x3130-upstream,id=up,bus=root",
    "xio3130-downstream,id=down,chassis=2,bus=up",
];

const MASTERING: u32 = 1 << 2;
const PIN_DISABLED: u32 = 1 << 10;

pub fn add(plan: &mut Plan) {
    for (name, firmware) in FIRMWARES {
        for (medium, drive) in [("usb", Drive::Usb), ("cd", Drive::Cd)] {
            let card = if drive == Drive::Usb { CardKind::ConnectX3 } else { CardKind::Arbel };
            let needs =
                scenario(plan, &format!("{name}::serves_from_{medium}"), move |rig| serves(rig, firmware, drive, card));
            if (firmware, drive) != (Firmware::Uefi, Drive::Usb) {
                needs.long();
            }
            needs.machines(2);
        }
    }
}

fn serves(rig: &Rig, firmware: Firmware, drive: Drive, kind: CardKind) -> Result<()> {
    let mut lab = rig.lab()?;
    let disc = Disc::embedded("target")?.configure(&Configuration::parse(CONFIGURATION.as_bytes())?)?;
    // From a stick the CPU says that it is virtual, which gets x2APIC. From a CD it stays as the firmware left it.
    let (cpu, apic) = if drive == Drive::Usb { (&[][..], "x2APIC") } else { (&REAL_CPU[..], "xAPIC") };
    // SeaBIOS needs the PIT, and has no XSDT.
    let (pit, tables) = if firmware == Firmware::Uefi { ("pit=off", "XSDT") } else { ("pit=on", "RSDT") };
    let target = machine(&lab, &disc, firmware, drive)?
        .memory_mib(512)
        .cpus(2)
        .qemu_args(cpu.iter().chain(&LOW_RAM).chain(&["-machine", pit]))
        .qemu_args(BRIDGES.into_iter().flat_map(|bridge| ["-device", bridge]))
        .card(Card { bus: Some("down".into()), ..kind.into() });
    let target = lab.boot(target)?;
    let summary = hear(rig, &mut lab, target, "MiB of RAM")?;
    ensure!(summary.ends_with(&format!("below 0x118000000; ACPI with {tables}; {apic}")), "{summary}");
    ensure!(!summary.contains("loaded at 0x200000;"), "GRUB has not moved the image: {summary}");
    hear(rig, &mut lab, target, "serving on card")?;

    let image = lab.store("initiator", images::find("bench")?)?;
    let initiator = lab.boot(Machine::new("initiator", image).card(CardKind::default()))?;
    lab.wire(Wiring::Switch, 1)?;
    // An error ends the initiator.
    let await_ok = |lab: &mut Lab| {
        while hear(rig, lab, initiator, "ok")? != "ok" {}
        anyhow::Ok(())
    };
    await_ok(&mut lab)?;
    let connect = |protocol| format!("connect {} {protocol} 1", Lab::guid(0, 0).0);
    for command in [&connect("srp"), &connect("nvmeof"), "fill srp", "verify nvmeof"] {
        lab.send(initiator, &format!("{command}\n"));
        await_ok(&mut lab).with_context(|| format!("the initiator failed at `{command}`"))?;
    }
    check_devices(&mut lab, target, drive)?;
    lab.finish()
}

/// Checks through QEMU that the machine was what it was meant to be.
fn check_devices(lab: &mut Lab, target: MachineId, drive: Drive) -> Result<()> {
    let monitor = lab.monitor(target);
    let buses = monitor.execute("query-pci", json!({}))?;
    let behind = |bus, id| find(bus, id).map(|bridge| &bridge["pci_bridge"]);
    let card = &["root", "up", "down"].into_iter().try_fold(&buses[0], behind)?["devices"][0];
    let mut bars = card["regions"].as_array().into_iter().flatten().filter_map(|bar| bar["address"].as_u64());
    ensure!(bars.any(|address| address >= 1 << 32), "no BAR is above 4 GiB: {card:#}");

    if drive == Drive::Cd {
        let slot = find(&buses[0], "boot")?["slot"].as_u64().context("no slot")?;
        monitor.command(&format!("o /w 0xcf8 {:#x}", 1 << 31 | slot << 11 | 4))?;
        let answer = monitor.ask("i /w 0xcfc")?;
        let command = u32::from_str_radix(answer.trim().rsplit("0x").next().unwrap_or_default(), 16)?;
        ensure!(command & (MASTERING | PIN_DISABLED) == PIN_DISABLED, "the drive's controller still runs: {answer}");
    }
    Ok(())
}

fn find<'a>(bus: &'a Value, id: &str) -> Result<&'a Value> {
    let mut devices = bus["devices"].as_array().into_iter().flatten();
    devices.find(|device| device["qdev_id"] == id).with_context(|| format!("no device {id} in {bus:#}"))
}
