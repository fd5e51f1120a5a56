//! A serial port.

use core::hint::spin_loop;

use bareib_platform::InterruptHandler;
use uart_16550::backend::PioBackend;
use uart_16550::spec::registers::{IER, LSR};
use uart_16550::{BaudRate, Config, Uart16550};

use crate::interrupts::{Trigger, route_isa};

/// A port that stays busy for this many polls, which take seconds, is given up for the moment.
const PATIENCE: u32 = 10_000_000;

/// Where a PC has a serial port.
#[derive(Clone, Copy)]
pub(super) struct Socket {
    port: u16,
    irq: u8,
}

pub(super) const COM1: Socket = Socket { port: 0x3f8, irq: 4 };
pub(super) const COM2: Socket = Socket { port: 0x2f8, irq: 3 };

pub(super) struct Serial {
    uart: Uart16550<PioBackend>,
    irq: u8,
}

impl Serial {
    /// The port in `socket`, if there is one.
    pub(super) fn open(Socket { port, irq }: Socket) -> Option<Self> {
        // SAFETY: on a PC these ports are a serial port or nothing, and only the console uses them.
        let mut uart = unsafe { Uart16550::new_port(port) }.ok()?;
        uart.init(Config { baud_rate: BaudRate::Baud115200, interrupts: IER::empty(), ..Config::DEFAULT }).ok()?;
        Some(Self { uart, irq })
    }

    pub(super) fn send(&mut self, mut bytes: &[u8]) {
        persist(|| {
            bytes = &bytes[self.uart.send_bytes(bytes)..];
            bytes.is_empty()
        });
    }

    /// Waits until the last byte has left.
    pub(super) fn drain(&mut self) {
        persist(|| self.uart.lsr().contains(LSR::TRANSMITTER_EMPTY));
    }

    /// Has `handler` called when a byte arrives.
    pub(super) fn listen(&mut self, handler: &'static dyn InterruptHandler) -> Option<()> {
        route_isa(self.irq, Trigger::Edge, handler).map(|()| self.uart.enable_interrupts(IER::DATA_READY))
    }

    pub(super) fn receive(&mut self) -> Option<u8> {
        self.uart.try_receive_byte().ok()
    }
}

fn persist(mut done: impl FnMut() -> bool) {
    for _ in 0..PATIENCE {
        if done() {
            break;
        }
        spin_loop();
    }
}
