//! Two Linux hosts with many CPUs on one appliance, over both protocols.

use anyhow::{Result, ensure};
use bareib::{CardKind, Configuration, Session};
use bareib_tests::{Plan, Rig};

const CPU_COUNT: u8 = 8;

pub fn add(plan: &mut Plan) {
    plan.scenario("two_hosts::each_has_its_own_lun_and_both_share_another", run_hosts).seconds(900).machines(3);
}

fn run_hosts(rig: &Rig) -> Result<()> {
    let configuration = Configuration::parse(include_bytes!("appliance.toml"))?;
    let mut session = Session { second_peer: true, ..Session::appliance(configuration, CardKind::ConnectX3)? };
    session.peer.cpus = Some(CPU_COUNT);
    session.linux.files.push(concat!(env!("CARGO_MANIFEST_DIR"), "/qemu/two_hosts/host.sh").into());
    let output = rig.script(session, &format!("cpu_count={CPU_COUNT}\n{}", include_str!("scenario.sh")))?;
    ensure!(output.matches("LUN matches").count() == 6, "expected 6 verified LUNs in:\n{output}");
    Ok(())
}
