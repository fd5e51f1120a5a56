#![expect(unsafe_code, reason = "the tests stand in for a driver")]

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bareib_verbs::platform::{InterruptHandler, PAGE_SIZE, Platform, PlatformError, Registers};
use bareib_verbs::sync::Lock;
use bareib_verbs::{DmaAddr, Interrupt};

use super::interrupts::Raised;
use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn one_card() -> (Sim, Function) {
    let sim = Sim::new(1);
    let function = sim.add_card(CardKind::default());
    (sim, function)
}

#[test]
fn a_seed_fixes_the_order_of_tasks() {
    let order = |seed| {
        let (sim, order) = (Sim::new(seed), Rc::new(RefCell::new(Vec::new())));
        for task in 0..8 {
            let order = order.clone();
            sim.spawn(async move |_| order.borrow_mut().push(task));
        }
        sim.run(async |wait| sim.sleep(wait, SECOND).await);
        order.take()
    };
    assert_eq!(order(1).len(), 8);
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(2));
}

#[test]
fn a_hang_ends_at_the_time_limit() {
    let halt = Sim::new(1).try_run(async |_| pending::<()>().await);
    assert!(matches!(halt, Err(Halt::TimeLimit(_))), "{halt:?}");
}

#[test]
#[should_panic = "a loop that never yields"]
fn a_busy_loop_ends_too() {
    let (sim, function) = one_card();
    sim.set_time_limit(Duration::from_millis(1));
    sim.run(async |_| while function.read_config(0) != 0 {});
}

#[test]
fn a_card_reaches_live_blocks_only() {
    let (sim, function) = one_card();
    let memory = function.machine().memory();
    sim.run(async |wait| {
        let block = function.allocate(wait, PAGE_SIZE, 1 << 20).unwrap();
        let address = block.address;
        assert!(address.0 > u64::from(u32::MAX) && address.0 != block.pointer.addr().get() as u64);
        assert_eq!((address.0 % (1 << 20), block.pointer.addr().get() % (1 << 20)), (0, 0));
        memory.write(address, &[7]).unwrap();
        // SAFETY: the block is live.
        assert_eq!(unsafe { block.pointer.read() }, 7);
        assert!(memory.write(DmaAddr(address.0 + PAGE_SIZE as u64 - 1), &[0; 2]).is_err());
        // SAFETY: nothing uses it.
        unsafe { function.free(wait, block) };
        function.allocate(wait, PAGE_SIZE, 1 << 20).unwrap();
        assert!(memory.read(address, &mut [0]).is_err());
    });
}

#[test]
fn allocations_fail_on_request_and_at_the_limit() {
    let (sim, function) = one_card();
    let machine = function.machine();
    machine.fail_allocation(1);
    machine.set_memory_limit(3 * PAGE_SIZE);
    let granted = sim.run(async |wait| [(); 5].map(|()| function.allocate(wait, PAGE_SIZE, PAGE_SIZE).is_ok()));
    assert_eq!(granted, [true, false, true, true, false]);
    assert_eq!((machine.allocations(), machine.live_blocks(), machine.live_bytes()), (5, 3, 3 * PAGE_SIZE));
}

#[test]
fn discarding_frees_what_drivers_leaked() {
    let (sim, function) = one_card();
    let memory = function.machine().memory();
    let address = sim.run(async |wait| function.allocate(wait, PAGE_SIZE, PAGE_SIZE).unwrap().address);
    // SAFETY: the block's pointer is gone.
    unsafe { sim.discard() };
    assert!(memory.read(address, &mut [0]).is_err());
}

#[test]
fn an_interrupt_waits_for_the_lock() {
    struct Counter(AtomicUsize);
    impl InterruptHandler for Counter {
        fn interrupt(&self, _: &Interrupt) {
            assert!(!interrupts::enabled());
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }
    static COUNTER: Counter = Counter(AtomicUsize::new(0));

    let (sim, function) = one_card();
    sim.run(async |wait| {
        assert_eq!(function.attach_interrupt(wait, 4096, &COUNTER), Err(PlatformError::NoVector(4096)));
        function.attach_interrupt(wait, 3, &COUNTER).unwrap();
        let (cpu, data) = *sim.0.slots.borrow()[0].handlers.keys().next().unwrap();
        let lock = Lock::<Mask, ()>::new(());
        {
            let _held = lock.lock();
            sim.0.pending.raise(Raised { slot: 0, cpu, data });
            (0..64).for_each(|_| assert_ne!(function.read_config(0), 0));
            assert_eq!(COUNTER.0.load(Ordering::Relaxed), 0);
        }
        function.sleep(wait, SECOND).await;
        assert_eq!(COUNTER.0.load(Ordering::Relaxed), 1);
    });
}

#[test]
fn a_reboot_ends_tasks_and_cuts_off_old_handles() {
    let (sim, old) = one_card();
    let (machine, ticks) = (old.machine(), Rc::new(Cell::new(0)));
    let counted = ticks.clone();
    machine.spawn(async move |wait| {
        old.allocate(wait, PAGE_SIZE, PAGE_SIZE).unwrap();
        loop {
            counted.set(counted.get() + 1);
            old.sleep(wait, SECOND).await;
        }
    });
    sim.run(async |wait| {
        sim.sleep(wait, SECOND / 2).await;
        // SAFETY: the card is told no address.
        let bar = unsafe { old.map_bar(0) }.unwrap();
        let new = machine.reboot()[0];
        sim.sleep(wait, 5 * SECOND).await;
        assert_eq!((ticks.get(), machine.live_blocks()), (1, 0));
        assert_eq!((old.read_config(0), bar.read32(0)), (u32::MAX, [0xff; 4]));
        assert_eq!(new.read_config(0), 0x1003_15b3);
    });
}
