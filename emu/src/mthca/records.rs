//! Where queues and their doorbell records lie.

use bareib_mthca_layout::LOG_PAGE_SIZE;
use bareib_mthca_layout::registers::{Record, RecordKind};
use bareib_verbs::{DmaAddr, LKey};

use super::Core;
use crate::card::{Buffer, Outcome};
use crate::transport::Access;
use crate::usage::UseKind;

const RECORDS_IN_A_PAGE: usize = (1 << LOG_PAGE_SIZE) / Record::SIZE;

impl Core {
    /// The WQEs whose addresses count from `start` in a region.
    pub(super) fn wqe_buffer(&mut self, key: LKey, pd: u32, start: u64) -> Outcome<Buffer> {
        require!(self.region(key.0, pd).is_some(), Object, "domain {pd} has no region {:#x} for the WQEs", key.0);
        Ok(Buffer::Region { key: key.0, pd, start, access: Access::Gather })
    }

    /// Finds a record in the context of a UAR page.
    pub(super) fn record_address(&self, uar: u32, index: u32) -> Outcome<DmaAddr> {
        let size = 1_u64 << LOG_PAGE_SIZE << self.tables.log_uar_context_pages();
        let offset = u64::from(index) * Record::SIZE as u64;
        require!(offset < size, Parameter, "a UAR context has no record {index:#x}");
        let address = self.locate(self.tables.uar_context_base() + u64::from(uar) * size + offset);
        address.ok_or_else(|| broken!(UnmappedIcm, "record {index:#x} of UAR page {uar} is not mapped"))
    }

    /// Checks the two records of a new object, which are counted from the two ends of the context.
    pub(super) fn check_records(&self, uar: u32, low: u32, high: u32) -> Outcome {
        require!(low < high, Parameter, "record {low:#x} must lie before record {high:#x}");
        [low, high].into_iter().try_for_each(|index| self.record_address(uar, index).map(drop))?;
        self.bus.note(|usage| {
            if (low..high).step_by(RECORDS_IN_A_PAGE).all(|index| self.record_address(uar, index).is_ok()) {
                usage.add(UseKind::Register, "no unmapped page between the two groups of records");
            }
        });
        Ok(())
    }

    /// Reads a record, which must say whose it is.
    pub(super) fn record(&mut self, uar: u32, index: u32, kind: RecordKind, number: u32) -> Outcome<Record> {
        let record: Record = self.bus.load(self.record_address(uar, index)?)?;
        require!(
            (record.kind(), record.number()) == (kind, number),
            Doorbell,
            "the {kind:?} record of {number:#x} holds {record:x?}"
        );
        self.bus.note(|usage| usage.doorbell(&record));
        Ok(record)
    }
}
