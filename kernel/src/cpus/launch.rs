//! Starting the CPUs after the first.

use core::arch::global_asm;
use core::hint::spin_loop;
use core::ops::Range;
use core::slice;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use bareib_platform::MAX_CPUS;
use bareib_platform::time::Duration;
use heapless::Vec;
use x86_64::instructions::interrupts::enable_and_hlt;
use x86_64::registers::control::Cr3;

use super::{APIC_IDS, COUNT, cpu_count, set_number, spin_until};
use crate::interrupts::apic::{self, Message};
use crate::memory::{self, Access, OutOfMemory, PAGE};
use crate::start::StartError;
use crate::{RangeSet, acpi, argument, executor, interrupts};

/// A CPU can be started at any page of this, where neither the firmware's data nor the video memory lies.
const LANDING_AREA: Range<u64> = 0x1_0000..0x9_0000;
const PAUSE_AFTER_RESET: Duration = Duration::from_micros(200);
/// The message to start is sent again this often. A CPU that has started ignores it.
const REMINDER: Duration = Duration::from_millis(10);
const REMINDERS: u32 = 500;

/// What the entry code loads.
static STACK_TOP: AtomicU64 = AtomicU64::new(0);
/// Whoever clears this decides whether the CPU that is being started joins or is left out.
static INVITED: AtomicBool = AtomicBool::new(false);

global_asm!(
    include_str!("entry.s"),
    stack_top = sym STACK_TOP,
    arrive = sym arrive,
    options(att_syntax),
);

unsafe extern "C" {
    static bareib_landing_code: u8;
    static bareib_landing_end: u8;
}

/// Why a CPU is left out.
#[derive(Debug, thiserror::Error)]
enum Absence {
    #[error("no RAM in the first MiB is free for it to start in")]
    NoLandingPage,
    #[error("there is no memory for its stacks")]
    NoMemory(#[from] OutOfMemory),
    #[error("it did not start")]
    Silent,
}

/// A page of `ram` in which a CPU can start, and which does not hold the `module`.
pub(crate) fn landing_page(ram: &RangeSet, module: Range<u64>) -> Option<u64> {
    let mut ram = ram.clone();
    ram.remove(0..LANDING_AREA.start);
    ram.remove(module);
    ram.take(PAGE, PAGE, LANDING_AREA.end).map(|page| page.start)
}

/// Starts the CPUs that ACPI lists, up to the number on the command line.
///
/// # Safety
///
/// It is called once, as the last step of start-up, with what [`landing_page`] gave for the true memory map.
pub(crate) unsafe fn start_others(page: Option<u64>) -> Result<(), StartError> {
    let wanted = argument("cpus").map_or(Some(MAX_CPUS), |text| text.parse().ok());
    let wanted = wanted.filter(|count| (1..=MAX_CPUS).contains(count)).ok_or(StartError::BadCpuCount)?;
    let Some(own) = apic::id() else { return Ok(()) };
    let others: Vec<u8, MAX_CPUS> = acpi::cpus().filter(|id| *id != own).take(wanted - 1).collect();
    if others.is_empty() {
        return Ok(());
    }
    APIC_IDS[0].store(own, Relaxed);
    executor::take_remote_wakes();
    for id in others {
        // SAFETY: the caller's promise.
        if let Err(absence) = page.ok_or(Absence::NoLandingPage).and_then(|page| unsafe { start(id, page) }) {
            log::warn!("the CPU with APIC ID {id} is left out: {absence}");
        }
    }
    // SAFETY: each CPU has left the page, or has been stopped.
    page.map(|page| unsafe { memory::unmap(page) }).transpose()?;
    Ok(())
}

/// Makes the CPU with APIC ID `id` the next one. Nothing else uses `page`.
unsafe fn start(id: u8, page: u64) -> Result<(), Absence> {
    let cpu = cpu_count();
    STACK_TOP.store(memory::add_stacks(cpu)?.task.top(), Relaxed);
    APIC_IDS[cpu].store(id, Relaxed);
    // SAFETY: the two symbols enclose a few bytes of the image, and the page is ours.
    unsafe {
        memory::unmap(page)?;
        memory::map(page..page + PAGE, Access::Write)?;
        let code = &raw const bareib_landing_code;
        let code = slice::from_raw_parts(code, (&raw const bareib_landing_end).addr() - code.addr());
        (page as *mut u8).copy_from_nonoverlapping(code.as_ptr(), code.len());
        ((page + PAGE) as *mut u32).sub(1).write(Cr3::read().0.start_address().as_u64() as u32);
        memory::unmap(page)?;
    }
    // The CPU is still in this page when it turns paging on.
    memory::map(page..page + PAGE, Access::Execute)?;

    INVITED.store(true, Release);
    apic::send(id, Message::Reset);
    spin_until(PAUSE_AFTER_RESET, || false);
    let answers = |_| {
        apic::send(id, Message::Start { page: (page / PAGE) as u8 });
        spin_until(REMINDER, || !INVITED.load(Acquire))
    };
    if !(0..REMINDERS).any(answers) && INVITED.swap(false, AcqRel) {
        // Should it come after all, it must not run on the stack that the next one gets.
        apic::send(id, Message::Reset);
        spin_until(REMINDER, || false);
        return Err(Absence::Silent);
    }
    // It is in our own code now, which either arrives or crashes.
    while cpu_count() == cpu {
        spin_loop();
    }
    Ok(())
}

/// Where the entry code leads: in long mode, with the kernel's page tables, and with interrupts masked.
extern "sysv64" fn arrive() -> ! {
    if !INVITED.swap(false, AcqRel) {
        loop {
            x86_64::instructions::hlt();
        }
    }
    let cpu = cpu_count();
    set_number(cpu);
    memory::set_cache_types();
    // SAFETY: this CPU does so once, and its stacks have been made.
    unsafe { interrupts::init_cpu() }.expect("the first CPU has mapped the APIC");
    COUNT.store(cpu + 1, Release);
    loop {
        enable_and_hlt();
    }
}
