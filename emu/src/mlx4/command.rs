//! The commands that only ConnectX has, or has in a form of its own.

use bareib_mlx4_layout::{DIRECT_TO_RESET, DeviceSettings, InitHca, Opcode, StaticConfig};

use super::{Card, Core};
use crate::Rule;
use crate::card::{Command, JUNK, Outcome, Refusal, SPECIAL_PORTS};

/// The modifier by which `MOD_STAT_CFG` and `CONFIG_DEV` take a mailbox. With the others they fill one.
const SET_CONFIG: u8 = 0;
/// The special QPs take a block of this many numbers: QP0 of both ports, then QP1 of both.
const SPECIAL_BLOCK: u32 = 8;

impl Card {
    pub(super) fn execute(&mut self, command: Command) -> Outcome<u64> {
        let core = &mut self.core;
        match command.opcode {
            Opcode::RUN_FW if core.own.reset_locked => {
                core.bus.violation(Rule::CommandOrder, "RUN_FW hangs: the reset lock was read since the last reset");
                Err(Refusal::Hang)
            }
            Opcode::MOD_STAT_CFG => core.static_config(command),
            Opcode::QUERY_FUNC if core.profile.device.system_eqs() != 0 => {
                core.answer(command, &{ core.own.profile.function })
            }
            Opcode::INIT_HCA => self.init(command),
            Opcode::QUERY_PORT => core.query_port(command),
            Opcode::SET_PORT => core.set_infiniband(command),
            Opcode::INIT_PORT => core.init_port(command),
            Opcode::CONFIG_DEV if core.profile.device.routable_roce() => core.device_settings(command),
            Opcode::SET_NODE => core.set_node(command),
            Opcode::CONF_SPECIAL_QP => self
                .special_block(command.number, SPECIAL_BLOCK)
                .map(|base| self.special = [base, base.map(|base| base + SPECIAL_PORTS)]),
            Opcode::WRITE_MTT => core.write_mtt(command, Ok),
            Opcode::SW2HW_EQ => core.create_eq(command),
            Opcode::SW2HW_CQ => core.create_cq(command),
            Opcode::MODIFY_CQ => core.modify_cq(command),
            Opcode::TO_RESET_QP => {
                require!(
                    command.modifier == DIRECT_TO_RESET,
                    Parameter,
                    "modifier {} is not offered",
                    command.modifier
                );
                self.destroy_qp(command)
            }
            _ => return self.execute_common(command),
        }
        .map(|()| JUNK)
    }

    fn init(&mut self, command: Command) -> Outcome {
        let tables: InitHca = self.core.input(command)?;
        require!(tables.version() == InitHca::VERSION, Parameter, "mailbox version {}", tables.version());
        let device = self.core.profile.device;
        let offered = (device.wide_eqes() || !tables.wide_eqes()) && (device.wide_cqes() || !tables.wide_cqes());
        require!(offered, ReservedBit, "this card has no 64-byte entries");
        self.open(tables, 0..self.firmware.icm_size, &[])
    }
}

impl Core {
    fn static_config(&mut self, command: Command) -> Outcome {
        if command.modifier != SET_CONFIG {
            return self.answer(command, &StaticConfig::new());
        }
        let config: StaticConfig = self.input(command)?;
        require!(config.log_page_size() == 0, Parameter, "the smallest page must be 4 KiB");
        Ok(())
    }

    fn device_settings(&mut self, command: Command) -> Outcome {
        match command.modifier {
            SET_CONFIG => self.input::<DeviceSettings>(command).map(drop),
            _ => self.answer(command, &DeviceSettings::new()),
        }
    }

    fn query_port(&mut self, command: Command) -> Outcome {
        let link_up = self.numbered_port(command.number)?.has_link();
        // Such a port may still suggest InfiniBand, as this one does.
        let ethernet = self.bus.card.ethernet_port.map(u32::from) == Some(command.number);
        let both = self.bus.card.vpi && !ethernet;
        let port = self.own.profile.port.with_ethernet(ethernet || both).with_infiniband(!ethernet);
        self.answer(command, &port.with_suggests_ethernet(both).with_link_up(link_up))
    }

    fn set_infiniband(&mut self, command: Command) -> Outcome {
        let port = command.number;
        require!(
            self.bus.card.ethernet_port.map(u32::from) != Some(port),
            Parameter,
            "port {port} can only do Ethernet"
        );
        self.set_port(command, self.own.profile.port.lanes())?;
        self.own.set_ports.insert(port);
        Ok(())
    }

    fn init_port(&mut self, command: Command) -> Outcome {
        let port = command.number;
        require!(self.own.set_ports.contains(&port), CommandOrder, "SET_PORT has not set port {port} to InfiniBand");
        self.switch_port(command)
    }

    fn set_node(&mut self, command: Command) -> Outcome {
        require!(command.number == 1, Parameter, "input modifier {} does not name the description", command.number);
        let mut description = self.node.description;
        self.input_bytes(command, &mut description)?;
        let text = description.split(|&byte| byte == 0).next().unwrap_or_default();
        self.bus.trace(|trace| trace.value(format_args!("description=\"{}\"", text.escape_ascii())));
        self.node.description = description;
        Ok(())
    }
}
