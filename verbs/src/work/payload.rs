//! The local memory of a work request.

use crate::device::DeviceId;
use crate::driver::Segment;
use crate::raw::MemoryView;
use crate::{Buffer, Buffers, LKey, PostError, Refusal, Span};

/// Bytes that are copied into the request itself, so that they need no buffer.
#[derive(Clone, Copy, Debug)]
pub struct Inline<'a>(pub &'a [u8]);

/// The local memory of a work request. Each form converts into it, and `()` is none at all.
#[derive(Debug)]
#[non_exhaustive]
pub enum Payload<'a> {
    /// Buffers, which the card owns until the request completes.
    Buffers(Buffers),
    /// Parts of regions.
    Spans(&'a [Span<'a>]),
    /// Memory that is never freed and never borrowed, from [`Memory::leak`](crate::raw::Memory::leak).
    Lasting(MemoryView<'static>),
    /// Bytes in the request itself; for sends and RDMA writes only.
    Inline(&'a [u8]),
}

impl From<()> for Payload<'_> {
    #[inline]
    fn from((): ()) -> Self {
        Self::Buffers(Buffers::new())
    }
}

impl From<Buffer> for Payload<'_> {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self::Buffers(buffer.into())
    }
}

impl From<Buffers> for Payload<'_> {
    #[inline]
    fn from(buffers: Buffers) -> Self {
        Self::Buffers(buffers)
    }
}

impl<'a> From<&'a Span<'a>> for Payload<'a> {
    #[inline]
    fn from(span: &'a Span<'a>) -> Self {
        Self::Spans(core::slice::from_ref(span))
    }
}

impl<'a, const N: usize> From<&'a [Span<'a>; N]> for Payload<'a> {
    #[inline]
    fn from(spans: &'a [Span<'a>; N]) -> Self {
        Self::Spans(spans)
    }
}

impl<'a> From<&'a [Span<'a>]> for Payload<'a> {
    #[inline]
    fn from(spans: &'a [Span<'a>]) -> Self {
        Self::Spans(spans)
    }
}

impl From<MemoryView<'static>> for Payload<'_> {
    #[inline]
    fn from(view: MemoryView<'static>) -> Self {
        Self::Lasting(view)
    }
}

impl<'a> From<Inline<'a>> for Payload<'a> {
    #[inline]
    fn from(inline: Inline<'a>) -> Self {
        Self::Inline(inline.0)
    }
}

impl Payload<'_> {
    /// Its segments, with buffers under `key`, and whole if the card is to `fill` them.
    ///
    /// Empty ones are left out: a card may take a length of zero for 2 GiB.
    #[inline(always)]
    pub(crate) fn segments(&self, key: LKey, fill: bool) -> impl Iterator<Item = Segment> + Clone {
        static NONE: Buffers = Buffers::new();
        let (buffers, spans, mut lasting) = match self {
            Self::Buffers(buffers) => (buffers, &[][..], None),
            Self::Spans(spans) => (&NONE, *spans, None),
            Self::Lasting(view) => {
                // A view too long for a segment is too long for a message, and is refused as that.
                let len = view.size().try_into().unwrap_or(u32::MAX);
                (&NONE, &[][..], Some(Segment { address: view.address(), len, key }))
            }
            Self::Inline(_) => (&NONE, &[][..], None),
        };
        let (mut buffers, mut spans) = (buffers.segments(key, fill), spans.iter());
        let next = move || lasting.take().or_else(|| buffers.next()).or_else(|| spans.next().map(|span| span.segment));
        core::iter::from_fn(next).filter(|segment| segment.len != 0)
    }

    /// Its segment, if it has just one, which `device` may use and which has from 1 to `most` bytes.
    #[inline(always)]
    pub(crate) fn only_segment(&self, device: DeviceId, key: LKey, fill: bool, most: u32) -> Option<Segment> {
        let segment = match self {
            Self::Buffers(buffers) => buffers.only_segment(key, fill)?,
            Self::Spans([span]) if span.suits(device) => span.segment,
            Self::Lasting(view) => Segment { address: view.address(), len: view.size().try_into().ok()?, key },
            Self::Spans(_) | Self::Inline(_) => return None,
        };
        if segment.len.wrapping_sub(1) < most { Some(segment) } else { None }
    }

    /// Checks it against a queue that takes `most` segments, and gives their length.
    #[inline(always)]
    pub(crate) fn measure(&self, device: DeviceId, most: u32, fill: bool) -> Result<u64, Refusal> {
        if let Self::Spans(spans) = self
            && !spans.iter().all(|span| span.suits(device))
        {
            return Err(Refusal::WrongDevice);
        }
        let add = |(count, len), segment: Segment| (count + 1, len + u64::from(segment.len));
        let (count, len) = self.segments(LKey(0), fill).fold((0u64, 0), add);
        if count <= most.into() { Ok(len) } else { Err(Refusal::TooManySegments) }
    }

    #[inline(always)]
    pub(crate) fn take_buffers(&mut self) -> Buffers {
        if let Self::Buffers(buffers) = self { core::mem::take(buffers) } else { Buffers::new() }
    }
}

/// Posts requests one by one, telling `post` which is the last so that it rings the doorbell once.
///
/// The caller's iterator runs between the calls, never under a queue's lock, so it may use the
/// stack freely. When `post` refuses, it must ring for those before.
#[inline(always)]
pub fn post_batch<R>(
    requests: impl IntoIterator<Item = R>,
    buffers_of: impl Fn(&mut R) -> Buffers,
    mut post: impl FnMut(&mut R, bool) -> Result<(), Refusal>,
) -> Result<(), PostError> {
    let mut requests = requests.into_iter();
    let (mut next, mut posted) = (requests.next(), 0);
    while let Some(mut request) = next {
        next = requests.next();
        if let Err(cause) = post(&mut request, next.is_none()) {
            let unposted =
                [request].into_iter().chain(next.map(|next| [next].into_iter().chain(requests)).into_iter().flatten());
            return Err(PostError {
                posted,
                cause,
                buffers: unposted.map(|mut request| buffers_of(&mut request)).collect(),
            });
        }
        posted += 1;
    }
    Ok(())
}
