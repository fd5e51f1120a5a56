//! Runs tests that boot QEMU, and reports them as `cargo test` does.
//!
//! A *suite* is a guest image, whose cases each become a test. A *scenario* is a test on the host
//! that boots what it likes. Every test has a deadline.
//!
//! ```no_run
//! use bareib::Board;
//! use bareib_tests::Plan;
//!
//! let mut plan = Plan::default();
//! plan.suite("microvm", "kernel", |lab, machine| lab.boot(machine.board(Board::Microvm)));
//! plan.scenario("four_mib_are_too_few", |rig| {
//!     rig.run(rig.machine("kernel")?.memory_mib(4))?.expect_failure("too little memory")
//! });
//! plan.main();
//! ```

mod capture;
mod cards;
mod plan;
mod rig;
mod session;
mod slots;
mod tools;

pub use capture::{MALFORMED, dissect, expect_no_header, expect_no_packet};
pub use cards::linux_cards;
pub use plan::{Needs, Plan};
pub use rig::{Rig, Transcript};
pub use session::Report;
