//! A controller's PCI function and registers: enable, reset, shutdown and bus mastering.
#![expect(unsafe_code, reason = "register access")]

use bareib_nvme_layout::registers::{self, AdminQueueSizes, Capabilities, Configuration, ControllerStatus, Shutdown};
use bareib_nvme_layout::{Command, Completion};
use bareib_platform::time::{Duration, poll_until};
use bareib_platform::{Platform, Registers, Wait};

use crate::Error;
use crate::ring::{Doorbells, RingAddresses};

const PCI_COMMAND: u16 = 0x04;
const MEMORY_SPACE: u32 = 1 << 1;
const BUS_MASTER: u32 = 1 << 2;
/// The platform clears this bit when it routes the pin.
const INTX_DISABLE: u32 = 1 << 10;
/// Excludes the Status register, whose bits are cleared by writing 1.
const PCI_COMMAND_MASK: u32 = 0xffff;
/// The result of a read that no device responds to.
const ALL_ONES: [u8; 4] = [0xff; 4];
/// CC.SHN.
const NORMAL_SHUTDOWN: u8 = 1;

pub struct Function<P: Platform> {
    pub platform: P,
    pub registers: P::Registers,
    pub capabilities: Capabilities,
}

fn update_pci_command(platform: &impl Platform, clear: u32, set: u32) {
    let command = platform.read_config(PCI_COMMAND) & PCI_COMMAND_MASK & !clear | set;
    // SAFETY: the BARs hold the addresses that the system assigned.
    unsafe { platform.write_config(PCI_COMMAND, command) };
    // The read's completion cannot pass the controller's earlier posted writes, so it flushes them.
    platform.read_config(PCI_COMMAND);
}

impl<P: Platform> Function<P> {
    /// Maps and validates the registers. Bus mastering stays off until [`enable`](Self::enable).
    pub fn new(platform: P) -> Result<Self, Error> {
        update_pci_command(&platform, BUS_MASTER, MEMORY_SPACE | INTX_DISABLE);
        // SAFETY: the controller is given only the addresses of its queues and of `Bytes`; neither is ever freed.
        let registers = unsafe { platform.map_bar(0) }?;
        let mut capabilities = Capabilities::new();
        if registers.size() > registers::DOORBELLS {
            for (index, dword) in capabilities.0.as_chunks_mut().0.iter_mut().enumerate() {
                *dword = registers.read32(registers::CAPABILITIES + 4 * index);
            }
        }
        let function = Self { platform, registers, capabilities };
        if !function.has_doorbells(1) {
            return Err(Error::BarTooSmall { size: registers.size() });
        }
        if !capabilities.nvm_commands() {
            return Err(Error::NoNvmCommandSet);
        }
        if capabilities.smallest_page() != 0 {
            return Err(Error::PageSize { mpsmin: capabilities.smallest_page() });
        }
        Ok(function)
    }

    pub fn locate_doorbells(&self, queue_id: u16) -> Doorbells {
        let stride = 4 << self.capabilities.doorbell_stride();
        let sq_tail = registers::DOORBELLS + 2 * usize::from(queue_id) * stride;
        Doorbells { sq_tail, cq_head: sq_tail + stride }
    }

    /// Whether both doorbells of `queue_id` lie inside the BAR.
    pub fn has_doorbells(&self, queue_id: u16) -> bool {
        self.locate_doorbells(queue_id).cq_head + 4 <= self.registers.size()
    }

    /// Reads CSTS. Returns `None` if the controller has been removed.
    pub fn read_status(&self) -> Option<ControllerStatus> {
        Some(self.registers.read32(registers::STATUS)).filter(|dword| *dword != ALL_ONES).map(ControllerStatus)
    }

    /// Stops all DMA, whatever the controller's state.
    pub fn disable_bus_master(&self) {
        update_pci_command(&self.platform, BUS_MASTER, 0);
    }

    fn update_configuration(&self, update: fn(Configuration) -> Configuration) {
        let current = Configuration(self.registers.read32(registers::CONFIGURATION));
        self.registers.write32(registers::CONFIGURATION, update(current).0);
    }

    /// Polls CSTS until `predicate` holds. Returns `None` after `timeout_ms`.
    async fn wait_for_status(
        &self,
        wait: Wait,
        timeout_ms: u32,
        predicate: fn(ControllerStatus) -> bool,
    ) -> Result<Option<ControllerStatus>, Error> {
        let check = || match self.read_status() {
            Some(status) => predicate(status).then_some(Ok(status)),
            None => Some(Err(Error::Removed)),
        };
        poll_until(wait, &self.platform, Duration::from_millis(timeout_ms.into()), check).await.ok().transpose()
    }

    /// CAP.TO, with a margin of one unit.
    fn ready_timeout_ms(&self) -> u32 {
        500 * (u32::from(self.capabilities.half_seconds()) + 1)
    }

    /// Resets the controller and disables bus mastering. DMA has stopped even if this fails.
    pub async fn disable(&self, wait: Wait) -> Result<(), Error> {
        self.update_configuration(|current| current.with_enabled(false).with_shutdown(0));
        let timeout_ms = self.ready_timeout_ms();
        let status = self.wait_for_status(wait, timeout_ms, |status| !status.ready()).await;
        self.disable_bus_master();
        status?.map(drop).ok_or(Error::DisableTimeout { timeout_ms })
    }

    /// Enables a disabled controller, with admin queues of `entry_count` entries at `addresses`.
    pub async fn enable(&self, wait: Wait, entry_count: u16, addresses: RingAddresses) -> Result<(), Error> {
        update_pci_command(&self.platform, 0, BUS_MASTER);
        let sizes = AdminQueueSizes::new().with_submissions(entry_count - 1).with_completions(entry_count - 1);
        self.registers.write32(registers::ADMIN_QUEUE_SIZES, sizes.0);
        for (register, address) in
            [(registers::ADMIN_SUBMISSIONS, addresses.sq), (registers::ADMIN_COMPLETIONS, addresses.cq)]
        {
            // Some controllers do not support 64-bit accesses.
            self.registers.write32(register, (address.0 as u32).to_le_bytes());
            self.registers.write32(register + 4, ((address.0 >> 32) as u32).to_le_bytes());
        }
        self.update_configuration(|_| {
            Configuration::new()
                .with_log_command_size(Command::SIZE.ilog2() as u8)
                .with_log_completion_size(Completion::SIZE.ilog2() as u8)
        });
        self.update_configuration(|current| current.with_enabled(true));
        let timeout_ms = self.ready_timeout_ms();
        match self.wait_for_status(wait, timeout_ms, |status| status.ready() || status.fatal()).await? {
            None => Err(Error::EnableTimeout { timeout_ms }),
            Some(status) if status.fatal() => Err(Error::FatalStatus),
            Some(_) => Ok(()),
        }
    }

    /// Requests a normal shutdown, which flushes the volatile write cache.
    pub async fn shut_down(&self, wait: Wait, timeout_ms: u32) -> Result<(), Error> {
        self.update_configuration(|current| current.with_shutdown(NORMAL_SHUTDOWN));
        let has_ended = |status: ControllerStatus| status.shutdown() == Shutdown::COMPLETE || status.fatal();
        match self.wait_for_status(wait, timeout_ms, has_ended).await? {
            None => Err(Error::ShutdownTimeout { timeout_ms }),
            Some(status) if status.fatal() => Err(Error::FatalStatus),
            Some(_) => Ok(()),
        }
    }
}
