//! The role that runs the subnet manager, connects, and moves the data.

use bareib_boot::{Card, Error, StackConfig, with_stack};
use bareib_cm::wire::{Reason, Rep};
use bareib_cm::{Connect, Failure, Identifier, Patience};
use bareib_kernel::{SystemClock, entropy, println};
use bareib_mad::wire::PathRecord;
use bareib_mad::{PathQuery, SubnetManager};
use bareib_verbs::time::Clock;
use bareib_verbs::{Gid, Qp, QpRef, Remote, SendRequest, Wait};

use crate::disk;
use crate::link::{Link, PAUSE, PORT, SERVICE, TRANSFER_SIZE, ask_lab, step};

static SUBNET: SubnetManager<Card> = SubnetManager::new();

/// Four seconds a message, so that the server does not ask for the lost RTU again before the data comes.
const UNHURRIED: Patience = Patience { response_time: 20, retries: 7 };

pub async fn run(wait: Wait) -> Result<(), Error> {
    with_stack(wait, StackConfig { subnet_manager: Some((&SUBNET, PORT)), ..StackConfig::default() }, async |manager| {
        let link = Link::new(wait, manager).await?;
        link.wait_for_port(wait).await?;
        let path = step(wait, find_server(wait, &link)).await?;

        let (first, first_qp, reply) = step(wait, connect(wait, &link, Connect::new(SERVICE, path))).await?;
        write_and_read_back(
            wait,
            &link,
            *first_qp,
            Remote::from_bytes(&reply.private_data()).ok_or("the REP announces no memory")?,
        )
        .await?;

        ask_lab(wait, "drop the next RTU").await?;
        let unhurried = Connect { patience: UNHURRIED, ..Connect::new(SERVICE, path) };
        let (second, second_qp, _) = step(wait, connect(wait, &link, unhurried)).await?;
        link.say(wait, *second_qp, "data before the RTU").await?;
        link.hear(wait).await?;

        for (connection, qp) in [(first, first_qp), (second, second_qp)] {
            step(wait, connection.disconnect_and_wait(wait, *qp)).await?;
            println!("DREQ sent: QP {} is disconnected", qp.number()?);
        }
        disk::write_and_read_back(wait, &link, path, reply.guid()).await
    })
    .await
}

/// Asks the subnet administrator for a path to the only other port, once the manager has found it.
async fn find_server(wait: Wait, link: &Link) -> Result<PathRecord, Error> {
    let own = link.manager.device().port(PORT)?;
    loop {
        if let Some((guid, _)) = SUBNET.topology().adapter_ports().find(|(guid, _)| *guid != own.guid) {
            match link.manager.agent().path(wait, PORT, &PathQuery::to(Gid::new(own.gid_prefix, guid))).await {
                Err(bareib_mad::Error::NoPath(_)) => {}
                outcome => return Ok(outcome?),
            }
        }
        SystemClock.sleep(wait, PAUSE).await;
    }
}

async fn connect<'a>(
    wait: Wait,
    link: &'a Link,
    request: Connect<'_>,
) -> Result<(Identifier<Card>, Qp<'a, Card>, Rep), Error> {
    let qp = link.qp(wait).await?;
    println!("sending REQ from QP {} to LID {}", qp.number()?, request.path.destination_lid());
    loop {
        match link.manager.connect(wait, *qp, &request).await {
            Ok((connection, reply)) => {
                println!("REP received from QP {}; RTU sent", reply.qpn());
                return Ok((connection, qp, reply));
            }
            Err(Failure::Rejected(reject)) if reject.reason() == Reason::INVALID_SERVICE_ID => {
                SystemClock.sleep(wait, PAUSE).await
            }
            Err(failure) => return Err(failure.into()),
        }
    }
}

async fn write_and_read_back(wait: Wait, link: &Link, qp: QpRef<Card>, remote: Remote) -> Result<(), Error> {
    let pool = link.manager.device().create_pool(wait, 2, TRANSFER_SIZE).await?;
    let (mut original, copy) = pool.take().zip(pool.take()).ok_or("the pool has too few buffers")?;
    // No two words are alike, so data in the wrong place cannot compare equal.
    let seed = entropy();
    original.as_chunks_mut().0.iter_mut().zip(0u64..).for_each(|(word, place)| *word = (seed ^ place).to_be_bytes());

    qp.post_send([SendRequest::write(original, remote), SendRequest::read(copy, remote)])?;
    let (written, read) = (link.complete(wait).await?, link.complete(wait).await?);
    if written.buffers.is_empty() || !written.buffers.slices().eq(read.buffers.slices()) {
        return Err("the data that was read back differs".into());
    }
    println!("{} KiB written by RDMA, read back and compared: equal", TRANSFER_SIZE >> 10);
    Ok(())
}
