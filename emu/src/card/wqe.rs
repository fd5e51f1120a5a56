//! From the segments of a WQE to the parts of a request of the transport.

use bareib_hca_layout::{
    AtomicSegment, DataSegment, DatagramSegment, END_OF_LIST, InlineSegment, RemoteSegment, SendOpcode, WQE_UNIT,
};
use bareib_verbs::PortNumber;
use bareib_verbs::layout::Layout;

use super::Outcome;
use crate::transport::{Atomic, Extra, Operation, Piece, ReceiveRequest, Segment};

/// What a data segment of length 0 stands for in a send WQE.
const LONGEST_SEGMENT: u32 = 1 << 31;

fn memory(segment: DataSegment) -> Segment {
    Segment { key: segment.key().0, address: segment.address(), length: segment.length() }
}

/// The data segments of a receive WQE. If it is `marked`, one of them may end the list.
pub(crate) fn receive_request(index: u32, bytes: &[u8], marked: bool) -> ReceiveRequest {
    let segments = bytes.as_chunks().0.iter().copied().map(DataSegment);
    let used = segments.take_while(|segment| !marked || segment.key() != END_OF_LIST);
    ReceiveRequest { index, data: used.map(memory).map(Piece::Memory).collect() }
}

/// What the last packet of a send WQE carries, given the WQE's immediate field.
pub(crate) fn extra(opcode: SendOpcode, immediate: u32) -> Extra {
    match opcode {
        SendOpcode::SEND_IMMEDIATE | SendOpcode::WRITE_IMMEDIATE => Extra::Immediate(immediate),
        SendOpcode::SEND_INVALIDATE => Extra::Invalidate(immediate),
        _ => Extra::None,
    }
}

/// A UD send, which is valid only with the domain and port of its QP.
pub(crate) fn datagram(to: DatagramSegment, pd: u32, port: PortNumber, extra: Extra) -> Operation {
    let fits = to.pd() == pd && to.port() == port;
    if fits {
        Operation::Datagram { path: route!(to), qpn: to.qpn(), qkey: to.qkey(), extra }
    } else {
        Operation::Invalid
    }
}

/// Reads the segments of a send WQE in turn.
pub(crate) struct Reader<'a> {
    wqe: &'a [u8],
    position: usize,
}

impl<'a> Reader<'a> {
    pub fn new(wqe: &'a [u8]) -> Self {
        Self { wqe, position: 0 }
    }

    fn bytes(&mut self, count: usize, what: &str) -> Outcome<&[u8]> {
        let bytes = self.wqe.get(self.position..self.position + count);
        self.position += count;
        bytes.ok_or_else(|| broken!(Wqe, "its size of {} bytes ends within its {what}", self.wqe.len()))
    }

    pub fn take<L: Layout>(&mut self) -> Outcome<L> {
        let mut segment = L::default();
        segment.as_mut().copy_from_slice(self.bytes(size_of::<L>(), L::NAME)?);
        Ok(segment)
    }

    fn remote(&mut self) -> Outcome<Segment> {
        self.take().map(|remote: RemoteSegment| Segment { key: remote.key().0, address: remote.address(), length: 0 })
    }

    /// Reads what an opcode of a connected QP needs before its data.
    pub fn connected(&mut self, opcode: SendOpcode, extra: Extra) -> Outcome<Operation> {
        Ok(match opcode {
            SendOpcode::SEND | SendOpcode::SEND_IMMEDIATE => Operation::Send(extra),
            SendOpcode::WRITE | SendOpcode::WRITE_IMMEDIATE => Operation::Write(self.remote()?, extra),
            SendOpcode::READ => Operation::Read(self.remote()?),
            SendOpcode::COMPARE_SWAP => {
                let (remote, values) = (self.remote()?, self.take::<AtomicSegment>()?);
                Operation::Atomic(remote, Atomic::CompareSwap { compare: values.compare(), swap: values.operand() })
            }
            SendOpcode::FETCH_ADD => {
                Operation::Atomic(self.remote()?, Atomic::FetchAdd(self.take::<AtomicSegment>()?.operand()))
            }
            _ => Operation::Invalid,
        })
    }

    /// Reads the data of an operation. No inline segment may cross a multiple of `chunk` bytes.
    pub fn data(&mut self, operation: Operation, chunk: usize) -> Outcome<Vec<Piece>> {
        let mut data = Vec::new();
        if matches!(operation, Operation::Nop | Operation::Invalid) {
            return Ok(data);
        }
        while let Some(header) = InlineSegment::read(&self.wqe[self.position..]) {
            data.push(if header.inline() {
                let length = self.take::<InlineSegment>()?.length() as usize;
                require!(self.position % chunk + length <= chunk, Wqe, "inline data crosses a {chunk}-byte boundary");
                Piece::Inline(self.bytes(length, "inline data")?.to_vec())
            } else {
                let segment = memory(self.take()?);
                Piece::Memory(Segment {
                    length: if segment.length == 0 { LONGEST_SEGMENT } else { segment.length },
                    ..segment
                })
            });
            self.position = self.position.next_multiple_of(WQE_UNIT);
        }
        Ok(data)
    }
}
