//! RAM. All but the image is mapped to itself, so a pointer to a block is also a card's address.
#![expect(unsafe_code, reason = "takes over RAM and the page tables")]

mod arena;
mod paging;
mod stacks;

use core::ops::Range;
use core::ptr::NonNull;

use bareib_platform::PAGE_SIZE;
use spin::Once;
use volatile::VolatilePtr;

pub use self::arena::{Heap, Usage, usage};
pub(crate) use self::arena::{OutOfMemory, allocate_zeroed, free};
pub(crate) use self::paging::{Access, address_limit, map, set_cache_types, unmap};
pub(crate) use self::stacks::{Stacks, add_stacks, own_stacks};
use crate::ranges::{inner, size};
use crate::start::StartError;
use crate::{Image, RangeSet};

pub(crate) const PAGE: u64 = PAGE_SIZE as u64;
/// The first MiB is the firmware's. It stays unmapped, which also catches null pointers.
pub(crate) const FIRST_MIB: u64 = 1 << 20;
/// The end of what 32 bits reach, and of what the boot code has mapped.
pub(crate) const FOUR_GIB: u64 = 1 << 32;
/// What the kernel wants free for page tables before it starts.
const SPARE: u64 = 256 << 10;

static CODE: Once<Range<u64>> = Once::new();
static MODULE: Once<Range<u64>> = Once::new();

/// The file that the loader put beside the image, such as that of QEMU's `-initrd`.
pub fn module() -> Option<&'static [u8]> {
    let module = MODULE.get().filter(|module| !module.is_empty())?;
    // SAFETY: `init` has mapped it for reading, and has kept it from the arena for good.
    Some(unsafe { core::slice::from_raw_parts(module.start as *const u8, size(module) as usize) })
}

/// The register of a built-in device at `address`, which is aligned and has been mapped.
pub(crate) unsafe fn register(address: u64) -> VolatilePtr<'static, u32> {
    // SAFETY: the caller's promise. The first page is never mapped.
    unsafe { VolatilePtr::new(NonNull::new_unchecked(address as *mut u32)) }
}

/// Whether `address` lies in the image's code.
pub(crate) fn is_code(address: u64) -> bool {
    CODE.get().is_some_and(|code| code.contains(&address))
}

/// Takes the image and the first CPU's stacks out of `ram`.
fn carve(ram: &mut RangeSet, image: &Image, stack_size: u64) -> Option<&'static Stacks> {
    ram.iter().find(|range| range.start <= image.memory().start && image.memory().end <= range.end)?;
    ram.remove(image.memory());
    let stacks = Stacks::carve_first(ram, stack_size)?;
    ram.iter().any(|range| size(&range) >= SPARE).then_some(stacks)
}

/// Divides `ram`, and switches to page tables in which nothing is both writable and executable.
/// Gives the stacks of this CPU.
///
/// # Safety
///
/// It is called once, on a stack inside the image, and nothing else in `ram` but `module` is in use.
pub(crate) unsafe fn init(
    mut ram: RangeSet,
    image: &Image,
    module: Range<u64>,
    stack_size: usize,
) -> Result<&'static Stacks, StartError> {
    let module_pages =
        if module.is_empty() { 0..0 } else { module.start / PAGE * PAGE..module.end.next_multiple_of(PAGE) };
    ram.remove(module_pages.clone());
    let stack_size = (stack_size as u64).next_multiple_of(PAGE);
    ram.remove(0..FIRST_MIB);
    ram.remove(address_limit()..u64::MAX);
    let too_little = StartError::TooLittleMemory {
        needed_kib: (image.memory().end + Stacks::size(stack_size) + SPARE) >> 10,
        present_kib: (FIRST_MIB + ram.iter().map(|range| size(&range)).sum::<u64>()) >> 10,
    };
    let stacks = carve(&mut ram, image, stack_size).ok_or(too_little)?;
    CODE.call_once(|| image.code.clone());

    let pages = || ram.iter().map(|range| inner(range, PAGE));
    // SAFETY: the boot code has mapped this part of free RAM.
    pages().for_each(|range| unsafe { arena::add(range.start..range.end.min(FOUR_GIB)) });
    let parts = [(&image.code, Access::Execute), (&image.constants, Access::Read), (&image.variables, Access::Write)];
    for (part, access) in parts {
        paging::map_to(part.clone(), image.loaded_at + (part.start - image.code.start), access)?;
    }
    map(module_pages, Access::Read)?;
    MODULE.call_once(|| module);
    for range in stacks.all().map(|stack| stack.range()).into_iter().chain(pages()) {
        map(range, Access::Write)?;
    }
    // SAFETY: the image, which holds all that is in use, stays where it is.
    unsafe { paging::activate() };
    // SAFETY: the rest of free RAM is now mapped too.
    pages().for_each(|range| unsafe { arena::add(range.start.max(FOUR_GIB)..range.end) });
    Ok(stacks)
}
