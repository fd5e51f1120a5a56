//! Tables, and the sending half of the multi-packet protocol (RMPP) that carries the long ones.
//!
//! A transfer keeps only which candidates matched, and makes each segment from the records as they
//! are. If the list itself changes meanwhile, it is aborted, and the requester asks again.

use bareib_verbs::time::{Duration, Instant};

use super::query::Query;
use super::records::List;
use super::{Records, Send};
use crate::subnet::MAX_NODES;
use crate::wire::{Mad, MadStatus, RmppStatus, RmppType, SaMad};
use crate::{Exchange, Peer, Retry, Step};

/// How long a window of segments waits for its acknowledgement.
const RETRY: Retry = Retry { interval: Duration::from_millis(250), tries: 8 };
/// The bytes of records in a segment.
const SEGMENT: usize = 200;
/// What a segment counts as payload besides its records: the administration class's own header.
const CLASS_HEADER: usize = 20;
/// In `rmpp_response_time`: not given.
const NO_TIME: u8 = 31;
/// No list is longer than that of the paths.
const MAX_CANDIDATES: usize = MAX_NODES * MAX_NODES;

/// The candidates that met a query.
pub struct Selection {
    list: List,
    chosen: [u8; MAX_CANDIDATES / 8],
    count: usize,
}

impl Selection {
    pub fn of(records: &Records, query: &Query) -> Result<Self, MadStatus> {
        let (mut selection, asked) = (Self { list: records.list(query)?, chosen: [0; _], count: 0 }, query.record());
        for index in (0..selection.list.candidates).filter(|index| records.record(query, &asked, *index).is_some()) {
            selection.chosen[index / 8] |= 1 << (index % 8);
            selection.count += 1;
        }
        Ok(selection)
    }

    fn indices(&self) -> impl Iterator<Item = usize> {
        (0..self.list.candidates).filter(|index| self.chosen[index / 8] >> (index % 8) & 1 != 0)
    }

    /// The response to a query for one record.
    pub fn only(&self, records: &Records, query: &Query) -> Result<Mad, MadStatus> {
        let record = self.indices().next().and_then(|index| records.record(query, &query.record(), index));
        match record.ok_or(SaMad::NO_RECORDS)? {
            record if self.count == 1 => Ok(query.response(MadStatus::OK, &record[..self.list.stride])),
            _ => Err(SaMad::TOO_MANY_RECORDS),
        }
    }
}

/// A table on its way. Segments count from 1.
pub struct Transfer {
    peer: Peer,
    query: Query,
    selection: Selection,
    acknowledged: u32,
    sent: u32,
    /// The last segment that the requester will take.
    window: u32,
    exchange: Exchange,
    /// Whether the exchange has had its first try, so that the next is a repetition.
    waiting: bool,
    /// What is wrong with the last acknowledgement.
    fault: Option<RmppStatus>,
}

impl Transfer {
    pub fn new(records: &Records, peer: &Peer, query: &Query) -> Result<Self, MadStatus> {
        let (peer, query, selection, exchange) = (*peer, *query, Selection::of(records, query)?, Exchange::new(RETRY));
        Ok(Self { peer, query, selection, acknowledged: 0, sent: 0, window: 1, exchange, waiting: false, fault: None })
    }

    /// Whether `mad` belongs to this transfer.
    pub fn answers(&self, from: &Peer, mad: &Mad) -> bool {
        (from.lid, from.qpn, mad.transaction()) == (self.peer.lid, self.peer.qpn, self.query.0.transaction())
    }

    fn bytes(&self) -> usize {
        self.selection.count * self.selection.list.stride
    }

    pub fn segments(&self) -> u32 {
        self.bytes().div_ceil(SEGMENT).max(1) as u32
    }

    /// Takes an acknowledgement, stop or abort, and tells whether the transfer goes on.
    pub fn acknowledge(&mut self, message: &SaMad) -> bool {
        let (segment, window) = (message.rmpp_segment(), message.rmpp_length());
        match message.rmpp_type() {
            RmppType::STOP | RmppType::ABORT => return false,
            kind if kind != RmppType::ACKNOWLEDGEMENT => self.fault = Some(RmppStatus::BAD_TYPE),
            _ if segment > self.window.min(self.segments()) => self.fault = Some(RmppStatus::SEGMENT_TOO_BIG),
            _ if window < segment => self.fault = Some(RmppStatus::WINDOW_TOO_SMALL),
            _ => {
                if segment > self.acknowledged {
                    (self.acknowledged, self.sent) = (segment, self.sent.max(segment));
                    (self.exchange, self.waiting) = (Exchange::new(RETRY), false);
                }
                self.window = self.window.max(window);
            }
        }
        self.acknowledged < self.segments()
    }

    /// Sends what is due. Gives the next deadline, or none once the transfer is over.
    pub fn transmit(&mut self, records: &Records, now: Instant, send: Send<'_>) -> Option<Instant> {
        let outcome = self.advance(records, now, send);
        if let Err(status) = outcome {
            send(&self.peer, &Mad(self.header(RmppType::ABORT).with_rmpp_status(status).0));
        }
        outcome.ok()
    }

    fn advance(&mut self, records: &Records, now: Instant, send: Send<'_>) -> Result<Instant, RmppStatus> {
        self.fault.map_or(Ok(()), Err)?;
        let deadline = match self.exchange.poll(now) {
            Step::TimedOut => return Err(RmppStatus::TOO_MANY_RETRIES),
            Step::Wait(deadline) => deadline,
            Step::Send(deadline) => {
                if core::mem::replace(&mut self.waiting, true) {
                    self.sent = self.acknowledged;
                }
                deadline
            }
        };
        while self.sent < self.window.min(self.segments())
            && send(&self.peer, &self.segment(records, self.sent + 1).ok_or(RmppStatus::UNSPECIFIED)?)
        {
            self.sent += 1;
        }
        Ok(deadline)
    }

    fn header(&self, kind: RmppType) -> SaMad {
        let header = SaMad(self.query.response(MadStatus::OK, &[]).0).with_rmpp_version(SaMad::RMPP_VERSION);
        header.with_rmpp_type(kind).with_rmpp_response_time(NO_TIME).with_rmpp_active(true)
    }

    /// A segment, unless its records have changed places or gone.
    pub fn segment(&self, records: &Records, number: u32) -> Option<Mad> {
        let list = records.list(&self.query).ok().filter(|list| *list == self.selection.list)?;
        let (start, asked) = ((number as usize - 1) * SEGMENT, self.query.record());
        let (mut data, mut filled, mut skipped) = ([0; SEGMENT], 0, start % list.stride);
        for index in self.selection.indices().skip(start / list.stride) {
            let len = (list.stride - skipped).min(SEGMENT - filled);
            data[filled..][..len].copy_from_slice(&records.record(&self.query, &asked, index)?[skipped..][..len]);
            (filled, skipped) = (filled + len, 0);
            if filled == SEGMENT {
                break;
            }
        }
        let (is_first, is_last) = (number == 1, number == self.segments());
        let length = match (is_first, is_last) {
            (true, _) => self.bytes() + self.segments() as usize * CLASS_HEADER,
            (false, true) => filled + CLASS_HEADER,
            (false, false) => 0,
        };
        let header = self.header(RmppType::DATA).with_rmpp_first(is_first).with_rmpp_last(is_last);
        let header = header.with_rmpp_segment(number).with_rmpp_length(length as u32);
        // Linux's tools take a stride of zero to mean an empty table.
        let words = if self.selection.count == 0 { 0 } else { list.stride / 8 };
        Some(Mad(header.with_record_words(words as u16).with_data(data).0))
    }
}
