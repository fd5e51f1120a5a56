//! A PS/2 keyboard with the US layout, or a USB one that the firmware passes off as that.

use bareib_platform::InterruptHandler;
use bareib_platform::time::Duration;
use pc_keyboard::layouts::Us104Key;
use pc_keyboard::{DecodedKey, HandleControl, PS2Keyboard, ScancodeSet1};
use x86_64::instructions::port::Port;

use crate::cpus::spin_until;
use crate::interrupts::{Trigger, route_isa};

const IRQ: u8 = 1;
const DATA: u16 = 0x60;
/// It reads as the status, and takes commands.
const CONTROL: u16 = 0x64;

const HAS_BYTE: u8 = 1 << 0;
const BUSY: u8 = 1 << 1;
const FROM_MOUSE: u8 = 1 << 5;
const NO_CONTROLLER: u8 = 0xff;

const SET_MODE: u8 = 0x60;
const MODE_INTERRUPT: u8 = 1 << 0;
const MODE_SELF_TEST_PASSED: u8 = 1 << 2;
const MODE_NO_MOUSE: u8 = 1 << 5;
const MODE_SCANCODE_SET_1: u8 = 1 << 6;
/// This one goes to the keyboard itself, which UEFI may have left silent.
const START_SCANNING: u8 = 0xf4;

const PATIENCE: Duration = Duration::from_millis(50);
/// More than a controller holds. One that goes on past this has nothing to say.
const MAX_BYTES_WAITING: usize = 32;

pub(super) struct Keyboard(PS2Keyboard<Us104Key, ScancodeSet1>);

impl Keyboard {
    /// Has `handler` called when a key moves, if the machine has a controller.
    pub(super) fn open(handler: &'static dyn InterruptHandler) -> Option<Self> {
        if read(CONTROL) == NO_CONTROLLER {
            return None;
        }
        write(CONTROL, SET_MODE)?;
        write(DATA, MODE_INTERRUPT | MODE_SELF_TEST_PASSED | MODE_NO_MOUSE | MODE_SCANCODE_SET_1)?;
        write(DATA, START_SCANNING)?;
        route_isa(IRQ, Trigger::Edge, handler)?;
        Some(Self(PS2Keyboard::new(ScancodeSet1::new(), Us104Key, HandleControl::MapLettersToUnicode)))
    }

    /// The next character that has been typed.
    pub(super) fn receive(&mut self) -> Option<u8> {
        let statuses = (0..MAX_BYTES_WAITING).map(|_| read(CONTROL));
        statuses.take_while(|status| status & HAS_BYTE != 0).find_map(|status| {
            let byte = Some(read(DATA)).filter(|_| status & FROM_MOUSE == 0)?;
            let event = self.0.add_byte(byte).ok()??;
            match self.0.process_keyevent(event)? {
                DecodedKey::Unicode(character) => character.try_into().ok(),
                DecodedKey::RawKey(_) => None,
            }
        })
    }
}

fn read(port: u16) -> u8 {
    // SAFETY: on a PC these ports are the keyboard's controller or nothing.
    unsafe { Port::new(port).read() }
}

fn write(port: u16, byte: u8) -> Option<()> {
    // SAFETY: as for reading, and none of the commands here touches memory.
    spin_until(PATIENCE, || read(CONTROL) & BUSY == 0).then(|| unsafe { Port::new(port).write(byte) })
}
