//! Registers and doorbells. One that has no name here is recorded by its offset.

use bareib_hca_layout::CommandRegister;
use bareib_hca_layout::registers::{
    COMMAND, CONTROL_BAR, CQ_DOORBELL, CqDoorbell, DOORBELL_BAR, OWNER, RESET, RESET_LOCK, UAR_PAGE_SIZE,
};
use bareib_mlx4_layout::registers as connectx;
use bareib_mthca_layout::registers as infinihost;
use bareib_verbs::layout::Layout;

use crate::CardKind;
use crate::card::{Card, Family, SET_SIZE, whole};
use crate::fields::given;
use crate::usage::{Usage, UseKind, outline};

const WORD: u64 = 4;

impl Usage {
    /// Records the fields of a doorbell, or of its record in memory.
    pub(crate) fn doorbell<L: Layout>(&mut self, doorbell: &L) {
        if self.is_new(outline(doorbell)) {
            self.add_fields(UseKind::Register, format_args!("{}.", L::NAME), &given(doorbell));
        }
    }

    /// Records an MSI-X interrupt. How many vectors a driver has depends on its machine, so only the first is told apart.
    pub(crate) fn interrupt(&mut self, vector: u16) {
        self.add(
            UseKind::Register,
            if vector == 0 { "interrupt by MSI-X vector 0" } else { "interrupt by another vector" },
        );
    }

    fn rung<L: Layout>(&mut self, bytes: &[u8]) {
        if self.is_new((L::NAME, bytes.len())) {
            self.add(UseKind::Register, format_args!("write to a {}, {} bytes", L::NAME, bytes.len()));
        }
        self.doorbell(&whole::<L>(bytes).unwrap_or_default());
    }
}

impl<F: Family> Card<F> {
    /// The name of a register of BAR 0, and how far into it an offset lies, if its words differ in meaning.
    fn register_name(&self, offset: u64) -> Option<(&'static str, u64)> {
        let (firmware, eqs) = (&self.core.profile.firmware, 1 << self.core.profile.device.log_eqs());
        let (tavor_mode, mem_free) = (!self.core.profile.pci.memory.is_empty(), firmware.eq_arm_offset() != 0);
        let clear = if tavor_mode { infinihost::CLEAR_INTERRUPT as u64 } else { firmware.clear_interrupt_offset() };
        let consumers = eqs * infinihost::EQ_CONSUMER_STRIDE as u64;
        let errors = u64::from(firmware.error_buffer_words()) * WORD;
        // Whether the card has it; its name, start and size; the size of the parts that are alike.
        let registers = [
            (true, "the command register", COMMAND as u64, CommandRegister::SIZE as u64, u64::MAX),
            (true, "the reset register", RESET as u64, WORD, WORD),
            (true, "the owner word", OWNER as u64, WORD, WORD),
            (true, "the reset lock", RESET_LOCK as u64, WORD, WORD),
            (true, "the error buffer", firmware.error_buffer_offset(), errors, u64::MAX),
            (true, "the register that releases the pin", clear, SET_SIZE, SET_SIZE),
            (tavor_mode, "the event causes", infinihost::EVENT_CAUSE as u64, SET_SIZE, SET_SIZE),
            (
                tavor_mode,
                "the register that clears event causes",
                infinihost::CLEAR_EVENT_CAUSE as u64,
                SET_SIZE,
                SET_SIZE,
            ),
            (mem_free, "the register that arms EQs", firmware.eq_arm_offset(), SET_SIZE, SET_SIZE),
            (mem_free, "an EQ's consumer index", firmware.eq_consumer_offset(), consumers, SET_SIZE),
        ];
        registers.into_iter().find_map(|(present, name, start, size, part)| {
            let within = self.past(start, offset);
            (present && within < size).then(|| (name, within % part))
        })
    }

    pub(crate) fn note_access(&self, usage: &mut Usage, access: &str, bar: u8, offset: u64, width: usize) {
        if !usage.is_new((access, bar, offset, width)) {
            return;
        }
        let place = match (bar, self.register_name(offset)) {
            // The system owns this table, and with vfio-user the card never sees it.
            (CONTROL_BAR, _) if self.core.bus.msix.holds(offset) => return,
            (CONTROL_BAR, Some((name, 0))) => name.into(),
            (CONTROL_BAR, Some((name, within))) => format!("{name} at {within:#x}"),
            (DOORBELL_BAR, _) if offset / UAR_PAGE_SIZE as u64 >= self.core.uar_pages().into() => "BlueFlame".into(),
            (DOORBELL_BAR, _) => format!("a UAR page at {:#x}", offset as usize % UAR_PAGE_SIZE),
            (infinihost::MEMORY_BAR, _) => "the card's memory".into(),
            _ => format!("BAR {bar} at {offset:#x}"),
        };
        usage.add(UseKind::Register, format_args!("{access} {place}, {width} bytes"));
    }

    pub(crate) fn note_write(&self, usage: &mut Usage, bar: u8, offset: u64, bytes: &[u8]) {
        let in_page = bar == DOORBELL_BAR && offset / (UAR_PAGE_SIZE as u64) < self.core.uar_pages().into();
        let is_connectx = !CardKind::MTHCA.contains(&self.core.bus.card.kind);
        let tavor_mode = !self.core.profile.pci.memory.is_empty();
        match in_page.then_some(offset as usize % UAR_PAGE_SIZE) {
            Some(infinihost::SEND_DOORBELL) if tavor_mode => usage.rung::<infinihost::TavorSendDoorbell>(bytes),
            Some(infinihost::RECEIVE_DOORBELL) if tavor_mode => usage.rung::<infinihost::TavorReceiveDoorbell>(bytes),
            Some(infinihost::EQ_DOORBELL) if tavor_mode => usage.rung::<infinihost::TavorEqDoorbell>(bytes),
            Some(CQ_DOORBELL) if tavor_mode => usage.rung::<infinihost::TavorCqDoorbell>(bytes),
            Some(CQ_DOORBELL) => usage.rung::<CqDoorbell>(bytes),
            Some(connectx::SEND_DOORBELL) if is_connectx => usage.rung::<connectx::SendDoorbell>(bytes),
            Some(connectx::EQ_DOORBELLS..) if is_connectx => usage.rung::<connectx::EqDoorbell>(bytes),
            Some(infinihost::SEND_DOORBELL) if !is_connectx => usage.rung::<infinihost::SendDoorbell>(bytes),
            _ => self.note_access(usage, "write to", bar, offset, bytes.len()),
        }
    }
}
