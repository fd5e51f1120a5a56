//! What a device says of itself and its ports.

use bareib_verbs::time::Duration;
use bareib_verbs::wire::{Mad, Method, Smp, SmpAttribute};
use bareib_verbs::{Error, Gid, Guid, PKey, PortCapabilities, PortChanges, PortNumber, PortState};

use crate::fixture::{Node, PORT, for_each_card, with_pair};

#[test]
fn an_active_port_has_its_addresses_cached() {
    with_pair(async |wait, pair| {
        let device = pair.b.device;
        let port = device.query_port(wait, PORT).await.unwrap();
        assert_eq!((port.state, port.sm_lid), (PortState::ACTIVE, pair.a.port().lid));
        assert_eq!(port.gid(), Gid::new(Gid::DEFAULT_PREFIX, Guid(device.guid().0 + 1)));
        assert_eq!((device.gid(PORT, 0), device.gid(PORT, 1)), (Some(port.gid()), None));
        assert_eq!((device.find_gid(PORT, port.gid()), device.find_gid(PORT, Gid::default())), (Some(0), None));
        assert_eq!((device.pkey(PORT, 0), device.find_pkey(PORT, PKey(0x7fff))), (Some(PKey::DEFAULT), Some(0)));
        assert_eq!((device.find_pkey(PORT, PKey(0x8001)), device.find_pkey(PORT, PKey(0x8000))), (None, None));
        for number in [0, 3].map(PortNumber) {
            assert_eq!(device.query_port(wait, number).await, Err(Error::NoSuchPort(number)));
        }
    });
}

#[test]
fn a_port_advertises_and_withdraws_a_service() {
    with_pair(async |wait, pair| {
        let (before, service) = (pair.b.port().capabilities, PortCapabilities::DEVICE_MANAGEMENT);
        pair.b.device.modify_port(wait, PORT, PortChanges { set: service, ..Default::default() }).await.unwrap();
        assert!(!before.contains(service) && pair.b.port().capabilities == before | service);
        pair.b.device.modify_port(wait, PORT, PortChanges { clear: service, ..Default::default() }).await.unwrap();
        assert_eq!(pair.b.port().capabilities, before);
    });
}

#[test]
fn the_description_is_what_the_fabric_is_told() {
    with_pair(async |wait, pair| {
        let device = pair.b.device;
        assert_ne!(device.description(wait).await.unwrap(), [0; 64]);
        device.set_description(wait, "rack 4").await.unwrap();
        assert!(matches!(device.set_description(wait, &"x".repeat(65)).await, Err(Error::OutOfRange { most: 64, .. })));
        let ask = Mad::smp(Method::GET, SmpAttribute::NODE_DESCRIPTION, 0);
        let told = Smp(device.process_mad(wait, PORT, &ask, None).await.unwrap().0).data();
        assert!(told.starts_with(b"rack 4\0") && told == device.description(wait).await.unwrap());
    });
}

#[test]
fn a_port_that_stays_inactive_says_what_it_lacks() {
    for_each_card(async |wait, sim, kind| {
        let node = Node::start(wait, sim.add_card(kind)).await;
        let lack =
            async || node.device.wait_for_port(wait, PORT, Duration::from_secs(3)).await.unwrap_err().to_string();
        assert_eq!(lack().await, "port 1 has no link: check its cable");
        sim.add_switch([node.function]);
        assert_eq!(lack().await, "port 1 has a link, but no subnet manager has activated it");
    });
}
