//! The CPUs' descriptor tables. They share the gates.

use core::array;

use bareib_platform::MAX_CPUS;
use spin::Once;
use x86_64::VirtAddr;
use x86_64::instructions::segmentation::{CS, SS, Segment};
use x86_64::instructions::tables::{lidt, load_tss};
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::gdt::{Descriptor, GlobalDescriptorTable, SegmentSelector};
use x86_64::structures::idt::Entry;
use x86_64::structures::tss::TaskStateSegment;

use super::{exceptions, vectors};
use crate::current_cpu;
use crate::memory::Stacks;

/// Indexes into the task state's table of stacks.
const EXCEPTION_STACK: u16 = 0;
const INTERRUPT_STACK: u16 = 1;

static TASK_STATES: [Once<TaskStateSegment>; MAX_CPUS] = [const { Once::new() }; _];
static SEGMENTS: [Once<GlobalDescriptorTable>; MAX_CPUS] = [const { Once::new() }; _];
static GATES: Once<[Entry<()>; 256]> = Once::new();

/// Builds and loads the tables. Each CPU calls it once, with interrupts masked.
pub(super) unsafe fn load(stacks: &Stacks) {
    let mut task_state = TaskStateSegment::new();
    task_state.interrupt_stack_table[usize::from(EXCEPTION_STACK)] = VirtAddr::new(stacks.exception.top());
    task_state.interrupt_stack_table[usize::from(INTERRUPT_STACK)] = VirtAddr::new(stacks.interrupt.top());

    let mut segments = GlobalDescriptorTable::new();
    let code = segments.append(Descriptor::kernel_code_segment());
    let task = segments.append(Descriptor::tss_segment(TASK_STATES[current_cpu()].call_once(|| task_state)));
    SEGMENTS[current_cpu()].call_once(|| segments).load();
    // SAFETY: the selectors name entries of the table just loaded, and long mode needs no stack segment.
    unsafe {
        CS::set_reg(code);
        SS::set_reg(SegmentSelector::NULL);
        load_tss(task);
    }

    let gates = GATES.call_once(|| array::from_fn(|vector| gate(vector as u8)));
    // SAFETY: the table is static, and its gates lead to the entry stubs.
    unsafe { lidt(&DescriptorTablePointer { base: VirtAddr::from_ptr(gates), limit: size_of_val(gates) as u16 - 1 }) };
}

fn gate(vector: u8) -> Entry<()> {
    let exception = exceptions::stub(vector).map(|stub| (stub, EXCEPTION_STACK));
    let mut gate = Entry::missing();
    if let Some((stub, stack)) = exception.or(vectors::stub(vector).map(|stub| (stub, INTERRUPT_STACK))) {
        // SAFETY: the stub is made for this vector. Interrupts do not nest and exceptions do not
        // return, so no frame that is still needed is on the stack.
        unsafe { gate.set_handler_addr(VirtAddr::new_truncate(stub)).set_stack_index(stack) };
    }
    gate
}
