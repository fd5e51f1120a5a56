//! A service that returns every message, standing in for a storage target, and its client.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bareib_cm::{Connect, Failure, Identifier, Listen, Offer, Request};
use bareib_verbs::{Direction, Qp, QpKind, SendRequest, Wait};
use embassy_futures::select::select;

use super::SERVICE;
use crate::fixture::{End, Hca, Node, PORT};

const RECEIVES: usize = 8;

#[derive(Default)]
pub struct Echo {
    /// Requests that it has taken.
    pub requests: Cell<usize>,
    /// Sessions that are established now.
    pub sessions: Cell<usize>,
    /// Sessions that data established, for lack of an RTU.
    pub established_by_data: Cell<usize>,
    /// Every message, in the order that they came.
    pub messages: RefCell<Vec<Vec<u8>>>,
}

impl Echo {
    /// Serves [`SERVICE`] on `node`.
    pub fn start(node: Node, backlog: u16) -> Rc<Self> {
        let listener = node.cm.listen(Listen { backlog, ..Listen::new(SERVICE) }).unwrap();
        let (echo, machine) = (Rc::<Self>::default(), node.function.machine());
        let shared = echo.clone();
        machine.spawn(async move |wait| {
            while let Ok((connection, request)) = listener.next_request(wait).await {
                shared.requests.update(|count| count + 1);
                let shared = shared.clone();
                // A session that fails drops its identifier and queue pair, which is all there is to do.
                machine.spawn(async move |wait| _ = shared.session(wait, node, connection, request).await);
            }
        });
        echo
    }

    async fn session(
        &self,
        wait: Wait,
        node: Node,
        connection: Identifier<Hca>,
        request: Request,
    ) -> Result<(), Failure> {
        let end = End::new(wait, node).await;
        let qp = end.qp(wait, QpKind::Rc).await;
        node.cm.prepare(wait, *qp, request.port).await?;
        qp.post_receive((0..RECEIVES).map(|_| end.buffer())).unwrap();
        let rtu = connection.accept_and_wait(wait, *qp, &Offer::default()).await?;
        self.established_by_data.update(|count| count + usize::from(rtu.is_none()));
        self.sessions.update(|count| count + 1);
        let serve = async {
            while let Ok(completion) = end.cq.next(wait).await {
                if completion.received().is_some() {
                    self.messages.borrow_mut().push(completion.buffers.slices().flatten().copied().collect());
                    qp.post_receive([end.buffer()]).unwrap();
                    qp.post_send([SendRequest::send(completion.buffers)]).unwrap();
                }
            }
        };
        select(serve, connection.wait_for_disconnect(wait, *qp)).await;
        self.sessions.update(|count| count - 1);
        Ok(())
    }
}

pub struct Client {
    pub connection: Identifier<Hca>,
    pub qp: Qp<'static, Hca>,
    end: End,
}

impl Client {
    pub async fn connect(wait: Wait, node: Node, connect: &Connect<'_>) -> Result<Self, Failure> {
        let end = End::new(wait, node).await;
        let qp = end.qp(wait, QpKind::Rc).await.into_static();
        node.cm.prepare(wait, *qp, PORT).await?;
        let (connection, _) = node.cm.connect(wait, *qp, connect).await?;
        Ok(Self { connection, qp, end })
    }

    /// Sends `messages` at once, and checks that each comes back in its turn.
    pub async fn exchange(&self, wait: Wait, messages: &[&[u8]]) {
        self.qp.post_receive(messages.iter().map(|_| self.end.buffer())).unwrap();
        self.qp.post_send(messages.iter().map(|message| SendRequest::send(self.end.filled(message)))).unwrap();
        let mut returned = Vec::new();
        for _ in 0..2 * messages.len() {
            let completion = self.end.next(wait).await;
            assert!(completion.result.is_ok(), "{completion:?}");
            if completion.direction == Direction::Receive {
                returned.push(completion.buffers.slices().flatten().copied().collect::<Vec<_>>());
            }
        }
        assert_eq!(returned, messages);
    }

    pub async fn disconnect(self, wait: Wait) {
        self.connection.disconnect_and_wait(wait, *self.qp).await.unwrap();
    }
}
