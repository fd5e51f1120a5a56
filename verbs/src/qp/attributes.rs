//! A queue pair's state, and what can be set as it moves.

use crate::driver::Driver;
use crate::{Access, Address, Device, Error, Features, Mtu, PortNumber, Psn, QKey, Qpn};

/// Where a queue pair is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QpState {
    /// It takes no requests.
    #[default]
    Reset,
    /// It takes receives, but no packets.
    Init,
    /// Ready to receive. Sends are accepted, and held until RTS.
    Rtr,
    /// Ready to send.
    Rts,
    /// Its send queue is draining or drained: sends are taken, but not started.
    Sqd,
    /// A send failed on an unreliable transport: sends are flushed, and receives go on.
    Sqe,
    /// Every request is flushed.
    Error,
}

/// How far a queue pair is from using its alternate path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Migration {
    /// It has no alternate path in force. Setting this on an armed one migrates it.
    Migrated,
    /// It has loaded one, and waits for its peer to.
    Rearm,
    /// Both ends have one.
    Armed,
}

/// The path that a connection falls back to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AlternatePath {
    /// The way to the peer.
    pub address: Address,
    /// Which of that port's P_Keys to use.
    pub pkey_index: u16,
    /// How long to wait for an acknowledgement on it.
    pub ack_timeout: u8,
}

/// Declares the attributes and their mask together, so that they cannot drift apart.
macro_rules! attributes {
    ($($(#[$meta:meta])* $field:ident: $type:ty => $flag:ident = $bit:literal,)*) => {
        /// What [`QpRef::modify`](crate::QpRef::modify) changes: every field that is `Some`.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct QpAttributes {
            /// The state to go to; by default the one that it is in.
            pub state: Option<QpState>,
            $($(#[$meta])* pub $field: Option<$type>,)*
            #[doc(hidden)]
            pub _non_exhaustive: (),
        }

        bitflags::bitflags! {
            /// A set of the fields of [`QpAttributes`].
            #[derive(Clone, Copy, Default, PartialEq, Eq)]
            pub struct AttributeMask: u32 {
                $(#[doc = concat!("[`QpAttributes::", stringify!($field), "`].")] const $flag = 1 << $bit;)*
            }
        }

        impl QpAttributes {
            /// The fields that are set, apart from the state.
            pub fn mask(&self) -> AttributeMask {
                let mut mask = AttributeMask::empty();
                $(mask.set(AttributeMask::$flag, self.$field.is_some());)*
                mask
            }
        }
    };
}

attributes! {
    /// The local port.
    port: PortNumber => PORT = 0,
    /// Which of the port's P_Keys to use.
    pkey_index: u16 => PKEY_INDEX = 1,
    /// The key that admits datagrams.
    qkey: QKey => QKEY = 2,
    /// What the peer may do.
    access: Access => ACCESS = 3,
    /// The way to the peer, from the queue pair's port.
    address: Address => ADDRESS = 4,
    /// The largest payload on that way.
    mtu: Mtu => MTU = 5,
    /// The peer's queue pair.
    remote_qpn: Qpn => REMOTE_QPN = 6,
    /// The first sequence number to expect.
    receive_psn: Psn => RECEIVE_PSN = 7,
    /// The first sequence number to send.
    send_psn: Psn => SEND_PSN = 8,
    /// How many of the peer's reads and atomics to serve at once.
    responder_resources: u8 => RESPONDER_RESOURCES = 9,
    /// How many reads and atomics to have in flight.
    initiator_depth: u8 => INITIATOR_DEPTH = 10,
    /// How long a peer that finds no receive should wait, as the wire encodes it.
    min_rnr_timer: u8 => MIN_RNR_TIMER = 11,
    /// How long to wait for an acknowledgement, as a power of two of 4.096 µs; 0 is for ever.
    ack_timeout: u8 => ACK_TIMEOUT = 12,
    /// How often to send again without one, up to 7.
    retry_count: u8 => RETRY_COUNT = 13,
    /// How often to send again to a peer with no receive; 7 is for ever.
    rnr_retry_count: u8 => RNR_RETRY_COUNT = 14,
    /// The path to fall back to.
    alternate: AlternatePath => ALTERNATE = 15,
    /// The state of migration to it.
    migration: Migration => MIGRATION = 16,
    /// Whether to raise an event when the send queue has drained.
    notify_drained: bool => NOTIFY_DRAINED = 17,
}

impl core::fmt::Debug for AttributeMask {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        bitflags::parser::to_writer(self, f)
    }
}

/// What the card says of a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpStatus {
    /// Its state.
    pub state: QpState,
    /// In [`QpState::Sqd`]: whether sends are still in flight.
    pub draining: bool,
    /// The attributes that its transport has. Sequence numbers are the next, not the first.
    pub attributes: QpAttributes,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl QpAttributes {
    /// A move to `state` that changes nothing else.
    pub fn to(state: QpState) -> Self {
        Self { state: Some(state), ..Self::default() }
    }

    /// Refuses values that the wire or the card cannot carry, for a queue pair on `port`.
    pub(super) fn check<D: Driver>(&self, device: &Device<D>, port: PortNumber) -> Result<(), Error> {
        let card = device.capabilities()?;
        let bounded = [
            ("the peer's number", self.remote_qpn.map(|qpn| qpn.0), Qpn::MULTICAST.0),
            ("the receive PSN", self.receive_psn.map(|psn| psn.0), Psn::MAX.0),
            ("the send PSN", self.send_psn.map(|psn| psn.0), Psn::MAX.0),
            (
                "the number of responder resources",
                self.responder_resources.map(u32::from),
                card.responder_resources.into(),
            ),
            ("the initiator depth", self.initiator_depth.map(u32::from), card.initiator_depth.into()),
            ("the RNR timer", self.min_rnr_timer.map(u32::from), 31),
            ("the ACK time-out", self.ack_timeout.map(u32::from), 31),
            ("the alternate ACK time-out", self.alternate.map(|path| path.ack_timeout.into()), 31),
            ("the retry count", self.retry_count.map(u32::from), 7),
            ("the RNR retry count", self.rnr_retry_count.map(u32::from), 7),
        ];
        bounded
            .into_iter()
            .try_for_each(|(what, value, most)| Error::check_range(what, value.unwrap_or(0), 0..=most))?;
        let check_pkey = |port, index| {
            device.port(port)?;
            device.pkey(port, index).map(drop).ok_or(Error::Invalid("the port has no P_Key at that index"))
        };
        if self.port.is_some() || self.pkey_index.is_some() {
            check_pkey(port, self.pkey_index.unwrap_or(0))?;
        }
        if let Some(mtu) = self.mtu {
            Error::check_range("the MTU's code", mtu.0, Mtu::BYTES_256.0..=device.port(port)?.max_mtu.0)?;
        }
        if let Some(address) = self.address {
            if address.port != port {
                return Err(Error::Invalid("the address is on another port than the queue pair"));
            }
            device.address_handle(address)?;
        }
        if self.alternate.is_some() || self.migration.is_some_and(|migration| migration != Migration::Migrated) {
            card.require(Features::PATH_MIGRATION)?;
        }
        if let Some(AlternatePath { address, pkey_index, .. }) = self.alternate {
            device.address_handle(address)?;
            check_pkey(address.port, pkey_index)?;
        }
        Ok(())
    }
}
