//! Cases that the host judges. Most of them end badly on purpose.
#![no_std]
#![no_main]

extern crate alloc;

mod cards;
mod console;
mod crashes;
mod endings;
mod heap;

bareib_boot::cases![
    cards::are_separate,
    console::echoes_lines,
    console::logs,
    console::shows_entropy,
    console::shows_the_command_line,
    crashes::awaits_under_a_lock,
    crashes::drops_a_function_in_a_handler,
    crashes::executes_a_constant,
    crashes::executes_the_stack,
    crashes::overflows_the_interrupt_stack,
    crashes::overflows_the_task_stack,
    crashes::panics,
    crashes::panics_in_its_last_words,
    crashes::panics_while_printing,
    crashes::panics_while_reporting,
    crashes::reads_a_malformed_address,
    crashes::reads_null,
    crashes::runs_an_invalid_opcode,
    crashes::starts_too_many_tasks,
    crashes::writes_a_constant,
    crashes::writes_code,
    endings::exits_early,
    endings::fails_after_passing,
    endings::gives_an_error,
    endings::hangs,
    endings::misuses_the_card,
    endings::powers_off,
    endings::triple_faults,
    heap::fills_all_ram,
    heap::is_counted,
    heap::reaches_above_4_gib,
];
