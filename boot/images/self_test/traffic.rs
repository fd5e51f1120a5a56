//! The traffic of each verb. Each runs on objects of its own, so that one failure spoils no other.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use bareib_boot::Card;
use bareib_verbs::wire::Grh;
use bareib_verbs::{
    Access, Address, Arm, Destination, Device, Features, Gid, GlobalRoute, Guid, Inline, Lid, QpKind, Qpn,
    ReceiveRequest, Received, Remote, SendRequest, Status, Wait,
};

use crate::findings::Place;
use crate::pair::{INLINE_BYTES, MEMORY, Pair, QKEY, TALLY, pattern};
use crate::problem::{Problem, expect, until};

/// Every message starts here: at an odd address, just before a page ends.
const START: usize = 4091;
/// Many packets, and four pages.
const LONG: Range<usize> = START..START + 9001;
/// One packet at any MTU.
const SHORT: Range<usize> = START..START + INLINE_BYTES;
const IMMEDIATE: u32 = 0x0102_0304;
/// Cards differ in the byte order of atomics, so these read the same both ways, and their sum has no carry.
const WORDS: [u64; 2] = [0x0102_0304_0403_0201, 0x1020_3040_4030_2010];
const GROUP: Gid = Gid::new(0xff12 << 48, Guid(1));

/// Each row is a verb, its name, its transport, and any feature that it needs of the card.
macro_rules! verbs {
    ($($verb:ident: $name:literal, $kind:ident $(, $feature:ident)?;)+) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Verb {
            $($verb),+
        }

        impl Verb {
            pub const ALL: [Self; [$($name),+].len()] = [$(Self::$verb),+];

            fn describe(self) -> (&'static str, QpKind, Features) {
                match self {
                    $(Self::$verb => ($name, QpKind::$kind, Features::empty() $(| Features::$feature)?)),+
                }
            }
        }
    };
}

verbs! {
    Send: "RC send", Rc;
    Immediate: "RC immediate", Rc;
    Inline: "RC inline", Rc;
    Write: "RDMA write", Rc;
    WriteImmediate: "write, immediate", Rc;
    Read: "RDMA read", Rc;
    Swap: "compare and swap", Rc, ATOMICS;
    Add: "fetch and add", Rc, ATOMICS;
    RefusedWrite: "refused write", Rc;
    UcSend: "UC send", Uc, UNRELIABLE_CONNECTION;
    UcWrite: "UC write", Uc, UNRELIABLE_CONNECTION;
    Datagram: "UD send", Ud;
    Multicast: "multicast", Ud, MULTICAST;
    Shared: "SRQ, its limit", Rc, SHARED_RECEIVE;
    FastRegistration: "fast registration", Rc, FAST_REGISTRATION;
    Notices: "CQ events", Rc;
}

impl Verb {
    pub fn name(self) -> &'static str {
        self.describe().0
    }

    pub async fn run(self, wait: Wait, device: &'static Device<Card>, place: Place) -> Result<(), Problem> {
        let (_, kind, features) = self.describe();
        device.capabilities()?.require(features)?;
        if self == Self::Multicast && place.active {
            return Err(Problem::NotRun("its packet would leave the card"));
        }
        let pair = Pair::new(wait, device, place.port, kind, self == Self::Shared).await?;
        let halves = [pair.source.span(LONG.start..MEMORY / 2)?, pair.source.span(MEMORY / 2..LONG.end)?];
        let target = pair.sink.remote().plus(START as u64);
        let short = core::array::from_fn::<_, INLINE_BYTES, _>(|index| pattern(START + index));
        let (request, moved) = match self {
            Self::Send | Self::UcSend => (SendRequest::send(&halves), LONG),
            Self::Immediate => (SendRequest::send_with_immediate(&halves, IMMEDIATE), LONG),
            Self::Inline => (SendRequest::send(Inline(&short)), SHORT),
            // Only its immediate data tells when an unreliable write has arrived.
            Self::WriteImmediate | Self::UcWrite => {
                (SendRequest::write_with_immediate(&halves, target, IMMEDIATE), LONG)
            }
            Self::Write => return pair.rdma(SendRequest::write(&halves, target)).await,
            Self::Read => {
                let from = pair.source.remote().plus(START as u64);
                return pair.rdma(SendRequest::read(&pair.sink.span(LONG)?, from)).await;
            }
            Self::Swap | Self::Add => return pair.atomic(self == Self::Swap).await,
            Self::RefusedWrite => return pair.refused(target.plus(MEMORY as u64), 0..0).await,
            Self::Datagram | Self::Multicast => return pair.datagram(self == Self::Multicast).await,
            Self::Shared => return pair.shared().await,
            Self::FastRegistration => return pair.fast_registration().await,
            Self::Notices => return pair.notices().await,
        };
        let received = pair.message(request, moved).await?;
        let has_immediate = matches!(self, Self::Immediate | Self::WriteImmediate | Self::UcWrite);
        expect(
            "the immediate data",
            received.immediate.unwrap_or(0).into(),
            u64::from(IMMEDIATE) * has_immediate as u64,
        )
    }
}

impl Pair {
    /// Checks that the sink has the source's bytes in `moved`, and zeros elsewhere.
    fn verify(&self, moved: Range<usize>) -> Result<(), Problem> {
        let mut bytes = [0; MEMORY];
        self.sink.read(0, &mut bytes)?;
        let expected = |offset| if moved.contains(&offset) { pattern(offset) } else { 0 };
        let wrong = (0..MEMORY).find(|offset| bytes[*offset] != expected(*offset));
        wrong.map_or(Ok(()), |offset| Err(Problem::Data { offset, found: bytes[offset], expected: expected(offset) }))
    }

    #[inline(never)]
    fn offer(&self, room: Range<usize>) -> Result<(), Problem> {
        let span = self.sink.span(room)?;
        let request = [ReceiveRequest::new(&span)];
        Ok(match &self.srq {
            Some(srq) => srq.post_receive(request),
            None => self.far.qp.post_receive(request),
        }?)
    }

    /// Runs a request that takes a receive and fills `moved`.
    async fn message(&self, request: SendRequest<'_>, moved: Range<usize>) -> Result<Received, Problem> {
        let header = if self.far.qp.kind()? == QpKind::Ud { Grh::SIZE } else { 0 };
        self.offer(START - header..MEMORY)?;
        self.request(request).await?;
        let completion = self.far.complete(self.wait, "the receive's completion").await?;
        let received = completion.received().ok_or(Problem::Wrong("a receive completed as a send"))?;
        expect("the received length", received.len.into(), (header + moved.len()) as u64)?;
        self.sink.write(START - header, &[0; Grh::SIZE][..header])?;
        self.verify(moved).map(|()| received)
    }

    async fn rdma(&self, request: SendRequest<'_>) -> Result<(), Problem> {
        self.request(request).await?;
        self.verify(LONG)
    }

    /// A write to `target` must fail, and leave the sink with no more than `moved`.
    async fn refused(&self, target: Remote, moved: Range<usize>) -> Result<(), Problem> {
        match self.request(SendRequest::write(&self.source.span(..INLINE_BYTES)?, target)).await {
            Ok(()) => Err(Problem::Wrong("a write that no key allows has succeeded")),
            Err(Problem::Request(failure)) if failure.status == Status::RemoteAccess => self.verify(moved),
            other => other,
        }
    }

    async fn atomic(&self, swaps: bool) -> Result<(), Problem> {
        let ([old, operand], word, answer) = (WORDS, self.source.remote(), self.sink.span(..size_of::<u64>())?);
        self.source.write(0, &old.to_be_bytes())?;
        let (request, new) = match swaps {
            true => (SendRequest::compare_and_swap(&answer, word, old, operand), operand),
            false => (SendRequest::fetch_and_add(&answer, word, operand), old + operand),
        };
        self.request(request).await?;
        for (what, region, expected) in [("the old word", &self.sink, old), ("the new word", &self.source, new)] {
            let mut bytes = [0; _];
            region.read(0, &mut bytes)?;
            expect(what, u64::from_be_bytes(bytes), expected)?;
        }
        Ok(())
    }

    async fn datagram(&self, to_group: bool) -> Result<(), Problem> {
        let (mut address, mut qpn) = (self.address, self.far.qp.number()?);
        if to_group {
            self.far.qp.attach_multicast(self.wait, GROUP).await?;
            let global = Some(GlobalRoute { destination: GROUP, ..GlobalRoute::default() });
            (address, qpn) = (Address { lid: Lid::FIRST_MULTICAST, global, ..address }, Qpn::MULTICAST);
        }
        let destination = Destination::new(self.near.qp.device().address_handle(address)?, qpn, QKEY);
        let received = self.message(SendRequest::send(&self.source.span(SHORT)?).to(&destination), SHORT).await?;
        expect("the sender's queue pair", received.source.qpn.0.into(), self.near.qp.number()?.0.into())
    }

    async fn shared(&self) -> Result<(), Problem> {
        let (before, srq) = (TALLY.limits.load(Relaxed), self.srq.as_ref().ok_or(Problem::Wrong("no SRQ was made"))?);
        // With the message's own there are three, so the second to be taken leaves fewer than the limit.
        (0..2).try_for_each(|_| self.offer(START..MEMORY))?;
        srq.arm(self.wait, 2).await?;
        let data = self.source.span(LONG)?;
        self.message(SendRequest::send(&data), LONG).await?;
        self.request(SendRequest::send(&data)).await?;
        until(self.wait, "the limit's event", || (TALLY.limits.load(Relaxed) != before).then_some(())).await
    }

    async fn fast_registration(&self) -> Result<(), Problem> {
        let mut fast = self.sink.create_fast_region(self.wait, 4).await?;
        let mapping = fast.map(core::slice::from_ref(&LONG), Access::LOCAL_WRITE | Access::REMOTE_WRITE)?;
        self.request(SendRequest::register(&mapping)).await?;
        self.rdma(SendRequest::write(&self.source.span(LONG)?, mapping.remote())).await?;
        self.request(SendRequest::invalidate(mapping.remote().key)).await?;
        self.refused(mapping.remote(), LONG).await
    }

    /// One end asks for any completion, and the other for a solicited one.
    async fn notices(&self) -> Result<(), Problem> {
        let before = TALLY.notices.load(Relaxed);
        self.near.cq.arm(Arm::Next)?;
        self.far.cq.arm(Arm::Solicited)?;
        self.message(SendRequest::send(&self.source.span(SHORT)?).solicited(), SHORT).await?;
        until(self.wait, "a CQ's event", || (TALLY.notices.load(Relaxed) >= before + 2).then_some(())).await
    }
}
