//! Measures the cycle counter and the APIC's timer against a counter whose rate is known.
//!
//! A hypervisor or the firmware may take the CPU away at any moment. So each end of the span is the
//! quickest of several readings, and a span so long that a counter may have wrapped is measured again.

use core::hint::spin_loop;
use core::ops::Range;

use volatile::VolatilePtr;
use x86_64::instructions::port::Port;

use super::cycles;
use crate::interrupts::apic;
use crate::memory::{self, Access, PAGE};
use crate::start::StartError;
use crate::{acpi, argument};

const SPANS_PER_SECOND: u64 = 250;
/// A second or two, where the ACPI timer wraps after 4.7.
const LONGEST_SPAN_CYCLES: u64 = 1 << 31;
const READINGS: usize = 16;
const ATTEMPTS: usize = 50;
/// A counter that has not covered the span after so many looks stands still. Cycles would count pauses too.
const PATIENCE: u32 = 1 << 21;

const ACPI_TIMER_HERTZ: u64 = 3_579_545;
/// The ACPI timer has at least these bits.
const ACPI_TIMER_MASK: u32 = 0xff_ffff;

const HPET_FEMTOSECONDS: u64 = 0x04;
const HPET_CONFIGURATION: u64 = 0x10;
const HPET_COUNTER: u64 = 0xf0;
const HPET_RUN: u32 = 1;
const FEMTOSECONDS_PER_SECOND: u64 = 1_000_000_000_000_000;

const PIT_HERTZ: u64 = 1_193_182;
const PIT_COUNTER_0: u16 = 0x40;
const PIT_COMMAND: u16 = 0x43;
const PIT_COUNT_DOWN_ONCE: u8 = 0x30;
const PIT_LATCH_STATUS_AND_COUNT: u8 = 0xc2;
const PIT_RAN_OUT: u8 = 1 << 7;

/// One stretch of time by three counters.
pub(super) struct Span {
    pub(super) nanos: u64,
    pub(super) cycles: u64,
    pub(super) apic_ticks: u64,
}

/// A running counter of known rate.
#[derive(Clone, Copy)]
enum Reference {
    AcpiTimer { port: u16, start: u32 },
    Hpet { counter: VolatilePtr<'static, u32>, start: u32, hertz: u64 },
    Pit,
}

/// The three counters at nearly one moment.
struct Reading {
    ticks: u64,
    cycles: u64,
    apic_count: u32,
    cycles_taken: u64,
}

impl Reference {
    fn start_acpi_timer() -> Option<Self> {
        let port = acpi::timer_port()?;
        // SAFETY: ACPI says that the timer is there, and reading it changes nothing.
        Some(Self::AcpiTimer { port, start: unsafe { Port::new(port).read() } })
    }

    fn start_hpet() -> Option<Self> {
        let base = acpi::hpet()?;
        memory::map(base..base.checked_add(PAGE)?, Access::Device).ok()?;
        // SAFETY: ACPI says that the timer is there, and it is mapped. Its interrupts are masked.
        let [period, configuration, counter] = [HPET_FEMTOSECONDS, HPET_CONFIGURATION, HPET_COUNTER]
            .map(|offset| unsafe { memory::register(base + offset) });
        let hertz = FEMTOSECONDS_PER_SECOND.checked_div(period.read().into())?;
        configuration.update(|bits| bits | HPET_RUN);
        Some(Self::Hpet { counter, start: counter.read(), hertz })
    }

    fn start_pit() -> Option<Self> {
        // SAFETY: nobody else uses the PIT, and its interrupt is masked.
        unsafe {
            Port::new(PIT_COMMAND).write(PIT_COUNT_DOWN_ONCE);
            u16::MAX.to_le_bytes().into_iter().for_each(|byte| Port::new(PIT_COUNTER_0).write(byte));
        }
        Some(Self::Pit)
    }

    fn hertz(self) -> u64 {
        match self {
            Self::AcpiTimer { .. } => ACPI_TIMER_HERTZ,
            Self::Hpet { hertz, .. } => hertz,
            Self::Pit => PIT_HERTZ,
        }
    }

    /// The ticks since the start, unless the counter has run out.
    fn ticks(self) -> Option<u64> {
        match self {
            Self::AcpiTimer { port, start } => {
                // SAFETY: as when it was started.
                let now: u32 = unsafe { Port::new(port).read() };
                Some((now.wrapping_sub(start) & ACPI_TIMER_MASK).into())
            }
            Self::Hpet { counter, start, .. } => Some(counter.read().wrapping_sub(start).into()),
            Self::Pit => {
                // SAFETY: as when it was started.
                let [status, low, high] = unsafe {
                    Port::new(PIT_COMMAND).write(PIT_LATCH_STATUS_AND_COUNT);
                    [(); 3].map(|()| Port::<u8>::new(PIT_COUNTER_0).read())
                };
                (status & PIT_RAN_OUT == 0).then(|| (u16::MAX - u16::from_le_bytes([low, high])).into())
            }
        }
    }

    fn quickest_reading(self) -> Option<Reading> {
        let read = |_| {
            let before = cycles();
            let (ticks, apic_count) = (self.ticks()?, apic::timer_count());
            Some(Reading { ticks, apic_count, cycles: before, cycles_taken: cycles() - before })
        };
        (0..READINGS).filter_map(read).min_by_key(|reading| reading.cycles_taken)
    }

    fn span(self, looks: &mut Range<u32>) -> Option<Span> {
        apic::start_timer(u32::MAX);
        let first = self.quickest_reading()?;
        let enough = first.ticks + self.hertz() / SPANS_PER_SECOND;
        while self.ticks()? < enough && looks.next().is_some() {
            spin_loop();
        }
        let last = self.quickest_reading().filter(|last| last.ticks >= enough)?;
        let nanos = (last.ticks - first.ticks) * 1_000_000_000 / self.hertz();
        let (cycles, apic_ticks) =
            (last.cycles - first.cycles, first.apic_count.saturating_sub(last.apic_count).into());
        (cycles <= LONGEST_SPAN_CYCLES && nanos <= u32::MAX.into()).then_some(Span { nanos, cycles, apic_ticks })
    }
}

/// Measures by the first of the timers that counts, or by the one that the command line names.
/// Recent machines switch off the PIT, and some the ACPI timer too.
pub(super) fn measure() -> Result<Span, StartError> {
    let starts: &[fn() -> Option<Reference>] = match argument("timer") {
        None => &[Reference::start_acpi_timer, Reference::start_hpet, Reference::start_pit],
        Some("acpi") => &[Reference::start_acpi_timer],
        Some("hpet") => &[Reference::start_hpet],
        Some("pit") => &[Reference::start_pit],
        Some(_) => return Err(StartError::UnknownTimer),
    };
    let span = starts.iter().find_map(|start| {
        let mut looks = 0..PATIENCE;
        (0..ATTEMPTS).find_map(|_| start()?.span(&mut looks))
    });
    span.ok_or(StartError::NoReferenceTimer)
}
