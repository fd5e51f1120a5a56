//! The unikernel against stock Linux, OpenSM and Wireshark. Boots are slow, so each makes many checks.

mod capture;

use std::net::Ipv6Addr;

use anyhow::{Result, ensure};
use bareib::{CardKind, Configuration, Lab, Node, Session, SubnetManager, System};
use bareib_tests::{MALFORMED, Plan, Report, Rig, expect_no_packet, linux_cards};
use tempfile::NamedTempFile;

/// Room to fetch Linux, and to make hundreds of connections on busy cores.
const SECONDS: u64 = 900;

/// The machines of a session, in the order that they boot.
const TARGET: usize = 0;
const PEER: usize = 1;

const PASSED: &str = "passed: 10 messages of 100 bytes each way";

pub fn add(plan: &mut Plan) {
    for card in linux_cards() {
        let name = format!("interop::{card}::linux_and_opensm_agree_in_both_directions");
        plan.scenario(name, move |rig| both_directions(rig, card)).seconds(SECONDS).machines(2);
    }
    let mut add = |name: &str, body: fn(&Rig) -> Result<()>| {
        plan.scenario(format!("interop::{name}"), body).seconds(SECONDS).machines(2);
    };
    add("two_families_in_one_machine_meet_linux", two_families);
    add("wireshark_decodes_every_cm_message", every_message);
    // It waits for the link check's time-out, and then for timewait.
    let name = "interop::linux_checks_the_target_under_the_built_in_manager";
    plan.scenario(name, built_in_manager).seconds(SECONDS).machines(2).long();
}

fn both_directions(rig: &Rig, card: CardKind) -> Result<()> {
    let pcap = NamedTempFile::new()?;
    let session = Session {
        await_target: true,
        pcap: Some(pcap.path().into()),
        ..against_linux(unikernel(rig, card, "meets_linux", PEER)?)
    };
    let report = run(rig, session, &[include_str!("target.sh"), include_str!("meet.sh")])?;
    expect_lines(&report, &[(PASSED, 203), ("ucmatose from", 204), ("udaddy failed", 0), ("passed Meeting", 8)])?;
    expect_no_packet(pcap.path(), MALFORMED)
}

fn two_families(rig: &Rig) -> Result<()> {
    let target = unikernel(rig, CardKind::Tavor, "two_cards_meet_linux", PEER)?;
    let target = Node { second_card: Some(CardKind::ConnectX3), ..target };
    let second = format!("second_gid={}\nsecond_guid={:#x}\n", gid(TARGET, 1), Lab::guid(TARGET, 1).0 + 1);
    let session = Session { await_target: true, ..against_linux(target) };
    let report = run(rig, session, &[&second, include_str!("two_cards.sh")])?;
    expect_lines(&report, &[("found InfiniHost", 1), ("found ConnectX-3", 1), ("passed Meeting", 16)])
}

fn every_message(rig: &Rig) -> Result<()> {
    let (pcap, card) = (NamedTempFile::new()?, CardKind::default());
    rig.session(Session {
        target: unikernel(rig, card, "every_message::answers", PEER)?,
        peer: unikernel(rig, card, "every_message::asks", TARGET)?,
        subnet_manager: SubnetManager::Builtin,
        await_target: true,
        pcap: Some(pcap.path().into()),
        ..Session::default()
    })?;
    expect_no_packet(pcap.path(), MALFORMED)?;
    capture::expect_every_message(pcap.path(), gid(PEER, 0), gid(TARGET, 0))
}

fn built_in_manager(rig: &Rig) -> Result<()> {
    let appliance = Session::appliance(Configuration::parse(b"link_check = true")?, CardKind::default())?;
    let session = Session { subnet_manager: SubnetManager::Builtin, ..appliance };
    let report = run(
        rig,
        session,
        &[
            include_str!("silent.sh"),
            include_str!("target.sh"),
            include_str!("oversize.sh"),
            include_str!("manager.sh"),
            "forgotten\n",
        ],
    )?;
    expect_lines(
        &report,
        &[
            (PASSED, 3),
            ("failed: a work request failed: the peer found the request invalid", 1),
            ("failed: the peer fell silent", 1),
            ("udaddy failed: a work request failed: the message does not fit", 1),
        ],
    )
}

/// A case of the test image, which talks to the machine `far`.
fn unikernel(rig: &Rig, card: CardKind, case: &str, far: usize) -> Result<Node> {
    let append = format!("case={case} peer={}", gid(far, 0));
    Ok(Node { system: System::File(rig.image("interop")?), card, append, ..Node::default() })
}

/// The GID of the first port of a machine's card.
fn gid(machine: usize, card: usize) -> Ipv6Addr {
    Ipv6Addr::from(0xfe80 << 112 | u128::from(Lab::guid(machine, card).0 + 1))
}

fn against_linux(target: Node) -> Session {
    Session { peer: Node { card: target.card, ..Node::default() }, target, ..Session::default() }
}

/// Runs the scripts as one, of which no command may fail.
fn run(rig: &Rig, session: Session, scripts: &[&str]) -> Result<Report> {
    let script = ["set -e\n", bareib::witness::CHECKS, &scripts.concat()].concat();
    let report = rig.session(Session { script: Some(script.into()), ..session })?;
    ensure!(report.status == 0 && report.complaints.is_empty(), "{report:#?}");
    Ok(report)
}

/// Checks how many lines of the consoles hold each text.
fn expect_lines(report: &Report, counts: &[(&str, usize)]) -> Result<()> {
    for &(text, count) in counts {
        let found = report.console.iter().filter(|line| line.contains(text)).count();
        ensure!(found == count, "{found} lines hold {text:?}, not {count}\n{}", report.console.join("\n"));
    }
    Ok(())
}
