//! What the kernel gives a handler on any CPU.

use core::future::{pending, poll_fn};
use core::hint::{black_box, spin_loop};
use core::sync::atomic::Ordering::{AcqRel, Acquire};
use core::sync::atomic::{AtomicU32, AtomicUsize};
use core::task::{Poll, Waker};

use bareib_kernel::pci::{self, Function};
use bareib_kernel::{Mask, SystemClock, current_cpu, halts, in_interrupt, println};
use bareib_verbs::platform::{InterruptHandler, MAX_CPUS, Platform, PlatformError};
use bareib_verbs::sync::{Lock, Signal};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{Interrupt, Wait};
use embassy_futures::yield_now;

use crate::expect_cpus;

const ROUNDS: u32 = 300;
const DELAY: Duration = Duration::from_millis(5);

struct Work(fn());

impl InterruptHandler for Work {
    fn interrupt(&self, _: &Interrupt) {
        assert!(in_interrupt());
        (self.0)();
    }
}

/// Any function will do, since it is CPUs that raise these interrupts.
fn attach_everywhere(wait: Wait, work: &'static Work) -> Function {
    let function = pci::devices(wait).next().unwrap().claim().unwrap();
    (1..expect_cpus()).for_each(|cpu| function.attach_cpu(wait, cpu, false, work).unwrap());
    function
}

/// No timer runs beside these waits, so a wake-up that is lost hangs the machine.
pub async fn every_cpu_takes_interrupts_and_wakes_tasks(wait: Wait) {
    static CALLS: [AtomicU32; MAX_CPUS] = [const { AtomicU32::new(0) }; _];
    static CALLED: Signal<Mask> = Signal::new();
    static COUNT: Work = Work(|| {
        // The wake falls anywhere on the task's way to its halt.
        (0..CALLS[current_cpu()].load(Acquire) % 50 * 20).for_each(|turn| _ = black_box(turn));
        CALLS[current_cpu()].fetch_add(1, AcqRel);
        CALLED.notify();
    });
    static SLEEPER: Lock<Mask, Option<Waker>> = Lock::new(None);
    static SET_TIMER: Work = Work(|| {
        log::info!("CPU {} sets a timer", current_cpu());
        SystemClock.wake_at(SystemClock.now() + DELAY, &SLEEPER.lock().take().unwrap());
    });

    let (function, count) = (attach_everywhere(wait, &COUNT), expect_cpus());
    for missing in [0, count] {
        assert_eq!(function.attach_cpu(wait, missing, false, &COUNT), Err(PlatformError::NoCpu(missing)));
    }
    for (round, cpu) in (1..=ROUNDS).flat_map(|round| (1..count).map(move |cpu| (round, cpu))) {
        function.interrupt_cpu(cpu);
        CALLED.until(wait, || (CALLS[cpu].load(Acquire) == round).then_some(())).await;
    }
    assert!(CALLS[0].load(Acquire) == 0 && (count == 1 || halts() > 0));
    drop(function);

    // The last handler's wake may have come after its count was seen. From here on, only a timer wakes this task.
    yield_now().await;
    let function = attach_everywhere(wait, &SET_TIMER);
    for cpu in 1..count {
        let (start, mut asked) = (SystemClock.now(), false);
        poll_fn(|context| {
            if core::mem::replace(&mut asked, true) {
                return Poll::Ready(());
            }
            *SLEEPER.lock() = Some(context.waker().clone());
            function.interrupt_cpu(cpu);
            Poll::Pending
        })
        .await;
        assert!(SLEEPER.lock().is_none() && SystemClock.now() >= start + DELAY, "CPU {cpu}'s timer rang early");
    }
}

pub async fn overflows_a_stack(wait: Wait) {
    fn descend(depth: usize) -> usize {
        let frame = black_box([depth; 64]);
        if black_box(true) { descend(depth + 1) + frame[black_box(0)] } else { 0 }
    }
    static OVERFLOW: Work = Work(|| _ = black_box(descend(0)));
    let function = attach_everywhere(wait, &OVERFLOW);
    function.interrupt_cpu(2);
    pending().await
}

pub async fn panics_while_others_print(wait: Wait) {
    static PRINTING: AtomicUsize = AtomicUsize::new(0);
    fn print_for_ever() {
        PRINTING.fetch_add(1, AcqRel);
        loop {
            println!("CPU {} still runs", current_cpu());
            spin_loop();
        }
    }
    static WORK: Work = Work(|| {
        if current_cpu() != 3 {
            print_for_ever();
        }
        while PRINTING.load(Acquire) < 3 {
            spin_loop();
        }
        panic!("as it was told to");
    });
    let function = attach_everywhere(wait, &WORK);
    (1..4).for_each(|cpu| function.interrupt_cpu(cpu));
    print_for_ever();
}
