//! The formats of NVMe 1.4 and NVMe over Fabrics 1.1, for the disk driver and the target alike.
//!
//! Each field's comment opens with its name in the specifications. A count that is "from 0" is one less than it means.
//!
//! ```
//! use bareib_nvme_layout::{Command, IoOpcode};
//!
//! let read = Command::new().with_io_opcode(IoOpcode::READ).with_namespace(1).with_first_block(0x1234);
//! assert_eq!((read.0[0], read.0[4], &read.0[40..42]), (2, 1, &[0x34, 0x12][..]));
//! ```
#![no_std]
#![forbid(unsafe_code)]

mod command;
mod completion;
pub mod fabrics;
mod identify;
pub mod logs;
pub mod registers;

pub use command::*;
pub use completion::*;
pub use identify::*;
