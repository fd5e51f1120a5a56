//! A client of the firmware. Each case boots on a fresh machine, with the firmware on a second one.
#![no_std]
#![no_main]

use bareib_boot::{Card, Error, StackConfig, path_to_target, with_stack};
use bareib_cm::{Connect, Manager};
use bareib_verbs::{
    Buffer, Completion, Cq, CqConfig, PortNumber, QpConfig, QpKind, QpRef, QpSizes, Remote, SendRequest, ServiceId,
    Status, Wait,
};

const SERVICE: ServiceId = ServiceId(0x0200_0000_0000_0001);
const PORT: PortNumber = PortNumber(1);
const MEMORY_SIZE: usize = 64 << 10;

bareib_boot::cases![
    target = env!("CARGO_BIN_EXE_firmware");
    text_comes_back_in_capitals,
    a_write_past_the_end_harms_no_other_client,
];

async fn text_comes_back_in_capitals(wait: Wait) -> Result<(), Error> {
    with_stack(wait, StackConfig::default(), async |manager| {
        // More clients than the firmware serves at once.
        for _ in 0..5 {
            with_client(wait, manager, async |client| client.check_service(wait).await).await?;
        }
        Ok(())
    })
    .await
}

async fn a_write_past_the_end_harms_no_other_client(wait: Wait) -> Result<(), Error> {
    with_stack(wait, StackConfig::default(), async |manager| {
        with_client(wait, manager, async |careful| {
            with_client(wait, manager, async |careless| {
                let write = SendRequest::write(careless.buffer(wait, MEMORY_SIZE).await?, careless.memory.plus(1));
                careless.qp.post_send([write])?;
                let failure = careless.cq.next(wait).await?.result.err();
                assert_eq!(failure.map(|failure| failure.status), Some(Status::RemoteAccess));
                Ok(())
            })
            .await?;
            careful.check_service(wait).await
        })
        .await
    })
    .await
}

struct Client<'a> {
    qp: QpRef<Card>,
    cq: &'a Cq<Card>,
    memory: Remote,
}

/// Connects to the firmware, runs `work` and disconnects.
async fn with_client(
    wait: Wait,
    manager: &'static Manager<Card>,
    work: impl AsyncFnOnce(&Client) -> Result<(), Error>,
) -> Result<(), Error> {
    let path = path_to_target(wait, manager, PORT).await?;
    let pd = manager.device().create_pd(wait).await?;
    let cq = manager.device().create_cq(wait, CqConfig::new(4)).await?;
    let qp = pd.create_qp(wait, QpConfig::new(QpKind::Rc, QpSizes::new(2, 1), &cq)).await?;
    let (connection, reply) = manager.connect(wait, *qp, &Connect::new(SERVICE, path)).await?;
    let memory = Remote::from_bytes(&reply.private_data()).ok_or("the reply announces no memory")?;
    work(&Client { qp: *qp, cq: &cq, memory }).await?;
    Ok(connection.disconnect_and_wait(wait, *qp).await?)
}

impl Client<'_> {
    /// Has two different texts turned into capitals, and compares every byte.
    async fn check_service(&self, wait: Wait) -> Result<(), Error> {
        for (line, wanted) in [("Bare metal, ", "BARE METAL, "), ("over InfiniBand. ", "OVER INFINIBAND. ")] {
            let mut text = self.buffer(wait, MEMORY_SIZE).await?;
            text.iter_mut().zip(line.bytes().cycle()).for_each(|(place, byte)| *place = byte);

            self.qp.post_receive([self.buffer(wait, 1).await?])?;
            let message = self.buffer(wait, 1).await?;
            self.qp.post_send([SendRequest::write(text, self.memory).unsignalled(), SendRequest::send(message)])?;
            // The message has gone, and it has come back.
            self.complete(wait).await?;
            self.complete(wait).await?;

            self.qp.post_send([SendRequest::read(self.buffer(wait, MEMORY_SIZE).await?, self.memory)])?;
            let result = self.complete(wait).await?.buffers.pop().ok_or("the read gave no buffer back")?;
            assert!(result.iter().copied().eq(wanted.bytes().cycle().take(MEMORY_SIZE)), "{line:?} came back wrong");
        }
        Ok(())
    }

    async fn buffer(&self, wait: Wait, size: usize) -> Result<Buffer, Error> {
        Ok(self.qp.device().create_pool(wait, 1, size).await?.take().ok_or("no buffer is free")?)
    }

    async fn complete(&self, wait: Wait) -> Result<Completion<Card>, Error> {
        let completion = self.cq.next(wait).await?;
        completion.result?;
        Ok(completion)
    }
}
