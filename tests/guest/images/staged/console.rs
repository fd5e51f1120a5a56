//! Cases that talk to the host.

use bareib_guest_tests::in_timer_interrupt;
use bareib_kernel::console::read_line;
use bareib_kernel::{command_line, entropy, println};
use bareib_verbs::Wait;

pub async fn echoes_lines(wait: Wait) {
    println!("ready");
    loop {
        match read_line(wait, &mut [0; 32]).await {
            Ok("end") => break,
            line => println!("{line:?}"),
        }
    }
}

pub async fn logs(wait: Wait) {
    in_timer_interrupt(wait, || log::warn!("from an interrupt")).await;
    log::info!("usual");
    log::debug!("detail");
}

pub async fn shows_the_command_line(_: Wait) {
    println!("<{}>", command_line());
}

pub async fn shows_entropy(_: Wait) {
    let first = entropy();
    assert_ne!(first, entropy());
    println!("{first:x}");
}
