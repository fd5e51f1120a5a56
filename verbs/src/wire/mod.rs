//! The wire formats that verbs itself reads and writes: datagram headers, and the subnet
//! management packets by which a card's firmware describes its ports.

mod datagram;
mod mad;
mod smp;

pub use datagram::*;
pub use mad::*;
pub use smp::*;
