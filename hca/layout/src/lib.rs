//! The hardware formats that the InfiniHost (mthca) and ConnectX (mlx4) families have in common.
//!
//! Each family's own crate re-exports them. A field or code that only one family or mode has says so,
//! and must be left 0 on the others.
//!
//! ```
//! use bareib_hca_layout::Mtt;
//! use bareib_verbs::DmaAddr;
//!
//! assert_eq!(Mtt::page(DmaAddr(0x1_2000)).0, [0, 0, 0, 0, 0, 0x01, 0x20, 0x01]);
//! ```
#![no_std]

mod command;
mod event;
mod firmware;
mod memory;
mod port;
mod qp;
pub mod registers;
mod tables;
mod wqe;

pub use command::*;
pub use event::*;
pub use firmware::*;
pub use memory::*;
pub use port::*;
pub use qp::*;
pub use tables::*;
pub use wqe::*;
