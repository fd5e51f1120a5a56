//! The commands and events of ports, and the way to the firmware's management agents.

use bareib_hca_layout::{CommandStatus, Eqe, EventSubtype, EventType, MAD_IGNORE_M_KEY, MadTarget, Opcode, SetPort};
use bareib_verbs::wire::{Class, Mad, MadStatus, PortInfo};
use bareib_verbs::{Mtu, PortNumber};

use super::{Command, Core, Family, Outcome, Refusal};
use crate::Packet;
use crate::net::{Port, PortChange, record_hop, reply_to};

impl<F: Family> Core<F> {
    pub fn numbered_port(&mut self, number: u32) -> Outcome<&mut Port> {
        let port = u8::try_from(number).ok().and_then(|number| self.node.port(PortNumber(number)));
        port.ok_or_else(|| broken!(Parameter, "there is no port {number}"))
    }

    /// Limits what a port offers its link.
    pub fn limit_port(&mut self, number: u32, mtu: Option<Mtu>, lanes: Option<u8>, most_lanes: u8) -> Outcome {
        let most = self.profile.mtu;
        let info = &mut self.numbered_port(number)?.info;
        require!(mtu.is_none_or(|mtu| mtu.bytes().is_some() && mtu <= most), Parameter, "an MTU of {mtu:?}");
        require!(
            lanes.is_none_or(|lanes| lanes.is_power_of_two() && lanes <= most_lanes),
            Parameter,
            "{lanes:?} lanes"
        );
        if let Some(mtu) = mtu {
            *info = info.with_mtu_capability(mtu).with_neighbor_mtu(mtu.min(info.neighbor_mtu()));
        }
        if let Some(lanes) = lanes {
            info.set_lane_capability(lanes.ilog2() as u8 + 1);
        }
        Ok(())
    }

    pub fn set_port(&mut self, command: Command, most_lanes: u8) -> Outcome {
        require!(command.modifier == 0, Parameter, "modifier {} is not for InfiniBand", command.modifier);
        let wanted: SetPort = self.input(command)?;
        let (mtu, lanes) = (wanted.change_mtu().then(|| wanted.mtu()), wanted.change_lanes().then(|| wanted.lanes()));
        self.limit_port(command.number, mtu, lanes, most_lanes)?;
        let info = &mut self.numbered_port(command.number)?.info;
        info.set_capabilities(wanted.capabilities());
        if wanted.reset_qkey_violations() {
            info.set_qkey_violations(0);
        }
        Ok(())
    }

    pub fn switch_port(&mut self, command: Command) -> Outcome {
        let enable = command.opcode == Opcode::INIT_PORT;
        require!(!enable || !self.eqs.is_empty(), CommandOrder, "no EQ is there to take the port's events");
        self.numbered_port(command.number)?.enabled = enable;
        Ok(())
    }

    fn ask_agents(&mut self, port: PortNumber, request: &Mad, check_key: bool) -> Option<Mad> {
        self.node.answer(port, request, check_key, |_, _| Err(MadStatus::BAD_ATTRIBUTE))
    }

    pub(super) fn process_mad(&mut self, command: Command) -> Outcome {
        let (port, mut request) = (MadTarget(command.number.to_be_bytes()).port(), Mad::new());
        self.numbered_port(port.0.into())?;
        self.input_bytes(command, &mut request.0)?;
        self.bus.trace(|trace| trace.input(&request));
        let response = self.ask_agents(port, &request, command.modifier & MAD_IGNORE_M_KEY == 0);
        // Turning a directed route round is left to the driver.
        self.answer(command, &response.ok_or(Refusal::Status(CommandStatus::BAD_PACKET))?.with_returning(false))
    }

    /// Answers a MAD from the wire, as the firmware does until software takes over the special QPs.
    pub(super) fn serve_mad(&mut self, port: PortNumber, packet: &Packet) {
        let arrived = |mad: &Mad| mad.class() != Class::SUBNET_DIRECTED || mad.hop_pointer() == mad.hop_count();
        if let Some(response) =
            packet.mad().filter(arrived).and_then(|mad| self.ask_agents(port, &record_hop(mad, port), true))
        {
            self.node.transmit(port, reply_to(packet, &response));
        }
    }

    /// Turns what has happened to the ports into events.
    pub(super) fn report_ports(&mut self) {
        let changes = self.node.ports().flat_map(|(number, Port { changes, info, .. })| {
            changes.drain(..).filter_map(move |change| port_event(number, info, change))
        });
        for event in changes.collect::<Vec<_>>() {
            self.raise(event);
        }
    }
}

fn port_event(port: PortNumber, now: &PortInfo, change: PortChange) -> Option<Eqe> {
    let state = Eqe::new().with_event_type(EventType::PORT_CHANGE).with_port(port);
    let managed = Eqe::new().with_event_type(EventType::PORT_MANAGEMENT).with_managed_port(port);
    Some(match change {
        PortChange::Link => return None,
        PortChange::Active => state.with_subtype(EventSubtype::PORT_ACTIVE),
        PortChange::Down => state.with_subtype(EventSubtype::PORT_DOWN),
        PortChange::PKeys => managed.with_subtype(EventSubtype::PKEY_TABLE),
        PortChange::Guids => managed.with_subtype(EventSubtype::GUID_TABLE),
        PortChange::Info { before, reregister } => {
            let flagged = managed
                .with_client_reregister(reregister)
                .with_lid_changed(before.lid() != now.lid())
                .with_prefix_changed(before.gid_prefix() != now.gid_prefix())
                .with_sm_lid_changed(before.sm_lid() != now.sm_lid())
                .with_sm_service_level_changed(before.sm_service_level() != now.sm_service_level());
            (flagged != managed)
                .then_some(flagged)?
                .with_subtype(EventSubtype::PORT_INFO)
                .with_lid(now.lid())
                .with_gid_prefix(now.gid_prefix())
                .with_sm_lid(now.sm_lid())
                .with_sm_service_level(now.sm_service_level())
        }
    })
}
