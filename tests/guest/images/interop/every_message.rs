//! Two unikernels that send each other every message of the connection manager, for a capture.

use bareib_boot::{Card, Error};
use bareib_cm::rdma::PortSpace;
use bareib_cm::wire::{AlternateStatus, Reason, ResolveStatus};
use bareib_cm::{Event, Failure, Listen, Offer, Reject};
use bareib_verbs::{Cq, CqConfig, Qp, QpConfig, QpKind, QpSizes, ServiceId, Wait};

use crate::link_check::datagrams;
use crate::node::{Node, with_node};

/// Wireshark would take a service in the space for any transport to be SDP, and look for its greeting.
const SERVICE: ServiceId = PortSpace::TCP.service(7400);

pub async fn asks(wait: Wait) {
    with_node(wait, async |node| {
        let cq = node.manager.device().create_cq(wait, CqConfig::new(2)).await?;
        let (qp, request) = (create_qp(node, &cq).await?, node.request(SERVICE).await?);
        let resolution = node.resolve(PortSpace::UDP.service(datagrams::PORT), request.path).await?;
        assert_eq!(resolution.status(), ResolveStatus::FOUND);

        let refusal = node.connect(*qp, &request).await.err();
        assert!(matches!(refusal, Some(Failure::Rejected(reject)) if reject.reason() == Reason::CONSUMER));
        let (connection, _) = node.connect(*qp, &request).await?;
        connection.load_alternate(&request.path, &[])?;
        let event = connection.next_event(wait).await?;
        assert!(matches!(event, Event::AlternateReply(Some(reply)) if reply.status() == AlternateStatus::LOADED));
        Ok(connection.disconnect_and_wait(wait, *qp).await?)
    })
    .await;
}

pub async fn answers(wait: Wait) {
    with_node(wait, async |node| {
        let cq = node.manager.device().create_cq(wait, CqConfig::new(2)).await?;
        let (qp, listener) = (create_qp(node, &cq).await?, node.manager.listen(Listen::new(SERVICE))?);
        listener.next_request(wait).await?.0.reject(&Reject::consumer(b"not yet"))?;

        let (connection, _) = listener.next_request(wait).await?;
        connection.delay(24, &[])?;
        connection.accept_and_wait(wait, *qp, &Offer::default()).await?;
        assert!(matches!(connection.next_event(wait).await?, Event::AlternateRequest(_)));
        connection.answer_alternate(AlternateStatus::LOADED, &[], &[])?;
        Ok(connection.wait_for_disconnect(wait, *qp).await?)
    })
    .await;
}

async fn create_qp<'a>(node: &'a Node, cq: &'a Cq<Card>) -> Result<Qp<'a, Card>, Error> {
    Ok(node.pd.create_qp(node.wait, QpConfig::new(QpKind::Rc, QpSizes::new(1, 1), cq)).await?)
}
