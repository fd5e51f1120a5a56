//! What `init` and the user's scripts are told about a session.

use std::net::Ipv4Addr;

use bareib_storage_config::Address;
use bareib_verbs::{Gid, Guid, PKey};

use super::{Session, SubnetManager, terminal};
use crate::lab::{PEER, PORTS, SECOND_PEER, TARGET};
use crate::{Configuration, Lab, Wiring};

/// The addresses on the private Ethernet link, from a range that is reserved for examples.
const TARGET_IP: &str = "198.51.100.1";
const PEER_IP: &str = "198.51.100.2";
/// The two ends of the link from the peer to the second peer, a /30 network.
const PEER2_LINK_IP: &str = "198.51.100.129";
const PEER2_IP: &str = "198.51.100.130";

/// The peer's name as an NVMe host.
const PEER_NQN: &str = "nqn.2026-12.org.bareib:peer";
const PEER2_NQN: &str = "nqn.2026-12.org.bareib:peer2";

pub(super) fn environment(session: &Session, boots_appliance: bool) -> Vec<(&'static str, String)> {
    let configured = session.configuration.as_ref().and_then(|configuration| configuration.cards().first().copied());
    let (target, peer) = (configured.unwrap_or(Lab::guid(TARGET, 0)), Lab::guid(PEER, 0));
    let guid = |card: Guid, port| Guid(card.0 + port);
    let gid = |card, port| Gid::new(Gid::DEFAULT_PREFIX, guid(card, port)).to_string();
    let two_kernels = session.target.is_linux() && session.peer.is_linux();
    let direct = session.wiring == Wiring::Direct;
    let opensm = match session.subnet_manager {
        SubnetManager::Opensm if session.peer.is_linux() => "peer",
        SubnetManager::Opensm => "target",
        _ => "",
    };
    let ports = session.target.card.ports().min(session.peer.card.ports());
    let wait_ports = match session.subnet_manager {
        _ if session.no_wait => "",
        SubnetManager::None => "",
        // Whether another image brings up the far end of the second cable is its own affair.
        _ if ports < PORTS || direct && !two_kernels && !boots_appliance => "1",
        _ => "1 2",
    };
    let (rows, columns) = terminal::size();
    let mut environment = vec![
        ("TARGET_GUID", guid(target, 1).to_string()),
        ("TARGET_GID", gid(target, 1)),
        ("TARGET_GID2", gid(target, 2)),
        ("PEER_GUID", guid(peer, 1).to_string()),
        ("PEER_GID", gid(peer, 1)),
        ("PEER_GID2", gid(peer, 2)),
        ("PEER_NQN", PEER_NQN.into()),
        ("OPENSM", opensm.into()),
        ("SUBNET_PORTS", if direct && ports == PORTS { "1 2" } else { "1" }.into()),
        ("WAIT_PORTS", wait_ports.into()),
        ("LINES", rows.to_string()),
        ("COLUMNS", columns.to_string()),
    ];
    if boots_appliance {
        environment.push(("APPLIANCE", "1".into()));
    }
    if two_kernels {
        environment.extend([("TARGET_IP", TARGET_IP.into()), ("PEER_IP", PEER_IP.into())]);
    }
    if session.second_peer {
        let second_peer = Lab::guid(SECOND_PEER, 0);
        environment.extend([
            ("PEER2_GUID", guid(second_peer, 1).to_string()),
            ("PEER2_GID", gid(second_peer, 1)),
            ("PEER2_GID2", gid(second_peer, 2)),
            ("PEER2_NQN", PEER2_NQN.into()),
            ("PEER2_IP", PEER2_IP.into()),
            ("PEER2_LINK_IP", PEER2_LINK_IP.into()),
        ]);
    }
    if let Some(configuration) = &session.configuration {
        let [peer_networks, second_peer_networks] = assign_ipoib_addresses(configuration, ports);
        environment.extend([("TARGET_NQN", configuration.settings.nqn.clone()), ("IPOIB", peer_networks)]);
        environment.extend(session.second_peer.then_some(("PEER2_IPOIB", second_peer_networks)));
    }
    environment
}

/// Returns the networks of the peer and of the second peer. No address is assigned twice.
fn assign_ipoib_addresses(configuration: &Configuration, ports: u8) -> [String; 2] {
    let mut taken: Vec<_> = configuration.addresses.iter().map(|address| address.ip).collect();
    [PEER, SECOND_PEER].map(|_| ipoib(configuration, ports, &mut taken))
}

/// A word `PORT,PARTITION,OWN/PREFIX,TARGET` for each network of the target, which the peer joins on the same port.
fn ipoib(configuration: &Configuration, ports: u8, taken: &mut Vec<Ipv4Addr>) -> String {
    let mut joined = Vec::new();
    let mut words = Vec::new();
    for &Address { port, partition, ip, prefix_length, .. } in &configuration.addresses {
        let host_bits = u32::MAX >> prefix_length;
        let network = ip.to_bits() & !host_bits;
        // From the top, which leaves the low addresses to scripts.
        let mut hosts = (1..host_bits).rev().map(|host| Ipv4Addr::from_bits(network | host));
        if let Some(own) = hosts.find(|host| !taken.contains(host))
            && port.0 <= ports
            && !joined.contains(&(port, partition, network))
        {
            taken.push(own);
            joined.push((port, partition, network));
            let partition = if partition == PKey::DEFAULT { String::new() } else { format!("{:04x}", partition.0) };
            words.push(format!("{port},{partition},{own}/{prefix_length},{ip}"));
        }
    }
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peer_joins_each_network_that_its_ports_reach() {
        let configuration = Configuration::of_lab();
        let get_networks = |ports| assign_ipoib_addresses(&configuration, ports)[0].clone();
        assert_eq!(get_networks(2), "1,,192.0.2.254/24,192.0.2.1 2,,203.0.113.254/24,203.0.113.1");
        assert_eq!(get_networks(1), "1,,192.0.2.254/24,192.0.2.1");
    }

    #[test]
    fn the_second_peer_gets_the_next_free_addresses() {
        let [_, networks] = assign_ipoib_addresses(&Configuration::of_lab(), 2);
        assert_eq!(networks, "1,,192.0.2.253/24,192.0.2.1 2,,203.0.113.253/24,203.0.113.1");
    }
}
