//! Counts the instructions of single calls. Under QEMU's `-icount shift=0`, the cycle counter counts those.

use core::hint::black_box;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use bareib_boot::{Card, Error};
use bareib_kernel::{Mask, println};
use bareib_verbs::sync::Lock;
use bareib_verbs::{
    Access, Address, Arm, Cq, CqConfig, CqHandler, CqRef, Inline, Interrupt, Mtu, Pd, Psn, Qp, QpAttributes, QpConfig,
    QpKind, QpRef, QpSizes, QpState, Region, Remote, SendRequest, Wait,
};

use crate::PORT;

const MESSAGE: [u8; 64] = [0x5a; _];
const DEPTH: u32 = 64;
const ROUNDS: usize = 256;

#[inline(always)]
#[expect(unsafe_code, reason = "reads the cycle counter")]
fn counter() -> u32 {
    // SAFETY: every x86_64 CPU has the counter.
    unsafe { core::arch::x86_64::_rdtsc() as u32 }
}

/// Hides where a reference leads, as `black_box` does, but in no instruction.
#[inline(always)]
#[expect(unsafe_code, reason = "an empty piece of assembly")]
fn opaque<T>(value: &T) -> &T {
    let mut pointer = core::ptr::from_ref(value);
    // SAFETY: the pointer comes back as it went in.
    unsafe {
        core::arch::asm!("/* {} */", inout(reg) pointer, options(nostack, preserves_flags));
        &*pointer
    }
}

/// What `work` gives, and the instructions from before it to after it.
#[inline(always)]
fn count<T>(work: impl FnOnce() -> T) -> (T, u32) {
    let start = counter();
    let outcome = work();
    (outcome, counter().wrapping_sub(start))
}

/// The median leaves out the few rounds that a timer interrupts.
fn report(name: &str, mut round: impl FnMut() -> Result<u32, Error>) -> Result<(), Error> {
    let mut counts = [0; ROUNDS];
    counts.iter_mut().try_for_each(|count| round().map(|counted| *count = counted))?;
    counts.sort_unstable();
    println!("  {name} {}", counts[ROUNDS / 2]);
    Ok(())
}

/// A queue pair that is connected to itself, and a region whose first half it writes to its second.
struct Loop<'a> {
    qp: Qp<'a, Card>,
    region: Region<'a, Card>,
}

impl<'a> Loop<'a> {
    async fn new(wait: Wait, pd: &'a Pd<Card>, cq: &'a Cq<Card>, inline_bytes: u32) -> Result<Self, Error> {
        let region = pd.create_region(wait, 2 * MESSAGE.len(), Access::LOCAL_WRITE | Access::REMOTE_WRITE).await?;
        region.write(0, &MESSAGE)?;
        let qp = pd.create_qp(wait, QpConfig::new(QpKind::Rc, QpSizes { inline_bytes, ..QpSizes::new(DEPTH, 0) }, cq));
        let qp = qp.await?;
        let moves = [
            QpAttributes {
                port: Some(PORT),
                pkey_index: Some(0),
                access: Some(Access::REMOTE_WRITE),
                ..QpAttributes::to(QpState::Init)
            },
            QpAttributes {
                address: Some(Address::new(PORT, pd.device().port(PORT)?.lid)),
                mtu: Some(Mtu::BYTES_1024),
                remote_qpn: Some(qp.number()?),
                receive_psn: Some(Psn(0)),
                responder_resources: Some(1),
                min_rnr_timer: Some(1),
                ..QpAttributes::to(QpState::Rtr)
            },
            QpAttributes {
                send_psn: Some(Psn(0)),
                initiator_depth: Some(1),
                ack_timeout: Some(14),
                retry_count: Some(7),
                rnr_retry_count: Some(7),
                ..QpAttributes::to(QpState::Rts)
            },
        ];
        for attributes in &moves {
            qp.modify(wait, attributes).await?;
        }
        Ok(Self { qp, region })
    }

    fn destination(&self) -> Remote {
        self.region.remote().plus(MESSAGE.len() as u64)
    }

    fn check(&self) -> Result<(), Error> {
        let mut found = [0; MESSAGE.len()];
        self.region.read(MESSAGE.len(), &mut found)?;
        if found == MESSAGE { Ok(()) } else { Err("the write did not arrive".into()) }
    }
}

/// The instructions of one write, and of the first poll that finds its completion.
///
/// `request` is called and the queues are named within the count, so the compiler can prepare nothing before it.
#[inline(never)]
fn post_and_reap<'a>(
    qp: &QpRef<Card>,
    cq: &CqRef<Card>,
    request: impl FnOnce() -> SendRequest<'a>,
) -> Result<u32, Error> {
    let (id, ((), counting)) = (black_box(7), count(|| ()));
    let (is_posted, posting) = count(
        #[inline(always)]
        || opaque(qp).post_one_send(request().id(id)).is_ok(),
    );
    loop {
        match reap(cq, id) {
            (Some(true), reaping) => return Ok(posting + reaping - 2 * counting),
            (None, _) if is_posted => {}
            _ => return Err("a write failed".into()),
        }
    }
}

/// Whether request `id` succeeded, if there is a completion, and the instructions that it took to learn that.
#[inline(never)]
fn reap(cq: &CqRef<Card>, id: u64) -> (Option<bool>, u32) {
    count(
        #[inline(always)]
        || opaque(cq).poll().map(|completion| completion.id == id && completion.result.is_ok()),
    )
}

pub async fn post_poll(wait: Wait, pd: &Pd<Card>) -> Result<(), Error> {
    let cq = pd.device().create_cq(wait, CqConfig::new(2 * DEPTH)).await?;
    let (plain, inline) = (Loop::new(wait, pd, &cq, 0).await?, Loop::new(wait, pd, &cq, MESSAGE.len() as u32).await?);
    let write = (plain.region.span(..MESSAGE.len())?, plain.destination());
    report("post_poll", || {
        post_and_reap(&plain.qp, &cq, || {
            let (from, to) = opaque(&write);
            SendRequest::write(from, *to)
        })
    })?;
    let write = (&MESSAGE[..], inline.destination());
    report("post_poll_inline", || {
        post_and_reap(&inline.qp, &cq, || {
            let (from, to) = opaque(&write);
            SendRequest::write(Inline(from), *to)
        })
    })?;
    plain.check().and(inline.check())
}

struct Stopwatch {
    /// The counter when the program last ran.
    start: AtomicU32,
    /// The instructions from then until the handler, once that has run.
    elapsed: AtomicU32,
}

impl CqHandler<Card> for Stopwatch {
    fn completion(&self, _: &Interrupt, _: CqRef<Card>) {
        self.elapsed.store(counter().wrapping_sub(self.start.load(Relaxed)), Relaxed);
    }
}

/// The count includes the few instructions of the loop that is interrupted.
pub async fn dispatch(wait: Wait, pd: &Pd<Card>) -> Result<(), Error> {
    static STOPWATCH: Stopwatch = Stopwatch { start: AtomicU32::new(0), elapsed: AtomicU32::new(0) };
    let cq = pd.device().create_cq(wait, CqConfig::with_handler(DEPTH, &STOPWATCH)).await?;
    let own = Loop::new(wait, pd, &cq, 0).await?;
    let (from, to, mask) = (own.region.span(..MESSAGE.len())?, own.destination(), Lock::<Mask, ()>::new(()));
    report("dispatch", || {
        let masked = mask.lock();
        STOPWATCH.elapsed.store(0, Relaxed);
        cq.arm(Arm::Next)?;
        own.qp.post_send([SendRequest::write(&from, to)])?;
        STOPWATCH.start.store(counter(), Relaxed);
        drop(masked);
        while STOPWATCH.elapsed.load(Relaxed) == 0 {
            STOPWATCH.start.store(counter(), Relaxed);
        }
        reap(&cq, 0).0.filter(|succeeded| *succeeded).ok_or("a write failed")?;
        Ok(STOPWATCH.elapsed.load(Relaxed))
    })?;
    own.check()
}
