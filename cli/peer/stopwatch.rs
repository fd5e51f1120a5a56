//! libibverbs' side of `bareib bench`. Under QEMU's `-icount shift=0`, the cycle counter counts instructions.
#![expect(unsafe_code, reason = "calls a C library")]

use std::arch::asm;
use std::ptr::null_mut;

use crate::abi::*;
use crate::library::call;
use crate::link::{End, address_from, ports, rdma, usual_attributes};
use crate::requests::{CONNECTING, Transport};
use crate::verbs::{Card, object, qp_request, wait_for};

const MESSAGE: u32 = 64;
const DEPTH: u32 = 64;
const ROUNDS: usize = 256;

/// Calls `function`, and gives its result and its instructions. Assembly keeps this program's own out of the count.
///
/// # Safety
///
/// It is a C function that takes these three words and returns an `int`.
unsafe fn count(function: usize, [first, second, third]: [usize; 3]) -> (i32, u32) {
    /// The first reading and its move, the third argument's move, and the result's.
    const OWN: u32 = 4;
    let (result, counted): (usize, u32);
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "rdtsc", "mov r12d, eax", "mov rdx, r13", "call r14", "mov r13d, eax", "rdtsc", "sub eax, r12d",
            in("rdi") first, in("rsi") second, inout("r13") third => result, in("r14") function,
            out("r12") _, out("eax") counted, clobber_abi("C"),
        );
    }
    (result as i32, counted - OWN)
}

/// A queue pair that is connected to itself, with entries no larger than the write needs.
fn connect(card: &Card, inline_bytes: u32) -> End {
    let cq = card.cq(2 * DEPTH as i32);
    let mut request = QpRequest { capacities: [DEPTH, 1, 1, 1, inline_bytes], ..qp_request(RC, cq, null_mut()) };
    let qp = call!(ibv_create_qp(card.pd => Handle, &mut request => *mut QpRequest) -> Handle);
    let number = object::<QpHead>(qp).number;
    let attributes = usual_attributes(Address { port: 1, ..address_from(ports()) }, number);
    let end = End { qp, number, cq, attributes, transport: Transport::Rc };
    CONNECTING.iter().for_each(|&step| card.make_move(end, step));
    end
}

/// The instructions of one write, and of the first poll that finds its completion.
fn post_and_reap(card: &Card, end: End, request: &Request) -> u32 {
    let (mut refused, mut completion) = (null_mut::<Request>(), Completion::default());
    let post = [end.qp as usize, &raw const *request as usize, &raw mut refused as usize];
    // SAFETY: the queue pair is live, and the request and its segment outlive the call.
    let (status, posting) = unsafe { count(card.context.post_send as usize, post) };
    assert_eq!(status, 0);
    let poll = [end.cq as usize, 1, &raw mut completion as usize];
    // SAFETY: the queue is live, and there is room for one completion.
    let (_, reaping) =
        wait_for(|| Some(unsafe { count(card.context.poll_cq as usize, poll) }).filter(|done| done.0 == 1));
    assert_eq!((completion.id, completion.status), (request.id, status::SUCCESS));
    posting + reaping
}

/// Prints the median count for a write from registered memory, and for one of inline data.
pub fn post_poll() {
    let card = Card::open();
    for (name, inline, to) in [("post_poll", 0, 1024), ("post_poll_inline", flag::INLINE, 2048)] {
        let (end, from) = (connect(&card, if inline == 0 { 0 } else { MESSAGE }), card.at(0, MESSAGE));
        let write = rdma(opcode::WRITE, card.at(to, MESSAGE));
        let request = Request { id: 7, segments: &from, count: 1, flags: write.flags | inline, ..write };
        let mut counts: Vec<_> = (0..ROUNDS).map(|_| post_and_reap(&card, end, &request)).collect();
        assert_eq!(card.bytes(to, MESSAGE), card.bytes(0, MESSAGE));
        counts.sort();
        println!("  {name} {}", counts[ROUNDS / 2]);
    }
}
