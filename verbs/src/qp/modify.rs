//! Moving a queue pair from state to state, and asking the card about it.

use core::sync::atomic::Ordering::Release;

use super::queues::{Kept, Queues};
use super::{QpAttributes, QpRef, QpState, QpStatus, transitions};
use crate::device::Control;
use crate::driver::{Driver, Transition, WorkQueues};
use crate::time::{Clock, Duration};
use crate::{Access, Buffers, Device, Error, PortNumber, Wait};

/// How long a queue pair is given to leave its shared receive queue. Some cards never say that it has.
const LEAVING_TIME: Duration = Duration::from_millis(100);

impl Kept {
    fn updated(self, attributes: &QpAttributes) -> Self {
        Self {
            port: attributes.port.unwrap_or(self.port),
            pkey_index: attributes.pkey_index.unwrap_or(self.pkey_index),
            qkey: attributes.qkey.unwrap_or(self.qkey),
            send_psn: attributes.send_psn.unwrap_or(self.send_psn),
            access: attributes.access.unwrap_or(self.access),
            responder_resources: attributes.responder_resources.unwrap_or(self.responder_resources),
        }
    }

    /// Reads and atomics need responder resources, so with none the card must refuse them.
    fn effective_access(&self) -> Access {
        if self.responder_resources == 0 {
            self.access & Access::REMOTE_WRITE
        } else {
            self.access - Access::LOCAL_WRITE
        }
    }
}

impl<D: Driver> Queues<D> {
    /// Records that the card has the QP in `state`. Leaving RTR rings the doorbell for the sends that were held.
    fn set_state(&mut self, device: &Device<D>, state: QpState) {
        let previous = core::mem::replace(&mut self.state, state);
        if state == QpState::Rtr {
            self.rings.hold_sends();
        } else if previous == QpState::Rtr && self.can_ring_sends() && !device.is_silent() {
            self.rings.release_sends(self.send.head);
            self.ring_sends(device);
        }
    }

    /// Follows the card into an error state. A queue pair that is being reset stays so.
    #[cold]
    pub(super) fn note_failure(&mut self, device: &Device<D>, state: QpState) {
        if !matches!(self.state, QpState::Reset | QpState::Error) {
            self.set_state(device, state);
        }
    }
}

impl<D: Driver> QpRef<D> {
    /// Changes its state and attributes. If it is refused, nothing changes.
    ///
    /// A move to [`QpState::Error`] flushes every request through the completion queue. A move to
    /// [`QpState::Reset`] discards its completions, and its buffers go to their pools.
    ///
    /// If the future is dropped, the card may have made the move. [`query`](Self::query) tells, and
    /// starts the sends that were posted in RTR if it finds RTS.
    pub async fn modify(self, wait: Wait, attributes: &QpAttributes) -> Result<(), Error> {
        let (device, index) = (self.0.device, self.0.key.index);
        let mut control = device.control(wait).await;
        let (kind, from, old) = self.with_queues(|queues| (queues.kind, queues.state, queues.kept))?;
        let to = attributes.state.unwrap_or(from);
        transitions::check(kind, from, to, attributes.mask())?;
        let fresh = Kept { port: kind.special_port().unwrap_or_default(), ..Kept::default() };
        // A move to the reset state that was dropped half-way has left the old values.
        let kept = if [from, to].contains(&QpState::Reset) { fresh } else { old }.updated(attributes);
        attributes.check(device, kept.port)?;
        // Leaving the reset state resets too: the rings start clean even if an earlier move was dropped half-way.
        if to == QpState::Reset || from == QpState::Reset {
            control.reset_qp(index).await;
        }
        if to != QpState::Reset {
            control.driver()?;
            // If this future is dropped the command still runs, and the next move must build on it.
            self.with_queues(|queues| queues.kept = kept)?;
            let mut attributes = *attributes;
            if attributes.access.is_some() || attributes.responder_resources.is_some() {
                attributes.access = Some(kept.effective_access());
            }
            let link_rate = |place| device.port(PortNumber(place as u8 + 1)).map_or(0, |port| port.link_rate());
            let transition =
                Transition { from, to, port: kept.port, link_rates: core::array::from_fn(link_rate), attributes };
            if let Err(error) = control.driver()?.modify_qp(wait, index, &transition).await {
                self.with_queues(|queues| queues.kept = old)?;
                self.check_unnoticed_failure(&mut control, &transition, error).await?;
                return Err(error);
            }
        }
        self.with_queues(|queues| {
            // A failure that was noted meanwhile is newer than this move.
            if queues.state == from || to == QpState::Error {
                queues.set_state(device, to);
            }
            queues.kept = kept;
        })
    }

    /// A queue pair can fail unnoticed. The card then refuses a move, with a status that does not say why.
    async fn check_unnoticed_failure(
        self,
        control: &mut Control<D>,
        &Transition { from, to, .. }: &Transition,
        refusal: Error,
    ) -> Result<(), Error> {
        let wait = control.wait;
        if matches!(refusal, Error::CommandFailed { .. })
            && from != QpState::Reset
            && let Ok(QpStatus { state, .. }) = control.driver()?.query_qp(wait, self.0.key.index).await
            && state != from
            && matches!(state, QpState::Sqe | QpState::Error)
        {
            self.with_queues(|queues| queues.note_failure(self.0.device, state))?;
            return Err(Error::IllegalTransition { from: state, to });
        }
        Ok(())
    }

    /// Asks the card for its state and attributes.
    pub async fn query(self, wait: Wait) -> Result<QpStatus, Error> {
        let mut control = self.0.device.control(wait).await;
        let (known, kept) = self.with_queues(|queues| (queues.state, queues.kept))?;
        if known == QpState::Reset {
            return Ok(QpStatus { attributes: QpAttributes::to(known), ..QpStatus::default() });
        }
        let mut status = control.driver()?.query_qp(wait, self.0.key.index).await?;
        status.attributes.state = Some(status.state);
        // The card is not told the port of a datagram queue pair until it is ready to receive.
        if matches!(status.state, QpState::Init) {
            status.attributes.port = Some(kept.port);
        }
        self.with_queues(|queues| {
            // A failure that was noted during the command may be newer than `status`.
            if status.state != QpState::Reset && (queues.state == known || status.state == QpState::Error) {
                queues.set_state(self.0.device, status.state);
            }
            queues.kept.port = status.attributes.port.unwrap_or(kept.port);
        })?;
        Ok(status)
    }
}

impl<D: Driver> Control<D> {
    /// Takes a queue pair from the card, and gives back its buffers. Doing it twice is harmless.
    async fn reset_qp(&mut self, index: u16) -> Buffers {
        let (device, wait) = (self.device, self.wait);
        let body = &device.qps.slot(index).body;
        let stop = |queues: &mut Queues<D>| (core::mem::take(&mut queues.state), queues.srq, queues.kept.port);
        let Some((from, srq, port)) = body.queues.lock().as_mut().map(stop) else { return Buffers::new() };
        let Some(driver) = &mut self.card.driver else { return Buffers::new() };
        let transition =
            |from, to| Transition { from, to, port, link_rates: [0; _], attributes: QpAttributes::default() };
        // Receives that it has taken from a shared queue come back only if it passes through the error state.
        if srq.is_some()
            && from != QpState::Reset
            && driver.modify_qp(wait, index, &transition(from, QpState::Error)).await.is_ok()
        {
            let left = device.changed.until(wait, || body.has_left_shared_queue().then_some(()));
            // If it never says so, what it kept returns when the shared queue is destroyed.
            let _ = device.timeout(wait, LEAVING_TIME, left).await;
        }
        // If the card will not do this, the driver stops it, which serves as well.
        let _ = driver.modify_qp(wait, index, &transition(from, QpState::Reset)).await;
        body.left_shared_queue.store(false, Release);
        device.reclaim_all(index)
    }

    pub(crate) async fn tear_down_qp(&mut self, index: u16) -> Buffers {
        let (device, wait) = (self.device, self.wait);
        let buffers = self.reset_qp(index).await;
        let queues = device.qps.slot(index).body.queues.lock().take();
        if let Some(queues) = queues {
            for (cq, claim) in [queues.send.cq, queues.receive.cq].into_iter().zip(queues.claims) {
                if let (Some(open), Some(claim)) = (device.cqs.slot(cq).body.open.lock().as_mut(), claim) {
                    open.budget.release(claim);
                }
            }
            self.free_array(queues.records);
        }
        if let Some(driver) = &mut self.card.driver {
            driver.destroy_qp(wait, index).await;
        }
        buffers
    }
}
