//! What a queue pair is made from.

use crate::driver::Driver;
use crate::{Capabilities, Cq, Error, Features, PortNumber, QpHandler, Srq, Unattended};

/// A queue pair's transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpKind {
    /// A reliable connection.
    Rc,
    /// An unreliable connection.
    Uc,
    /// Unreliable datagrams.
    Ud,
    /// A port's QP0. The link is up while it is at least ready to receive.
    Smi(PortNumber),
    /// A port's QP1.
    Gsi(PortNumber),
}

impl QpKind {
    /// The port of a special queue pair.
    pub const fn special_port(self) -> Option<PortNumber> {
        if let Self::Smi(port) | Self::Gsi(port) = self { Some(port) } else { None }
    }

    /// Whether it has one peer.
    pub const fn is_connected(self) -> bool {
        matches!(self, Self::Rc | Self::Uc)
    }
}

/// How much a queue pair holds. These are exact: it takes no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpSizes {
    /// Send requests. One stays counted until its completion, or a later one, is polled.
    pub send_depth: u32,
    /// Receive requests; ignored with a shared receive queue.
    pub receive_depth: u32,
    /// Segments in a send request.
    pub send_segments: u32,
    /// Segments in a receive request.
    pub receive_segments: u32,
    /// Bytes of inline data.
    pub inline_bytes: u32,
}

impl QpSizes {
    /// Queues of these depths, for one-segment requests without inline data.
    pub const fn new(send_depth: u32, receive_depth: u32) -> Self {
        Self { send_depth, receive_depth, send_segments: 1, receive_segments: 1, inline_bytes: 0 }
    }
}

/// A queue pair to make.
pub struct QpConfig<'a, D: Driver> {
    /// Its transport.
    pub kind: QpKind,
    /// How much it holds.
    pub sizes: QpSizes,
    /// Where its sends complete.
    pub send_cq: &'a Cq<D>,
    /// Where its receives complete.
    pub receive_cq: &'a Cq<D>,
    /// The shared queue to receive through, in place of its own.
    pub srq: Option<&'a Srq<'a, D>>,
    /// Takes its events.
    pub handler: &'static dyn QpHandler<D>,
    /// A number that each of its completions carries, to tell whose they are.
    pub context: u32,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl<'a, D: Driver> QpConfig<'a, D> {
    /// A queue pair that completes everything on `cq`, with no handler of its own.
    pub const fn new(kind: QpKind, sizes: QpSizes, cq: &'a Cq<D>) -> Self {
        Self {
            kind,
            sizes,
            send_cq: cq,
            receive_cq: cq,
            srq: None,
            handler: &Unattended,
            context: 0,
            _non_exhaustive: (),
        }
    }

    /// Its sizes, if the card can make it.
    pub(super) fn check(&self, card: &Capabilities) -> Result<QpSizes, Error> {
        let mut sizes = self.sizes;
        let (mut send_segments, mut inline_bytes) = (card.send_segments, card.inline_bytes);
        if self.kind == QpKind::Uc {
            card.require(Features::UNRELIABLE_CONNECTION)?;
        }
        if let Some(port) = self.kind.special_port() {
            card.check_port(port)?;
            if self.srq.is_some() {
                return Err(Error::Invalid("QP0 and QP1 cannot use a shared receive queue"));
            }
            // Their headers and checksum take two segments.
            (send_segments, inline_bytes) = (send_segments.saturating_sub(2), 0);
        }
        Error::check_range("the send queue's depth", sizes.send_depth, 1..=card.queue_depth)?;
        Error::check_range("the number of segments in a send", sizes.send_segments, 1..=send_segments)?;
        Error::check_range("the size of inline data", sizes.inline_bytes, 0..=inline_bytes)?;
        if self.srq.is_some() {
            (sizes.receive_depth, sizes.receive_segments) = (0, 1);
        }
        Error::check_range("the receive queue's depth", sizes.receive_depth, 0..=card.queue_depth)?;
        Error::check_range("the number of segments in a receive", sizes.receive_segments, 1..=card.receive_segments)?;
        Ok(sizes)
    }
}
