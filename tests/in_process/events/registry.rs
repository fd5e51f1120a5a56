//! Clients that follow a machine's devices.

use std::sync::Mutex;

use bareib_verbs::{Device, DeviceClient, Error, Guid, Registry, Resource, Wait};

use crate::fixture::{Hca, for_each_card, leak, open};

type Calls = Mutex<Vec<(&'static str, &'static str, Guid)>>;

struct Client(&'static str, &'static Calls);

impl DeviceClient<Hca> for Client {
    fn added(&self, _: Wait, device: &'static Device<Hca>) {
        self.1.lock().unwrap().push((self.0, "gains", device.guid()));
    }

    fn removed(&self, _: Wait, device: &'static Device<Hca>) {
        self.1.lock().unwrap().push((self.0, "loses", device.guid()));
    }
}

#[test]
fn b5_each_client_is_told_of_each_device_once_whichever_came_first() {
    for_each_card(async |wait, sim, kind| {
        let (one, two) = (open(wait, sim.add_card(kind)).await.0, open(wait, sim.add_card(kind)).await.0);
        let (registry, calls) = (Registry::<Hca, 2, 2>::new(), leak(Calls::default()));
        let [a, b, c] = ["a", "b", "c"].map(|name| leak(Client(name, calls)));
        let told = || std::mem::take(&mut *calls.lock().unwrap());

        registry.register(wait, a).and(registry.add(wait, one)).and(registry.register(wait, b)).unwrap();
        assert_eq!(told(), [("a", "gains", one.guid()), ("b", "gains", one.guid())]);
        assert!(matches!(
            (registry.add(wait, one), registry.register(wait, a)),
            (Err(Error::Busy(_)), Err(Error::Busy(_)))
        ));
        assert_eq!(registry.register(wait, c), Err(Error::Exhausted(Resource::Clients)));
        registry.add(wait, two).unwrap();
        assert_eq!(told(), [("a", "gains", two.guid()), ("b", "gains", two.guid())]);

        for _ in 0..2 {
            registry.remove(wait, one);
            registry.unregister(wait, a);
        }
        assert_eq!(told(), [("b", "loses", one.guid()), ("a", "loses", one.guid()), ("a", "loses", two.guid())]);
        assert_eq!((registry.find(one.guid()), registry.find(two.guid())), (None, Some(two)));
    });
}
