//! Polls tasks in an order that the seed picks, and jumps the clock when all of them wait.
#![expect(unsafe_code, reason = "an executor makes the token that lets tasks wait")]

use std::cell::RefCell;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use bareib_verbs::Wait;
use bareib_verbs::time::{Duration, Instant};

use super::interrupts::{self, Masked};
use super::world::World;
use crate::Violation;

/// What polling a task costs.
const POLL: Duration = Duration::from_micros(1);

/// Why a run ended before its main task did.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Halt {
    /// A driver misused its card.
    #[error("violation: {0}")]
    Violation(Violation),
    /// The run took too long in virtual time, or nothing was left that could wake it.
    #[error("the run did not end within {0:?} of virtual time")]
    TimeLimit(Duration),
}

struct Ready(AtomicBool);

impl Ready {
    fn new() -> Arc<Self> {
        Arc::new(Self(AtomicBool::new(true)))
    }

    fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    fn poll<T>(self: &Arc<Self>, future: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Poll<T> {
        self.0.store(false, Ordering::Relaxed);
        let poll = future.poll(&mut Context::from_waker(&Waker::from(self.clone())));
        assert!(interrupts::enabled(), "a task held a lock across an await");
        poll
    }
}

impl Wake for Ready {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub(super) struct Task {
    pub machine: Option<usize>,
    ready: Arc<Ready>,
    future: RefCell<Pin<Box<dyn Future<Output = ()>>>>,
}

/// Marks the time during which a simulation runs.
struct Running<'a>(&'a World);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.run_deadline.set(None);
    }
}

async fn start<T>(task: impl AsyncFnOnce(Wait) -> T) -> T {
    // SAFETY: only `World::run` polls this, with interrupts enabled, and no handler can hold a `Wait`.
    task(unsafe { Wait::new() }).await
}

impl World {
    pub fn spawn(&self, machine: Option<usize>, task: impl AsyncFnOnce(Wait) + 'static) {
        let task = Task { machine, ready: Ready::new(), future: RefCell::new(Box::pin(start(task))) };
        self.tasks.borrow_mut().push(Rc::new(task));
    }

    pub fn drop_tasks(&self, doomed: impl Fn(&Task) -> bool) {
        let _masked = Masked::new();
        // Destructors may spawn, so they run once the list is free.
        let dropped: Vec<_> = self.tasks.borrow_mut().extract_if(.., |task| doomed(task)).collect();
        drop(dropped);
    }

    pub fn run<T>(&self, main: impl AsyncFnOnce(Wait) -> T) -> Result<T, Halt> {
        assert!(Self::running().is_none() && interrupts::enabled(), "a run cannot start in a run or under a lock");
        let deadline = self.time.get() + self.time_limit.get();
        self.run_deadline.set(Some(deadline));
        let _running = Running(self);
        let (mut main, main_ready) = (pin!(start(main)), Ready::new());
        loop {
            self.spend(POLL);
            self.fire_timers();
            let next_packet = self.check()?;
            if self.time.get() > deadline {
                return Err(Halt::TimeLimit(self.time_limit.get()));
            }
            if self.deliver_one() {
                continue;
            }
            let ready = self.tasks.borrow().iter().filter(|task| task.ready.get()).count();
            let choice = self.random.borrow_mut().choice(0..ready + usize::from(main_ready.get()));
            match choice.map(|index| self.tasks.borrow().iter().filter(|task| task.ready.get()).nth(index).cloned()) {
                Some(Some(task)) => self.poll(&task),
                Some(None) => {
                    if let Poll::Ready(output) = main_ready.poll(main.as_mut()) {
                        return self.check().map(|_| output);
                    }
                }
                None => {
                    let next_timer = self.timers.borrow().keys().next().copied();
                    let next = next_timer.into_iter().chain(next_packet).fold(deadline, Instant::min);
                    self.time.set(next.max(self.time.get()));
                }
            }
        }
    }

    fn poll(&self, task: &Task) {
        if task.ready.poll(task.future.borrow_mut().as_mut()).is_ready() {
            self.drop_tasks(|other| std::ptr::eq(other, task));
        }
    }

    /// Fails at a violation, and otherwise tells when the fabric next needs attention.
    fn check(&self) -> Result<Option<Instant>, Halt> {
        self.fabric(|fabric| match fabric.violations().first() {
            Some(violation) => Err(Halt::Violation(violation.clone())),
            None => Ok(fabric.next_deadline()),
        })
    }

    fn fire_timers(&self) {
        let take_due =
            || Some(self.timers.borrow_mut().first_entry().filter(|at| *at.key() <= self.time.get())?.remove());
        while let Some(wakers) = take_due() {
            wakers.into_iter().for_each(Waker::wake);
        }
    }
}
