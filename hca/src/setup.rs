//! The steps of bring-up that the families share, and taking the card down again.

use bareib_hca_layout::{AdapterInfo, FirmwareInfo, InitHca, LOG_PAGE_SIZE, MAILBOX_SIZE, MapEntry, Opcode, registers};
use bareib_verbs::driver::Start;
use bareib_verbs::platform::{PAGE_SIZE, Platform, Registers};
use bareib_verbs::raw::MemoryView;
use bareib_verbs::{Capabilities, Delivery, Error, FirmwareVersion, Wait};

use crate::command::Commands;
use crate::firmware::{ABSENT, Firmware};
use crate::held::Held;
use crate::icm::{self, Table};
use crate::translations::Translations;
use crate::{Card, Command, Model, Plan, pci};

/// How many blocks one command maps. A mailbox takes more, but they are gathered on the stack.
const BLOCKS_AT_ONCE: usize = 64;
const _: () = assert!(BLOCKS_AT_ONCE * MapEntry::SIZE <= MAILBOX_SIZE);

#[expect(unsafe_code, reason = "register access")]
fn map_bar<P: Platform>(platform: &P, index: u8) -> Result<P::Registers, Error> {
    // SAFETY: the driver gives the card only memory that `Held` or verbs keeps for it.
    Ok(unsafe { platform.map_bar(index) }?)
}

impl<P: Platform> Card<P> {
    /// Takes the card, if `model` knows its IDs, and resets it.
    pub(crate) async fn claim(
        wait: Wait,
        start: &Start<P>,
        model: fn(u16, u16) -> Option<Model>,
    ) -> Result<Self, Error> {
        let (platform, (vendor, device)) = (start.platform, pci::identity(start.platform));
        if vendor == u16::MAX {
            return Err(ABSENT);
        }
        let Model { name, family } = model(vendor, device).ok_or(Error::UnsupportedDevice { vendor, device })?;
        let control = map_bar(platform, registers::CONTROL_BAR)?;
        let doorbells = map_bar(platform, registers::DOORBELL_BAR)?;
        let mut held = Held::new(platform, start.capacities);
        let mailboxes = held.area(wait, Commands::<P>::MAILBOXES_SIZE, PAGE_SIZE)?;
        let firmware = Firmware::claim(wait, start, family, control, mailboxes).await;
        Ok(Self {
            firmware: firmware.inspect_err(|_| held.free(wait))?,
            platform,
            family,
            control,
            doorbells,
            capacities: start.capacities,
            delivery: start.delivery,
            vector: start.vector,
            config: start.config,
            capabilities: Capabilities { model: name, ..Capabilities::default() },
            numbering: Default::default(),
            records: None,
            far_records: None,
            record_spacing: 1,
            event_queues: 0,
            pin_number: 0,
            held,
            translations: Translations::Hidden,
            wide_events: false,
            wide_completions: false,
            undo: heapless::Vec::new(),
            links: [false; _],
            unwritten_chain: None,
        })
    }

    /// Maps one of its BARs.
    pub fn bar(&self, index: u8) -> Result<P::Registers, Error> {
        map_bar(self.platform, index)
    }

    /// Has `undo` run when the card is taken down, before what was asked for earlier.
    pub fn on_take_down(&mut self, undo: Command) {
        self.undo.extend([undo]);
    }

    /// Runs a step of bring-up, and has `undo` run when the card is taken down.
    pub async fn set_up(&mut self, wait: Wait, step: Command, input: &[u8], undo: Command) -> Result<(), Error> {
        self.run(wait, step, input).await.map(|_| self.on_take_down(undo))
    }

    /// Asks for the firmware's description, and notes its version.
    pub async fn query_firmware(&mut self, wait: Wait) -> Result<FirmwareInfo, Error> {
        let info: FirmwareInfo = self.query(wait, Opcode::QUERY_FW, 0).await?;
        self.capabilities.firmware = FirmwareVersion(info.major(), info.minor(), info.patch());
        Ok(info)
    }

    /// Says where the firmware reports its death: in any of `words` words from `offset` of `bar`.
    pub fn watch_errors(&mut self, bar: P::Registers, offset: u64, words: u32) -> Result<(), Error> {
        let end = offset.saturating_add(4 * u64::from(words));
        if !offset.is_multiple_of(4) || end > bar.size() as u64 {
            return Err(Error::Unusable("its error buffer lies outside its BAR"));
        }
        self.firmware.commands.error_buffer = Some((bar, offset as usize..end as usize));
        Ok(())
    }

    /// Starts the firmware in host memory.
    pub async fn run_firmware(&mut self, wait: Wait, info: &FirmwareInfo) -> Result<(), Error> {
        self.map(wait, Opcode::MAP_FA, usize::from(info.pages()) * PAGE_SIZE, None).await?;
        self.set_up(wait, Command::new(Opcode::RUN_FW, 0), &[], Command::new(Opcode::UNMAP_FA, 0)).await
    }

    /// Backs a plan's tables with host memory, in an address space of `extent` bytes. `first` are mapped before them.
    pub async fn map_contexts(&mut self, wait: Wait, extent: u64, first: &[Table], plan: &Plan) -> Result<(), Error> {
        let pages = self.run(wait, Command { input: extent, ..Command::new(Opcode::SET_ICM_SIZE, 0) }, &[]).await?;
        let size = usize::try_from(pages).unwrap_or(usize::MAX).saturating_mul(PAGE_SIZE);
        self.map(wait, Opcode::MAP_ICM_AUX, size, None).await?;
        self.on_take_down(Command::new(Opcode::UNMAP_ICM_AUX, 0));
        for table in first.iter().chain(&plan.contexts()).filter(|table| table.entries != 0) {
            self.map_table(wait, *table).await?;
        }
        self.translations = Translations::InHost(self.map_table(wait, plan.translations).await?);
        Ok(())
    }

    /// Backs a table with host memory, and gives that.
    pub async fn map_table(&mut self, wait: Wait, table: Table) -> Result<MemoryView<'static>, Error> {
        if table.backed_size() == 0 {
            return Err(Error::Unusable("its firmware reports a context of no size"));
        }
        let unmap = Command::new(Opcode::UNMAP_ICM, (table.backed_size() / PAGE_SIZE) as u32);
        self.on_take_down(Command { input: table.base, ..unmap });
        self.map(wait, Opcode::MAP_ICM, table.backed_size(), Some(table.base)).await
    }

    /// Allocates zeroed memory that lasts until the card is taken down.
    pub fn area(&mut self, wait: Wait, size: usize) -> Result<MemoryView<'static>, Error> {
        self.held.area(wait, size, PAGE_SIZE)
    }

    /// Gives the card `size` bytes for good, at `base` of its own address space if they have a place there.
    async fn map(
        &mut self,
        wait: Wait,
        opcode: Opcode,
        size: usize,
        base: Option<u64>,
    ) -> Result<MemoryView<'static>, Error> {
        let memory = self.held.area(wait, size, icm::alignment(size))?;
        let mut entries = icm::blocks(base.unwrap_or(0), size).map(|(offset, len)| {
            let entry = MapEntry::new()
                .with_icm_address(base.map_or(0, |base| base + offset as u64))
                .with_page(memory.address().plus(offset).0 >> LOG_PAGE_SIZE)
                .with_log_pages(len.ilog2() as u8 - LOG_PAGE_SIZE);
            entry.0
        });
        loop {
            let batch: heapless::Vec<_, BLOCKS_AT_ONCE> = entries.by_ref().take(BLOCKS_AT_ONCE).collect();
            if batch.is_empty() {
                return Ok(memory);
            }
            self.run(wait, Command::new(opcode, batch.len() as u32), batch.as_flattened()).await?;
        }
    }

    /// Puts a plan into force. Objects can be made after this.
    pub async fn initialise(&mut self, wait: Wait, plan: &Plan, init: &InitHca) -> Result<(), Error> {
        if self.doorbells.size() < plan.numbering.doorbell_page() + registers::UAR_PAGE_SIZE {
            return Err(Error::Unusable("its doorbell BAR is too small"));
        }
        self.numbering = plan.numbering;
        (self.wide_events, self.wide_completions) = (init.wide_eqes(), init.wide_cqes());
        self.held.prepare(wait, plan.first_mtt..plan.translations.entries, self.config.multicast_groups)?;
        self.set_up(wait, Command::new(Opcode::INIT_HCA, 0), &init.0, Command::new(Opcode::CLOSE_HCA, 0)).await?;
        let adapter: AdapterInfo = self.query(wait, Opcode::QUERY_ADAPTER, 0).await?;
        (self.capabilities.board, self.pin_number) = (adapter.board(), adapter.interrupt_pin());
        Ok(())
    }

    /// Gives up a card that did not come up.
    pub(crate) async fn abandon(&mut self, wait: Wait) {
        if self.delivery == Delivery::Message {
            self.vector.detach(wait);
        }
        // The first error is the one to report; without the reset, the card is still cut off from memory.
        let _ = self.firmware.reset(wait).await;
        self.held.free(wait);
    }

    /// Undoes bring-up in reverse. Should a step fail, a reset takes the place of the rest.
    pub(crate) async fn take_down(&mut self, wait: Wait) {
        self.firmware.commands.use_events(false);
        self.firmware.settle(wait).await;
        while let Some(undo) = self.undo.pop() {
            self.firmware.take_back(wait, undo).await;
            self.firmware.settle(wait).await;
        }
        self.held.free(wait);
    }
}
