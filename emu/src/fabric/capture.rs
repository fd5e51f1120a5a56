//! A pcap file of InfiniBand records in the Extensible Record Format (ERF), which Wireshark decodes.

use std::io::{self, Write};

use bareib_verbs::layout;
use bareib_verbs::layout::at;
use bareib_verbs::time::Instant;

use super::Fabric;
use super::sink::Sink;
use crate::Packet;

const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
const VERSION_2_4: u32 = 0x0004_0002;
const SNAP_LENGTH: u32 = 0xffff;
const LINK_TYPE_ERF: u32 = 197;
const ERF_INFINIBAND: u8 = 21;
const ERF_VARYING_LENGTH: u8 = 1 << 2;

layout! {
    /// What precedes each packet.
    struct ErfHeader[16] {
        /// Seconds with a 32-bit binary fraction, little-endian.
        time: [u8; 8] = at(0),
        /// The kind of link.
        link: u8 = at(8),
        /// How it was captured.
        flags: u8 = at(9),
        /// The record's length.
        length: u16 = at(10),
        /// The packet's length.
        wire_length: u16 = at(14),
    }
}

impl Fabric {
    /// From now on writes each packet, as its sender made it, to a pcap file.
    pub fn start_capture(&mut self, mut file: impl Write + Send + 'static) -> io::Result<()> {
        let header = [NANOSECOND_MAGIC, VERSION_2_4, 0, 0, SNAP_LENGTH, LINK_TYPE_ERF];
        file.write_all(header.map(u32::to_le_bytes).as_flattened())?;
        file.flush()?;
        self.capture = Some(Sink::new(file));
        Ok(())
    }

    /// Ends the capture, and reports the first error in writing it.
    pub fn finish_capture(&mut self) -> io::Result<()> {
        self.capture.take().map_or(Ok(()), Sink::finish)
    }

    pub(super) fn capture(&mut self, packet: &Packet) {
        let Some(capture) = &mut self.capture else { return };
        let (wire, time) = (packet.to_wire(), self.now - Instant::ZERO);
        let length = (ErfHeader::SIZE + wire.len()) as u32;
        let pcap = [time.as_secs() as u32, time.subsec_nanos(), length, length].map(u32::to_le_bytes);
        let erf = ErfHeader::new()
            .with_time((((time.as_nanos() << 32) / 1_000_000_000) as u64).to_le_bytes())
            .with_link(ERF_INFINIBAND)
            .with_flags(ERF_VARYING_LENGTH)
            .with_length(length as u16)
            .with_wire_length(wire.len() as u16);
        capture.write(&[pcap.as_flattened(), &erf.0, &wire].concat());
    }
}
