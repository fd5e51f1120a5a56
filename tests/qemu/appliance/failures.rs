//! What the appliance does by itself when a card fails, or it does.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bareib::{CardKind, Cause, Configuration, Event, Exit, Lab, Machine, MachineId, Wiring, equip, images};
use bareib_emu::Verdict;
use bareib_setup::debian::Suite;
use bareib_tests::{Plan, Rig};

use super::operator::{Operator, STARTED, machine};
use super::{ONE_LUN, card, refuse_to_start};

const ON_NVME: &str = "
    disk = { name = 'disk', serial = 'A', lab_size = '16MiB' }
    lun = { name = 'all', disk = 'disk' }
    access = { name = 'all', anyone = true, luns = 'all' }
";

/// Has the initiator write without end.
const LOAD: &str = "run srp write 65536 16 1 100000000\n";

const PCI_COMMAND: u16 = 4;
const BUS_MASTER: u32 = 1 << 2;
/// That word of the first device on q35, where the lab puts the NVMe controller.
const DISK_COMMAND: &str = "xp /1wx 0xb0008004";

pub fn add(plan: &mut Plan) {
    for (name, way) in [("ecam", ""), ("ports", "pci=ports")] {
        let name = format!("appliance::a_panic_under_load_stops_all_dma_through_{name}_and_halts");
        plan.scenario(name, move |rig| halts(rig, way)).machines(2).seconds(180).qemu(Suite::Bookworm);
    }
    plan.scenario("appliance::a_panic_under_load_reboots_and_serves_again", reboots).machines(2).seconds(180);
    plan.scenario("appliance::a_card_that_fails_to_start_or_to_reopen_is_tried_again", retries).seconds(120);
    plan.scenario("appliance::losing_the_last_card_shuts_the_disks_down_and_reboots", last_card).seconds(120);
    for kind in [CardKind::ConnectX3, CardKind::Arbel] {
        plan.scenario(format!("appliance::{kind}::an_event_queue_of_zeros_holds_up_no_reset"), move |rig| {
            zeros(rig, kind)
        });
    }
}

/// The appliance on an NVMe disk, and the benchmark's initiator, which is writing to it.
fn under_load(rig: &Rig, policy: &str, build: impl FnOnce(Machine) -> Machine) -> Result<(Operator, MachineId)> {
    let configuration = Configuration::parse(format!("{policy}{ON_NVME}").as_bytes())?;
    let target = |lab: &Lab| equip(build(machine(lab)?.card(CardKind::default())), &configuration, lab);
    let mut operator = Operator::boot_unwired(rig, target)?;
    operator.hear("serving on card")?;
    let image = operator.lab.store("initiator", images::find("bench")?)?;
    let initiator = operator.lab.boot(Machine::new("initiator", image).card(CardKind::default()))?;
    operator.lab.wire(Wiring::Switch, 1)?;
    log_in(rig, &mut operator.lab, initiator)?;
    operator.lab.send(initiator, LOAD);
    while operator.counter("writes")? < 32 {}
    Ok((operator, initiator))
}

fn log_in(rig: &Rig, lab: &mut Lab, initiator: MachineId) -> Result<()> {
    await_prompt(rig, lab, initiator)?;
    order(rig, lab, initiator, &format!("connect {} srp 1", Lab::guid(0, 0).0))
}

fn order(rig: &Rig, lab: &mut Lab, initiator: MachineId, command: &str) -> Result<()> {
    lab.send(initiator, &format!("{command}\n"));
    await_prompt(rig, lab, initiator)
}

fn await_prompt(rig: &Rig, lab: &mut Lab, initiator: MachineId) -> Result<()> {
    loop {
        match lab.next_event(rig.deadline)? {
            Event::Line(machine, line) if machine == initiator && line == "ok" => return Ok(()),
            Event::Line(..) | Event::Exit(_, Exit::Stopped) => {}
            Event::Exit(machine, exit) => bail!(lab.ended(machine, exit)),
        }
    }
}

/// Whether the card and the NVMe controller may reach memory.
fn bus_masters(Operator { lab, machine, .. }: &mut Operator) -> Result<[bool; 2]> {
    let card = lab.cards(*machine)[0];
    let of_card = lab.fabric().with(|fabric| fabric.read_config(card, PCI_COMMAND, 2));
    // QEMU refuses to read configuration space while a CPU is doing so.
    let monitor = lab.monitor(*machine);
    monitor.command("stop")?;
    let shown = monitor.ask(DISK_COMMAND)?;
    monitor.command("cont")?;
    let of_disk = u32::from_str_radix(shown.trim().rsplit("0x").next().unwrap_or_default(), 16).context(shown)?;
    Ok([of_card, of_disk].map(|command| command & BUS_MASTER != 0))
}

fn halts(rig: &Rig, way: &str) -> Result<()> {
    // A machine that seems real is not ended through QEMU's exit port.
    let real = |machine: Machine| machine.cpus(2).append(way).qemu_args(["-cpu", "max,-hypervisor"]);
    let (mut operator, initiator) = under_load(rig, "on_panic = 'halt'\nreboot_delay = 0", real)?;
    ensure!(bus_masters(&mut operator)? == [true; 2]);

    operator.lab.send(operator.machine, "panic\n");
    operator.hear("panicked at boot/images/target/console/change.rs:")?;
    ensure!(bus_masters(&mut operator)? == [false; 2], "the report came before DMA had stopped");
    let (fabric, card) = (operator.lab.fabric().clone(), operator.lab.cards(operator.machine)[0]);
    let transfers = || fabric.with(|fabric| fabric.activity(card).transfers);
    let (before, offered) = (transfers(), Arc::new(AtomicUsize::new(0)));
    let count = offered.clone();
    fabric.with(|fabric| {
        fabric.set_filter(move |_, _| {
            count.fetch_add(1, Relaxed);
            Verdict::Pass
        })
    });
    operator.hear("the latest events:")?;
    operator.hear("s  serving on card")?;
    operator.hear("s  SRP initiator")?;

    // An initiator that starts anew sweeps the subnet, whatever the last one had in flight.
    operator.lab.reboot(initiator)?;
    while offered.load(Relaxed) < 10 {
        ensure!(Instant::now() < rig.deadline, "only {offered:?} packets were sent");
        match operator.lab.next_event(Instant::now() + Duration::from_millis(200)) {
            Ok(Event::Exit(machine, exit)) if machine == operator.machine => bail!("the target {exit}"),
            Ok(Event::Line(machine, line)) if machine == operator.machine => ensure!(line.starts_with("  "), "{line}"),
            Err(failure) if failure.cause != Cause::TimedOut => bail!(failure),
            _ => {}
        }
    }
    ensure!(before > 0 && transfers() == before, "the card reached memory {} more times", transfers() - before);
    ensure!(bus_masters(&mut operator)? == [false; 2]);
    operator.lab.finish()
}

fn reboots(rig: &Rig) -> Result<()> {
    // QEMU resets this machine in place, as a real one is reset.
    let resettable = |machine: Machine| machine.qemu_args(["-action", "reboot=reset"]);
    let (mut operator, initiator) = under_load(rig, "reboot_delay = 1", resettable)?;
    operator.lab.send(operator.machine, "panic\n");
    operator.hear("the latest events:")?;
    operator.lab.stop(initiator);
    ["rebooting in 1 s", "resetting by"].iter().try_for_each(|text| operator.hear(text))?;
    operator.hear("INFO serving on card")?;
    operator.lab.reboot(initiator)?;
    log_in(rig, &mut operator.lab, initiator)?;
    order(rig, &mut operator.lab, initiator, "fill srp")?;
    order(rig, &mut operator.lab, initiator, "verify srp")?;
    operator.lab.finish()
}

fn retries(rig: &Rig) -> Result<()> {
    let mut operator = Operator::boot(rig, ONE_LUN, |machine| machine.card(card(0x10)))?;
    let card = operator.lab.cards(operator.machine)[0];
    refuse_to_start(&operator, card, 2);
    let start = ["reset in 500 ms: firmware command INIT_HCA", "reset in 1000 ms", "serving on card"];
    start.iter().try_for_each(|text| operator.hear(text))?;
    let resources = |operator: &mut Operator| {
        let counters = operator.ask("counters")?;
        counters.find("connections").map(|start| counters[start..].to_owned()).context("no resources are shown")
    };
    let before = resources(&mut operator)?;

    refuse_to_start(&operator, card, 1);
    operator.lab.fabric().with(|fabric| fabric.fail_card(card));
    let again =
        ["no longer serving", "ms: the card has been stopped", "ms: firmware command INIT_HCA", "INFO serving on"];
    again.iter().try_for_each(|text| operator.hear(text))?;
    let events = operator.ask("events")?;
    let mut rest = events.as_str();
    for text in
        ["was added", "s  serving", "has failed: its firmware", "no longer", "was removed", "was added", "s  serving"]
    {
        (_, rest) = rest.split_once(text).with_context(|| format!("{text:?} is not in its place in:\n{events}"))?;
    }
    ensure!(operator.counter("card_failures")? == 4);
    let after = resources(&mut operator)?;
    ensure!(after == before, "it had\n{before}\nand has\n{after}");
    operator.shut_down(rig)
}

fn zeros(rig: &Rig, kind: CardKind) -> Result<()> {
    // The ring has 8,192 entries, and the model cannot lap it without a doorbell.
    const NEARLY_A_RING: usize = 8000;
    let mut operator = Operator::boot(rig, ONE_LUN, |machine| machine.card(kind))?;
    operator.hear("serving on card")?;
    let card = operator.lab.cards(operator.machine)[0];
    operator.lab.fabric().with(|fabric| {
        fabric.fail_card(card);
        (0..NEARLY_A_RING).for_each(|_| fabric.forge_entry(card, None, [0; _]));
    });
    ["no longer serving", "will be reset", "INFO serving on"].iter().try_for_each(|text| operator.hear(text))?;
    ensure!(operator.counter("card_failures")? == 1);
    operator.shut_down(rig)
}

fn last_card(rig: &Rig) -> Result<()> {
    let trace = tempfile::NamedTempFile::new()?;
    let watched = |machine: Machine| {
        machine.card(card(0x10)).qemu_args(["-trace", "pci_nvme_mmio_shutdown_set", "-D"]).qemu_args([trace.path()])
    };
    let mut operator = Operator::boot(rig, &format!("reboot_delay = 0{ON_NVME}"), watched)?;
    operator.hear(STARTED)?;
    let (card, shutdowns) = (operator.lab.cards(operator.machine)[0], || fs::read_to_string(trace.path()));
    ensure!(shutdowns()?.is_empty());
    refuse_to_start(&operator, card, 100);
    operator.lab.fabric().with(|fabric| fabric.fail_card(card));
    let transcript = rig.follow(operator.lab, operator.machine)?;
    for text in ["no card is left", "error: firmware command INIT_HCA failed", "s  card 0x0000000000000010 was removed"]
    {
        transcript.expect(&Exit::Reset, text)?;
    }
    ensure!(shutdowns()?.contains("shutdown"), "QEMU's controller was never told to shut down");
    Ok(())
}
