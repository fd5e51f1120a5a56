//! Handlers of a device.

use std::cell::RefCell;
use std::sync::OnceLock;

use bareib_mlx4_layout::{EventSubtype, EventType};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::wire::{Mad, MadStatus, Method, PortInfo, Smp, SmpAttribute};
use bareib_verbs::{
    CqConfig, Device, DeviceConfig, DeviceEvent, DeviceHandler, DeviceListener, Error, Fault, Interrupt, Lid, PKey,
    PortEvent, PortNumber, Unattended,
};

use super::{eqe, raise};
use crate::fixture::{AMPLE, Hca, Node, PORT, Recorder, claim, for_each_card, leak, masked, open, with_pair};

type Calls = Recorder<(&'static str, DeviceEvent)>;

/// Signs each event with its name, and may retire a listener at its first.
struct Client {
    name: &'static str,
    calls: &'static Calls,
    retires: OnceLock<&'static DeviceListener<Hca>>,
}

impl DeviceHandler<Hca> for Client {
    fn event(&self, _: &Interrupt, device: &'static Device<Hca>, event: DeviceEvent) {
        self.calls.record((self.name, event));
        self.retires.get().into_iter().for_each(|listener| device.retire_listener(listener));
    }
}

fn client(name: &'static str, calls: &'static Calls) -> (&'static Client, &'static DeviceListener<Hca>) {
    let client = leak(Client { name, calls, retires: OnceLock::new() });
    (client, leak(DeviceListener::new(client)))
}

#[test]
fn d1_d4_listeners_are_called_in_order_before_the_opener_until_they_go() {
    for_each_card(async |wait, sim, kind| {
        let (function, calls) = (sim.add_card(kind), Calls::new());
        let device = claim(function);
        device.open(wait, DeviceConfig::default(), client("opener", calls).0).await.unwrap();
        assert_eq!(device.open(wait, DeviceConfig::default(), &Unattended).await, Err(Error::Busy("the device")));
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| client(name, calls));
        [a, b, c, d].iter().for_each(|(_, listener)| device.register_listener(listener).unwrap());
        assert!(matches!(device.register_listener(b.1), Err(Error::Busy(_))));

        let port_down = eqe(EventType::PORT_CHANGE, 0).with_subtype(EventSubtype::PORT_DOWN).with_port(PORT);
        let order = async |raised: bool| {
            if !raised {
                raise(sim, function, port_down);
            }
            let first = calls.next(wait).await;
            let all = [first].into_iter().chain(calls.take());
            all.map(|(name, event)| (event == DeviceEvent::Port(PORT, PortEvent::Error)).then_some(name).unwrap())
                .collect::<Vec<_>>()
        };
        assert_eq!(order(false).await, ["a", "b", "c", "d", "opener"]);
        device.unregister_listener(wait, a.1);
        device.register_listener(a.1).unwrap();
        assert_eq!(order(false).await, ["b", "c", "d", "a", "opener"]);
        // One retires the next in line, and one itself, in the middle of a delivery.
        assert!(b.0.retires.set(c.1).and(d.0.retires.set(d.1)).is_ok());
        assert_eq!(order(false).await, ["b", "d", "a", "opener"]);
        // The interrupt is already on its way when this one goes.
        masked(|| {
            raise(sim, function, port_down);
            device.unregister_listener(wait, b.1);
        });
        assert_eq!(order(true).await, ["a", "opener"]);
    });
}

#[test]
fn d2_a_cable_pull_and_its_return_name_the_port() {
    with_pair(async |wait, pair| {
        pair.b.events.take();
        pair.sim.fabric(|fabric| fabric.unplug(pair.cables[1]));
        assert_eq!(pair.b.events.next(wait).await, DeviceEvent::Port(PORT, PortEvent::Error));
        pair.sim.fabric(|fabric| fabric.replug(pair.cables[1]));
        pair.b.device.wait_for_port(wait, PORT, AMPLE).await.unwrap();
        assert_eq!(pair.b.events.take().last(), Some(&DeviceEvent::Port(PORT, PortEvent::Active)));
    });
}

#[test]
fn d2_each_change_by_the_subnet_manager_raises_its_event_once_and_updates_the_cache() {
    for_each_card(async |wait, sim, kind| {
        let Node { device, events, .. } = Node::start(wait, sim.add_card(kind)).await;
        let smp = async |method, attribute, data| {
            let request = Mad(Smp(Mad::smp(method, attribute, 0).0).with_data(data).0);
            let answer = device.process_mad(wait, PORT, &request, None).await.unwrap();
            assert_eq!(answer.status(), MadStatus::OK);
            Smp(answer.0).data()
        };
        let expect = |event| assert_eq!(events.take(), [DeviceEvent::Port(PORT, event)]);
        type Change = fn(PortInfo) -> PortInfo;
        let changes: [(Change, _); 4] = [
            (|info| info.with_lid(Lid(9)), PortEvent::LidChange),
            (|info| info.with_sm_lid(Lid(4)), PortEvent::SmChange),
            (|info| info.with_gid_prefix(0xfec0 << 48), PortEvent::GidChange),
            (|info| info.with_client_reregister(true), PortEvent::ClientReregister),
        ];
        for (change, event) in changes {
            let info = PortInfo(smp(Method::GET, SmpAttribute::PORT_INFO, [0; 64]).await);
            let unmoved = info.with_state(Default::default()).with_physical_state(Default::default());
            smp(Method::SET, SmpAttribute::PORT_INFO, change(unmoved).0).await;
            expect(event);
        }
        let port = device.port(PORT).unwrap();
        assert_eq!((port.lid, port.sm_lid, device.gid(PORT, 0).unwrap().prefix()), (Lid(9), Lid(4), 0xfec0 << 48));

        let mut pkeys = [0; 64];
        pkeys[..6].copy_from_slice(&[0x00, 0x05, 0xff, 0xff, 0x80, 0x05]);
        smp(Method::SET, SmpAttribute::PKEY_TABLE, pkeys).await;
        expect(PortEvent::PKeyChange);
        assert_eq!([PKey(5), PKey::DEFAULT].map(|pkey| device.find_pkey(PORT, pkey)), [Some(2), Some(1)]);
    });
}

#[test]
fn d2_a_fault_that_only_the_error_buffer_shows_reaches_everyone_once() {
    with_pair(async |wait, pair| {
        let (device, listening) = (pair.b.device, Recorder::<DeviceEvent>::new());
        device.register_listener(leak(DeviceListener::new(listening))).unwrap();
        pair.b.events.take();
        pair.sim.fabric(|fabric| fabric.fail_card(pair.b.function.card()));
        let event = listening.next(wait).await;
        let DeviceEvent::Fatal(fault @ Fault::Internal(_)) = event else { panic!("{event:?}") };
        assert_eq!(device.create_cq(wait, CqConfig::new(1)).await.err(), Some(Error::DeviceFailed(fault)));
        assert_eq!((pair.b.events.take(), listening.take()), (vec![event], vec![]));
    });
}

#[test]
fn d2_a_card_that_shows_its_failure_twice_is_reported_once() {
    for_each_card(async |wait, sim, kind| {
        let function = sim.add_card(kind);
        let (_, events) = open(wait, function).await;
        masked(|| (0..2).for_each(|_| raise(sim, function, eqe(EventType::EQ_OVERFLOW, 0))));
        sim.sleep(wait, AMPLE).await;
        assert_eq!(events.take(), [DeviceEvent::Fatal(Fault::EventOverflow)]);
    });
}

#[test]
fn d3_an_unmapped_event_is_reported_and_an_unknown_one_counted_and_neither_resets() {
    with_pair(async |wait, pair| {
        let Node { device, events, function, .. } = pair.b;
        events.take();
        raise(pair.sim, function, eqe(EventType(0x3e), 0));
        raise(pair.sim, function, eqe(EventType::PORT_CHANGE, 0).with_subtype(EventSubtype(0x77)).with_port(PORT));
        assert_eq!(events.next(wait).await, DeviceEvent::Fatal(Fault::Unmapped(0x0977)));
        assert_eq!((device.counters().unknown_events, device.fault(), events.take()), (1, None, vec![]));
        device.wait_for_port(wait, PORT, AMPLE).await.unwrap();
    });
}

#[test]
fn d2_an_event_of_a_port_that_the_card_lacks_is_counted_and_reaches_nobody() {
    for_each_card(async |wait, sim, kind| {
        let function = sim.add_card(kind);
        let (device, events) = open(wait, function).await;
        let port_down = eqe(EventType::PORT_CHANGE, 0).with_subtype(EventSubtype::PORT_DOWN);
        [PortNumber(0), PortNumber(3), PORT]
            .into_iter()
            .for_each(|port| raise(sim, function, port_down.with_port(port)));
        assert_eq!(events.next(wait).await, DeviceEvent::Port(PORT, PortEvent::Error));
        assert_eq!((device.counters().stale_events, events.take()), (2, vec![]));
    });
}

/// Keeps each thread's warnings apart, since the tests share the one logger.
struct Warnings;

thread_local!(static WARNINGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        WARNINGS.with_borrow_mut(|lines| lines.push(record.args().to_string()));
    }

    fn flush(&self) {}
}

#[test]
fn d3_unknown_events_are_logged_from_the_first_and_ever_more_rarely() {
    log::set_logger(&Warnings).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    for_each_card(async |wait, sim, kind| {
        let function = sim.add_card(kind);
        let (device, _) = open(wait, function).await;
        WARNINGS.take();
        (1..=9).for_each(|nth| raise(sim, function, eqe(EventType(0x3e), 0).with_subtype(EventSubtype(nth))));
        sim.sleep(wait, Duration::from_millis(10)).await;
        let line = |nth| format!("card {}: event of unknown type 0x3e0{nth}", device.guid());
        assert_eq!((device.counters().unknown_events, WARNINGS.take()), (9, [1, 2, 4, 8].map(line).to_vec()));
    });
}
