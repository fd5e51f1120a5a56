//! The appliance's NVMe over Fabrics target against stock Linux. Boots are slow, so each runs several scripts.

use std::path::Path;

use anyhow::{Result, ensure};
use bareib::witness::CHECKS;
use bareib::{CardKind, Configuration, Session, SubnetManager};
use bareib_tests::{MALFORMED, Plan, Rig, dissect, expect_no_packet};
use tempfile::NamedTempFile;

const COMMANDS: &str = include_str!("commands.sh");
const FILESYSTEM: &str = include_str!("filesystem.sh");
const MULTIPATH: &str = include_str!("multipath.sh");
const TRANSFERS: &str = include_str!("transfers.sh");
const EVERYTHING: &[&str] = &[COMMANDS, TRANSFERS, MULTIPATH, FILESYSTEM];

/// One boot. Linux always has a ConnectX-3, since `nvme-rdma` needs fast registration.
#[derive(Clone, Copy)]
struct Run {
    card: CardKind,
    manager: SubnetManager,
    /// Whether the target has a shared receive queue.
    shared: bool,
    scripts: &'static [&'static str],
    /// Whether the scripts take their time over sizes. If not, tshark reads every packet afterwards.
    thorough: bool,
}

pub fn add(plan: &mut Plan) {
    let mut add = |name: &str, long: bool, run: Run| {
        let manager = format!("{:?}", run.manager).to_lowercase();
        let needs = plan.scenario(format!("nvmeof::{}::{manager}::{name}", run.card), move |rig| run.check(rig));
        needs.seconds(900).machines(2);
        if long {
            needs.long();
        }
    };
    let run = |card, manager, shared, scripts| Run { card, manager, shared, scripts, thorough: false };
    let (connectx, arbel) = (CardKind::ConnectX3, CardKind::Arbel);
    add(
        "commands_data_and_a_reboot",
        false,
        run(connectx, SubnetManager::Opensm, true, &[COMMANDS, TRANSFERS, FILESYSTEM]),
    );
    add("data_and_a_pulled_cable", false, run(arbel, SubnetManager::Builtin, false, &[TRANSFERS, MULTIPATH]));
    for card in [connectx, arbel] {
        for (manager, shared) in [(SubnetManager::Opensm, card == arbel), (SubnetManager::Builtin, card != arbel)] {
            add("everything", true, run(card, manager, shared, EVERYTHING));
        }
    }
    add(
        "full_queues_of_every_size",
        true,
        Run { thorough: true, ..run(connectx, SubnetManager::Builtin, true, &[TRANSFERS]) },
    );
}

impl Run {
    fn check(self, rig: &Rig) -> Result<()> {
        let configuration = format!("shared_receive_queue = {}\n{}", self.shared, include_str!("appliance.toml"));
        let settings = format!("set -e\nthorough={}\n", self.thorough);
        let opening = [&settings, CHECKS, include_str!("../srp/common.sh"), include_str!("connect.sh")];
        let pcap = NamedTempFile::new()?;
        let mut session = Session {
            script: Some([&opening, self.scripts].concat().concat().into()),
            subnet_manager: self.manager,
            pcap: (!self.thorough).then(|| pcap.path().into()),
            ..Session::appliance(Configuration::parse(configuration.as_bytes())?, self.card)?
        };
        session.peer.card = CardKind::ConnectX3;
        let report = rig.session(session)?;
        report.expect_success(&["nvme nvme"])?;
        let mut calm = report.console.iter().take_while(|line| !line.ends_with("faults begin"));
        let failed = calm.find(|line| line.contains("I/O error"));
        ensure!(failed.is_none(), "a request failed: {failed:?}");
        if self.thorough { Ok(()) } else { self.check_capture(pcap.path()) }
    }

    fn check_capture(self, pcap: &Path) -> Result<()> {
        expect_no_packet(pcap, MALFORMED)?;
        let decoded = dissect(pcap, "nvme-rdma || nvme")?;
        for text in ["NVMeOF Connect", "Property Get", "Identify", "Get Log Page", "NVMe Read", "NVMe Write", "CQE"] {
            ensure!(
                decoded.iter().any(|line| line.contains(text)),
                "tshark found no {text} in:\n{}",
                decoded.join("\n")
            );
        }
        let invalidates = decoded.iter().any(|line| line.contains("Invalidate"));
        ensure!(invalidates == (self.card == CardKind::ConnectX3), "sends with invalidate: {invalidates}");
        Ok(())
    }
}
