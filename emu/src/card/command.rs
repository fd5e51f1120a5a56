//! The command register: taking a command, choosing its handler, and reporting its result.

use bareib_hca_layout::{CommandControl, CommandRegister, CommandStatus, Eqe, EventType, NO_OUTPUT, Opcode};
use bareib_verbs::DmaAddr;
use bareib_verbs::layout::{Layout, Place};
use bareib_verbs::time::Duration;

use super::{Card, Core, Family, Outcome, Refusal, Stage};
use crate::Rule;

/// What the output words hold after a command that has no immediate result.
pub(crate) const JUNK: u64 = 0x5a5a_c3c3_9696_0f0f;
const MAILBOX_ALIGNMENT: u64 = 256;

/// How a firmware command is to go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommandFault {
    /// It does nothing, and ends with this status.
    Fail(CommandStatus),
    /// It does nothing, and never ends.
    Hang,
    /// It works, but the card raises this event meanwhile.
    Raise(Eqe),
    /// It works, but the register stays busy for so long after its event.
    Linger(Duration),
}

/// Which command is to go wrong.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Victim {
    Next(Opcode),
    /// The one that the card has had so many before.
    After(u64),
}

/// A command's status and immediate result.
type Completion = (CommandStatus, u64);

/// A command's parameters.
#[derive(Clone, Copy)]
pub(crate) struct Command {
    pub opcode: Opcode,
    pub modifier: u8,
    pub number: u32,
    pub input: u64,
    output: u64,
}

impl<F: Family> Card<F> {
    pub fn plant_fault(&mut self, victim: Victim, fault: CommandFault) {
        self.command_faults.push((victim, fault));
    }

    pub(super) fn post(&mut self, control: CommandControl) -> Outcome {
        let before = self.registers.command.control();
        require!(control.go(), Register, "the control word without its go bit");
        let stale = F::accept(before, control)?;
        self.registers.command.set_control(control);
        self.registers.stale_control = (!control.event()).then_some(stale);
        let Some(delay) = self.core.bus.pace.delay().filter(|_| self.core.bus.config.is_bus_master()) else {
            return self.finish_command();
        };
        let start_time = if control.opcode() == Opcode::RUN_FW { self.core.profile.start_time } else { Duration::ZERO };
        self.registers.due = Some(self.core.now + start_time + delay);
        Ok(())
    }

    pub(super) fn run_late_command(&mut self) {
        // Cutting the card off from memory is how a driver abandons a command.
        if self.registers.due.take_if(|due| *due <= self.core.now).is_some() && self.core.bus.config.is_bus_master() {
            let outcome = self.finish_command();
            self.note(outcome, format_args!("the command register"));
        }
    }

    fn finish_command(&mut self) -> Outcome {
        let (register, control) = (self.registers.command, self.registers.command.control());
        let completion = self.run(register);
        self.firmware.hung |= completion.is_none();
        let told = completion.map(|(status, output)| (status, (output != JUNK).then_some(output)));
        self.core.bus.trace(|trace| trace.command(register, told));
        if control.event() && !self.firmware.dead {
            self.registers.command.set_control(control.with_go(false));
        }
        let Some((status, output)) = completion else { return Ok(()) };
        if control.event() {
            let event = Eqe::new().with_event_type(EventType::COMMAND).with_token(register.token());
            let mapped = self.core.raise(event.with_status(status).with_output(output));
            require!(
                mapped,
                CommandOrder,
                "{:?} asks for an event, but no EQ takes those of commands",
                control.opcode()
            );
        } else {
            self.registers.command =
                register.with_output(output).with_control(control.with_go(false).with_status(status));
        }
        Ok(())
    }

    /// Gives nothing for a command that hangs.
    fn run(&mut self, register: CommandRegister) -> Option<Completion> {
        let (opcode, modifier) = (register.control().opcode(), register.control().modifier());
        let command =
            Command { opcode, modifier, number: register.number(), input: register.input(), output: register.output() };
        self.core.note_command(command, register, self.firmware.stage);
        let names = [Victim::Next(opcode), Victim::After(self.core.bus.activity.commands)];
        self.core.bus.activity.commands += 1;
        let planted = self.command_faults.iter().position(|(victim, _)| names.contains(victim));
        let execute = |card: &mut Self| card.check_stage(opcode).and_then(|()| F::execute(card, command));
        let outcome = match planted.map(|index| self.command_faults.remove(index).1) {
            Some(CommandFault::Hang) => return None,
            _ if self.firmware.dead => return None,
            Some(CommandFault::Fail(status)) => Err(Refusal::Status(status)),
            Some(CommandFault::Raise(event)) => {
                self.inject(event);
                execute(self)
            }
            Some(CommandFault::Linger(time)) => {
                self.registers.busy_until = Some(self.core.now + time);
                execute(self)
            }
            None => execute(self),
        };
        Some(match outcome {
            Ok(output) => (CommandStatus::OK, output),
            Err(Refusal::Hang) => return None,
            Err(refusal) => (refusal.record(&mut self.core.bus, opcode), JUNK),
        })
    }

    fn check_stage(&self, opcode: Opcode) -> Outcome {
        let stage = self.firmware.stage;
        let allowed = match opcode {
            Opcode::QUERY_FW | Opcode::NOP => true,
            Opcode::MAP_FA | Opcode::RUN_FW | Opcode::SYS_EN | Opcode::ENABLE_LAM => stage == Stage::Reset,
            Opcode::UNMAP_FA => matches!(stage, Stage::Reset | Stage::Running),
            Opcode::SET_ICM_SIZE | Opcode::MAP_ICM_AUX | Opcode::UNMAP_ICM_AUX | Opcode::INIT_HCA | Opcode::SYS_DIS => {
                stage == Stage::Running
            }
            Opcode::QUERY_DEV_CAP
            | Opcode::QUERY_DDR
            | Opcode::QUERY_FUNC
            | Opcode::QUERY_HCA
            | Opcode::QUERY_PORT
            | Opcode::QUERY_ADAPTER
            | Opcode::MOD_STAT_CFG
            | Opcode::MAP_ICM
            | Opcode::UNMAP_ICM => matches!(stage, Stage::Running | Stage::Open),
            _ => stage == Stage::Open,
        };
        require!(allowed, CommandOrder, "not possible while the firmware is {stage:?}");
        Ok(())
    }

    /// Carries out a command that means the same to both families.
    pub fn execute_common(&mut self, command: Command) -> Outcome<u64> {
        let (profile, core) = (self.core.profile, &mut self.core);
        match command.opcode {
            // Translations are never cached, so there are none to drop.
            Opcode::NOP | Opcode::SYNC_TPT => Ok(()),
            Opcode::QUERY_FW => core.answer(command, &profile.firmware),
            Opcode::QUERY_DEV_CAP => core.answer(command, &profile.device),
            Opcode::QUERY_ADAPTER => core.answer(command, &profile.adapter),
            Opcode::QUERY_HCA => core.answer(command, &{ core.tables }),
            Opcode::DIAG_RPRT => core.answer_bytes(command, &[0; 1024]),

            Opcode::MAP_FA => self.map_area(command),
            Opcode::RUN_FW => self.run_firmware(),
            Opcode::UNMAP_FA => self.unmap_area(),
            Opcode::SET_ICM_SIZE => return self.set_icm_size(command.input),
            Opcode::MAP_ICM_AUX => self.map_auxiliary(command),
            Opcode::UNMAP_ICM_AUX => self.unmap_auxiliary(),
            Opcode::MAP_ICM => self.map_icm(command),
            Opcode::UNMAP_ICM => core.unmap_icm(command),
            Opcode::CLOSE_HCA => self.close(),

            Opcode::INIT_PORT | Opcode::CLOSE_PORT => core.switch_port(command),
            Opcode::MAD_IFC => core.process_mad(command),
            Opcode::MGID_HASH => return core.hash_group(command),
            Opcode::READ_MCG => core.read_group(command),
            Opcode::WRITE_MCG => core.write_group(command),

            Opcode::SW2HW_MPT => core.create_region(command, |_, _| Ok(())),
            Opcode::QUERY_MPT | Opcode::HW2SW_MPT => core.query_or_destroy_region(command),
            Opcode::MAP_EQ => core.map_events(command),
            Opcode::QUERY_EQ => core.query_eq(command),
            Opcode::HW2SW_EQ => core.destroy_eq(command),
            Opcode::QUERY_CQ => core.query_cq(command),
            Opcode::HW2SW_CQ => self.destroy_cq(command),
            Opcode::SW2HW_SRQ if !core.profile.device.srq() => core.unknown(command),
            Opcode::SW2HW_SRQ => core.create_srq(command),
            Opcode::ARM_SRQ => core.arm_srq(command),
            Opcode::QUERY_SRQ => core.query_srq(command),
            Opcode::HW2SW_SRQ => self.destroy_srq(command),

            Opcode::RESET_TO_INIT_QP => self.create_qp(command),
            Opcode::QUERY_QP => self.query_qp(command),
            Opcode::INIT_TO_INIT_QP
            | Opcode::INIT_TO_RTR_QP
            | Opcode::RTR_TO_RTS_QP
            | Opcode::RTS_TO_RTS_QP
            | Opcode::RTS_TO_SQD_QP
            | Opcode::SQD_TO_SQD_QP
            | Opcode::SQD_TO_RTS_QP
            | Opcode::SQ_ERROR_TO_RTS_QP
            | Opcode::TO_ERROR_QP => self.modify_qp(command),
            _ => core.unknown(command),
        }
        .map(|()| JUNK)
    }
}

fn mailbox(address: u64) -> Outcome<DmaAddr> {
    require!(address != 0, Parameter, "it needs a mailbox");
    require!(address.is_multiple_of(MAILBOX_ALIGNMENT), Alignment, "the mailbox at {address:#x} is not aligned");
    Ok(DmaAddr(address))
}

impl<F: Family> Core<F> {
    pub fn unknown(&mut self, command: Command) -> Outcome {
        self.bus.violation(Rule::Parameter, format!("{:?} is no command of this card", command.opcode));
        Err(Refusal::Status(CommandStatus::BAD_OPCODE))
    }

    /// Reads the start of the input mailbox.
    pub fn input_bytes(&mut self, command: Command, bytes: &mut [u8]) -> Outcome {
        Ok(self.bus.read(mailbox(command.input)?, bytes)?)
    }

    /// Reads the input mailbox, and records any bit in it that no field names.
    pub fn input<L: Layout>(&mut self, command: Command) -> Outcome<L> {
        let value = self.bus.load(mailbox(command.input)?)?;
        self.bus.note(|usage| usage.mailbox::<F, L>(command, &value));
        self.bus.trace(|trace| trace.input(&value));
        self.check_reserved(&value);
        Ok(value)
    }

    pub fn check_reserved<L: Layout>(&mut self, value: &L) {
        let named = |bit| {
            let holds = |place: Place| (place.offset..place.offset + place.width).contains(&bit);
            L::FIELDS.iter().any(|field| holds(field.place) && !F::FOREIGN.has(L::NAME, field.name))
        };
        let bytes = value.as_ref().iter().enumerate().filter(|(_, byte)| **byte != 0);
        let mut set = bytes.flat_map(|(index, byte)| {
            (0..8).filter(move |bit| byte << bit & 0x80 != 0).map(move |bit| index * 8 + bit)
        });
        if let Some(bit) = set.find(|&bit| !named(bit)) {
            let detail = format!("bit {} of the word at {:#x} of a {} is set", 31 - bit % 32, bit / 32 * 4, L::NAME);
            self.bus.violation(Rule::ReservedBit, detail);
        }
    }

    /// Fills the output mailbox, unless the command takes an object back and does without one.
    pub fn answer<L: Layout>(&mut self, command: Command, value: &L) -> Outcome {
        let takes_back =
            matches!(command.opcode, Opcode::HW2SW_MPT | Opcode::HW2SW_EQ | Opcode::HW2SW_CQ | Opcode::HW2SW_SRQ);
        if takes_back && command.modifier == NO_OUTPUT {
            return Ok(());
        }
        self.answer_bytes(command, value.as_ref())?;
        self.bus.trace(|trace| trace.output(value));
        Ok(())
    }

    pub fn answer_bytes(&mut self, command: Command, bytes: &[u8]) -> Outcome {
        Ok(self.bus.write(mailbox(command.output)?, bytes)?)
    }
}
