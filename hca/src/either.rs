//! Two chips as one, chosen by PCI ID. Every call is a branch, never a pointer.

use bareib_verbs::driver::{
    CompletionEntry, CompletionQueue, CqSpec, EventQueue, EventSink, NoSuccess, QpSpec, Segment, SharedQueue, SrqSpec,
    Transition, Work, WorkQueues,
};
use bareib_verbs::platform::Platform;
use bareib_verbs::{Arm, Error, QpKind, QpStatus, Qpn, Wait};

use crate::{Card, Chip, Model, pci};

/// A chip, or one of its queues, of one kind or the other.
pub enum Either<A, B> {
    /// The first kind.
    First(A),
    /// The second kind.
    Second(B),
}

/// The same expression on whichever is inside. With `wrap`, its `Ok` value is of the same kind.
macro_rules! either {
    ($either:expr, $inner:ident => $body:expr) => {
        match $either {
            Either::First($inner) => $body,
            Either::Second($inner) => $body,
        }
    };
    (wrap $either:expr, $inner:ident => $body:expr) => {
        match $either {
            Either::First($inner) => $body.map(Either::First),
            Either::Second($inner) => $body.map(Either::Second),
        }
    };
}

/// Implements a trait of the data path by passing each call on.
macro_rules! forward {
    ($name:ident { $(mut fn $changes:ident($($a:ident: $at:ty),*) $(-> $ar:ty)?;)* $(fn $reads:ident($($b:ident: $bt:ty),*) -> $br:ty;)* }) => {
        impl<A: $name, B: $name> $name for Either<A, B> {
            $(#[inline(always)]
            fn $changes(&mut self, $($a: $at),*) $(-> $ar)? {
                either!(self, queue => queue.$changes($($a),*))
            })*
            $(#[inline(always)]
            fn $reads(&self, $($b: $bt),*) -> $br {
                either!(self, queue => queue.$reads($($b),*))
            })*
        }
    };
}

forward!(EventQueue {
    mut fn drain(sink: &impl EventSink);
});

forward!(CompletionQueue {
    mut fn pop_success() -> Result<CompletionEntry, NoSuccess>;
    mut fn pop() -> Option<CompletionEntry>;
    mut fn put_back(position: u32, chain: u16);
    mut fn publish();
    mut fn arm(arm: Arm, events: u32);
    mut fn purge(unwanted: impl FnMut(&CompletionEntry) -> bool);
});

forward!(WorkQueues {
    mut fn write_send(sequence: u32, work: &Work<'_>, segments: impl Iterator<Item = Segment>);
    mut fn ring_send(posted: u32);
    mut fn hold_sends();
    mut fn release_sends(posted: u32);
    mut fn write_receive(sequence: u32, segments: impl Iterator<Item = Segment>);
    mut fn ring_receive(posted: u32);
    mut fn reset();
    fn send_sequence(position: u32) -> u32;
    fn next_flushed(failed: &CompletionEntry) -> Option<(u32, u16)>;
});

forward!(SharedQueue {
    mut fn write(entry: u16, segments: impl Iterator<Item = Segment>);
    mut fn link(entry: u16, next: u16);
    mut fn ring(posted: u32);
    fn entry(position: u32) -> u32;
});

#[expect(unsafe_code, reason = "the chip's promise")]
// SAFETY: every call goes to the one chip that started the card, which makes the same promise.
unsafe impl<P: Platform, A: Chip<P>, B: Chip<P>> Chip<P> for Either<A, B> {
    type Events = Either<A::Events, B::Events>;
    type Completions = Either<A::Completions, B::Completions>;
    type Work = Either<A::Work, B::Work>;
    type Shared = Either<A::Shared, B::Shared>;

    fn model(vendor: u16, device: u16) -> Option<Model> {
        A::model(vendor, device).or_else(|| B::model(vendor, device))
    }

    async fn start(wait: Wait, card: &mut Card<P>) -> Result<(Self, Self::Events), Error> {
        let (vendor, device) = pci::identity(card.platform);
        match A::model(vendor, device) {
            Some(_) => A::start(wait, card).await.map(|(chip, events)| (Self::First(chip), Either::First(events))),
            None => B::start(wait, card).await.map(|(chip, events)| (Self::Second(chip), Either::Second(events))),
        }
    }

    async fn create_events(&self, wait: Wait, card: &mut Card<P>) -> Result<Option<Self::Events>, Error> {
        Ok(match self {
            Self::First(chip) => chip.create_events(wait, card).await?.map(Either::First),
            Self::Second(chip) => chip.create_events(wait, card).await?.map(Either::Second),
        })
    }

    fn link_settings(&self) -> &[u8] {
        either!(self, chip => chip.link_settings())
    }

    async fn create_cq(
        &self,
        wait: Wait,
        card: &mut Card<P>,
        index: u16,
        spec: CqSpec,
    ) -> Result<Self::Completions, Error> {
        either!(wrap self, chip => chip.create_cq(wait, card, index, spec).await)
    }

    async fn create_qp(&self, wait: Wait, card: &mut Card<P>, index: u16, spec: &QpSpec) -> Result<Self::Work, Error> {
        either!(wrap self, chip => chip.create_qp(wait, card, index, spec).await)
    }

    fn qp_mailbox(&mut self, card: &Card<P>, index: u16, spec: &QpSpec, transition: &Transition) -> [u8; 256] {
        either!(self, chip => chip.qp_mailbox(card, index, spec, transition))
    }

    async fn query_qp(&self, wait: Wait, card: &mut Card<P>, qpn: Qpn, kind: QpKind) -> Result<QpStatus, Error> {
        either!(self, chip => chip.query_qp(wait, card, qpn, kind).await)
    }

    async fn create_srq(
        &self,
        wait: Wait,
        card: &mut Card<P>,
        index: u16,
        spec: &SrqSpec,
    ) -> Result<Self::Shared, Error> {
        either!(wrap self, chip => chip.create_srq(wait, card, index, spec).await)
    }

    async fn query_srq(&self, wait: Wait, card: &mut Card<P>, number: u32) -> Result<u16, Error> {
        either!(self, chip => chip.query_srq(wait, card, number).await)
    }
}
