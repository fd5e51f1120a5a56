//! A card's PCI function, whose configuration a reset wipes out.
#![expect(unsafe_code, reason = "register access")]

use bareib_verbs::driver::Start;
use bareib_verbs::platform::Platform;
use bareib_verbs::time::{Duration, poll_until};
use bareib_verbs::{Error, Wait};

/// The PCI vendor ID of nearly every card.
pub const MELLANOX: u16 = 0x15b3;

const IDENTITY: u16 = 0x00;
const COMMAND: u16 = 0x04;
const FIRST_BAR: [u16; 2] = [0x10, 0x14];
const BAR_FLAGS: u32 = 0xf;
const CAPABILITIES: u16 = 0x34;
const HEADER_WORDS: usize = 16;
const DECODE_MEMORY: u32 = 1 << 1;
const BUS_MASTER: u32 = 1 << 2;
/// The platform clears this when it routes the pin.
const PIN_DISABLED: u32 = 1 << 10;
/// The low half of these words is control; writing the high half would clear status bits.
const CONTROL_HALF: u32 = 0xffff;
/// Tavor's bridge has the card's device ID plus two.
const BRIDGE_IDENTITY: u32 = 2 << 16;
/// Touching the card sooner after a reset can hang the bus.
const RESET_QUIET: Duration = Duration::from_secs(1);
const RESET_TIME: Duration = Duration::from_secs(10);

/// A word of a capability that the system may have tuned: the capability, the offset in it, and the bits to keep.
type Control = (u8, u16, u32);
const PCI_X: u8 = 0x07;
const EXPRESS: u8 = 0x10;
/// The PCI-X command, and the device and link controls of PCI Express.
const CARD_CONTROLS: &[Control] =
    &[(PCI_X, 0x00, u32::MAX), (EXPRESS, 0x08, CONTROL_HALF), (EXPRESS, 0x10, CONTROL_HALF)];
/// The limits on split transactions, upstream and downstream.
const BRIDGE_CONTROLS: &[Control] = &[(PCI_X, 0x08, u32::MAX), (PCI_X, 0x0c, u32::MAX)];

/// A function's vendor and device IDs.
pub fn identity(platform: &impl Platform) -> (u16, u16) {
    let word = platform.read_config(IDENTITY);
    (word as u16, (word >> 16) as u16)
}

/// The configuration of a card or bridge, as the system set it.
struct Saved {
    header: [u32; HEADER_WORDS],
    controls: heapless::Vec<(u16, u32), 3>,
}

impl Saved {
    fn new(read: &dyn Fn(u16) -> u32, controls: &[Control]) -> Self {
        let link = |word: u32| Some(word as u16 & 0xfc).filter(|offset| usize::from(*offset) >= HEADER_WORDS * 4);
        let find = |id| {
            let capabilities = core::iter::successors(link(read(CAPABILITIES)), |offset| link(read(*offset) >> 8));
            // The list cannot be longer unless it loops.
            capabilities.take(48).find(|offset| read(*offset) as u8 == id)
        };
        let save = |&(id, offset, mask): &Control| find(id).map(|base| (base + offset, read(base + offset) & mask));
        Self {
            header: core::array::from_fn(|word| read(word as u16 * 4)),
            controls: controls.iter().filter_map(save).collect(),
        }
    }

    fn word(&self, offset: u16) -> u32 {
        self.header[usize::from(offset / 4)]
    }

    fn identity(&self) -> u32 {
        self.word(IDENTITY)
    }

    fn command(&self) -> u32 {
        self.word(COMMAND) & CONTROL_HALF
    }

    /// The offset and value of every word to restore before the command.
    fn words(&self) -> impl Iterator<Item = (u16, u32)> {
        self.controls.iter().copied().chain((0..).step_by(4).zip(self.header).filter(|(offset, _)| *offset > COMMAND))
    }
}

/// A function, and the configuration that its reset clears.
pub struct PciFunction<P: 'static> {
    /// The system's handle on it.
    pub platform: &'static P,
    card: Saved,
    bridge: Option<Saved>,
}

impl<P: Platform> PciFunction<P> {
    /// Saves its configuration and that of a bridge on the same chip, if it is `bridged`.
    ///
    /// It may then decode its registers, but not yet reach memory.
    pub fn new(start: &Start<P>, bridged: bool) -> Result<Self, Error> {
        let platform = start.platform;
        let card = Saved::new(&|offset| start.configuration.read(platform, offset), CARD_CONTROLS);
        if FIRST_BAR.iter().all(|offset| card.word(*offset) & !BAR_FLAGS == 0) {
            return Err(Error::Unusable("it had no address on the bus when it was found"));
        }
        let read_bridge = |offset| platform.read_bridge_config(offset).unwrap_or(u32::MAX);
        // Firmware can be set to show no bridge, and then none is cleared.
        let bridge = (bridged && read_bridge(IDENTITY) == card.identity().wrapping_add(BRIDGE_IDENTITY))
            .then(|| Saved::new(&read_bridge, BRIDGE_CONTROLS));
        if bridge.as_ref().is_some_and(|bridge| bridge.controls.is_empty()) {
            return Err(Error::Unusable("its bridge has no PCI-X capability, so it could not be restored"));
        }
        let function = Self { platform, card, bridge };
        function.stop_dma();
        Ok(function)
    }

    /// Whether it is on the bus.
    pub fn answers(&self) -> bool {
        self.platform.read_config(IDENTITY) == self.card.identity()
    }

    fn restore(&self) {
        for (offset, value) in self.card.words() {
            // SAFETY: these are the values that the system had set, and decoding stays off until they are all back.
            unsafe { self.platform.write_config(offset, value) };
        }
    }

    fn set_command(&self, bus_master: u32) {
        if !self.answers() {
            return;
        }
        // A card that has been off the bus has reset itself.
        if FIRST_BAR.iter().any(|offset| self.platform.read_config(*offset) != self.card.word(*offset)) {
            self.restore();
        }
        // SAFETY: the BARs hold the addresses that the system gave them.
        unsafe {
            self.platform
                .write_config(COMMAND, self.card.command() & !BUS_MASTER | DECODE_MEMORY | PIN_DISABLED | bus_master)
        };
        // A read returns only after the card's earlier writes have arrived.
        self.platform.read_config(COMMAND);
    }

    /// Lets it reach memory.
    pub fn start_dma(&self) {
        self.set_command(BUS_MASTER);
    }

    /// Keeps it from memory, and so from interrupting too.
    pub fn stop_dma(&self) {
        self.set_command(0);
    }

    /// Waits for it to come out of a reset that has just been asked for, and restores its configuration.
    pub async fn recover(&self, wait: Wait) -> Result<(), Error> {
        let platform = self.platform;
        platform.sleep(wait, RESET_QUIET).await;
        if let Some(bridge) = &self.bridge {
            let answers = || (platform.read_bridge_config(IDENTITY) == Some(bridge.identity())).then_some(());
            let back = poll_until(wait, platform, RESET_TIME, answers).await;
            back.map_err(|_| Error::Unusable("its bridge did not come back from the reset"))?;
            for (offset, value) in bridge.words().chain([(COMMAND, bridge.command())]) {
                // SAFETY: these are the values that the system had set, and forwarding is turned on last.
                unsafe { platform.write_bridge_config(offset, value) };
            }
        }
        let back = poll_until(wait, platform, RESET_TIME, || self.answers().then_some(())).await;
        back.map_err(|_| Error::Unusable("it did not come back from its reset"))?;
        self.restore();
        self.stop_dma();
        Ok(())
    }
}
