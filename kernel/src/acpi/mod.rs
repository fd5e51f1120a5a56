//! The few facts that the kernel takes from ACPI's tables. Nothing here runs AML.
#![expect(unsafe_code, reason = "reads the firmware's memory")]

mod iommus;
mod reset;
mod resources;

use core::ops::RangeInclusive;
use core::{iter, mem, slice};

use spin::Once;

pub(crate) use self::iommus::{amd_iommus, intel_iommus};
pub(crate) use self::reset::{ResetRegister, reset_register};
pub(crate) use self::resources::HostBridge;
use crate::memory::{self, Access};

/// A little-endian number in a table: its offset and its size in bytes.
#[derive(Clone, Copy)]
struct Field(usize, usize);

impl Field {
    /// Its value, if `bytes` reach that far.
    fn of(self, bytes: &[u8]) -> Option<u64> {
        Some(bytes.get(self.0..self.0 + self.1)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn nonzero(self, bytes: &[u8]) -> Option<u64> {
        self.of(bytes).filter(|&value| value != 0)
    }
}

const RSDP_REVISION: Field = Field(15, 1);
const RSDP_RSDT: Field = Field(16, 4);
const RSDP_XSDT: Field = Field(24, 8);

const HEADER_SIZE: usize = 36;
const TABLE_LENGTH: Field = Field(4, 4);
const LARGEST_TABLE: u64 = 16 << 20;

const FADT_DSDT: Field = Field(40, 4);
const FADT_TIMER_PORT: Field = Field(76, 4);
const FADT_WIDE_DSDT: Field = Field(140, 8);
const FADT_WIDE_TIMER_SPACE: Field = Field(208, 1);
const FADT_WIDE_TIMER: Field = Field(212, 8);
const PORT_SPACE: u64 = 1;

const HPET_ADDRESS: Field = Field(44, 8);

const MCFG_ENTRIES: usize = 44;
const MCFG_ENTRY_SIZE: usize = 16;
const MCFG_BASE: Field = Field(0, 8);
const MCFG_SEGMENT: Field = Field(8, 2);
const MCFG_FIRST_BUS: Field = Field(10, 1);
const MCFG_LAST_BUS: Field = Field(11, 1);

const MADT_ENTRIES: usize = 44;
const MADT_KIND: Field = Field(0, 1);
const MADT_LENGTH: Field = Field(1, 1);
const CPU: u64 = 0;
const CPU_ID: Field = Field(3, 1);
const CPU_FLAGS: Field = Field(4, 4);
const WIDE_CPU: u64 = 9;
const WIDE_CPU_ID: Field = Field(4, 4);
const WIDE_CPU_FLAGS: Field = Field(8, 4);
const CPU_ENABLED: u64 = 1;
const IO_APIC: u64 = 1;
const IO_APIC_ADDRESS: Field = Field(4, 4);
const IO_APIC_FIRST_LINE: Field = Field(8, 4);
const OVERRIDE: u64 = 2;
const OVERRIDE_IRQ: Field = Field(3, 1);
const OVERRIDE_LINE: Field = Field(4, 4);
const OVERRIDE_FLAGS: Field = Field(8, 2);
const POLARITY_LOW: u64 = 0b11;

/// The addresses of the tables, and the size of each address.
static DIRECTORY: Once<(&[u8], usize)> = Once::new();

/// The address of the table that lists the others: the XSDT if `rsdp` names one, or else the RSDT.
pub(crate) fn root_table(rsdp: &[u8]) -> Option<u64> {
    let revision = RSDP_REVISION.of(rsdp).filter(|_| rsdp.starts_with(b"RSD PTR "))?;
    RSDP_XSDT.nonzero(rsdp).filter(|_| revision >= 2).or(RSDP_RSDT.nonzero(rsdp))
}

/// Finds the tables. `root` is what [`root_table`] gave for the firmware's root pointer; without one, there are none.
pub(crate) unsafe fn init(root: Option<u64>) {
    if let Some((header, entries)) = root.and_then(table_at).and_then(|root| root.split_at_checked(HEADER_SIZE)) {
        DIRECTORY
            .call_once(|| (entries, if header.starts_with(b"XSDT") { size_of::<u64>() } else { size_of::<u32>() }));
    }
}

/// Which table lists the others, in words.
pub(crate) fn root_name() -> &'static str {
    DIRECTORY.get().map_or("no tables", |&(_, size)| if size == size_of::<u64>() { "XSDT" } else { "RSDT" })
}

fn firmware_bytes(address: u64, length: u64) -> Option<&'static [u8]> {
    memory::map(Some(address).filter(|&address| address != 0)?..address.checked_add(length)?, Access::Read).ok()?;
    // SAFETY: the address comes from the root pointer or a table under it, and nothing writes to those.
    Some(unsafe { slice::from_raw_parts(address as *const u8, length as usize) })
}

fn table_at(address: u64) -> Option<&'static [u8]> {
    let length = TABLE_LENGTH.of(firmware_bytes(address, HEADER_SIZE as u64)?)?;
    firmware_bytes(address, length.min(LARGEST_TABLE))
}

/// The table with that signature, or nothing.
fn table(signature: &[u8; 4]) -> &'static [u8] {
    let Some(&(directory, address_size)) = DIRECTORY.get() else { return &[] };
    let mut tables = directory.chunks(address_size).filter_map(|entry| table_at(Field(0, address_size).of(entry)?));
    tables.find(|table| table.starts_with(signature)).unwrap_or_default()
}

/// The port of the power management timer.
pub(crate) fn timer_port() -> Option<u16> {
    let fadt = table(b"FACP");
    let wide = FADT_WIDE_TIMER.nonzero(fadt).filter(|_| FADT_WIDE_TIMER_SPACE.of(fadt) == Some(PORT_SPACE));
    wide.or(FADT_TIMER_PORT.nonzero(fadt))?.try_into().ok()
}

/// The registers of the high precision event timer.
pub(crate) fn hpet() -> Option<u64> {
    HPET_ADDRESS.nonzero(table(b"HPET"))
}

/// Buses whose configuration space is in memory.
pub(crate) struct Ecam {
    /// Where bus 0 is, or would be.
    pub(crate) base: u64,
    pub(crate) segment: u16,
    pub(crate) buses: RangeInclusive<u8>,
}

/// The regions that the MCFG lists or, without that table, the one that the DSDT states.
pub(crate) fn ecam_regions() -> impl Iterator<Item = Ecam> {
    let entries = table(b"MCFG").get(MCFG_ENTRIES..).unwrap_or_default();
    let listed = entries.chunks(MCFG_ENTRY_SIZE).filter_map(|entry| {
        let buses = MCFG_FIRST_BUS.of(entry)? as u8..=MCFG_LAST_BUS.of(entry)? as u8;
        Some(Ecam { base: MCFG_BASE.nonzero(entry)?, segment: MCFG_SEGMENT.of(entry)? as u16, buses })
    });
    let stated =
        || Some(Ecam { base: resources::ecam_base(dsdt()?)?, segment: 0, buses: 0..=host_bridge(0)?.last_bus });
    listed.chain(entries.is_empty().then(stated).flatten())
}

/// The host bridge above `bus`, if the firmware states its resources as a constant.
pub(crate) fn host_bridge(bus: u8) -> Option<HostBridge> {
    resources::host_bridge(dsdt()?, bus)
}

fn dsdt() -> Option<&'static [u8]> {
    let fadt = table(b"FACP");
    table_at(FADT_WIDE_DSDT.nonzero(fadt).or(FADT_DSDT.nonzero(fadt))?)
}

fn madt_entries(mut entries: &[u8], kind: u64) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || entries.split_off(..MADT_LENGTH.nonzero(entries)? as usize))
        .filter(move |entry| MADT_KIND.of(entry) == Some(kind))
}

/// The APIC IDs of the CPUs that are present, and that a device's message can name.
pub(crate) fn cpus() -> impl Iterator<Item = u8> {
    find_cpus(table(b"APIC").get(MADT_ENTRIES..).unwrap_or_default())
}

fn find_cpus(entries: &[u8]) -> impl Iterator<Item = u8> {
    let forms = [(CPU, CPU_ID, CPU_FLAGS), (WIDE_CPU, WIDE_CPU_ID, WIDE_CPU_FLAGS)];
    let listed = forms.into_iter().flat_map(move |(kind, id, flags)| {
        let enabled = move |entry: &&[u8]| flags.of(entry).is_some_and(|flags| flags & CPU_ENABLED != 0);
        madt_entries(entries, kind).filter(enabled).filter_map(move |entry| u8::try_from(id.of(entry)?).ok())
    });
    // Some firmware lists a CPU in both forms. The last ID means all CPUs.
    let mut seen = [false; 256];
    listed.filter(move |id| *id != u8::MAX && !mem::replace(&mut seen[usize::from(*id)], true))
}

/// The registers of each I/O APIC.
pub(crate) fn io_apics() -> impl Iterator<Item = u64> {
    let entries = table(b"APIC").get(MADT_ENTRIES..).unwrap_or_default();
    madt_entries(entries, IO_APIC).filter_map(|entry| IO_APIC_ADDRESS.nonzero(entry))
}

/// Where an ISA interrupt is wired.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct IsaLine {
    pub(crate) io_apic: u64,
    pub(crate) pin: u32,
    pub(crate) active_low: bool,
}

pub(crate) fn isa_line(irq: u8) -> Option<IsaLine> {
    find_isa_line(table(b"APIC").get(MADT_ENTRIES..)?, irq.into())
}

fn find_isa_line(entries: &[u8], irq: u64) -> Option<IsaLine> {
    let of_kind = |kind| madt_entries(entries, kind);
    let (line, flags) = match of_kind(OVERRIDE).find(|entry| OVERRIDE_IRQ.of(entry) == Some(irq)) {
        Some(entry) => (OVERRIDE_LINE.of(entry)?, OVERRIDE_FLAGS.of(entry)?),
        None => (irq, 0),
    };
    let (pin, io_apic) = of_kind(IO_APIC)
        .filter_map(|entry| Some((line.checked_sub(IO_APIC_FIRST_LINE.of(entry)?)?, IO_APIC_ADDRESS.nonzero(entry)?)))
        .min()?;
    Some(IsaLine { io_apic, pin: pin as u32, active_low: flags & POLARITY_LOW == POLARITY_LOW })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_xsdt_is_preferred_from_revision_2_on() {
        let rsdp = |revision, xsdt: u64| {
            [&b"RSD PTR .OEM ID"[..], &[revision, 0, 0x10, 0, 0, 36, 0, 0, 0], &xsdt.to_le_bytes()].concat()
        };
        assert_eq!(root_table(&rsdp(2, 5 << 32)), Some(5 << 32));
        for narrow in [&rsdp(0, 5 << 32), &rsdp(2, 0), &rsdp(2, 5 << 32)[..20]] {
            assert_eq!(root_table(narrow), Some(0x1000));
        }
        assert_eq!([root_table(&[]), root_table(&[1; 36])], [None; 2]);
    }

    #[test]
    fn each_enabled_cpu_that_a_message_can_name_is_found_once() {
        let narrow = |id, flags| [0, 8, 0, id, flags, 0, 0, 0];
        let wide = |low, high| [9, 16, 0, 0, low, high, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0];
        let entries =
            [&narrow(0, 1)[..], &narrow(1, 2), &narrow(255, 1), &narrow(4, 1), &wide(4, 0), &wide(6, 0), &wide(7, 1)];
        assert!(find_cpus(&entries.concat()).eq([0, 4, 6]));
    }

    #[test]
    fn an_override_moves_a_line_to_another_io_apic() {
        let entries = [
            &[1, 12, 0, 0, 0x00, 0x00, 0xc0, 0xfe, 0, 0, 0, 0][..],
            &[1, 12, 1, 0, 0x00, 0x10, 0xc0, 0xfe, 24, 0, 0, 0],
            &[2, 10, 0, 4, 26, 0, 0, 0, 0b11, 0],
            // One with no address is not there.
            &[1, 12, 2, 0, 0, 0, 0, 0, 3, 0, 0, 0],
            // An entry of no length must end the walk.
            &[9, 0],
        ]
        .concat();
        assert_eq!(find_isa_line(&entries, 3), Some(IsaLine { io_apic: 0xfec0_0000, pin: 3, active_low: false }));
        assert_eq!(find_isa_line(&entries, 4), Some(IsaLine { io_apic: 0xfec0_1000, pin: 2, active_low: true }));
        assert_eq!(find_isa_line(&entries[..11], 3), None);
    }
}
