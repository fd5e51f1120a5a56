//! Context memory: the tables, in host pages that the card sees as one address space (ICM) or in memory of its own.

use std::ops::Range;

use bareib_hca_layout::{InitHca, LOG_PAGE_SIZE, Mpt, Mtt};
use bareib_mlx4_layout::{CmptPart, LOG_CMPT_PART};
use bareib_verbs::DmaAddr;

use super::{Core, Family, Outcome};
use crate::Rule;

const PAGE_MASK: u64 = (1 << LOG_PAGE_SIZE) - 1;
const RESPONDER_ENTRY_SIZE: u64 = 32;
/// Assumed: a UAR's context is at most 4 GiB.
const MAX_LOG_UAR_CONTEXT_PAGES: u8 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Table {
    Qp,
    AlternatePath,
    Auxiliary,
    Responder,
    Srq,
    Cq,
    Eq,
    Mpt,
    Mtt,
    Multicast,
    Cmpt(CmptPart),
    UarContext,
}

struct Geometry {
    base: u64,
    entry_size: u64,
    entries: u64,
    /// The firmware keeps this many entries at the start.
    reserved: u64,
}

fn power(log: u8) -> u64 {
    1 << log.min(31)
}

impl<F: Family> Core<F> {
    fn geometry(&self, table: Table) -> Geometry {
        let (hca, device) = (&self.tables, &self.profile.device);
        let full = |base: u64| base << InitHca::BASE_SHIFT;
        let per_qp = |base, size: u64| (base, size, power(hca.log_qps()), power(device.log_reserved_qps()));
        let (base, entry_size, entries, reserved) = match table {
            Table::Qp => per_qp(full(hca.qpc_base()), device.qpc_size().into()),
            Table::AlternatePath => per_qp(hca.altc_base(), device.altc_size().into()),
            Table::Auxiliary => per_qp(hca.auxc_base(), device.auxc_size().into()),
            Table::Responder => per_qp(full(hca.rdmarc_base()), RESPONDER_ENTRY_SIZE << hca.log_responder_depth()),
            Table::Srq => (
                full(hca.srqc_base()),
                device.srqc_size().into(),
                power(hca.log_srqs()),
                power(device.log_reserved_srqs()),
            ),
            Table::Cq => {
                (full(hca.cqc_base()), device.cqc_size().into(), power(hca.log_cqs()), power(device.log_reserved_cqs()))
            }
            Table::Eq => {
                let count = if hca.log_eqs() == InitHca::USE_SYSTEM_EQS {
                    hca.system_eqs().into()
                } else {
                    power(hca.log_eqs())
                };
                (full(hca.eqc_base()), device.eqc_size().into(), count, self.profile.reserved_eqs)
            }
            Table::Mpt => (hca.mpt_base(), Mpt::SIZE as u64, power(hca.log_mpts()), power(device.log_reserved_mpts())),
            // The card is not told where this table ends.
            Table::Mtt => (hca.mtt_base(), Mtt::SIZE as u64, u32::MAX.into(), self.profile.reserved_mtts),
            Table::Multicast => {
                (hca.multicast_base(), power(hca.log_multicast_entry_size()), power(hca.log_multicast_entries()), 0)
            }
            Table::UarContext => {
                (hca.uar_context_base(), power(hca.log_uar_context_pages()) << LOG_PAGE_SIZE, power(hca.log_uars()), 0)
            }
            Table::Cmpt(part) => {
                let size = u64::from(device.cmpt_size());
                (
                    hca.cmpt_base().wrapping_add((size * u64::from(part.0)) << LOG_CMPT_PART),
                    size,
                    power(LOG_CMPT_PART),
                    0,
                )
            }
        };
        Geometry { base, entry_size, entries, reserved }
    }

    /// Where an entry lies in host memory. None crosses a page.
    pub fn entry(&self, table: Table, index: u64) -> Outcome<DmaAddr> {
        let Geometry { base, entry_size, entries, .. } = self.geometry(table);
        require!(index < entries, Parameter, "entry {index:#x} is past the {table:?} table's {entries:#x}");
        let address = base + index * entry_size;
        self.locate(address).ok_or_else(|| {
            broken!(UnmappedIcm, "entry {index:#x} of the {table:?} table, at {address:#x}, is not mapped")
        })
    }

    /// Where an address of context memory is on the bus, if anywhere.
    pub fn locate(&self, address: u64) -> Option<DmaAddr> {
        if self.profile.pci.memory.contains(&address) {
            return Some(DmaAddr(address));
        }
        self.icm.get(&(address >> LOG_PAGE_SIZE)).map(|page| DmaAddr(page.0 | address & PAGE_MASK))
    }

    pub fn check_unreserved(&self, table: Table, index: u64) -> Outcome {
        require!(
            index >= self.geometry(table).reserved,
            ReservedIndex,
            "the firmware keeps entry {index:#x} of the {table:?} table"
        );
        Ok(())
    }

    /// Finds an object's entry, and checks that all its other parts have memory too.
    fn object(&self, table: Table, index: u64) -> Outcome<DmaAddr> {
        F::companions(table).iter().try_for_each(|&companion| self.entry(companion, index).map(drop))?;
        self.entry(table, index)
    }

    /// Stores a new object's context. The card works from its own copy afterwards.
    pub(super) fn store(&mut self, table: Table, index: u32, context: &[u8]) -> Outcome {
        self.check_unreserved(table, index.into())?;
        Ok(self.bus.write(self.object(table, index.into())?, context)?)
    }

    /// Checks that an object's memory stayed the card's for as long as it lived.
    pub(super) fn release(&mut self, table: Table, index: u32, stored: &[u8]) -> Outcome {
        let mut found = vec![0; stored.len()];
        self.bus.read(self.object(table, index.into())?, &mut found)?;
        if found != stored {
            self.bus.violation(Rule::CardMemory, format!("entry {index:#x} of the {table:?} table was overwritten"));
        }
        Ok(())
    }

    /// Checks what `INIT_HCA` says: each table is aligned, apart from the others, and has the firmware's entries mapped.
    pub(super) fn check_tables(&self, space: Range<u64>, others: &[Table]) -> Outcome {
        let (hca, device) = (&self.tables, &self.profile.device);
        let counts = [
            (hca.log_qps(), device.log_qps()),
            (hca.log_srqs(), device.log_srqs()),
            (hca.log_cqs(), device.log_cqs()),
            (hca.log_mpts(), device.log_mpts()),
            (hca.log_responder_depth(), device.log_responder_depth()),
            (hca.log_multicast_entries(), device.log_groups()),
            (hca.log_multicast_entry_size(), LOG_PAGE_SIZE),
            (hca.log_uar_context_pages(), MAX_LOG_UAR_CONTEXT_PAGES),
        ];
        require!(
            counts.iter().all(|(asked, most)| asked <= most),
            Parameter,
            "a table is larger than the card allows: {hca:?}"
        );
        let chains = F::hash_size(hca);
        require!(
            chains.is_power_of_two() && chains <= power(hca.log_multicast_entries()),
            Parameter,
            "{chains} multicast hash chains"
        );
        let objects = [Table::Qp, Table::Srq, Table::Cq, Table::Eq, Table::Mpt, Table::Mtt, Table::Multicast];
        let objects = Vec::from_iter(objects.into_iter().filter(|table| device.srq() || !matches!(table, Table::Srq)));
        let mut placed: Vec<(Table, u64, u64)> = Vec::new();
        for &table in objects.iter().chain(objects.iter().flat_map(|&table| F::companions(table))).chain(others) {
            let Geometry { base, entry_size, entries, reserved } = self.geometry(table);
            // Of these two, only the firmware's own entries are sure to be there.
            let open_ended = matches!(table, Table::Mtt | Table::Eq);
            let size = entry_size * if open_ended { reserved } else { entries }.next_power_of_two();
            require!(
                base.is_multiple_of(size),
                Alignment,
                "the {table:?} table of {size:#x} bytes starts at {base:#x}"
            );
            require!(
                space.start <= base && base.saturating_add(size) <= space.end,
                Parameter,
                "the {table:?} table lies outside the context memory, {space:#x?}"
            );
            if let Some((other, ..)) = placed.iter().find(|(_, start, end)| base < *end && *start < base + size) {
                return Err(broken!(Parameter, "the {table:?} table overlaps the {other:?} table"));
            }
            placed.push((table, base, base + size));
        }
        objects.into_iter().try_for_each(|table| {
            (0..self.geometry(table).reserved).try_for_each(|index| self.object(table, index).map(drop))
        })
    }

    /// The bits of a QP's number above the size of its table are ignored.
    pub fn qp_index(&self, number: u32) -> u32 {
        number & (power(self.tables.log_qps()) - 1) as u32
    }
}
