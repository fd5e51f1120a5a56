//! The commands that only InfiniHost has, or has in a form of its own.

use bareib_mthca_layout::registers::MEMORY_BAR;
use bareib_mthca_layout::{
    CommandStatus, DIRECT_TO_RESET, EventType, InitHca, InitPort, MTT_SEGMENT_SIZE, MemoryInfo, Mpt, MptState, Mtt,
    NO_OUTPUT, Opcode, pair_key_bits,
};

use super::{Card, Core, Mode};
use crate::CardKind;
use crate::card::{Command, JUNK, Outcome, Refusal, SPECIAL_PORTS, Stage, Table};

/// The commands that give the card host memory, which Tavor mode lacks.
const MEM_FREE_ONLY: [Opcode; 9] = [
    Opcode::ENABLE_LAM,
    Opcode::MAP_FA,
    Opcode::RUN_FW,
    Opcode::UNMAP_FA,
    Opcode::SET_ICM_SIZE,
    Opcode::MAP_ICM_AUX,
    Opcode::UNMAP_ICM_AUX,
    Opcode::MAP_ICM,
    Opcode::UNMAP_ICM,
];

impl Card {
    pub(super) fn execute(&mut self, mut command: Command) -> Outcome<u64> {
        let (core, stage) = (&mut self.core, &mut self.firmware.stage);
        match (command.opcode, core.own.mode) {
            (opcode, Mode::Tavor) if MEM_FREE_ONLY.contains(&opcode) => core.unknown(command),
            (Opcode::SYS_EN | Opcode::SYS_DIS, Mode::Tavor) => {
                *stage = if command.opcode == Opcode::SYS_EN { Stage::Running } else { Stage::Stopped };
                Ok(())
            }
            (_, Mode::Tavor) if *stage == Stage::Reset => Err(broken!(CommandOrder, "SYS_EN must come first")),
            (Opcode::QUERY_DDR, Mode::Tavor) => core.query_memory(command),
            (Opcode::ENABLE_LAM, _) => Err(Refusal::Status(CommandStatus::NO_CARD_MEMORY)),
            (Opcode::INIT_HCA, _) => self.init(command),
            (Opcode::INIT_PORT, _) => core.init_port(command),
            (Opcode::SET_PORT, _) => core.set_port(command, core.profile.device.lanes()),
            (Opcode::CONF_SPECIAL_QP, _) => self.configure_special(command),
            (Opcode::SW2HW_MPT, _) => core.create_region(command, Core::check_region),
            (Opcode::WRITE_MTT, _) => core.write_addressed_mtt(command),
            (Opcode::SW2HW_EQ, _) => core.create_eq(command),
            (Opcode::MAP_EQ, _) => {
                // This firmware does not report what a subnet manager changes.
                command.input &= !EventType::PORT_MANAGEMENT.mask();
                core.map_events(command)
            }
            (Opcode::SW2HW_CQ, _) => core.create_cq(command),
            (Opcode::MODIFY_CQ, _) => core.resize_cq(command),
            (Opcode::TO_RESET_QP, _) => self.reset_qp(command),
            _ => return self.execute_common(command),
        }
        .map(|()| JUNK)
    }

    fn init(&mut self, command: Command) -> Outcome {
        let (tables, profile) = (self.core.input::<InitHca>(command)?, self.core.profile);
        require!(
            !tables.paired_key_bits() || self.core.bus.card.kind == CardKind::Sinai,
            ReservedBit,
            "only Sinai can pair the bits of keys"
        );
        require!(tables.log_mtt_segment() == 0, Parameter, "MTT segments must be {MTT_SEGMENT_SIZE} bytes");
        if self.core.own.mode == Mode::MemFree {
            return self.open(tables, 0..self.firmware.icm_size, &[Table::Responder, Table::UarContext]);
        }
        let space = profile.pci.memory.start..profile.firmware.start();
        require!(
            space.contains(&tables.uar_scratch_base()),
            Parameter,
            "the UAR pages have no scratch space on the card"
        );
        self.open(tables, space, &[Table::Responder])
    }

    fn configure_special(&mut self, command: Command) -> Outcome {
        let (base, role) = (self.special_block(command.number, SPECIAL_PORTS)?, command.modifier);
        *self
            .special
            .get_mut(usize::from(role))
            .ok_or_else(|| broken!(Parameter, "there is no special QP {role}"))? = base;
        Ok(())
    }

    fn reset_qp(&mut self, command: Command) -> Outcome {
        let modifier = command.modifier;
        require!(modifier & !NO_OUTPUT == DIRECT_TO_RESET, Parameter, "modifier {modifier} is not offered");
        if modifier & NO_OUTPUT == 0 {
            self.query_qp(command)?;
        }
        self.destroy_qp(command)
    }
}

impl Core {
    fn query_memory(&mut self, command: Command) -> Outcome {
        let pci = self.profile.pci;
        let hidden = pci.bars.iter().all(|bar| bar.index != MEMORY_BAR);
        self.answer(
            command,
            &MemoryInfo::new().with_start(pci.memory.start).with_end(pci.memory.end - 1).with_hidden(hidden),
        )
    }

    fn init_port(&mut self, command: Command) -> Outcome {
        let (wanted, device) = (self.input::<InitPort>(command)?, self.profile.device);
        let tables = (1..=1 << device.log_gids()).contains(&wanted.gids())
            && (1..=1 << device.log_pkeys()).contains(&wanted.pkeys());
        require!(tables, Parameter, "{} GIDs and {} P_Keys", wanted.gids(), wanted.pkeys());
        require!(
            wanted.widths() != 0 && wanted.widths() & !device.widths() == 0,
            Parameter,
            "the widths {:#x}",
            wanted.widths()
        );
        self.limit_port(command.number, Some(wanted.mtu()), Some(wanted.lanes()), device.lanes())?;
        if wanted.change_guid() {
            self.numbered_port(command.number)?.guids[0] = wanted.guid();
        }
        self.switch_port(command)
    }

    fn check_region(&self, mpt: &Mpt) -> Outcome {
        require!(mpt.state() == MptState::SOFTWARE, Parameter, "an MPT cannot start in {:?}", mpt.state());
        let (key, segment) = (mpt.key(), mpt.mtt_offset());
        require!(
            !self.tables.paired_key_bits() || key == pair_key_bits(key),
            Parameter,
            "bits 3 and 23 of key {key:#x} differ"
        );
        if !mpt.physical() {
            require!(
                segment.is_multiple_of(MTT_SEGMENT_SIZE as u64),
                Alignment,
                "no MTT segment starts at {segment:#x}"
            );
            self.entry(Table::Mtt, mtt_index(self.tables.mtt_base(), segment)?)?;
        }
        Ok(())
    }

    fn write_addressed_mtt(&mut self, command: Command) -> Outcome {
        let base = self.tables.mtt_base();
        self.write_mtt(command, |address| mtt_index(base, address))
    }
}

fn mtt_index(base: u64, address: u64) -> Outcome<u64> {
    require!(address >= base, Parameter, "{address:#x} lies before the MTT table");
    require!(address.is_multiple_of(Mtt::SIZE as u64), Alignment, "no MTT entry starts at {address:#x}");
    Ok((address - base) / Mtt::SIZE as u64)
}
