//! Machines on one emulated fabric: the library beneath the `bareib` command and the test runner.
//!
//! ```no_run
//! use std::time::{Duration, Instant};
//!
//! use bareib::{CardKind, Event, Lab, Machine};
//! use bareib_setup::{Cache, Qemu};
//!
//! let mut lab = Lab::new(Qemu::locate(&Cache::open()?)?)?;
//! lab.boot(Machine::new("guest", "firmware.elf").card(CardKind::default()))?;
//! let deadline = Instant::now() + Duration::from_secs(10);
//! while let Event::Line(_, line) = lab.next_event(deadline)? {
//!     println!("{line}");
//! }
//! # anyhow::Ok(())
//! ```

mod appliance;
mod attach;
pub mod bench;
pub mod configuration;
mod demo;
mod image;
pub mod images;
mod input;
mod lab;
mod linux;
mod lock_file;
mod output;
pub mod project;
mod run;
mod session;
pub mod witness;

pub use appliance::equip;
pub use attach::Attachment;
pub use bareib_emu::CardKind;
pub use configuration::Configuration;
pub use demo::demo;
pub use image::Disc;
pub use input::{overwrites, protect_inputs, read_input};
pub use lab::{Board, Card, Cause, Drive, Event, Exit, Failure, Firmware, Lab, Machine, MachineId, Monitor, Wiring};
pub use linux::Linux;
pub use linux::log::is_complaint;
pub use lock_file::{LockFile, PreviousImage, select_history};
pub use run::{Runner, TestImage};
pub use session::{Node, Output, Session, SubnetManager, System};
