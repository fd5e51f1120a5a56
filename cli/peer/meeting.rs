//! What Linux and the unikernel do when they meet, and what must come of it. Both are built with this file.
//!
//! Each end announces its memory as it connects, takes every [step](Meeting::steps) towards the
//! other at the same time, and then compares all of its memory with what is due.

/// The memory that each step has at the end that takes it, and again at the other.
pub const ROOM: usize = 4608;
/// The size of an end's memory.
pub const MEMORY: usize = 2 * ROOM * STEPS.len();

/// The bytes of private data in each message that has any.
pub const REQ_DATA: usize = 92;
pub const REP_DATA: usize = 196;
pub const REJ_DATA: usize = 148;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Linux,
    Unikernel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The listener rejects the request, with private data.
    Refused,
    Reliable,
    /// Reliable, and both receive through shared queues.
    Shared,
    Unreliable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send(Option<u32>),
    Write(Option<u32>),
    Read,
    /// Swaps this in for what the word held at first.
    Swap(u64),
    Add(u64),
}

/// Each operation and its length. The last completes at the other end, which so knows that all are done.
const STEPS: [(Operation, usize); 7] = [
    (Operation::Send(None), 4500),
    (Operation::Send(Some(0x0102_0304)), 101),
    (Operation::Write(None), 4499),
    (Operation::Read, 4498),
    (Operation::Swap(0x1122_3344_5566_7788), 8),
    (Operation::Add(0x0001_0203_fcfd_feff), 8),
    (Operation::Write(Some(0xa1b2_c3d4)), 4097),
];

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub operation: Operation,
    pub length: usize,
    /// Where its bytes are at the end that takes it.
    pub near: usize,
    /// Where they are at the other end.
    pub far: usize,
}

impl Step {
    /// The length and immediate data of the receive that it completes at the other end, if any.
    pub fn arrival(self) -> Option<(u32, Option<u32>)> {
        match self.operation {
            Operation::Send(word) | Operation::Write(word @ Some(_)) => Some((self.length as u32, word)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Meeting {
    /// The listener's port, in the space that takes any transport.
    pub port: u16,
    pub kind: Kind,
    /// Who connects, and disconnects.
    pub caller: Side,
}

/// Every kind in both directions, in the order that they take place.
pub fn meetings() -> impl Iterator<Item = Meeting> {
    let kinds = [Kind::Refused, Kind::Reliable, Kind::Shared, Kind::Unreliable].into_iter();
    let calls = kinds.flat_map(|kind| [(kind, Side::Linux), (kind, Side::Unikernel)]);
    calls.zip(7300..).map(|((kind, caller), port)| Meeting { port, kind, caller })
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Linux { Self::Unikernel } else { Self::Linux }
    }
}

impl Meeting {
    pub fn steps(self) -> impl Iterator<Item = Step> + Clone {
        let all = STEPS.into_iter().zip((0..).step_by(ROOM));
        all.map(|((operation, length), near)| Step { operation, length, near, far: near + MEMORY / 2 }).filter(
            move |step| {
                self.kind != Kind::Unreliable || matches!(step.operation, Operation::Send(_) | Operation::Write(_))
            },
        )
    }

    /// What the memory of `side` holds at first. It differs with the meeting, the side and the place.
    pub fn initial(self, side: Side, offset: usize) -> u8 {
        let seed = u64::from(self.port) << 32 | (side as u64) << 24 | offset as u64;
        (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
    }

    pub fn initial_word(self, side: Side, offset: usize) -> u64 {
        u64::from_ne_bytes(core::array::from_fn(|index| self.initial(side, offset + index)))
    }

    /// Checks all the memory of `side`, once both ends have taken every step.
    pub fn check_memory(self, side: Side, memory: &[u8]) {
        assert_eq!(memory.len(), MEMORY);
        for (offset, &byte) in memory.iter().enumerate() {
            assert_eq!(byte, self.due(side, offset), "byte {offset} of {side:?} after {self:?}");
        }
    }

    fn due(self, side: Side, offset: usize) -> u8 {
        let index = offset % ROOM;
        let changed = self.steps().filter(|step| index < step.length).find_map(|step| match step.operation {
            Operation::Read | Operation::Swap(_) | Operation::Add(_) if offset == step.near + index => {
                Some(self.initial(side.other(), step.far + index))
            }
            _ if offset != step.far + index => None,
            Operation::Send(_) | Operation::Write(_) => Some(self.initial(side.other(), step.near + index)),
            Operation::Swap(word) => Some(word.to_ne_bytes()[index]),
            Operation::Add(word) => Some(self.initial_word(side, step.far).wrapping_add(word).to_ne_bytes()[index]),
            Operation::Read => None,
        });
        changed.unwrap_or(self.initial(side, offset))
    }

    /// Private data that fills its field, and announces memory by its address and key.
    pub fn greeting<const N: usize>(self, from: Side, (address, key): (u64, u32)) -> [u8; N] {
        let mut bytes = core::array::from_fn(|index| self.initial(from, index));
        // Linux would take anything else in the first two for a header with IP addresses.
        bytes[..4].fill(0);
        bytes[4..8].copy_from_slice(&key.to_be_bytes());
        bytes[8..16].copy_from_slice(&address.to_be_bytes());
        bytes
    }

    /// The memory that a greeting announces, once all its other bytes are seen to be right.
    pub fn announced<const N: usize>(self, from: Side, bytes: &[u8]) -> (u64, u32) {
        let key = u32::from_be_bytes(bytes[4..8].try_into().unwrap());
        let memory = (u64::from_be_bytes(bytes[8..16].try_into().unwrap()), key);
        assert_eq!(bytes, self.greeting::<N>(from, memory), "the private data of {self:?}");
        memory
    }
}
