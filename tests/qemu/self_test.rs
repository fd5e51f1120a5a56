//! The self-test image: on each card, beside a disk, on a live fabric, and with faults to report.

use std::fs;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use bareib::{Board, Card, CardKind, Exit, Lab, Machine, MachineId, Wiring};
use bareib_emu::{CardId, CommandFault, Fabric, LoopbackFault, Verdict};
use bareib_mlx4_layout::{CommandStatus, Opcode};
use bareib_setup::debian::Suite;
use bareib_tests::{Plan, Rig};

/// What a screen in text mode shows.
const SCREEN: (usize, usize) = (79, 22);

fn machine(lab: &Lab, image: &str) -> Result<Machine> {
    let file = lab.store(image, bareib::images::find(image)?)?;
    Ok(Machine::new(image, file).memory_mib(64))
}

/// The lines from the report's first to its last.
struct Report(Vec<String>);

impl Report {
    fn of(rig: &Rig, lab: Lab, machine: MachineId, verdict: &str) -> Result<Self> {
        let transcript = rig.follow(lab, machine)?;
        transcript
            .expect(if verdict == "PASSED" { &Exit::Passed } else { &Exit::Failed }, &format!("==== {verdict}"))?;
        let report = Self(transcript.lines.into_iter().skip_while(|line| !line.starts_with("==== bareib")).collect());
        let cards = report.0.iter().filter(|line| line.starts_with("card ")).count();
        let fits = report.0.iter().all(|line| line.len() <= SCREEN.0) && report.0.len() <= SCREEN.1 * cards.max(1);
        ensure!(fits, "the report does not fit the screen:\n{}", report.0.join("\n"));
        Ok(report)
    }

    /// Checks for `texts`, wherever lines are broken and however cells are padded.
    fn has(&self, texts: &[&str]) -> Result<()> {
        let words = self.0.iter().flat_map(|line| line.split_whitespace()).collect::<Vec<_>>().join(" ");
        let lacking = texts.iter().find(|text| !words.contains(*text));
        ensure!(lacking.is_none(), "the report lacks {lacking:?}:\n{}", self.0.join("\n"));
        Ok(())
    }
}

/// Tests a card that has no cable, and whose links stay down. `plant` comes before the card's first reset ends.
fn with_fault(rig: &Rig, verdict: &str, plant: impl FnOnce(&mut Fabric, CardId)) -> Result<Report> {
    let mut lab = rig.lab()?;
    let id = lab.boot(machine(&lab, "self-test")?.card(CardKind::default()).append("link_seconds=0 no_pin"))?;
    lab.fabric().with(|fabric| plant(fabric, lab.cards(id)[0]));
    Report::of(rig, lab, id, verdict)
}

fn passes_with_no_cable(rig: &Rig, kind: CardKind) -> Result<()> {
    let mut lab = rig.lab()?;
    let id = lab.boot(machine(&lab, "self-test")?.card(kind).append("link_seconds=1"))?;
    let report = Report::of(rig, lab, id, "PASSED")?;
    let is_mthca = matches!(kind, CardKind::Tavor | CardKind::ArbelCompat | CardKind::Arbel | CardKind::Sinai);
    let verbs = if is_mthca { 15 } else { 16 };
    let ports = (1..=kind.ports()).map(|port| format!("port {port} DOWN, POLLING; verbs ok: {verbs} down, 0 active"));
    ports.into_iter().try_for_each(|port| report.has(&[&port]))?;
    report.has(&[
        &format!("GUID {}", Lab::guid(0, 0)),
        "board BAREIB_EMULATED,",
        " 1024K 2: ",
        "ok QP0, QP1, links",
    ])?;
    report.has(&["ok polled bring-up ok commands by event ok pin interrupts ok MSI-X interrupts"])?;
    report.has(&[if is_mthca { "not run fast registration (port 1, down): the card lacks" } else { "ok fast reg" }])
}

/// The appliance manages the subnet. Only answers to it, and traps, may leave the card under test.
fn sends_nothing_to_a_live_fabric(rig: &Rig) -> Result<()> {
    let mut lab = rig.lab()?;
    lab.boot(machine(&lab, "target")?.card(CardKind::Sinai).append("sm=builtin"))?;
    let id = lab.boot(machine(&lab, "self-test")?.card(CardKind::default()).append("link_seconds=600 no_pin"))?;
    let (card, sent) = (lab.cards(id)[0], Arc::new(Mutex::new(Vec::new())));
    let seen = sent.clone();
    lab.fabric().with(|fabric| {
        fabric.set_filter(move |from, packet| {
            seen.lock().unwrap().extend([card.port(1), card.port(2)].contains(&from).then(|| packet.mad()));
            Verdict::Pass
        })
    });
    lab.wire(Wiring::Switch, 2)?;
    let report = Report::of(rig, lab, id, "PASSED")?;
    report.has(&["port 1 ACTIVE, 40 Gb/s", "; verbs ok: 16 down, 15 active port 2 ACTIVE", "15 active events"])?;
    let sent = sent.lock().unwrap();
    let other = sent.iter().find(|mad| !mad.is_some_and(|mad| mad.method().is_response()));
    ensure!(!sent.is_empty() && other.is_none(), "of {} packets, one is no answer: {other:?}", sent.len());
    Ok(())
}

/// This board has no BIOS, which would start the disk itself.
fn leaves_a_disk_alone(rig: &Rig) -> Result<()> {
    let (mut lab, folder) = (rig.lab()?, tempfile::tempdir()?);
    let [disk, trace] = ["disk", "trace"].map(|name| folder.path().join(name));
    let contents = vec![0xee; 1 << 20];
    fs::write(&disk, &contents)?;
    let drive = format!("id=disk,if=none,format=raw,file={}", disk.display().to_string().replace(',', ",,"));
    let machine = (machine(&lab, "self-test")?.board(Board::Microvm).memory_mib(128))
        .qemu_args(["-drive", &drive, "-device", "nvme,serial=disk,drive=disk"])
        .qemu_args(["-d", "trace:pci_nvme_mmio_*,trace:pci_cfg_read", "-D", &trace.to_string_lossy()])
        .card(CardKind::Sinai)
        .card(Card { device_id: Some(0x1017), ..Card::default() })
        .card(CardKind::ConnectX2);
    let id = lab.boot(machine.append("link_seconds=0"))?;
    let report = Report::of(rig, lab, id, "PASSED")?;
    report.has(&["chip InfiniHost III Lx,", "chip ConnectX-2,", "[15b3:1017] ==== PASSED"])?;
    report.has(&["not run pin interrupts: the interrupt pin cannot be routed"])?;
    let trace = fs::read_to_string(trace)?;
    ensure!(trace.contains("pci_cfg_read nvme"), "the disk was never seen");
    ensure!(!trace.contains("pci_nvme_mmio") && fs::read(disk)? == contents, "the disk has been touched");
    Ok(())
}

pub fn add(plan: &mut Plan) {
    for &kind in CardKind::ALL {
        // Only vfio-user carries the pin.
        let name = format!("self_test::{kind}_passes_with_no_cable");
        plan.scenario(name, move |rig| passes_with_no_cable(rig, kind)).qemu(Suite::TrixieBackports).seconds(120);
    }
    plan.scenario("self_test::sends_nothing_to_a_live_fabric", sends_nothing_to_a_live_fabric).machines(2).seconds(120);
    plan.scenario("self_test::tests_each_card_and_leaves_a_disk_alone", leaves_a_disk_alone).seconds(120);
    plan.scenario("self_test::no_card_is_a_failure", |rig| {
        let mut lab = rig.lab()?;
        let id = lab.boot(machine(&lab, "self-test")?)?;
        Report::of(rig, lab, id, "FAILED: no supported InfiniBand card was found").map(drop)
    });
    plan.scenario("self_test::failed_commands_are_named_and_the_rest_goes_on", |rig| {
        let report = with_fault(rig, "FAILED", |fabric, card| {
            for opcode in [Opcode::INIT_HCA, Opcode::SW2HW_SRQ, Opcode::HW2SW_CQ] {
                fabric.fail_command(card, opcode, CommandFault::Fail(CommandStatus::BAD_PARAMETER));
            }
        })?;
        report.has(&[
            "FAILED polled bring-up: firmware command INIT_HCA failed: bad parameter (status 0x03)",
            "FAILED RC send (port 1, down): the card has been stopped: firmware command HW2SW_CQ",
            "FAILED SRQ, its limit",
            "verbs ok: 14 down, 0 active port 2 DOWN, POLLING; verbs ok: 16 down",
            "(the other causes are in the lines before this report)",
        ])
    });
    plan.scenario("self_test::wrong_bytes_are_found", |rig| {
        let report = with_fault(rig, "FAILED", |fabric, card| fabric.spoil_loopback(card, LoopbackFault::Corrupts))?;
        let verbs = "RC send,RC immediate,RC inline,RDMA write,write,RDMA read,UC send,UC write,UD send,multicast,SRQ";
        verbs.split(',').try_for_each(|verb| report.has(&[&format!("FAILED {verb}")]))?;
        report.has(&[
            "FAILED fast reg",
            "FAILED RC send (port 1, down): byte 5114 of the memory is 0xa0, and should be 0x5f",
        ])
    });
    plan.scenario("self_test::a_card_that_loops_nothing_back_is_not_passed", |rig| {
        with_fault(rig, "INCOMPLETE", |fabric, card| fabric.spoil_loopback(card, LoopbackFault::NeedsLink))?
            .has(&["not run RC send (port 1, down): the port is down, and its first message did not loop back"])
    });
    // Each of these waits out a deadline.
    plan.scenario("self_test::a_hung_command_is_named", |rig| {
        with_fault(rig, "FAILED", |fabric, card| fabric.fail_command(card, Opcode::RUN_FW, CommandFault::Hang))?
            .has(&["FAILED polled bring-up: firmware command RUN_FW did not finish in time", "verbs ok: 16 down"])
    })
    .long();
    // The proxy of this QEMU carries no pin.
    plan.scenario("self_test::a_lost_interrupt_is_named", |rig| {
        let mut lab = rig.lab()?;
        let id = lab.boot(machine(&lab, "self-test")?.card(CardKind::Sinai).append("link_seconds=0"))?;
        Report::of(rig, lab, id, "FAILED")?
            .has(&["FAILED pin interrupts: the card's test event never came by the interrupt pin", "ok MSI-X"])
    })
    .qemu(Suite::Bookworm)
    .long();
}
