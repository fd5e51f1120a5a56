//! The queue pair of one interface.

use bareib_mad::wire::MemberRecord;
use bareib_verbs::driver::Driver;
use bareib_verbs::wire::Grh;
use bareib_verbs::{
    Buffer, BufferPool, Destination, Error, PortNumber, Psn, QKey, Qp, QpAttributes, QpState, Qpn, SendRequest, Source,
    Wait,
};

use crate::Reply;

/// How many frames an interface holds. The longest ping has 33 fragments at the usual MTU.
pub const DEPTH: u32 = 64;
/// What a receive takes: room for a global route header, and the largest MTU.
pub const RECEIVE_SIZE: usize = Grh::SIZE + 4096;

pub struct Link<'a, D: Driver> {
    pub qp: Qp<'a, D>,
    pub port: PortNumber,
    pub buffers: &'a BufferPool<D>,
    /// The P_Key index and Q_Key that it was last started with.
    pub keys: core::cell::Cell<(u16, QKey)>,
}

impl<D: Driver> Link<'_, D> {
    /// Makes the queue pair fit for `group`. It keeps its number, which neighbours remember.
    pub async fn enter(&self, wait: Wait, group: &MemberRecord, pkey_index: u16) -> Result<(), Error> {
        let keys = (pkey_index, group.qkey());
        if self.keys.replace(keys) != keys || self.qp.state()? != QpState::Rts {
            for state in [QpState::Reset, QpState::Init, QpState::Rtr, QpState::Rts] {
                let is_init = state == QpState::Init;
                let attributes = QpAttributes {
                    port: is_init.then_some(self.port),
                    pkey_index: is_init.then_some(pkey_index),
                    qkey: is_init.then_some(group.qkey()),
                    send_psn: (state == QpState::Rts).then_some(Psn(0)),
                    ..QpAttributes::to(state)
                };
                self.qp.modify(wait, &attributes).await?;
            }
            self.fill();
        }
        self.qp.attach_multicast(wait, group.group()).await
    }

    /// Posts as many receives as there is room for.
    pub fn fill(&self) {
        // In error it would flush them at once, for ever. A refusal means that it is about to be restarted.
        if self.qp.state() == Ok(QpState::Rts) {
            let _ = self.qp.post_receive((0..self.qp.receive_room()).map_while(|_| self.buffers.take()));
        }
    }

    pub fn broadcast(&self, group: &MemberRecord, frame: &[u8]) -> Option<()> {
        let handle = self.qp.device().address_handle(group.address(self.port)).ok()?;
        let mut buffer = self.buffers.take()?;
        buffer.assign(frame).ok()?;
        self.send(buffer, &Destination::new(handle, Qpn::MULTICAST, QKey::OWN))
    }

    /// Sends the answer that lies in a received buffer back the way that the frame came.
    pub fn reply(&self, mut buffer: Buffer, source: &Source, reply: Reply) -> Option<()> {
        let handle = self.qp.device().reply_handle(self.port, source, &Grh::read(&buffer)?).ok()?;
        buffer.copy_within(Grh::SIZE.., 0);
        buffer.set_len(reply.len).ok()?;
        self.send(buffer, &Destination::new(handle, reply.qpn.unwrap_or(source.qpn), QKey::OWN))
    }

    fn send(&self, buffer: Buffer, to: &Destination) -> Option<()> {
        self.qp.post_send([SendRequest::send(buffer).to(to)]).ok()
    }
}
