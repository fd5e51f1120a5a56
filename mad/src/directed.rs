//! Directed routes, by which a subnet manager reaches ports that have no address yet.

use bareib_verbs::{Lid, PortNumber};

use crate::wire::{Class, Mad, Method, Smp, SmpAttribute, fill};

/// The hops that a packet's path has room for.
const LONGEST_PATH: u8 = 63;

/// The ports to leave by, from the local one on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DirectedRoute {
    /// As on the wire, the first hop is at index 1.
    ports: [u8; Self::MAX_HOPS + 1],
    hops: u8,
}

impl DirectedRoute {
    /// The longest route.
    pub const MAX_HOPS: usize = 14;

    /// The route that goes on through `port`, unless it would be too long.
    pub fn then(mut self, port: PortNumber) -> Option<Self> {
        self.hops += 1;
        *self.ports.get_mut(usize::from(self.hops))? = port.0;
        Some(self)
    }

    /// A request to the node at the end of the route.
    pub fn request(self, method: Method, attribute: SmpAttribute, modifier: u32, data: [u8; 64]) -> Mad {
        let header = Mad::smp(method, attribute, modifier).with_class(Class::SUBNET_DIRECTED).with_hop_count(self.hops);
        let smp = Smp(header.0).with_route_source(Lid::PERMISSIVE).with_route_destination(Lid::PERMISSIVE);
        Mad(smp.with_initial_path(fill(self.ports)).with_data(data).0)
    }
}

/// `mad` as it is once an adapter's `port` has taken it in. None if it is to be discarded.
///
/// An adapter forwards nothing, so it must be the last hop of a request or the first of a response.
pub(crate) fn arrive(mad: &Mad, port: PortNumber) -> Option<Mad> {
    if mad.class() != Class::SUBNET_DIRECTED {
        return Some(*mad);
    }
    let (smp, pointer, count) = (Smp(mad.0), mad.hop_pointer(), mad.hop_count());
    match mad.returning() {
        _ if count > LONGEST_PATH => None,
        // The route went on by LID after its directed part.
        false if pointer == count + 1 => Some(*mad),
        true if pointer == 0 => Some(*mad),
        false if pointer == count && smp.route_destination() == Lid::PERMISSIVE => {
            let mut way_back = smp.return_path();
            way_back[usize::from(pointer)] = port.0;
            Some(Mad(smp.with_return_path(way_back).0).with_hop_pointer(pointer + 1))
        }
        true if pointer == 1 && smp.route_source() == Lid::PERMISSIVE => Some(mad.with_hop_pointer(0)),
        _ => None,
    }
}

/// `mad` as it leaves an adapter's `port`. None if its route does not lead out of that port.
pub(crate) fn depart(mad: &Mad, port: PortNumber) -> Option<Mad> {
    if mad.class() != Class::SUBNET_DIRECTED {
        return Some(*mad);
    }
    let (smp, pointer, count) = (Smp(mad.0), mad.hop_pointer(), mad.hop_count());
    match mad.returning() {
        _ if count > LONGEST_PATH => None,
        false if smp.route_source() != Lid::PERMISSIVE => Some(*mad),
        true if smp.route_destination() != Lid::PERMISSIVE => Some(*mad),
        false if pointer == 0 && count > 0 && smp.initial_path()[1] == port.0 => Some(mad.with_hop_pointer(1)),
        true if pointer == count + 1 && count > 0 && smp.return_path()[usize::from(count)] == port.0 => {
            Some(mad.with_hop_pointer(count))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::wire::{MadStatus, response};

    #[test]
    fn a_request_crosses_a_cable_and_its_response_returns() {
        let (near, far) = (PortNumber(1), PortNumber(2));
        let request =
            DirectedRoute::default().then(near).unwrap().request(Method::GET, SmpAttribute::NODE_INFO, 0, [0; 64]);
        assert_eq!(depart(&request, far), None);
        let taken = arrive(&depart(&request, near).unwrap(), far).unwrap();
        assert_eq!((taken.hop_pointer(), Smp(taken.0).return_path()[1]), (2, far.0));

        let answer = response(&taken, MadStatus::OK);
        assert_eq!(depart(&answer, near), None);
        assert_eq!(arrive(&depart(&answer, far).unwrap(), near).unwrap().hop_pointer(), 0);
    }

    #[test]
    fn an_adapter_does_not_forward() {
        let through = DirectedRoute::default().then(PortNumber(1)).unwrap().then(PortNumber(2)).unwrap();
        let request = through.request(Method::GET, SmpAttribute::NODE_INFO, 0, [0; 64]);
        assert_eq!(arrive(&depart(&request, PortNumber(1)).unwrap(), PortNumber(1)), None);
    }

    proptest! {
        #[test]
        fn a_path_that_is_too_long_is_discarded(bytes: [u8; 256], near in 0..3u8) {
            let smp = Smp(bytes).with_route_source(Lid::PERMISSIVE).with_route_destination(Lid::PERMISSIVE);
            let mad = Mad(smp.0).with_class(Class::SUBNET_DIRECTED);
            let mad = mad.with_hop_pointer(mad.hop_count().wrapping_add(near));
            let passed = arrive(&mad, PortNumber(1)).or(depart(&mad, PortNumber(1)));
            prop_assert!(passed.is_none() || mad.hop_count() <= LONGEST_PATH);
        }
    }
}
