//! The unikernel's half of each meeting with a program on Linux's libraries.

use bareib_boot::{Card, Error};
use bareib_cm::rdma::PortSpace;
use bareib_cm::wire::Reason;
use bareib_cm::{Connect, Event, Failure, Listen, Offer, Patience, Reject};
use bareib_kernel::println;
use bareib_verbs::{
    Access, Cq, CqConfig, Outcome, QpConfig, QpKind, QpRef, QpSizes, RKey, ReceiveRequest, Region, Remote, SendRequest,
    SrqConfig,
};

use crate::meeting::*;
use crate::node::{Node, PORT};

const OWN: Side = Side::Unikernel;
const PEER: Side = Side::Linux;
const DEPTH: u32 = 8;
/// Few tries, because a LAP is to use them all up. Linux asks for more time when a REQ needs it.
const BRIEF: Patience = Patience { response_time: 19, retries: 2 };

pub async fn attend_all(node: &Node) -> Result<(), Error> {
    for meeting in meetings() {
        attend(node, meeting).await?;
    }
    Ok(())
}

async fn attend(node: &Node, meeting: Meeting) -> Result<(), Error> {
    let (wait, pd) = (node.wait, &node.pd);
    let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC;
    let memory = &pd.create_region(wait, MEMORY, access).await?;
    memory.write(0, &core::array::from_fn::<_, MEMORY, _>(|offset| meeting.initial(OWN, offset)))?;

    let cq = &pd.device().create_cq(wait, CqConfig::new(2 * DEPTH)).await?;
    let srq = match meeting.kind {
        Kind::Shared => Some(pd.create_srq(wait, SrqConfig::new(DEPTH)).await?),
        _ => None,
    };
    let kind = if meeting.kind == Kind::Unreliable { QpKind::Uc } else { QpKind::Rc };
    let config = QpConfig { srq: srq.as_ref(), ..QpConfig::new(kind, QpSizes::new(DEPTH, DEPTH), cq) };
    let qp = pd.create_qp(wait, config).await?;
    node.manager.prepare(wait, *qp, PORT).await?;
    for step in meeting.steps().filter(|step| step.arrival().is_some()) {
        let room = memory.span(step.far..step.far + ROOM)?;
        match &srq {
            Some(srq) => srq.post_receive([ReceiveRequest::new(&room)])?,
            None => qp.post_receive([ReceiveRequest::new(&room)])?,
        }
    }

    let end = End { node, meeting, memory, cq, qp: *qp };
    if meeting.caller == OWN { end.call().await } else { end.answer().await }?;
    println!("passed {meeting:?}");
    Ok(())
}

struct End<'a> {
    node: &'a Node,
    meeting: Meeting,
    memory: &'a Region<'a, Card>,
    cq: &'a Cq<Card>,
    qp: QpRef<Card>,
}

impl End<'_> {
    async fn call(&self) -> Result<(), Error> {
        let Self { node, meeting, qp, .. } = *self;
        let (greeting, offers_path) = (self.greeting::<REQ_DATA>(), meeting.kind == Kind::Reliable);
        let request = node.request(PortSpace::IB.service(meeting.port)).await?.with_private_data(&greeting);
        let request = if offers_path { Connect { patience: BRIEF, ..request } } else { request };
        let (connection, reply) = match node.connect(qp, &request).await {
            Err(Failure::Rejected(reject)) if meeting.kind == Kind::Refused => {
                assert_eq!(reject.reason(), Reason::CONSUMER);
                meeting.announced::<REJ_DATA>(PEER, &reject.private_data());
                return Ok(());
            }
            outcome => outcome?,
        };
        assert_ne!(meeting.kind, Kind::Refused);
        assert_eq!(reply.shared_receive(), meeting.kind == Kind::Shared);
        if offers_path {
            // Linux never answers.
            connection.load_alternate(&request.path, &[])?;
            assert_eq!(connection.next_event(node.wait).await?, Event::AlternateReply(None));
        }
        self.exchange(meeting.announced::<REP_DATA>(PEER, &reply.private_data())).await?;
        connection.disconnect(&[])?;
        let event = connection.next_event(node.wait).await?;
        assert!(matches!(event, Event::Disconnected(Some(_))), "a DREQ led to {event:?}");
        Ok(())
    }

    async fn answer(&self) -> Result<(), Error> {
        let Self { node: &Node { wait, manager, .. }, meeting, qp, .. } = *self;
        let listener = manager.listen(Listen::new(PortSpace::IB.service(meeting.port)))?;
        let (connection, request) = listener.next_request(wait).await?;
        let remote = meeting.announced::<REQ_DATA>(PEER, &request.message.private_data());
        assert_eq!(request.message.shared_receive(), meeting.kind == Kind::Shared);
        // Linux must take an MRA before either answer.
        connection.delay(24, &[])?;
        if meeting.kind == Kind::Refused {
            return Ok(connection.reject(&Reject::consumer(&self.greeting::<REJ_DATA>()))?);
        }
        connection.accept_and_wait(wait, qp, &Offer::new(&self.greeting::<REP_DATA>())).await?;
        self.exchange(remote).await?;
        Ok(connection.wait_for_disconnect(wait, qp).await?)
    }

    fn greeting<const N: usize>(&self) -> [u8; N] {
        let Remote { address, key } = self.memory.remote();
        self.meeting.greeting(OWN, (address, key.0))
    }

    async fn exchange(&self, (address, key): (u64, u32)) -> Result<(), Error> {
        for step in self.meeting.steps() {
            let near = &self.memory.span(step.near..step.near + step.length)?;
            let far = Remote { address, key: RKey(key) }.plus(step.far as u64);
            let request = match step.operation {
                Operation::Send(None) => SendRequest::send(near),
                Operation::Send(Some(word)) => SendRequest::send_with_immediate(near, word),
                Operation::Write(None) => SendRequest::write(near, far),
                Operation::Write(Some(word)) => SendRequest::write_with_immediate(near, far, word),
                Operation::Read => SendRequest::read(near, far),
                Operation::Swap(word) => {
                    SendRequest::compare_and_swap(near, far, self.meeting.initial_word(PEER, step.far), word)
                }
                Operation::Add(word) => SendRequest::fetch_and_add(near, far, word),
            };
            self.qp.post_send([request.id(step.near as u64)])?;
        }

        let (mut steps, mut arrivals) = (self.meeting.steps(), self.meeting.steps().filter_map(Step::arrival));
        for _ in 0..steps.clone().count() + arrivals.clone().count() {
            let completion = self.cq.next(self.node.wait).await?;
            match completion.result? {
                Outcome::Received(message) => assert_eq!(Some((message.len, message.immediate)), arrivals.next()),
                _ => assert_eq!(Some(completion.id), steps.next().map(|step| step.near as u64)),
            }
        }
        let mut bytes = [0; MEMORY];
        self.memory.read(0, &mut bytes)?;
        self.meeting.check_memory(OWN, &bytes);
        Ok(())
    }
}
