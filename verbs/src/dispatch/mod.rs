//! The synchronisation between handlers and those who remove them.
//!
//! Every handler of a device runs inside a pass of its CPU's [`Gate`]. A pass copies a handler out of
//! its place under a short lock and calls it with that lock released, so a handler may call back
//! in. Removing a handler empties its place; waiting out the gates then proves that it has returned.
//!
//! These files depend only on `crate::sync`, so that the model checker can build them as they are.

mod gate;
mod inbox;
mod life;
mod listeners;

pub use gate::{Gate, HandlerSlot};
pub use inbox::{Inbox, Notices};
pub use life::Life;
pub use listeners::{Listener, Listeners};
