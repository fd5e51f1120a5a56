//! The clock, which is the CPU's cycle counter, and timers, which share that of CPU 0's APIC.
#![expect(unsafe_code, reason = "reads hardware counters")]

mod calibration;

use core::arch::x86_64::_rdtsc;
use core::mem;
use core::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use core::task::Waker;

use bareib_platform::time::{Clock, Instant};
use bareib_platform::{Interrupt, InterruptHandler};
use heapless::Vec;

use crate::interrupts::{self, Source, apic};
use crate::start::StartError;
use crate::{Lock, MAX_TASKS, cpus, current_cpu};

/// A factor with 32 bits after the point.
struct Ratio(AtomicU64);

impl Ratio {
    const fn zero() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Both counts come from one span, so they fit 32 bits.
    fn set(&self, numerator: u64, denominator: u64) {
        self.0.store((numerator << 32) / denominator.max(1), Ordering::Relaxed);
    }

    #[inline]
    fn times(&self, value: u64) -> u64 {
        ((u128::from(value) * u128::from(self.0.load(Ordering::Relaxed))) >> 32) as u64
    }
}

static FIRST_CYCLE: AtomicU64 = AtomicU64::new(0);
static NANOS_PER_CYCLE: Ratio = Ratio::zero();
static TICKS_PER_NANO: Ratio = Ratio::zero();
static VECTOR: AtomicU8 = AtomicU8::new(0);
static TIMERS: Timers = Timers(Lock::new(Pending { wakers: Vec::new(), alarm: None }));

#[inline]
pub(crate) fn cycles() -> u64 {
    // SAFETY: every x86_64 CPU has the counter.
    unsafe { _rdtsc() }
}

pub(crate) fn init() -> Result<(), StartError> {
    FIRST_CYCLE.store(cycles(), Ordering::Relaxed);
    let span = calibration::measure()?;
    NANOS_PER_CYCLE.set(span.nanos, span.cycles);
    TICKS_PER_NANO.set(span.apic_ticks, span.nanos);
    apic::start_timer(0);
    let vector = interrupts::attach(0, Source::Timer, &TIMERS).expect("the timer asks for a vector first");
    VECTOR.store(vector, Ordering::Relaxed);
    apic::route_timer(vector);
    Ok(())
}

/// The time since the kernel started.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    #[inline]
    fn now(&self) -> Instant {
        Instant::from_nanos(NANOS_PER_CYCLE.times(cycles().saturating_sub(FIRST_CYCLE.load(Ordering::Relaxed))))
    }

    fn wake_at(&self, deadline: Instant, waker: &Waker) {
        let evicted = TIMERS.0.lock().add(deadline, waker);
        // Waking early is allowed: a task that still wants its timer asks again.
        if let Some(evicted) = evicted {
            evicted.wake();
        }
    }
}

/// Each waker's earliest deadline. A woken task asks again for its later ones.
struct Pending {
    wakers: Vec<(Instant, Waker), MAX_TASKS>,
    /// What the APIC's timer is set for.
    alarm: Option<Instant>,
}

impl Pending {
    /// Gives the waker that had to make room. That is the one due last, most likely a finished task's.
    fn add(&mut self, deadline: Instant, waker: &Waker) -> Option<Waker> {
        if self.alarm.is_none_or(|alarm| deadline < alarm) {
            self.set_alarm(Some(deadline));
        }
        if let Some((earliest, _)) = self.wakers.iter_mut().find(|(_, other)| other.will_wake(waker)) {
            *earliest = deadline.min(*earliest);
            return None;
        }
        let entry = self.wakers.push((deadline, waker.clone())).err()?;
        let last = self.wakers.iter_mut().max_by_key(|(deadline, _)| *deadline)?;
        Some(mem::replace(last, entry).1)
    }

    /// Removes a waker that is due or, when none is left, sets the alarm for the next.
    fn take_due(&mut self, now: Instant) -> Option<Waker> {
        let due = self.wakers.iter().position(|&(deadline, _)| deadline <= now);
        if due.is_none() {
            self.set_alarm(self.wakers.iter().map(|&(deadline, _)| deadline).min());
        }
        due.map(|index| self.wakers.swap_remove(index).1)
    }

    fn set_alarm(&mut self, alarm: Option<Instant>) {
        self.alarm = alarm;
        if current_cpu() != 0 {
            // No CPU can set another's timer, but the handler sets it anew.
            cpus::interrupt(0, VECTOR.load(Ordering::Relaxed));
        } else if let Some(alarm) = alarm {
            let ticks = TICKS_PER_NANO.times(alarm.as_nanos().saturating_sub(SystemClock.now().as_nanos()));
            // An alarm beyond the timer's reach rings early, and is set again.
            apic::start_timer(ticks.saturating_add(1).try_into().unwrap_or(u32::MAX));
        }
    }
}

struct Timers(Lock<Pending>);

impl InterruptHandler for Timers {
    fn interrupt(&self, _: &Interrupt) {
        let now = SystemClock.now();
        // Wakers run outside the lock, because one may ask for a timer.
        let next = || self.0.lock().take_due(now);
        while let Some(waker) = next() {
            waker.wake();
        }
    }
}
