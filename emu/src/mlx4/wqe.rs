//! From the bytes of a send WQE to a request of the transport.

use bareib_mlx4_layout::{
    ControlSegment, InvalidateSegment, QpContext, RegisterSegment, STAMP, SendOpcode, Service, WQE_CHUNK, WQE_UNIT,
};

use crate::card::Outcome;
use crate::card::wqe::{Reader, datagram, extra};
use crate::pci::Bus;
use crate::transport::{Operation, Registration, Rights, SendRequest};

fn operation(reader: &mut Reader<'_>, control: ControlSegment, qp: &QpContext) -> Outcome<Operation> {
    let extra = extra(control.opcode(), control.immediate());
    Ok(match (control.opcode(), qp.service()) {
        (SendOpcode::NOP, _) => Operation::Nop,
        (SendOpcode::SEND | SendOpcode::SEND_IMMEDIATE, Service::MLX) => {
            Operation::Raw { keep_source: control.keep_source_lid() }
        }
        (SendOpcode::SEND | SendOpcode::SEND_IMMEDIATE, Service::UD) => {
            datagram(reader.take()?, qp.pd(), super::port(&qp.path()), extra)
        }
        (_, Service::MLX | Service::UD) => Operation::Invalid,
        (SendOpcode::SEND_INVALIDATE, _) => Operation::Send(extra),
        (SendOpcode::FAST_REGISTER, _) if qp.fast_registration() => Operation::Register(registration(reader.take()?)),
        (SendOpcode::LOCAL_INVALIDATE, _) => Operation::Invalidate(reader.take::<InvalidateSegment>()?.key().0),
        (opcode, _) => reader.connected(opcode, extra)?,
    })
}

fn registration(segment: RegisterSegment) -> Registration {
    Registration {
        key: segment.key().0,
        page_list: segment.page_list(),
        page_shift: segment.page_shift(),
        start: segment.start(),
        length: segment.length(),
        local_write: segment.local_write(),
        remote: Rights { read: segment.remote_read(), write: segment.remote_write(), atomic: segment.atomic() },
    }
}

/// Decodes the WQE in a slot of a send queue.
pub(super) fn send_request(bus: &Bus, index: u16, slot: &[u8], qp: &QpContext) -> Outcome<SendRequest> {
    let size = usize::from(ControlSegment::read(slot).unwrap_or_default().units()) * WQE_UNIT;
    let wqe =
        slot.get(..size).ok_or_else(|| broken!(Wqe, "its size of {size} bytes is more than the queue's stride"))?;
    require!(
        !wqe.chunks(WQE_CHUNK).skip(1).any(|chunk| chunk.starts_with(&STAMP)),
        Wqe,
        "it is handed over with a stamp in it"
    );
    let mut reader = Reader::new(wqe);
    let control: ControlSegment = reader.take()?;
    let operation = operation(&mut reader, control, qp)?;
    let data = reader.data(operation, WQE_CHUNK)?;
    bus.note(|usage| usage.connectx_send(qp.service(), wqe, operation, &data));
    let (signalled, solicited, fence) = (control.completion() != 0, control.solicited(), control.fence());
    Ok(SendRequest { index, opcode: control.opcode().0, operation, data, signalled, solicited, fence })
}
