//! What a reliable responder sends back, in the order of the requests.

use bareib_verbs::Psn;

use super::headers::{ATOMIC_SIZE, Aeth, Headers, Kind};
use super::{Access, Chip, Event, Qp, Segment};

#[derive(Clone, Copy)]
pub(super) enum Reply {
    Acknowledge {
        psn: Psn,
        class: u8,
        value: u8,
    },
    Atomic {
        psn: Psn,
        original: u64,
        repeated: bool,
    },
    /// Memory is read only as the packets go, so a later write without a fence can overtake it.
    Read {
        psn: Psn,
        rest: Segment,
        first: bool,
        repeated: bool,
    },
}

impl Reply {
    pub fn read(psn: Psn, rest: Segment, repeated: bool) -> Self {
        Self::Read { psn, rest, first: true, repeated }
    }

    /// Whether it counts against the responder's depth.
    pub fn takes_resources(&self) -> bool {
        matches!(self, Self::Atomic { repeated: false, .. } | Self::Read { repeated: false, .. })
    }
}

impl Qp {
    /// Sends the next packet that is owed, if there is one.
    pub(super) fn reply(&mut self, chip: &mut impl Chip) -> bool {
        let Some(reply) = self.responder.replies.pop_front() else { return false };
        let aeth = Aeth::new().with_value(Aeth::NO_CREDITS).with_messages(self.responder.messages);
        let (psn, (opcode, body)) = match reply {
            Reply::Acknowledge { psn, class, value } => {
                let aeth = aeth.with_class(class).with_value(value);
                (psn, Headers { aeth, ..Headers::only(Kind::Acknowledge) }.encode(self.service, 0))
            }
            Reply::Atomic { psn, original, .. } => {
                let headers = Headers { aeth, ..Headers::only(Kind::AtomicAcknowledge) };
                let (opcode, mut body) = headers.encode(self.service, ATOMIC_SIZE);
                body.extend(original.to_be_bytes());
                (psn, (opcode, body))
            }
            Reply::Read { psn, rest, first, repeated } => {
                let part = rest.part(0, self.attributes.mtu);
                let headers = Headers { first, last: part == rest, aeth, ..Headers::only(Kind::ReadResponse) };
                let (opcode, mut body) = headers.encode(self.service, part.length);
                let start = body.len();
                body.resize(start + part.length as usize, 0);
                if part.length > 0 && chip.read(part, Access::RemoteRead, &mut body[start..]).is_err() {
                    return repeated || self.abort_read(chip, psn);
                }
                if !headers.last {
                    let rest = rest.part(part.length, u32::MAX);
                    self.responder.replies.push_front(Reply::Read { psn: psn.plus(1), rest, first: false, repeated });
                }
                (psn, (opcode, body))
            }
        };
        self.attributes.path.transmit(chip, self.bth(opcode, psn), body);
        true
    }

    /// Ends a read whose key has gone since it was accepted.
    fn abort_read(&mut self, chip: &mut impl Chip, psn: Psn) -> bool {
        self.responder.replies.push_front(Reply::Acknowledge { psn, class: Aeth::NAK, value: Aeth::ACCESS_ERROR });
        self.reply(chip);
        self.fail(chip, Some(Event::AccessError));
        false
    }
}
