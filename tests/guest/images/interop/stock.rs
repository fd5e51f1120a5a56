//! Clients for the servers of `ucmatose` and `udaddy`.

use bareib_boot::Error;
use bareib_cm::rdma::{DATAGRAM_QKEY, PortSpace};
use bareib_cm::wire::ResolveStatus;
use bareib_kernel::println;
use bareib_verbs::wire::Grh;
use bareib_verbs::{Address, CqConfig, Destination, Direction, SendRequest};
use heapless::Vec;

use crate::link_check::datagrams::{self, DEPTH};
use crate::link_check::messages::{COUNT, Messages, SIZE, Tally};
use crate::node::{Node, PORT};

/// The most connections that a test holds at once.
pub const MANY: usize = 200;

/// The server sends nothing until it has all `count` connections.
pub async fn call_ucmatose(node: &Node, port: u16, count: usize) -> Result<(), Error> {
    let (wait, request) = (node.wait, node.request(PortSpace::TCP.service(port)).await?);
    let messages = Messages::new(wait, &node.pd, count).await?;
    let mut connections = Vec::<_, MANY>::new();
    for place in 0..count {
        let qp = messages.create_qp(wait).await?;
        node.manager.prepare(wait, *qp, PORT).await?;
        messages.expect(*qp, place)?;
        connections.extend([(node.connect(*qp, &request).await?.0, qp, Tally::default())]);
    }
    while !connections.iter().all(|(.., tally)| tally.is_complete()) {
        let completion = messages.cq.next(wait).await?;
        let (_, qp, tally) = &mut connections[completion.id as usize];
        assert!(completion.qp == **qp, "{completion:?} is on another queue pair than its request");
        tally.add(&completion)?;
        if completion.direction == Direction::Receive && tally.received == COUNT {
            messages.send(**qp, completion.id as usize)?;
        }
    }
    for (connection, qp, _) in &connections {
        connection.wait_for_disconnect(wait, **qp).await?;
    }
    assert!(messages.cq.poll().is_none(), "there are more completions than requests");
    println!("called ucmatose with {count} connections");
    Ok(())
}

/// The server replies with the start of its receive buffer: room for a header, and then what it was sent.
pub async fn call_udaddy(node: &Node) -> Result<(), Error> {
    let (wait, device, path) = (node.wait, node.manager.device(), node.path().await?);
    let cq = device.create_cq(wait, CqConfig::new(2 * DEPTH)).await?;
    let pool = device.create_pool(wait, (DEPTH + COUNT) as usize, Grh::SIZE + SIZE).await?;
    let qp = datagrams::open(wait, &node.pd, &cq, &pool, PORT).await?;

    let reply = node.resolve(PortSpace::UDP.service(datagrams::PORT), path).await?;
    assert_eq!((reply.status(), reply.qkey()), (ResolveStatus::FOUND, DATAGRAM_QKEY));
    let handle = device.address_handle(Address::new(PORT, path.destination_lid()))?;
    let server = Destination::new(handle, reply.qpn(), reply.qkey());
    let data: [u8; SIZE] = core::array::from_fn(|index| !index as u8);
    while let Some(mut buffer) = pool.take() {
        buffer.assign(&data)?;
        qp.post_send([SendRequest::send_with_immediate(buffer, qp.number()?.0).to(&server)])?;
    }

    let mut replies = 0;
    for _ in 0..2 * COUNT {
        if let Some((datagram, bytes)) = datagrams::arrival(cq.next(wait).await?)? {
            assert_eq!((datagram.source.lid, datagram.source.qpn), (path.destination_lid(), reply.qpn()));
            assert_eq!(bytes[2 * Grh::SIZE..], data[..SIZE - Grh::SIZE]);
            replies += 1;
        }
    }
    assert_eq!(replies, COUNT);
    println!("called udaddy");
    Ok(())
}
