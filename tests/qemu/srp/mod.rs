//! The appliance's SRP target against stock Linux. Boots are slow, so each runs several scripts.

use anyhow::Result;
use bareib::{CardKind, Configuration, Session, SubnetManager, witness};
use bareib_tests::{MALFORMED, Plan, Rig, expect_no_header, linux_cards};
use tempfile::NamedTempFile;

/// Room to fetch Linux, and for fifty reboots on busy cores.
const SECONDS: u64 = 1800;

const COMMANDS: &str = include_str!("commands.sh");
const DAEMON: &str = include_str!("daemon.sh");
const FILESYSTEM: &str = include_str!("filesystem.sh");
const KILLS: &str = include_str!("kills.sh");
const LARGE: &str = include_str!("large.sh");
const LOGINS: &str = include_str!("logins.sh");
const MULTIPATH: &str = include_str!("multipath.sh");
const TRANSFERS: &str = include_str!("transfers.sh");

/// One boot.
#[derive(Clone, Copy)]
struct Run {
    card: CardKind,
    /// Whether the target has a shared receive queue.
    shared: bool,
    manager: SubnetManager,
    scripts: &'static [&'static str],
    /// Whether the scripts take their time over sizes and counts.
    thorough: bool,
    /// Whether tshark reads every packet afterwards.
    captured: bool,
}

pub fn add(plan: &mut Plan) {
    for card in linux_cards() {
        let mut add = |name: &str, long: bool, run: Run| {
            let needs = plan.scenario(format!("srp::{card}::{name}"), move |rig| run.check(rig));
            needs.seconds(SECONDS).machines(2);
            if long {
                needs.long();
            }
        };
        // The usual run spreads what does not depend on the card over the cards.
        let (shared, manager, scripts): (_, _, &[_]) = match card {
            CardKind::Tavor => (false, SubnetManager::Builtin, &[TRANSFERS, LOGINS, LARGE, FILESYSTEM, KILLS]),
            CardKind::Arbel => (true, SubnetManager::Builtin, &[TRANSFERS, LARGE, MULTIPATH, FILESYSTEM]),
            _ if card.ports() == 1 => (true, SubnetManager::Opensm, &[TRANSFERS, LARGE, FILESYSTEM]),
            _ => (true, SubnetManager::Opensm, &[TRANSFERS, DAEMON, COMMANDS, LARGE, FILESYSTEM]),
        };
        let usual = Run { card, shared, manager, scripts, thorough: false, captured: card == CardKind::default() };
        add("linux_finds_fills_and_trusts_the_disks", false, usual);

        let other = if manager == SubnetManager::Opensm { SubnetManager::Builtin } else { SubnetManager::Opensm };
        let scripts: &[_] =
            if card.ports() == 1 { &[TRANSFERS, KILLS] } else { &[DAEMON, LOGINS, COMMANDS, MULTIPATH, KILLS] };
        let opposite = Run { shared: !shared, manager: other, scripts, captured: true, ..usual };
        add("every_login_and_command_with_the_other_queues_and_manager", true, opposite);
        let thorough = Run { thorough: true, captured: false, ..opposite };
        add("full_queues_of_every_size", true, Run { scripts: &[TRANSFERS, LARGE, FILESYSTEM], ..thorough });
        add("fifty_kills", true, Run { shared, manager: SubnetManager::Builtin, scripts: &[KILLS], ..thorough });
    }
}

impl Run {
    fn check(self, rig: &Rig) -> Result<()> {
        let Self { card, shared, thorough, .. } = self;
        let configuration = format!("shared_receive_queue = {shared}\n{}", include_str!("appliance.toml"));
        let settings = format!("set -e\nshared={shared} thorough={thorough} kills={}\n", if thorough { 50 } else { 2 });
        let opening = [&settings, witness::CHECKS, include_str!("common.sh"), include_str!("discovery.sh")];
        let pcap = NamedTempFile::new()?;
        let report = rig.session(Session {
            script: Some([&opening, self.scripts].concat().concat().into()),
            subnet_manager: self.manager,
            pcap: self.captured.then(|| pcap.path().into()),
            ..Session::appliance(Configuration::parse(configuration.as_bytes())?, card)?
        })?;
        report.expect_success(&["ib_srp: "])?;
        if self.captured { expect_no_header(pcap.path(), MALFORMED) } else { Ok(()) }
    }
}
