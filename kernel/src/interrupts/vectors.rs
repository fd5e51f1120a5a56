//! The way from an interrupt vector to its handler.

use core::arch::global_asm;

use bareib_platform::sync::Padded;
use bareib_platform::{Interrupt, InterruptHandler, MAX_CPUS};
use pci_types::PciAddress;
use spin::mutex::SpinMutex;
use x86_64::instructions::interrupts::without_interrupts;

use super::apic;
use crate::current_cpu;

const FIRST_VECTOR: u8 = 32;
const VECTORS: usize = 64;
const STUB_SIZE: usize = 16;

/// What raises an interrupt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Timer,
    Isa(u8),
    Msix(PciAddress, u16),
    /// Another CPU, on behalf of a function.
    Relay(PciAddress),
    /// Another CPU that has woken a task.
    Wake,
}

/// One with no handler is free. It starts as zeros, so that the table takes no room in the image's file.
struct Route {
    source: Source,
    handler: Option<&'static dyn InterruptHandler>,
}

/// A route is locked while its handler runs, so a handler that has been detached is not running.
///
/// Each CPU has its own, so even an interrupt that comes after its route has gone calls no handler of another CPU.
static ROUTES: [Padded<[SpinMutex<Route>; VECTORS]>; MAX_CPUS] =
    [const { Padded([const { SpinMutex::new(Route { source: Source::Timer, handler: None }) }; _]) }; _];

// Only what a call may clobber is saved, and the target uses no vector registers. The CPU's five
// words and these nine leave the stack aligned.
global_asm!(
    ".balign {STUB_SIZE}",
    ".global bareib_interrupt_stubs, bareib_spurious_stub",
    "bareib_interrupt_stubs:",
    ".set route, 0",
    ".rept {VECTORS}",
    "    .balign {STUB_SIZE}",
    "    push %rdi",
    "    mov $route, %edi",
    "    jmp 2f",
    "    .set route, route + 1",
    ".endr",
    "2:",
    ".irp register, rax, rcx, rdx, rsi, r8, r9, r10, r11",
    r"   push %\register",
    ".endr",
    "    cld",
    "    call {dispatch}",
    ".irp register, r11, r10, r9, r8, rsi, rdx, rcx, rax, rdi",
    r"   pop %\register",
    ".endr",
    "bareib_spurious_stub:",
    "    iretq",
    VECTORS = const VECTORS,
    STUB_SIZE = const STUB_SIZE,
    dispatch = sym dispatch,
    options(att_syntax),
);

unsafe extern "C" {
    static bareib_interrupt_stubs: u8;
    static bareib_spurious_stub: u8;
}

extern "sysv64" fn dispatch(route: usize) {
    if let Some(handler) = &ROUTES[current_cpu()][route % VECTORS].lock().handler {
        // SAFETY: the gate has masked interrupts until the stub returns.
        handler.interrupt(&unsafe { Interrupt::new() });
    }
    apic::end_of_interrupt();
}

/// The entry code for `vector`, unless it is an exception.
pub(super) fn stub(vector: u8) -> Option<u64> {
    if vector == apic::SPURIOUS_VECTOR {
        return Some(&raw const bareib_spurious_stub as u64);
    }
    let route = usize::from(vector.checked_sub(FIRST_VECTOR)?);
    // Firmware may leave any vector pending. It passes for the first route, whose handler finds nothing to do.
    let route = if route < VECTORS { route } else { 0 };
    Some(&raw const bareib_interrupt_stubs as u64 + (route * STUB_SIZE) as u64)
}

/// Gives `source` a vector of `cpu` that leads to `handler`, in place of any that it had there. Tasks only.
pub(crate) fn attach(cpu: usize, source: Source, handler: &'static dyn InterruptHandler) -> Option<u8> {
    detach(cpu, |other| other == source);
    without_interrupts(|| {
        let mut routes = ROUTES[cpu].iter().map(SpinMutex::lock).zip(FIRST_VECTOR..);
        let (mut route, vector) = routes.find(|(route, _)| route.handler.is_none())?;
        *route = Route { source, handler: Some(handler) };
        Some(vector)
    })
}

/// Frees the vectors that the chosen sources have on `cpu`. Tasks only.
pub(crate) fn detach(cpu: usize, chosen: impl Fn(Source) -> bool) {
    for route in ROUTES[cpu].iter() {
        without_interrupts(|| {
            let Route { source, handler } = &mut *route.lock();
            handler.take_if(|_| chosen(*source));
        });
    }
}
