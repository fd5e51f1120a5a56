//! Each CPU's local interrupt controller, as xAPIC or x2APIC.

use core::arch::asm;
use core::hint::spin_loop;
use core::sync::atomic::{AtomicU64, Ordering, compiler_fence};

use x86_64::instructions::interrupts::without_interrupts;
use x86_64::registers::model_specific::{ApicBase, ApicBaseFlags, Msr};

use crate::cpus::{Feature, current_cpu, has};
use crate::memory::{self, Access, OutOfMemory};

pub(super) const SPURIOUS_VECTOR: u8 = 0xff;

/// At most one interrupt of each priority can be in service.
const PRIORITIES: usize = 16;
const FIRST_MSR: u32 = 0x800;
const REGISTER_STRIDE: u64 = 16;
const SOFTWARE_ENABLE: u32 = 1 << 8;
const MASKED: u32 = 1 << 16;
const DIVIDE_BY_16: u32 = 0b11;
const DELIVER_NON_MASKABLE: u32 = 0b100 << 8;
const DELIVER_RESET: u32 = 0b101 << 8;
const DELIVER_START: u32 = 0b110 << 8;
const COMMAND_PENDING: u32 = 1 << 12;
/// An earlier message that no CPU takes is given up, so that a crash can still be reported.
const MAX_PENDING_POLLS: u32 = 1 << 22;
const COMMAND_ASSERT: u32 = 1 << 14;
const MESSAGE_WINDOW: u32 = 0xfee0_0000;
const MESSAGE_DESTINATION_SHIFT: u32 = 12;

#[derive(Clone, Copy)]
enum Register {
    Id = 0x02,
    TaskPriority = 0x08,
    EndOfInterrupt = 0x0b,
    Spurious = 0x0f,
    Command = 0x30,
    Destination = 0x31,
    Timer = 0x32,
    LegacyPin = 0x35,
    TimerStart = 0x38,
    TimerCount = 0x39,
    TimerDivider = 0x3e,
}

/// Where the registers are mapped, or zero if they are MSRs.
static BASE: AtomicU64 = AtomicU64::new(0);

impl Register {
    fn read(self) -> u32 {
        // SAFETY: `init` has made the registers reachable this way, and reading changes nothing.
        unsafe {
            match BASE.load(Ordering::Relaxed) {
                0 => Msr::new(FIRST_MSR + self as u32).read() as u32,
                base => ((base + self as u64 * REGISTER_STRIDE) as *const u32).read_volatile(),
            }
        }
    }

    fn write(self, value: u32) {
        // SAFETY: `init` has made the registers reachable this way, and none of them touches memory.
        unsafe {
            match BASE.load(Ordering::Relaxed) {
                0 => Msr::new(FIRST_MSR + self as u32).write(value.into()),
                base => ((base + self as u64 * REGISTER_STRIDE) as *mut u32).write_volatile(value),
            }
        }
    }
}

/// On a real machine the mode is the firmware's choice, since not every chip set can deliver to an x2APIC.
/// Under a hypervisor that mode is the cheaper one. Further CPUs follow the first.
fn wants_x2apic(flags: ApicBaseFlags) -> bool {
    match current_cpu() {
        0 => flags.contains(ApicBaseFlags::X2APIC_ENABLE) || (has(Feature::X2Apic) && has(Feature::Hypervisor)),
        _ => is_x2apic(),
    }
}

pub(crate) fn is_x2apic() -> bool {
    BASE.load(Ordering::Relaxed) == 0
}

pub(super) fn init() -> Result<(), OutOfMemory> {
    let (page, flags) = ApicBase::read();
    let enabled = flags | ApicBaseFlags::LAPIC_ENABLE;
    // SAFETY: the page stays where it is. x2APIC mode can be entered only from the enabled state.
    unsafe { ApicBase::write(page, enabled) };
    if wants_x2apic(flags) {
        // SAFETY: the CPU has that mode.
        unsafe { ApicBase::write(page, enabled | ApicBaseFlags::X2APIC_ENABLE) };
    } else {
        let base = page.start_address().as_u64();
        memory::map(base..base + page.size(), Access::Device)?;
        BASE.store(base, Ordering::Relaxed);
    }
    Register::Spurious.write(SOFTWARE_ENABLE | u32::from(SPURIOUS_VECTOR));
    Register::TaskPriority.write(0);
    Register::LegacyPin.write(MASKED);
    Register::Timer.write(MASKED);
    Register::TimerDivider.write(DIVIDE_BY_16);
    // An interrupt that the firmware has not ended would hold back all of lower priority.
    (0..PRIORITIES).for_each(|_| end_of_interrupt());
    Ok(())
}

pub(super) fn end_of_interrupt() {
    Register::EndOfInterrupt.write(0);
}

/// This CPU as a destination, if eight bits can name it.
pub(crate) fn id() -> Option<u8> {
    let id = Register::Id.read();
    if is_x2apic() { id.try_into().ok() } else { Some(id.to_be_bytes()[0]) }
}

/// The address to which a device writes a vector's number to interrupt the CPU with that `id`.
pub(crate) fn message_address(id: u8) -> u32 {
    MESSAGE_WINDOW | u32::from(id) << MESSAGE_DESTINATION_SHIFT
}

/// What one CPU can send another.
#[derive(Clone, Copy)]
pub(crate) enum Message {
    Vector(u8),
    NonMaskable,
    /// INIT: it stops, and waits to be started.
    Reset,
    /// SIPI: if it is waiting, it runs that page of the first MiB in real mode.
    Start {
        page: u8,
    },
}

/// Sends `message` to the CPU with that `id`, which then sees all earlier writes.
pub(crate) fn send(id: u8, message: Message) {
    let command = COMMAND_ASSERT
        | match message {
            Message::Vector(vector) => vector.into(),
            Message::NonMaskable => DELIVER_NON_MASKABLE,
            Message::Reset => DELIVER_RESET,
            Message::Start { page } => DELIVER_START | u32::from(page),
        };
    if is_x2apic() {
        // SAFETY: the CPU has that register. Writing it does not wait for earlier writes, so the fences do.
        unsafe {
            asm!("mfence", "lfence", options(nostack, preserves_flags));
            Msr::new(FIRST_MSR + Register::Command as u32).write(u64::from(id) << u32::BITS | u64::from(command));
        }
        return;
    }
    without_interrupts(|| {
        for _ in (0..MAX_PENDING_POLLS).take_while(|_| Register::Command.read() & COMMAND_PENDING != 0) {
            spin_loop();
        }
        Register::Destination.write(u32::from_be_bytes([id, 0, 0, 0]));
        compiler_fence(Ordering::Release);
        Register::Command.write(command);
    });
}

/// Has the timer raise `vector` when it runs out.
pub(crate) fn route_timer(vector: u8) {
    Register::Timer.write(vector.into());
}

/// Has the timer count down once from `ticks`. Zero stops it.
pub(crate) fn start_timer(ticks: u32) {
    Register::TimerStart.write(ticks);
}

/// The ticks that the timer has left.
pub(crate) fn timer_count() -> u32 {
    Register::TimerCount.read()
}
