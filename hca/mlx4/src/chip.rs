//! The family, as the shared driver sees it.

use bareib_hca::{Card, Chip, Events, Model};
use bareib_mlx4_layout::{Opcode, QpMailbox, SrqContext};
use bareib_verbs::driver::{CqSpec, QpSpec, SrqSpec, Transition};
use bareib_verbs::platform::Platform;
use bareib_verbs::{Error, QpKind, QpStatus, Qpn, Wait};

use crate::cq::Completions;
use crate::eq::Doorbell;
use crate::qp::{Rings, context};
use crate::rate::Rates;
use crate::receive::SharedRing;

/// The chips of the ConnectX family.
pub struct ConnectX {
    pub(crate) rates: Rates,
    /// How many event queues the firmware leaves free.
    pub(crate) free_eqs: usize,
}

#[expect(unsafe_code, reason = "the chip's promise")]
// SAFETY: each context names only its own object's ring and record, and goes through `give`.
unsafe impl<P: Platform> Chip<P> for ConnectX {
    type Events = Events<Doorbell<P::Registers>, true>;
    type Completions = Completions<P::Registers>;
    type Work = Rings<P::Registers>;
    type Shared = SharedRing;

    fn model(vendor: u16, device: u16) -> Option<Model> {
        crate::model(vendor, device)
    }

    async fn start(wait: Wait, card: &mut Card<P>) -> Result<(Self, Self::Events), Error> {
        crate::start::bring_up(wait, card).await
    }

    async fn create_events(&self, wait: Wait, card: &mut Card<P>) -> Result<Option<Self::Events>, Error> {
        if usize::from(card.event_queues) == self.free_eqs {
            return Ok(None);
        }
        crate::eq::create(wait, card, None).await.map(Some)
    }

    fn link_settings(&self) -> &[u8] {
        &[]
    }

    async fn create_cq(
        &self,
        wait: Wait,
        card: &mut Card<P>,
        index: u16,
        spec: CqSpec,
    ) -> Result<Self::Completions, Error> {
        crate::cq::create(wait, card, index, spec).await
    }

    async fn create_qp(&self, wait: Wait, card: &mut Card<P>, index: u16, spec: &QpSpec) -> Result<Self::Work, Error> {
        crate::qp::create(wait, card, index, spec, self.rates).await
    }

    fn qp_mailbox(&mut self, card: &Card<P>, index: u16, spec: &QpSpec, transition: &Transition) -> [u8; 256] {
        context::encode(crate::qp::fixed_context(card, index, spec, transition), spec.kind, transition, self.rates).0
    }

    async fn query_qp(&self, wait: Wait, card: &mut Card<P>, qpn: Qpn, kind: QpKind) -> Result<QpStatus, Error> {
        Ok(context::decode(&card.query::<QpMailbox>(wait, Opcode::QUERY_QP, qpn.0).await?.context(), kind))
    }

    async fn create_srq(
        &self,
        wait: Wait,
        card: &mut Card<P>,
        index: u16,
        spec: &SrqSpec,
    ) -> Result<SharedRing, Error> {
        crate::receive::create_shared(wait, card, index, spec).await
    }

    async fn query_srq(&self, wait: Wait, card: &mut Card<P>, number: u32) -> Result<u16, Error> {
        Ok(card.query::<SrqContext>(wait, Opcode::QUERY_SRQ, number).await?.limit())
    }
}
