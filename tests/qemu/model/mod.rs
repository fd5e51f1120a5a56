//! Stock Linux, OpenSM and Wireshark against the card model, and what Linux so witnesses of our drivers.

use anyhow::{Result, ensure};
use bareib::witness::{self, Recorder, Report};
use bareib::{CardKind, Node, Session};
use bareib_setup::debian::Suite;
use bareib_tests::{MALFORMED, Plan, Rig, dissect, expect_no_header, linux_cards};

pub fn add(plan: &mut Plan) {
    for card in linux_cards() {
        let name = |test| format!("model::{card}::{test}");
        let tools = plan.scenario(name("the_stock_tools_work"), move |rig| stock_tools(rig, card));
        tools.seconds(900).machines(2);
        if card != CardKind::default() {
            tools.long();
        }
        plan.scenario(name("linux_uses_all_that_bareib_does"), move |rig| every_feature(rig, card))
            .qemu(Suite::TrixieBackports)
            .seconds(900)
            .machines(2);
    }
}

/// Each card's name, firmware version, most work requests and link speed.
const CARDS: [(&str, &str, u32, &str); 8] = [
    ("tavor", "3.5.0", 65535, "SDR"),
    ("arbel-compat", "4.8.200", 65535, "DDR"),
    ("arbel", "5.3.0", 16384, "DDR"),
    ("sinai", "1.2.0", 16384, "DDR"),
    ("connectx", "2.6.818", 16351, "QDR"),
    ("connectx2", "2.9.1000", 16351, "QDR"),
    ("connectx3", "2.30.8000", 16351, "QDR"),
    ("connectx3-pro", "2.42.5000", 16351, "QDR"),
];

/// What the scripts expect of a card, as shell variables.
fn facts(card: CardKind) -> String {
    let (_, firmware, requests, speed) = CARDS.iter().find(|row| row.0 == card.name()).expect("every card has a row");
    format!("firmware={firmware} requests={requests} speed={speed} ports={}\n", card.ports())
}

/// The base transport header's opcodes that the stock tools must put on the wire.
const TOOL_OPCODES: [u8; 16] =
    [0x00, 0x01, 0x02, 0x04, 0x06, 0x07, 0x08, 0x0c, 0x0d, 0x0e, 0x0f, 0x11, 0x12, 0x14, 0x22, 0x64];
/// Those with immediate data, and compare-and-swap.
const FEATURE_OPCODES: [u8; 5] = [0x03, 0x09, 0x13, 0x23, 0x29];
const SEND_INVALIDATE: u8 = 0x17;

fn stock_tools(rig: &Rig, card: CardKind) -> Result<()> {
    let node = Node { card, ..Node::default() };
    let session = Session { target: node.clone(), peer: node, ..Session::default() };
    run_and_dissect(rig, session, &[&facts(card), witness::CHECKS, include_str!("tools.sh")].concat(), &TOOL_OPCODES)
}

fn every_feature(rig: &Rig, card: CardKind) -> Result<()> {
    let recorder = Recorder::default();
    // The packets of a card with one port go to itself, and only ConnectX has fast registration.
    let mut opcodes = if card.ports() > 1 { FEATURE_OPCODES.to_vec() } else { Vec::new() };
    opcodes.extend((!CardKind::MTHCA.contains(&card)).then_some(SEND_INVALIDATE));
    run_and_dissect(rig, witness::linux_session(card, &recorder), &witness::linux_script(card), &opcodes)?;

    let report = Report::new(card, &witness::exercise(card)?, &recorder.usage(card));
    ensure!(report.is_witnessed() && report.differences.iter().all(|found| found.reason.is_some()), "{report}");
    ensure!(report.unwitnessed.len() == usize::from(card == CardKind::Tavor), "the bridge is not listed: {report}");
    Ok(())
}

fn run_and_dissect(rig: &Rig, session: Session, script: &str, opcodes: &[u8]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let pcap = folder.path().join("fabric.pcap");
    rig.script(Session { pcap: Some(pcap.clone()), ..session }, script)?;

    expect_no_header(&pcap, MALFORMED)?;
    for opcode in opcodes {
        ensure!(
            !dissect(&pcap, &format!("infiniband.bth.opcode == {opcode}"))?.is_empty(),
            "no packet has opcode {opcode:#x}"
        );
    }
    Ok(())
}
