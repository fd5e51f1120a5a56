//! The doorbells of a UAR page, which differ between the two modes.

use bareib_mthca_layout::registers::{
    ArmCommand, CQ_DOORBELL, CqCommand, CqDoorbell, EQ_DOORBELL, EqCommand, RECEIVE_DOORBELL, RECEIVES_PER_DOORBELL,
    RecordKind, SEND_DOORBELL, SendDoorbell, TavorCqDoorbell, TavorEqDoorbell, TavorReceiveDoorbell, TavorSendDoorbell,
    UAR_PAGE_SIZE,
};
use bareib_mthca_layout::{EqContext, Link};
use bareib_verbs::Qpn;

use super::{Card, Core, Mode};
use crate::card::Outcome;

impl Card {
    pub(super) fn doorbell(&mut self, offset: u64, bytes: &[u8]) -> Outcome {
        let page = u32::try_from(offset / UAR_PAGE_SIZE as u64).unwrap_or(u32::MAX);
        match (self.core.own.mode, offset as usize % UAR_PAGE_SIZE) {
            _ if self.firmware.dead => Ok(()),
            (Mode::MemFree, SEND_DOORBELL) => {
                let doorbell: SendDoorbell = self.core.doorbell(page, "send", bytes)?;
                self.ring_qp(page, doorbell.qpn(), true, |queues, core| queues.announce_sends(core, doorbell))
            }
            (Mode::MemFree, CQ_DOORBELL) => {
                self.core.doorbell(page, "cq", bytes).and_then(|doorbell| self.core.arm_cq(page, doorbell))
            }
            (Mode::Tavor, SEND_DOORBELL) => {
                let doorbell: TavorSendDoorbell = self.core.doorbell(page, "send", bytes)?;
                self.ring_qp(page, doorbell.qpn(), true, |queues, core| queues.announce_chain(core, doorbell))
            }
            (Mode::Tavor, RECEIVE_DOORBELL) => {
                self.core.doorbell(page, "receive", bytes).and_then(|doorbell| self.announce_receives(page, doorbell))
            }
            (Mode::Tavor, CQ_DOORBELL) => {
                self.core.doorbell(page, "cq", bytes).and_then(|doorbell| self.core.command_cq(page, doorbell))
            }
            (Mode::Tavor, EQ_DOORBELL) => {
                self.core.doorbell(page, "eq", bytes).and_then(|doorbell| self.core.command_eq(page, doorbell))
            }
            _ => Err(broken!(Register, "no doorbell is there")),
        }
    }

    fn announce_receives(&mut self, page: u32, doorbell: TavorReceiveDoorbell) -> Outcome {
        let first =
            Link::new().with_position(doorbell.position()).with_opcode(Link::RECEIVE).with_units(doorbell.units());
        let count = if doorbell.count() == 0 { RECEIVES_PER_DOORBELL as usize } else { doorbell.count().into() };
        match doorbell.units() {
            0 => self.core.with_srq(doorbell.number(), |entries, core| entries.announce(core, page, first, count)),
            _ => self.ring_qp(page, Qpn(doorbell.number()), false, |queues, core| {
                queues.announce_receives(core, first, count)
            }),
        }
    }
}

impl Core {
    fn arm_cq(&mut self, page: u32, doorbell: CqDoorbell) -> Outcome {
        let context = self.cq(doorbell.cq())?.context;
        let record = self.record(context.uar(), context.arm_record(), RecordKind::CQ_ARM, context.cq())?;
        self.arm_in_sequence(page, doorbell, record.command())
    }

    fn command_cq(&mut self, page: u32, doorbell: TavorCqDoorbell) -> Outcome {
        let (number, parameter) = (doorbell.cq(), doorbell.parameter());
        let cq = self.rung_cq(page, number)?;
        let command = match doorbell.command() {
            CqCommand::CONSUME => {
                let held = cq.ring.since(cq.ring.consumer);
                require!(parameter < held, Doorbell, "CQ {number:#x} holds {held} entries, and more are freed");
                cq.ring.consumer = cq.ring.consumer.wrapping_add(parameter + 1);
                return Ok(());
            }
            CqCommand::ARM_NEXT => ArmCommand::NEXT,
            CqCommand::ARM_SOLICITED => ArmCommand::SOLICITED,
            other => return Err(broken!(Doorbell, "CQ {number:#x} is given {other:?}")),
        };
        require!(parameter == TavorCqDoorbell::AS_CONSUMED, Doorbell, "arming from a given entry is not offered");
        let (consumer, eq, event) = (cq.ring.consumer, cq.eq, cq.event_index);
        self.bus.activity.cq_arms += 1;
        let Some(event) = event else { return self.arm(number, command, consumer) };
        // Until its last event is acknowledged the CQ ignores this, which is harmless while that event is on its way.
        let events = self.eq(eq)?.ring;
        require!(
            events.since(event) <= events.since(events.consumer),
            ArmSequence,
            "CQ {number:#x} was not disarmed after its last event"
        );
        Ok(())
    }

    fn command_eq(&mut self, page: u32, doorbell: TavorEqDoorbell) -> Outcome {
        let (number, parameter) = (doorbell.eq().into(), doorbell.parameter());
        let eq = self.eq(number)?;
        let (uar, ring) = (EqContext(eq.stored).uar(), eq.ring);
        require!(page == uar, Doorbell, "EQ {number} belongs to UAR page {uar}, not {page}");
        match doorbell.command() {
            EqCommand::ARM => self.ring_eq(number, None, true),
            EqCommand::DISARM_CQ => {
                self.bus.activity.eq_writes += 1;
                // The CQ may be gone by the time that its event is read.
                self.cqs.entry(parameter).and_modify(|cq| cq.event_index = None);
                Ok(())
            }
            EqCommand::SET_CONSUMER => {
                let freed = parameter.wrapping_sub(ring.consumer) % ring.entries;
                require!(parameter < ring.entries, Doorbell, "EQ {number} has no entry {parameter}");
                self.ring_eq(number, Some(ring.consumer.wrapping_add(freed)), false)
            }
            other => Err(broken!(Doorbell, "EQ {number} is given {other:?}")),
        }
    }
}
