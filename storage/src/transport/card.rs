//! The task that serves one card: it listens, runs every firmware command, and polls the control plane.

use core::sync::atomic::Ordering::Relaxed;

use bareib_cm::rdma::PortSpace;
use bareib_cm::{IdRef, Listen, Manager, Offer};
use bareib_verbs::driver::Driver;
use bareib_verbs::time::Clock;
use bareib_verbs::{Device, DeviceListener, Features, MAX_PORTS, PortNumber, QpState, Wait};
use embassy_futures::select::select;
use embassy_futures::yield_now;

use super::MAX_CARDS;
use super::connection::{CmState, WorkItem};
use super::control_plane::{Card, ControlPlane};
use super::handlers::{CmContext, ConnectionKey};
use super::poller::AttachedQp;
use super::queues::CardQueues;
use crate::poll_group::{ReceiveQueue, RequestId};
use crate::table::{Key, List};
use crate::{DisconnectReason, Error, Event, Protocol, Target, nvmeof, srp};

/// What a target offers on one card.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceConfig {
    /// The target's name in SRP discovery. It is truncated to 63 bytes.
    pub name: &'static str,
    /// The ports that serve SRP.
    pub srp: [bool; MAX_PORTS],
    /// The NVMe over Fabrics subsystem and its addresses.
    pub nvme: nvmeof::SubsystemConfig,
    /// How many of the target's receive buffers go to this card's SRQs, divided among the CPUs. With 0, or on a card
    /// without SRQs, each connection has its own receive queue. Those then take at most this many in total, unless it
    /// is 0, so that other cards keep their shares.
    pub shared_receives: u16,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl Default for ServiceConfig {
    fn default() -> Self {
        Self {
            name: "bareib",
            srp: [true; _],
            nvme: nvmeof::SubsystemConfig::default(),
            shared_receives: 512,
            _non_exhaustive: (),
        }
    }
}

impl ServiceConfig {
    pub(super) fn offers(&self, protocol: Protocol, port: PortNumber) -> bool {
        match protocol {
            Protocol::Srp => usize::from(port.0).checked_sub(1).and_then(|index| self.srp.get(index)) == Some(&true),
            Protocol::Nvme => self.nvme.portals.iter().any(|portal| portal.port == port),
        }
    }
}

impl<D: Driver> Target<D> {
    /// Serves on a card until the target [stops](Self::stop), or with an error until the card fails or closes.
    ///
    /// Run it to completion: a future that is dropped keeps its sessions and its receive buffers. It may be called again
    /// for a card that has been reopened.
    pub async fn serve(
        &'static self,
        wait: Wait,
        cm: &'static Manager<D>,
        service: &ServiceConfig,
    ) -> Result<(), Error> {
        let device = cm.device();
        service.nvme.check()?;
        let queues = CardQueues::create(wait, self, device, service.shared_receives).await?;
        let card = self.with_control(|control| self.add_card(control, service, &queues))?;
        let listener = self.device_listeners[usize::from(card)].call_once(|| DeviceListener::new(self));
        let result = match device.register_listener(listener) {
            Ok(()) => self.listen_and_serve(wait, cm, service, card, &queues).await,
            Err(error) => Err(error.into()),
        };
        device.unregister_listener(wait, listener);
        queues.destroy(wait).await;
        self.with_control(|control| self.remove_card(control, card));
        while self.print_next_event() {}
        result.and(if self.is_stopping.load(Relaxed) { Ok(()) } else { Err(bareib_cm::Error::DeviceRemoved.into()) })
    }

    /// Locks the control plane for `operation`, and then wakes the tasks that it has given work.
    pub(crate) fn with_control<T>(&self, operation: impl FnOnce(&mut ControlPlane<D>) -> T) -> T {
        let mut control = self.control.lock();
        let result = operation(&mut control);
        let has_card_work = core::mem::take(&mut control.has_card_work);
        drop(control);
        if has_card_work {
            self.pollers.control_signal.notify();
        }
        result
    }

    fn add_card(
        &self,
        control: &mut ControlPlane<D>,
        service: &ServiceConfig,
        queues: &CardQueues<D>,
    ) -> Result<u8, Error> {
        let index = control.cards.iter().position(Option::is_none).ok_or(Error::TooManyCards(MAX_CARDS))?;
        let (queue, srq_depth) = (ReceiveQueue::Shared(index as u8), queues.srq_depth);
        let (requested, free) =
            (srq_depth * queues.iter_srqs().count() as u16, control.context.count_free_receive_buffers());
        if requested > free {
            return Err(Error::TooFewCommands { requested, free });
        }
        for (cpu, srq) in queues.iter_srqs().enumerate() {
            control.context.assign_receive_buffers(cpu, queue, srq_depth);
            self.pollers.with_poller(cpu, |poller| {
                poller.srqs[index] = Some(srq);
                poller.group.repost_receives(queue);
            });
        }
        control.cards[index] = Some(Card {
            service: service.clone(),
            srqs: queues.iter_srqs().collect(),
            srq_depth,
            work_queue: List::default(),
            connection_count: 0,
            is_leaving: self.is_stopping.load(Relaxed),
        });
        self.inbox.lock().devices[index] = Some(queues.device());
        let offer = (queues.device().guid(), service.nvme.clone());
        control.protocols.nvme.set_portals(&control.context, index, Some(offer));
        Ok(index as u8)
    }

    fn remove_card(&self, control: &mut ControlPlane<D>, card: u8) {
        let index = usize::from(card);
        self.inbox.lock().devices[index] = None;
        // This also rejects the card's last pending logins, before another card gets its index.
        self.poll_inbox(control);
        for cpu in 0..self.pollers.cpu_count() {
            self.pollers.with_poller(cpu, |poller| poller.srqs[index] = None);
            control.context.reclaim_receive_buffers(cpu, ReceiveQueue::Shared(card));
        }
        (control.cards[index], control.has_card_work) = (None, true);
        control.protocols.nvme.set_portals(&control.context, index, None);
    }

    async fn listen_and_serve(
        &'static self,
        wait: Wait,
        cm: &'static Manager<D>,
        service: &ServiceConfig,
        card: u8,
        queues: &CardQueues<D>,
    ) -> Result<(), Error> {
        let (device, discovery) = (cm.device(), &self.srp_discovery[usize::from(card)]);
        let listen = |protocol, service| {
            let listener = cm.create(self, CmContext::Listener { card, protocol }.encode())?;
            listener.listen(Listen { backlog: 64, ..Listen::new(service) }).map(|()| listener)
        };
        // From the first listener on there may be connections, so every exit leads through their work items.
        let start_listening = async {
            let ports = device.capabilities()?.ports().filter(|port| service.offers(Protocol::Srp, *port));
            let ports = ports.inspect(|port| self.shared.protocols.scsi.add_port(device.guid(), *port));
            discovery.announce(wait, cm.agent(), ports, service.name, self.limits().depth).await?;
            let nvme = PortSpace::TCP.service(service.nvme.port_number);
            let nvme = service.nvme.portals.first().map(|_| listen(Protocol::Nvme, nvme));
            Ok::<_, Error>((listen(Protocol::Srp, srp::service(device.guid()))?, nvme.transpose()?))
        };
        let listeners = start_listening.await;
        self.with_control(|control| match listeners {
            Ok(_) => control.context.log_event(Event::Card { card: device.guid(), serving: true }),
            Err(_) => control.leave_card(card, DisconnectReason::Card),
        });
        select(self.run_work_items(wait, card, queues), self.run_control_plane(wait, device)).await;
        discovery.withdraw(wait).await;
        drop(listeners?);
        self.with_control(|control| control.context.log_event(Event::Card { card: device.guid(), serving: false }));
        Ok(())
    }

    /// Sets connections up and tears them down, until the card is leaving and has none.
    async fn run_work_items(&'static self, wait: Wait, card: u8, queues: &CardQueues<D>) {
        let get_next = || {
            let control = &mut *self.control.lock();
            let Card { is_leaving, connection_count, .. } = *control.cards[usize::from(card)].as_ref()?;
            if is_leaving && connection_count == 0 { Some(None) } else { control.pop_work_item(card).map(Some) }
        };
        while let Some((key, id, item)) = self.pollers.control_signal.until(wait, get_next).await {
            let result = match item {
                WorkItem::Accept => self.accept_connection(wait, queues, key, id).await,
                WorkItem::MoveToRts => self.move_to_rts(wait, key, id).await,
                WorkItem::Detach => {
                    self.detach_connection(wait, card, key, id).await;
                    Ok(())
                }
            };
            if let Err(error) = result {
                log::warn!("a storage connection failed: {error}");
                self.with_control(|control| control.context.close_connection(key.id, DisconnectReason::Card));
            }
        }
    }

    async fn accept_connection(
        &'static self,
        wait: Wait,
        queues: &CardQueues<D>,
        key: ConnectionKey,
        id: IdRef<D>,
    ) -> Result<(), Error> {
        let receive_count = self.control.lock().context.get_connection(key.id).receive_count;
        let owner = queues.create_qp(wait, self, key, receive_count.max(1)).await?;
        let can_invalidate = queues.device().capabilities()?.features.contains(Features::FAST_REGISTRATION);
        let qp = *owner;
        if let Some(connection) = &mut self.control.lock().connections[key.id] {
            connection.qp = Some(owner);
        }
        id.move_qp(wait, qp, &[QpState::Init, QpState::Rtr]).await?;
        let private_data = match &self.control.lock().connections[key.id] {
            Some(connection) if connection.state != CmState::Closing => connection.private_data.clone(),
            _ => return Ok(()),
        };
        self.pollers.with_poller(key.cpu, |poller| {
            poller.qps[key.id] = Some(AttachedQp { qp, can_invalidate });
            if receive_count != 0 {
                poller.group.repost_receives(ReceiveQueue::Dedicated(key.id));
            }
        });
        // The target serves no RDMA read: it starts every transfer itself.
        Ok(id.accept(qp, &Offer { responder_resources: 0, ..Offer::new(&private_data) })?)
    }

    async fn move_to_rts(&self, wait: Wait, key: ConnectionKey, id: IdRef<D>) -> Result<(), Error> {
        let qp = self.control.lock().connections[key.id].as_ref().and_then(|it| it.qp.as_deref().copied());
        let Some(qp) = qp else { return Ok(()) };
        id.move_qp(wait, qp, &[QpState::Rts]).await?;
        self.with_control(|control| control.handle_connected(key.id));
        Ok(())
    }

    async fn detach_connection(&self, wait: Wait, card: u8, key: ConnectionKey, id: IdRef<D>) {
        self.pollers.with_poller(key.cpu, |poller| poller.qps[key.id] = None);
        let qp = self.control.lock().connections[key.id].as_mut().and_then(|connection| connection.qp.take());
        if let Some(qp) = qp {
            // After a card's failure the QP has gone already.
            let _ = qp.destroy(wait).await;
        }
        id.destroy(wait);
        self.pollers.with_poller(key.cpu, |poller| {
            if let Some(srq) = poller.srqs[usize::from(card)] {
                srq.for_each_posted(|id| poller.group.mark_receive_posted(RequestId::new(id as u16)));
                poller.group.repost_receives(ReceiveQueue::Shared(card));
            }
        });
        self.pollers.with_poller(key.cpu, |poller| poller.group.detach_connection(key.id));
    }

    async fn run_control_plane(&self, wait: Wait, device: &Device<D>) {
        loop {
            let (next_timer, pollers) = (self.control.lock().next_timer, self.pollers);
            let work = pollers.control_signal.until(wait, || pollers.has_control_work().then_some(()));
            select(work, device.sleep_until(wait, next_timer)).await;
            pollers.clear_control_work();
            self.with_control(|control| {
                control.context.now = device.now();
                self.poll_inbox(control);
                control.poll_requests();
                control.poll_timer();
            });
            if self.print_next_event() {
                pollers.wake_control_plane();
            }
            yield_now().await;
        }
    }

    /// Handles card failures and logins, each after the connection events that preceded it.
    fn poll_inbox(&self, control: &mut ControlPlane<D>) {
        let has_failed = core::mem::take(&mut self.inbox.lock().has_failed);
        for (card, _) in (0..).zip(has_failed).filter(|(_, has_failed)| *has_failed) {
            control.leave_card(card, DisconnectReason::Card);
        }
        loop {
            let login = self.inbox.lock().logins.pop_front();
            control.poll_connections();
            let Some(login) = login else { return };
            control.handle_login(login);
        }
    }

    /// Passes the oldest entry of the event log that has not been printed to the `log` crate. Returns whether there was one.
    fn print_next_event(&self) -> bool {
        let entry = self.with_control(|control| {
            self.pollers
                .event_log
                .get_entry(control.logged_count)
                .inspect(|entry| control.logged_count = entry.number + 1)
        });
        match entry.as_ref().map(|entry| &entry.event) {
            Some(event @ (Event::Refused { .. } | Event::DiskFailed { .. } | Event::LostWrites(_))) => {
                log::warn!("{event}")
            }
            Some(event) => log::info!("{event}"),
            None => {}
        }
        entry.is_some()
    }
}
