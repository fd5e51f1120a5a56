//! The send ring.
//!
//! The card reads ahead of the doorbell, in 64-byte chunks, and takes a chunk for real as soon as
//! its first word is. So unused chunks carry a stamp, and each chunk's first word is written last.

use bareib_hca::work::{self, data_segment};
use bareib_hca::{Entry, Ring};
use bareib_mlx4_layout::{
    ControlSegment, DatagramSegment, InlineSegment, InvalidateSegment, LOG_PAGE_SIZE, PREFETCH_SIZE, RegisterSegment,
    RemoteSegment, STAMP, WQE_CHUNK, WQE_UNIT,
};
use bareib_verbs::driver::{MAX_HEADERS, Operation, Route, Segment, SendFlags, Work};
use bareib_verbs::platform::Registers;
use bareib_verbs::wire::ICRC_SIZE;
use bareib_verbs::{Access, Lid, Mapping, QpKind, QpSizes};

use crate::rate::Rates;

/// What precedes the data of an RDMA request.
pub const RDMA_OVERHEAD: usize = ControlSegment::SIZE + RemoteSegment::SIZE;
/// What precedes the data of a datagram.
pub const DATAGRAM_OVERHEAD: usize = ControlSegment::SIZE + DatagramSegment::SIZE;
/// What surrounds the data on QP0 and QP1: the headers, and room for the checksum.
pub const RAW_OVERHEAD: usize = inline_end(ControlSegment::SIZE, MAX_HEADERS) + WQE_UNIT;

/// How much inline data fits between `offset` and the end of its chunk.
const fn inline_room(offset: usize) -> usize {
    WQE_CHUNK - offset % WQE_CHUNK - InlineSegment::SIZE
}

/// Where `len` bytes of inline data end, if they start at `offset`.
pub const fn inline_end(mut offset: usize, mut len: usize) -> usize {
    while len != 0 {
        let piece = if len < inline_room(offset) { len } else { inline_room(offset) };
        offset += (InlineSegment::SIZE + piece).next_multiple_of(WQE_UNIT);
        len -= piece;
    }
    offset
}

/// The entries that the card may be reading ahead into, and one more.
fn spare_entries(log_stride: u8) -> u32 {
    (PREFETCH_SIZE as u32 >> log_stride) + 1
}

/// The ring's entries and their size, as powers of two.
pub fn geometry(kind: QpKind, sizes: &QpSizes) -> (u8, u8) {
    let overhead = match kind {
        QpKind::Rc | QpKind::Uc => RDMA_OVERHEAD,
        QpKind::Ud => DATAGRAM_OVERHEAD,
        QpKind::Smi(_) | QpKind::Gsi(_) => RAW_OVERHEAD,
    };
    // An atomic or a registration takes exactly one chunk.
    let size =
        (overhead + sizes.send_segments as usize * WQE_UNIT).max(inline_end(overhead, sizes.inline_bytes as usize));
    let log_stride = size.max(WQE_CHUNK).next_power_of_two().ilog2() as u8;
    ((sizes.send_depth + spare_entries(log_stride)).next_power_of_two().ilog2() as u8, log_stride)
}

/// Fills an entry from after its control segment.
struct Writer<'a, R> {
    card: &'a R,
    entry: Entry<'a>,
    offset: usize,
    /// The first word of the chunk being written, unless that is the first.
    held: Option<(usize, [u8; 4])>,
}

impl<R: Registers> Writer<'_, R> {
    #[inline(always)]
    fn close_chunk(&mut self) {
        if let Some((offset, word)) = self.held.take() {
            self.card.order_writes();
            self.entry.write32(offset, word);
        }
    }

    #[inline(always)]
    fn push_unit(&mut self, unit: &[u8; WQE_UNIT]) {
        if self.offset.is_multiple_of(WQE_CHUNK) {
            self.close_chunk();
            self.held = Some((self.offset, self.entry.write_unit_but_first(self.offset, unit)));
        } else {
            self.entry.write_unit(self.offset, unit);
        }
        self.offset += WQE_UNIT;
    }

    #[inline(always)]
    fn push(&mut self, segment: &[u8]) {
        for unit in segment.as_chunks().0 {
            self.push_unit(unit);
        }
    }

    /// Writes as much inline data as fits the chunk, and gives the rest.
    #[inline(always)]
    fn push_piece<'b>(&mut self, bytes: &'b [u8]) -> &'b [u8] {
        let (piece, rest) = bytes.split_at(bytes.len().min(inline_room(self.offset)));
        let header = InlineSegment::new().with_inline(true).with_length(piece.len() as u32).0;
        self.entry.write_bytes(self.offset + InlineSegment::SIZE, piece);
        if self.offset.is_multiple_of(WQE_CHUNK) {
            self.close_chunk();
            self.held = Some((self.offset, header));
        } else {
            self.entry.write32(self.offset, header);
        }
        self.offset += (InlineSegment::SIZE + piece.len()).div_ceil(WQE_UNIT) * WQE_UNIT;
        rest
    }

    #[inline(always)]
    fn push_inline(&mut self, bytes: &[u8]) {
        // The place of the first piece is mostly known to the compiler, and mostly it is the only one.
        let mut rest = if bytes.is_empty() { bytes } else { self.push_piece(bytes) };
        while !rest.is_empty() {
            rest = self.push_piece(rest);
        }
    }

    /// Writes the segments that an operation has of its own, and gives the control segment for it.
    #[inline(always)]
    fn push_operation(&mut self, operation: Operation<'_>) -> ControlSegment {
        let (opcode, immediate) = work::operation(
            operation,
            #[inline(always)]
            |unit| self.push_unit(unit),
        );
        let control = ControlSegment::new().with_opcode(opcode).with_immediate(immediate);
        match operation {
            Operation::Register(mapping) => self.push(&registration(mapping).0),
            Operation::Invalidate(key) => self.push(&InvalidateSegment::new().with_key(key).0),
            _ => return control,
        }
        control.with_strong_order(true)
    }
}

fn registration(mapping: &Mapping<'_>) -> RegisterSegment {
    let access = mapping.access();
    RegisterSegment::new()
        .with_local_read(true)
        .with_local_write(access.contains(Access::LOCAL_WRITE))
        .with_remote_read(access.contains(Access::REMOTE_READ))
        .with_remote_write(access.contains(Access::REMOTE_WRITE))
        .with_key(mapping.remote().key)
        .with_page_list(mapping.page_list())
        .with_start(mapping.remote().address)
        .with_length(mapping.size())
        .with_page_shift(LOG_PAGE_SIZE.into())
}

pub struct SendRing {
    ring: Ring<WQE_CHUNK>,
    spare: u32,
    /// How many more entries, in turn, may have lost a stamp. A request of one chunk takes none away.
    unstamped: u32,
    pd: u32,
    rates: Rates,
}

impl SendRing {
    pub fn new(ring: Ring<WQE_CHUNK>, pd: u32, rates: Rates) -> Self {
        Self { ring, spare: spare_entries(ring.entry(0).size().ilog2() as u8), unstamped: 0, pd, rates }
    }

    #[inline(always)]
    fn stamp(entry: Entry<'_>) {
        let mut offset = WQE_CHUNK;
        while offset < entry.size() {
            entry.write32(offset, STAMP);
            offset += WQE_CHUNK;
        }
    }

    /// Handing an entry over lets the card read one further, into an entry that has completed.
    #[inline(never)]
    fn stamp_ahead(&mut self, sequence: u32) {
        Self::stamp(self.ring.entry(sequence.wrapping_add(self.spare)));
        self.unstamped -= 1;
    }

    /// Marks every entry as unused.
    pub fn reset(&self) {
        for entry in (0..self.ring.entries()).map(|sequence| self.ring.entry(sequence)) {
            entry.write_unit(0, &ControlSegment::new().with_owner(true).0);
            Self::stamp(entry);
        }
    }

    #[inline(always)]
    pub fn write(
        &mut self,
        card: &impl Registers,
        sequence: u32,
        work: &Work<'_>,
        segments: impl Iterator<Item = Segment>,
    ) {
        if self.unstamped != 0 {
            self.stamp_ahead(sequence);
        }
        let mut writer = Writer { card, entry: self.ring.entry(sequence), offset: ControlSegment::SIZE, held: None };
        let mut control = writer.push_operation(work.operation);
        match work.route {
            Route::Connected => {}
            Route::Datagram(to) => {
                let rate = self.rates.field(to.handle.address().rate.0);
                writer.push(&work::datagram(to, self.pd).with_static_rate(rate).0);
            }
            Route::Raw(headers) => {
                writer.push_inline(&headers.bytes);
                control = control
                    .with_management_lane(headers.management)
                    .with_keep_source_lid(headers.lid == Lid::PERMISSIVE)
                    .with_service_level(headers.service_level)
                    .with_destination(headers.lid);
            }
        }
        writer.push_inline(work.inline);
        for segment in segments {
            writer.push_unit(&data_segment(segment).0);
        }
        if let Route::Raw(_) = work.route {
            writer.push_inline(&[0; ICRC_SIZE]);
        }
        writer.close_chunk();
        if writer.offset > WQE_CHUNK {
            self.unstamped = self.ring.entries();
        }
        let control = control
            .with_owner(self.ring.is_odd_pass(sequence))
            .with_units((writer.offset / WQE_UNIT) as u8)
            .with_fence(work.flags.contains(SendFlags::FENCED))
            .with_solicited(work.flags.contains(SendFlags::SOLICITED) && !matches!(work.route, Route::Raw(_)))
            .with_completion(if work.flags.contains(SendFlags::SIGNALLED) { ControlSegment::SIGNALLED } else { 0 });
        let owner_word = writer.entry.write_unit_but_first(0, &control.0);
        card.order_writes();
        writer.entry.write32(0, owner_word);
    }
}
