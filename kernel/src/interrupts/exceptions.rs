//! CPU exceptions. Each is fatal, and gets a report.

use core::arch::global_asm;
use core::fmt::{self, Display, Formatter};

use x86_64::registers::control::Cr2;
use x86_64::structures::idt::{ExceptionVector, PageFaultErrorCode as Fault};

use crate::exit::crash;
use crate::memory::{self, Stacks};

const EXCEPTIONS: u8 = 32;
const STUB_SIZE: u64 = 16;
/// A bit for each exception for which the CPU pushes an error code.
const WITH_ERROR_CODE: u32 = 1 << 8 | 0b11111 << 10 | 1 << 17 | 1 << 21 | 0b11 << 29;
const REGISTERS: [&str; 15] =
    ["rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15"];
const CALLERS_SHOWN: usize = 8;

/// What the stub and the CPU have pushed.
#[repr(C)]
struct Frame {
    registers: [u64; REGISTERS.len()],
    vector: u64,
    error_code: u64,
    rip: u64,
    cs: u64,
    rflags: u64,
    rsp: u64,
}

global_asm!(
    ".balign {STUB_SIZE}",
    ".global bareib_exception_stubs",
    "bareib_exception_stubs:",
    ".set exception, 0",
    ".rept {EXCEPTIONS}",
    "    .balign {STUB_SIZE}",
    "    .if (({WITH_ERROR_CODE} >> exception) & 1) == 0",
    "        pushq $0",
    "    .endif",
    "    pushq $exception",
    "    jmp 2f",
    "    .set exception, exception + 1",
    ".endr",
    "2:",
    ".irp register, r15, r14, r13, r12, r11, r10, r9, r8, rbp, rdi, rsi, rdx, rcx, rbx, rax",
    r"   push %\register",
    ".endr",
    "    cld",
    "    mov %rsp, %rdi",
    "    call {report}",
    EXCEPTIONS = const EXCEPTIONS,
    STUB_SIZE = const STUB_SIZE,
    WITH_ERROR_CODE = const WITH_ERROR_CODE,
    report = sym report,
    options(att_syntax),
);

unsafe extern "C" {
    static bareib_exception_stubs: u8;
}

/// The entry code for `vector`, if it is an exception.
pub(super) fn stub(vector: u8) -> Option<u64> {
    (vector < EXCEPTIONS).then(|| &raw const bareib_exception_stubs as u64 + u64::from(vector) * STUB_SIZE)
}

extern "sysv64" fn report(frame: &Frame) -> ! {
    crash(format_args!("{frame}"))
}

impl Frame {
    fn name(&self) -> &'static str {
        match ExceptionVector::try_from(self.vector as u8) {
            Ok(ExceptionVector::Division) => "division error",
            Ok(ExceptionVector::NonMaskableInterrupt) => "non-maskable interrupt",
            Ok(ExceptionVector::Breakpoint) => "breakpoint",
            Ok(ExceptionVector::InvalidOpcode) => "invalid opcode",
            Ok(ExceptionVector::Double) => "double fault",
            Ok(ExceptionVector::SegmentNotPresent) => "missing gate or segment",
            Ok(ExceptionVector::Stack) => "stack fault",
            Ok(ExceptionVector::GeneralProtection) => "general protection fault",
            Ok(ExceptionVector::Page) => "page fault",
            Ok(ExceptionVector::MachineCheck) => "machine check",
            _ => "unexpected exception",
        }
    }

    fn explain_page_fault(&self, f: &mut Formatter) -> fmt::Result {
        let (address, fault) = (Cr2::read_raw(), Fault::from_bits_retain(self.error_code));
        let (action, forbidden) = if fault.contains(Fault::INSTRUCTION_FETCH) {
            ("executing", "not executable")
        } else if fault.contains(Fault::CAUSED_BY_WRITE) {
            ("writing", "not writable")
        } else {
            ("reading", "not readable")
        };
        let overflow = |stacks: &Stacks| stacks.all().iter().any(|stack| stack.is_guarded_by(address));
        let cause = if fault.contains(Fault::PROTECTION_VIOLATION) {
            forbidden
        } else if memory::own_stacks().is_some_and(overflow) {
            "stack overflow"
        } else {
            "not mapped"
        };
        write!(f, " {action} {address:#x}: {cause}")
    }

    /// The addresses of code on the stack. There are no frame pointers, so some may be stale.
    fn callers(&self) -> Option<impl Iterator<Item = u64>> {
        let stacks = memory::own_stacks()?;
        let stack = [&stacks.task, &stacks.interrupt]
            .into_iter()
            .find(|stack| stack.contains(self.rsp) || stack.is_guarded_by(self.rsp))?;
        let slots = (self.rsp.next_multiple_of(8)..stack.top()).step_by(8).filter(|&slot| stack.contains(slot));
        // SAFETY: the slot is aligned and inside a mapped stack.
        let words = slots.map(|slot| unsafe { (slot as *const u64).read_volatile() });
        Some(words.filter(|word| memory::is_code(*word)).take(CALLERS_SHOWN))
    }
}

impl Display for Frame {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "exception at {:#x}: {}", self.rip, self.name())?;
        if self.vector == ExceptionVector::Page as u64 {
            self.explain_page_fault(f)?;
        }
        write!(f, "\n  vector {}, error code {:#x}, rflags {:#x}", self.vector, self.error_code, self.rflags)?;
        let registers = REGISTERS.into_iter().zip(self.registers).chain([("rsp", self.rsp)]);
        for (index, (name, value)) in registers.enumerate() {
            write!(f, "{}  {name:>3} {value:016x}", if index % 4 == 0 { "\n" } else { "" })?;
        }
        f.write_str("\n  possible callers:")?;
        self.callers().into_iter().flatten().try_for_each(|caller| write!(f, " {caller:#x}"))
    }
}
