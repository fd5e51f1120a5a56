//! The agent's task: whatever needs a firmware command.

use bareib_verbs::driver::Driver;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{QpAttributes, QpState, Source, Wait};

use super::Agent;
use super::queues::{Queues, activate};
use crate::wire::{Class, Mad, Method};
use crate::{Error, Peer};

/// An answer that finds no send buffer for this long is of no more use, and holds up the next.
const ANSWER_TIME: Duration = Duration::from_millis(100);

/// A datagram that has passed the checks.
pub struct Job {
    pub from: Peer,
    pub source: Source,
    pub mad: Mad,
}

impl<D: Driver> Agent<D> {
    /// Has the firmware answer subnet management and performance requests, for ever.
    pub async fn run(&self, wait: Wait) -> ! {
        loop {
            let next = || {
                let mut tables = self.tables.lock();
                let (stalled, job) = (core::mem::take(&mut tables.stalled), tables.for_firmware.pop_front());
                (stalled || job.is_some()).then_some((stalled, job))
            };
            let (stalled, job) = self.changed.until(wait, next).await;
            if stalled && let Err(error) = self.recover(wait).await {
                log::warn!("card {}: cannot restart QP0 or QP1: {error}", self.device.guid());
            }
            if let Some(job) = job
                && let Err(error) = self.serve(wait, &job).await
            {
                self.count(|counters| &mut counters.failed);
                log::debug!("card {}: no answer to LID {}: {error}", self.device.guid(), job.from.lid);
            }
        }
    }

    async fn serve(&self, wait: Wait, Job { from, source, mad }: &Job) -> Result<(), Error> {
        let answer = self.device.process_mad(wait, from.port, mad, Some(source)).await?;
        if mad.method() == Method::TRAP_REPRESS {
            return Ok(());
        }
        let answer = answer.with_returning(mad.class() == Class::SUBNET_DIRECTED);
        self.device.timeout(wait, ANSWER_TIME, self.send(wait, from, &answer)).await.unwrap_or(Err(Error::NoBuffer))
    }

    /// A failed send stops a send queue, and a datagram that is too long stops a whole queue pair.
    async fn recover(&self, wait: Wait) -> Result<(), Error> {
        let qps = self.queues.lock().as_ref().map(Queues::all).unwrap_or_default();
        for qp in qps {
            match qp.query(wait).await?.state {
                QpState::Sqe => qp.modify(wait, &QpAttributes::to(QpState::Rts)).await?,
                QpState::Error => {
                    qp.modify(wait, &QpAttributes::to(QpState::Reset)).await?;
                    activate(wait, qp, || self.queues.lock().as_ref().ok_or(Error::Stopped)?.fill(qp)).await?;
                }
                _ => {}
            }
        }
        // A reset discards the completions that would have said so.
        self.device.as_handler(wait, |interrupt| self.announce_room(interrupt));
        Ok(())
    }
}
