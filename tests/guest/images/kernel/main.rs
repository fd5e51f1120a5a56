//! What the kernel does on any board. This image links with no global allocator.
#![no_std]
#![no_main]

mod interrupts;
mod memory;
mod tasks;
mod time;

bareib_boot::cases![
    interrupts::handlers_have_their_own_context,
    interrupts::a_lock_holds_them_back,
    interrupts::registers_survive,
    memory::no_page_is_writable_and_executable,
    memory::dma_blocks_are_aligned_zeroed_and_reused,
    memory::a_future_of_a_mib_fits,
    tasks::only_the_woken_are_polled,
    tasks::they_nest_and_free_their_places,
    tasks::they_can_move_into_another_task,
    time::the_clock_agrees_with_the_real_time_clock,
    time::every_timer_rings_and_none_early,
    time::abandoned_timers_make_room,
    time::the_cpu_halts_while_idle,
];
