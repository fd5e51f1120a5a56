//! Owning the card, resetting it, and commanding its firmware.

use bareib_hca_layout::registers;
use bareib_verbs::driver::Start;
use bareib_verbs::platform::{Platform, Registers};
use bareib_verbs::raw::MemoryView;
use bareib_verbs::time::{Duration, poll_until};
use bareib_verbs::{Error, Fault, Wait};

use crate::Family;
use crate::command::{Command, Commands};
use crate::pci::PciFunction;
use crate::register::Register;

/// The last owner's release can take a second to show.
const OWNER_TIME: Duration = Duration::from_secs(2);
const RESET_LOCK_TIME: Duration = Duration::from_secs(10);

pub const ABSENT: Error = Error::Unusable("it does not answer on the bus");

/// How far a card that has failed is from being safe.
#[derive(Clone, Copy, PartialEq)]
enum Reset {
    NotAsked,
    Asked,
    Done,
    /// It has left the bus or did not come back, and its configuration is gone.
    Lost,
}

/// A card that this driver owns. Dropping it cuts the card off from memory and gives it up.
pub struct Firmware<P: Platform> {
    pub commands: Commands<P>,
    control: P::Registers,
    /// Whether the card has an owner's word and a reset lock.
    locks: bool,
    reset: Reset,
}

impl<P: Platform> Firmware<P> {
    /// Takes the card and resets it.
    pub async fn claim(
        wait: Wait,
        start: &Start<P>,
        family: Family,
        control: P::Registers,
        mailboxes: MemoryView<'static>,
    ) -> Result<Self, Error> {
        if control.size() <= registers::RESET_LOCK {
            return Err(Error::Unusable("its first BAR is too small"));
        }
        let (function, locks) = (PciFunction::new(start, family == Family::Tavor)?, family == Family::ConnectX);
        let owned = || (!locks || control.read32(registers::OWNER) == [0; 4]).then_some(());
        if poll_until(wait, start.platform, OWNER_TIME, owned).await.is_err() {
            return Err(Error::Unusable("another driver owns it, or it does not answer"));
        }
        let commands =
            Commands::new(function, Register::new(control, family), start.commands, start.doorbells, mailboxes);
        let mut firmware = Self { commands, control, locks, reset: Reset::NotAsked };
        firmware.reset(wait).await?;
        firmware.reset = Reset::NotAsked;
        firmware.commands.function.start_dma();
        Ok(firmware)
    }

    /// Resets the card, or goes on with a reset whose future was dropped.
    pub async fn reset(&mut self, wait: Wait) -> Result<(), Error> {
        let (control, function) = (self.control, &self.commands.function);
        if matches!(self.reset, Reset::Done | Reset::Lost) {
            return Ok(());
        }
        let mut outcome = Ok(());
        if self.reset == Reset::NotAsked {
            self.commands.cut_off();
            // The loss of its link resets a card.
            if !function.answers() {
                self.reset = Reset::Lost;
                return Err(ABSENT);
            }
            // Reading the lock at any other time can hang the firmware's next start.
            let locked = || (!self.locks || control.read32(registers::RESET_LOCK) == [0; 4]).then_some(());
            let locked = poll_until(wait, function.platform, RESET_LOCK_TIME, locked).await;
            outcome = locked.map_err(|_| Error::Unusable("its reset lock is held, or it does not answer"));
            if outcome.is_ok() {
                control.write32(registers::RESET, registers::RESET_REQUEST);
                self.reset = Reset::Asked;
            }
        }
        if self.reset == Reset::Asked {
            outcome = function.recover(wait).await;
        }
        self.reset = if self.reset == Reset::Asked && outcome.is_err() { Reset::Lost } else { Reset::Done };
        outcome
    }

    /// Leaves no command in flight, and a card that has failed reset.
    pub async fn settle(&mut self, wait: Wait) {
        self.commands.settle(wait).await;
        if self.commands.fault().is_some()
            && let Err(error) = self.reset(wait).await
        {
            log::error!("{error}; it stays cut off from memory");
        }
    }

    /// Runs a command that takes memory back from the card. If it fails, a reset does that instead.
    pub async fn take_back(&mut self, wait: Wait, command: Command) {
        if let Err(error) = self.commands.run(wait, command, &[]).await {
            // The fault has no room for the status.
            if let Error::CommandFailed { .. } = error {
                log::error!("{error}");
            }
            self.commands.fail(Fault::Command(command.name()));
            self.settle(wait).await;
        }
    }
}

impl<P: Platform> Drop for Firmware<P> {
    fn drop(&mut self) {
        // A card in reset reaches no memory, and has no addresses to be reached at.
        if matches!(self.reset, Reset::Asked | Reset::Lost) {
            return;
        }
        self.commands.function.stop_dma();
        if self.locks {
            self.control.write32(registers::OWNER, [0; 4]);
        }
    }
}
