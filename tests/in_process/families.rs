//! Cards of different kinds together, and what only some of them have.

use bareib_emu::CardKind;
use bareib_emu::inprocess::Function;
use bareib_mlx4_layout::registers;
use bareib_verbs::platform::{Platform, Registers};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::wire::Grh;
use bareib_verbs::{
    Address, Destination, DeviceConfig, Error, GlobalRoute, Outcome, PortNumber, QpKind, Rate, Registry, SendRequest,
    Unattended, Wait,
};

use crate::fixture::{
    End, Hca, Node, PORT, Pair, WitnessedSim, for_each_card, manage, open, pattern, simulate, with_ends,
};

/// Sends, reads and sends a datagram, in both directions.
pub async fn converse(wait: Wait, pair: &Pair<'_>) {
    let (a, b, data) = (End::new(wait, pair.a).await, End::new(wait, pair.b).await, pattern(5000));
    for (near, far) in [(&a, &b), (&b, &a)] {
        let ((qp, peer), region) = (near.connect(wait, far, QpKind::Rc).await, far.region(wait, data.len()).await);
        region.write(0, &data).unwrap();
        peer.post_receive([far.buffer()]).unwrap();
        qp.post_send([SendRequest::read(near.filled(&[0; 5000]), region.remote())]).unwrap();
        qp.post_send([SendRequest::send(near.next(wait).await.buffers)]).unwrap();
        assert!(far.message(wait).await == data && near.outcome(wait).await == Ok(Outcome::Sent));

        let (qp, peer) = near.connect(wait, far, QpKind::Ud).await;
        let handle = near.node.device.address_handle(far.node.address()).unwrap();
        let there = Destination::new(handle, peer.number().unwrap(), End::QKEY);
        peer.post_receive([far.buffer()]).unwrap();
        qp.post_send([SendRequest::send(near.filled(&data[..2048])).to(&there)]).unwrap();
        assert!(far.message(wait).await[Grh::SIZE..] == data[..2048] && near.outcome(wait).await == Ok(Outcome::Sent));
    }
}

#[test]
fn every_two_kinds_of_card_talk_to_each_other() {
    for (place, &one) in CardKind::ALL.iter().enumerate() {
        for &other in &CardKind::ALL[place + 1..] {
            println!("{one} and {other}");
            simulate(async |wait, sim| {
                converse(wait, &Pair::of(wait, sim, [sim.add_card(one), sim.add_card(other)]).await).await;
            });
        }
    }
}

#[test]
fn one_machine_drives_a_card_of_each_family() {
    for &kind in CardKind::MTHCA {
        simulate(async |wait, sim| {
            let (machine, registry) = (sim.add_machine(), Registry::<Hca>::new());
            let pair = Pair::of(wait, sim, [kind, CardKind::ConnectX3].map(|kind| machine.add_card(kind))).await;
            for (node, model) in [(pair.a, "InfiniHost"), (pair.b, "ConnectX")] {
                registry.add(wait, node.device).unwrap();
                assert!(registry.find(node.device.guid()).unwrap().capabilities().unwrap().model.starts_with(model));
            }
            converse(wait, &pair).await;
        });
    }
}

fn bridge_words(function: Function) -> Vec<Option<u32>> {
    (0..256).step_by(4).map(|offset| function.read_bridge_config(offset)).collect()
}

#[test]
fn tavor_is_lost_behind_its_bridge_after_a_bare_reset() {
    let sim = WitnessedSim::new(1);
    let function = sim.add_card(CardKind::Tavor);
    let (identity, before) = (function.read_config(0), bridge_words(function));
    #[expect(unsafe_code, reason = "resets the card as no driver would")]
    // SAFETY: the card is given no memory.
    unsafe { function.map_bar(registers::CONTROL_BAR) }.unwrap().write32(registers::RESET, registers::RESET_REQUEST);
    sim.run(async |wait| sim.sleep(wait, Duration::from_secs(2)).await);
    assert_eq!((identity, function.read_config(0)), (0x5a44_15b3, u32::MAX));
    assert_ne!(bridge_words(function), before);
}

#[test]
fn tavor_and_its_bridge_are_as_the_system_set_them_after_each_reset() {
    /// The PCI-X command word, and a size of reads and number of split transactions for it.
    const TUNING: (u16, u32) = (0x72, 0x003c);
    let sim = WitnessedSim::new(1);
    let function = sim.add_card(CardKind::Tavor);
    sim.fabric(|fabric| fabric.write_config(function.card(), TUNING.0, 2, TUNING.1));
    let settings = || (bridge_words(function), sim.fabric(|fabric| fabric.read_config(function.card(), TUNING.0, 2)));
    let before = settings();
    assert_eq!((before.0[0], before.1), (Some(0x5a46_15b3), TUNING.1));
    sim.run(async |wait| {
        let (device, events) = open(wait, function).await;
        assert_eq!(settings(), before);
        sim.fabric(|fabric| fabric.fail_card(function.card()));
        events.next(wait).await;
        device.close(wait).await;
        device.open(wait, DeviceConfig::default(), &Unattended).await.unwrap();
        assert_eq!(settings(), before);
    });
}

#[test]
fn tables_that_do_not_fit_the_memory_on_the_card_are_refused() {
    simulate(async |wait, sim| {
        let (device, _) = open(wait, sim.add_card(CardKind::Tavor)).await;
        device.close(wait).await;
        let opened =
            device.open(wait, DeviceConfig { mapped_bytes: 64 << 30, ..Default::default() }, &Unattended).await;
        assert!(matches!(opened, Err(Error::OutOfRange { what: "the size of the card's tables", .. })), "{opened:?}");
    });
}

#[test]
fn every_page_of_a_region_is_translated_however_the_table_is_written() {
    // An odd number, and more than two commands' worth on a card whose memory is hidden.
    const PAGES: usize = 255;
    with_ends(async |wait, _, a, b| {
        let ((qp, _peer), data) = (a.connect(wait, b, QpKind::Rc).await, pattern(PAGES * 4096 - 1));
        let (from, into) = (a.region(wait, data.len()).await, b.region(wait, data.len()).await);
        from.write(0, &data).unwrap();
        qp.post_send([SendRequest::write(&[from.span(..).unwrap()], into.remote())]).unwrap();
        assert_eq!(a.outcome(wait).await, Ok(Outcome::Written));
        let mut found = vec![0; data.len()];
        into.read(0, &mut found).unwrap();
        assert!(found == data);
    });
}

#[test]
fn a_path_is_held_to_a_rate_below_that_of_its_link() {
    with_ends(async |wait, _, a, b| {
        let qp = a.qp(wait, QpKind::Rc).await;
        let [init, mut rtr, _] = End::moves(QpKind::Rc, &b.node, *qp);
        rtr.address = Some(Address { rate: Rate::GBPS_2_5, ..b.node.address() });
        qp.modify(wait, &init).await.unwrap();
        qp.modify(wait, &rtr).await.unwrap();
        assert_eq!(qp.query(wait).await.unwrap().attributes.address, rtr.address);
    });
}

#[test]
fn a_global_datagram_from_the_last_port_carries_that_ports_gid() {
    for_each_card(async |wait, sim, kind| {
        let (last, [from, to]) = (PortNumber(kind.ports()), [sim.add_card(kind), sim.add_card(kind)]);
        sim.fabric(|fabric| fabric.add_cable(from.card().port(last.0), to.card().port(1))).unwrap();
        let (a, b) =
            (End::new(wait, Node::start(wait, from).await).await, End::new(wait, Node::start(wait, to).await).await);
        manage(wait, b.node, &[(a.node, last), (b.node, PORT)]).await;
        let (qp, peer) = (a.qp(wait, QpKind::Ud).await, b.qp(wait, QpKind::Ud).await);
        let mut moves = End::moves(QpKind::Ud, &b.node, *peer);
        moves[0].port = Some(last);
        for attributes in &moves {
            qp.modify(wait, attributes).await.unwrap();
        }
        End::advance(wait, *peer, 2, &a, *qp).await;
        peer.post_receive([b.buffer()]).unwrap();

        let global = Some(GlobalRoute { destination: b.node.port().gid(), ..Default::default() });
        let handle = a.node.device.address_handle(Address { port: last, global, ..b.node.address() }).unwrap();
        qp.post_send([SendRequest::send(()).to(&Destination::new(handle, peer.number().unwrap(), End::QKEY))]).unwrap();
        assert_eq!(Grh::read(&b.message(wait).await).map(|grh| grh.source()), a.node.device.gid(last, 0));
    });
}
