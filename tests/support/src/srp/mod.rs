//! An SRP initiator, and builders for its IUs.

mod iu;
mod response;
mod session;

pub use iu::*;
pub use response::{ResponseIu, parse_rejection};
pub use session::{Buffer, SrpSession, build_cm_request, build_login};
