//! Bringing the card up, in either mode.

use bareib_hca::icm::Table;
use bareib_hca::{Card, Command, Family, Plan, power};
use bareib_mthca_layout::{CommandStatus, DeviceCapabilities, FirmwareInfo, InitHca, MemoryInfo, Opcode, registers};
use bareib_verbs::platform::{PAGE_SIZE, Platform, Registers};
use bareib_verbs::{Error, MAX_PORTS, Wait};

use crate::eq::{self, Events};
use crate::rate::Rates;
use crate::{InfiniHost, limits};

/// The event queues whose bits lie in one word of each register.
const EQS: u32 = 32;
/// No card's error buffer is longer, and every word costs a read on the bus.
const ERROR_WORDS: u32 = 16;
/// A group of records is spread out only so far that both, and a gap, fit a context of the size that Linux uses.
const RECORD_ROOM: usize = (128 << 10) - PAGE_SIZE;

pub async fn bring_up<P: Platform>(
    wait: Wait,
    card: &mut Card<P>,
) -> Result<(InfiniHost, Events<P::Registers>), Error> {
    let (info, memory) = start_firmware(wait, card).await?;
    let errors = offset_in(card.control, info.error_buffer_offset());
    card.watch_errors(card.control, errors as u64, info.error_buffer_words().min(ERROR_WORDS))?;

    let limits = limits::complete(card.family, card.query(wait, Opcode::QUERY_DEV_CAP, 0).await?);
    let mut plan = Plan::new(card, &limits, EQS)?;
    // Linux leaves one page past the reserved ones unused, so no card is known to allow it.
    (plan.numbering.eq, plan.numbering.uar) = (power(limits.log_reserved_eqs()), u32::from(limits.reserved_uars()) + 1);
    if plan.numbering.eq >= EQS {
        return Err(Error::Unusable("its firmware leaves no event queue free"));
    }
    card.capabilities = limits::capabilities(card.family, &limits, &plan.capabilities(&limits, &card.capabilities));
    let init = match memory {
        Some(memory) => place_on_card(card, &limits, &mut plan, memory.start()..info.start(), memory.hidden())?,
        None => place_in_host(wait, card, &limits, &mut plan).await?,
    };
    card.initialise(wait, &plan, &init.with_multicast_hash_size(plan.groups.entries as u16 / 2)).await?;

    let events = eq::create(wait, card, &info).await?;
    for modifier in [0, 1] {
        let special = |first| Command { modifier, ..Command::new(Opcode::CONF_SPECIAL_QP, first) };
        let first = card.numbering.special_qps + u32::from(modifier) * MAX_PORTS as u32;
        card.set_up(wait, special(first), &[], special(0)).await?;
    }
    let (rates, port) = (Rates::new(card.family, limits.static_rates()), limits::port(&limits));
    Ok((InfiniHost { rates, port, responders: plan.responders, link_rates: [0; _] }, events))
}

/// Where an address of the card's own lies in a BAR. Its upper bits are those of another bus.
pub fn offset_in(bar: impl Registers, address: u64) -> usize {
    (address % bar.size() as u64) as usize
}

/// Gives the firmware's description, and in Tavor mode that of the card's memory.
async fn start_firmware<P: Platform>(
    wait: Wait,
    card: &mut Card<P>,
) -> Result<(FirmwareInfo, Option<MemoryInfo>), Error> {
    let disable = Command::new(Opcode::SYS_DIS, 0);
    if card.family.is_tavor_mode() {
        card.set_up(wait, Command::new(Opcode::SYS_EN, 0), &[], disable).await?;
        return Ok((card.query_firmware(wait).await?, Some(card.query(wait, Opcode::QUERY_DDR, 0).await?)));
    }
    let info = card.query_firmware(wait).await?;
    // A card that has memory needs it turned on, though the contexts do not go there.
    match card.query::<MemoryInfo>(wait, Opcode::ENABLE_LAM, 0).await {
        Ok(_) => card.on_take_down(disable),
        Err(Error::CommandFailed { status, .. }) if CommandStatus(status) == CommandStatus::NO_CARD_MEMORY => {}
        Err(error) => return Err(error),
    }
    card.run_firmware(wait, &info).await?;
    Ok((info, None))
}

/// A table with an entry for each doorbell page.
fn for_each_page(limits: &DeviceCapabilities, entry_size: u32) -> Table {
    Table::new(entry_size, power(limits.log_uar_megabytes() + 8))
}

/// Tavor mode: puts the tables into the card's memory, in the `space` below the firmware.
fn place_on_card<P: Platform>(
    card: &mut Card<P>,
    limits: &DeviceCapabilities,
    plan: &mut Plan,
    space: core::ops::Range<u64>,
    hidden: bool,
) -> Result<InitHca, Error> {
    let mut scratch = for_each_page(limits, limits.uar_scratch_size().into());
    plan.lay_out(space, core::slice::from_mut(&mut scratch))?;
    // Without a BAR that shows the whole translation table, the firmware writes it.
    if !hidden && let Ok(bar) = card.bar(registers::MEMORY_BAR) {
        let offset = offset_in(bar, plan.translations.base);
        if plan.translations.backed_size() <= bar.size() - offset {
            card.translate_through(bar, offset);
        }
    }
    Ok(plan.init().with_uar_scratch_base(scratch.base))
}

/// Mem-free mode: puts the tables and the doorbell records into host memory.
async fn place_in_host<P: Platform>(
    wait: Wait,
    card: &mut Card<P>,
    limits: &DeviceCapabilities,
    plan: &mut Plan,
) -> Result<InitHca, Error> {
    // Records are counted from both ends. The middle stays unmapped, in case firmware tells the groups apart by that.
    let group_size = card.space_records(RECORD_ROOM).next_multiple_of(PAGE_SIZE);
    let records_size = (2 * group_size + PAGE_SIZE).next_power_of_two();
    let far_start = records_size - group_size;
    let (scratch, records) =
        (for_each_page(limits, limits.uar_scratch_size().into()), for_each_page(limits, records_size as u32));
    // The two tables of the reliable datagram service are empty, but still need a place.
    let mut own = [scratch, records, Table::default(), Table::default()];
    let extent = plan.lay_out(0..limits.max_icm_size(), &mut own)?;
    let [scratch, records, end_to_end, extended_end_to_end] = own;
    // Each queue pair is told where its own records are, so the firmware's numbers need none.
    plan.responders.entries = card.capacities.qps.into();
    card.map_contexts(wait, extent, &[], plan).await?;
    let ours = records.base + u64::from(plan.numbering.uar) * u64::from(records.entry_size);
    let group = |start| Table { base: ours + start as u64, ..Table::new(group_size as u32, 1) };
    card.records = Some(card.map_table(wait, group(0)).await?);
    card.far_records = Some((far_start, card.map_table(wait, group(far_start)).await?));
    Ok(plan
        .init()
        .with_paired_key_bits(card.family == Family::Sinai)
        .with_eec_base(end_to_end.base)
        .with_auxc_base(extended_end_to_end.base)
        .with_uar_scratch_base(scratch.base)
        .with_uar_context_base(records.base)
        .with_log_uar_context_pages((records_size / PAGE_SIZE).ilog2() as u8)
        .with_log_uars(records.log_entries()))
}
