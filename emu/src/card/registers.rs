//! The control registers of BAR 0.

use bareib_hca_layout::registers::{COMMAND, COMMAND_CONTROL, CONTROL_BAR, RESET_REQUEST};
use bareib_hca_layout::{CommandControl, CommandRegister};
use bareib_verbs::layout::Layout;
use bareib_verbs::time::Instant;

use super::{Card, Core, Family, Outcome};

/// What the error buffer holds after a fatal error.
const FATAL_ERROR: [u8; 4] = 0x0bad_0001_u32.to_be_bytes();

/// The size of a register that has a bit for each EQ or pin.
pub(crate) const SET_SIZE: u64 = 8;

pub(crate) type Word = [u8; 4];

pub(super) struct Registers {
    pub command: CommandRegister,
    /// What the next read of the control word still shows, from before the last command.
    pub stale_control: Option<CommandControl>,
    /// When the firmware will get round to the command.
    pub due: Option<Instant>,
    /// Until when a command that has finished keeps its go bit.
    pub busy_until: Option<Instant>,
}

impl Registers {
    pub fn new(control: u32) -> Self {
        Self {
            command: CommandRegister::new().with_control(CommandControl(control.to_be_bytes())),
            stale_control: None,
            due: None,
            busy_until: None,
        }
    }

    /// The control word as the driver sees it.
    fn control(&self, now: Instant) -> CommandControl {
        let control = self.command.control();
        control.with_go(control.go() || self.busy_until.is_some_and(|until| now < until))
    }
}

/// A doorbell, which must come in one write.
pub(crate) fn whole<L: Layout>(bytes: &[u8]) -> Outcome<L> {
    require!(
        bytes.len() == size_of::<L>(),
        AccessWidth,
        "{} bytes of a {}, which has {}",
        bytes.len(),
        L::NAME,
        size_of::<L>()
    );
    let mut doorbell = L::default();
    doorbell.as_mut().copy_from_slice(bytes);
    Ok(doorbell)
}

impl<F: Family> Core<F> {
    /// Reads a doorbell in a UAR page. `about` is its kind in the trace, and its queue if it does not name that.
    pub fn doorbell<L: Layout>(&mut self, page: u32, about: impl std::fmt::Display, bytes: &[u8]) -> Outcome<L> {
        whole(bytes).inspect(|doorbell| self.bus.trace(|trace| trace.doorbell_in(page, about, doorbell)))
    }
}

impl<F: Family> Card<F> {
    pub fn read_bar(&mut self, bar: u8, offset: u64, bytes: &mut [u8]) {
        self.core.bus.note(|usage| self.note_access(usage, "read of", bar, offset, bytes.len()));
        bytes.fill(0xff);
        self.core.bus.activity.register_reads += u64::from(bar != CONTROL_BAR || self.error_word(offset).is_none());
        self.core.bus.flush();
        if self.core.bus.config.decodes_memory() {
            let outcome = if bar != CONTROL_BAR {
                F::read_other_bar(self, bar, offset, bytes)
            } else {
                self.check_access(offset, bytes.len()).and_then(|()| {
                    let mut words = (offset..).step_by(size_of::<Word>()).zip(bytes.as_chunks_mut().0);
                    words.try_for_each(|(offset, word)| F::read_word(self, offset).map(|value| *word = value))
                })
            };
            self.note(outcome, format_args!("read of BAR {bar} at {offset:#x}"));
        }
    }

    pub fn write_bar(&mut self, bar: u8, offset: u64, bytes: &[u8]) {
        self.core.bus.note(|usage| self.note_write(usage, bar, offset, bytes));
        let outcome = if !self.core.bus.config.decodes_memory() {
            Err(broken!(Register, "memory decoding is off"))
        } else if bar != CONTROL_BAR {
            F::write_other_bar(self, bar, offset, bytes)
        } else {
            self.check_access(offset, bytes.len()).and_then(|()| {
                let mut words = (offset..).step_by(size_of::<Word>()).zip(bytes.as_chunks().0);
                words.try_for_each(|(offset, &word)| F::write_word(self, offset, word))
            })
        };
        self.note(outcome, format_args!("write to BAR {bar} at {offset:#x}"));
    }

    pub(super) fn note(&mut self, outcome: Outcome, access: std::fmt::Arguments<'_>) {
        if let Err(refusal) = outcome {
            refusal.record(&mut self.core.bus, access);
        }
    }

    fn check_access(&mut self, offset: u64, width: usize) -> Outcome {
        require!(offset <= u32::MAX.into(), Register, "nothing there can be accessed in this way");
        let wide = width == size_of::<u64>() && self.core.bus.msix.read(offset).is_some();
        require!(width == size_of::<Word>() || wide, AccessWidth, "{width} bytes at once, where a register has 4");
        require!(
            offset.is_multiple_of(width as u64),
            Alignment,
            "{width} bytes at an address that is no multiple of that"
        );
        Ok(())
    }

    /// How far an offset in BAR 0 lies past a register that the firmware reports, perhaps with higher bits set.
    pub fn past(&self, register: u64, offset: u64) -> u64 {
        offset.wrapping_sub(register % self.core.profile.pci.bars[0].size)
    }

    /// Which word of the error buffer lies at an offset in BAR 0, if any does.
    fn error_word(&self, offset: u64) -> Option<u64> {
        let firmware = &self.core.profile.firmware;
        let word = self.past(firmware.error_buffer_offset(), offset) / size_of::<Word>() as u64;
        (word < firmware.error_buffer_words().into()).then_some(word)
    }

    /// Takes a write to the reset register.
    pub fn reset_on_request(&mut self, word: Word) -> Outcome {
        require!(word == RESET_REQUEST, Register, "{word:02x?} does not ask for a reset");
        self.core.bus.trace(|trace| trace.reset("driver"));
        self.power_on();
        self.core.bus.activity.reset_at = Some(self.core.now);
        Ok(())
    }

    /// Reads a register that both families have.
    pub fn read_common(&mut self, offset: u64) -> Outcome<Word> {
        let error_word = self.error_word(offset);
        let registers = &mut self.registers;
        Ok(match offset as usize {
            COMMAND_CONTROL => registers.stale_control.take().unwrap_or(registers.control(self.core.now)).0,
            at @ COMMAND..COMMAND_CONTROL => registers.command.0.as_chunks().0[(at - COMMAND) / size_of::<Word>()],
            _ if error_word == Some(0) && self.firmware.dead => FATAL_ERROR,
            _ if error_word.is_some() => [0; 4],
            _ => self
                .core
                .bus
                .msix
                .read(offset)
                .ok_or_else(|| broken!(Register, "no register can be read there"))?
                .to_le_bytes(),
        })
    }

    /// Writes a register that both families have.
    pub fn write_common(&mut self, offset: u64, word: Word) -> Outcome {
        match offset as usize {
            at @ COMMAND..=COMMAND_CONTROL => {
                require!(
                    !self.registers.control(self.core.now).go(),
                    CommandOrder,
                    "the last command has not finished"
                );
                match at {
                    COMMAND_CONTROL => self.post(CommandControl(word))?,
                    _ => self.registers.command.0.as_chunks_mut().0[(at - COMMAND) / size_of::<Word>()] = word,
                }
            }
            _ => {
                let entry = self
                    .core
                    .bus
                    .msix
                    .word(offset)
                    .ok_or_else(|| broken!(Register, "no register can be written there"))?;
                *entry = u32::from_le_bytes(word);
                self.core.bus.deliver_pending();
            }
        }
        Ok(())
    }
}
