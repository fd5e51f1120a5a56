//! Fitting the device's capacities around what the firmware reports and reserves.

use bareib_hca_layout::{DeviceCapabilities, InitHca, LOG_PAGE_SIZE, Mtt};
use bareib_verbs::driver::SPECIAL_QPS;
use bareib_verbs::platform::{PAGE_SIZE, Platform};
use bareib_verbs::{Capabilities, Error, Features, MAX_PORTS};

use crate::icm::{self, Table};
use crate::numbering::SPECIAL_BLOCK;
use crate::translations::SEGMENT;
use crate::{Card, Family, Numbering, Object, multicast};

/// A count that the firmware gave as a power of two, however absurd.
pub fn power(log: u8) -> u32 {
    1 << log.min(30)
}

/// The tables that every card has.
pub struct Plan {
    family: Family,
    /// The card's numbers. The chip chooses the event queue and the doorbell page.
    pub numbering: Numbering,
    pub(crate) first_mtt: u32,
    /// The pages of regions and rings.
    pub translations: Table,
    /// The contexts of queue pairs.
    pub qps: Table,
    /// Their alternate paths.
    alternates: Table,
    /// Their records of incoming reads and atomics.
    pub responders: Table,
    /// How many such records each has, as a power of two.
    pub log_responder_depth: u8,
    /// The contexts of shared receive queues; none if the firmware lacks them.
    pub srqs: Table,
    /// The contexts of completion queues.
    pub cqs: Table,
    eqs: Table,
    keys: Table,
    /// The multicast groups.
    pub groups: Table,
}

impl Plan {
    /// Sizes the tables, with `eqs` event queues in theirs.
    pub fn new<P: Platform>(card: &Card<P>, limits: &DeviceCapabilities, eqs: u32) -> Result<Self, Error> {
        let (family, wanted, config) = (card.family, &card.capacities, &card.config);
        if limits.log_min_page_size() > LOG_PAGE_SIZE || usize::from(limits.mtt_size()) != Mtt::SIZE {
            return Err(Error::Unusable("its firmware does not translate 4 KiB pages as expected"));
        }
        let mut numbering = Numbering {
            special_qps: power(limits.log_reserved_qps()).next_multiple_of(SPECIAL_BLOCK),
            first_cq: power(limits.log_reserved_cqs()),
            first_srq: power(limits.log_reserved_srqs()),
            first_mpt: power(limits.log_reserved_mpts()),
            first_pd: limits.reserved_pds().into(),
            ..Numbering::default()
        };
        // On mthca every ring has a key and whole segments of translations, and the driver has a domain.
        let pds = u32::from(wanted.pds);
        let (keys, padding) = match (family, Object::count(wanted) as u32) {
            (Family::ConnectX, _) => (pds + u32::from(wanted.regions), 0),
            (_, objects) => (objects, objects * SEGMENT),
        };
        let fit = |what, reserved: u32, wanted: u32, log_most| {
            Error::check_range(what, wanted, 1..=power(log_most).saturating_sub(reserved)).map(|()| reserved + wanted)
        };
        let reserved_qps = numbering.special_qps + SPECIAL_BLOCK - u32::from(SPECIAL_QPS);
        let qps = fit("the number of queue pairs", reserved_qps, wanted.qps.into(), limits.log_qps())?;
        let cqs = fit("the number of completion queues", numbering.first_cq, wanted.cqs.into(), limits.log_cqs())?;
        let srqs =
            fit("the number of shared receive queues", numbering.first_srq, wanted.srqs.into(), limits.log_srqs());
        let srqs = if limits.srq() { srqs? } else { 0 };
        let keys = fit("the number of regions and domains", numbering.first_mpt, keys, limits.log_mpts())?;
        fit("the number of protection domains", numbering.first_pd, pds + 1, limits.log_pds())?;
        let groups = multicast::table_entries(config.multicast_groups);
        let groups = fit("twice the number of multicast groups", 0, groups, limits.log_groups())?;

        // The firmware's entries and ours must not share a cache line. Tavor mode counts them in such lines.
        let reserved_mtts = power(limits.log_reserved_mtts()) * if family.is_tavor_mode() { SEGMENT } else { 1 };
        let first_mtt = reserved_mtts.next_multiple_of(SEGMENT);
        // Runs are aligned, so a table with no slack could not hold one region of the whole size.
        let pages = (config.mapped_bytes.div_ceil(PAGE_SIZE as u64) as u32).next_power_of_two();
        let log_responder_depth =
            (config.responder_resources.next_power_of_two().ilog2() as u8).min(limits.log_responder_depth());
        let table = |entry_size: u16, entries| Table::new(entry_size.into(), entries);
        let qp_contexts = table(limits.qpc_size(), qps);
        numbering.qp_mask = (1 << qp_contexts.log_entries()) - 1;
        Ok(Self {
            family,
            numbering,
            first_mtt,
            translations: table(limits.mtt_size(), pages.max(first_mtt) + pages + padding),
            qps: qp_contexts,
            alternates: table(limits.altc_size(), qps),
            responders: Table::new(u32::from(limits.rdmarc_size()) << log_responder_depth, qps),
            log_responder_depth,
            srqs: table(limits.srqc_size(), srqs),
            cqs: table(limits.cqc_size(), cqs),
            eqs: table(limits.eqc_size(), eqs),
            keys: table(limits.mpt_size(), keys),
            groups: Table::new(multicast::ENTRY_SIZE as u32, groups),
        })
    }

    /// Gives these tables and up to four of the chip's `own` their addresses within `space`, and tells where they end.
    pub fn lay_out(&mut self, space: core::ops::Range<u64>, own: &mut [Table]) -> Result<u64, Error> {
        let Self { translations, qps, alternates, responders, srqs, cqs, eqs, keys, groups, .. } = self;
        let shared = [translations, qps, alternates, responders, srqs, cqs, eqs, keys, groups];
        let end = icm::lay_out(space.start, &mut shared.into_iter().chain(own).collect::<heapless::Vec<_, 13>>());
        let room = space.end.min(u64::MAX - 1).saturating_sub(space.start);
        Error::check_range("the size of the card's tables", end - space.start, 1..=room)?;
        if self.family != Family::ConnectX {
            self.numbering.mtt_base = self.translations.base;
        }
        Ok(end)
    }

    /// The tables that only the card writes.
    pub(crate) fn contexts(&self) -> [Table; 8] {
        [self.eqs, self.keys, self.qps, self.alternates, self.responders, self.cqs, self.srqs, self.groups]
    }

    /// Describes the tables to the firmware. The chip adds what is its own.
    pub fn init(&self) -> InitHca {
        let shifted = |table: Table| table.base >> InitHca::BASE_SHIFT;
        InitHca::new()
            .with_big_endian_host(cfg!(target_endian = "big"))
            .with_check_address_port(true)
            .with_qpc_base(shifted(self.qps))
            .with_log_qps(self.qps.log_entries())
            .with_altc_base(self.alternates.base)
            .with_rdmarc_base(shifted(self.responders))
            .with_srqc_base(shifted(self.srqs))
            .with_log_srqs(self.srqs.log_entries())
            .with_cqc_base(shifted(self.cqs))
            .with_log_cqs(self.cqs.log_entries())
            .with_eqc_base(shifted(self.eqs))
            .with_log_eqs(self.eqs.log_entries())
            .with_multicast_base(self.groups.base)
            .with_log_multicast_entry_size(multicast::ENTRY_SIZE.ilog2() as u8)
            .with_log_multicast_entries(self.groups.log_entries())
            .with_mpt_base(self.keys.base)
            .with_log_mpts(self.keys.log_entries())
            .with_mtt_base(self.translations.base)
    }

    /// What is `known` of the card, with all added that does not depend on the form of its queues.
    pub fn capabilities(&self, limits: &DeviceCapabilities, known: &Capabilities) -> Capabilities {
        let connectx = self.family == Family::ConnectX;
        let fast = limits.fast_registration() && limits.local_invalidation() && limits.remote_invalidation();
        let features = [
            (Features::UNRELIABLE_CONNECTION, limits.uc()),
            (Features::SHARED_RECEIVE, limits.srq()),
            (Features::ATOMICS, limits.atomics()),
            (Features::MULTICAST, limits.multicast()),
            (Features::PATH_MIGRATION, limits.path_migration()),
            (Features::FAST_REGISTRATION, connectx && fast),
            (Features::PORT_CHANGE_EVENTS, connectx && limits.port_management_events()),
        ];
        Capabilities {
            port_count: limits.ports().min(MAX_PORTS as u8),
            features: features.into_iter().filter(|(_, has)| *has).map(|(feature, _)| feature).collect(),
            // The contexts have four bits for a queue's size.
            queue_depth: power(limits.log_qp_entries().min(15)),
            shared_depth: if limits.srq() { power(limits.log_srq_entries().min(15)) - 1 } else { 0 },
            completion_depth: power(limits.log_cq_entries().min(23)) - 1,
            message_bytes: power(limits.log_message_size()),
            initiator_depth: 1 << limits.log_initiator_depth().min(7),
            responder_resources: 1 << self.log_responder_depth,
            ack_delay: limits.ack_delay(),
            ..*known
        }
    }
}
