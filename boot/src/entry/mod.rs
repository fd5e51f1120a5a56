//! What all boot protocols share: the way from 32-bit code into the kernel.
#![expect(unsafe_code, reason = "the machine starts here")]

mod multiboot;
mod pvh;

use core::arch::global_asm;
use core::ops::Range;
use core::panic::PanicInfo;

use bareib_kernel::{BootInfo, Image, Program, RangeSet};

/// The linker script's `bareib_base`.
const BASE: u64 = 0xffff_ffff_8000_0000;

global_asm!(include_str!("long_mode.s"), BASE = const BASE, options(att_syntax));

// The linker script and `entry!` define these.
unsafe extern "Rust" {
    static bareib_code: u8;
    static bareib_constants: u8;
    static bareib_variables: u8;
    static bareib_end: u8;
    safe static BAREIB_PROGRAM: Program;
}

/// The RAM in a memory map, whose entries are a start, a size and whether that is free for use.
fn usable(map: impl Iterator<Item = (u64, u64, bool)> + Clone) -> RangeSet {
    let ranges = |wanted| map.clone().filter(move |entry| entry.2 == wanted).map(|(start, size, _)| span(start, size));
    let mut ram = RangeSet::default();
    ranges(true).for_each(|range| ram.add(range));
    // Entries may overlap, and then the reservation holds.
    ranges(false).for_each(|range| ram.remove(range));
    ram
}

fn span(start: u64, size: u64) -> Range<u64> {
    start..start.saturating_add(size)
}

/// Starts the kernel with a loader's true account of the machine, straight from `bareib_long_mode`.
unsafe fn start(info: BootInfo, moved_by: u64) -> ! {
    let [code, constants, variables, end] =
        [&raw const bareib_code, &raw const bareib_constants, &raw const bareib_variables, &raw const bareib_end]
            .map(|symbol| symbol as u64);
    let image = Image::new(code..constants, constants..variables, variables..end, code - BASE + moved_by);
    // SAFETY: the caller's promise.
    unsafe { bareib_kernel::start(info, image, &BAREIB_PROGRAM) }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    bareib_kernel::panic(info)
}
