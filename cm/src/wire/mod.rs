//! The messages of the connection management class. Each layout is the payload of a [`Mad`].

mod codes;
mod connection;
mod path;
mod resolution;

use bareib_mad::wire::{Class, Mad, Method, request};
use bareib_verbs::layout::Layout;
pub use codes::*;
pub use connection::*;
pub use path::*;
pub use resolution::*;

/// The version of the class.
pub const CLASS_VERSION: u8 = 2;

/// The bytes of every message.
const SIZE: usize = 232;

/// A message of any kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// Which message it is.
    pub kind: Kind,
    /// The exchange that it belongs to.
    pub transaction: u64,
    /// The message.
    pub payload: [u8; SIZE],
}

impl Envelope {
    /// The datagram that carries it.
    pub fn to_mad(&self) -> Mad {
        request(Class::CONNECTION, CLASS_VERSION, Method::SEND, self.kind.0)
            .with_transaction(self.transaction)
            .with_payload(self.payload)
    }
}

/// What all eleven messages share.
pub trait Message: Layout {
    /// Its attribute number.
    const KIND: Kind;

    /// The message as part of exchange `transaction`.
    fn seal(self, transaction: u64) -> Envelope;
}

macro_rules! messages {
    ($($name:ident = $kind:ident),*) => {$(
        impl Message for $name {
            const KIND: Kind = Kind::$kind;

            fn seal(self, transaction: u64) -> Envelope {
                Envelope { kind: Self::KIND, transaction, payload: self.0 }
            }
        }
    )*};
}
messages!(
    Req = REQ,
    Mra = MRA,
    Rej = REJ,
    Rep = REP,
    Rtu = RTU,
    Dreq = DREQ,
    Drep = DREP,
    SidrReq = SIDR_REQ,
    SidrRep = SIDR_REP,
    Lap = LAP,
    Apr = APR
);
