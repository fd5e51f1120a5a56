//! The stack on a card in QEMU, and the one line that each kind of trouble puts on the console.

use anyhow::{Result, bail, ensure};
use bareib::{Card, CardKind, Event, Lab, Machine, MachineId, Wiring};
use bareib_emu::CommandFault;
use bareib_mlx4_layout::{CommandStatus, Opcode};
use bareib_setup::debian::Suite;
use bareib_tests::{Plan, Rig};

/// Boots the target image on a machine that `equip` completes.
fn boot(rig: &Rig, equip: impl FnOnce(Machine) -> Machine) -> Result<(Lab, MachineId)> {
    boot_image(rig, "target", equip)
}

fn boot_image(rig: &Rig, name: &str, equip: impl FnOnce(Machine) -> Machine) -> Result<(Lab, MachineId)> {
    let mut lab = rig.lab()?;
    let image = lab.store(name, bareib::images::find(name)?)?;
    let machine = lab.boot(equip(Machine::new(name, image).memory_mib(64)))?;
    Ok((lab, machine))
}

/// Checks that the machine fails with a console of one line, which starts with `line`.
fn expect_one_line(rig: &Rig, (lab, machine): (Lab, MachineId), line: &str) -> Result<()> {
    let transcript = rig.follow(lab, machine)?;
    transcript.expect_failure(line)?;
    ensure!(matches!(&transcript.lines[..], [only] if only.starts_with(line)), "{:#?}", transcript.lines);
    Ok(())
}

pub fn add(plan: &mut Plan) {
    for &kind in CardKind::ALL {
        plan.suite(format!("card::{kind}"), "card", move |lab, machine| {
            let machine = lab.boot(machine.card(kind))?;
            lab.wire(Wiring::Switch, 1).map(|()| machine)
        });
    }
    // Only vfio-user carries the pin.
    for (name, kinds) in
        [("mem_free_and_connectx", [CardKind::Arbel, CardKind::ConnectX3]), ("tavor_mode", [CardKind::Tavor; 2])]
    {
        plan.scenario(format!("card::{name}_cards_interrupt_by_their_pins"), move |rig| {
            rig.pass("card", "events_come_without_msix", |lab, machine| {
                lab.boot(machine.append("pin=1").card(kinds[0]).card(kinds[1]))
            })
            .map(drop)
        })
        .qemu(Suite::TrixieBackports);
    }
    for kind in [CardKind::ArbelCompat, CardKind::ConnectX3] {
        plan.scenario(format!("card::f16_{kind}_works_with_bars_above_4_gib"), move |rig| {
            rig.pass("card", "handlers_run_in_interrupts_and_nothing_allocates_there", |lab, machine| {
                // With no room below for this device, the BIOS moves every 64-bit BAR up.
                let crowded = machine
                    .qemu_args(["-object", "memory-backend-ram,id=shared,size=4G,reserve=off"])
                    .qemu_args(["-device", "ivshmem-plain,memdev=shared"]);
                let machine = lab.boot(crowded.append("high=1").card(kind))?;
                lab.wire(Wiring::Switch, 1).map(|()| machine)
            })
            .map(drop)
        })
        .qemu(Suite::TrixieBackports);
    }
    plan.scenario("card::none_is_one_line", |rig| {
        expect_one_line(rig, boot(rig, |machine| machine)?, "error: no InfiniBand card was found on the PCI bus")
    });
    plan.scenario("card::an_unsupported_one_is_one_line", |rig| {
        let booted = boot(rig, |machine| machine.card(Card { device_id: Some(0x1017), ..Card::default() }))?;
        expect_one_line(rig, booted, "error: PCI device 15b3:1017 is not a supported InfiniBand card")
    });
    plan.scenario("card::too_little_memory_is_one_line", |rig| {
        let booted = boot(rig, |machine| machine.card(CardKind::default()).memory_mib(28))?;
        expect_one_line(rig, booted, "error: out of DMA memory: no free block of ")
    });
    let faults = [
        ("failed", CommandFault::Fail(CommandStatus::BAD_PARAMETER), "failed: bad parameter (status 0x03)"),
        ("hung", CommandFault::Hang, "did not finish in time"),
    ];
    for (name, fault, text) in faults {
        plan.scenario(format!("card::a_{name}_command_is_one_line"), move |rig| {
            // The appliance would try again, which its own tests cover.
            let server = |machine: Machine| machine.append("role=server").card(CardKind::default());
            let (lab, machine) = boot_image(rig, "demo", server)?;
            lab.fabric().with(|fabric| fabric.fail_command(lab.cards(machine)[0], Opcode::INIT_HCA, fault));
            expect_one_line(rig, (lab, machine), &format!("error: firmware command INIT_HCA {text}"))
        });
    }
    plan.scenario("card::each_inactive_port_says_what_it_waits_for", |rig| {
        let (mut lab, _) = boot(rig, |machine| machine.card(CardKind::default()))?;
        lab.wire(Wiring::Switch, 1)?;
        let mut awaited =
            vec!["port 1 has a link, but no subnet manager has activated it", "port 2 has no link: check its cable"];
        while !awaited.is_empty() {
            match lab.next_event(rig.deadline)? {
                Event::Line(_, line) => awaited.retain(|text| !line.ends_with(text)),
                Event::Exit(machine, exit) => bail!(lab.ended(machine, exit)),
            }
        }
        lab.finish()
    });
}
