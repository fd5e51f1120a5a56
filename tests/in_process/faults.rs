//! Each way in which a running card can fail, and its return afterwards.

use bareib_emu::inprocess::{Function, Sim};
use bareib_emu::{CardKind, CommandFault, Fabric, Timing};
use bareib_verbs::platform::Platform;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{
    Arm, CqConfig, CqHandler, CqRef, Device, DeviceConfig, DeviceEvent, Fault, Interrupt, QpKind, Remote, SendRequest,
    Unattended, Wait,
};
use embassy_futures::join::join;

use crate::fixture::{AMPLE, Hca, PORT, claim, for_each_card, for_each_of, open, with_ends};

/// Two looks at the card's health, and a reset.
const PROMPTLY: Duration = Duration::from_millis(2100);

fn bars(function: Function) -> [u32; 4] {
    [0x10, 0x14, 0x18, 0x1c].map(|offset| function.read_config(offset))
}

async fn reopen(wait: Wait, device: &'static Device<Hca>) -> Result<(), bareib_verbs::Error> {
    device.close(wait).await;
    device.open(wait, DeviceConfig::default(), &Unattended).await?;
    device.create_cq(wait, CqConfig::new(1)).await.map(drop)
}

/// Checks that `cause` is reported as `fault`, once and promptly, and gives the device.
async fn fails(
    wait: Wait,
    sim: &Sim,
    function: Function,
    fault: Fault,
    cause: impl FnOnce(&mut Fabric),
) -> &'static Device<Hca> {
    let (device, events) = open(wait, function).await;
    sim.fabric(cause);
    sim.sleep(wait, PROMPTLY).await;
    assert_eq!(events.take(), [DeviceEvent::Fatal(fault)]);
    assert_eq!(sim.fabric(|fabric| fabric.objects(function.card())), Default::default());
    device
}

#[test]
fn a_card_that_leaves_the_bus_gets_its_bars_back_whenever_it_returns() {
    for absence in [Duration::ZERO, AMPLE] {
        for_each_card(async |wait, sim, kind| {
            let function = sim.add_card(kind);
            let (before, leave) = (bars(function), |fabric: &mut Fabric| fabric.drop_off_bus(function.card(), absence));
            let device = fails(wait, sim, function, Fault::Vanished, leave).await;
            if !absence.is_zero() {
                let refusal = reopen(wait, device).await.unwrap_err().to_string();
                assert_eq!(refusal, "the card cannot be used: it does not answer on the bus");
                assert_eq!((bars(function), function.machine().live_blocks()), ([u32::MAX; 4], 0));
                sim.sleep(wait, absence).await;
            }
            assert_eq!((reopen(wait, device).await, bars(function)), (Ok(()), before));
        });
    }
}

#[test]
fn a_card_that_loses_its_bars_before_it_is_opened_gets_them_back_or_if_never_seen_with_them_is_refused() {
    for_each_of(&[CardKind::Arbel, CardKind::ConnectX3], async |wait, sim, kind| {
        let function = sim.add_card(kind);
        let (before, claimed_in_time) = (bars(function), claim(function));
        sim.fabric(|fabric| fabric.drop_off_bus(function.card(), Duration::ZERO));
        let refusal = reopen(wait, claim(function)).await.unwrap_err().to_string();
        assert_eq!(refusal, "the card cannot be used: it had no address on the bus when it was found");
        assert_eq!((reopen(wait, claimed_in_time).await, bars(function)), (Ok(()), before));
    });
}

#[test]
fn a_handler_rings_no_doorbell_once_its_card_is_cut_off() {
    struct Tireless;
    impl CqHandler<Hca> for Tireless {
        fn completion(&self, _: &Interrupt, cq: CqRef<Hca>) {
            cq.drain(|completion| _ = completion.qp.post_send([SendRequest::write((), Remote::default())]));
        }
    }
    with_ends(async |wait, pair, a, b| {
        let (device, card) = (b.node.device, b.node.function.card());
        let cq = device.create_cq(wait, CqConfig::with_handler(32, &Tireless)).await.unwrap();
        let qp = b.qp_on(wait, &cq).await;
        let peer = a.qp(wait, QpKind::Rc).await;
        b.join(wait, *qp, a, *peer).await;
        pair.sim.fabric(|fabric| {
            // An interrupt is then always on its way, and the reads around the cut-off bring it in.
            fabric.set_timing(card, Timing { lateness: 1.0, max_delay: Duration::from_secs(1), ..Timing::default() });
            fabric.fail_command_after(card, 0, CommandFault::Hang);
        });
        cq.arm(Arm::Next).unwrap();
        qp.post_send([SendRequest::write((), Remote::default())]).unwrap();
        // The model records a violation if it is to fetch a request with bus mastering off.
        device.query_port(wait, PORT).await.unwrap_err();
        pair.sim.sleep(wait, PROMPTLY).await;
        assert!(matches!(device.fault(), Some(Fault::Command(_))));
    });
}

#[test]
fn the_overflow_of_any_cpus_event_queue_resets_the_card() {
    for queue in 0..2 {
        for_each_card(async |wait, sim, kind| {
            let function = sim.add_machine().with_cpus(2).add_card(kind);
            let overflow = |fabric: &mut Fabric| fabric.overflow_events(function.card(), queue);
            reopen(wait, fails(wait, sim, function, Fault::EventOverflow, overflow).await).await.unwrap();
        });
    }
}

#[test]
fn a_command_whose_event_an_overflow_has_lost_is_not_waited_out() {
    for_each_of(&[CardKind::Arbel, CardKind::ConnectX3], async |wait, sim, kind| {
        let function = sim.add_card(kind);
        let (device, _) = open(wait, function).await;
        sim.fabric(|fabric| fabric.fail_command_after(function.card(), 0, CommandFault::Hang));
        let overflow = async {
            sim.sleep(wait, Duration::from_millis(1)).await;
            sim.fabric(|fabric| fabric.overflow_events(function.card(), 0));
        };
        let (created, ()) = join(sim.timeout(wait, PROMPTLY, device.create_cq(wait, CqConfig::new(1))), overflow).await;
        assert_eq!((created.map(|cq| cq.is_err()), device.fault()), (Ok(true), Some(Fault::EventOverflow)));
    });
}
