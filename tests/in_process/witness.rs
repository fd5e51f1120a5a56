//! The witness report lists what one driver uses and another did not.

use bareib_emu::CardKind;
use bareib_emu::inprocess::Sim;
use bareib_emu::usage::{BRIDGE, Recorder, Usage, Use, UseKind};
use bareib_mlx4_layout::registers::{COMMAND_CONTROL, CONTROL_BAR, RESET};
use bareib_mlx4_layout::{CommandControl, Opcode};
use bareib_verbs::{Access, Delivery, DeviceConfig, Inline, Outcome, QpKind, SendRequest};
use bareib_witness::Report;

use crate::fixture::{End, Pair, WitnessedSim, open};

/// What a run does that the plain one does not.
#[derive(Clone, Copy, PartialEq)]
enum Plant {
    Nothing,
    Query,
    RemoteRead,
    Fence,
    Pin,
}

fn record(card: CardKind, plant: Plant) -> Usage {
    let (sim, recorder) = (Sim::new(1), Recorder::default());
    sim.fabric(|fabric| fabric.record_usage(&recorder));
    sim.run(async |wait| {
        let delivery: &[_] = if plant == Plant::Pin { &[Delivery::Pin] } else { &[Delivery::Message] };
        let config = DeviceConfig { delivery, ..DeviceConfig::default() };
        let pair = Pair::start_with(wait, &sim, [sim.add_card(card), sim.add_card(card)], config).await;
        let (a, b) = (End::new(wait, pair.a).await, End::new(wait, pair.b).await);
        let access = if plant == Plant::RemoteRead { Access::REMOTE_READ } else { Access::empty() };
        let _region = a.pd.create_region(wait, 64, access).await.unwrap();
        let (qp, peer) = a.connect(wait, &b, QpKind::Rc).await;
        peer.post_receive([b.buffer()]).unwrap();
        let send = SendRequest::send(Inline(b"seen"));
        qp.post_send([if plant == Plant::Fence { send.fenced() } else { send }]).unwrap();
        assert_eq!(a.outcome(wait).await, Ok(Outcome::Sent));
        if plant == Plant::Query {
            qp.query(wait).await.unwrap();
        }
    });
    recorder.usage(card)
}

#[test]
fn a_planted_use_of_each_kind_is_listed() {
    for (card, fence) in [(CardKind::ConnectX3, "ControlSegment"), (CardKind::Tavor, "Link"), (CardKind::Arbel, "Link")]
    {
        let plain = record(card, Plant::Nothing);
        assert_eq!(Report::new(card, &record(card, Plant::Nothing), &plain).unwitnessed, []);
        let plants = [
            (Plant::Query, UseKind::Command, "QUERY_QP with number out".to_owned()),
            (Plant::RemoteRead, UseKind::Field, "SW2HW_MPT: remote_read".to_owned()),
            (Plant::Fence, UseKind::Request, format!("RC send: {fence}.fence")),
            (Plant::Pin, UseKind::Register, "interrupt by the pin".to_owned()),
        ];
        for (plant, kind, name) in plants {
            let report = Report::new(card, &record(card, plant), &plain);
            assert!(report.to_string().contains(&format!("{:9} {name}\n", kind.name())), "{report}");
            let of_its_kind: Vec<_> = report.unwitnessed.iter().filter(|found| found.kind == kind).collect();
            assert!(plant == Plant::Pin || of_its_kind == [&Use { kind, name }], "{report}");
            assert!(!report.is_witnessed());
        }
    }
}

#[test]
fn a_command_and_a_register_that_have_no_name_are_listed_by_number() {
    let (card, sim, recorder) = (CardKind::Arbel, Sim::new(1), Recorder::default());
    let id = sim.add_card(card).card();
    sim.fabric(|fabric| {
        fabric.record_usage(&recorder);
        let control = CommandControl::new().with_go(true).with_opcode(Opcode(0x777)).with_modifier(5);
        fabric.write_bar(id, CONTROL_BAR, COMMAND_CONTROL as u64, 4, u32::from_le_bytes(control.0).into());
        fabric.read_bar(id, CONTROL_BAR, RESET as u64 + 4, 4);
    });
    let text = Report::new(card, &recorder.usage(card), &Usage::default()).to_string();
    assert!(
        text.contains("command   Opcode(0x777)/5\n") && text.contains("register  read of BAR 0 at 0xf0014, 4 bytes\n"),
        "{text}"
    );
}

#[test]
fn a_field_that_only_the_other_driver_sets_is_a_difference() {
    let card = CardKind::ConnectX3;
    let report = Report::new(card, &record(card, Plant::Nothing), &record(card, Plant::RemoteRead));
    let unexplained = report.differences.iter().filter(|found| found.reason.is_none());
    assert_eq!(
        unexplained.map(|found| (&*found.command, &*found.field)).collect::<Vec<_>>(),
        [("SW2HW_MPT", "remote_read")]
    );
    assert!(report.is_witnessed() && report.to_string().contains("SW2HW_MPT: remote_read is 0, and 0x1 with Linux\n"));
}

#[test]
fn the_bridge_is_listed_with_its_reason_and_excused_on_tavor_alone() {
    let ours = record(CardKind::Tavor, Plant::Nothing);
    let mut other = ours.clone();
    other.uses.retain(|found| found.name != BRIDGE);
    let report = Report::new(CardKind::Tavor, &ours, &other);
    assert!(report.is_witnessed() && report.to_string().contains("QEMU has no such bridge"), "{report}");
    assert!(!Report::new(CardKind::ArbelCompat, &ours, &other).is_witnessed());
}

#[test]
fn a_recording_survives_its_text() {
    let usage = record(CardKind::Sinai, Plant::Nothing);
    assert_eq!(usage.to_string().parse(), Ok(usage));
    for bad in ["command\tNOP\nnonsense", "command\tNOP\nverb\tNOP", "command\tNOP\nmailbox\tNOP\tfield"] {
        assert_eq!(bad.parse::<Usage>().unwrap_err().to_string(), "line 2 is neither a use nor a mailbox");
    }
}

#[test]
#[should_panic(expected = "read of the reset register")]
fn a_test_that_uses_more_than_the_exercise_fails() {
    let sim = WitnessedSim::new(1);
    let function = sim.add_card(CardKind::ConnectX3);
    sim.run(async |wait| _ = open(wait, function).await);
    sim.fabric(|fabric| fabric.read_bar(function.card(), CONTROL_BAR, RESET as u64, 4));
}
