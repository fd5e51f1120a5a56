//! Each CPU's stacks.

use core::alloc::Layout;
use core::ops::Range;

use bareib_platform::MAX_CPUS;
use spin::Once;

use super::{FOUR_GIB, OutOfMemory, PAGE, allocate_zeroed, unmap};
use crate::{RangeSet, current_cpu};

const INTERRUPT_STACK_SIZE: u64 = 256 << 10;
const EXCEPTION_STACK_SIZE: u64 = 32 << 10;
/// A further CPU runs no task. It only builds its tables on that stack.
const IDLE_STACK_SIZE: u64 = 32 << 10;
const GUARDS: u64 = 2 * PAGE;

static STACKS: [Once<Stacks>; MAX_CPUS] = [const { Once::new() }; _];

/// A stack with an unmapped page at each end.
pub(crate) struct Stack(Range<u64>);

impl Stack {
    pub(crate) fn range(&self) -> Range<u64> {
        self.0.clone()
    }

    pub(crate) fn top(&self) -> u64 {
        self.0.end
    }

    pub(crate) fn contains(&self, address: u64) -> bool {
        self.0.contains(&address)
    }

    /// Whether `address` is where this stack overflows to.
    pub(crate) fn is_guarded_by(&self, address: u64) -> bool {
        (self.0.start - PAGE..self.0.start).contains(&address)
    }
}

/// The stacks of one CPU.
pub(crate) struct Stacks {
    pub(crate) task: Stack,
    pub(crate) interrupt: Stack,
    pub(crate) exception: Stack,
}

impl Stacks {
    /// What they take with their guards, if the tasks' has `task_size` bytes.
    pub(super) fn size(task_size: u64) -> u64 {
        task_size + INTERRUPT_STACK_SIZE + EXCEPTION_STACK_SIZE + 3 * GUARDS
    }

    /// Lays them out from `start`.
    fn at(mut start: u64, task_size: u64) -> Self {
        let [exception, interrupt, task] = [EXCEPTION_STACK_SIZE, INTERRUPT_STACK_SIZE, task_size].map(|size| {
            start += size + GUARDS;
            Stack(start - PAGE - size..start - PAGE)
        });
        Self { task, interrupt, exception }
    }

    /// Takes those of the first CPU out of `ram`, before any of it is mapped.
    pub(super) fn carve_first(ram: &mut RangeSet, task_size: u64) -> Option<&'static Self> {
        let block = ram.take(Self::size(task_size), PAGE, FOUR_GIB)?;
        Some(STACKS[0].call_once(|| Self::at(block.start, task_size)))
    }

    pub(crate) fn all(&self) -> [&Stack; 3] {
        [&self.task, &self.interrupt, &self.exception]
    }
}

/// The stacks of a further CPU, which are made if they have not been. Start-up only.
pub(crate) fn add_stacks(cpu: usize) -> Result<&'static Stacks, OutOfMemory> {
    STACKS[cpu].try_call_once(|| {
        let block = Layout::from_size_align(Stacks::size(IDLE_STACK_SIZE) as usize, PAGE as usize);
        let stacks = Stacks::at(allocate_zeroed(block.map_err(|_| OutOfMemory)?)?.as_ptr() as u64, IDLE_STACK_SIZE);
        for guard in stacks.all().into_iter().flat_map(|stack| [stack.0.start - PAGE, stack.0.end]) {
            // SAFETY: the block is never freed, and nothing uses this page of it.
            unsafe { unmap(guard) }?;
        }
        Ok(stacks)
    })
}

/// The stacks of the CPU that the caller runs on, once it has them.
pub(crate) fn own_stacks() -> Option<&'static Stacks> {
    STACKS[current_cpu()].get()
}
