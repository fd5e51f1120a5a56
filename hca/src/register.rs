//! The command register.

use bareib_hca_layout::{self as layout, CommandControl, registers};
use bareib_verbs::platform::Registers;

use crate::{Command, Family};

/// The token of a command that is polled.
const NO_TOKEN: u16 = 0xffff;

pub struct Register<R> {
    control: R,
    /// The toggle of the last command, if the card has one. The first after a reset has it set.
    toggle: Option<bool>,
}

impl<R: Registers> Register<R> {
    pub fn new(control: R, family: Family) -> Self {
        Self { control, toggle: (family == Family::ConnectX).then_some(false) }
    }

    /// Whether the last command that was posted still occupies it.
    pub fn is_busy(&self) -> bool {
        // Right after a post, the register may still show the command before, which only the toggle gives away.
        let control = CommandControl(self.control.read32(registers::COMMAND_CONTROL));
        control.go() || self.toggle == Some(!control.toggle())
    }

    /// Starts a command. With a token, its result comes as an event.
    pub fn post(&mut self, command: &Command, token: Option<u16>) {
        self.toggle = self.toggle.map(|toggle| !toggle);
        let control = CommandControl::new()
            .with_go(true)
            .with_event(token.is_some())
            .with_toggle(self.toggle == Some(true))
            .with_modifier(command.modifier)
            .with_opcode(command.opcode);
        let register = layout::CommandRegister::new()
            .with_input(command.input)
            .with_number(command.number)
            .with_output(command.output)
            .with_token(token.unwrap_or(NO_TOKEN))
            .with_control(control);
        for (word, offset) in register.0.as_chunks().0.iter().zip((registers::COMMAND..).step_by(4)) {
            self.control.write32(offset, *word);
        }
    }

    /// The status and immediate result of a polled command that has left the register.
    pub fn result(&self) -> (u8, u64) {
        let word = |offset| u64::from(u32::from_be_bytes(self.control.read32(offset)));
        let output = word(registers::COMMAND_OUTPUT) << u32::BITS | word(registers::COMMAND_OUTPUT + 4);
        (CommandControl(self.control.read32(registers::COMMAND_CONTROL)).status().0, output)
    }
}
