//! The clock and timers. The host may pause the machine at any moment, so nothing here has an upper bound in time.
#![expect(unsafe_code, reason = "reads the real-time clock and builds wakers")]

use core::cell::RefCell;
use core::future::pending;
use core::pin::pin;
use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering};
use core::task::{RawWaker, RawWakerVTable, Waker};

use bareib_kernel::{MAX_TASKS, SystemClock, halts, with_tasks};
use bareib_verbs::Wait;
use bareib_verbs::time::{Clock, Duration, Instant, TimedOut};
use heapless::Vec;
use x86_64::instructions::port::Port;

const RTC_INDEX: u16 = 0x70;
const RTC_DATA: u16 = 0x71;
const RTC_SECONDS: u8 = 0;

fn rtc_second() -> u8 {
    // SAFETY: reading the time changes nothing.
    let decimal: u8 = unsafe {
        Port::new(RTC_INDEX).write(RTC_SECONDS);
        Port::new(RTC_DATA).read()
    };
    (decimal >> 4) * 10 + (decimal & 0xf)
}

/// The real-time clock's next second, and two moments between which it began.
async fn next_second(wait: Wait) -> (u8, Instant, Instant) {
    let (mut before, old) = (SystemClock.now(), rtc_second());
    loop {
        SystemClock.sleep(wait, Duration::from_millis(1)).await;
        match (SystemClock.now(), rtc_second()) {
            (now, second) if second == old => before = now,
            (_, second) => return (second, before, SystemClock.now()),
        }
    }
}

pub async fn the_clock_agrees_with_the_real_time_clock(wait: Wait) {
    let (first, first_earliest, first_latest) = next_second(wait).await;
    let (last, last_earliest, last_latest) = next_second(wait).await;
    let real = Duration::from_secs(((last + 60 - first) % 60).into());
    let (least, most) = (last_earliest - first_latest, last_latest - first_earliest);
    assert!(least <= real * 101 / 100 && most >= real * 99 / 100, "{real:?} took {least:?} to {most:?}");
}

pub async fn every_timer_rings_and_none_early(wait: Wait) {
    let (start, rung) = (SystemClock.now(), RefCell::new(Vec::<u64, 3>::new()));
    let at = |millis| start + Duration::from_millis(millis);
    let timer = async |millis| {
        SystemClock.sleep_until(wait, at(millis)).await;
        assert!(SystemClock.now() >= at(millis));
        rung.borrow_mut().push(millis).unwrap();
    };
    // The deadline of an hour comes first, so each of the others has to bring the alarm forward.
    let hour = pin!(timer(3_600_000));
    with_tasks([hour, pin!(timer(10)), pin!(timer(20))], pin!(timer(30))).await;
    rung.borrow_mut().sort_unstable();
    assert_eq!(*rung.borrow(), [10, 20, 30]);

    let short = Duration::from_millis(5);
    assert_eq!(SystemClock.timeout(wait, short, pending::<()>()).await, Err(TimedOut));
    assert_eq!(SystemClock.timeout(wait, Duration::MAX, SystemClock.sleep(wait, short)).await, Ok(()));
}

pub async fn abandoned_timers_make_room(wait: Wait) {
    static EVICTED: AtomicUsize = AtomicUsize::new(0);
    static VTABLE: RawWakerVTable = RawWakerVTable::new(|data| RawWaker::new(data, &VTABLE), count, count, drop);
    fn count(_: *const ()) {
        EVICTED.fetch_add(1, Ordering::Relaxed);
    }

    for number in 0..MAX_TASKS + 10 {
        // SAFETY: the data only tells the wakers apart.
        let waker = unsafe { Waker::new(ptr::without_provenance(number), &VTABLE) };
        SystemClock.wake_at(Instant::from_nanos(u64::MAX), &waker);
    }
    assert_eq!(EVICTED.load(Ordering::Relaxed), 10);
    the_cpu_halts_while_idle(wait).await;
    assert_eq!(EVICTED.load(Ordering::Relaxed), 11);
}

pub async fn the_cpu_halts_while_idle(wait: Wait) {
    // A pause of the host can swallow a whole sleep.
    while halts() == 0 {
        SystemClock.sleep(wait, Duration::from_millis(100)).await;
    }
    assert!(halts() <= 4, "the CPU woke {} times for one timer", halts());
}
