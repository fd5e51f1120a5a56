//! The event queue's context and doorbells.

use bareib_hca::{Card, EventDoorbell, OWN_PD, Object};
use bareib_mthca_layout::registers::{self, EqCommand, TavorEqDoorbell};
use bareib_mthca_layout::{EqContext, EqState, FIRST_VECTOR, FirmwareInfo};
use bareib_verbs::platform::{Platform, Registers};
use bareib_verbs::{Access, Error, Wait};

use crate::doorbell::Page;
use crate::start::offset_in;

pub type Events<R> = bareib_hca::Events<Doorbell<R>, false>;

pub enum Doorbell<R> {
    Tavor { page: Page<R>, eq: u8, entries: u32 },
    MemFree { control: R, consumer: usize, arm: (usize, [u8; 4]) },
}

impl<R: Registers> Doorbell<R> {
    /// Mem-free mode has no such commands.
    #[inline(always)]
    fn command(&self, command: EqCommand, parameter: u32) {
        if let Self::Tavor { page, eq, .. } = self {
            let doorbell = TavorEqDoorbell::new().with_command(command).with_eq(*eq).with_parameter(parameter);
            page.ring(registers::EQ_DOORBELL, doorbell.0);
        }
    }
}

impl<R: Registers> EventDoorbell for Doorbell<R> {
    type Registers = R;

    #[inline(always)]
    fn acknowledge(&self, cq: u32) {
        self.command(EqCommand::DISARM_CQ, cq);
    }

    #[inline(always)]
    fn ring(&self, consumed: u32, arm: bool) {
        match *self {
            Self::Tavor { entries, .. } => {
                self.command(EqCommand::SET_CONSUMER, consumed & (entries - 1));
                if arm {
                    self.command(EqCommand::ARM, 0);
                }
            }
            Self::MemFree { control, consumer, arm: (offset, bit) } => {
                control.write32(consumer, consumed.to_be_bytes());
                if arm {
                    control.write32(offset, bit);
                }
            }
        }
    }
}

/// The registers that the firmware names for event queue `eq`.
fn mem_free_doorbell<R: Registers>(control: R, info: &FirmwareInfo, eq: u8) -> Result<Doorbell<R>, Error> {
    let (word, bit) = registers::set_bit(eq);
    let consumer = offset_in(control, info.eq_consumer_offset()) + usize::from(eq) * registers::EQ_CONSUMER_STRIDE;
    let arm = offset_in(control, info.eq_arm_offset()) + word;
    if [consumer, arm].iter().any(|offset| !offset.is_multiple_of(4) || *offset >= control.size()) {
        return Err(Error::Unusable("the registers of its event queues lie outside its BAR"));
    }
    Ok(Doorbell::MemFree { control, consumer, arm: (arm, bit) })
}

pub async fn create<P: Platform>(
    wait: Wait,
    card: &mut Card<P>,
    info: &FirmwareInfo,
) -> Result<Events<P::Registers>, Error> {
    let (reports, pd) = (card.event_ring(wait).await?, OWN_PD);
    let key = card.register_ring(wait, Object::Eq(0), pd, reports.size(), Access::LOCAL_WRITE).await?;
    let (eq, entries, pd) = (card.numbering.eq as u8, reports.entries(), card.numbering.pd(pd));
    let (clear, causes) = if card.family.is_tavor_mode() {
        (registers::CLEAR_INTERRUPT, Some([registers::EVENT_CAUSE as u64, registers::CLEAR_EVENT_CAUSE as u64]))
    } else {
        (offset_in(card.control, info.clear_interrupt_offset()), None)
    };
    let pin = card.pin(card.control, clear as u64, causes)?;
    let context = EqContext::new()
        .with_hardware_owns(true)
        .with_translated(true)
        .with_log_entries(entries.ilog2() as u8)
        .with_interrupt(pin.as_ref().map_or(FIRST_VECTOR, |pin| pin.number))
        .with_key(key);
    let (context, doorbell) = if card.family.is_tavor_mode() {
        let context = context.with_state(EqState::TAVOR_ARMED).with_uar(card.numbering.uar).with_tavor_pd(pd);
        (context, Doorbell::Tavor { page: Page::of(card), eq, entries })
    } else {
        (context.with_state(EqState::ARMED).with_pd(pd), mem_free_doorbell(card.control, info, eq)?)
    };
    card.start_events(wait, &context.0, reports, doorbell, pin).await
}
