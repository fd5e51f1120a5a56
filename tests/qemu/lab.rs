//! The lab itself: each route to QEMU, its wiring, and how it judges its guests.

use anyhow::{Context, Result, ensure};
use bareib::{CardKind, Cause, Exit, Failure, Node, Session, SubnetManager, System, Wiring, images};
use bareib_setup::debian::Suite;
use bareib_tests::{Plan, Rig, dissect};

/// Room to fetch Linux, and to boot it twice on busy cores.
const SECONDS: u64 = 600;

/// Each boots two kernels to show what changes seldom. The witness's tests use vfio-user too.
const LONG: [&str; 2] = ["linux_talks_through_vfio_user", "direct_cables_make_two_subnets_and_can_be_pulled"];

/// `-e` sleeps on completion events, so this needs interrupts as well as DMA.
const PINGPONG: &str = r#"
    target ibv_rc_pingpong -c -e -n 50 -i "$port" &
    wait-for target listening 18515
    ibv_rc_pingpong -c -e -n 50 -i "$port" "$TARGET_IP"
    wait $!
"#;

pub fn add(plan: &mut Plan) {
    let mut add = |name: &str, suite: Option<Suite>, body: fn(&Rig) -> Result<()>| {
        let needs = plan.scenario(format!("lab::{name}"), body).seconds(SECONDS).machines(2);
        suite.map(|suite| needs.qemu(suite));
        if LONG.contains(&name) {
            needs.long();
        }
    };
    add("linux_talks_through_the_proxy_on_microvm", Some(Suite::Trixie), through_the_switch);
    add("linux_talks_through_vfio_user", Some(Suite::TrixieBackports), through_the_switch);
    add("direct_cables_make_two_subnets_and_can_be_pulled", None, direct_cables);
    add("a_kernel_warning_is_noticed_and_a_panic_fails", None, kernel_trouble);
    add("a_guest_image_decides_the_result", None, guest_image);
    add("the_target_image_joins_a_subnet_of_opensm", None, |rig| target_image(rig, SubnetManager::Opensm));
    add("the_target_image_manages_a_subnet_for_linux", None, |rig| target_image(rig, SubnetManager::Builtin));
    for suite in [Suite::Bookworm, Suite::Trixie, Suite::TrixieBackports] {
        plan.scenario(format!("lab::three_cards_fit_the_qemu_of_{}", suite.name()), three_cards).qemu(suite);
    }
}

fn through_the_switch(rig: &Rig) -> Result<()> {
    let pcap = tempfile::NamedTempFile::new()?;
    let session = Session { pcap: Some(pcap.path().into()), ..Session::default() };
    let addresses = r#"ibaddr -G "$TARGET_GUID" | grep "GID $TARGET_GID LID start $(printf %#x "$(target lid)") ""#;
    let output = rig.script(session, &format!("port=1\n{addresses}\nibswitches\n{PINGPONG}"))?;
    ensure!(output.contains("Switch") && output.matches("50 iters in").count() == 2, "{output}");
    ensure!(dissect(pcap.path(), "infiniband.aeth")?.len() >= 100, "the capture lacks the acknowledgements");
    Ok(())
}

fn direct_cables(rig: &Rig) -> Result<()> {
    let pull = "lab pull my cable\nwait-for target grep -q DOWN /sys/class/infiniband/mlx4_0/ports/1/state";
    let plug = "lab plug my cable\nwait-for target active 1";
    let session = Session { wiring: Wiring::Direct, ..Session::default() };
    let output = rig.script(session, &format!("port=2\nibswitches\n{pull}\n{PINGPONG}\n{plug}"))?;
    ensure!(!output.contains("Switch") && output.matches("50 iters in").count() == 2, "{output}");
    Ok(())
}

fn kernel_trouble(rig: &Rig) -> Result<()> {
    let running = |script: &str| Session { script: Some(script.into()), no_wait: true, ..Session::default() };
    // The driver refuses this value, with a warning.
    let report = rig.session(running("rmmod mlx4_ib mlx4_core; modprobe mlx4_core log_num_mac=99"))?;
    ensure!(report.complaints.iter().any(|line| line.contains("bad num_mac")), "{report:#?}");

    let failure = failure(rig.session(running("target sh -c 'echo c >/proc/sysrq-trigger'")))?;
    ensure!(failure.cause == Cause::Ended("target".into(), Exit::Reset), "{failure}");
    ensure!(failure.last_lines.contains("Kernel panic"), "{failure}");
    Ok(())
}

fn guest_image(rig: &Rig) -> Result<()> {
    let image = System::File(rig.image("staged")?);
    let node = |case: &str| Node { system: image.clone(), append: format!("case={case}"), ..Node::default() };
    let run = |case| {
        let (target, peer) = (node("endings::hangs"), node(case));
        rig.session(Session { target, peer, subnet_manager: SubnetManager::None, ..Session::default() })
    };
    let report = run("console::logs")?;
    ensure!(report.status == 0 && report.console.contains(&"peer | passed console::logs".into()), "{report:#?}");
    let failure = failure(run("crashes::panics"))?;
    ensure!(failure.cause == Cause::Ended("peer".into(), Exit::Failed), "{failure}");
    Ok(())
}

fn target_image(rig: &Rig, subnet_manager: SubnetManager) -> Result<()> {
    let target = Node { system: System::Embedded(images::find("target")?), ..Node::default() };
    let script = r#"smpquery -G nodedesc "$TARGET_GUID"; pidof opensm >/dev/null || echo without OpenSM"#;
    let output = rig.script(Session { target, subnet_manager, ..Session::default() }, script)?;
    let builtin = subnet_manager == SubnetManager::Builtin;
    ensure!(output.contains("bareib target") && output.contains("without OpenSM") == builtin, "{output}");
    Ok(())
}

fn three_cards(rig: &Rig) -> Result<()> {
    let machine =
        (0..3).fold(rig.case("staged", "cards::are_separate")?, |machine, _| machine.card(CardKind::default()));
    rig.run(machine)?.expect(&Exit::Passed, "3 separate cards")
}

fn failure<T>(result: Result<T>) -> Result<Failure> {
    result.err().context("the session should have failed")?.downcast()
}
