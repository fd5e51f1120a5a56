//! The running card, as verbs sees it.

use bareib_hca_layout::{AT_ONCE, Mtt, Opcode};
use bareib_verbs::driver::{CqSpec, Driver, QpSpec, RegionSpec, SrqSpec, Start, Transition};
use bareib_verbs::platform::Platform;
use bareib_verbs::wire::Mad;
use bareib_verbs::{
    Capabilities, DmaAddr, Error, Fault, Gid, LKey, PortCapabilities, PortNumber, QpStatus, Qpn, Source, Wait,
};

use crate::{Card, Chip, Command, Family, Object};

/// A running card with chip `C`, on platform `P`. It is the `D` of a device.
pub struct Adapter<P: Platform, C> {
    pub(crate) card: Card<P>,
    pub(crate) chip: C,
}

#[expect(unsafe_code, reason = "the driver's promise to verbs")]
// SAFETY: the card is given only `Held`'s memory and what verbs passes in, as the chip promises, and
// one that will not give an object back is reset before anything is freed.
unsafe impl<P: Platform, C: Chip<P>> Driver for Adapter<P, C> {
    type Platform = P;
    type Events = C::Events;
    type Completions = C::Completions;
    type Work = C::Work;
    type Shared = C::Shared;

    async fn start(wait: Wait, start: Start<P>) -> Result<(Self, C::Events), Error> {
        let mut card = Card::claim(wait, &start, C::model).await?;
        match C::start(wait, &mut card).await {
            Ok((chip, events)) => Ok((Self { card, chip }, events)),
            Err(error) => {
                card.abandon(wait).await;
                Err(error)
            }
        }
    }

    async fn use_interrupts(&mut self, wait: Wait) -> Result<(), Error> {
        self.card.firmware.commands.use_events(true);
        self.card.run(wait, Command::new(Opcode::NOP, AT_ONCE), &[]).await.map(drop)
    }

    async fn create_events(&mut self, wait: Wait) -> Result<Option<C::Events>, Error> {
        self.chip.create_events(wait, &mut self.card).await
    }

    async fn stop(&mut self, wait: Wait) {
        self.card.take_down(wait).await;
    }

    async fn settle(&mut self, wait: Wait) {
        if let Some(hash) = self.card.unwritten_chain {
            // If this fails the card is stopped, and the next line resets it.
            let _ = self.card.publish_chain(wait, hash).await;
        }
        self.card.firmware.settle(wait).await;
    }

    fn check_health(&mut self) {
        self.card.firmware.commands.check_health();
    }

    fn fail(&mut self, fault: Fault) {
        self.card.firmware.commands.fail(fault);
    }

    fn fault(&self) -> Option<Fault> {
        self.card.firmware.commands.fault()
    }

    fn capabilities(&self) -> Capabilities {
        self.card.capabilities
    }

    async fn process_mad(
        &mut self,
        wait: Wait,
        port: PortNumber,
        mad: &Mad,
        source: Option<&Source>,
    ) -> Result<Mad, Error> {
        self.card.ask_agent(wait, port, mad, source).await
    }

    async fn set_port(&mut self, wait: Wait, port: PortNumber, services: PortCapabilities) -> Result<(), Error> {
        self.card.advertise(wait, port, services).await
    }

    async fn set_description(&mut self, wait: Wait, description: &[u8; 64]) -> Result<(), Error> {
        // Only the firmware's trap needs it, and older firmware has no such command.
        if self.card.family != Family::ConnectX {
            return Ok(());
        }
        match self.card.run(wait, Command::new(Opcode::SET_NODE, 1), description).await {
            Ok(_) | Err(Error::CommandFailed { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn create_pd(&mut self, wait: Wait, index: u16) -> Result<LKey, Error> {
        self.card.create_local_key(wait, index).await
    }

    async fn destroy_pd(&mut self, wait: Wait, index: u16) {
        self.card.destroy(wait, Object::Pd(index)).await;
    }

    async fn create_region(&mut self, wait: Wait, index: u16, spec: &RegionSpec) -> Result<LKey, Error> {
        self.card.create_region_key(wait, index, spec).await
    }

    async fn destroy_region(&mut self, wait: Wait, index: u16) {
        self.card.destroy(wait, Object::Region(index)).await;
    }

    fn page_list_entry(page: DmaAddr) -> [u8; 8] {
        Mtt::page(page).0
    }

    async fn create_cq(&mut self, wait: Wait, index: u16, spec: CqSpec) -> Result<C::Completions, Error> {
        self.chip.create_cq(wait, &mut self.card, index, spec).await
    }

    async fn destroy_cq(&mut self, wait: Wait, index: u16) {
        self.card.destroy(wait, Object::Cq(index)).await;
    }

    async fn create_qp(&mut self, wait: Wait, index: u16, spec: &QpSpec) -> Result<(Qpn, C::Work), Error> {
        self.card.held.slot_mut(Object::Qp(index)).qp = Some(*spec);
        Ok((self.card.qpn(index), self.chip.create_qp(wait, &mut self.card, index, spec).await?))
    }

    async fn modify_qp(&mut self, wait: Wait, index: u16, transition: &Transition) -> Result<(), Error> {
        self.move_qp(wait, index, transition).await
    }

    async fn query_qp(&mut self, wait: Wait, index: u16) -> Result<QpStatus, Error> {
        let (kind, qpn) = (self.card.qp_spec(index)?.kind, self.card.qpn(index));
        self.chip.query_qp(wait, &mut self.card, qpn, kind).await
    }

    async fn destroy_qp(&mut self, wait: Wait, index: u16) {
        self.card.leave_all_groups(wait, index).await;
        self.card.destroy(wait, Object::Qp(index)).await;
    }

    async fn set_membership(&mut self, wait: Wait, qp: u16, group: Gid, member: bool) -> Result<(), Error> {
        if member { self.card.join_group(wait, qp, group).await } else { self.card.leave_group(wait, qp, group).await }
    }

    async fn create_srq(&mut self, wait: Wait, index: u16, spec: &SrqSpec) -> Result<C::Shared, Error> {
        self.chip.create_srq(wait, &mut self.card, index, spec).await
    }

    async fn arm_srq(&mut self, wait: Wait, index: u16, limit: u16) -> Result<(), Error> {
        let arm = Command { input: limit.into(), ..Command::new(Opcode::ARM_SRQ, self.card.numbering.srq(index)) };
        self.card.run(wait, arm, &[]).await.map(drop)
    }

    async fn query_srq(&mut self, wait: Wait, index: u16) -> Result<u16, Error> {
        let number = self.card.numbering.srq(index);
        self.chip.query_srq(wait, &mut self.card, number).await
    }

    async fn destroy_srq(&mut self, wait: Wait, index: u16) {
        self.card.destroy(wait, Object::Srq(index)).await;
    }
}
