//! From a boot loader's description of the machine to the running program.
#![expect(unsafe_code, reason = "takes over the machine")]

use core::arch::asm;
use core::ops::Range;

use bareib_platform::{MAX_CPUS, Wait};

use crate::console::{self, Screen};
use crate::memory::{self, Access, FOUR_GIB};
use crate::{
    MAX_COMMAND_LINE, Outcome, RangeSet, acpi, arguments, cpus, entropy, exit, firmware, interrupts, logger, pci,
    reboot, time,
};

/// What any boot protocol tells the kernel. It may gain fields, so build it with `..BootInfo::default()`.
#[derive(Debug, Default)]
pub struct BootInfo<'a> {
    /// All usable RAM, the image's own included.
    pub ram: RangeSet,
    /// The command line, without a terminator.
    pub command_line: &'a [u8],
    /// Where the loader put the file that came with the image. Empty if none did.
    pub module: Range<u64>,
    /// ACPI's root pointer, or a copy of it. Empty if there is none.
    pub rsdp: &'a [u8],
    /// The screen, if the loader has set one up.
    pub screen: Option<Screen>,
    /// Whether a PC's firmware has been driving the devices. If not, a hypervisor has started the image.
    pub after_firmware: bool,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

/// The three parts of a loaded image, in order of address. Each is made of whole pages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Image {
    /// What may be executed.
    pub code: Range<u64>,
    /// What may only be read.
    pub constants: Range<u64>,
    /// What may be written.
    pub variables: Range<u64>,
    /// The physical address of its start.
    pub loaded_at: u64,
}

impl Image {
    /// The image with these parts, whose start is at the physical address `loaded_at`.
    pub const fn new(code: Range<u64>, constants: Range<u64>, variables: Range<u64>, loaded_at: u64) -> Self {
        Self { code, constants, variables, loaded_at }
    }

    /// The RAM that it takes.
    pub(crate) fn memory(&self) -> Range<u64> {
        self.loaded_at..self.loaded_at + (self.variables.end - self.code.start)
    }
}

/// What the kernel runs.
#[derive(Debug)]
#[non_exhaustive]
pub struct Program {
    /// Called once, with interrupts enabled. The machine stops when it returns.
    pub main: fn(Wait) -> Outcome,
    /// The size in bytes of the stack that `main` and all tasks share.
    pub stack_size: usize,
}

impl Program {
    /// The program that runs `main` on a stack of `stack_size` bytes.
    pub const fn new(main: fn(Wait) -> Outcome, stack_size: usize) -> Self {
        Self { main, stack_size }
    }
}

/// Why the machine cannot run the program.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error("too little memory: this image needs {needed_kib} KiB to start, and the machine has {present_kib} KiB")]
    TooLittleMemory { needed_kib: u64, present_kib: u64 },
    #[error("the command line is longer than {MAX_COMMAND_LINE} bytes")]
    CommandLineTooLong,
    #[error("the command line is not UTF-8")]
    CommandLineNotText,
    #[error("log= takes off, error, warn, info, debug or trace")]
    UnknownLogLevel,
    #[error("cpus= takes a number from 1 to {MAX_CPUS}")]
    BadCpuCount,
    #[error("serial= takes com1, com2 or off")]
    UnknownSerialPort,
    #[error("timer= takes acpi, hpet or pit")]
    UnknownTimer,
    #[error("pci= takes only ports")]
    UnknownPciAccess,
    #[error("on_panic= takes halt, reboot, or reboot,SECONDS")]
    BadOnPanic,
    #[error("cannot calibrate the clock: no ACPI timer, HPET or PIT counts")]
    NoReferenceTimer,
    #[error("too little memory for page tables")]
    PageTables(#[from] memory::OutOfMemory),
}

/// Sets the machine up, runs `program` and stops.
///
/// # Safety
///
/// It is called once, in long mode with interrupts masked, the first 4 GiB mapped to
/// themselves and the image where it was linked. `info` and `image` are true.
pub unsafe fn start(info: BootInfo, image: Image, program: &'static Program) -> ! {
    cpus::set_number(0);
    // SAFETY: the caller's promise.
    let stack_top = match unsafe { set_up(info, image, program.stack_size) } {
        Ok(stack_top) => stack_top,
        Err(error) => exit(Outcome::report(Err(error))),
    };
    // SAFETY: the new stack is mapped and unused, and nothing returns to the old one.
    unsafe { asm!("mov rsp, {}", "call {}", in(reg) stack_top, sym run, in("rdi") program, options(noreturn)) }
}

/// Gives the top of the program's stack. The caller promises what [`start`]'s does.
unsafe fn set_up(info: BootInfo, image: Image, stack_size: usize) -> Result<u64, StartError> {
    // The loader's memory is about to be reused, so what is needed of it is copied first.
    let (understood, tables) = (arguments::init(info.command_line), acpi::root_table(info.rsdp));
    let understood = understood.and(console::init()).and(logger::init()).and(pci::allows_ecam());
    let landing_page = cpus::landing_page(&info.ram, info.module.clone());
    // SAFETY: the caller vouches for the memory map, the screen and the root pointer, and each step runs once.
    unsafe {
        let stacks = memory::init(info.ram.clone(), &image, info.module, stack_size);
        // An error so far is worth showing too. If it is about memory, the entry code's page tables are still in use.
        let is_mapped = |screen: &Screen| match stacks {
            Ok(_) => memory::map(screen.memory(), Access::Video).is_ok(),
            Err(_) => screen.memory().end <= FOUR_GIB,
        };
        info.screen.filter(is_mapped).into_iter().for_each(|screen| console::add_screen(screen));
        let stacks = understood.and(stacks)?;
        acpi::init(tables);
        interrupts::init()?;
        time::init()?;
        if info.after_firmware {
            firmware::note(&info.ram, &image);
        }
        reboot::init()?;
        entropy::init();
        cpus::start_others(landing_page)?;
        Ok(stacks.task.top())
    }
}

extern "sysv64" fn run(program: &Program) -> ! {
    // SAFETY: this is no interrupt, and the token cannot leave the tasks.
    let wait = unsafe { Wait::new() };
    firmware::take_over_devices(wait);
    x86_64::instructions::interrupts::enable();
    exit((program.main)(wait))
}
