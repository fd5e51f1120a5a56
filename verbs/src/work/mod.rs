//! Work requests and their completions.

mod completion;
mod payload;
mod request;

pub use completion::{Completion, Direction, Failure, Outcome, Received, Source, Status};
pub use payload::{Inline, Payload, post_batch};
pub use request::{Pending, ReceiveRequest, SendRequest};
