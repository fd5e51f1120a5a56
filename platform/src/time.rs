//! Monotonic time, sleeping and deadlines.

use core::future::poll_fn;
use core::ops::{Add, Sub};
use core::task::{Poll, Waker};
pub use core::time::Duration;

use embassy_futures::select::{Either, select};

use crate::Wait;

/// A moment, counted from an arbitrary start. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant {
    nanos: u64,
}

impl Instant {
    /// The start of the count.
    pub const ZERO: Self = Self::from_nanos(0);

    /// The moment `nanos` nanoseconds after the start.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self { nanos }
    }

    /// Nanoseconds since the start.
    pub const fn as_nanos(self) -> u64 {
        self.nanos
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        Self::from_nanos(self.nanos.saturating_add(nanos))
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos.saturating_sub(earlier.nanos))
    }
}

/// A deadline passed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the deadline passed")]
pub struct TimedOut;

/// A source of time. Both methods may be called in an interrupt.
pub trait Clock {
    /// The present moment. It never goes back.
    fn now(&self) -> Instant;

    /// Wakes `waker` no later than just after `deadline`.
    ///
    /// Waking it earlier discharges the request: a future asks again each time it is polled.
    fn wake_at(&self, deadline: Instant, waker: &Waker);

    /// Waits until `deadline`.
    fn sleep_until(&self, _: Wait, deadline: Instant) -> impl Future<Output = ()> {
        poll_fn(move |context| {
            if self.now() >= deadline {
                return Poll::Ready(());
            }
            self.wake_at(deadline, context.waker());
            Poll::Pending
        })
    }

    /// Waits for `duration`.
    fn sleep(&self, wait: Wait, duration: Duration) -> impl Future<Output = ()> {
        self.sleep_until(wait, self.now() + duration)
    }

    /// Runs `future` for at most `limit`, and drops it if it takes longer.
    fn timeout<F: Future>(
        &self,
        wait: Wait,
        limit: Duration,
        future: F,
    ) -> impl Future<Output = Result<F::Output, TimedOut>> {
        let race = select(future, self.sleep(wait, limit));
        async {
            match race.await {
                Either::First(output) => Ok(output),
                Either::Second(()) => Err(TimedOut),
            }
        }
    }
}

const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

/// Asks `check` at growing intervals until it gives a value, for at most `limit`.
pub async fn poll_until<T>(
    wait: Wait,
    clock: &impl Clock,
    limit: Duration,
    mut check: impl FnMut() -> Option<T>,
) -> Result<T, TimedOut> {
    let (deadline, mut pause) = (clock.now() + limit, Duration::ZERO);
    loop {
        // The time is read first, so that the last look comes after the deadline however late the task ran.
        let late = clock.now() >= deadline;
        match check() {
            Some(value) => return Ok(value),
            None if late => return Err(TimedOut),
            None => clock.sleep(wait, pause).await,
        }
        pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
    }
}
