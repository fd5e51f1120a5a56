//! The witness report: what bareib's driver uses of a card, and stock Linux's did not.
//!
//! [`exercise`] runs our driver in this process and records it. A [`Report`] sets that beside another recording.
//!
//! ```
//! use bareib_emu::CardKind;
//! use bareib_emu::usage::Usage;
//! use bareib_witness::{Report, exercise};
//!
//! let (card, nothing) = (CardKind::Sinai, Usage::default());
//! let ours = exercise(card)?;
//! assert!(Report::new(card, &ours, &ours).is_witnessed());
//! assert!(Report::new(card, &ours, &nothing).to_string().contains("command   RUN_FW\n"));
//! # anyhow::Ok(())
//! ```

mod contexts;
mod exercise;
mod reasons;
mod report;

pub use contexts::Difference;
pub use exercise::exercise;
pub use report::Report;
