//! The hardware formats of the ConnectX family, shared by the driver and the card model.
//!
//! Every format is big-endian, registers and doorbells included: a layout's bytes go to the bus
//! or to memory as they are.
//!
//! ```
//! use bareib_mlx4_layout::{CommandControl, Opcode};
//!
//! let control = CommandControl::new().with_go(true).with_toggle(true).with_opcode(Opcode::QUERY_FW);
//! assert_eq!(control.0, [0x00, 0xa0, 0x00, 0x04]);
//! ```
#![no_std]

mod completion;
mod context;
mod firmware;
mod qp;
pub mod registers;
mod wqe;

pub use bareib_hca_layout::*;
pub use completion::*;
pub use context::*;
pub use firmware::*;
pub use qp::*;
pub use wqe::*;
