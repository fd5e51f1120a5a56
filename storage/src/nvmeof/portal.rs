//! The addresses that hosts connect to, and the RDMA connections that they make there.

use bareib_cm::rdma::Header;
use bareib_nvme_layout::fabrics::{
    DISCOVERY_NAME, MAX_NQN_LEN, QueueAcceptance, QueueRejection, QueueRequest, Rejection,
};
use bareib_verbs::time::Duration;
use bareib_verbs::{Guid, PKey, PortNumber};
use core::net::{IpAddr, Ipv4Addr};
use heapless::Vec;

use super::control::{NvmeControl, QueueRecord};
use super::{ADMIN_QUEUE, MAX_IO_QUEUES, NvmeQueue};
use crate::control::ControlContext;
use crate::poll_group::ConnectionId;
use crate::protocol::{Acceptance, Login, ReceiveSource, Refusal, Session};
use crate::{Error, MAX_CARDS};

/// The maximum number of portals of one card.
pub const MAX_PORTALS: usize = 8;
/// The maximum number of entries of an admin queue.
pub(super) const ADMIN_ENTRIES: u16 = 32;
const MIN_ENTRIES: u16 = 2;
/// How long a connection may take to send its Connect command.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// An address of a card. Something else, such as IPoIB, must lead hosts from the address to the port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Portal {
    /// The card's port.
    pub port: PortNumber,
    /// The partition.
    pub pkey: PKey,
    /// The address.
    pub address: Ipv4Addr,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl Portal {
    /// An address in the default partition.
    pub const fn new(port: PortNumber, address: Ipv4Addr) -> Self {
        Self { port, pkey: PKey::DEFAULT, address, _non_exhaustive: () }
    }
}

/// How a card serves NVMe over Fabrics.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubsystemConfig {
    /// Its qualified name, of at most 223 bytes. Hosts take cards with the same name for paths to the same namespaces.
    pub name: &'static str,
    /// The RDMA CM port, for discovery too.
    pub port_number: u16,
    /// Where it is reached. With none, the card does not serve it.
    pub portals: Vec<Portal, MAX_PORTALS>,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl Default for SubsystemConfig {
    fn default() -> Self {
        Self { name: "nqn.2026-12.org.bareib:target", port_number: 4420, portals: Vec::new(), _non_exhaustive: () }
    }
}

impl SubsystemConfig {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let fits = (1..=MAX_NQN_LEN).contains(&self.name.len()) && !self.name.contains('\0');
        (fits && self.name != DISCOVERY_NAME).then_some(()).ok_or(Error::SubsystemName)
    }
}

/// What each card offers, at the card's index.
pub(super) struct Portals {
    cards: [Option<(Guid, SubsystemConfig)>; MAX_CARDS],
    pub generation: u32,
}

impl Portals {
    pub fn new() -> Self {
        Self { cards: [const { None }; _], generation: 0 }
    }

    /// Every portal, with its index among all of them, and its card.
    pub fn iter(&self) -> impl Iterator<Item = (u8, Guid, &SubsystemConfig, Portal)> {
        (0..(MAX_CARDS * MAX_PORTALS) as u8).filter_map(|index| {
            let (card, subsystem) = self.cards[usize::from(index) / MAX_PORTALS].as_ref()?;
            Some((index, *card, subsystem, *subsystem.portals.get(usize::from(index) % MAX_PORTALS)?))
        })
    }

    /// The name of the subsystem behind a portal.
    pub fn get_subsystem_name(&self, index: u8) -> &'static str {
        self.cards[usize::from(index) / MAX_PORTALS].as_ref().map_or("", |(_, subsystem)| subsystem.name)
    }

    pub fn accept_queue(
        &self,
        context: &ControlContext,
        login: &Login<'_>,
    ) -> Result<(ConnectionId, QueueRecord, Acceptance), Refusal> {
        let refuse =
            |code, reason| Refusal { reason, private_data: Vec::from_array(QueueRejection::new().with_reason(code).0) };
        let (private_data, endpoints) = (login.request.private_data(), login.endpoints);
        let split = Header::split(&private_data);
        let Some((Some(IpAddr::V4(address)), Some(request))) =
            split.map(|(header, rest)| (header.destination(), QueueRequest::read(rest)))
        else {
            return Err(refuse(Rejection::PRIVATE_DATA, "it did not call an IPv4 address"));
        };
        let called = (endpoints.card, endpoints.port, login.request.pkey().partition(), address);
        let portal = self.iter().find(|(_, card, _, at)| (*card, at.port, at.pkey.partition(), at.address) == called);
        let (id, entries) = (request.queue(), request.send_entries().saturating_add(1));
        let max_entries = if id == ADMIN_QUEUE { ADMIN_ENTRIES } else { context.limits.depth };
        let checks = [
            (portal.is_none(), Rejection::NO_RESOURCES, "it called an address that the port and partition lack"),
            (request.record_format() != 0, Rejection::RECORD_FORMAT, "its request has an unknown format"),
            (id > MAX_IO_QUEUES, Rejection::QUEUE, "its queue ID is too high"),
            (
                !(MIN_ENTRIES..=max_entries).contains(&entries),
                Rejection::SEND_ENTRIES,
                "its queue would be too long or too short",
            ),
            (
                request.receive_entries() < entries - 1,
                Rejection::RECEIVE_ENTRIES,
                "its HRQSIZE is less than its HSQSIZE",
            ),
            (login.request.responder_resources() == 0, Rejection::RESPONDER_RESOURCES, "it serves no RDMA read"),
            // An admin queue cannot be asked to be shorter. If it outruns its receive buffers, RNR NAKs pace it.
            (
                id != ADMIN_QUEUE && entries > login.max_depth,
                Rejection::NO_RESOURCES,
                "the target has too few commands left",
            ),
        ];
        if let Some(&(_, code, reason)) = checks.iter().find(|(has_failed, ..)| *has_failed) {
            return Err(refuse(code, reason));
        }
        let connection = login.connection.map_err(|reason| refuse(Rejection::NO_RESOURCES, reason))?;
        let remaining = match login.receives {
            ReceiveSource::Shared(_) => u16::MAX,
            ReceiveSource::Dedicated(card_quota) => {
                context.get_receive_quota(endpoints, card_quota).saturating_sub(entries.min(login.max_depth))
            }
        };
        let published = NvmeQueue { id, entry_count: entries, ..NvmeQueue::default() };
        let record = QueueRecord {
            id,
            entry_count: entries,
            max_io_depth: login.max_depth.min(remaining).max(MIN_ENTRIES),
            receives: login.receives,
            portal: portal.map_or(0, |(index, ..)| index),
            admin: None,
            deadline: context.now + CONNECT_TIMEOUT,
            published,
        };
        let private_data = Vec::from_array(QueueAcceptance::new().with_receive_entries(entries).0);
        Ok((connection, record, Acceptance { depth: entries, session: Session::Nvme(published), private_data }))
    }
}

impl NvmeControl {
    /// Says what the card with `index` offers from now on. Discovery controllers are told.
    pub(crate) fn set_portals(
        &mut self,
        context: &ControlContext,
        index: usize,
        offer: Option<(Guid, SubsystemConfig)>,
    ) {
        self.portals.cards[index] = offer;
        self.portals.generation = self.portals.generation.wrapping_add(1);
        for connection in self.controllers.keys() {
            if let Some(controller) = self.controllers[connection].as_mut().filter(|it| it.is_discovery()) {
                controller.raise_notice(context);
            }
        }
    }
}
