//! The optional heap.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::hint::black_box;
use core::mem;

use bareib_guest_tests::in_timer_interrupt;
use bareib_kernel::memory::{Heap, Usage, usage};
use bareib_kernel::module;
use bareib_verbs::Wait;

#[global_allocator]
static HEAP: Heap = Heap;

fn allocate_and_free() {
    assert_eq!(*black_box(Box::new(7)), 7);
}

pub async fn is_counted(wait: Wait) {
    let figures = |usage: Usage| (usage.free, usage.allocations, usage.allocations_in_interrupts);
    let before = usage();
    assert_eq!(before.allocations_in_interrupts, 0);
    allocate_and_free();
    assert_eq!(figures(usage()), (before.free, before.allocations + 1, 0));
    in_timer_interrupt(wait, allocate_and_free).await;
    assert_eq!(figures(usage()), (before.free, before.allocations + 2, 1));
}

/// The host then looks for the pattern, and for what must have been spared.
pub async fn fills_all_ram(_: Wait) {
    let copy = module().map(<[u8]>::to_vec);
    for words in [1 << 17, 1 << 9] {
        let mut block = Vec::new();
        while block.try_reserve_exact(words).is_ok() {
            block.resize(words, u64::from_ne_bytes(*b"our RAM."));
            black_box(mem::take(&mut block).leak());
        }
    }
    assert_eq!(black_box(module()), copy.as_deref());
}

/// The machine has 6 GiB, of which 4 lie above the hole for PCI.
pub async fn reaches_above_4_gib(_: Wait) {
    let mut block = Vec::<u8>::with_capacity(3 << 30);
    assert!(block.as_ptr() as u64 >= 1 << 32);
    block.push(7);
    black_box(block.spare_capacity_mut().last_mut().unwrap().write(8));
    assert_eq!(black_box(block), [7]);
}
