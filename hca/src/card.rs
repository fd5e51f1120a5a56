//! A card that the driver owns: commanding it, and handing it objects and taking them back.

use bareib_hca_layout::{NO_OUTPUT, Opcode};
use bareib_verbs::driver::{Capacities, FirstVector};
use bareib_verbs::layout::Layout;
use bareib_verbs::platform::{MAX_CPUS, Platform};
use bareib_verbs::raw::MemoryView;
use bareib_verbs::sync::CACHE_LINE;
use bareib_verbs::{Capabilities, Delivery, DeviceConfig, Error, MAX_PORTS, Wait};

use crate::firmware::Firmware;
use crate::held::{Held, Part};
use crate::translations::Translations;
use crate::{Command, Family, Numbering, Object};

/// The most steps of bring-up that have to be undone.
const STEPS: usize = 20 + MAX_CPUS;

/// What a [`Chip`](crate::Chip) works on.
pub struct Card<P: Platform> {
    pub(crate) platform: &'static P,
    /// How it behaves.
    pub family: Family,
    /// Its first BAR.
    pub control: P::Registers,
    /// The BAR of its doorbells.
    pub doorbells: P::Registers,
    /// How many objects the device can have.
    pub capacities: Capacities,
    /// How its events reach the CPU.
    pub delivery: Delivery,
    pub(crate) vector: &'static dyn FirstVector,
    /// The integrator's other choices.
    pub config: DeviceConfig,
    /// What programs may ask of it, which the chip fills in.
    pub capabilities: Capabilities,
    /// Its numbers for the device's objects.
    pub numbering: Numbering,
    /// Its doorbell records, if it has any: one for each object.
    pub records: Option<MemoryView<'static>>,
    /// On mthca: one more for each object, counted from the end, and where their memory starts in the context.
    pub far_records: Option<(usize, MemoryView<'static>)>,
    /// How many records lie from one object's to the next's.
    pub(crate) record_spacing: usize,
    /// How many event queues it has been given: one for each of the first CPUs.
    pub event_queues: u16,
    /// What the firmware calls its interrupt pin.
    pub(crate) pin_number: u8,
    pub(crate) firmware: Firmware<P>,
    pub(crate) held: Held<P>,
    pub(crate) translations: Translations<P::Registers>,
    /// Whether it has been told to write events, and completions, 64 bytes apart.
    pub(crate) wide_events: bool,
    pub(crate) wide_completions: bool,
    /// What undoes each step of bring-up so far.
    pub(crate) undo: heapless::Vec<Command, STEPS>,
    /// Which ports may bring their link up.
    pub(crate) links: [bool; MAX_PORTS],
    /// The multicast chain that has changed and is not yet written out whole.
    pub(crate) unwritten_chain: Option<u32>,
}

impl<P: Platform> Card<P> {
    /// The size of a doorbell record.
    const RECORD_SIZE: usize = 8;

    /// Runs a command, with `input` in its mailbox unless that is empty. Gives its immediate result.
    pub async fn run(&mut self, wait: Wait, command: Command, input: &[u8]) -> Result<u64, Error> {
        self.firmware.commands.run(wait, command, input).await
    }

    /// Asks about object or port `number`.
    pub async fn query<L: Layout>(&mut self, wait: Wait, opcode: Opcode, number: u32) -> Result<L, Error> {
        self.firmware.commands.query(wait, Command::new(opcode, number), &[]).await
    }

    /// Hands an object's context to the card.
    pub async fn give(&mut self, wait: Wait, object: Object, command: Command, context: &[u8]) -> Result<(), Error> {
        self.give_part(wait, (object, Part::Context), command, context).await
    }

    pub(crate) async fn give_part(
        &mut self,
        wait: Wait,
        (object, part): (Object, Part),
        command: Command,
        input: &[u8],
    ) -> Result<(), Error> {
        // Marked between the last wait and the post: if this future is dropped later, the command still runs.
        self.firmware.commands.settle(wait).await;
        let was_on_card = self.held.mark(object, part, true);
        let outcome = self.run(wait, command, input).await;
        if let Err(Error::CommandFailed { .. }) = outcome {
            self.held.mark(object, part, was_on_card);
        }
        outcome.map(drop)
    }

    /// Takes a part of an object from the card, if the card has it.
    pub(crate) async fn take(&mut self, wait: Wait, (object, part): (Object, Part), command: Command) {
        // Nothing may wait between the mark and the post: a future dropped there would free what the card owns.
        self.firmware.settle(wait).await;
        if self.held.mark(object, part, false) {
            self.firmware.take_back(wait, command).await;
        }
    }

    /// The `HW2SW` command for a queue or key. mthca insists on writing a queue's context out.
    pub(crate) fn recall(&self, opcode: Opcode, number: u32) -> Command {
        let command = Command::new(opcode, number);
        if self.family == Family::ConnectX || opcode == Opcode::HW2SW_MPT {
            Command { modifier: NO_OUTPUT, ..command }
        } else {
            Command { output: self.firmware.commands.output().address().0, ..command }
        }
    }

    /// Takes an object from the card, and frees its memory. A queue pair has been reset before.
    pub(crate) async fn destroy(&mut self, wait: Wait, object: Object) {
        let context = match object {
            Object::Cq(index) => Some(self.recall(Opcode::HW2SW_CQ, self.numbering.cq(index))),
            Object::Srq(index) => Some(self.recall(Opcode::HW2SW_SRQ, self.numbering.srq(index))),
            _ => None,
        };
        if let Some(command) = context {
            self.take(wait, (object, Part::Context), command).await;
        }
        self.take(wait, (object, Part::Key), self.recall(Opcode::HW2SW_MPT, self.mpt_number(object))).await;
        let records = [self.record(object), self.far_record(object)];
        records.into_iter().flatten().for_each(|(_, record)| record.write64(0, [0; _]));
        self.held.release(wait, object);
    }

    /// Gives each object's record a cache line to itself, if several CPUs write them, or as much of one as `room` bytes
    /// allow. Tells how many bytes one record for each object then takes.
    pub fn space_records(&mut self, room: usize) -> usize {
        let packed = Object::count(&self.capacities) * Self::RECORD_SIZE;
        let wanted = if self.platform.cpu_count() > 1 { CACHE_LINE / Self::RECORD_SIZE } else { 1 };
        self.record_spacing = 1 << (room / packed).clamp(1, wanted).ilog2();
        packed * self.record_spacing
    }

    fn record_offset(&self, object: Object) -> usize {
        object.place(&self.capacities) * self.record_spacing * Self::RECORD_SIZE
    }

    /// The index and memory of an object's doorbell record, which starts as zeros.
    pub fn record(&self, object: Object) -> Option<(u32, MemoryView<'static>)> {
        let (records, offset) = (self.records?, self.record_offset(object));
        Some(((offset / Self::RECORD_SIZE) as u32, records.part(offset, Self::RECORD_SIZE)))
    }

    /// The same for its record that is counted from the end.
    pub fn far_record(&self, object: Object) -> Option<(u32, MemoryView<'static>)> {
        let (start, records) = self.far_records?;
        let offset = records.size() - Self::RECORD_SIZE - self.record_offset(object);
        Some((((start + offset) / Self::RECORD_SIZE) as u32, records.part(offset, Self::RECORD_SIZE)))
    }
}
