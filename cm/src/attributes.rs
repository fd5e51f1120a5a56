//! A connection's terms as the attributes of its queue pair.

use bareib_verbs::driver::Driver;
use bareib_verbs::{Access, Address, AlternatePath, Migration, PKey, QpAttributes, QpState};

use crate::machine::Route;
use crate::wire::Transport;
use crate::{Error, IdRef, State};

/// What a peer that finds no receive posted is told to wait: 0.64 ms.
const RNR_TIMER: u8 = 12;

impl<D: Driver> IdRef<D> {
    /// The attributes that take its queue pair to INIT, RTR or RTS. The last two need the peer's REQ or REP.
    ///
    /// The queue pair lets the peer do any RDMA, so the keys of memory regions alone say what it may touch.
    pub fn attributes(self, to: QpState) -> Result<QpAttributes, Error> {
        let (state, terms) = self.manager.step(|machine, _| machine.terms(self.id))?;
        let (address, pkey_index) = self.locate(&terms.primary, terms.pkey)?;
        let reliable = |value: u8| (terms.transport == Transport::RELIABLE).then_some(value);
        let reads = if terms.transport == Transport::RELIABLE {
            Access::REMOTE_READ | Access::REMOTE_ATOMIC
        } else {
            Access::empty()
        };
        let bare = QpAttributes::to(to);
        Ok(match to {
            QpState::Init => QpAttributes {
                port: Some(address.port),
                pkey_index: Some(pkey_index),
                access: Some(Access::REMOTE_WRITE | reads),
                ..bare
            },
            QpState::Rtr | QpState::Rts if state == State::RequestSent => return Err(Error::WrongState(state)),
            QpState::Rtr => QpAttributes {
                address: Some(address),
                mtu: Some(terms.mtu),
                remote_qpn: Some(terms.remote_qpn),
                receive_psn: Some(terms.receive_psn),
                responder_resources: reliable(terms.responder_resources),
                min_rnr_timer: reliable(RNR_TIMER),
                alternate: terms.alternate.map(|route| self.alternate_path(&route, terms.pkey)).transpose()?,
                ..bare
            },
            QpState::Rts => QpAttributes {
                send_psn: Some(terms.send_psn),
                ack_timeout: reliable(terms.primary.path.ack_timeout()),
                retry_count: reliable(terms.retry_count),
                rnr_retry_count: reliable(terms.rnr_retry_count),
                initiator_depth: reliable(terms.initiator_depth),
                migration: terms.alternate.map(|_| Migration::Rearm),
                ..bare
            },
            _ => return Err(Error::Invalid("a connection has attributes for INIT, RTR and RTS only")),
        })
    }

    /// The attributes that arm a running queue pair with the alternate path that a LAP has loaded.
    pub fn alternate_attributes(self) -> Result<QpAttributes, Error> {
        let terms = self.terms()?;
        let route = terms.alternate.ok_or(Error::Invalid("the connection has no alternate path"))?;
        let alternate = Some(self.alternate_path(&route, terms.pkey)?);
        Ok(QpAttributes { alternate, migration: Some(Migration::Rearm), ..QpAttributes::default() })
    }

    fn locate(self, route: &Route, pkey: PKey) -> Result<(Address, u16), Error> {
        let (address, pkey_index) = route.peer(pkey).locate(self.manager.device())?;
        Ok((Address { rate: route.path.rate(), ..address }, pkey_index))
    }

    fn alternate_path(self, route: &Route, pkey: PKey) -> Result<AlternatePath, Error> {
        let (address, pkey_index) = self.locate(route, pkey)?;
        Ok(AlternatePath { address, pkey_index, ack_timeout: route.path.ack_timeout() })
    }
}
