//! The send and receive queues of a QP, in the buffer that they share.

use std::collections::BTreeMap;

use bareib_mlx4_layout::registers::ReceiveRecord;
use bareib_mlx4_layout::{ControlSegment, Cqe, CqeOpcode, PREFETCH_SIZE, QpContext, STAMP, WQE_CHUNK, WQE_UNIT};

use super::completion::{arrived, failure};
use super::prefetch::Prefetched;
use super::{Core, Mlx4, wqe};
use crate::card::wqe::receive_request;
use crate::card::{Buffer, Entry, Outcome, WorkQueues, available};
use crate::transport::{Arrival, ReceiveRequest, Registration, SendRequest, Status};

/// One queue's place in the buffer, and how many of its entries the card has taken.
#[derive(Clone, Copy)]
struct Queue {
    start: usize,
    entries: u16,
    stride: usize,
    taken: u16,
}

impl Queue {
    fn new(log_entries: u8, log_stride: u8) -> Self {
        Self { start: 0, entries: 1 << log_entries, stride: WQE_UNIT << log_stride, taken: 0 }
    }

    fn size(&self) -> usize {
        usize::from(self.entries) * self.stride
    }

    fn offset(&self, index: u16) -> u64 {
        (self.start + usize::from(index % self.entries) * self.stride) as u64
    }
}

pub(crate) struct Queues {
    context: QpContext,
    buffer: Buffer,
    send: Queue,
    receive: Queue,
    /// A doorbell has rung, and the end of the posted WQEs has not been found since.
    pub rung: bool,
    /// The next WQE is malformed, and the send queue stands still without a word.
    stalled: bool,
    /// The first free slot, and the posted WQEs before it, as the card has read them ahead.
    expected: Option<Prefetched>,
    fetched: BTreeMap<u16, Vec<u8>>,
}

impl Queues {
    /// How many send WQEs the card has taken.
    pub fn next_index(&self) -> u16 {
        self.send.taken
    }

    fn slot(&self, core: &mut Core, queue: Queue, index: u16) -> Outcome<Vec<u8>> {
        let mut slot = vec![0; queue.stride];
        core.read_buffer(self.buffer, queue.offset(index), &mut slot).map(|()| slot)
    }

    /// Reads only the byte with the owner bit: the rest may be read once that is known to be the card's.
    fn is_posted(&self, core: &mut Core, index: u16) -> Outcome<bool> {
        let mut control = ControlSegment::new();
        core.read_buffer(self.buffer, self.send.offset(index), &mut control.0[..1])?;
        Ok(control.owner() == (index & self.send.entries != 0))
    }

    /// Whether the card takes a chunk other than a WQE's first for real, if it reads it ahead.
    fn would_keep(&self, core: &Core, chunk: &[u8]) -> bool {
        // Linux stamps as far as a WQE's size field reaches, and that cannot express the largest stride.
        let unstampable = self.send.stride > core.profile.device.send_wqe_size().into();
        let harmless = chunk.starts_with(&STAMP) || unstampable && chunk.starts_with(&[0; STAMP.len()]);
        !harmless && !self.context.no_prefetch()
    }

    /// How many free slots the card may read.
    fn window(&self) -> u16 {
        if self.context.no_prefetch() { 0 } else { (PREFETCH_SIZE / self.send.stride) as u16 }
    }

    fn first_free(&self, core: &mut Core) -> Outcome<u16> {
        let mut end = self.send.taken;
        while self.is_posted(core, end)? {
            end = end.wrapping_add(1);
        }
        Ok(end)
    }

    fn take_send(&mut self, core: &mut Core, index: u16) -> Outcome<SendRequest> {
        let slot = self.slot(core, self.send, index)?;
        let size = (usize::from(ControlSegment::read(&slot).unwrap_or_default().units()) * WQE_UNIT).min(slot.len());
        let whole = self.fetched.remove(&index).is_none_or(|early| early[..size] == slot[..size]);
        require!(whole, Wqe, "the card could have fetched it half written");
        wqe::send_request(&core.bus, index, &slot, &self.context)
    }

    /// Checks that the card would not mistake a free slot, or any part of it, for a WQE.
    fn check_unused(&self, core: &mut Core, index: u16) -> Outcome {
        let qpn = self.context.qpn();
        require!(
            !self.is_posted(core, index)?,
            Wqe,
            "the free send WQE {index} of QP {qpn} has the owner bit of a posted one"
        );
        let slot = self.slot(core, self.send, index)?;
        let stamped = !slot.chunks(WQE_CHUNK).skip(1).any(|chunk| self.would_keep(core, chunk));
        require!(stamped, Wqe, "the free send WQE {index} of QP {qpn}, which the card may prefetch, is not stamped");
        Ok(())
    }

    /// Checks what the card may read past the last posted WQE.
    pub fn check_prefetch(&self, core: &mut Core) -> Outcome {
        let (end, window) = (self.first_free(core)?, self.window());
        require!(
            window < self.send.entries,
            Wqe,
            "the send queue of QP {} has no room for prefetching",
            self.context.qpn()
        );
        (0..window).try_for_each(|ahead| self.check_unused(core, end.wrapping_add(ahead)))
    }

    /// Checks a BlueFlame WQE against the send queue, from which the card may take it instead.
    pub fn check_twin(&self, core: &mut Core, control: ControlSegment, written: &[u8]) -> Outcome {
        if control.blueflame_index() == self.send.taken {
            let size = usize::from(control.units()) * WQE_UNIT;
            let same = self.slot(core, self.send, self.send.taken)?.starts_with(&written[..size]);
            require!(same, Wqe, "the BlueFlame WQE differs from the one in the send queue");
        }
        Ok(())
    }
}

impl WorkQueues<Mlx4> for Queues {
    type Context = QpContext;

    fn new(core: &mut Core, mut context: QpContext) -> Outcome<Self> {
        let device = core.profile.device;
        let log_receives = if context.uses_srq() { 0 } else { context.log_receive_entries() };
        let log_most = log_receives.max(context.log_send_entries());
        require!(log_most <= device.log_qp_entries(), Parameter, "a queue of 2^{log_most} entries");
        let mut send = Queue::new(context.log_send_entries(), context.log_send_stride());
        let mut receive = Queue::new(log_receives, context.log_receive_stride());
        let send_strides = WQE_CHUNK..=device.send_wqe_size().next_power_of_two().into();
        require!(send_strides.contains(&send.stride), Parameter, "send WQEs of {} bytes", send.stride);
        let receive_size = if context.uses_srq() { 0 } else { receive.size() };
        if !context.uses_srq() {
            require!(
                receive.stride <= device.receive_wqe_size().into(),
                Parameter,
                "receive WQEs of {} bytes",
                receive.stride
            );
            context.set_record(core.aligned_record(context.record(), ReceiveRecord::SIZE as u64)?);
        }
        if receive.stride > send.stride {
            send.start = receive_size;
        } else {
            receive.start = send.size();
        }
        let buffer = core.queue_buffer(context.mtt_offset(), context.log_page_size(), send.size() + receive_size)?;
        let queues = Self {
            context,
            buffer,
            send,
            receive,
            rung: false,
            stalled: false,
            expected: None,
            fetched: BTreeMap::new(),
        };
        (0..send.entries).try_for_each(|index| queues.check_unused(core, index))?;
        Ok(queues)
    }

    fn context(&self) -> &QpContext {
        &self.context
    }

    fn set_context(&mut self, context: QpContext) {
        self.context = context;
    }

    fn check_responder(core: &Core, context: &QpContext) -> Outcome {
        let depth = context.log_responder_depth();
        require!(depth <= core.tables.log_responder_depth(), Parameter, "ICM has no room for 2^{depth} reads a QP");
        Ok(())
    }

    fn describe(&self, context: QpContext) -> QpContext {
        context.with_send_counter(self.send.taken).with_receive_counter(self.receive.taken).with_mtt_offset(0)
    }

    fn rings_for_receives(&self) -> bool {
        false
    }

    fn read_ahead(&mut self, core: &mut Core) -> Outcome<bool> {
        let mut found = false;
        if let Some(mut expected) = self.expected.take() {
            let (index, slot) = (expected.index, self.slot(core, self.send, expected.index)?);
            if !self.is_posted(core, index)? {
                expected.refresh(&slot, |chunk| self.would_keep(core, chunk));
                self.expected = Some(expected);
                return Ok(false);
            }
            // A queue that is still at work on an earlier doorbell may have taken it already.
            found = index.wrapping_sub(self.send.taken) < self.send.entries;
            found.then(|| self.fetched.insert(index, expected.hand_over(&slot)));
        }
        let end = self.first_free(core)?;
        self.expected = Some(Prefetched::new(end, self.slot(core, self.send, end)?));
        if found && self.window() > 1 {
            self.check_unused(core, end.wrapping_add(self.window() - 1))?;
        }
        let starts = found && core.bus.pace.starts_early();
        self.rung |= starts;
        Ok(starts)
    }

    fn stop_reading_ahead(&mut self) {
        self.expected = None;
    }

    fn next_send(&mut self, core: &mut Core) -> Outcome<Option<SendRequest>> {
        let index = self.send.taken;
        self.rung = self.rung && !self.stalled && self.is_posted(core, index)?;
        if !self.rung {
            return Ok(None);
        }
        match self.take_send(core, index) {
            Ok(request) => {
                self.send.taken = index.wrapping_add(1);
                Ok(Some(request))
            }
            Err(refusal) => {
                refusal.record(&mut core.bus, format_args!("send WQE {index} of QP {}", self.context.qpn()));
                self.stalled = true;
                Ok(None)
            }
        }
    }

    fn next_receive(&mut self, core: &mut Core) -> Outcome<Option<ReceiveRequest>> {
        let (index, record) = (self.receive.taken, core.bus.load::<ReceiveRecord>(self.context.record())?);
        if available(record.posted(), index, self.context.log_receive_entries())? == 0 {
            return Ok(None);
        }
        self.receive.taken = index.wrapping_add(1);
        Ok(Some(receive_request(index.into(), &self.slot(core, self.receive, index)?, true)))
    }

    fn sent(&mut self, request: &SendRequest, outcome: Result<u32, Status>) -> Option<Entry> {
        let entry = outcome
            .map_or_else(failure, |length| Cqe::new().with_opcode(CqeOpcode(request.opcode)).with_length(length));
        Some(entry.with_is_send(true).with_qpn(self.context.qpn()).with_wqe_index(request.index).0)
    }

    fn received(&mut self, request: &ReceiveRequest, outcome: Result<Arrival, Status>) -> Option<Entry> {
        Some(outcome.map_or_else(failure, arrived).with_qpn(self.context.qpn()).with_wqe_index(request.index as u16).0)
    }

    fn is_reserved_key(&self, core: &Core, key: u32) -> bool {
        self.context.reserved_lkey() && key == core.profile.device.reserved_lkey().0
    }

    fn register(&self, core: &mut Core, registration: &Registration) -> Outcome<bool> {
        core.register(registration, self.context.pd())
    }

    fn invalidate(&self, core: &mut Core, key: u32, by_peer: bool) -> Outcome<bool> {
        core.invalidate(key, self.context.pd(), by_peer)
    }
}
