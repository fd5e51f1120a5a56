//! The send ring.
//!
//! A request does not say what it is. The link in the one before it does, and the doorbell repeats
//! that for the first of a batch.

use bareib_hca::Entry;
use bareib_hca::work::{self, data_segment};
use bareib_mthca_layout::registers::{self, SENDS_PER_DOORBELL, SendDoorbell, TavorSendDoorbell};
use bareib_mthca_layout::{
    ADDRESS_VECTOR_SIZE, DataSegment, DatagramSegment, InlineSegment, LOCAL_GID_MARK, Link, NextSegment, RemoteSegment,
    TavorDatagramSegment, WQE_UNIT,
};
use bareib_verbs::driver::{MAX_HEADERS, Route, Segment, SendFlags, Work};
use bareib_verbs::platform::Registers;
use bareib_verbs::raw::MemoryView;
use bareib_verbs::wire::ICRC_SIZE;
use bareib_verbs::{Destination, Gid, Guid, LKey, Lid, QpKind, QpSizes, Qpn};

use crate::doorbell::{Page, Record};
use crate::queue::{Queue, point, read_link, seal};
use crate::rate::Rates;

/// What precedes the data of a datagram, which is the most of any request.
pub const DATAGRAM_OVERHEAD: usize = NextSegment::SIZE + DatagramSegment::SIZE;
/// A datagram may be as long as the MTU of 2 KiB, in the address vector's units.
const LOG_DATAGRAM_SIZE: u8 = 3;
/// What an address vector without a global route has for a GID.
const NO_GID: Gid = Gid::new(0, Guid(LOCAL_GID_MARK as u64));

/// The size of the longest request. An atomic one takes no more than the least entry.
pub fn request_size(kind: QpKind, sizes: &QpSizes) -> usize {
    let overhead = match kind {
        QpKind::Rc | QpKind::Uc => NextSegment::SIZE + RemoteSegment::SIZE,
        QpKind::Ud => DATAGRAM_OVERHEAD,
        QpKind::Smi(_) | QpKind::Gsi(_) => NextSegment::SIZE + DataSegment::SIZE + WQE_UNIT,
    };
    overhead + (sizes.send_segments as usize * WQE_UNIT).max(InlineSegment::SIZE + sizes.inline_bytes as usize)
}

/// What each request needs outside its entry: the headers of QP0 and QP1, or an address vector in Tavor mode.
pub fn annex_size(kind: QpKind, tavor_mode: bool) -> usize {
    match kind {
        QpKind::Smi(_) | QpKind::Gsi(_) => MAX_HEADERS.next_multiple_of(8),
        QpKind::Ud if tavor_mode => ADDRESS_VECTOR_SIZE,
        _ => 0,
    }
}

/// Fills an entry from after its first segment.
struct Writer<'a> {
    entry: Entry<'a>,
    offset: usize,
}

impl Writer<'_> {
    #[inline(always)]
    fn push_unit(&mut self, unit: &[u8; WQE_UNIT]) {
        self.entry.write_unit(self.offset, unit);
        self.offset += WQE_UNIT;
    }

    #[inline(always)]
    fn push_inline(&mut self, bytes: &[u8]) {
        self.entry.write32(self.offset, InlineSegment::new().with_inline(true).with_length(bytes.len() as u32).0);
        self.entry.write_bytes(self.offset + InlineSegment::SIZE, bytes);
        self.offset += (InlineSegment::SIZE + bytes.len()).div_ceil(WQE_UNIT) * WQE_UNIT;
    }
}

/// What the requests of a queue pair without a connection need.
pub struct Addressing {
    /// A place of `annex_size` bytes for each entry, which lasts as long as its request.
    pub annex: MemoryView<'static>,
    pub annex_size: usize,
    /// The domain's number, and its key for all memory.
    pub pd: u32,
    pub key: LKey,
    pub rates: Rates,
    /// The size of a port's table of GIDs.
    pub gids: u8,
}

impl Addressing {
    /// Copies `bytes` to the place of entry `index`.
    #[inline]
    fn keep(&self, index: u32, bytes: &[u8]) -> Segment {
        let place = self.annex.part(index as usize * self.annex_size, bytes.len());
        place.write(0, bytes);
        Segment { address: place.address(), len: bytes.len() as u32, key: self.key }
    }

    #[inline]
    fn datagram(&self, index: u32, to: &Destination) -> [u8; DatagramSegment::SIZE] {
        let (address, segment) = (to.handle.address(), work::datagram(to, self.pd));
        let segment = match address.global {
            // One table holds the GIDs of both ports.
            Some(route) => {
                segment.with_gid_index(route.source_index.wrapping_add(if address.port.0 == 2 { self.gids } else { 0 }))
            }
            None => segment.with_gid(NO_GID),
        };
        let rate = self.rates.field(address.rate.0, to.handle.link_rate());
        let segment = segment.with_log_message_size(LOG_DATAGRAM_SIZE).with_static_rate(rate);
        if !self.rates.tavor_mode {
            return segment.0;
        }
        let vector = self.keep(index, &segment.0[..ADDRESS_VECTOR_SIZE]);
        TavorDatagramSegment::new()
            .with_key(vector.key)
            .with_vector(vector.address.0)
            .with_qpn(to.qpn)
            .with_qkey(to.qkey)
            .0
    }
}

pub struct SendRing<R> {
    pub queue: Queue,
    page: Page<R>,
    /// Only mem-free mode has it.
    record: Option<Record>,
    addressing: Addressing,
    /// How many requests the card has been told of, and the doorbell for those after them, but for their count.
    rung: u32,
    doorbell: [u8; 8],
    /// Whether the QP is in RTR, so that a batch may exceed `SENDS_PER_DOORBELL`.
    is_held: bool,
}

impl<R: Registers> SendRing<R> {
    pub fn new(queue: Queue, page: Page<R>, qpn: Qpn, record: Option<Record>, addressing: Addressing) -> Self {
        Self { queue, page, record, addressing, rung: 0, doorbell: SendDoorbell::new().with_qpn(qpn).0, is_held: false }
    }

    pub fn reset(&mut self) {
        self.queue.link_in_order(|link| link);
        self.record.inspect(|record| record.count(0));
        self.rung = 0;
        self.is_held = false;
    }

    #[inline(always)]
    pub fn write(&mut self, sequence: u32, work: &Work<'_>, segments: impl Iterator<Item = Segment>) {
        let (queue, mem_free, mut starts_batch) = (self.queue, self.record.is_some(), sequence == self.rung);
        if !starts_batch && mem_free && sequence.wrapping_sub(self.rung) == SENDS_PER_DOORBELL {
            starts_batch = self.ring_early(sequence);
        }
        let (entry, index) = (queue.ring.entry(sequence), queue.ring.index(sequence));
        let mut writer = Writer { entry, offset: NextSegment::SIZE };
        let (opcode, immediate) = work::operation(
            work.operation,
            #[inline(always)]
            |unit| writer.push_unit(unit),
        );
        let plain = NextSegment::new().with_always(true).with_solicited(work.flags.contains(SendFlags::SOLICITED));
        let head = match work.route {
            Route::Connected => plain.with_immediate(immediate),
            Route::Datagram(to) => {
                self.addressing.datagram(index, to).as_chunks().0.iter().for_each(|unit| writer.push_unit(unit));
                plain.with_immediate(immediate)
            }
            Route::Raw(headers) => {
                writer.push_unit(&data_segment(self.addressing.keep(index, &headers.bytes)).0);
                NextSegment::new()
                    .with_management_lane(headers.management)
                    .with_keep_source_lid(headers.lid == Lid::PERMISSIVE)
                    .with_service_level(headers.service_level)
                    .with_destination(headers.lid)
            }
        };
        if !work.inline.is_empty() {
            writer.push_inline(work.inline);
        }
        for segment in segments {
            writer.push_unit(&data_segment(segment).0);
        }
        if let Route::Raw(_) = work.route {
            writer.push_inline(&[0; ICRC_SIZE]);
        }
        let head = head.with_signalled(work.flags.contains(SendFlags::SIGNALLED));
        entry.write64(Link::SIZE, head.0.as_chunks().0[1]);

        let (fence, units) = (work.flags.contains(SendFlags::FENCED), (writer.offset / WQE_UNIT) as u8);
        let mut link = queue.link_to(sequence).with_opcode(opcode).with_fence(fence).with_units(units);
        let doorbell = TavorSendDoorbell(self.doorbell).with_fence(fence).with_opcode(opcode).with_units(units);
        // The two modes' doorbells differ only in how they say where the batch is.
        if mem_free {
            link.set_new_doorbell(true);
            if starts_batch {
                self.doorbell = SendDoorbell(doorbell.0).with_index(sequence as u16).0;
            }
        } else {
            // An empty link ends the chain.
            entry.write64(0, Link::new().0);
            if starts_batch {
                link.set_new_doorbell(true);
                self.doorbell = doorbell.with_position(link.position()).0;
            }
        }
        let before = queue.ring.entry(sequence.wrapping_sub(1));
        point(before, link);
        self.page.order_writes();
        seal(before, link);
    }

    /// A doorbell can tell of only so many requests. Returns whether it was rung.
    #[cold]
    #[inline(never)]
    fn ring_early(&mut self, posted: u32) -> bool {
        if !self.is_held {
            self.ring(posted);
        }
        !self.is_held
    }

    pub fn hold(&mut self) {
        self.is_held = true;
    }

    /// Rings the doorbells that `ring_early` skipped, leaving at most `SENDS_PER_DOORBELL` of `posted` requests unrung.
    pub fn release(&mut self, posted: u32) {
        self.is_held = false;
        while self.record.is_some() && posted.wrapping_sub(self.rung) > SENDS_PER_DOORBELL {
            let sequence = self.rung.wrapping_add(SENDS_PER_DOORBELL);
            self.ring(sequence);
            let link = read_link(self.queue.ring.entry(sequence.wrapping_sub(1)));
            let doorbell = SendDoorbell(self.doorbell).with_index(sequence as u16);
            self.doorbell = doorbell.with_fence(link.fence()).with_opcode(link.opcode()).with_units(link.units()).0;
        }
    }

    #[inline(always)]
    pub fn ring(&mut self, posted: u32) {
        let (mut doorbell, rung) = (SendDoorbell(self.doorbell), core::mem::replace(&mut self.rung, posted));
        if let Some(record) = self.record {
            record.count_posted(posted);
            doorbell.set_count(posted.wrapping_sub(rung) as u8);
        }
        self.page.ring(registers::SEND_DOORBELL, doorbell.0);
    }
}
