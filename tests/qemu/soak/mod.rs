//! Stock Linux verifies its data over both protocols, through one fault after another.

use std::env;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bareib::witness::CHECKS;
use bareib::{CardKind, Configuration, Session, SubnetManager};
use bareib_tests::{Plan, Rig};

/// A function of `faults.sh`, how often the long run has it, and what the target must then log.
#[derive(Clone, Copy)]
struct Fault(&'static str, usize, Option<&'static str>);

const CARD_FAILED: &str = " has failed: ";
const INTERNAL_ERROR: Option<&str> = Some(" has failed: its firmware reported internal error");

/// A hung command takes a minute to be found, and a disk's time-out a quarter of that.
const FAULTS: [Fault; 14] = [
    Fault("error_buffer", 18, INTERNAL_ERROR),
    Fault("event_overflow", 18, Some(" has failed: its event queue overflowed")),
    Fault("all_ones", 18, Some(" has failed: it has left the bus")),
    Fault("hung_command", 3, Some(" has failed: firmware command MAD_IFC hung")),
    Fault("error_behind_a_slow_disk", 10, INTERNAL_ERROR),
    Fault("disk_time_out", 5, Some("is being reset: a command timed out")),
    Fault("target_cable", 20, Some(": Error")),
    Fault("peer_cable", 18, None),
    Fault("brief_flap", 22, Some(": Error")),
    Fault("packet_loss", 30, None),
    Fault("silent_initiator", 10, None),
    Fault("manager_failover", 14, None),
    Fault("manager_loss", 8, None),
    Fault("panic", 6, Some("rebooting in 0 s")),
];

const QUICK: [&str; 2] = ["error_behind_a_slow_disk", "panic"];

/// What Linux rightly says of lost paths, and of a datagram between the OpenSMs that its own firmware drops.
const EXCUSES: [&str; 3] = ["ib_srp: ", "nvme nvme", "command 0x24 failed: fw status = 0x30"];

pub fn add(plan: &mut Plan) {
    let quick = FAULTS.into_iter().filter(|Fault(name, ..)| QUICK.contains(name));
    plan.scenario("soak::two_faults", |rig| soak(rig, quick.collect(), 48)).seconds(900).machines(2);
    plan.scenario("soak::one_of_each_fault", |rig| soak(rig, FAULTS.into(), 256)).seconds(1800).machines(2).long();
    let all = FAULTS.into_iter().flat_map(|fault @ Fault(_, count, _)| std::iter::repeat_n(fault, count));
    plan.scenario("soak::two_hundred_faults", |rig| soak(rig, all.collect(), 256)).seconds(7200).machines(2).long();
}

/// The seed picks the order of `faults`, and the side of each. A pass of fio has so many `blocks` in each job.
fn soak(rig: &Rig, mut faults: Vec<Fault>, blocks: usize) -> Result<()> {
    let seed = env::var("BAREIB_SEED").map_or(Ok(0), |seed| seed.parse()).context("BAREIB_SEED is no number")?;
    let mut random = fastrand::Rng::with_seed(seed);
    random.shuffle(&mut faults);
    let strikes: String = faults
        .iter()
        .zip(1..)
        .map(|(Fault(name, ..), n)| format!("strike {n} {name} {}\n", random.u8(1..=2)))
        .collect();
    let script = [
        &format!("set -e\nblocks={blocks}\n"),
        CHECKS,
        include_str!("../srp/common.sh"),
        include_str!("paths.sh"),
        include_str!("load.sh"),
        include_str!("faults.sh"),
        &strikes,
        "finish\n",
    ];
    let mut session = Session {
        script: Some(script.concat().into()),
        subnet_manager: SubnetManager::None,
        ..Session::appliance(Configuration::parse(include_bytes!("appliance.toml"))?, CardKind::ConnectX3)?
    };
    session.target.second_card = Some(CardKind::Arbel);
    let is_long = faults.len() > QUICK.len();
    let mut log = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("soak-{}.log", faults.len())))?;
    let report = rig.watch_session(session, |line| {
        // The verdict does not depend on this copy.
        let _ = writeln!(log, "{line}");
        if is_long && begins_fault(line) {
            eprintln!("{line}");
        }
    })?;
    if is_long {
        eprint!("{}", report.stdout);
    }
    report.expect_success(&EXCUSES)?;
    check_log(&faults, &report.console)
}

fn begins_fault(line: &str) -> bool {
    line.starts_with("peer") && line.contains("] fault ")
}

/// Checks that the target logged each fault, and that no card failed but the one that was broken.
fn check_log(faults: &[Fault], console: &[String]) -> Result<()> {
    let parts: Vec<_> = console.split(|line| begins_fault(line)).skip(1).collect();
    ensure!(parts.len() == faults.len(), "{} of {} faults began", parts.len(), faults.len());
    for ((Fault(name, _, sign), part), number) in faults.iter().zip(parts).zip(1..) {
        // The indented lines are answers, which tell of earlier faults too.
        let log = || part.iter().filter(|line| line.starts_with("target") && !line.starts_with("target |  "));
        let count = |text| log().filter(|line| line.contains(text)).count();
        let failed_cards = usize::from(sign.is_some_and(|sign| sign.starts_with(CARD_FAILED)));
        ensure!(
            sign.is_none_or(|sign| count(sign) > 0) && count(CARD_FAILED) == failed_cards,
            "fault {number}, {name}, should have the target log {sign:?} and {failed_cards} failed cards:\n{}",
            part.join("\n")
        );
    }
    Ok(())
}
