//! Serves the clients of Linux's `ucmatose` and `udaddy`, so that stock tools can check a link.

pub mod connections;
pub mod datagrams;
pub mod messages;

use core::convert::Infallible;

use bareib_boot::{Card, Error};
use bareib_cm::{Channel, ChannelStorage, Listen, Manager};
use bareib_verbs::{ServiceId, Wait};
use embassy_futures::select::{Either, select};

/// How many connections are served at once.
pub const MAX_CONNECTIONS: usize = 256;

/// Room for the checks on one card, to be put in a `static`.
pub struct LinkCheck {
    /// Two more, for the listener and for a request that is to be rejected.
    connections: ChannelStorage<Card, { MAX_CONNECTIONS + 2 }>,
    datagrams: ChannelStorage<Card, 16>,
}

impl LinkCheck {
    pub const fn new() -> Self {
        Self { connections: ChannelStorage::new(), datagrams: ChannelStorage::new() }
    }

    /// Serves both until the device fails.
    pub async fn serve(&'static self, wait: Wait, manager: &'static Manager<Card>) -> Result<Infallible, Error> {
        let pd = manager.device().create_pd(wait).await?;
        let channels @ [for_connections, for_datagrams] = [self.connections.open(), self.datagrams.open()];
        // What is left from before the card was reset.
        channels.iter().for_each(|channel| channel.close(wait));
        let connections = connections::serve(wait, manager, for_connections, &pd);
        let (Either::First(outcome) | Either::Second(outcome)) =
            select(connections, datagrams::serve(wait, manager, for_datagrams, &pd)).await;
        outcome
    }
}

/// Makes the requests for `service` come to `channel`.
fn listen(manager: &'static Manager<Card>, channel: &'static Channel<Card>, service: ServiceId) -> Result<(), Error> {
    channel.attach(manager)?;
    let listener = channel.create(manager.device().guid(), u64::MAX)?;
    Ok(listener.listen(Listen { backlog: MAX_CONNECTIONS as u16, ..Listen::new(service) })?)
}
