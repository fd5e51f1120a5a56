//! The executor.

use core::cell::Cell;
use core::future::{Pending, pending, poll_fn};
use core::pin::{Pin, pin};
use core::task::Poll;

use bareib_kernel::{MAX_TASKS, Mask, with_tasks};
use bareib_verbs::Wait;
use bareib_verbs::sync::Signal;
use embassy_futures::yield_now;
use static_cell::StaticCell;

pub async fn only_the_woken_are_polled(_: Wait) {
    static IN_A_STATIC: StaticCell<Pending<()>> = StaticCell::new();
    let (idle_polls, busy_polls, short_polls) = (Cell::new(0), Cell::new(0), Cell::new(0));
    let count = |polls: &Cell<u32>| polls.update(|polls| polls + 1);

    let idle = pin!(poll_fn(|_| {
        count(&idle_polls);
        Poll::Pending
    }));
    let busy = pin!(async {
        loop {
            count(&busy_polls);
            yield_now().await;
        }
    });
    let short = pin!(poll_fn(|context| {
        count(&short_polls);
        context.waker().wake_by_ref();
        Poll::Ready(())
    }));
    let main = pin!(async {
        for _ in 0..9 {
            yield_now().await;
        }
        "done"
    });
    assert_eq!(with_tasks([idle, busy, short, Pin::static_mut(IN_A_STATIC.init(pending()))], main).await, "done");
    assert_eq!((idle_polls.get(), busy_polls.get(), short_polls.get()), (1, 10, 1));
}

pub async fn they_nest_and_free_their_places(wait: Wait) {
    let (changed, stage) = (Signal::<Mask>::new(), Cell::new(0));
    let step = async |from| {
        changed.until(wait, || (stage.get() == from).then_some(())).await;
        stage.set(from + 1);
        changed.notify();
    };
    for _ in 0..2 * MAX_TASKS {
        stage.set(0);
        let outer = pin!(async { with_tasks([pin!(step(1))], pin!(pending())).await });
        let main = pin!(async {
            step(0).await;
            step(2).await;
        });
        with_tasks([outer], main).await;
        assert_eq!(stage.get(), 3);
    }
}

/// A wake-up that goes only to where they were first polled hangs the machine.
pub async fn they_can_move_into_another_task(wait: Wait) {
    let (changed, is_due) = (Signal::<Mask>::new(), Cell::new(false));
    let waiting = pin!(changed.until(wait, || is_due.get().then_some(())));
    let mut moved = pin!(with_tasks([], waiting));
    assert!(poll_fn(|context| Poll::Ready(moved.as_mut().poll(context))).await.is_pending());
    let notify = pin!(async {
        yield_now().await;
        is_due.set(true);
        changed.notify();
    });
    with_tasks([notify], moved).await;
}
