//! A card as a vfio-user server. QEMU keeps the MSI-X table, and hands over one eventfd for each vector.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_SET_ACTION_MASK, VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_PCI_CONFIG_REGION_INDEX,
    VFIO_PCI_INTX_IRQ_INDEX, VFIO_PCI_MSIX_IRQ_INDEX, VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS,
    VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE, vfio_region_info,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};

use super::LiveFabric;
use super::memory::{Guest, GuestRam};
use crate::probe::{Bar, Msix};
use crate::{CardConfig, CardId, MsixMessage};

const CONFIG_SIZE: u64 = 256;

/// Adds the card, listens at `socket`, and describes the device that QEMU needs for it.
pub(super) fn attach(fabric: &LiveFabric, mut config: CardConfig, socket: &Path) -> io::Result<(CardId, Value)> {
    config.external_msix = true;
    let path = socket.to_str().ok_or_else(|| io::Error::other("the path of a vfio-user socket must be UTF-8"))?;
    let (ram, vectors) = (GuestRam::default(), Vectors::default());
    let (raised, pin) = (vectors.clone(), Pin::default());
    let driven = pin.clone();
    let guest = Guest {
        ram: ram.clone(),
        interrupt: move |message: MsixMessage| raised.raise(message.vector),
        pin: Some(Box::new(move |asserted| driven.change(|line| line.asserted = asserted))),
    };
    let (card, bars, msix) = fabric.with(|fabric| {
        let card = fabric.add_card(config, Box::new(guest));
        (card, Bar::all(fabric, card), Msix::find(fabric, card))
    });
    let vector_count = msix.map_or(0, |msix| msix.vectors);
    vectors.lock().resize_with(vector_count.into(), Vector::default);
    let irqs = (0..VFIO_PCI_NUM_IRQS).map(|index| irq(index, vector_count)).collect();
    let regions = (0..VFIO_PCI_NUM_REGIONS).map(|index| region(index, &bars)).collect();
    let server = Server::new(socket, true, irqs, regions).map_err(io::Error::other)?;
    let mut backend = Backend { fabric: fabric.clone(), card, ram, vectors, pin };
    fabric.serve(card, move || match server.run(&mut backend) {
        Ok(()) => Ok(()),
        Err(vfio_user::Error::StreamWrite(error)) => Err(error),
        Err(vfio_user::Error::ReceiveWithFd(error)) => Err(io::Error::from_raw_os_error(error.errno())),
        Err(error) => Err(io::Error::other(error)),
    });
    Ok((card, json!({ "driver": "vfio-user-pci", "socket": { "type": "unix", "path": path } })))
}

fn irq(index: u32, vectors: u16) -> IrqInfo {
    let count = match index {
        VFIO_PCI_INTX_IRQ_INDEX => 1,
        VFIO_PCI_MSIX_IRQ_INDEX => vectors.into(),
        _ => 0,
    };
    IrqInfo { index, flags: VFIO_IRQ_INFO_EVENTFD, count }
}

fn region(index: u32, bars: &[Bar]) -> ServerRegion {
    let size = match index {
        VFIO_PCI_CONFIG_REGION_INDEX => CONFIG_SIZE,
        _ => bars.iter().find(|bar| u32::from(bar.index) == index).map_or(0, |bar| bar.size),
    };
    let flags = if size == 0 { 0 } else { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE };
    let argsz = size_of::<vfio_region_info>() as u32;
    let region_info = vfio_region_info { argsz, flags, index, size, ..Default::default() };
    ServerRegion { region_info, sparse_areas: Vec::new(), mmap_fd: None }
}

#[derive(Default)]
struct Vector {
    eventfd: Option<File>,
    /// QEMU sends the eventfd only when the guest first unmasks the vector.
    pending: bool,
}

impl Vector {
    fn flush(&mut self) {
        if let (true, Some(eventfd)) = (self.pending, &mut self.eventfd) {
            self.pending = eventfd.write_all(&1u64.to_ne_bytes()).is_err();
        }
    }
}

#[derive(Clone, Default)]
struct Vectors(Arc<Mutex<Vec<Vector>>>);

impl Vectors {
    fn lock(&self) -> MutexGuard<'_, Vec<Vector>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn raise(&self, number: u16) {
        if let Some(vector) = self.lock().get_mut(usize::from(number)) {
            vector.pending = true;
            vector.flush();
        }
    }
}

/// The interrupt pin. Signalling it masks it, until QEMU has seen the guest serve it.
#[derive(Default)]
struct Line {
    signal: Vector,
    asserted: bool,
    masked: bool,
}

#[derive(Clone, Default)]
struct Pin(Arc<Mutex<Line>>);

impl Pin {
    fn change(&self, change: impl FnOnce(&mut Line)) {
        let mut line = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut line);
        if line.asserted && !line.masked && line.signal.eventfd.is_some() {
            (line.masked, line.signal.pending) = (true, true);
            line.signal.flush();
        }
    }
}

struct Backend {
    fabric: LiveFabric,
    card: CardId,
    ram: GuestRam,
    vectors: Vectors,
    pin: Pin,
}

/// The widest single access to a region. QEMU reads all of configuration space in one message.
fn widest(region: u32) -> usize {
    if region == VFIO_PCI_CONFIG_REGION_INDEX { size_of::<u32>() } else { size_of::<u64>() }
}

impl ServerBackend for Backend {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        for (part, offset) in data.chunks_mut(widest(region)).zip((offset..).step_by(widest(region))) {
            let value = self.fabric.with(|fabric| match region {
                VFIO_PCI_CONFIG_REGION_INDEX => fabric.read_config(self.card, offset as u16, part.len()).into(),
                bar => fabric.read_bar(self.card, bar as u8, offset, part.len()),
            });
            part.copy_from_slice(&u64::to_le_bytes(value)[..part.len()]);
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        for (part, offset) in data.chunks(widest(region)).zip((offset..).step_by(widest(region))) {
            let value = part.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
            self.fabric.with(|fabric| match region {
                VFIO_PCI_CONFIG_REGION_INDEX => fabric.write_config(self.card, offset as u16, part.len(), value as u32),
                bar => fabric.write_bar(self.card, bar as u8, offset, part.len(), value),
            });
        }
        Ok(())
    }

    fn dma_map(&mut self, _: DmaMapFlags, offset: u64, address: u64, size: u64, file: Option<File>) -> io::Result<()> {
        // A range without a file is ROM, which no driver gives to a card.
        file.map_or(Ok(()), |file| self.ram.insert(GuestRam::region(address, size, file, offset)?))
    }

    fn dma_unmap(&mut self, _: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        self.ram.remove(address, size);
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.fabric.with(|fabric| fabric.reset_card(self.card));
        Ok(())
    }

    fn set_irqs(&mut self, index: u32, flags: u32, start: u32, count: u32, eventfds: Vec<File>) -> io::Result<()> {
        if index == VFIO_PCI_INTX_IRQ_INDEX {
            self.pin.change(|line| {
                line.masked = flags & VFIO_IRQ_SET_ACTION_MASK != 0;
                if flags & VFIO_IRQ_SET_ACTION_TRIGGER != 0 {
                    line.signal.eventfd = eventfds.into_iter().next();
                }
            });
            return Ok(());
        }
        if index != VFIO_PCI_MSIX_IRQ_INDEX || flags & VFIO_IRQ_SET_ACTION_TRIGGER == 0 {
            return Ok(());
        }
        let mut vectors = self.vectors.lock();
        if count == 0 {
            vectors.fill_with(Vector::default);
        }
        let mut eventfds = eventfds.into_iter();
        for vector in vectors.iter_mut().skip(start as usize).take(count as usize) {
            vector.eventfd = eventfds.next();
            vector.flush();
        }
        Ok(())
    }
}
