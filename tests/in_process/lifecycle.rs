//! Bringing cards up and down, when that goes well and when it does not.

use bareib_emu::{CardConfig, CommandFault};
use bareib_mlx4_layout::{CommandStatus, Opcode};
use bareib_verbs::platform::{Platform, PlatformError};
use bareib_verbs::{
    Access, CqConfig, Device, DeviceConfig, DeviceEvent, Error, Fault, Guid, Inline, QpKind, Refusal, Registry,
    SendRequest, SrqConfig, Unattended, Wait,
};

use crate::fixture::{End, Hca, PORT, Pair, claim, for_each_card, with_ends};

async fn open(wait: Wait, device: &'static Device<Hca>) -> Result<(), Error> {
    device.open(wait, DeviceConfig::default(), &Unattended).await
}

#[test]
fn closing_frees_everything_and_the_card_opens_again() {
    with_ends(async |wait, pair, a, b| {
        let (device, machine) = (b.node.device, b.node.function.machine());
        let (qp, peer) = a.connect(wait, b, QpKind::Rc).await;
        let (region, _srq) = (b.region(wait, 4096).await, b.pd.create_srq(wait, SrqConfig::new(1)).await.unwrap());
        peer.post_receive([b.buffer()]).unwrap();
        qp.post_send([SendRequest::write(Inline(b"kept"), region.remote())]).unwrap();
        a.outcome(wait).await.unwrap();
        b.node.events.take();

        device.close(wait).await;
        assert_eq!(b.node.events.take().first(), Some(&DeviceEvent::Closing));
        assert_eq!(pair.sim.fabric(|fabric| fabric.objects(b.node.function.card())), Default::default());
        assert_eq!(peer.post_receive([b.buffer()]).unwrap_err().cause, Refusal::Stale);
        assert_eq!((device.create_pd(wait).await.err(), b.pool.available()), (Some(Error::Closed), End::BUFFERS));
        // Only the memory of the region and the pool is left, and it is still theirs.
        let mut kept = [0; 4];
        region.read(0, &mut kept).unwrap();
        assert_eq!((&kept, machine.live_blocks()), (b"kept", 2));

        open(wait, device).await.unwrap();
        assert_eq!(b.pd.create_region(wait, 1, Access::empty()).await.err(), Some(Error::Stale));
        device.create_cq(wait, CqConfig::new(1)).await.unwrap();
    });
}

#[test]
fn an_unsupported_device_is_named_and_left_alone() {
    for_each_card(async |wait, sim, kind| {
        let config = CardConfig { device_id: Some(0x1017), ..CardConfig::new(kind, Guid(0x100)) };
        let function = sim.add_machine().add_custom_card(config);
        let error = open(wait, claim(function)).await.unwrap_err();
        assert_eq!(error.to_string(), "PCI device 15b3:1017 is not a supported InfiniBand card");
        assert_eq!(function.machine().allocations(), 0);
    });
}

#[test]
fn each_allocation_of_bring_up_can_fail_without_a_leak() {
    for_each_card(async |wait, sim, kind| {
        let function = sim.add_card(kind);
        let (device, machine) = (claim(function), function.machine());
        open(wait, device).await.unwrap();
        device.close(wait).await;
        for skipped in 0..machine.allocations() {
            machine.fail_allocation(skipped);
            assert!(matches!(open(wait, device).await, Err(Error::Platform(PlatformError::OutOfMemory(_)))));
            assert_eq!(machine.live_blocks(), 0, "allocation {skipped}");
        }
        open(wait, device).await.unwrap();
    });
}

#[test]
fn each_allocation_of_an_object_can_fail_without_a_leak() {
    with_ends(async |wait, _, a, _| {
        let (device, machine) = (a.node.device, a.node.function.machine());
        let make_all = async || {
            let _cq = device.create_cq(wait, CqConfig::new(1)).await?;
            let _pool = device.create_pool(wait, 1, 1).await?;
            let _region = a.pd.create_region(wait, 1, Access::empty()).await?;
            let _srq = a.pd.create_srq(wait, SrqConfig::new(1)).await?;
            a.pd.create_qp(wait, a.config(QpKind::Rc)).await.map(drop)
        };
        let census = async || (device.reap(wait).await, device.object_count(), machine.live_blocks());
        let (before, start) = (census().await, machine.allocations());
        make_all().await.unwrap();
        for skipped in 0..machine.allocations() - start {
            machine.fail_allocation(skipped);
            assert!(matches!(make_all().await, Err(Error::Platform(PlatformError::OutOfMemory(_)))));
            assert_eq!(census().await, before, "allocation {skipped}");
        }
    });
}

#[test]
fn a_command_of_bring_up_that_fails_or_hangs_is_named() {
    const ON_EVERY_CARD: [Opcode; 7] = [
        Opcode::QUERY_FW,
        Opcode::QUERY_DEV_CAP,
        Opcode::INIT_HCA,
        Opcode::SW2HW_EQ,
        Opcode::MAP_EQ,
        Opcode::CONF_SPECIAL_QP,
        Opcode::MAD_IFC,
    ];
    for_each_card(async |wait, sim, kind| {
        let function = sim.add_card(kind);
        let device = claim(function);
        for opcode in ON_EVERY_CARD {
            let faults = [
                (CommandFault::Fail(CommandStatus::INTERNAL_ERROR), "failed: internal error (status 0x01)"),
                (CommandFault::Hang, "did not finish in time"),
            ];
            for (fault, text) in faults {
                sim.fabric(|fabric| fabric.fail_command(function.card(), opcode, fault));
                assert_eq!(
                    open(wait, device).await.unwrap_err().to_string(),
                    format!("firmware command {opcode:?} {text}")
                );
                assert_eq!(function.machine().live_blocks(), 0);
            }
        }
        open(wait, device).await.unwrap();
    });
}

#[test]
fn a_refused_command_fails_its_verb_alone() {
    with_ends(async |wait, pair, a, _| {
        let busy = CommandFault::Fail(CommandStatus::RESOURCE_BUSY);
        pair.sim.fabric(|fabric| fabric.fail_command(a.node.function.card(), Opcode::SW2HW_CQ, busy));
        let create = async || a.node.device.create_cq(wait, CqConfig::new(1)).await.map(drop);
        assert!(matches!(create().await, Err(Error::CommandFailed { command: "SW2HW_CQ", status: 6, .. })));
        assert_eq!((create().await, a.node.device.fault()), (Ok(()), None));
    });
}

#[test]
fn a_card_that_will_not_give_a_key_back_is_reset_before_the_memory_is_freed() {
    for fault in [CommandFault::Hang, CommandFault::Fail(CommandStatus::INTERNAL_ERROR)] {
        with_ends(async |wait, pair, a, b| {
            let ((qp, peer), region) = (a.connect(wait, b, QpKind::Rc).await, b.region(wait, 4096).await);
            let (remote, card) = (region.remote(), b.node.function.card());
            peer.post_receive([b.buffer()]).unwrap();
            pair.sim.fabric(|fabric| fabric.fail_command(card, Opcode::HW2SW_MPT, fault));
            region.destroy(wait).await.unwrap();
            assert_eq!(b.node.events.take().last(), Some(&DeviceEvent::Fatal(Fault::Command("HW2SW_MPT"))));
            assert_eq!(pair.sim.fabric(|fabric| fabric.objects(card)), Default::default());
            qp.post_send([SendRequest::write(Inline(b"freed"), remote)]).unwrap();
            assert!(a.outcome(wait).await.is_err());
            // Teardown needs no firmware, and the card works again afterwards.
            assert_eq!(peer.destroy(wait).await.unwrap().count(), 1);
            b.node.device.close(wait).await;
            open(wait, b.node.device).await.unwrap();
        });
    }
}

#[test]
fn f9_devices_are_found_by_guid_whatever_their_slots_and_if_one_fails_to_start() {
    for_each_card(async |wait, sim, kind| {
        let [one, other] = [Guid(0x100), Guid(0x200)];
        for (slots, broken) in [([one, other], None), ([other, one], None), ([other, one], Some(other))] {
            let (machine, registry) = (sim.add_machine(), Registry::<Hca>::new());
            for guid in slots {
                let function = machine.add_custom_card(CardConfig::new(kind, guid));
                if broken == Some(guid) {
                    sim.fabric(|fabric| fabric.fail_command(function.card(), Opcode::INIT_HCA, CommandFault::Hang));
                }
                let device = claim(function);
                assert_eq!(open(wait, device).await.and(registry.add(wait, device)).is_err(), broken == Some(guid));
            }
            for guid in slots {
                let port = registry.find(guid).map(|device| device.port(PORT).unwrap().guid);
                assert_eq!(port, (broken != Some(guid)).then_some(Guid(guid.0 + 1)));
            }
        }
    });
}

#[test]
fn no_doorbell_rings_while_a_failed_card_is_reset() {
    with_ends(async |wait, pair, a, b| {
        let ((_qp, peer), srq) = (a.connect(wait, b, QpKind::Rc).await, b.pd.create_srq(wait, SrqConfig::new(1)).await);
        let (srq, card) = (srq.unwrap(), b.node.function.card());
        pair.sim.fabric(|fabric| fabric.fail_card(card));
        // The model records a violation if it is touched before the reset is over.
        while pair.sim.fabric(|fabric| fabric.objects(card)) != Default::default() {
            pair.settle(wait).await;
        }
        let refusals = [
            peer.post_send([SendRequest::send(b.buffer())]),
            peer.post_receive([b.buffer()]),
            srq.post_receive([b.buffer()]),
        ];
        let refusals = refusals.map(|posted| posted.map_err(|refused| (refused.cause, refused.buffers.count())));
        assert_eq!(refusals, [Err((Refusal::DeviceFailed, 1)); 3]);
        assert!(matches!(b.cq.next(wait).await, Err(Error::DeviceFailed(_))));
    });
}

#[test]
fn f16_bars_and_memory_above_4_gib_survive_a_restart() {
    const BAR_WORDS: [u16; 4] = [0x10, 0x14, 0x18, 0x1c];
    for_each_card(async |wait, sim, kind| {
        let functions = [sim.add_card(kind), sim.add_card(kind)];
        let bars = || BAR_WORDS.map(|offset| functions[0].read_config(offset));
        let (before, first_life) = (bars(), claim(functions[0]));
        assert!(before[1] != 0 && before[3] != 0);
        open(wait, first_life).await.unwrap();
        first_life.close(wait).await;

        let pair = Pair::of(wait, sim, functions).await;
        let (a, b) = (End::new(wait, pair.a).await, End::new(wait, pair.b).await);
        let (qp, peer) = a.connect(wait, &b, QpKind::Rc).await;
        peer.post_receive([b.buffer()]).unwrap();
        qp.post_send([SendRequest::send(a.filled(b"high"))]).unwrap();
        assert_eq!((b.message(wait).await, bars()), (b"high".to_vec(), before));
        assert!(a.buffer().address().0 > u32::MAX.into());
    });
}
