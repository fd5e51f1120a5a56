//! Faults that the kernel must catch and report.
#![expect(unsafe_code, reason = "commits faults, each of which stops the machine")]

use core::arch::{asm, naked_asm};
use core::future::{Pending, pending};
use core::hint::black_box;
use core::pin::{Pin, pin};
use core::{array, fmt};

use bareib_guest_tests::in_timer_interrupt;
use bareib_kernel::{MAX_TASKS, Mask, Task, pci, println, set_last_words, with_tasks};
use bareib_verbs::Wait;
use bareib_verbs::sync::Lock;

const RETURN: u8 = 0xc3;
static CONSTANT: u8 = RETURN;

fn read(address: usize) {
    // SAFETY: reading has no effect but the fault.
    unsafe { asm!("mov {}, [{}]", out(reg_byte) _, in(reg) address) };
}

fn rewrite(address: *const u8) {
    // SAFETY: even if it is let through, it changes nothing.
    unsafe { asm!("or byte ptr [{}], 0", in(reg) address) };
}

fn execute(instruction: &u8) {
    // SAFETY: even if it is let through, it only returns.
    unsafe { asm!("call {}", in(reg) instruction) };
}

/// Each frame is larger than a guard page, so only a probed stack cannot step over it.
fn recurse() {
    let frame = [0u8; 20_000];
    if black_box(&frame)[0] == 0 {
        recurse();
    }
    black_box(&frame);
}

struct Unprintable;

impl fmt::Display for Unprintable {
    fn fmt(&self, _: &mut fmt::Formatter) -> fmt::Result {
        panic!("no way to show this")
    }
}

pub async fn panics(_: Wait) {
    panic!("as it was told to");
}

pub async fn panics_in_its_last_words(_: Wait) {
    set_last_words(|_| {
        println!("last words");
        read(0);
    });
    panic!("as it was told to");
}

pub async fn panics_while_printing(_: Wait) {
    println!("{Unprintable}");
}

pub async fn panics_while_reporting(_: Wait) {
    panic!("{Unprintable}");
}

pub async fn overflows_the_task_stack(_: Wait) {
    recurse();
}

pub async fn overflows_the_interrupt_stack(wait: Wait) {
    in_timer_interrupt(wait, recurse).await;
}

pub async fn reads_null(_: Wait) {
    read(0);
}

pub async fn reads_a_malformed_address(_: Wait) {
    read(1 << 63);
}

pub async fn writes_code(_: Wait) {
    rewrite(recurse as *const u8);
}

pub async fn writes_a_constant(_: Wait) {
    rewrite(&CONSTANT);
}

pub async fn executes_the_stack(_: Wait) {
    let instruction = black_box(RETURN);
    execute(&instruction);
}

pub async fn executes_a_constant(_: Wait) {
    execute(&CONSTANT);
}

pub async fn runs_an_invalid_opcode(_: Wait) {
    const CALL_SIZE: usize = 5;
    #[unsafe(naked)]
    extern "C" fn invalid() -> ! {
        naked_asm!("ud2")
    }
    #[unsafe(naked)]
    extern "C" fn caller() -> ! {
        naked_asm!("call {}", sym invalid)
    }

    println!("place {:#x}\ncaller {:#x}", invalid as *const () as usize, caller as *const () as usize + CALL_SIZE);
    // SAFETY: it never returns.
    unsafe { asm!("jmp {}", sym caller, in("rax") 0xaa_u64, in("r15") 0x15_u64, options(noreturn)) }
}

pub async fn awaits_under_a_lock(_: Wait) {
    let lock = Lock::<Mask, ()>::new(());
    let _held = lock.lock();
    pending().await
}

pub async fn drops_a_function_in_a_handler(wait: Wait) {
    static CLAIMED: Lock<Mask, Option<pci::Function>> = Lock::new(None);
    let function = pci::devices(wait).next().unwrap().claim().unwrap();
    *CLAIMED.lock() = Some(function);
    in_timer_interrupt(wait, || *CLAIMED.lock() = None).await;
}

pub async fn starts_too_many_tasks(_: Wait) {
    let mut futures: [_; MAX_TASKS] = array::from_fn(|_| pending());
    with_tasks(futures.each_mut().map(|future| Pin::<&mut Pending<()>>::new(future) as Task), pin!(async {})).await;
}
