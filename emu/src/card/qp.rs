//! Creating, querying and destroying queue pairs.

use bareib_hca_layout::registers::UAR_PAGE_SIZE;
use bareib_hca_layout::{QpOptions, QpState, Service};
use bareib_verbs::time::{Duration, Instant};
use bareib_verbs::{PortNumber, Qpn};

use super::{Card, Command, Context, Core, Family, Outcome, Summary, Table, WorkQueues, transition};
use crate::transport::{self, Qp, State};

/// How many QP0s lie side by side, and how many QP1s.
pub(crate) const SPECIAL_PORTS: u32 = 2;

pub(super) type ContextOf<F> = <<F as Family>::Queues as WorkQueues<F>>::Context;

pub(crate) struct QueuePair<F: Family> {
    pub transport: Qp,
    pub queues: F::Queues,
    /// The context as it lies in ICM.
    stored: ContextOf<F>,
    /// Whether the context's alternate path has been loaded and not yet migrated to.
    pub has_alternate: bool,
    /// Whether it is in the card's ready list, and under which time in its timers.
    pub ready: bool,
    pub timer: Option<Instant>,
    /// In the error state: the pause before the last look at the receive queue.
    pub poll_interval: Duration,
}

impl<F: Family> Card<F> {
    /// The index of the first of a block of special QPs, or nothing for the number that hands them back to the firmware.
    pub fn special_block(&self, base: u32, alignment: u32) -> Outcome<Option<u32>> {
        require!(base.is_multiple_of(alignment), Alignment, "QP {base:#x} cannot be the first special one");
        let index = (base != 0).then(|| self.core.qp_index(base));
        index.map_or(Ok(()), |index| self.core.check_unreserved(Table::Qp, index.into())).map(|()| index)
    }

    /// The index of a port's QP0 or QP1, if software serves them.
    pub(super) fn special_index(&self, qpn: Qpn, port: PortNumber) -> Option<u32> {
        self.special[qpn.0 as usize].map(|base| base + u32::from(port.0) - 1)
    }

    /// Which special QP of which port has an index.
    pub(super) fn special_role(&self, index: u32) -> Option<(Qpn, PortNumber)> {
        [Qpn::SMI, Qpn::GSI].into_iter().zip(self.special).find_map(|(role, base)| {
            let offset = index.checked_sub(base?).filter(|&offset| offset < SPECIAL_PORTS)?;
            Some((role, PortNumber(offset as u8 + 1)))
        })
    }

    pub(super) fn qp_mailbox(&mut self, command: Command) -> Outcome<(QpOptions, ContextOf<F>)> {
        let (options, context) = ContextOf::<F>::unpack(&self.core.input(command)?);
        self.core.check_reserved(&options);
        self.core.check_reserved(&context);
        context.paths().iter().for_each(|path| self.core.check_reserved(path));
        Ok((options, context))
    }

    /// Lets the family take a doorbell for a QP's send or receive queue, and gives the QP a turn.
    pub fn ring_qp(
        &mut self,
        page: u32,
        qpn: Qpn,
        sends: bool,
        take: impl FnOnce(&mut F::Queues, &mut Core<F>) -> Outcome,
    ) -> Outcome {
        let index = self.core.qp_index(qpn.0);
        // A doorbell comes after every earlier write.
        sends.then(|| self.barrier());
        self.core.bus.activity.send_doorbells += u64::from(sends);
        let qp = self.qps.get_mut(&index).ok_or_else(|| broken!(Doorbell, "QP {qpn} is in reset"))?;
        let uar = qp.queues.context().summary().uar;
        require!(page == uar, Doorbell, "QP {qpn} belongs to UAR page {uar}, not {page}");
        let early = sends && matches!(qp.transport.state(), State::Init | State::ReadyToReceive);
        require!(!early, Doorbell, "QP {qpn} is not yet ready to send");
        let outcome = take(&mut qp.queues, &mut self.core);
        sends.then(|| self.watch(index));
        self.wake(index);
        outcome
    }

    pub(super) fn create_qp(&mut self, command: Command) -> Outcome {
        let (index, context) = (self.core.qp_index(command.number), self.qp_mailbox(command)?.1);
        let Summary { qpn, service, pd, uar, send_cq, receive_cq, srq, .. } = context.summary();
        require!(!self.qps.contains_key(&index), QpTransition, "QP {qpn} is not in reset");
        require!(qpn.0 == command.number, Parameter, "the context of QP {qpn} is given for QP {:#x}", command.number);
        let service = match (service, self.special_role(index)) {
            (Service::RC, None) => transport::Service::Reliable,
            (Service::UC, None) => transport::Service::Unreliable,
            (Service::UD, None) => transport::Service::Datagram,
            (Service::MLX, Some((role, _))) => transport::Service::Special(role),
            (service, _) => return Err(broken!(Parameter, "QP {qpn} cannot have the transport {service:?}")),
        };
        self.core.check_pd(pd)?;
        self.core.check_uar(uar)?;
        self.core.cq(send_cq)?;
        self.core.cq(receive_cq)?;
        srq.map(|srq| self.core.srq(srq)).transpose()?;
        let transport = Qp::new(qpn, service, transition::attributes(&context, false)?);
        let queues = F::Queues::new(&mut self.core, context)?;
        self.core.store(Table::Qp, index, context.as_ref())?;
        let poll_interval = Duration::ZERO;
        let qp = QueuePair {
            transport,
            queues,
            stored: context,
            has_alternate: false,
            ready: false,
            timer: None,
            poll_interval,
        };
        self.qps.insert(index, qp);
        Ok(())
    }

    pub fn query_qp(&mut self, command: Command) -> Outcome {
        let qp = self.qps.get_mut(&self.core.qp_index(command.number));
        let context = qp.map(|qp| (qp.current_context(), qp)).map(|(context, qp)| qp.queues.describe(context));
        self.core.answer(command, &context.unwrap_or_default().pack())
    }

    pub fn destroy_qp(&mut self, command: Command) -> Outcome {
        let index = self.core.qp_index(command.number);
        let Some(qp) = self.qps.remove(&index) else { return Ok(()) };
        if let Some(timer) = qp.timer {
            self.timers.remove(&(timer, index));
        }
        self.core.release(Table::Qp, index, qp.stored.as_ref())
    }

    pub(super) fn require_unused(&self, kind: &str, number: u32, uses: impl Fn(&Summary) -> bool) -> Outcome {
        let user = self.qps.values().map(|qp| qp.queues.context().summary()).find(uses);
        user.map_or(Ok(()), |user| Err(broken!(Object, "QP {} still uses {kind} {number:#x}", user.qpn)))
    }
}

impl<F: Family> QueuePair<F> {
    /// The context, brought up to date with the transport's state and path.
    pub fn current_context(&mut self) -> ContextOf<F> {
        let attributes = &self.transport.attributes;
        if self.has_alternate && attributes.alternate.is_none() {
            self.queues.set_context(self.queues.context().migrate());
            self.has_alternate = false;
        }
        let state = match self.transport.state() {
            State::Init => QpState::INIT,
            State::ReadyToReceive => QpState::RTR,
            State::ReadyToSend => QpState::RTS,
            State::Draining { .. } => QpState::SQ_DRAINING,
            State::Drained => QpState::SQD,
            State::SendError => QpState::SQ_ERROR,
            State::Error => QpState::ERROR,
        };
        self.queues.context().with_progress(
            state,
            transition::migration_code(attributes.migration),
            self.transport.psns(),
        )
    }
}

impl<F: Family> Core<F> {
    pub fn uar_pages(&self) -> u32 {
        (1 << 20 << self.profile.device.log_uar_megabytes()) / UAR_PAGE_SIZE as u32
    }

    /// Checks the UAR page that a context names. A card with memory of its own is not told how many are in use.
    pub fn check_uar(&self, page: u32) -> Outcome {
        require!(page >= self.profile.reserved_uars, ReservedIndex, "the firmware keeps UAR page {page}");
        let told = if self.profile.pci.memory.is_empty() { 1 << self.tables.log_uars().min(31) } else { u32::MAX };
        let pages = self.uar_pages().min(told);
        require!(page < pages, Parameter, "UAR page {page} is past the last of {pages}");
        Ok(())
    }
}
