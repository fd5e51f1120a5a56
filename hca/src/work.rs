//! The parts of work requests and completions that the families share.

use bareib_hca_layout::{
    AtomicSegment, DataSegment, DatagramSegment, END_OF_LIST, RemoteSegment, SendOpcode, Syndrome, WQE_UNIT,
};
use bareib_verbs::driver::{Operation, Segment};
use bareib_verbs::{Destination, Failure, Outcome, Remote, Status};

use crate::{Entry, Ring, with_address};

/// The unit of a request's size, as a power of two.
pub const LOG_UNIT: u8 = WQE_UNIT.ilog2() as u8;
/// The longest request that a size field can describe.
pub const LONGEST_REQUEST: usize = 63 * WQE_UNIT;

/// The exponent of the least power of two that is at least `count`.
pub fn log_ceiling(count: usize) -> u8 {
    count.next_power_of_two().ilog2() as u8
}

/// How many segments fit in a request of `size` bytes after `overhead`.
pub fn segments_after(overhead: usize, size: usize) -> u32 {
    (size.saturating_sub(overhead) / WQE_UNIT) as u32
}

/// Local memory in the card's form.
#[inline(always)]
pub fn data_segment(segment: Segment) -> DataSegment {
    DataSegment::new().with_length(segment.len).with_key(segment.key).with_address(segment.address.0)
}

/// Writes a scatter list from `offset`, ends it if it leaves room, and tells where its segments end.
#[inline(always)]
pub fn scatter(entry: Entry<'_>, mut offset: usize, segments: impl Iterator<Item = Segment>) -> usize {
    for segment in segments {
        entry.write_unit(offset, &data_segment(segment).0);
        offset += WQE_UNIT;
    }
    if offset < entry.size() {
        entry.write_unit(offset, &DataSegment::new().with_key(END_OF_LIST).0);
    }
    offset
}

/// Makes every place of every scatter list, from `start` of its entry, an end, so that the card takes none for real.
pub fn end_every_list<const LEAST: usize>(ring: &Ring<LEAST>, start: usize) {
    for entry in (0..ring.entries()).map(|sequence| ring.entry(sequence)) {
        for offset in (start..entry.size()).step_by(WQE_UNIT) {
            scatter(entry, offset, core::iter::empty());
        }
    }
}

/// Where a datagram from a queue pair in domain number `pd` goes, but for its rate.
#[inline]
pub fn datagram(to: &Destination, pd: u32) -> DatagramSegment {
    let address = to.handle.address();
    with_address!(DatagramSegment::new(), address)
        .with_port(address.port)
        .with_pd(pd)
        .with_qpn(to.qpn)
        .with_qkey(to.qkey)
}

/// Gives `push` the remote and atomic segments of an operation, and tells its opcode and immediate word.
#[inline(always)]
pub fn operation(operation: Operation<'_>, mut push: impl FnMut(&[u8; WQE_UNIT])) -> (SendOpcode, u32) {
    let (opcode, immediate, remote, atomic): (_, _, Option<Remote>, _) = match operation {
        Operation::Send => (SendOpcode::SEND, 0, None, None),
        Operation::SendWithImmediate(word) => (SendOpcode::SEND_IMMEDIATE, word, None, None),
        Operation::SendWithInvalidate(key) => (SendOpcode::SEND_INVALIDATE, key.0, None, None),
        Operation::Write(to) => (SendOpcode::WRITE, 0, Some(to), None),
        Operation::WriteWithImmediate(to, word) => (SendOpcode::WRITE_IMMEDIATE, word, Some(to), None),
        Operation::Read(from) => (SendOpcode::READ, 0, Some(from), None),
        Operation::CompareAndSwap { at, compare, swap } => {
            (SendOpcode::COMPARE_SWAP, 0, Some(at), Some((swap, compare)))
        }
        Operation::FetchAndAdd { at, add } => (SendOpcode::FETCH_ADD, 0, Some(at), Some((add, 0))),
        Operation::Register(_) => (SendOpcode::FAST_REGISTER, 0, None, None),
        Operation::Invalidate(_) => (SendOpcode::LOCAL_INVALIDATE, 0, None, None),
    };
    if let Some(remote) = remote {
        push(&RemoteSegment::new().with_address(remote.address).with_key(remote.key).0);
    }
    if let Some((operand, compare)) = atomic {
        push(&AtomicSegment::new().with_operand(operand).with_compare(compare).0);
    }
    (opcode, immediate)
}

/// What a send request with this opcode has done, if it is one.
#[inline(always)]
pub fn sent(opcode: SendOpcode) -> Option<Outcome> {
    Some(match opcode {
        SendOpcode::SEND | SendOpcode::SEND_IMMEDIATE | SendOpcode::SEND_INVALIDATE => Outcome::Sent,
        SendOpcode::WRITE | SendOpcode::WRITE_IMMEDIATE => Outcome::Written,
        SendOpcode::READ => Outcome::Read,
        SendOpcode::COMPARE_SWAP => Outcome::Swapped,
        SendOpcode::FETCH_ADD => Outcome::Added,
        SendOpcode::FAST_REGISTER => Outcome::Registered,
        SendOpcode::LOCAL_INVALIDATE => Outcome::Invalidated,
        _ => return None,
    })
}

/// Why a request failed. A completion that is neither a success nor a failure has no `syndrome`.
#[cold]
pub fn failure(syndrome: Option<Syndrome>, vendor_code: u8) -> Failure {
    let status = match syndrome.unwrap_or_default() {
        Syndrome::LOCAL_LENGTH => Status::LocalLength,
        Syndrome::LOCAL_QP_OPERATION => Status::LocalOperation,
        Syndrome::LOCAL_PROTECTION => Status::LocalProtection,
        Syndrome::FLUSHED => Status::Flushed,
        Syndrome::MEMORY_MANAGEMENT => Status::Bind,
        Syndrome::BAD_RESPONSE => Status::BadResponse,
        Syndrome::LOCAL_ACCESS => Status::LocalAccess,
        Syndrome::REMOTE_INVALID_REQUEST => Status::RemoteInvalidRequest,
        Syndrome::REMOTE_ACCESS => Status::RemoteAccess,
        Syndrome::REMOTE_OPERATION => Status::RemoteOperation,
        Syndrome::RETRY_EXCEEDED => Status::RetryExceeded,
        Syndrome::RNR_RETRY_EXCEEDED => Status::RnrRetryExceeded,
        Syndrome::REMOTE_ABORTED => Status::RemoteAborted,
        _ => Status::General,
    };
    Failure { status, vendor_code }
}
