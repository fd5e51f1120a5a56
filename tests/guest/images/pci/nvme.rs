//! Just enough of an NVMe driver to cause DMA and an interrupt on vector 0.

use bareib_kernel::SystemClock;
use bareib_kernel::pci::{Function, Mmio};
use bareib_verbs::Wait;
use bareib_verbs::platform::{DmaBlock, PAGE_SIZE, Platform, Registers};
use bareib_verbs::time::{Clock, Duration};

const CONFIGURATION: usize = 0x14;
const ENABLE_WITH_USUAL_ENTRIES: u32 = 0x46_0001;
const QUEUE_SIZES: usize = 0x24;
const SIXTY_FOUR_EACH: u32 = 0x3f_003f;
const SUBMISSION_QUEUE: usize = 0x28;
const COMPLETION_QUEUE: usize = 0x30;
const SUBMISSION_DOORBELL: usize = 0x1000;

const IDENTIFY: u64 = 6;
const CONTROLLER: u64 = 1;
const COMPLETED: u32 = 1 << 16;
const SERIAL_NUMBER: usize = 4;

pub struct Nvme {
    registers: Mmio,
    submissions: DmaBlock,
    completions: DmaBlock,
    data: DmaBlock,
    submitted: usize,
}

impl Nvme {
    /// QEMU 7.2 raises vectors only if MSI-X was enabled before this.
    pub fn start(wait: Wait, function: &Function) -> Self {
        // SAFETY: the controller is pointed only at these blocks, which are never freed.
        let registers = unsafe { function.map_bar(0) }.unwrap();
        let [submissions, completions, data] = [(); 3].map(|()| function.allocate(wait, PAGE_SIZE, PAGE_SIZE).unwrap());
        registers.write32(CONFIGURATION, [0; 4]);
        registers.write32(QUEUE_SIZES, SIXTY_FOUR_EACH.to_le_bytes());
        registers.write64(SUBMISSION_QUEUE, submissions.address.0.to_le_bytes());
        registers.write64(COMPLETION_QUEUE, completions.address.0.to_le_bytes());
        registers.write32(CONFIGURATION, ENABLE_WITH_USUAL_ENTRIES.to_le_bytes());
        Self { registers, submissions, completions, data, submitted: 0 }
    }

    /// Has the controller write its serial number, and polls until it has.
    pub async fn identify(&mut self, wait: Wait) {
        let slot = self.submitted;
        self.submitted += 1;
        let command = [IDENTIFY, 0, 0, self.data.address.0, 0, CONTROLLER, 0, 0];
        // SAFETY: the tests submit fewer commands than the queue holds.
        unsafe { self.submissions.pointer.cast().add(slot).write_volatile(command) };
        self.registers.write32(SUBMISSION_DOORBELL, (self.submitted as u32).to_le_bytes());
        // SAFETY: as for the submission.
        let completion = || -> [u32; 4] { unsafe { self.completions.pointer.cast().add(slot).read_volatile() } };
        while !matches!(completion(), [_, _, _, COMPLETED]) {
            SystemClock.sleep(wait, Duration::from_millis(1)).await;
        }
        // SAFETY: it lies within the page.
        let serial: [u8; 20] = unsafe { self.data.pointer.add(SERIAL_NUMBER).cast().read_volatile() };
        assert_eq!(&serial, b"behind-three-bridges");
    }
}
