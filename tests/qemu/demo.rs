//! `bareib demo`, on each QEMU and under Wireshark's eye.

use std::path::Path;

use anyhow::{Result, ensure};
use bareib::{CardKind, demo};
use bareib_setup::QemuVersion;
use bareib_setup::debian::Suite;
use bareib_tests::{Plan, Rig, dissect, expect_no_header};

const SECONDS: u64 = 300;

const QEMUS: [(Suite, QemuVersion); 3] = [
    (Suite::Bookworm, QemuVersion(7, 2)),
    (Suite::Trixie, QemuVersion(10, 0)),
    (Suite::TrixieBackports, QemuVersion(11, 1)),
];

const REQUESTS: [&str; 3] = ["lab: drop the next RTU", "lab: pull my cable", "lab: plug my cable"];

const MESSAGES: [&str; 7] = [
    "CM: ConnectRequest",
    "CM: ConnectReply",
    "CM: ReadyToUse",
    "CM: DisconnectRequest",
    "CM: DisconnectReply",
    "RDMA Write",
    "RDMA Read",
];

pub fn add(plan: &mut Plan) {
    for (suite, version) in QEMUS {
        let passes = move |rig: &Rig| {
            // The backports move on; the others stay at their version.
            ensure!(rig.qemu.version() >= version, "{} has QEMU {}", suite.name(), rig.qemu.version());
            run(rig, CardKind::default(), None)
        };
        plan.scenario(format!("demo::passes_on_qemu_{}_{}", version.0, version.1), passes)
            .seconds(SECONDS)
            .machines(2)
            .qemu(suite);
    }
    for &card in CardKind::ALL.iter().filter(|card| **card != CardKind::default()) {
        plan.scenario(format!("demo::passes_with_{card}"), move |rig| run(rig, card, None))
            .seconds(SECONDS)
            .machines(2);
    }
    plan.scenario("demo::wireshark_decodes_its_capture", capture).seconds(SECONDS).machines(2);
}

fn run(rig: &Rig, card: CardKind, pcap: Option<&Path>) -> Result<()> {
    let mut lines = Vec::new();
    demo(rig.qemu.clone(), card, pcap, |_, line| lines.push(line.to_owned()))?;
    ensure!(lines.iter().any(|line| line.ends_with("over SRP, read back and compared: equal")), "{lines:#?}");
    for request in REQUESTS {
        ensure!(lines.iter().any(|line| line == request), "no guest said {request:?}: {lines:#?}");
    }
    Ok(())
}

fn capture(rig: &Rig) -> Result<()> {
    let pcap = tempfile::NamedTempFile::new()?;
    run(rig, CardKind::default(), Some(pcap.path()))?;
    let packets = dissect(pcap.path(), "infiniband")?;
    for message in MESSAGES {
        ensure!(packets.iter().any(|packet| packet.contains(message)), "the capture has no {message}");
    }
    expect_no_header(pcap.path(), "!infiniband || _ws.malformed || _ws.expert.severity >= warning")
}
