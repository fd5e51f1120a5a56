//! A card's side of the PCI bus: configuration space, interrupts and DMA.

mod config;
mod memory;
mod msix;
mod posted;
pub mod registers;

use std::collections::VecDeque;

use bareib_verbs::DmaAddr;
use bareib_verbs::layout::Layout;
use bareib_verbs::time::Instant;
pub(crate) use config::{Bar, Capability, Identity};

use self::config::ConfigSpace;
use self::memory::CardMemory;
use self::msix::MsixTable;
use self::posted::Posted;
use crate::timing::Pace;
use crate::trace::Trace;
use crate::usage::{Recorder, Usage, UseKind};
use crate::{Activity, CardConfig, DmaFault, Host, MsixMessage, Rule, Timing};

/// Two words of configuration space that reach into the chip.
const GATEWAY: std::ops::Range<u16> = 0x58..0x60;

/// One PCI function. It also collects the card's violations, since every part of a card has it at hand.
pub(crate) struct Bus {
    host: Box<dyn Host>,
    identity: &'static Identity,
    memory: CardMemory,
    pub card: CardConfig,
    pub config: ConfigSpace,
    pub msix: MsixTable,
    pub violations: Vec<(Rule, String)>,
    pub recorder: Option<Recorder>,
    pub trace: Option<Trace>,
    /// Whether the card wants its pin asserted, and whether the machine has been told that it is.
    pin: (bool, bool),
    pub pace: Pace,
    pub activity: Activity,
    /// When it is back on the bus, from its dropping off until its driver resets it or lets it reach memory.
    pub returns: Option<Instant>,
    /// What is on its way to the machine, and when it arrives.
    posted: VecDeque<(Instant, Posted)>,
}

impl Bus {
    pub fn new(identity: &'static Identity, card: CardConfig, host: Box<dyn Host>) -> Self {
        let (config, msix) = (ConfigSpace::new(identity, &card), MsixTable::new(identity));
        Self {
            host,
            identity,
            memory: CardMemory::default(),
            card,
            config,
            msix,
            violations: Vec::new(),
            recorder: None,
            trace: None,
            pin: (false, false),
            pace: Pace::new(Timing::default(), 0),
            activity: Activity::default(),
            returns: None,
            posted: VecDeque::new(),
        }
    }

    /// The function as a reset leaves it. It takes over the machine, the timing and the violations not yet reported.
    pub fn after_reset(&mut self) -> Self {
        self.flush();
        self.set_pin(false);
        let host = std::mem::replace(&mut self.host, Box::new(Detached));
        let (violations, pace) = (std::mem::take(&mut self.violations), self.pace.clone());
        Self {
            violations,
            pace,
            activity: self.activity,
            recorder: self.recorder.take(),
            trace: self.trace.take(),
            ..Self::new(self.identity, self.card, host)
        }
    }

    /// Lets `note` add to what the driver has used, if anyone records that.
    #[inline]
    pub fn note(&self, note: impl FnOnce(&mut Usage)) {
        if let Some(recorder) = &self.recorder {
            recorder.with(self.card.kind, note);
        }
    }

    /// Lets `tell` add to the trace, if there is one.
    #[inline]
    pub fn trace(&mut self, tell: impl FnOnce(&mut Trace)) {
        if let Some(trace) = &mut self.trace {
            tell(trace);
        }
    }

    pub fn violation(&mut self, rule: Rule, detail: impl Into<String>) {
        // A driver cannot know at once that its card has lost everything.
        if self.returns.is_none() {
            self.violations.push((rule, detail.into()));
        }
    }

    pub fn is_present(&self, now: Instant) -> bool {
        self.returns.is_none_or(|returns| now >= returns)
    }

    pub fn write_config(&mut self, offset: u16, width: usize, value: u32) {
        self.note(|usage| usage.add(UseKind::Register, format_args!("write to configuration word {:#x}", offset & !3)));
        if offset < GATEWAY.end && usize::from(GATEWAY.start.saturating_sub(offset)) < width {
            self.violation(Rule::Register, format!("configuration space at {offset:#x} is no setting to be restored"));
        }
        self.config.write(offset, width, value);
        self.returns.take_if(|_| self.config.is_bus_master());
        self.deliver_pending();
    }

    /// Raises a vector, or leaves it pending while it is masked.
    fn interrupt(&mut self, vector: u16) {
        if self.config.msix_enabled() {
            self.note(|usage| usage.interrupt(vector));
            self.msix.raise(vector);
            self.deliver_pending();
        }
    }

    pub fn set_pin(&mut self, wanted: bool) {
        self.pin.0 = wanted;
        self.deliver_pending();
    }

    pub fn deliver_pending(&mut self) {
        let level = self.pin.0 && self.config.uses_pin();
        if std::mem::replace(&mut self.pin.1, level) != level {
            self.note(|usage| usage.add(UseKind::Register, "interrupt by the pin"));
            self.host.set_pin(level);
        }
        let unmasked = self.card.external_msix;
        if self.config.msix_enabled() && self.config.is_bus_master() && (unmasked || !self.config.msix_masked()) {
            self.msix.deliver(unmasked, |message| self.host.interrupt(message));
        }
    }

    pub fn read(&mut self, address: DmaAddr, bytes: &mut [u8]) -> Result<(), DmaFault> {
        if self.identity.memory.contains(&address.0) {
            self.memory.read(address.0, bytes);
            return Ok(());
        }
        self.dma("read", address, bytes.len(), |host| host.read(address, bytes))
    }

    pub fn write(&mut self, address: DmaAddr, bytes: &[u8]) -> Result<(), DmaFault> {
        if self.identity.memory.contains(&address.0) {
            self.memory.write(address.0, bytes);
            return Ok(());
        }
        self.dma("write", address, bytes.len(), |host| host.write(address, bytes))
    }

    /// Reads the machine's memory for a recording. The driver cannot be at fault in that.
    pub fn peek(&mut self, address: DmaAddr, bytes: &mut [u8]) -> Result<(), DmaFault> {
        self.host.read(address, bytes)
    }

    pub fn load<L: Layout>(&mut self, address: DmaAddr) -> Result<L, DmaFault> {
        let mut value = L::default();
        self.read(address, value.as_mut()).map(|()| value)
    }

    fn dma(
        &mut self,
        verb: &str,
        address: DmaAddr,
        length: usize,
        access: impl FnOnce(&mut dyn Host) -> Result<(), DmaFault>,
    ) -> Result<(), DmaFault> {
        let cause = if !self.config.is_bus_master() {
            "bus mastering is off"
        } else if access(&mut *self.host).is_err() {
            "the card has no memory there"
        } else {
            self.activity.transfers += 1;
            return Ok(());
        };
        self.violation(Rule::Dma, format!("cannot {verb} {length} bytes at {address}: {cause}"));
        Err(DmaFault)
    }
}

/// The machine of a function that has been replaced.
struct Detached;

impl Host for Detached {
    fn read(&mut self, _: DmaAddr, _: &mut [u8]) -> Result<(), DmaFault> {
        Err(DmaFault)
    }

    fn write(&mut self, _: DmaAddr, _: &[u8]) -> Result<(), DmaFault> {
        Err(DmaFault)
    }

    fn interrupt(&mut self, _: MsixMessage) {}
}
