//! What runs on an open card, as the configuration says for its GUID.

use core::array;
use core::convert::Infallible;
use core::fmt::{Display, Write};
use core::pin::pin;

use bareib_boot::{Card, Error};
use bareib_cm::Manager;
use bareib_ipoib::{Interface, Ipoib, MAX_INTERFACES};
use bareib_kernel::{println, with_tasks};
use bareib_mad::SubnetManager;
use bareib_storage::ServiceConfig;
use bareib_storage::nvmeof::{MAX_PORTALS, Portal, SubsystemConfig};
use bareib_storage_config::limits::MAX_CARDS;
use bareib_storage_config::{Address, Port};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{Device, Guid, MAX_PORTS, PortNumber, Wait};
use heapless::{String, Vec};

use crate::Appliance;
use crate::link_check::LinkCheck;

/// How long a port is given before the console says what it waits for.
const PATIENCE: Duration = Duration::from_secs(2);

/// The lasting state of one card's services.
pub struct Services {
    pub ipoib: &'static Ipoib<Card>,
    pub subnet_managers: &'static [SubnetManager<Card>; MAX_PORTS],
    link_check: &'static LinkCheck,
}

impl Services {
    pub fn of_card(index: usize) -> Self {
        static IPOIB: [Ipoib<Card>; MAX_CARDS] = [const { Ipoib::new() }; _];
        static SUBNET_MANAGERS: [[SubnetManager<Card>; MAX_PORTS]; MAX_CARDS] =
            [const { [const { SubnetManager::new() }; _] }; _];
        static LINK_CHECKS: [LinkCheck; MAX_CARDS] = [const { LinkCheck::new() }; _];
        Self { ipoib: &IPOIB[index], subnet_managers: &SUBNET_MANAGERS[index], link_check: &LINK_CHECKS[index] }
    }

    /// Runs until the storage target ends on this card. Any other service fails alone.
    pub async fn run(&self, wait: Wait, appliance: &Appliance, manager: &'static Manager<Card>) -> Result<(), Error> {
        let device = manager.device();
        let mut description = String::<64>::new();
        write!(description, "bareib {}", appliance.settings.name).map_err(|_| "the appliance's name is too long")?;
        device.set_description(wait, &description).await?;
        let interfaces = appliance.interfaces(device);
        if appliance.config.ports().next().is_some() && appliance.config.ports().all(|port| port.card != device.guid())
        {
            log::warn!("card {} is not in the configuration, so it serves no storage", device.guid());
        }

        let ipoib = pin!(async { report(device, "IPoIB", self.ipoib.run(wait, manager.agent(), &interfaces).await) });
        let link_check = pin!(async {
            if appliance.settings.link_check {
                report(device, "the link check", self.link_check.serve(wait, manager).await);
            }
        });
        let ports = pin!(async { report(device, "the watch on its ports", report_ports(wait, device).await) });
        let subnet = pin!(async {
            if appliance.settings.subnet_manager {
                let outcome = SubnetManager::run_on_every_port(self.subnet_managers, wait, manager.agent()).await;
                report(device, "the subnet manager", outcome);
            }
        });
        let storage = pin!(async {
            let store = appliance.changed.until(wait, || appliance.store.get()).await;
            Ok(store.target.serve(wait, manager, &appliance.service(device.guid())).await?)
        });
        with_tasks([ipoib, link_check, ports, subnet], storage).await
    }
}

impl Appliance {
    /// What a port serves. If the configuration lists no card, that is SRP.
    pub fn port(&self, card: Guid, number: PortNumber) -> Port {
        let unlisted = Port { card, number, srp: self.config.ports().next().is_none(), nvme_of: false };
        self.config.ports().find(|port| (port.card, port.number) == (card, number)).unwrap_or(unlisted)
    }

    fn service(&self, card: Guid) -> ServiceConfig {
        let ports: [Port; MAX_PORTS] = array::from_fn(|index| self.port(card, PortNumber(index as u8 + 1)));
        let shares = self.settings.shared_receive_queue && ports.iter().any(|port| port.srp || port.nvme_of);
        let share = self.settings.limits.commands / self.slots.len() as u16;
        let addresses =
            self.config.addresses().filter(|address| address.card == card && self.port(card, address.port).nvme_of);
        let portals =
            addresses.map(|Address { port, partition, ip, .. }| Portal { pkey: partition, ..Portal::new(port, ip) });
        ServiceConfig {
            name: self.settings.name,
            srp: ports.map(|port| port.srp),
            nvme: SubsystemConfig {
                name: self.settings.nqn,
                port_number: self.settings.nvme_port,
                portals: portals.take(MAX_PORTALS).collect(),
                ..SubsystemConfig::default()
            },
            shared_receives: if shares { share } else { 0 },
            ..ServiceConfig::default()
        }
    }

    fn interfaces(&self, device: &Device<Card>) -> Vec<Interface, MAX_INTERFACES> {
        let interface = |Address { card, port, partition, ip, prefix_length }| {
            device.port(port).inspect_err(|_| log::warn!("card {card} has no InfiniBand port {port} for {ip}")).ok()?;
            Some(Interface { pkey: partition, ..Interface::new(port, ip, prefix_length) })
        };
        let own = self.config.addresses().filter(|address| address.card == device.guid());
        own.filter_map(interface).take(MAX_INTERFACES).collect()
    }
}

fn report(device: &Device<Card>, service: &str, Err(error): Result<Infallible, impl Display>) {
    // A card's fault is reported once, not by each of its users.
    if device.fault().is_none() {
        log::error!("card {}: {service} has stopped: {error}", device.guid());
    }
}

/// Prints a line each time that a port's standing changes.
async fn report_ports(wait: Wait, device: &'static Device<Card>) -> Result<Infallible, Error> {
    let mut reported = [None; MAX_PORTS];
    let card = device.guid();
    loop {
        for (port, reported) in device.capabilities()?.ports().zip(&mut reported) {
            let standing = device.wait_for_port(wait, port, PATIENCE).await.map(|active| (active.lid, active.gid()));
            match standing {
                _ if reported.replace(standing) == Some(standing) => {}
                Ok((lid, gid)) => println!("card {card}: port {port} is Active: LID {lid}, GID {gid}"),
                Err(lack @ (bareib_verbs::Error::NoLink(_) | bareib_verbs::Error::NoSubnetManager(_))) => {
                    println!("card {card}: {lack}")
                }
                Err(error) => return Err(error.into()),
            }
        }
        device.sleep(wait, PATIENCE).await;
    }
}
