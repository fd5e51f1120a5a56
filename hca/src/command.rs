//! Firmware commands, one at a time: polled at first, then completed by events.

use core::ops::Range;

use bareib_hca_layout::{CommandStatus, Opcode};
use bareib_verbs::driver::{CommandChannel, CommandResult, Doorbells};
use bareib_verbs::layout::Layout;
use bareib_verbs::platform::{PAGE_SIZE, Platform, Registers};
use bareib_verbs::raw::MemoryView;
use bareib_verbs::time::{Duration, TimedOut, poll_until};
use bareib_verbs::{Error, Fault, Wait};

use crate::pci::PciFunction;
use crate::register::Register;

/// Starting the firmware, the slowest command, is known to take under 3 s.
const IDLE_TIME: Duration = Duration::from_secs(10);
/// Traffic can starve the firmware, and giving up costs every connection.
const LOADED_TIME: Duration = Duration::from_secs(60);
/// How often the error buffer is read while a result is overdue.
const HEALTH_PERIOD: Duration = Duration::from_millis(500);

/// A command and its parameters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Command {
    /// What to do.
    pub opcode: Opcode,
    /// Which variant of that.
    pub modifier: u8,
    /// Mostly the number of an object or port.
    pub number: u32,
    /// A value, or the address of the input mailbox.
    pub input: u64,
    /// The address of the output mailbox.
    pub output: u64,
}

impl Command {
    /// A command about object or port `number`.
    pub fn new(opcode: Opcode, number: u32) -> Self {
        Self { opcode, number, ..Self::default() }
    }

    /// What errors call it.
    pub(crate) fn name(&self) -> &'static str {
        self.opcode.name().unwrap_or_default()
    }

    /// Whether a sound card refuses it so in ordinary use, which leaves nothing to undo.
    fn may_end_in(&self, error: Error) -> bool {
        let Error::CommandFailed { status, .. } = error else { return false };
        match CommandStatus(status) {
            CommandStatus::BAD_QP_STATE => self.opcode != Opcode::TO_RESET_QP,
            _ => self.opcode == Opcode::MAD_IFC,
        }
    }
}

fn meaning(status: u8) -> &'static str {
    match CommandStatus(status) {
        CommandStatus::INTERNAL_ERROR => "internal error",
        CommandStatus::BAD_OPCODE => "unknown command",
        CommandStatus::BAD_PARAMETER => "bad parameter",
        CommandStatus::BAD_SYSTEM_STATE => "the card is not ready for it",
        CommandStatus::BAD_RESOURCE => "reserved or unallocated resource",
        CommandStatus::RESOURCE_BUSY => "the resource is busy",
        CommandStatus::CARD_MEMORY_ERROR => "the card's own memory has failed",
        CommandStatus::EXCEEDS_LIMIT => "beyond the card's limits",
        CommandStatus::BAD_RESOURCE_STATE => "the resource is in the wrong state",
        CommandStatus::BAD_INDEX => "index out of range",
        CommandStatus::BAD_FLASH => "corrupt firmware image",
        CommandStatus::ICM_ERROR => "context memory is missing",
        CommandStatus::BAD_QP_STATE => "the queue pair is in another state",
        CommandStatus::BAD_SEGMENT => "bad segment",
        CommandStatus::REGION_BOUND => "windows are bound to the region",
        CommandStatus::NO_CARD_MEMORY => "the card has no memory of its own",
        CommandStatus::BAD_PACKET => "the datagram was dropped",
        CommandStatus::BAD_SIZE => "bad size",
        _ => "unknown status",
    }
}

/// The way to a card's firmware.
///
/// A command that hangs cuts the card off from memory, and every later one is refused.
pub struct Commands<P: Platform> {
    /// The card's function.
    pub function: PciFunction<P>,
    register: Register<P::Registers>,
    channel: &'static CommandChannel<P::Mask>,
    doorbells: &'static dyn Doorbells,
    /// A page for input, and a page for output.
    mailboxes: MemoryView<'static>,
    /// How much of the input mailbox is not zero.
    used: usize,
    /// The token of the last command, if results come as events.
    token: Option<u16>,
    /// The command that was posted last, and whether its result is still to come.
    last: Command,
    in_flight: bool,
    fault: Option<Fault>,
    /// The words that turn non-zero when the firmware dies.
    pub error_buffer: Option<(P::Registers, Range<usize>)>,
}

impl<P: Platform> Commands<P> {
    /// The bytes of zeroed memory that the mailboxes need.
    pub const MAILBOXES_SIZE: usize = 2 * PAGE_SIZE;

    /// Starts by polling.
    pub fn new(
        function: PciFunction<P>,
        register: Register<P::Registers>,
        channel: &'static CommandChannel<P::Mask>,
        doorbells: &'static dyn Doorbells,
        mailboxes: MemoryView<'static>,
    ) -> Self {
        Self {
            function,
            register,
            channel,
            doorbells,
            mailboxes,
            used: 0,
            token: None,
            last: Command::new(Opcode::NOP, 0),
            in_flight: false,
            fault: None,
            error_buffer: None,
        }
    }

    /// Chooses whether results come as events. No command may be in flight.
    pub fn use_events(&mut self, events: bool) {
        self.token = events.then_some(0);
    }

    /// Why the card was cut off, if it was.
    pub fn fault(&self) -> Option<Fault> {
        self.fault
    }

    /// Cuts the card off from memory. Doorbells stop first, or a handler could give it work that it cannot fetch.
    pub fn cut_off(&self) {
        self.doorbells.silence();
        self.function.stop_dma();
    }

    /// Cuts the card off, and keeps the first reason.
    pub fn fail(&mut self, fault: Fault) {
        if self.fault.is_none() {
            self.cut_off();
            (self.fault, self.in_flight) = (Some(fault), false);
        }
    }

    /// Cuts the card off if its firmware has reported its death, or no longer answers.
    pub fn check_health(&mut self) {
        if let Some(fault) = self.channel.fault().or_else(|| self.buffered_fault()) {
            self.fail(fault);
        }
    }

    fn buffered_fault(&self) -> Option<Fault> {
        let (bar, offsets) = self.error_buffer.clone()?;
        let code = offsets.step_by(4).map(|offset| u32::from_be_bytes(bar.read32(offset))).find(|code| *code != 0)?;
        Some(if code == u32::MAX { Fault::Vanished } else { Fault::Internal(code) })
    }

    fn time_out(&mut self) -> Error {
        let command = self.last.name();
        // Firmware that has died says more than the command that it left hanging.
        self.check_health();
        self.fail(Fault::Command(command));
        Error::CommandTimedOut { command }
    }

    /// Waits out a command whose future was dropped, and then for the register. The next is posted without a pause.
    pub async fn settle(&mut self, wait: Wait) {
        // Nobody is left to undo what it was part of, so its failure is the card's.
        if self.in_flight && self.finish(wait).await.is_err_and(|error| !self.last.may_end_in(error)) {
            self.fail(Fault::Command(self.last.name()));
        }
        // A command's event can come before it has left the register.
        if self.poll_register(wait).await.is_err() {
            self.time_out();
        }
    }

    /// Waits until the register is free or the card has failed. One that has left the bus looks busy for ever.
    async fn poll_register(&mut self, wait: Wait) -> Result<(), TimedOut> {
        let platform = self.function.platform;
        let is_over = || {
            let is_busy = self.fault.is_none() && self.register.is_busy();
            if is_busy && self.buffered_fault() == Some(Fault::Vanished) {
                self.fail(Fault::Vanished);
            }
            (!is_busy || self.fault.is_some()).then_some(())
        };
        poll_until(wait, platform, IDLE_TIME, is_over).await
    }

    /// Waits for the event of the command in flight, unless the firmware dies first.
    async fn event(&mut self, wait: Wait) -> Result<(u8, u64), TimedOut> {
        let platform = self.function.platform;
        // The test event comes at once or never.
        let deadline = platform.now() + if self.last.opcode == Opcode::NOP { IDLE_TIME } else { LOADED_TIME };
        while self.fault.is_none() && platform.now() < deadline {
            match platform.timeout(wait, HEALTH_PERIOD, self.channel.result(wait)).await {
                Ok(CommandResult { status, output, .. }) => return Ok((status, output)),
                Err(TimedOut) => self.check_health(),
            }
        }
        Err(TimedOut)
    }

    async fn finish(&mut self, wait: Wait) -> Result<u64, Error> {
        self.in_flight = true;
        let result = if self.token.is_some() {
            self.event(wait).await
        } else {
            let polled = self.poll_register(wait).await;
            polled.and_then(|()| self.fault.is_none().then(|| self.register.result()).ok_or(TimedOut))
        };
        self.in_flight = false;
        match result {
            Ok((0, output)) => Ok(output),
            Ok((status, _)) => {
                Err(Error::CommandFailed { command: self.last.name(), status, meaning: meaning(status) })
            }
            Err(TimedOut) => Err(self.time_out()),
        }
    }

    /// Runs a command, with `input` in its mailbox unless that is empty. Gives its immediate result.
    pub async fn run(&mut self, wait: Wait, mut command: Command, input: &[u8]) -> Result<u64, Error> {
        self.settle(wait).await;
        if let Some(fault) = self.fault {
            return Err(Error::DeviceFailed(fault));
        }
        if !input.is_empty() {
            let mailbox = self.mailboxes.part(0, PAGE_SIZE);
            (0..self.used).step_by(8).for_each(|offset| mailbox.write64(offset, [0; 8]));
            mailbox.write(0, input);
            (self.used, command.input) = (input.len(), mailbox.address().0);
        }
        if let Some(token) = &mut self.token {
            *token = token.wrapping_add(1);
            self.channel.expect(*token);
        }
        self.last = command;
        self.register.post(&command, self.token);
        self.finish(wait).await
    }

    /// Where answers go.
    pub fn output(&self) -> MemoryView<'static> {
        self.mailboxes.part(PAGE_SIZE, PAGE_SIZE)
    }

    /// Runs a command that answers in a mailbox.
    pub async fn query<L: Layout>(&mut self, wait: Wait, command: Command, input: &[u8]) -> Result<L, Error> {
        let mailbox = self.output();
        self.run(wait, Command { output: mailbox.address().0, ..command }, input).await?;
        let mut answer = L::default();
        mailbox.read(0, answer.as_mut());
        Ok(answer)
    }
}
