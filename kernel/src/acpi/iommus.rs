//! Where the IOMMUs are. Intel's table and AMD's have the same shape.

use core::iter;

use super::{Field, table};

const ENTRIES: usize = 48;
const LENGTH: Field = Field(2, 2);
const REGISTERS: Field = Field(8, 8);

const INTEL_KIND: Field = Field(0, 2);
const INTEL_UNIT: u64 = 0;
const AMD_KIND: Field = Field(0, 1);
/// Later forms describe the same units again, for systems that know them.
const AMD_UNIT: u64 = 0x10;

/// The registers of each unit that the DMAR table lists.
pub(crate) fn intel_iommus() -> impl Iterator<Item = u64> {
    units(table(b"DMAR"), INTEL_KIND, INTEL_UNIT)
}

/// The registers of each unit that the IVRS table lists.
pub(crate) fn amd_iommus() -> impl Iterator<Item = u64> {
    units(table(b"IVRS"), AMD_KIND, AMD_UNIT)
}

fn units(table: &[u8], kind: Field, unit: u64) -> impl Iterator<Item = u64> {
    let mut entries = table.get(ENTRIES..).unwrap_or_default();
    iter::from_fn(move || entries.split_off(..LENGTH.nonzero(entries)? as usize))
        .filter(move |entry| kind.of(entry) == Some(unit))
        .filter_map(|entry| REGISTERS.nonzero(entry))
}
