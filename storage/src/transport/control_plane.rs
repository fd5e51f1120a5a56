//! The control plane's event loop: it takes the poll groups' events and requests to their protocols.

use bareib_verbs::driver::Driver;
use bareib_verbs::platform::{MAX_CPUS, Platform, PlatformError};
use bareib_verbs::time::Instant;
use bareib_verbs::{SrqRef, Wait};
use heapless::Vec;

use super::connection::CmConnection;
use super::{MAX_CARDS, ServiceConfig};
use crate::control::{ControlContext, TIMER_PERIOD};
use crate::poll_group::{ConnectionId, PollGroup};
use crate::protocol::ProtocolControls;
use crate::table::{Links, List, Table};
use crate::{Protocol, UnitId, Usage};

/// The maximum number of requests that one poll takes from one group, so that other tasks get to run.
const MAX_REQUESTS_PER_POLL: usize = 32;

/// A card that the target serves on.
pub struct Card<D: Driver> {
    pub service: ServiceConfig,
    /// One for each CPU, or none.
    pub srqs: Vec<SrqRef<D>, MAX_CPUS>,
    pub srq_depth: u16,
    /// Connections that need a firmware command from its task.
    pub work_queue: List<ConnectionId>,
    pub connection_count: u16,
    /// Whether it refuses logins, and its task ends with its last connection.
    pub is_leaving: bool,
}

pub struct ControlPlane<D: Driver> {
    pub context: ControlContext,
    pub protocols: ProtocolControls,
    pub(super) cards: [Option<Card<D>>; MAX_CARDS],
    pub(super) connections: Table<ConnectionId, Option<CmConnection<D>>>,
    pub(super) work_links: Links<ConnectionId>,
    /// Whether the cards' tasks must be woken.
    pub(super) has_card_work: bool,
    pub(super) next_timer: Instant,
    /// The number of event log entries that have gone to the `log` crate.
    pub(super) logged_count: u64,
}

impl<D: Driver> ControlPlane<D> {
    pub fn new(wait: Wait, platform: &impl Platform, context: ControlContext) -> Result<Self, PlatformError> {
        Ok(Self {
            protocols: ProtocolControls::new(wait, platform, &context.limits)?,
            cards: [const { None }; _],
            connections: Table::new(wait, platform, context.limits.channels, |_| None)?,
            work_links: Links::new(wait, platform, context.limits.channels)?,
            has_card_work: false,
            next_timer: Instant::ZERO,
            logged_count: 0,
            context,
        })
    }

    pub fn has_cards(&self) -> bool {
        self.cards.iter().any(Option::is_some)
    }

    /// Publishes an edit of the catalog, and tells the sessions that it affects.
    pub fn commit_catalog(&mut self, removed_unit: Option<UnitId>) {
        self.context.publish_catalog();
        for protocol in Protocol::ALL {
            self.protocols.get_mut(protocol).handle_catalog_change(&mut self.context, removed_unit);
        }
        self.context.catalog.clear_changes();
    }

    /// Handles every connection event, including those that this causes on other CPUs.
    pub(super) fn poll_connections(&mut self) {
        let take_events = |context: &ControlContext, cpu| context.with_group(cpu, PollGroup::take_connection_events);
        while let Some((id, events)) = (0..self.context.cpu_count).find_map(|cpu| take_events(&self.context, cpu)) {
            self.handle_connection_events(id, events);
        }
    }

    pub(super) fn poll_requests(&mut self) {
        let (context, mut has_progress) = (&mut self.context, false);
        for cpu in 0..context.cpu_count {
            while let Some(event) = context.with_group(cpu, PollGroup::pop_event) {
                context.log_event(event);
            }
            for _ in 0..MAX_REQUESTS_PER_POLL {
                let Some((request, is_paused)) = context.with_group(cpu, PollGroup::pop_control_request) else { break };
                let connection = request.handle.connection;
                self.protocols
                    .get_mut(context.get_connection(connection).endpoints.protocol)
                    .handle_request(context, request);
                if is_paused {
                    context.with_group(cpu, |group| group.resume_responses(connection));
                }
            }
            has_progress |= context.with_group(cpu, |group| {
                group.resume_deferred_request();
                group.take_progress()
            });
        }
        if has_progress {
            Protocol::ALL.into_iter().for_each(|protocol| self.protocols.get_mut(protocol).handle_progress(context));
        }
    }

    pub(super) fn poll_timer(&mut self) {
        if self.context.now < self.next_timer {
            return;
        }
        self.next_timer = self.context.now + TIMER_PERIOD;
        let empty_srqs = self.iter_srqs().filter(|(_, posted_count)| *posted_count == 0);
        self.context.check_health(empty_srqs.fold(0, |cpus, (cpu, _)| cpus | 1 << cpu));
        Protocol::ALL.into_iter().for_each(|protocol| self.protocols.get_mut(protocol).handle_timer(&mut self.context));
    }

    /// Each SRQ's CPU, and its number of posted receives.
    fn iter_srqs(&self) -> impl Iterator<Item = (usize, u16)> {
        let cards = self.cards.iter().flatten();
        cards.flat_map(|card| card.srqs.iter().map(|srq| card.srq_depth - srq.receive_room() as u16).enumerate())
    }

    pub fn get_usage(&self) -> Usage {
        let (context, mut usage) = (&self.context, Usage::default());
        usage.claimed_commands = context.limits.commands - context.count_free_receive_buffers();
        usage.posted_commands = self.iter_srqs().map(|(_, posted_count)| posted_count).sum();
        for (id, record) in context.iter_connections() {
            usage.channels += 1;
            usage.active_commands += context.get_activity(id).active_count;
            let qp = self.connections[id].as_ref().and_then(|connection| connection.qp.as_ref());
            if let Some(qp) = qp.filter(|_| record.is_open && record.receive_count != 0) {
                usage.posted_commands += record.receive_count.saturating_sub(qp.receive_room() as u16);
            }
        }
        context.for_each_group(|group| usage.chunks += group.get_used_buffer_count());
        usage
    }
}
