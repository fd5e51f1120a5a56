//! Datagrams of any class into QP0 and QP1 of a card that runs everything: the agent with the firmware behind it, the
//! subnet manager and administrator, device management, and the connection manager with the target's listeners.

use bareib_cm::Connect;
use bareib_cm::machine::{Endpoint, Machine, Node, Ports, Slot};
use bareib_cm::wire::Transport;
use bareib_mad::wire::{Class, ClassPortInfo, Mad, MadStatus, Method, Smp, SmpAttribute, fill, request};
use bareib_mad::{DirectedRoute, GroupQuery, PathQuery, Peer, Retry};
use bareib_test_support::PORT;
use bareib_test_support::nvmeof::build_rdma_header;
use bareib_verbs::time::{Duration, Instant};
use bareib_verbs::wire::Grh;
use bareib_verbs::{Gid, Guid, PKey, PortNumber, Qpn};

use crate::channels::{MOMENT, Protocol};
use crate::nvmeof::Nvme;
use crate::script::{operations, step, steps};
use crate::srp::{Srp, login};
use crate::world::World;

// The bytes are the datagram. The argument's low four bits are the service level, the next adds a global route header,
// and the next has the following datagram sent at once.
operations! {
    General,
    Subnet,
    Directed,
}

/// The cards see no violation, and the server still answers afterwards, unless a write has changed its port.
pub fn run(input: &[u8]) -> usize {
    World::with(async |wait, world| {
        let (agent, [own, server]) =
            (world.initiator.cm.agent(), [world.initiator, world.server].map(|node| node.port()));
        let (general, before) = (Peer::general(PORT, server.lid), world.server.cm.agent().counters().sent);
        let mut has_written = false;
        for (operation, argument, bytes) in steps(input) {
            let mad = Mad(fill(bytes));
            let global =
                (argument & 0x10 != 0).then(|| Grh::new().with_source(own.gid()).with_destination(server.gid()));
            let peer = match operation {
                Op::General => Peer { global, ..general },
                Op::Subnet => Peer { qpn: Qpn::SMI, ..general },
                Op::Directed => Peer::directed(PORT),
            };
            let is_sent = agent.try_send(&Peer { service_level: argument & 0xf, ..peer }, &mad).is_ok();
            let is_subnet = matches!(mad.class(), Class::SUBNET | Class::SUBNET_DIRECTED);
            has_written |= is_sent && operation != Op::General && is_subnet && mad.method() == Method::SET;
            if argument & 0x20 == 0 {
                world.rest(wait, MOMENT).await;
            }
        }
        world.rest(wait, MOMENT).await;
        let answers = (world.server.cm.agent().counters().sent - before) as usize;
        if has_written {
            // Long enough for the subnet manager to sweep.
            world.rest(wait, Duration::from_millis(50)).await;
            return (answers, false);
        }
        let probe = request(Class::DEVICE, 1, Method::GET, ClassPortInfo::ATTRIBUTE);
        let answer = agent.request(wait, &general, &probe, Retry::ADMINISTRATION).await;
        assert_eq!(answer.map(|answer| answer.status()), Ok(MadStatus::OK));
        // A request may name time-outs of hours.
        (answers, world.settles(wait, Duration::from_millis(200)).await)
    })
}

struct AnyPort;

impl Ports for AnyPort {
    fn port_of(&self, _: Gid) -> Option<PortNumber> {
        Some(PORT)
    }

    fn is_member(&self, _: PortNumber, _: PKey) -> bool {
        true
    }
}

/// The REQ that a connection manager makes of `connect`.
fn connection_request(connect: &Connect<'_>) -> Mad {
    let node = Node { guid: Guid(1), ack_delay: 8, responder_resources: 4, initiator_depth: 4, migrates: true };
    let mut slots = heapless::Vec::<Slot<()>, 1>::new();
    let mut machine = Machine::new(node, 1, &mut slots);
    let (id, qp) =
        (machine.create(()), Endpoint { qpn: Qpn(9), transport: Transport::RELIABLE, shared_receive: false });
    machine.connect(Instant::ZERO, id.unwrap(), qp, connect, &AnyPort).unwrap();
    machine.transmit().unwrap().1
}

/// A request of each class, all of them at once, and each attribute whose change the driver follows.
pub fn seeds() -> Vec<Vec<u8>> {
    World::with(async |wait, world| {
        let (own, server, path) = (world.initiator.port().gid(), world.server.port().gid(), world.path());
        let device = |attribute, modifier| request(Class::DEVICE, 1, Method::GET, attribute).with_modifier(modifier);
        let general = [
            device(0x10, 0),
            device(0x11, 1),
            device(0x12, 1 << 16),
            request(Class::PERFORMANCE, 1, Method::GET, ClassPortInfo::ATTRIBUTE),
            PathQuery::to(server).request(own),
            GroupQuery::broadcast(PKey::DEFAULT).request(Method::SET, own),
            connection_request(&Connect::new(Srp::service(world), path).with_private_data(&login(world).0)),
            connection_request(&Connect {
                alternate: Some(path),
                ..Connect::new(Nvme::service(world), path).with_private_data(&build_rdma_header(0).0)
            }),
        ];
        let mut seeds: Vec<_> = general
            .iter()
            .zip([0, 0x10].iter().cycle())
            .map(|(mad, flags)| step(Op::General, *flags, &mad.0))
            .collect();
        seeds.push(general.map(|mad| step(Op::General, 0x20, &mad.0)).concat());
        for method in [Method::GET, Method::SET, Method::TRAP] {
            seeds.push(step(Op::Subnet, 0, &Mad::smp(method, SmpAttribute::SM_INFO, 0).0));
        }
        let route = DirectedRoute::default().then(PORT).unwrap();
        seeds.push(step(Op::Directed, 0, &route.request(Method::GET, SmpAttribute::NODE_DESCRIPTION, 0, [0; _]).0));
        use SmpAttribute as A;
        for attribute in [A::PORT_INFO, A::PKEY_TABLE, A::GUID_INFO, A::SL_TO_VL_TABLE] {
            let present = world.server.device.process_mad(wait, PORT, &Mad::smp(Method::GET, attribute, 0), None).await;
            let mut data = Smp(present.unwrap().0).data();
            // In a port's description, these bits would ask for a change of state.
            data[32..34].fill(0);
            seeds.push(step(Op::Directed, 0, &route.request(Method::SET, attribute, 0, data).0));
        }
        (seeds, true)
    })
}
