//! Finding out what the ports can do, and setting them to InfiniBand.

use bareib_hca::{Card, Command};
use bareib_mlx4_layout::{CommandStatus, Opcode, PortCapabilities, SetPort};
use bareib_verbs::platform::Platform;
use bareib_verbs::wire::{Mad, Method, PortInfo, Smp, SmpAttribute};
use bareib_verbs::{Error, MAX_PORTS, Mtu, PortNumber, Wait};

/// The numbers of data lanes to offer, best first. A large MTU leaves buffers for fewer.
const LANES: [u8; 4] = [8, 4, 2, 1];

/// Notes which ports cannot do InfiniBand, and gives each port's largest MTU.
pub async fn survey<P: Platform>(wait: Wait, card: &mut Card<P>) -> Result<[Mtu; MAX_PORTS], Error> {
    let mut mtus = [Mtu::default(); MAX_PORTS];
    for (port, mtu) in (1..=card.capabilities.port_count).zip(&mut mtus) {
        // What the firmware suggests is not to be trusted, only what it says is possible.
        let found: PortCapabilities = card.query(wait, Opcode::QUERY_PORT, port.into()).await?;
        if !found.infiniband() {
            log::warn!("{}", Error::EthernetPort(PortNumber(port)));
            card.capabilities.ethernet_ports |= 1 << (port - 1);
        }
        *mtu = found.mtu();
    }
    Ok(mtus)
}

/// Sets a port to InfiniBand, with as many lanes as the firmware will give it.
pub async fn configure<P: Platform>(wait: Wait, card: &mut Card<P>, port: PortNumber, mtu: Mtu) -> Result<(), Error> {
    let query = Mad::smp(Method::GET, SmpAttribute::PORT_INFO, port.0.into());
    let plain = match card.ask_agent(wait, port, &query, None).await {
        Ok(info) => SetPort::new().with_capabilities(PortInfo(Smp(info.0).data()).capabilities()),
        // Sound firmware may refuse, since the port is not yet set to InfiniBand.
        Err(error @ Error::CommandFailed { status, .. }) if CommandStatus(status) != CommandStatus::INTERNAL_ERROR => {
            log::warn!("port {port} starts with no capabilities: {error}");
            SetPort::new()
        }
        Err(error) => return Err(error),
    };
    let sized = plain.with_change_mtu(true).with_mtu(mtu).with_change_lanes(true);
    let mut outcome = Ok(0);
    // Old firmware takes no sizes at all, and keeps its own.
    for settings in LANES.map(|lanes| sized.with_lanes(lanes)).into_iter().chain([plain]) {
        outcome = card.run(wait, Command::new(Opcode::SET_PORT, port.0.into()), &settings.0).await;
        if !matches!(outcome, Err(Error::CommandFailed { .. })) {
            break;
        }
    }
    outcome.map(drop)
}
