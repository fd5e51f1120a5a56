//! The appliance's IPoIB, subnet manager and administrator against stock Linux, OpenSM and Wireshark.

use anyhow::{Result, ensure};
use bareib::witness::CHECKS;
use bareib::{CardKind, Configuration, Session, SubnetManager, Wiring};
use bareib_tests::{Plan, Rig, dissect, expect_no_packet};
use tempfile::NamedTempFile;

/// Room to fetch Linux.
const SECONDS: u64 = 600;

const ARP_REPLY: &str = "arp.opcode == 2 && arp.src.proto_ipv4 == 192.0.2.1";
const LONG_ECHO: &str = "icmp.type == 0 && icmp.checksum.status == 1 && ip.fragment.count > 1";
const REPORT_CONFIRMED: &str = "infiniband.mad.method == 0x86";

pub fn add(plan: &mut Plan) {
    let mut add = |name: &str, is_long, body: fn(&Rig) -> Result<()>| {
        let needs = plan.scenario(format!("subnet::{name}"), body).seconds(SECONDS).machines(2);
        if is_long {
            needs.long();
        }
    };
    add("linux_is_served_by_the_built_in_manager_and_by_opensm_in_turn", false, |rig| {
        run(rig, built_in()?, include_str!("discovery.sh"), &[REPORT_CONFIRMED])
    });
    add("stock_tools_read_each_kind_of_record", true, |rig| run(rig, built_in()?, include_str!("records.sh"), &[]));
    // The new administrator knows no members, so Linux must be made to join again.
    // With no key, OpenSM waits to be handed the subnet.
    add("it_restarts_with_the_same_lids_and_hands_over", true, |rig| {
        run(rig, built_in()?, "lab reboot target\nreachable\nmaster_is $target_lid\nopensm_comes_and_goes 0\n", &[])
    });
    add("each_of_two_cables_is_a_subnet", true, |rig| {
        let mut session = Session { wiring: Wiring::Direct, ..built_in()? };
        session.target.card = CardKind::Arbel;
        run(rig, session, "lab pull target cable\nlab plug target cable\nreachable\n", &[])
    });
}

fn built_in() -> Result<Session> {
    let appliance = Session::appliance(Configuration::of_lab(), CardKind::default())?;
    Ok(Session { subnet_manager: SubnetManager::Builtin, ..appliance })
}

/// Runs `script` after the common start. The capture must be well formed, and have a packet for each of `filters`.
fn run(rig: &Rig, session: Session, script: &str, filters: &[&str]) -> Result<()> {
    let pcap = NamedTempFile::new()?;
    let script = [CHECKS, include_str!("start.sh"), script].concat();
    rig.script(Session { pcap: Some(pcap.path().into()), ..session }, &script)?;
    expect_no_packet(pcap.path(), "_ws.malformed || ((arp || icmp) && _ws.expert.severity >= error)")?;
    for filter in [ARP_REPLY, LONG_ECHO].iter().chain(filters) {
        ensure!(!dissect(pcap.path(), filter)?.is_empty(), "no packet has {filter}");
    }
    Ok(())
}
