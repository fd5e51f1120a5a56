//! From the bytes of a send WQE to a request of the transport.

use bareib_mthca_layout::{
    ADDRESS_VECTOR_SIZE, DatagramSegment, LOCAL_GID_MARK, Link, NextSegment, QpContext, SendOpcode, Service,
    TavorDatagramSegment,
};

use super::{Core, Mode};
use crate::card::Outcome;
use crate::card::wqe::{Reader, datagram, extra};
use crate::transport::{Access, Extra, Operation, Segment, SendRequest};

/// The unit of an address vector's message size.
const SMALLEST_MESSAGE: usize = 256;

/// The destination of a UD send in Tavor mode, if the key of its address vector allows the QP to read it.
fn fetch_vector(core: &mut Core, to: TavorDatagramSegment, pd: u32) -> Outcome<Option<DatagramSegment>> {
    let address = to.vector();
    require!(
        address.is_multiple_of(ADDRESS_VECTOR_SIZE as u64),
        Alignment,
        "no address vector can start at {address:#x}"
    );
    let segment = Segment { key: to.key().0, address, length: ADDRESS_VECTOR_SIZE as u32 };
    let Some((buffer, offset)) = core.translate(segment, Access::Gather, pd) else { return Ok(None) };
    let mut whole = DatagramSegment::new().with_qpn(to.qpn()).with_qkey(to.qkey());
    core.read_buffer(buffer, offset, &mut whole.0[..ADDRESS_VECTOR_SIZE]).map(|()| Some(whole))
}

fn addressed(core: &mut Core, reader: &mut Reader<'_>, qp: &QpContext, extra: Extra) -> Outcome<Operation> {
    let to = match core.own.mode {
        Mode::Tavor => fetch_vector(core, reader.take()?, qp.pd())?,
        Mode::MemFree => Some(reader.take()?),
    };
    let Some(mut to) = to else { return Ok(Operation::Invalid) };
    core.bus.note(|usage| usage.segment(Service::UD, &to));
    let (port, size) = (qp.path().port(), SMALLEST_MESSAGE << to.log_message_size());
    require!(Some(size) >= qp.mtu().bytes(), Wqe, "its address vector allows only {size} bytes");
    if to.global() {
        let gids = 1 << core.profile.log_gids;
        require!(to.gid_index() / gids + 1 == port.0, Wqe, "GID {} is not one of port {port}", to.gid_index());
        to.set_gid_index(to.gid_index() % gids);
    } else {
        require!(
            to.gid().0.last() == Some(&LOCAL_GID_MARK),
            Wqe,
            "the unused GID of its address vector lacks its mark"
        );
    }
    Ok(datagram(to, qp.pd(), port, extra))
}

/// Decodes the WQE that a link leads to.
pub(super) fn send_request(
    core: &mut Core,
    index: u16,
    link: Link,
    wqe: &[u8],
    qp: &QpContext,
) -> Outcome<SendRequest> {
    let mut reader = Reader::new(wqe);
    let (next, opcode) = (reader.take::<NextSegment>()?, link.opcode());
    require!(
        next.always() == (qp.service() != Service::MLX),
        Wqe,
        "the last bit of its flags does not suit its transport"
    );
    let extra = extra(opcode, next.immediate());
    let operation = match (opcode, qp.service()) {
        (SendOpcode::NOP, _) => Operation::Nop,
        (SendOpcode::SEND | SendOpcode::SEND_IMMEDIATE, Service::UD) => addressed(core, &mut reader, qp, extra)?,
        (SendOpcode::SEND | SendOpcode::SEND_IMMEDIATE, Service::MLX) => {
            Operation::Raw { keep_source: next.keep_source_lid() }
        }
        (_, Service::UD | Service::MLX) => Operation::Invalid,
        _ => match reader.connected(opcode, extra)? {
            Operation::Write(..) if !qp.sends_writes() => Operation::Invalid,
            Operation::Read(_) if !qp.sends_reads() => Operation::Invalid,
            Operation::Atomic(..) if !qp.sends_atomics() => Operation::Invalid,
            operation => operation,
        },
    };
    let (data, signalled) = (reader.data(operation, usize::MAX)?, next.signalled() || qp.signal_sends());
    core.bus
        .note(|usage| usage.infinihost_send(qp.service(), link, wqe, operation, &data, core.own.mode == Mode::Tavor));
    Ok(SendRequest {
        index,
        opcode: opcode.0,
        operation,
        data,
        signalled,
        solicited: next.solicited(),
        fence: link.fence(),
    })
}
