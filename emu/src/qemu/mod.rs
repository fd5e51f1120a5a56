//! Attaches emulated cards to an unmodified QEMU, and runs their fabric in real time.

mod live;
mod memory;
mod proxy;
mod qtest;
mod vfio;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::process::Command;

use command_fds::CommandFdExt;
pub use live::LiveFabric;

use crate::{CardConfig, CardId};

/// How a card reaches QEMU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// `x-pci-proxy-dev`, with interrupts written through qtest. BARs are 32 bits wide.
    Proxy,
    /// `vfio-user-pci`.
    VfioUser,
}

/// What one QEMU must be started with to find its cards.
///
/// Its RAM must come from a shared `memory-backend-memfd`, which the cards map for DMA.
#[derive(Default)]
pub struct Launch {
    /// Arguments for its command line.
    pub arguments: Vec<String>,
    descriptors: Vec<OwnedFd>,
    qtest: Option<qtest::Interrupts>,
}

impl Launch {
    /// Has QEMU inherit `descriptor`, and gives the number under which it does.
    pub fn inherit(&mut self, descriptor: impl Into<OwnedFd>) -> RawFd {
        // It keeps its number, so it displaces none that this process has inherited for QEMU.
        self.descriptors.push_mut(descriptor.into()).as_raw_fd()
    }

    /// Makes a connected socket into QEMU's character device `id`.
    pub fn chardev(&mut self, id: &str, socket: impl Into<OwnedFd>) {
        let number = self.inherit(socket);
        self.arguments.extend(["-chardev".into(), format!("socket,id={id},fd={number}")]);
    }

    /// Adds a card to `fabric` and to this QEMU, on the PCI bus named `bus` or else on the root bus.
    ///
    /// `folder` is a private place for a socket. The card is reset when QEMU ends.
    pub fn attach(
        &mut self,
        fabric: &LiveFabric,
        route: Route,
        config: CardConfig,
        bus: Option<&str>,
        folder: &Path,
    ) -> io::Result<CardId> {
        let id = format!("hca-{:x}", config.guid.0);
        let (card, mut device) = match route {
            Route::Proxy => proxy::attach(self, fabric, config)?,
            Route::VfioUser => vfio::attach(fabric, config, &folder.join(&id))?,
        };
        device["id"] = id.into();
        if let Some(bus) = bus {
            device["bus"] = bus.into();
        }
        self.arguments.extend(["-device".into(), device.to_string()]);
        Ok(card)
    }

    /// Gives `qemu` the arguments and descriptors. Drop it once it is spawned, or the cards never see QEMU end.
    pub fn apply(self, qemu: &mut Command) {
        qemu.args(self.arguments).preserved_fds(self.descriptors);
    }
}
