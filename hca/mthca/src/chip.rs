//! The family, as the shared driver sees it.

use bareib_hca::icm::Table;
use bareib_hca::{Card, Chip, Model};
use bareib_mthca_layout::{InitPort, Opcode, QpMailbox};
use bareib_verbs::driver::{CqSpec, QpSpec, SrqSpec, Transition};
use bareib_verbs::platform::Platform;
use bareib_verbs::{Error, MAX_PORTS, QpKind, QpStatus, Qpn, Wait};

use crate::cq::{self, Completions};
use crate::eq::Events;
use crate::qp::{self, Rings};
use crate::rate::Rates;
use crate::srq::{self, SharedRing};
use crate::start;

/// The chips of the InfiniHost family.
pub struct InfiniHost {
    pub(crate) rates: Rates,
    /// What the firmware says that a port can do, which it wants to be told again.
    pub(crate) port: InitPort,
    /// The records of incoming reads and atomics, by the queue pair's slot.
    pub(crate) responders: Table,
    /// The links' rates when a queue pair last moved.
    pub(crate) link_rates: [u8; MAX_PORTS],
}

#[expect(unsafe_code, reason = "the chip's promise")]
// SAFETY: each context names only its own object's ring and records, and goes through `give`. A send
// names its address vector or headers, which lie in its own queue pair's ring.
unsafe impl<P: Platform> Chip<P> for InfiniHost {
    type Events = Events<P::Registers>;
    type Completions = Completions<P::Registers>;
    type Work = Rings<P::Registers>;
    type Shared = SharedRing<P::Registers>;

    fn model(vendor: u16, device: u16) -> Option<Model> {
        crate::model(vendor, device)
    }

    async fn start(wait: Wait, card: &mut Card<P>) -> Result<(Self, Self::Events), Error> {
        start::bring_up(wait, card).await
    }

    fn link_settings(&self) -> &[u8] {
        &self.port.0
    }

    async fn create_cq(
        &self,
        wait: Wait,
        card: &mut Card<P>,
        index: u16,
        spec: CqSpec,
    ) -> Result<Self::Completions, Error> {
        cq::create(wait, card, index, spec).await
    }

    async fn create_qp(&self, wait: Wait, card: &mut Card<P>, index: u16, spec: &QpSpec) -> Result<Self::Work, Error> {
        qp::create(wait, card, self, index, spec).await
    }

    fn qp_mailbox(&mut self, card: &Card<P>, index: u16, spec: &QpSpec, transition: &Transition) -> [u8; 256] {
        self.link_rates = transition.link_rates;
        self.encode(self.fixed_context(card, index, spec), spec.kind, transition).0
    }

    async fn query_qp(&self, wait: Wait, card: &mut Card<P>, qpn: Qpn, kind: QpKind) -> Result<QpStatus, Error> {
        let answer: QpMailbox = card.query(wait, Opcode::QUERY_QP, qpn.0).await?;
        Ok(self.decode(&answer.context(), kind))
    }

    async fn create_srq(
        &self,
        wait: Wait,
        card: &mut Card<P>,
        index: u16,
        spec: &SrqSpec,
    ) -> Result<Self::Shared, Error> {
        srq::create(wait, card, index, spec).await
    }

    async fn query_srq(&self, wait: Wait, card: &mut Card<P>, number: u32) -> Result<u16, Error> {
        srq::limit(wait, card, number).await
    }
}
