//! The WQEs of a shared receive queue, each of which names the next by its address.

use bareib_mthca_layout::registers::RecordKind;
use bareib_mthca_layout::{Link, NextSegment, SrqContext, TavorSrqContext, WQE_ALIGNMENT, WQE_UNIT};

use super::chain::Chain;
use super::{Core, Mode, Mthca};
use crate::card::wqe::receive_request;
use crate::card::{Command, Outcome, SharedEntries, available};
use crate::transport::ReceiveRequest;

/// The room for an SRQ in the context table. The firmware keeps less of a mem-free context than it is given.
const STORED_SIZE: usize = 32;

enum Source {
    Doorbells(TavorSrqContext),
    /// With the lower half of the next WQE's address, and how many have been taken.
    Record {
        context: SrqContext,
        next: u32,
        consumed: u16,
    },
}

pub(crate) struct Entries {
    source: Source,
    /// In mem-free mode it stays empty.
    chain: Chain,
    stride: usize,
}

impl Entries {
    pub(super) fn announce(&mut self, core: &mut Core, page: u32, first: Link, count: usize) -> Outcome {
        let own = matches!(self.source, Source::Doorbells(context) if context.uar() == page);
        require!(own, Doorbell, "the SRQ does not belong to UAR page {page}");
        self.chain.announce_receives(core, first, count)
    }
}

impl SharedEntries<Mthca> for Entries {
    fn new(core: &mut Core, command: Command) -> Outcome<Self> {
        let device = core.profile.device;
        let (source, stride, buffer) = if core.own.mode == Mode::Tavor {
            let context: TavorSrqContext = core.input(command)?;
            core.check_uar(context.uar())?;
            let buffer = core.wqe_buffer(context.key(), context.pd(), u64::from(context.wqe_base()) << u32::BITS)?;
            (Source::Doorbells(context), WQE_UNIT * usize::from(context.units()), buffer)
        } else {
            let context: SrqContext = core.input(command)?;
            let (base, log_entries) = (context.wqe_base(), context.log_entries());
            require!(context.srq() == command.number, Parameter, "the context is that of SRQ {:#x}", context.srq());
            require!(log_entries <= device.log_srq_entries(), Parameter, "2^{log_entries} entries");
            require!(base.is_multiple_of(WQE_ALIGNMENT as u64), Alignment, "no WQE can start at {base:#x}");
            core.check_uar(context.uar())?;
            core.record_address(context.uar(), context.record())?;
            let buffer = core.wqe_buffer(context.key(), context.pd(), base >> u32::BITS << u32::BITS)?;
            (Source::Record { context, next: base as u32, consumed: 0 }, WQE_UNIT << context.log_stride(), buffer)
        };
        let strides = WQE_ALIGNMENT..=device.receive_wqe_size().next_power_of_two().into();
        require!(strides.contains(&stride), Parameter, "entries of {stride} bytes");
        Ok(Self { source, chain: Chain::new(buffer), stride })
    }

    fn stored(&self) -> &[u8] {
        match &self.source {
            Source::Doorbells(context) => &context.0,
            Source::Record { context, .. } => &context.0[..STORED_SIZE],
        }
    }

    fn pd(&self) -> u32 {
        match self.source {
            Source::Doorbells(context) => context.pd(),
            Source::Record { context, .. } => context.pd(),
        }
    }

    fn limits(&self) -> (u16, u64) {
        match self.source {
            Source::Doorbells(context) => (context.limit(), u16::MAX.into()),
            Source::Record { context, .. } => (context.limit(), (1 << context.log_entries()) - 1),
        }
    }

    fn describe(&self, core: &mut Core, command: Command, limit: u16, failed: bool) -> Outcome {
        match self.source {
            Source::Doorbells(context) => {
                let context = context.with_available(self.chain.len() as u16);
                core.answer(command, &context.with_limit(limit).with_status(failed.into()))
            }
            Source::Record { context, consumed, .. } => {
                core.answer(command, &context.with_consumed(consumed).with_limit(limit).with_status(failed.into()))
            }
        }
    }

    fn take(&mut self, core: &mut Core) -> Outcome<Option<(ReceiveRequest, usize)>> {
        let (address, left) = match self.source {
            Source::Doorbells(_) => {
                let Some((index, link)) = self.chain.fetch() else { return Ok(None) };
                self.chain.retire(index, false);
                (link.address(), self.chain.len())
            }
            Source::Record { context, next, consumed } => {
                let posted = core.record(context.uar(), context.record(), RecordKind::SRQ, context.srq())?.counter();
                let left = available(posted as u16, consumed, context.log_entries())?.checked_sub(1);
                let Some(left) = left else { return Ok(None) };
                (next, left.into())
            }
        };
        let wqe = self.chain.read(core, address, self.stride)?;
        if let Source::Record { next, consumed, .. } = &mut self.source {
            let link = Link::read(&wqe).unwrap_or_default();
            require!(link.opcode() == Link::RECEIVE, Wqe, "the SRQ's WQE at {address:#x} has {link:x?}");
            (*next, *consumed) = (link.address(), consumed.wrapping_add(1));
        }
        Ok(Some((receive_request(address, &wqe[NextSegment::SIZE..], true), left)))
    }
}
