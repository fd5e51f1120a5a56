//! The send and receive queues of a QP.

use bareib_mthca_layout::registers::{RecordKind, SendDoorbell, TavorSendDoorbell};
use bareib_mthca_layout::{
    Cqe, CqeOpcode, InitHca, Link, NextSegment, QpContext, RESPONDER_ENTRY_SIZE, Service, WQE_ALIGNMENT, WQE_UNIT,
};

use super::chain::{self, Chain};
use super::completion::{arrived, failure};
use super::prefetch::Prefetch;
use super::{Core, Mode, Mthca, wqe};
use crate::card::wqe::receive_request;
use crate::card::{Entry, Outcome, WorkQueues, available};
use crate::transport::{Arrival, ReceiveRequest, SendRequest, Status};

/// The slots of a queue in mem-free mode. In Tavor mode the card knows only the links.
#[derive(Clone, Copy)]
struct Slots {
    start: u32,
    log_entries: u8,
    stride: usize,
}

impl Slots {
    fn sends(context: &QpContext) -> Self {
        Self {
            start: context.send_start(),
            log_entries: context.log_send_entries(),
            stride: WQE_UNIT << context.log_send_stride(),
        }
    }

    fn receives(context: &QpContext) -> Self {
        Self {
            start: context.receive_start(),
            log_entries: context.log_receive_entries(),
            stride: WQE_UNIT << context.log_receive_stride(),
        }
    }

    fn check(self, core: &Core, wqe_size: u16) -> Outcome {
        let Self { start, log_entries, stride } = self;
        require!(log_entries <= core.profile.device.log_qp_entries(), Parameter, "a queue of 2^{log_entries} entries");
        require!(
            (WQE_ALIGNMENT..=wqe_size.next_power_of_two().into()).contains(&stride),
            Parameter,
            "WQEs of {stride} bytes"
        );
        require!(start.is_multiple_of(stride as u32), Alignment, "WQEs of {stride} bytes cannot start at {start:#x}");
        Ok(())
    }

    fn address(self, index: u16) -> u32 {
        self.start.wrapping_add(u32::from(index) % (1 << self.log_entries) * self.stride as u32)
    }
}

pub(crate) struct Queues {
    mode: Mode,
    context: QpContext,
    send: Chain,
    prefetch: Prefetch,
    /// In mem-free mode a record takes the place of doorbells, so this stays empty and `received` counts.
    receive: Chain,
    received: u16,
    /// The next WQE is malformed, and the send queue stands still without a word.
    stalled: bool,
    /// The receive queue could not be read, which has failed the QP. There is nothing in it to flush.
    unreadable: bool,
}

impl Queues {
    pub(super) fn announce_sends(&mut self, core: &mut Core, doorbell: SendDoorbell) -> Outcome {
        let (context, slots) = (&self.context, Slots::sends(&self.context));
        let (index, count, expected) = (doorbell.index(), usize::from(doorbell.count()), self.send.announced());
        require!(index == expected && count > 0, Doorbell, "{count} WQEs from {index} on, when {expected} were posted");
        require!(
            self.send.len() + count <= 1 << slots.log_entries,
            Doorbell,
            "the send queue has no room for {count} more WQEs"
        );
        let posted = core.record(context.uar(), context.send_record(), RecordKind::SEND, context.qpn().0)?.counter();
        let ahead = (posted as u16).wrapping_sub(index.wrapping_add(count as u16));
        require!(
            ahead < 1 << slots.log_entries,
            Doorbell,
            "the record says {posted}, for {count} WQEs from {index} on"
        );
        let first = Link::to(slots.address(index)).with_opcode(doorbell.opcode()).with_fence(doorbell.fence());
        self.send.announce(core, first.with_units(doorbell.units()), |length, link| {
            let linked = link.new_doorbell() && link.address() == slots.address(index.wrapping_add(length as u16));
            require!(length == count || linked, Wqe, "send {length} of {count} has {link:x?}");
            Ok(length < count)
        })?;
        self.prefetch.resume(&self.send);
        Ok(())
    }

    pub(super) fn announce_chain(&mut self, core: &mut Core, doorbell: TavorSendDoorbell) -> Outcome {
        let first = Link::new().with_position(doorbell.position()).with_units(doorbell.units());
        let first = first.with_opcode(doorbell.opcode()).with_fence(doorbell.fence());
        self.send.announce(core, first, |_, link| Ok(link.units() != 0 && !link.new_doorbell()))?;
        self.prefetch.resume(&self.send);
        Ok(())
    }

    pub(super) fn announce_receives(&mut self, core: &mut Core, first: Link, count: usize) -> Outcome {
        require!(!self.context.uses_srq(), Doorbell, "QP {} receives through an SRQ", self.context.qpn());
        self.receive.announce_receives(core, first, count)
    }

    fn decode(&mut self, core: &mut Core, index: u16, link: Link) -> Outcome<SendRequest> {
        let most = usize::from(core.profile.device.send_wqe_size());
        let most = if self.mode == Mode::Tavor { most } else { most.min(Slots::sends(&self.context).stride) };
        let bytes = self.send.read(core, link.address(), chain::size(link, most)?)?;
        self.prefetch.check(link, &bytes)?;
        wqe::send_request(core, index, link, &bytes, &self.context)
    }

    fn next_announced(&mut self, core: &mut Core) -> Outcome<Option<ReceiveRequest>> {
        let Some((index, link)) = self.receive.fetch() else { return Ok(None) };
        let wqe = self.receive.read(
            core,
            link.address(),
            chain::size(link, core.profile.device.receive_wqe_size().into())?,
        )?;
        Ok(Some(receive_request(index.into(), &wqe[NextSegment::SIZE..], false)))
    }

    fn next_recorded(&mut self, core: &mut Core) -> Outcome<Option<ReceiveRequest>> {
        let (context, slots, index) = (&self.context, Slots::receives(&self.context), self.received);
        let record = core.record(context.uar(), context.receive_record(), RecordKind::RECEIVE, context.qpn().0)?;
        if available(record.counter() as u16, index, slots.log_entries)? == 0 {
            return Ok(None);
        }
        let (address, next) = (slots.address(index), index.wrapping_add(1));
        let slot = self.receive.read(core, address, slots.stride)?;
        // Every link of such a queue has the same size.
        let link = Link::read(&slot).unwrap_or_default();
        require!(link.address() == slots.address(next), Wqe, "receive {index} has {link:x?}");
        let size = chain::size(link, slots.stride)?;
        self.received = next;
        Ok(Some(receive_request(address, &slot[NextSegment::SIZE..size], true)))
    }

    fn entry(&self, entry: Cqe, (wqe, doorbells): (u32, u16)) -> Entry {
        let entry = entry.with_qpn(self.context.qpn()).with_wqe(wqe);
        // The count lies where a success has its immediate data.
        if doorbells > 0 { entry.with_doorbells(doorbells).0 } else { entry.0 }
    }
}

impl WorkQueues<Mthca> for Queues {
    type Context = QpContext;

    fn new(core: &mut Core, context: QpContext) -> Outcome<Self> {
        let (mode, device, port) = (core.own.mode, core.profile.device, context.path().port());
        require!((1..=device.ports()).contains(&port.0), Parameter, "there is no port {port}");
        require!(context.signal_receives(), Parameter, "receives without a completion are not offered");
        if mode == Mode::MemFree {
            Slots::sends(&context).check(core, device.send_wqe_size())?;
            if context.uses_srq() {
                core.record_address(context.uar(), context.send_record())?;
            } else {
                Slots::receives(&context).check(core, device.receive_wqe_size())?;
                core.check_records(context.uar(), context.send_record(), context.receive_record())?;
            }
        }
        let buffer = core.wqe_buffer(context.key(), context.pd(), u64::from(context.wqe_base()) << u32::BITS)?;
        Ok(Self {
            mode,
            context,
            send: Chain::new(buffer),
            prefetch: Prefetch::default(),
            receive: Chain::new(buffer),
            received: 0,
            stalled: false,
            unreadable: false,
        })
    }

    fn context(&self) -> &QpContext {
        &self.context
    }

    fn set_context(&mut self, context: QpContext) {
        self.context = context;
    }

    fn check_responder(core: &Core, context: &QpContext) -> Outcome {
        if context.service() != Service::RC {
            return Ok(());
        }
        let table = core.tables.rdmarc_base() << InitHca::BASE_SHIFT;
        let start = table >> u32::BITS << u32::BITS | u64::from(context.responder_address());
        let last = start + ((RESPONDER_ENTRY_SIZE as u64) << context.log_responder_depth()) - 1;
        require!(start >= table, Parameter, "the QP's records of reads lie at {start:#x}, before their table");
        require!(
            start.is_multiple_of(RESPONDER_ENTRY_SIZE as u64),
            Alignment,
            "no record of a read starts at {start:#x}"
        );
        require!(
            core.locate(start).and(core.locate(last)).is_some(),
            UnmappedIcm,
            "the QP's records of reads at {start:#x} are not mapped"
        );
        Ok(())
    }

    fn describe(&self, context: QpContext) -> QpContext {
        let context = context.with_responder_address(0);
        if self.mode == Mode::Tavor {
            context
        } else {
            context.with_send_counter(self.send.taken()).with_receive_counter(self.received)
        }
    }

    fn rings_for_receives(&self) -> bool {
        self.mode == Mode::Tavor
    }

    /// The card starts on nothing without a doorbell's credit.
    fn read_ahead(&mut self, core: &mut Core) -> Outcome<bool> {
        self.prefetch.look(core, &self.send).map(|()| false)
    }

    fn stop_reading_ahead(&mut self) {
        self.prefetch.stop();
    }

    fn next_send(&mut self, core: &mut Core) -> Outcome<Option<SendRequest>> {
        let Some((index, link)) = (!self.stalled).then(|| self.send.fetch()).flatten() else { return Ok(None) };
        let request = self.decode(core, index, link).map_err(|refusal| {
            refusal.record(&mut core.bus, format_args!("send WQE {index} of QP {}", self.context.qpn()))
        });
        self.stalled = request.is_err();
        Ok(request.ok())
    }

    fn next_receive(&mut self, core: &mut Core) -> Outcome<Option<ReceiveRequest>> {
        let outcome = match self.mode {
            _ if self.unreadable => return Ok(None),
            Mode::Tavor => self.next_announced(core),
            Mode::MemFree => self.next_recorded(core),
        };
        self.unreadable = outcome.is_err();
        outcome
    }

    fn sent(&mut self, request: &SendRequest, outcome: Result<u32, Status>) -> Option<Entry> {
        let place = self.send.retire(request.index, outcome.is_err() && self.mode == Mode::Tavor)?;
        let done = |length| Cqe::new().with_is_send(true).with_opcode(CqeOpcode(request.opcode)).with_length(length);
        Some(self.entry(outcome.map_or_else(|status| failure(CqeOpcode::SEND_ERROR, status), done), place))
    }

    fn received(&mut self, request: &ReceiveRequest, outcome: Result<Arrival, Status>) -> Option<Entry> {
        let chained = self.mode == Mode::Tavor && !self.context.uses_srq();
        let place =
            if chained { self.receive.retire(request.index as u16, outcome.is_err())? } else { (request.index, 0) };
        let entry = outcome
            .map_or_else(|status| failure(CqeOpcode::RECEIVE_ERROR, status), |arrival| arrived(arrival, &self.context));
        Some(self.entry(entry, place))
    }
}
