//! A machine with several CPUs. The runner says with `expected=N` how many must be running.
#![no_std]
#![no_main]

mod card;
mod kernel;

bareib_boot::cases![
    card::handlers_run_on_their_cpus_and_none_outlasts_destroy,
    kernel::every_cpu_takes_interrupts_and_wakes_tasks,
    kernel::overflows_a_stack,
    kernel::panics_while_others_print,
];

fn expect_cpus() -> usize {
    let expected = bareib_kernel::argument("expected").unwrap().parse().unwrap();
    assert_eq!(bareib_kernel::cpu_count(), expected);
    expected
}
