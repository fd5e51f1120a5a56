//! Cards whose firmware or identity differs from the usual, and what the firmware does by itself.

use bareib_emu::inprocess::{Function, Sim};
use bareib_emu::{CardConfig, CardKind, CommandFault};
use bareib_mad::wire::{Mad, MadStatus, Method, NodeInfo, Smp, SmpAttribute};
use bareib_mad::{DirectedRoute, Peer};
use bareib_mlx4_layout::{CommandStatus, Opcode};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{DeviceConfig, Error, Features, Guid, PortNumber, PortState, SrqConfig, Unattended, Wait};

use crate::families::converse;
use crate::fixture::{PORT, Pair, back_to_back, claim, for_each_card, for_each_of, open};
use crate::management::RETRY;
use crate::strictness::command_by_hand;

fn unusual(sim: &Sim, kind: CardKind, change: impl FnOnce(&mut CardConfig)) -> Function {
    let mut config = CardConfig::new(kind, Guid(0x100));
    change(&mut config);
    sim.add_machine().add_custom_card(config)
}

/// Checks that `function` works with a usual card of its kind.
async fn works<'a>(wait: Wait, sim: &'a Sim, kind: CardKind, function: Function) -> Pair<'a> {
    let pair = Pair::of(wait, sim, [function, sim.add_card(kind)]).await;
    converse(wait, &pair).await;
    pair
}

#[test]
fn the_first_sinai_has_another_device_id() {
    for_each_of(&[CardKind::Sinai], async |wait, sim, kind| {
        works(wait, sim, kind, unusual(sim, kind, |card| card.device_id = Some(0x5e8c))).await;
    });
}

#[test]
fn every_physical_function_of_a_connectx_opens_and_no_virtual_one() {
    let older = [0x6340, 0x634a, 0x6354, 0x6368, 0x6372, 0x6732, 0x673c, 0x6746, 0x6750, 0x675a, 0x6764, 0x676e];
    for_each_of(&[CardKind::ConnectX3], async |wait, sim, kind| {
        for id in older.into_iter().chain(0x1001..=0x1011) {
            let device = claim(unusual(sim, kind, |card| card.device_id = Some(id)));
            let refusal = [0x1001, 0x1002, 0x1004, 0x1011].contains(&id);
            assert_eq!(
                device.open(wait, DeviceConfig::default(), &Unattended).await.err(),
                refusal.then_some(Error::UnsupportedDevice { vendor: 0x15b3, device: id })
            );
            device.close(wait).await;
        }
    });
}

#[test]
fn f17_firmware_without_shared_receive_queues_says_so_and_does_all_else() {
    for_each_card(async |wait, sim, kind| {
        let device = works(wait, sim, kind, unusual(sim, kind, |card| card.without_srq = true)).await.a.device;
        let refusal = device.create_pd(wait).await.unwrap().create_srq(wait, SrqConfig::new(1)).await.err();
        assert_eq!(refusal, Some(Error::Unsupported(Features::SHARED_RECEIVE)));
        device.close(wait).await;
    });
}

#[test]
fn f17_a_port_that_refuses_its_lanes_is_offered_fewer_and_at_last_no_sizes() {
    for refusals in [3, 4] {
        for_each_of(CardKind::MLX4, async |wait, sim, kind| {
            let (function, too_many) = (sim.add_card(kind), CommandFault::Fail(CommandStatus::BAD_SIZE));
            sim.fabric(|fabric| {
                (0..refusals).for_each(|_| fabric.fail_command(function.card(), Opcode::SET_PORT, too_many))
            });
            works(wait, sim, kind, function).await;
        });
    }
}

#[test]
fn a_port_whose_agent_refuses_before_it_is_set_up_still_works() {
    for_each_of(CardKind::MLX4, async |wait, sim, kind| {
        let (function, refusal) = (sim.add_card(kind), CommandFault::Fail(CommandStatus::BAD_PARAMETER));
        sim.fabric(|fabric| fabric.fail_command(function.card(), Opcode::MAD_IFC, refusal));
        works(wait, sim, kind, function).await;
    });
}

#[test]
fn only_a_connectx_is_asked_for_a_vendors_attribute() {
    for_each_card(async |wait, sim, kind| {
        let function = sim.add_card(kind);
        let (device, _) = open(wait, function).await;
        let commands = || sim.fabric(|fabric| fabric.activity(function.card()).commands);
        for (attribute, is_asked) in [(0xfeff, true), (0xff00, CardKind::MLX4.contains(&kind))] {
            let (before, request) = (commands(), Mad::smp(Method::GET, SmpAttribute(attribute), 0));
            let answer = device.process_mad(wait, PORT, &request, None).await.unwrap();
            assert_eq!((answer.method(), answer.status()), (Method::GET_RESPONSE, MadStatus::BAD_ATTRIBUTE));
            assert_eq!(commands() - before, u64::from(is_asked));
        }
    });
}

#[test]
fn h12_firmware_that_does_not_fill_new_queues_works_too() {
    for_each_of(CardKind::MLX4, async |wait, sim, kind| {
        works(wait, sim, kind, unusual(sim, kind, |card| card.without_fill = true)).await;
    });
}

#[test]
fn h21_a_port_that_suggests_ethernet_is_set_to_infiniband_and_one_that_cannot_be_is_named() {
    for_each_of(CardKind::MLX4, async |wait, sim, kind| {
        let function = unusual(sim, kind, |card| (card.vpi, card.ethernet_port) = (true, Some(2)));
        let refusal = works(wait, sim, kind, function).await.a.device.query_port(wait, PortNumber(2)).await;
        assert_eq!(refusal.unwrap_err().to_string(), "port 2 can only do Ethernet");
    });
}

#[test]
fn h19_the_firmware_answers_on_qp0_while_no_software_has_claimed_it() {
    for_each_card(async |wait, sim, kind| {
        let (a, b, _) = back_to_back(wait, sim, kind).await;
        sim.sleep(wait, Duration::from_secs(1)).await;
        // One for each special QP on an InfiniHost. On a ConnectX, two leave the toggle as the driver knows it.
        for role in [0, u8::from(CardKind::MTHCA.contains(&kind))] {
            command_by_hand(sim, b.function, Opcode::CONF_SPECIAL_QP, role, 0);
        }
        let ask =
            DirectedRoute::default().then(PORT).unwrap().request(Method::GET, SmpAttribute::NODE_INFO, 0, [0; 64]);
        let answer = a.cm.agent().request(wait, &Peer::directed(PORT), &ask, RETRY).await.unwrap();
        assert_eq!((NodeInfo(Smp(answer.0).data()).node_guid(), b.cm.agent().counters().sent), (b.device.guid(), 0));
    });
}

#[test]
fn h20_reaching_init_raises_no_event_and_a_port_is_asked_at_most_twice_a_second() {
    for_each_card(async |wait, sim, kind| {
        let (_, b, _) = back_to_back(wait, sim, kind).await;
        sim.sleep(wait, Duration::from_secs(1)).await;
        assert_eq!((b.device.query_port(wait, PORT).await.unwrap().state, b.events.take()), (PortState::INIT, vec![]));
        // Each command ends with an interrupt.
        let before = b.device.counters().interrupts;
        sim.sleep(wait, Duration::from_secs(10)).await;
        assert!((1..=20 * u64::from(kind.ports())).contains(&(b.device.counters().interrupts - before)));
    });
}

#[test]
fn h23_the_ports_guids_follow_the_nodes() {
    for_each_card(async |wait, sim, kind| {
        let (device, _) = open(wait, unusual(sim, kind, |_| {})).await;
        for port in 1..=kind.ports() {
            assert_eq!(device.port(PortNumber(port)).unwrap().guid, Guid(device.guid().0 + u64::from(port)));
        }
    });
}
