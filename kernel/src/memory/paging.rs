//! Page tables. After start-up they only grow, so no CPU has to tell another of a change.

use core::alloc::Layout;
use core::arch::x86_64::__cpuid;
use core::ops::Range;

use x86_64::instructions::tlb;
use x86_64::registers::control::{Cr0, Cr0Flags, Cr3, Cr3Flags};
use x86_64::registers::model_specific::{Efer, EferFlags, Msr};
use x86_64::structures::paging::page_table::PageTableEntry;
use x86_64::structures::paging::{PageTable, PageTableFlags as Flags, PhysFrame};
use x86_64::{PhysAddr, VirtAddr};

use super::{OutOfMemory, PAGE, allocate_zeroed};
use crate::Lock;

const HUGE_PAGE: u64 = 2 << 20;
const CPUID_ADDRESS_WIDTHS: u32 = 0x8000_0008;
/// Four levels of tables cannot map a wider address to itself.
const WIDEST_ADDRESS: u8 = 47;

const PAT: u32 = 0x277;
/// As after a reset, but that the write-through flag alone asks for write-combining.
const CACHE_TYPES: u64 = 0x0007_0406_0007_0106;

/// What leads to the top table. That is the first block of the arena, so 32-bit code can reach it.
static ROOT: Lock<PageTableEntry> = Lock::new(PageTableEntry::new());

/// What a page allows. No choice is both writable and executable.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Execute,
    Read,
    Write,
    /// Writable and uncached.
    Device,
    /// Writable and uncached, but the CPU gathers writes into bursts.
    Video,
}

impl Access {
    fn flags(self) -> Flags {
        Flags::PRESENT
            | match self {
                Self::Execute => Flags::empty(),
                Self::Read => Flags::NO_EXECUTE,
                Self::Write => Flags::NO_EXECUTE | Flags::WRITABLE,
                Self::Device => Flags::NO_EXECUTE | Flags::WRITABLE | Flags::NO_CACHE | Flags::WRITE_THROUGH,
                Self::Video => Flags::NO_EXECUTE | Flags::WRITABLE | Flags::WRITE_THROUGH,
            }
    }
}

/// The end of the addresses that can be mapped.
pub(crate) fn address_limit() -> u64 {
    let [physical_width, ..] = __cpuid(CPUID_ADDRESS_WIDTHS).eax.to_le_bytes();
    1 << physical_width.min(WIDEST_ADDRESS)
}

/// Maps the pages that `range` touches to themselves. A page that is already mapped stays as it is.
pub(crate) fn map(range: Range<u64>, access: Access) -> Result<(), OutOfMemory> {
    if range.end > address_limit() {
        return Err(OutOfMemory);
    }
    let start = range.start - range.start % PAGE;
    map_to(start..range.end, start, access)
}

/// Maps `range`, which starts a page, to the memory from `target` on.
pub(super) fn map_to(range: Range<u64>, target: u64, access: Access) -> Result<(), OutOfMemory> {
    let mut root = ROOT.lock();
    let mut address = range.start;
    while address < range.end {
        let (page, frame) = (VirtAddr::new_truncate(address), target + (address - range.start));
        let entry = directory_entry(&mut root, page)?;
        if entry.is_unused() && (address | frame).is_multiple_of(HUGE_PAGE) && range.end - address >= HUGE_PAGE {
            entry.set_addr(PhysAddr::new_truncate(frame), access.flags() | Flags::HUGE_PAGE);
        }
        if entry.flags().contains(Flags::HUGE_PAGE) {
            address = (address + 1).next_multiple_of(HUGE_PAGE);
            continue;
        }
        let entry = &mut descend(entry)?[page.p1_index()];
        if entry.is_unused() {
            entry.set_addr(PhysAddr::new_truncate(frame), access.flags());
        }
        address += PAGE;
    }
    Ok(())
}

/// Unmaps the page at `address`, which nothing uses. CPUs that are running may go on seeing it.
pub(crate) unsafe fn unmap(address: u64) -> Result<(), OutOfMemory> {
    let (mut root, page) = (ROOT.lock(), VirtAddr::new_truncate(address));
    let entry = directory_entry(&mut root, page)?;
    if entry.flags().contains(Flags::HUGE_PAGE) {
        // The huge page is in use, so the table that replaces it is filled first.
        let mut split = PageTableEntry::new();
        for (small, number) in descend(&mut split)?.iter_mut().zip(0..) {
            small.set_addr(entry.addr() + number * PAGE, entry.flags() - Flags::HUGE_PAGE);
        }
        *entry = split;
    }
    descend(entry)?[page.p1_index()].set_unused();
    tlb::flush_all();
    Ok(())
}

/// The entry for the 2 MiB around `page`.
fn directory_entry(root: &mut PageTableEntry, page: VirtAddr) -> Result<&mut PageTableEntry, OutOfMemory> {
    let indexes = [page.p4_index(), page.p3_index(), page.p2_index()];
    indexes.into_iter().try_fold(root, |entry, index| Ok(&mut descend(entry)?[index]))
}

/// The table beneath `entry`, which is made if need be.
fn descend(entry: &mut PageTableEntry) -> Result<&mut PageTable, OutOfMemory> {
    if entry.is_unused() {
        let table = allocate_zeroed(Layout::new::<PageTable>())?;
        entry.set_addr(PhysAddr::new_truncate(table.as_ptr() as u64), Flags::PRESENT | Flags::WRITABLE);
    }
    // SAFETY: the entry is the only way to that table, whose address is mapped to itself.
    Ok(unsafe { &mut *(entry.addr().as_u64() as *mut PageTable) })
}

/// Gives the flags of [`Access`] their meaning on this CPU.
pub(crate) fn set_cache_types() {
    // SAFETY: every x86_64 CPU has the register, and RAM stays cached as it was.
    unsafe { Msr::new(PAT).write(CACHE_TYPES) };
}

/// Switches to these tables, which map all that is in use, and has the CPU enforce their limits.
pub(super) unsafe fn activate() {
    let root = PhysFrame::containing_address(ROOT.lock().addr());
    set_cache_types();
    // SAFETY: the caller's promise.
    unsafe {
        Efer::update(|flags| flags.insert(EferFlags::NO_EXECUTE_ENABLE));
        Cr0::update(|flags| flags.insert(Cr0Flags::WRITE_PROTECT));
        Cr3::write(root, Cr3Flags::empty());
    }
}
