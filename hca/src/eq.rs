//! The event queues, and the loop that serves one in interrupt context.

use bareib_hca_layout::{CqFailure, Eqe, EventSubtype, EventType, Opcode, UNMAP_EVENTS};
use bareib_verbs::driver::{Capacities, CommandResult, EventQueue, EventSink};
use bareib_verbs::platform::{Platform, Registers};
use bareib_verbs::{
    CqEvent, Delivery, DeviceEvent, Error, Event, Fault, Features, PortEvent, QpEvent, Qpn, SrqEvent, Wait,
};

use crate::{Card, Command, Family, Numbering, Object, Pin, Reports};

/// The card counts an entry as taken only once it is told, so a long drain tells it this often.
const PUBLISH_EVERY: u32 = 64;
/// Room for those entries, and for the events of the device and its ports.
const SPARE_ENTRIES: u32 = PUBLISH_EVERY + 192;

const QP_EVENTS: [(EventType, QpEvent); 8] = [
    (EventType::PATH_MIGRATED, QpEvent::PathMigrated),
    (EventType::COMMUNICATION_ESTABLISHED, QpEvent::Established),
    (EventType::SQ_DRAINED, QpEvent::SendQueueDrained),
    (EventType::QP_FATAL, QpEvent::Fatal),
    (EventType::PATH_MIGRATION_FAILED, QpEvent::PathMigrationError),
    (EventType::QP_REQUEST_ERROR, QpEvent::RequestError),
    (EventType::QP_ACCESS_ERROR, QpEvent::AccessError),
    (EventType::LAST_WQE_REACHED, QpEvent::LastRequestReached),
];
const SRQ_EVENTS: [EventType; 3] = [EventType::SRQ_ERROR, EventType::SRQ_LIMIT, EventType::LAST_WQE_REACHED];
const OTHER_EVENTS: [EventType; 3] = [EventType::COMMAND, EventType::CQ_ERROR, EventType::PORT_CHANGE];

/// How a chip hears that its events have been taken.
pub trait EventDoorbell: Send + 'static {
    /// The platform's kind of BAR.
    type Registers: Registers;

    /// Says that the event of completion queue number `cq` has been seen, before its handler arms it again.
    fn acknowledge(&self, _cq: u32) {}
    /// Says that `consumed` entries have been taken, and may ask for the next interrupt.
    fn ring(&self, consumed: u32, arm: bool);
}

/// One of a card's event queues. See [`Reports`] for `ALTERNATES`.
pub struct Events<B: EventDoorbell, const ALTERNATES: bool> {
    reports: Reports<ALTERNATES>,
    doorbell: B,
    numbering: Numbering,
    pin: Option<Pin<B::Registers>>,
    polled: bool,
    /// Whether it is the first, and so takes more than completions.
    first: bool,
}

impl<P: Platform> Card<P> {
    /// Makes the ring of the next event queue.
    pub async fn event_ring<const ALTERNATES: bool>(&mut self, wait: Wait) -> Result<Reports<ALTERNATES>, Error> {
        // Between two commands on it, a queue raises at most a notice and a failure; a pair can also migrate and be established.
        let Capacities { qps, cqs, srqs, .. } = self.capacities;
        let depth = match self.event_queues {
            0 => 4 * u32::from(qps) + 2 * (u32::from(cqs) + u32::from(srqs)) + SPARE_ENTRIES,
            _ => u32::from(cqs) + PUBLISH_EVERY,
        };
        self.report_ring(wait, Object::Eq(self.event_queues), depth).await
    }

    /// The number of the event queue that takes the notices for `cpu`.
    pub fn event_queue_of(&self, cpu: usize) -> u32 {
        self.numbering.eq + if cpu < self.event_queues.into() { cpu as u32 } else { 0 }
    }

    fn event_mask(&self) -> u64 {
        let mask = |types: &[EventType]| types.iter().map(|raw| raw.mask()).sum::<u64>();
        let lacking = |feature, types| if self.capabilities.features.contains(feature) { 0 } else { mask(types) };
        let fatal = if self.family == Family::ConnectX { EventType::FATAL_WARNING } else { EventType::LOCAL_FATAL };
        let all = mask(&QP_EVENTS.map(|(raw, _)| raw)) | mask(&SRQ_EVENTS) | mask(&OTHER_EVENTS);
        (all | mask(&[fatal, EventType::PORT_MANAGEMENT]))
            & !lacking(Features::SHARED_RECEIVE, &SRQ_EVENTS)
            & !lacking(Features::PORT_CHANGE_EVENTS, &[EventType::PORT_MANAGEMENT])
    }

    /// Hands the next event queue to the card until it is taken down. The first gets every event but a notice.
    pub async fn start_events<B: EventDoorbell, const ALTERNATES: bool>(
        &mut self,
        wait: Wait,
        context: &[u8],
        reports: Reports<ALTERNATES>,
        doorbell: B,
        pin: Option<Pin<B::Registers>>,
    ) -> Result<Events<B, ALTERNATES>, Error> {
        let (eq, mask, first) =
            (self.numbering.eq + u32::from(self.event_queues), self.event_mask(), self.event_queues == 0);
        if first && self.delivery == Delivery::Message {
            self.vector.attach(wait)?;
        }
        self.set_up(wait, Command::new(Opcode::SW2HW_EQ, eq), context, self.recall(Opcode::HW2SW_EQ, eq)).await?;
        self.event_queues += 1;
        if first {
            let map = |flags| Command { input: mask, ..Command::new(Opcode::MAP_EQ, flags | eq) };
            self.set_up(wait, map(0), &[], map(UNMAP_EVENTS)).await?;
        }
        Ok(Events {
            reports,
            doorbell,
            numbering: self.numbering,
            pin,
            polled: self.delivery == Delivery::Polling,
            first,
        })
    }
}

/// Everything but a completion, kept out of the way of those.
#[inline(never)]
fn deliver(numbering: &Numbering, first: bool, eqe: &Eqe, sink: &impl EventSink) {
    let (raw, number) = (eqe.event_type(), eqe.number());
    let vendor_code = u32::from(raw.0) << 8 | u32::from(eqe.subtype().0);
    let cq = |kind| sink.cq_event(number.wrapping_sub(numbering.first_cq), Event { kind, vendor_code });
    let srq = |kind| sink.srq_event(number.wrapping_sub(numbering.first_srq), Event { kind, vendor_code });
    let managed = |event| sink.device_event(DeviceEvent::Port(eqe.managed_port(), event));
    let fatal = |fault| sink.device_event(DeviceEvent::Fatal(fault));
    match (raw, eqe.subtype()) {
        (EventType::EQ_OVERFLOW, _) => fatal(Fault::EventOverflow),
        // Its handler must not run on this CPU.
        _ if !first => sink.unknown(vendor_code),
        (EventType::COMMAND, _) => {
            sink.command_done(CommandResult { token: eqe.token(), status: eqe.status().0, output: eqe.output() });
        }
        (EventType::CQ_ERROR, _) if eqe.cq_failure() == CqFailure::OVERRUN => cq(CqEvent::Overrun),
        (EventType::CQ_ERROR, _) => cq(CqEvent::AccessError),
        (EventType::SRQ_ERROR, _) => srq(SrqEvent::Error),
        (EventType::SRQ_LIMIT, _) => srq(SrqEvent::LimitReached),
        (EventType::PORT_CHANGE, EventSubtype::PORT_ACTIVE) => {
            sink.device_event(DeviceEvent::Port(eqe.port(), PortEvent::Active))
        }
        (EventType::PORT_CHANGE, EventSubtype::PORT_DOWN) => {
            sink.device_event(DeviceEvent::Port(eqe.port(), PortEvent::Error))
        }
        (EventType::PORT_MANAGEMENT, EventSubtype::PKEY_TABLE) => managed(PortEvent::PKeyChange),
        (EventType::PORT_MANAGEMENT, EventSubtype::GUID_TABLE) => managed(PortEvent::GidChange),
        (EventType::PORT_MANAGEMENT, EventSubtype::PORT_INFO) => {
            let changes = [
                (eqe.lid_changed(), PortEvent::LidChange),
                (eqe.prefix_changed(), PortEvent::GidChange),
                (eqe.sm_lid_changed() || eqe.sm_service_level_changed(), PortEvent::SmChange),
                (eqe.client_reregister(), PortEvent::ClientReregister),
            ];
            changes.into_iter().filter(|(changed, _)| *changed).for_each(|(_, event)| managed(event));
        }
        // Verbs has taken the new map from the datagram that set it.
        (EventType::PORT_MANAGEMENT, EventSubtype::LANE_MAP) => {}
        (EventType::LOCAL_FATAL, _) => fatal(Fault::Internal(vendor_code)),
        (EventType::PORT_CHANGE | EventType::PORT_MANAGEMENT | EventType::FATAL_WARNING, _) => {
            fatal(Fault::Unmapped(vendor_code))
        }
        _ => match QP_EVENTS.iter().find(|(known, _)| *known == raw) {
            Some(&(_, kind)) => sink.qp_event(numbering.qp_slot(Qpn(number)), Qpn(number), Event { kind, vendor_code }),
            None => sink.unknown(vendor_code),
        },
    }
}

impl<B: EventDoorbell, const ALTERNATES: bool> EventQueue for Events<B, ALTERNATES> {
    #[inline(always)]
    fn drain(&mut self, sink: &impl EventSink) {
        if let Some(pin) = &self.pin {
            // Looking costs the card nothing, but a doorbell each time would.
            if self.polled && self.reports.peek(0).is_none() {
                return;
            }
            pin.release();
        }
        let mut taken = 0;
        while let Some(eqe) = self.reports.peek(0).map(Eqe) {
            if eqe.event_type() == EventType::COMPLETION {
                self.reports.advance();
                self.doorbell.acknowledge(eqe.number());
                sink.completion(eqe.number().wrapping_sub(self.numbering.first_cq));
            } else if let Some(eqe) = self.reports.pop().map(Eqe) {
                // Reading it again here spares a completion's entry a copy to the stack.
                deliver(&self.numbering, self.first, &eqe, sink);
            }
            taken += 1;
            if taken % PUBLISH_EVERY == 0 {
                if taken >= self.reports.entries() {
                    break;
                }
                self.doorbell.ring(self.reports.consumed(), false);
            }
        }
        self.doorbell.ring(self.reports.consumed(), true);
    }
}
