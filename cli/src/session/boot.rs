//! Builds and starts the machines of a session.

use std::os::unix::net::UnixStream;

use anyhow::Result;
use bareib_setup::{Cache, Qemu, progress};
use bareib_verbs::Guid;

use super::environment::environment;
use super::{Node, Session, SubnetManager, System};
use crate::lab::{PEER, PORTS, SECOND_PEER};
use crate::{Card, Lab, Machine, MachineId, appliance};

/// What QEMU calls the bus behind a root port.
const ROOT_PORT: &str = "upstream";

pub(super) struct Running {
    pub lab: Lab,
    pub target: MachineId,
    pub peer: MachineId,
    /// The standard output and standard error of a Linux peer.
    pub streams: Option<[UnixStream; 2]>,
}

pub(super) fn boot(session: &Session, cache: &Cache, qemu: Qemu) -> Result<Running> {
    let version = qemu.version();
    let mut lab = Lab::new(qemu)?;
    let mut linux = None;
    let mut machine = |role: &str, node: &Node, guids: &[Guid]| -> Result<Machine> {
        let machine = match (&node.system, &mut linux) {
            (System::File(path), _) => Machine::new(role, path),
            (System::Disc(path, firmware, drive), _) => Machine::new(role, path).through(cache, *firmware, *drive)?,
            (System::Embedded(bytes), _) => Machine::new(role, lab.store(role, bytes)?),
            (System::Linux, linux @ None) => {
                let environment = environment(session, session.boots_appliance(cache)?);
                let image = session.linux.assemble(cache, &lab, &environment, session.script.as_deref())?;
                linux.insert(image).machine(role)
            }
            (System::Linux, Some(image)) => image.machine(role),
        };
        let cpu_count = node.cpus.unwrap_or(1);
        let machine = match linux.as_ref().filter(|_| node.is_linux()) {
            Some(image) => machine.memory_mib(image.get_memory_mib(cpu_count)),
            None => machine,
        };
        let root_port = ["-device".into(), format!("pcie-root-port,id={ROOT_PORT}")];
        let machine = if node.root_port { machine.qemu_args(root_port) } else { machine };
        Ok(cards(node, guids).fold(machine, Machine::card).cpus(cpu_count.into()).append(&node.append))
    };
    let peer_guids = [PEER, SECOND_PEER].map(|index| Lab::guid(index, 0));
    let guids = session
        .configuration
        .as_ref()
        .map(|configuration| appliance::card_guids(configuration, &peer_guids[..1 + usize::from(session.second_peer)]))
        .transpose()?
        .unwrap_or_default();
    let (mut target, mut peer) = (machine("target", &session.target, &guids)?, machine("peer", &session.peer, &[])?);
    let mut second_peer = session.second_peer.then(|| machine("peer2", &session.peer, &[])).transpose()?;
    if let Some(configuration) = &session.configuration {
        target = appliance::equip(target, configuration, &lab)?;
        if let Some(lock_file) = &session.lock_file {
            lock_file.write(configuration.get_history())?;
        }
    }
    if session.subnet_manager == SubnetManager::Builtin {
        target = target.append("sm=builtin");
    }
    if session.target.is_linux() && session.peer.is_linux() {
        add_ethernet_link([&mut target, &mut peer], 0)?;
    }
    if let Some(second_peer) = &mut second_peer {
        add_ethernet_link([&mut peer, second_peer], 1)?;
    }
    let streams =
        if session.peer.is_linux() { Some([add_serial(&mut peer, 1, 3)?, add_serial(&mut peer, 2, 7)?]) } else { None };

    if let Some(path) = &session.pcap {
        lab.capture(path)?;
    }
    if let Some(path) = &session.trace {
        lab.trace(path, &[])?;
    }
    if let Some(recorder) = &session.recorder {
        lab.fabric().with(|fabric| fabric.record_usage(recorder));
    }
    let peers = if session.second_peer { "two peers" } else { "the peer" };
    progress(format_args!("booting the target and {peers} in QEMU {version}"));
    let (target, peer) = (lab.boot(target)?, lab.boot(peer)?);
    second_peer.map(|machine| lab.boot(machine)).transpose()?;
    lab.wire(session.wiring, PORTS)?;
    Ok(Running { lab, target, peer, streams })
}

/// The node's cards, and more of its first kind until each of `guids` has one.
fn cards(node: &Node, guids: &[Guid]) -> impl Iterator<Item = Card> {
    (0..guids.len().max(1 + usize::from(node.second_card.is_some()))).map(move |index| Card {
        kind: node.second_card.filter(|_| index == 1).unwrap_or(node.card),
        guid: guids.get(index).copied(),
        bus: (node.root_port && index == 0).then(|| ROOT_PORT.into()),
        ..Card::default()
    })
}

/// Adds an Ethernet card to each of two machines, and a private link between them.
fn add_ethernet_link(machines: [&mut Machine; 2], link_index: u8) -> Result<()> {
    let sockets: [UnixStream; 2] = UnixStream::pair()?.into();
    for ((machine, socket), end_number) in machines.into_iter().zip(sockets).zip(1..) {
        let backend = format!("socket,id=link{link_index},fd={}", machine.launch.inherit(socket));
        let mac = format!("02:00:00:00:{link_index:02x}:{end_number:02x}");
        let device = format!("virtio-net-pci,netdev=link{link_index},romfile=,mac={mac}");
        machine.launch.arguments.extend(["-netdev".into(), backend, "-device".into(), device]);
    }
    Ok(())
}

/// Adds the serial port `ttyS<index>`, and gives its far end.
fn add_serial(machine: &mut Machine, index: u8, interrupt: u8) -> Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    machine.launch.chardev(&format!("tty{index}"), theirs);
    let device = format!("isa-serial,chardev=tty{index},index={index},irq={interrupt}");
    machine.launch.arguments.extend(["-device".into(), device]);
    Ok(ours)
}
