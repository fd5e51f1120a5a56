//! The admin queue, and the admin commands that set up I/O queues.

use bareib_nvme_layout::{AdminOpcode, Command, Completion, Feature, Status};
use bareib_platform::time::poll_until;
use bareib_platform::{Platform, Registers, Wait};

use crate::Error;
use crate::device::Device;
use crate::function::Function;
use crate::ring::Ring;

const ADMIN_QUEUE_ID: u16 = 0;
const ADMIN_ENTRY_COUNT: u16 = 32;

/// An admin queue with at most one outstanding command.
pub struct AdminQueue<R> {
    ring: Ring<R>,
    completion: Option<Completion>,
}

impl<R: Registers> AdminQueue<R> {
    pub fn new(wait: Wait, function: &Function<impl Platform<Registers = R>>) -> Result<Self, Error> {
        Ok(Self { ring: Ring::new(wait, function, ADMIN_QUEUE_ID, ADMIN_ENTRY_COUNT)?, completion: None })
    }

    fn submit_command(&mut self, command: &Command) {
        self.completion = None;
        self.ring.push_entry().write(0, &command.0);
        self.ring.ring_sq_doorbell();
    }

    /// Drains the CQ, and returns the completion of the last command if it has arrived.
    #[inline(never)]
    pub fn poll_completion(&mut self) -> Option<Completion> {
        self.ring.drain_completions(|completion| self.completion = Some(completion));
        self.completion
    }
}

impl<P: Platform> Device<P> {
    /// Executes `command`. Only one task may call this at a time, and it must reset the controller after a timeout.
    pub async fn execute_admin_command(&self, wait: Wait, command: &Command) -> Result<Completion, Error> {
        self.admin_queue.lock().submit_command(command);
        let opcode = command.admin_opcode().0;
        let poll = || self.admin_queue.lock().poll_completion();
        let Ok(completion) = poll_until(wait, &self.function.platform, self.timeout, poll).await else {
            let timeout_ms = self.timeout.as_millis().try_into().unwrap_or(u32::MAX);
            return Err(Error::AdminTimeout { opcode, timeout_ms });
        };
        match completion.status() {
            Status::SUCCESS => Ok(completion),
            Status(status) => Err(Error::AdminCommandFailed { opcode, status }),
        }
    }

    pub async fn enable_controller(&self, wait: Wait) -> Result<(), Error> {
        let addresses = {
            let ring = &mut self.admin_queue.lock().ring;
            ring.reset();
            ring.addresses()
        };
        self.function.enable(wait, ADMIN_ENTRY_COUNT, addresses).await
    }

    /// Returns how many of the `requested` I/O queue pairs the controller grants.
    pub async fn negotiate_queue_count(&self, wait: Wait, requested: u16) -> Result<u16, Error> {
        // The command and its completion each hold two 0-based counts: SQs in the low half, CQs in the high half.
        let max_index = requested - 1;
        let command = Command::new()
            .with_admin_opcode(AdminOpcode::SET_FEATURES)
            .with_feature(Feature::QUEUE_COUNT)
            .with_value(u32::from(max_index) << u16::BITS | u32::from(max_index));
        let granted = self.execute_admin_command(wait, &command).await?.result();
        Ok(max_index.min(granted as u16).min((granted >> u16::BITS) as u16) + 1)
    }

    /// Creates every I/O queue pair on a controller that has just been enabled.
    pub async fn create_io_queues(&self, wait: Wait, interrupts_enabled: bool) -> Result<(), Error> {
        for queue in self.io_queues() {
            let (addresses, entry_count) = {
                let ring = &queue.state.lock().ring;
                (ring.addresses(), ring.entry_count())
            };
            let create = Command::new().with_queue(queue.id()).with_entries(entry_count - 1).with_contiguous(true);
            let create_cq = create
                .with_admin_opcode(AdminOpcode::CREATE_COMPLETION_QUEUE)
                .with_first_page(addresses.cq)
                .with_interrupts(interrupts_enabled)
                .with_vector(queue.cpu);
            let create_sq = create
                .with_admin_opcode(AdminOpcode::CREATE_SUBMISSION_QUEUE)
                .with_first_page(addresses.sq)
                .with_completion_queue(queue.id());
            for command in [create_cq, create_sq] {
                self.execute_admin_command(wait, &command).await?;
            }
        }
        Ok(())
    }
}
