//! The moves of queue pairs from state to state.

use bareib_hca_layout::{DIRECT_TO_RESET, Opcode, REPORT_DRAINED};
use bareib_verbs::driver::{QpSpec, Transition};
use bareib_verbs::platform::Platform;
use bareib_verbs::{Error, QpKind, QpState, Qpn, Wait};

use crate::held::Part;
use crate::{Adapter, Card, Chip, Command, Family, Object};

fn opcode(from: QpState, to: QpState) -> Result<Opcode, Error> {
    use QpState::{Init, Reset, Rtr, Rts, Sqd, Sqe};
    Ok(match (from, to) {
        (_, Reset) => Opcode::TO_RESET_QP,
        (_, QpState::Error) => Opcode::TO_ERROR_QP,
        (Reset, Init) => Opcode::RESET_TO_INIT_QP,
        (Init, Init) => Opcode::INIT_TO_INIT_QP,
        (Init, Rtr) => Opcode::INIT_TO_RTR_QP,
        (Rtr, Rts) => Opcode::RTR_TO_RTS_QP,
        (Rts, Rts) => Opcode::RTS_TO_RTS_QP,
        (Rts, Sqd) => Opcode::RTS_TO_SQD_QP,
        (Sqd, Sqd) => Opcode::SQD_TO_SQD_QP,
        (Sqd, Rts) => Opcode::SQD_TO_RTS_QP,
        (Sqe, Rts) => Opcode::SQ_ERROR_TO_RTS_QP,
        _ => return Err(Error::IllegalTransition { from, to }),
    })
}

impl<P: Platform> Card<P> {
    /// The number of the queue pair that is, or will next be, in a slot.
    pub fn qpn(&self, index: u16) -> Qpn {
        self.numbering.qpn(index, self.held.slot(Object::Qp(index)).salt)
    }

    pub(crate) fn qp_spec(&self, index: u16) -> Result<QpSpec, Error> {
        self.held.slot(Object::Qp(index)).qp.ok_or(Error::Stale)
    }
}

impl<P: Platform, C: Chip<P>> Adapter<P, C> {
    pub(crate) async fn move_qp(&mut self, wait: Wait, index: u16, transition: &Transition) -> Result<(), Error> {
        let (Self { card, chip }, Transition { from, to, .. }) = (self, *transition);
        let (object, spec) = (Object::Qp(index), card.qp_spec(index)?);
        let mut change = Command::new(opcode(from, to)?, card.qpn(index).0);
        if to == QpState::Reset {
            change.modifier = DIRECT_TO_RESET;
            // mthca could do without the last context, but Linux always takes it.
            change.output =
                if card.family == Family::ConnectX { 0 } else { card.firmware.commands.output().address().0 };
            card.take(wait, (object, Part::Context), change).await;
        } else {
            if transition.attributes.notify_drained == Some(true) {
                change.number |= REPORT_DRAINED;
            }
            let mailbox = chip.qp_mailbox(card, index, &spec, transition);
            card.give(wait, object, change, &mailbox).await?;
        }
        // A link is of no use while nothing would answer the subnet manager. The move to RTR may have been dropped.
        match (spec.kind, to) {
            (QpKind::Smi(port), QpState::Rtr | QpState::Rts) => {
                card.raise_link(wait, port, chip.link_settings()).await?
            }
            (QpKind::Smi(port), QpState::Reset | QpState::Error) => card.drop_link(wait, port).await,
            _ => {}
        }
        Ok(())
    }
}
