//! Runs futures without a heap, and halts the CPU when none is ready.
//!
//! A task is one bit. Its waker is that bit and those of the tasks that it runs inside, so waking
//! is one atomic instruction, and a waker that outlives its task does no harm. Tasks run on CPU 0,
//! which another CPU interrupts only if it finds it halted.
#![expect(unsafe_code, reason = "builds wakers")]

use core::future::poll_fn;
use core::pin::Pin;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};
use core::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};
use core::{mem, ptr};

use bareib_platform::{Interrupt, InterruptHandler, Wait};
use x86_64::instructions::interrupts;

use crate::interrupts::{Source, attach};
use crate::{cpus, current_cpu};

/// How many tasks can exist at once. The program and each main future of [`with_tasks`] count too.
pub const MAX_TASKS: usize = u64::BITS as usize;

/// A future that runs beside others. Pin it on the stack with `pin!`, or in a static.
pub type Task<'a> = Pin<&'a mut dyn Future<Output = ()>>;

static TAKEN: AtomicU64 = AtomicU64::new(0);
static READY: AtomicU64 = AtomicU64::new(0);
static HALTS: AtomicU64 = AtomicU64::new(0);
/// Whether CPU 0 is halted or about to be, and no other has yet interrupted it.
static HALTED: AtomicBool = AtomicBool::new(false);
static WAKE_VECTOR: AtomicU8 = AtomicU8::new(0);
static VTABLE: RawWakerVTable = RawWakerVTable::new(|bits| RawWaker::new(bits, &VTABLE), wake, wake, |_| ());

fn wake(bits: *const ()) {
    // Each side writes its own word and then reads the other's, so at least one sees the other.
    READY.fetch_or(bits.addr() as u64, Ordering::SeqCst);
    if current_cpu() != 0 && HALTED.swap(false, Ordering::SeqCst) {
        cpus::interrupt(0, WAKE_VECTOR.load(Ordering::Relaxed));
    }
}

/// An interrupt that only ends a halt.
struct Nudge;

impl InterruptHandler for Nudge {
    fn interrupt(&self, _: &Interrupt) {}
}

/// Prepares for wakes from other CPUs, before any starts.
pub(crate) fn take_remote_wakes() {
    WAKE_VECTOR.store(attach(0, Source::Wake, &Nudge).expect("only the timer has a vector yet"), Ordering::Relaxed);
}

/// The ownership of a task's bit.
struct Bit {
    mask: u64,
    /// The waker that the task was last polled with, or 0.
    waker: usize,
}

impl Bit {
    fn take() -> Self {
        let lowest_free = |taken: u64| !taken & taken.wrapping_add(1);
        let taken = TAKEN.update(Ordering::Relaxed, Ordering::Relaxed, |taken| taken | lowest_free(taken));
        assert!(taken != u64::MAX, "more than {MAX_TASKS} tasks at once");
        Self { mask: lowest_free(taken), waker: 0 }
    }

    fn is_ready(&self) -> bool {
        READY.load(Ordering::SeqCst) & self.mask != 0
    }

    /// Polls `future` if it has been woken. `outer` holds the bits of the tasks around it.
    ///
    /// It is also polled when those have changed, since the waker that it holds no longer leads to it.
    fn poll<F: Future + ?Sized>(&mut self, outer: usize, future: Pin<&mut F>) -> Poll<F::Output> {
        let waker = outer | self.mask as usize;
        if mem::replace(&mut self.waker, waker) == waker && !self.is_ready() {
            return Poll::Pending;
        }
        READY.fetch_and(!self.mask, Ordering::Acquire);
        // SAFETY: the data is a plain number, which the table's functions take in any context.
        let waker = unsafe { Waker::new(ptr::without_provenance(waker), &VTABLE) };
        future.poll(&mut Context::from_waker(&waker))
    }
}

impl Drop for Bit {
    fn drop(&mut self) {
        TAKEN.fetch_and(!self.mask, Ordering::Relaxed);
    }
}

/// Runs `future` to its end. Called from inside a task, it holds up all other tasks meanwhile.
pub fn block_on<F: Future>(_: Wait, mut future: Pin<&mut F>) -> F::Output {
    let mut bit = Bit::take();
    loop {
        if let Poll::Ready(output) = bit.poll(0, future.as_mut()) {
            return output;
        }
        assert!(interrupts::are_enabled(), "a task holds a lock across an await");
        // With interrupts masked, no wake-up can fall between the check and the halt.
        interrupts::disable();
        HALTED.store(true, Ordering::SeqCst);
        if bit.is_ready() {
            interrupts::enable();
        } else {
            HALTS.fetch_add(1, Ordering::Relaxed);
            interrupts::enable_and_hlt();
        }
        HALTED.store(false, Ordering::Relaxed);
    }
}

/// Runs `tasks` beside `main` until `main` ends. Each is polled only when it has been woken.
///
/// # Panics
///
/// If more than [`MAX_TASKS`] would exist, or if it is polled with a waker that is not this kernel's.
pub async fn with_tasks<F: Future, const N: usize>(tasks: [Task<'_>; N], mut main: Pin<&mut F>) -> F::Output {
    let mut tasks = tasks.map(|task| Some((Bit::take(), task)));
    let mut main_bit = Bit::take();
    poll_fn(|context| {
        assert!(ptr::eq(context.waker().vtable(), &VTABLE), "tasks run only on the kernel's executor");
        let outer = context.waker().data().addr();
        for task in &mut tasks {
            task.take_if(|(bit, task)| bit.poll(outer, task.as_mut()).is_ready());
        }
        main_bit.poll(outer, main.as_mut())
    })
    .await
}

/// How often the CPU has halted for lack of work.
pub fn halts() -> u64 {
    HALTS.load(Ordering::Relaxed)
}
