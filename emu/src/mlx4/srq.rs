//! The WQEs of a shared receive queue, each of which names the next by its index.

use bareib_mlx4_layout::registers::ReceiveRecord;
use bareib_mlx4_layout::{SrqContext, SrqLink, WQE_UNIT};

use super::{Core, Mlx4};
use crate::card::{Buffer, Command, Outcome, SharedEntries, available, wqe};
use crate::transport::ReceiveRequest;

pub(crate) struct Entries {
    context: SrqContext,
    buffer: Buffer,
    /// The entry to take next, and how many have been taken.
    next: u16,
    consumed: u16,
}

impl SharedEntries<Mlx4> for Entries {
    fn new(core: &mut Core, command: Command) -> Outcome<Self> {
        let context: SrqContext = core.input(command)?;
        let (device, stride) = (core.profile.device, WQE_UNIT << context.log_stride());
        require!(context.srq() == command.number, Parameter, "the context is that of SRQ {:#x}", context.srq());
        require!(context.log_entries() <= device.log_srq_entries(), Parameter, "2^{} entries", context.log_entries());
        require!(
            stride > SrqLink::SIZE && stride <= device.receive_wqe_size().into(),
            Parameter,
            "entries of {stride} bytes"
        );
        let context = context.with_record(core.aligned_record(context.record(), ReceiveRecord::SIZE as u64)?);
        let buffer =
            core.queue_buffer(context.mtt_offset(), context.log_page_size(), stride << context.log_entries())?;
        Ok(Self { context, buffer, next: 0, consumed: 0 })
    }

    fn stored(&self) -> &[u8] {
        &self.context.0
    }

    fn pd(&self) -> u32 {
        self.context.pd()
    }

    fn limits(&self) -> (u16, u64) {
        (self.context.limit(), (1 << self.context.log_entries()) - 1)
    }

    fn describe(&self, core: &mut Core, command: Command, limit: u16, failed: bool) -> Outcome {
        core.answer(command, &self.context.with_limit(limit).with_consumed(self.consumed).with_status(failed.into()))
    }

    fn take(&mut self, core: &mut Core) -> Outcome<Option<(ReceiveRequest, usize)>> {
        let Self { context, buffer, next: index, consumed } = *self;
        require!(index >> context.log_entries() == 0, Wqe, "SRQ {:#x} has no entry {index}", context.srq());
        let posted = core.bus.load::<ReceiveRecord>(context.record())?.posted();
        let Some(left) = available(posted, consumed, context.log_entries())?.checked_sub(1) else { return Ok(None) };
        let mut entry = vec![0; WQE_UNIT << context.log_stride()];
        core.read_buffer(buffer, u64::from(index) * entry.len() as u64, &mut entry)?;
        (self.next, self.consumed) = (SrqLink::read(&entry).unwrap_or_default().next(), consumed.wrapping_add(1));
        Ok(Some((wqe::receive_request(index.into(), &entry[SrqLink::SIZE..], true), left.into())))
    }
}
