//! Handlers that share an address: zero-sized ones, and a struct and its first field.

use bareib_emu::CardKind;
use bareib_mad::wire::{Class, Mad};
use bareib_mad::{ClassHandler, Peer};
use bareib_verbs::{ConnectionHandler, Device, DeviceClient, Error, Event, Interrupt, QpEvent, QpRef, Registry, Wait};

use crate::fixture::{Hca, Node, PORT, for_each_card, leak, open, simulate};

/// A handler of every kind that does nothing. It has the size of `T`.
#[repr(transparent)]
struct Stub<T>(T);

impl<T: Sync> ConnectionHandler<Hca> for Stub<T> {
    fn event(&self, _: &Interrupt, _: QpRef<Hca>, _: Event<QpEvent>) {}
}

impl<T: Sync> ClassHandler for Stub<T> {
    fn receive(&self, _: &Interrupt, _: &Peer, _: &Mad) {}
}

impl<T: Sync> DeviceClient<Hca> for Stub<T> {
    fn added(&self, _: Wait, _: &'static Device<Hca>) {}
    fn removed(&self, _: Wait, _: &'static Device<Hca>) {}
}

trait AnyHandler: ConnectionHandler<Hca> + ClassHandler + DeviceClient<Hca> {}

impl<T: Sync> AnyHandler for Stub<T> {}

/// Returns pairs of references, each with whether both are the same handler.
fn create_cases() -> [(&'static dyn AnyHandler, &'static dyn AnyHandler, bool); 5] {
    let zero_sized = leak(Stub(Stub(())));
    let sized = leak(Stub(Stub(0_u8)));
    // The bytes give these two values of one zero-sized type different addresses.
    let separated = leak([(Stub(()), 0_u8), (Stub(()), 0)]);
    [
        (zero_sized, &zero_sized.0, false),
        (sized, &sized.0, false),
        (&sized.0, leak(Stub(0_u8)), false),
        (sized, sized, true),
        (&separated[0].0, &separated[1].0, true),
    ]
}

#[test]
fn f41_c1_only_the_holder_frees_the_connection_handler_slot() {
    for_each_card(async |wait, sim, kind| {
        let (device, _) = open(wait, sim.add_card(kind)).await;
        for (index, (holder, other, is_same)) in create_cases().into_iter().enumerate() {
            device.register_connection_handler(holder).unwrap();
            device.unregister_connection_handler(wait, other);
            let is_busy = matches!(device.register_connection_handler(holder), Err(Error::Busy(_)));
            assert_eq!(is_busy, !is_same, "case {index}");
            device.retire_connection_handler(holder);
        }
    });
}

#[test]
fn f41_only_the_holder_frees_a_management_class() {
    simulate(async |wait, sim| {
        let agent = Node::start(wait, sim.add_card(CardKind::default())).await.cm.agent();
        for (index, (holder, other, is_same)) in create_cases().into_iter().enumerate() {
            agent.register(PORT, Class::DEVICE, holder).unwrap();
            agent.retire(other);
            let expected = if is_same { Ok(()) } else { Err(bareib_mad::Error::ClassTaken(Class::DEVICE)) };
            assert_eq!(agent.register(PORT, Class::DEVICE, holder), expected, "case {index}");
            agent.retire(holder);
        }
    });
}

#[test]
fn f41_a_registry_distinguishes_clients_that_share_an_address() {
    simulate(async |wait, _| {
        for (index, (holder, other, is_same)) in create_cases().into_iter().enumerate() {
            let registry = Registry::<Hca>::new();
            let is_busy = |client| matches!(registry.register(wait, client), Err(Error::Busy(_)));
            registry.register(wait, holder).unwrap();
            assert_eq!(is_busy(other), is_same, "case {index}");
            registry.unregister(wait, other);
            assert_eq!(is_busy(holder), !is_same, "case {index}");
        }
    });
}

#[test]
fn f41_a_handler_with_a_borrow_can_be_passed_and_frees_nothing() {
    simulate(async |wait, sim| {
        let (device, _) = open(wait, sim.add_card(CardKind::default())).await;
        let (holder, local) = (leak(Stub(&0_u8)), 0_u8);
        device.register_connection_handler(holder).unwrap();
        device.unregister_connection_handler(wait, &Stub(&local));
        assert!(matches!(device.register_connection_handler(holder), Err(Error::Busy(_))));
    });
}
