//! The doorbells and BlueFlame registers of BAR 2.

use bareib_mlx4_layout::registers::{
    CQ_DOORBELL, CqDoorbell, EQ_DOORBELL_STRIDE, EQ_DOORBELLS, EQS_PER_UAR, EqDoorbell, SEND_DOORBELL, SendDoorbell,
    UAR_PAGE_SIZE,
};
use bareib_mlx4_layout::{ControlSegment, WQE_CHUNK, WQE_UNIT};
use bareib_verbs::Qpn;

use super::Card;
use crate::card::{Outcome, whole};

impl Card {
    pub(super) fn doorbell(&mut self, offset: u64, bytes: &[u8]) -> Outcome {
        let (page, within) = (offset / UAR_PAGE_SIZE as u64, offset as usize % UAR_PAGE_SIZE);
        let (page, pages) = (u32::try_from(page).unwrap_or(u32::MAX), self.core.uar_pages());
        let slot = within.wrapping_sub(EQ_DOORBELLS) / EQ_DOORBELL_STRIDE;
        match within {
            _ if self.firmware.dead => Ok(()),
            _ if page >= pages => self.blueflame(page - pages, offset, bytes),
            SEND_DOORBELL => self.ring("send", page, whole::<SendDoorbell>(bytes)?.qpn()),
            CQ_DOORBELL => {
                let doorbell: CqDoorbell = self.core.doorbell(page, "cq", bytes)?;
                self.core.arm_cq(page, doorbell)
            }
            _ if slot < EQS_PER_UAR as usize && within.is_multiple_of(EQ_DOORBELL_STRIDE) => {
                let eq = page * EQS_PER_UAR + slot as u32;
                let doorbell: EqDoorbell = self.core.doorbell(page, format_args!("eq eq={eq:#x}"), bytes)?;
                self.core.ring_eq(eq, Some(doorbell.consumer_index()), doorbell.arm())
            }
            _ => Err(broken!(Register, "no doorbell is there")),
        }
    }

    fn ring(&mut self, kind: &str, page: u32, qpn: Qpn) -> Outcome {
        let key = self.core.qp_index(qpn.0);
        self.core.bus.trace(|trace| {
            // The doorbell has no index, so this is where the card will look.
            let index = self.qps.get(&key).map(|qp| format!(" index={:#x}", qp.queues.next_index()));
            trace.doorbell(format_args!("{kind} qpn={:#x}{} uar={page:#x}", qpn.0, index.unwrap_or_default()));
        });
        self.ring_qp(page, qpn, true, |queues, core| {
            queues.rung = true;
            if core.bus.card.lockstep { queues.check_prefetch(core) } else { Ok(()) }
        })
    }

    /// Collects a WQE that is written to the card. It acts as the doorbell for its twin in the send queue.
    fn blueflame(&mut self, page: u32, offset: u64, bytes: &[u8]) -> Outcome {
        let half = 1 << self.core.profile.device.log_blueflame_size() >> 1;
        let (register, within) = (offset - offset % half, offset % half);
        let mut wqe = self.core.own.blueflame.remove(&register).unwrap_or_default();
        require!(within == wqe.len() as u64, Doorbell, "a BlueFlame register must be written in order from its start");
        wqe.extend(bytes);
        let control = ControlSegment::read(&wqe);
        let size = control.map_or(0, |control| usize::from(control.units()) * WQE_UNIT);
        require!(size as u64 <= half, Wqe, "a WQE of {size} bytes, where a BlueFlame register takes {half}");
        let Some(control) = control.filter(|_| wqe.len() >= size.next_multiple_of(WQE_CHUNK)) else {
            self.core.own.blueflame.insert(register, wqe);
            return Ok(());
        };
        let qpn = control.blueflame_qpn();
        self.ring("blueflame", page, qpn)?;
        let qp = self.qps.get(&self.core.qp_index(qpn.0));
        qp.map_or(Ok(()), |qp| qp.queues.check_twin(&mut self.core, control, &wqe))
    }
}
