//! Numbers that differ from boot to boot.
#![expect(unsafe_code, reason = "reads the real-time clock")]

use core::sync::atomic::{AtomicU64, Ordering};

use x86_64::instructions::port::Port;
use x86_64::instructions::random::RdRand;

use crate::time;

const RTC_INDEX: u16 = 0x70;
const RTC_DATA: u16 = 0x71;
/// Second, minute, hour, day, month and year.
const RTC_DATE: [u8; 6] = [0, 2, 4, 7, 8, 9];

static STATE: AtomicU64 = AtomicU64::new(0);

/// Any one source is enough: old CPUs lack RDRAND, and an emulator's cycle count may repeat.
pub(crate) fn init() {
    let random = RdRand::new().and_then(RdRand::get_u64).unwrap_or(0);
    let date = RTC_DATE.into_iter().fold(0, |date, register| {
        // SAFETY: reading the date changes nothing, and nobody else uses these ports.
        let byte: u8 = unsafe {
            Port::new(RTC_INDEX).write(register);
            Port::new(RTC_DATA).read()
        };
        date << 8 | u64::from(byte)
    });
    STATE.store(random ^ scramble(date) ^ time::cycles(), Ordering::Relaxed);
}

/// A number that differs from call to call and from boot to boot. It is not fit for secrets.
pub fn entropy() -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    scramble(STATE.fetch_add(GOLDEN_RATIO, Ordering::Relaxed))
}

/// SplitMix64's output function, which maps no two values to one.
fn scramble(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}
