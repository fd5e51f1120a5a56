//! The card's numbers for the slots of the device's tables.

use bareib_hca_layout::registers::UAR_PAGE_SIZE;
use bareib_verbs::Qpn;
use bareib_verbs::driver::SPECIAL_QPS;

/// mlx4 sets this many numbers aside for the special queue pairs, and uses the first four.
pub const SPECIAL_BLOCK: u32 = 8;
/// In place of a domain's slot: the driver's own domain, for the rings that belong to no other.
pub const OWN_PD: u16 = u16::MAX;
/// On mlx4, the top bit of a queue pair's number belongs to another transport.
const QPN_BITS: u8 = 23;

/// Where the device's objects start, past what the firmware reserves.
#[derive(Clone, Copy, Default)]
pub struct Numbering {
    /// QP0 of the first port. That of the second follows, then QP1 of each.
    pub special_qps: u32,
    /// One less than the size of the card's table, a power of two.
    pub(crate) qp_mask: u32,
    pub(crate) first_cq: u32,
    pub(crate) first_srq: u32,
    pub(crate) first_mpt: u32,
    pub(crate) first_pd: u32,
    /// What is added to an offset in the translation table.
    pub(crate) mtt_base: u64,
    /// The first event queue. Those of further CPUs follow it.
    pub eq: u32,
    /// The page of the queues' doorbells.
    pub uar: u32,
}

impl Numbering {
    /// The card ignores the bits above its table, so `salt` there keeps peers from seeing a number twice.
    pub(crate) fn qpn(&self, slot: u16, salt: u32) -> Qpn {
        if slot < SPECIAL_QPS {
            return Qpn(self.special_qps + u32::from(slot));
        }
        let index = self.special_qps + SPECIAL_BLOCK + u32::from(slot - SPECIAL_QPS);
        Qpn((salt << self.qp_mask.count_ones() | index) & ((1 << QPN_BITS) - 1))
    }

    /// The slot of the queue pair with a number, which may lie outside the table.
    #[inline(always)]
    pub fn qp_slot(&self, qpn: Qpn) -> u32 {
        let index = (qpn.0 & self.qp_mask).wrapping_sub(self.special_qps);
        if index < SPECIAL_BLOCK { index } else { index - (SPECIAL_BLOCK - u32::from(SPECIAL_QPS)) }
    }

    /// The number of a completion queue.
    pub fn cq(&self, index: u16) -> u32 {
        self.first_cq + u32::from(index)
    }

    /// The number of a shared receive queue.
    pub fn srq(&self, index: u16) -> u32 {
        self.first_srq + u32::from(index)
    }

    /// The number of a protection domain. [`OWN_PD`] has the first, as in Linux.
    pub fn pd(&self, index: u16) -> u32 {
        self.first_pd + u32::from(index.wrapping_add(1))
    }

    /// Where the page of the queues' doorbells lies in their BAR.
    #[inline(always)]
    pub fn doorbell_page(&self) -> usize {
        self.uar as usize * UAR_PAGE_SIZE
    }
}
