//! The hardware formats of the InfiniHost family, shared by the driver and the card model.
//!
//! A card runs in one of two modes. In *Tavor mode* its contexts lie in memory of its own, and all that
//! software tells it goes through doorbells. In *mem-free mode* the contexts lie in host memory (ICM), and
//! so do records of how far each queue has got. What only the first mode has is named `Tavor*`.
//!
//! Every format is big-endian, registers and doorbells included: a layout's bytes go to the bus
//! or to memory as they are.
//!
//! ```
//! use bareib_mthca_layout::{Link, SendOpcode};
//!
//! let link = Link::to(0x1c0).with_opcode(SendOpcode::SEND).with_units(2).with_new_doorbell(true);
//! assert_eq!(link.0, [0, 0, 0x01, 0xca, 0, 0, 0, 0x82]);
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
