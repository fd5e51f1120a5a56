//! The deterministic fabric, shared between threads and driven by the host's clock.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use bareib_verbs::time::Instant;

use crate::{CardId, Fabric};

/// How long the timer thread sleeps when the fabric has no deadline.
const IDLE: Duration = Duration::from_secs(1);
/// Its shortest sleep, in which guests get the fabric even if a deadline is always due.
const BREATHER: Duration = Duration::from_micros(50);
/// How long the fabric may work through deadlines that have passed, each at its own moment.
const MAX_CATCH_UP: Duration = Duration::from_millis(1);

struct State {
    fabric: Fabric,
    /// When the timer thread will next look.
    alarm: Instant,
    busy_time: Duration,
    /// When the fabric's clock was last at `base`, unless it is paused there.
    running_since: Option<std::time::Instant>,
    base: Instant,
}

impl State {
    fn now(&self) -> Instant {
        self.base + self.running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Brings the fabric up to the present, and gives that moment.
    ///
    /// A QP can ask for retries faster than the host makes them. What is still due in the end fires once, late.
    fn catch_up(&mut self) -> Instant {
        let now = self.now();
        while let Some(deadline) = self.fabric.next_deadline().filter(|&deadline| deadline <= now)
            && self.now() < now + MAX_CATCH_UP
        {
            self.fabric.advance(deadline);
        }
        self.fabric.set_time(now);
        self.fabric.advance(now);
        now
    }
}

struct Shared {
    state: Mutex<State>,
    timer: Thread,
    breakdown: OnceLock<String>,
}

/// A [`Fabric`] whose timers run by themselves. Clones share it.
#[derive(Clone)]
pub struct LiveFabric(Arc<Shared>);

impl LiveFabric {
    /// Starts the clock of a new fabric.
    pub fn new(fabric: Fabric) -> Self {
        let shared = Arc::new_cyclic(|shared: &Weak<Shared>| {
            let shared = shared.clone();
            let timer = thread::spawn(move || {
                // The fabric does not exist until it has woken this thread for the first time.
                thread::park();
                while let Some(pause) = shared.upgrade().and_then(|shared| Self(shared).tick()) {
                    thread::park_timeout(pause);
                }
            });
            Shared {
                state: Mutex::new(State {
                    fabric,
                    alarm: Instant::ZERO,
                    busy_time: Duration::ZERO,
                    running_since: Some(std::time::Instant::now()),
                    base: Instant::ZERO,
                }),
                timer: timer.thread().clone(),
                breakdown: OnceLock::new(),
            }
        });
        shared.timer.unpark();
        Self(shared)
    }

    /// Brings the fabric up to the present and lends it to `access`. Every guest waits meanwhile.
    pub fn with<T>(&self, access: impl FnOnce(&mut Fabric) -> T) -> T {
        let mut state = self.lock();
        let start = state.catch_up();
        let result = access(&mut state.fabric);
        let end = state.now();
        state.busy_time += end - start;
        if let Some(deadline) = state.fabric.next_deadline().filter(|&deadline| deadline < state.alarm) {
            state.alarm = deadline;
            self.0.timer.unpark();
        }
        result
    }

    /// Stops its clock, so that nothing times out while a guest is stopped, or lets it go on from there.
    pub fn set_paused(&self, paused: bool) {
        let mut state = self.lock();
        (state.base, state.running_since) = (state.now(), (!paused).then(std::time::Instant::now));
        self.0.timer.unpark();
    }

    /// How long the fabric has been lent, which is how long it has worked for its guests.
    #[doc(hidden)]
    pub fn busy_time(&self) -> Duration {
        self.lock().busy_time
    }

    /// Why the emulator itself has stopped working, if it has.
    pub fn breakdown(&self) -> Option<&str> {
        self.0.breakdown.get().map(String::as_str)
    }

    /// Runs a card's connection to QEMU on a thread of its own, and resets the card when QEMU is gone.
    pub(super) fn serve(&self, card: CardId, connection: impl FnOnce() -> io::Result<()> + Send + 'static) {
        let live = self.clone();
        thread::spawn(move || {
            live.guarded(|| {
                let ended = connection();
                live.with(|fabric| fabric.reset_card(card));
                ended.or_else(|error| if is_hangup(&error) { Ok(()) } else { Err(error) })
            })
        });
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fires the timers that are due, and says how long to sleep.
    fn tick(&self) -> Option<Duration> {
        self.guarded(|| {
            let mut state = self.lock();
            let now = state.catch_up();
            state.alarm = state.fabric.next_deadline().unwrap_or(now + IDLE).min(now + IDLE);
            Ok(if state.running_since.is_some() { (state.alarm - state.now()).max(BREATHER) } else { IDLE })
        })
    }

    /// Records an error or panic of `work`, which would otherwise show only as a guest that hangs.
    fn guarded<T>(&self, work: impl FnOnce() -> io::Result<T>) -> Option<T> {
        let reason = match panic::catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(value)) => return Some(value),
            Ok(Err(error)) => format!("the connection to QEMU failed: {error}"),
            Err(_) => "the card model panicked".to_owned(),
        };
        self.0.breakdown.get_or_init(|| reason);
        None
    }
}

fn is_hangup(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_left_out_of_the_clock() {
        let live = LiveFabric::new(Fabric::new(0));
        live.set_paused(true);
        let paused_at = live.with(|fabric| fabric.now());
        thread::sleep(Duration::from_millis(20));
        assert_eq!(live.with(|fabric| fabric.now()), paused_at);
        let resumed = std::time::Instant::now();
        live.set_paused(false);
        thread::sleep(Duration::from_millis(1));
        let passed = live.with(|fabric| fabric.now()) - paused_at;
        assert!((Duration::from_millis(1)..=resumed.elapsed()).contains(&passed), "{passed:?}");
    }
}
