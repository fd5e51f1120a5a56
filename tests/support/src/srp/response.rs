//! The IUs that a target sends.

use bareib_cm::Failure;
use bareib_storage::srp::wire::{FunctionResult, Kind, LoginRejection, Rejection, Response};

/// An IU from the target: a response or a logout.
#[derive(Debug)]
pub struct ResponseIu(pub Vec<u8>);

impl ResponseIu {
    /// The header, if the IU is a response.
    pub fn try_response(&self) -> Option<Response> {
        Response::read(&self.0).filter(|response| response.kind() == Kind::RESPONSE)
    }

    /// The header. Panics unless the IU is a response.
    pub fn response(&self) -> Response {
        self.try_response().unwrap_or_else(|| panic!("expected SRP_RSP, received {:02x?}", self.0))
    }

    /// The response data or sense data after the header.
    pub fn payload(&self) -> &[u8] {
        &self.0[Response::SIZE..]
    }

    /// `Ok` for GOOD, the sense key, ASC and ASCQ for CHECK CONDITION, and otherwise `[0xff, status, 0]`.
    pub fn outcome(&self) -> Result<(), [u8; 3]> {
        match (self.response().status(), self.payload()) {
            (0, _) => Ok(()),
            (Response::CHECK_CONDITION, sense) => Err([sense[2] & 0xf, sense[12], sense[13]]),
            (status, _) => Err([0xff, status, 0]),
        }
    }

    /// The response code of a task management function, if there is one.
    pub fn result(&self) -> Option<FunctionResult> {
        self.response().has_result().then(|| FunctionResult(self.payload()[3]))
    }
}

/// Returns SRP's reason, if `failure` is the rejection of the login request with `tag`.
pub fn parse_rejection(failure: &Failure, tag: u64) -> Option<Rejection> {
    let Failure::Rejected(reject) = failure else { return None };
    let rejection = LoginRejection::read(&reject.private_data())?;
    (rejection.kind() == Kind::LOGIN_REJECTION && rejection.tag() == tag).then(|| rejection.reason())
}
