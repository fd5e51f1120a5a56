//! An event queue's context and doorbell.

use bareib_hca::{Card, EventDoorbell, Events, Object, Pin};
use bareib_mlx4_layout::registers::{self, EqDoorbell};
use bareib_mlx4_layout::{EqContext, EqState, FirmwareInfo};
use bareib_verbs::platform::{Platform, Registers};
use bareib_verbs::{Error, Wait};

pub struct Doorbell<R> {
    doorbells: R,
    offset: usize,
}

impl<R: Registers> EventDoorbell for Doorbell<R> {
    type Registers = R;

    #[inline(always)]
    fn ring(&self, consumed: u32, arm: bool) {
        self.doorbells.write32(self.offset, EqDoorbell::new().with_arm(arm).with_consumer_index(consumed).0);
    }
}

/// Makes the first event queue.
pub async fn create_first<P: Platform>(
    wait: Wait,
    card: &mut Card<P>,
    info: &FirmwareInfo,
) -> Result<Events<Doorbell<P::Registers>, true>, Error> {
    let pin = card.pin(card.bar(info.clear_interrupt_bar() * 2)?, info.clear_interrupt_offset(), None)?;
    create(wait, card, pin).await
}

/// Makes the next event queue.
pub async fn create<P: Platform>(
    wait: Wait,
    card: &mut Card<P>,
    pin: Option<Pin<P::Registers>>,
) -> Result<Events<Doorbell<P::Registers>, true>, Error> {
    let (cpu, reports) = (card.event_queues, card.event_ring(wait).await?);
    // While MSI-X is off, vector 0 stands for the pin.
    let context = EqContext::new()
        .with_vector(cpu)
        .with_state(EqState::ARMED)
        .with_log_entries(reports.entries().ilog2() as u8)
        .with_mtt_offset(card.mtt_address(Object::Eq(cpu)));
    let offset = registers::eq_doorbell(card.numbering.eq + u32::from(cpu));
    card.start_events(wait, &context.0, reports, Doorbell { doorbells: card.doorbells, offset }, pin).await
}
