//! An initiator that reads and writes, and logs in again by any path when its session fails.

use std::cell::Cell;
use std::rc::Rc;

use bareib_storage::Protocol;
use bareib_storage::srp::wire::Function;
use bareib_test_support::connection::{Fallible, Resources};
use bareib_verbs::Wait;
use bareib_verbs::time::{Clock, Duration};

use super::Reached;
use super::appliance::LIMITS;
use super::plants::Plant;
use super::reference::{BLOCK, BLOCKS_EACH, Lun, Operation, Ticket, Verb, WORKERS, blocks_of};
use super::resources::{DEPTH, SLOT_BYTES};
use super::session::{Answer, MANAGEMENT_TAG, Session, UNKNOWN_TAG};
use super::world::{Route, World};

/// After a failure. The target keeps new writes behind an old one once that is a second old.
const BACK_OFF: Duration = Duration::from_millis(1100);
/// One wait for an answer in this many is preceded by an abort.
const ABORT_ODDS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// It has no session.
    Rest,
    Work,
    /// It logs in anew through this card, reads all its blocks, writes and flushes, and then goes back to work.
    Prove(usize),
}

/// The harm that has come to a worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Score {
    pub failures: u32,
    pub lost_sessions: u32,
}

/// It outlasts the crashes of its host.
pub struct Worker {
    pub index: usize,
    pub protocol: Protocol,
    pub duty: Cell<Duty>,
    /// That of its session.
    pub route: Cell<Option<Route>>,
    pub score: Cell<Score>,
    /// Whether it is to start a batch now.
    pub is_hurried: Cell<bool>,
    /// Whether it has begun that batch, and no session has seen it through.
    pub is_busy: Cell<bool>,
}

/// A worker from one boot of its host to the next.
struct Shift<'a> {
    world: &'static World,
    worker: &'a Worker,
    wait: Wait,
    resources: &'a Rc<Resources>,
    /// The port that its unflushed writes went through.
    port: Option<u8>,
    /// What it has sent, by slot.
    outstanding: [Option<Ticket>; DEPTH],
    has_sent_burst: bool,
}

impl Worker {
    pub fn new(index: usize, protocol: Protocol) -> Self {
        let (route, score, is_hurried, is_busy) = Default::default();
        Self { index, protocol, duty: Cell::new(Duty::Rest), route, score, is_hurried, is_busy }
    }

    pub async fn run(&self, wait: Wait, world: &'static World, resources: &Rc<Resources>) -> ! {
        let mut shift = Shift {
            world,
            worker: self,
            wait,
            resources,
            port: None,
            outstanding: Default::default(),
            has_sent_burst: false,
        };
        loop {
            world.changed.until(wait, || (self.duty.get() != Duty::Rest).then_some(())).await;
            let outcome = shift.have_session().await;
            let had_session = self.route.take().is_some();
            let Err(error) = outcome else { continue };
            world.tell(format_args!("{:?}: worker {}: {error}", world.now(), self.index));
            if had_session {
                world.reach(Reached::SessionLost);
                self.score.update(|score| Score { lost_sessions: score.lost_sessions + 1, ..score });
            }
            world.sleep(wait, BACK_OFF).await;
        }
    }
}

impl Shift<'_> {
    /// Logs in and works, until its duty calls for another session or for none.
    async fn have_session(&mut self) -> Fallible<()> {
        let Self { world, worker, wait, resources, .. } = *self;
        let duty = worker.duty.get();
        let card = if let Duty::Prove(card) = duty { Some(card) } else { None };
        let (route, way) = world.pick_route(worker.index, card).ok_or("no path is up")?;
        let session = Session::open(wait, resources, worker.protocol, way).await?;
        world.tell(format_args!("{:?}: worker {} has logged in by {route:?}", world.now(), worker.index));
        world.reach(if worker.protocol == Protocol::Srp { Reached::SrpLogin } else { Reached::NvmeLogin });
        worker.route.set(Some(route));
        // The target knows an initiator by its port, and owes a new one nothing.
        if self.port.replace(route.host_port).is_some_and(|port| port != route.host_port) {
            world.reach(Reached::OtherPort);
            world.reference.borrow_mut().write_off(worker.index);
        }
        // As a host's multipath layer does, it first sends again what was cut short.
        let unanswered = self.outstanding.iter_mut().filter_map(|ticket| Some(ticket.take()?.operation)).collect();
        self.run_batch(&session, unanswered).await?;
        if card.is_some() {
            self.prove(&session).await?;
            worker.duty.update(|now| if now == duty { Duty::Work } else { now });
        }
        // A target that reuses a command slot's state shows that only once most slots have held a flush.
        if world.cast.has_flush_bursts && worker.protocol == Protocol::Srp && !self.has_sent_burst {
            self.has_sent_burst = true;
            let flush = Operation { verb: Verb::Flush, lun: Lun::Nvme, blocks: blocks_of(worker.index) };
            self.run_batch(&session, vec![flush; usize::from(LIMITS.commands / 2)]).await?;
        }
        while worker.duty.get() == Duty::Work {
            let is_hurried = worker.is_hurried.take();
            worker.is_busy.update(|is_busy| is_busy || is_hurried);
            let batch = (0..if is_hurried { DEPTH + 2 } else { 1 }).map(|_| self.pick_operation());
            self.run_batch(&session, batch.collect()).await?;
            worker.is_busy.set(false);
            let is_wanted = || (worker.is_hurried.get() || worker.duty.get() != Duty::Work).then_some(());
            let pause = Duration::from_millis(1000 + world.below(4000) as u64);
            let _ = world.timeout(wait, pause, world.changed.until(wait, is_wanted)).await;
        }
        if world.has(Plant::LingeringSession) {
            std::mem::forget(session);
        }
        Ok(())
    }

    async fn prove(&mut self, session: &Session) -> Fallible<()> {
        let all = blocks_of(self.worker.index);
        let one = self.world.below(BLOCKS_EACH) + all.start;
        for (verb, blocks) in [(Verb::Read, all.clone()), (Verb::Write, one..one + 1), (Verb::Flush, all)] {
            let batch = [Lun::Ram, Lun::Nvme].map(|lun| Operation { verb, lun, blocks: blocks.clone() });
            while !self.run_batch(session, batch.to_vec()).await? {
                self.world.sleep(self.wait, Duration::from_millis(100)).await;
            }
        }
        Ok(())
    }

    fn pick_operation(&self) -> Operation {
        let (world, own) = (self.world, blocks_of(self.worker.index));
        let verb =
            world.pick(&[Verb::Read, Verb::Read, Verb::Write, Verb::Write, Verb::Write, Verb::Force, Verb::Flush]);
        let len = world.pick(&[1, 1, 2, 2, 8, 8, 16, 40]);
        let first = match verb {
            Verb::Flush => return Operation { verb, lun: Lun::Nvme, blocks: own },
            Verb::Read => world.below(WORKERS * BLOCKS_EACH - len + 1),
            _ => own.start + world.below(BLOCKS_EACH - len + 1),
        };
        Operation { verb, lun: world.pick(&[Lun::Ram, Lun::Nvme, Lun::Nvme]), blocks: first..first + len }
    }

    /// Tells whether all succeeded.
    async fn run_batch(&mut self, session: &Session, mut batch: Vec<Operation>) -> Fallible<bool> {
        let mut all_done = true;
        loop {
            while let Some(slot) = self.outstanding.iter().position(Option::is_none)
                && let Some(operation) = batch.pop_if(|next| !self.collides(next))
            {
                let ticket = self.outstanding[slot].insert(self.world.reference.borrow_mut().begin(operation));
                let data = match ticket.operation.verb {
                    Verb::Flush => Vec::new(),
                    Verb::Read => vec![0xee; ticket.operation.blocks.len() * BLOCK],
                    Verb::Write | Verb::Force => ticket.data(),
                };
                session.connection().post_receives(1)?;
                session.send(slot, &ticket.operation, &data)?;
            }
            if self.outstanding.iter().all(Option::is_none) {
                return Ok(all_done);
            }
            if self.world.one_in(ABORT_ODDS) {
                all_done &= self.abort_commands(session).await?;
                continue;
            }
            let (slot, answer) = session.next().await?;
            all_done &= answer == Answer::Done;
            self.take_answer(slot, answer);
        }
    }

    /// Aborts one outstanding command, all of one LUN, or none. Returns false if any has ended without success.
    async fn abort_commands(&mut self, session: &Session) -> Fallible<bool> {
        let world = self.world;
        let (tag, lun) =
            (world.pick(&[UNKNOWN_TAG, UNKNOWN_TAG, world.below(DEPTH)]), world.pick(&[Lun::Ram, Lun::Nvme]));
        if self.worker.protocol == Protocol::Nvme {
            world.reach(Reached::NvmeAbort);
            let result = session.abort_nvme_command(tag).await;
            // A host handles its I/O queue while it waits on its admin queue. So it sees what its HCA has acknowledged.
            while result.is_err()
                && let Ok(Ok((slot, answer))) = world.timeout(self.wait, Duration::from_micros(1), session.next()).await
            {
                self.take_answer(slot, answer);
            }
            return result.map(|()| true);
        }
        let (function, reached) = match tag {
            UNKNOWN_TAG => (Function::ABORT_TASK, Reached::AbortOfUnknownTag),
            _ if world.one_in(2) => (Function::ABORT_TASK, Reached::AbortTask),
            _ => (Function::ABORT_TASK_SET, Reached::AbortTaskSet),
        };
        session.send_task_management(function, lun, tag)?;
        world.reach(reached);
        let mut all_done = true;
        while let (slot, answer) = session.next().await?
            && slot != MANAGEMENT_TAG
        {
            all_done &= answer == Answer::Done;
            self.take_answer(slot, answer);
        }
        // A victim that has no response by now gets none.
        for slot in 0..DEPTH {
            let is_victim = |ticket: &Ticket| {
                if function == Function::ABORT_TASK { slot == tag } else { ticket.operation.lun == lun }
            };
            if self.outstanding[slot].as_ref().is_some_and(is_victim) {
                self.take_answer(slot, Answer::Aborted);
                all_done = false;
            }
        }
        Ok(all_done)
    }

    /// Commands run in any order, so no initiator has two writes of one block at once.
    fn collides(&self, next: &Operation) -> bool {
        self.outstanding.iter().flatten().map(|ticket| &ticket.operation).any(|sent| {
            let overlaps = sent.blocks.start < next.blocks.end && next.blocks.start < sent.blocks.end;
            overlaps && sent.lun == next.lun && sent.writes() && next.writes()
        })
    }

    fn take_answer(&mut self, slot: usize, answer: Answer) {
        let (world, worker, ticket) = (self.world, self.worker, self.outstanding[slot].take());
        let (ticket, reference) = (ticket.expect("an answer is to no command"), &mut *world.reference.borrow_mut());
        let operation = &ticket.operation;
        world.tell(format_args!("{:?}:   worker {}: {operation:?}: {answer:?}", world.now(), worker.index));
        match (answer, operation.verb) {
            (Answer::Attention, _) => {}
            (Answer::Aborted, _) => world.reach(Reached::AbortedCommand),
            (Answer::Done, Verb::Read) => {
                let mut bytes = vec![0; operation.blocks.len() * BLOCK];
                self.resources.memory.read(slot * SLOT_BYTES, &mut bytes).unwrap();
                reference.check_read(&ticket, &bytes);
                world.reach(Reached::CheckedRead);
            }
            (Answer::Done, verb) => {
                reference.acknowledge(&ticket);
                if verb == Verb::Flush {
                    world.reach(Reached::CheckedFlush);
                }
            }
            (Answer::WriteFault, Verb::Flush) => {
                assert!(reference.has_lost_cache(operation.lun), "a loss was reported, and there has been none");
                reference.write_off(worker.index);
                world.reach(Reached::LossReported);
            }
            (Answer::WriteFault, verb) if verb == Verb::Read || worker.protocol == Protocol::Srp => {
                panic!("a lost cache was reported to {operation:?}, which is no flush")
            }
            _ => {
                worker.score.update(|score| Score { failures: score.failures + 1, ..score });
                world.reach(Reached::CommandFailed);
            }
        }
    }
}
