//! Bringing the card up.

use core::ops::Range;

use bareib_hca::icm::Table;
use bareib_hca::{Card, Command, Events, Object, Plan, power};
use bareib_mlx4_layout::{
    CmptPart, DeviceCapabilities, FirmwareInfo, FunctionInfo, InitHca, LOG_CMPT_PART, Opcode, StaticConfig, registers,
};
use bareib_verbs::platform::Platform;
use bareib_verbs::raw::MemoryView;
use bareib_verbs::{Error, Wait};

use crate::eq::{self, Doorbell};
use crate::rate::Rates;
use crate::{ConnectX, limits, port};

/// The revision of the command interface, which firmware has had since 2.2.0.
const INTERFACE_REVISION: u16 = 3;
/// The card is told that its host's cache line is 64 bytes.
const LOG_CACHE_LINE: u8 = 2;

pub async fn bring_up<P: Platform>(
    wait: Wait,
    card: &mut Card<P>,
) -> Result<(ConnectX, Events<Doorbell<P::Registers>, true>), Error> {
    let info = run_firmware(wait, card).await?;
    let limits: DeviceCapabilities = card.query(wait, Opcode::QUERY_DEV_CAP, 0).await?;
    let eqs = if limits.system_eqs() != 0 { limits.system_eqs().into() } else { power(limits.log_eqs()) };
    let mut plan = Plan::new(card, &limits, eqs)?;
    plan.numbering.uar = registers::FIRST_QUEUE_UAR;
    card.capabilities = limits::capabilities(&limits, &plan.capabilities(&limits, &card.capabilities));
    let mtus = port::survey(wait, card).await?;

    let init = map_contexts(wait, card, &limits, &mut plan, eqs).await?;
    let records_size = card.space_records(usize::MAX);
    card.records = Some(card.area(wait, records_size)?);
    card.initialise(wait, &plan, &init).await?;
    let free_eqs = free_eqs(wait, card, &limits).await?;
    card.numbering.eq = free_eqs.start;
    let events = eq::create_first(wait, card, &info).await?;
    let special = |first| Command::new(Opcode::CONF_SPECIAL_QP, first);
    card.set_up(wait, special(card.numbering.special_qps), &[], special(0)).await?;
    for port in card.capabilities.ports() {
        port::configure(wait, card, port, mtus[usize::from(port.0 - 1)]).await?;
    }
    Ok((ConnectX { rates: Rates::new(limits.static_rates()), free_eqs: free_eqs.len() }, events))
}

async fn run_firmware<P: Platform>(wait: Wait, card: &mut Card<P>) -> Result<FirmwareInfo, Error> {
    let info = card.query_firmware(wait).await?;
    if info.interface_revision() != INTERFACE_REVISION {
        return Err(Error::Unusable("its firmware has another command interface; it needs version 2.2.0 or later"));
    }
    card.watch_errors(card.bar(info.error_buffer_bar() * 2)?, info.error_buffer_offset(), 1)?;
    card.run_firmware(wait, &info).await?;
    let small_pages = StaticConfig::new().with_change_page_size(true);
    match card.run(wait, Command::new(Opcode::MOD_STAT_CFG, 0), &small_pages.0).await {
        // Firmware that refuses may have small pages anyway, which the plan checks.
        Ok(_) | Err(Error::CommandFailed { .. }) => Ok(info),
        Err(error) => Err(error),
    }
}

/// Newer firmware is known to answer this only after `INIT_HCA` has told it how many event queues there are.
async fn free_eqs<P: Platform>(
    wait: Wait,
    card: &mut Card<P>,
    limits: &DeviceCapabilities,
) -> Result<Range<u32>, Error> {
    let function: Option<FunctionInfo> = match limits.system_eqs() {
        0 => None,
        _ => Some(card.query(wait, Opcode::QUERY_FUNC, 0).await?),
    };
    let reserved_uars = u32::from(function.map_or(limits.reserved_uars(), |function| function.reserved_uars()));
    let reserved = function.map_or(power(limits.log_reserved_eqs()), |function| function.reserved_eqs().into());
    let usable = function.map_or(power(limits.log_eqs()), |function| function.max_eqs().into());
    // An event queue whose doorbell lies in a reserved page is reserved too.
    Some(reserved.max(reserved_uars * registers::EQS_PER_UAR)..usable.min(u8::MAX.into()))
        .filter(|free| !free.is_empty())
        .ok_or(Error::Unusable("its firmware leaves no event queue free"))
}

/// Places and maps every table, and describes them to the firmware.
async fn map_contexts<P: Platform>(
    wait: Wait,
    card: &mut Card<P>,
    limits: &DeviceCapabilities,
    plan: &mut Plan,
    eqs: u32,
) -> Result<InitHca, Error> {
    // The card's own entry for each queue lies in one of four fixed parts, at the start of its address space.
    let part = u64::from(limits.cmpt_size()) << LOG_CMPT_PART;
    let cmpt = |kind: CmptPart, entries| Table {
        base: u64::from(kind.0) * part,
        ..Table::new(limits.cmpt_size().into(), entries)
    };
    let cmpts = [
        cmpt(CmptPart::QP, plan.qps.entries),
        cmpt(CmptPart::SRQ, plan.srqs.entries),
        cmpt(CmptPart::CQ, plan.cqs.entries),
        cmpt(CmptPart::EQ, eqs),
    ];
    let mut auxiliary = Table::new(limits.auxc_size().into(), plan.qps.entries);
    let extent =
        plan.lay_out(cmpts.len() as u64 * part..limits.max_icm_size(), core::slice::from_mut(&mut auxiliary))?;
    card.map_contexts(wait, extent, &cmpts, plan).await?;
    card.map_table(wait, auxiliary).await?;
    let init = plan.init();
    Ok(init
        .with_version(InitHca::VERSION)
        .with_log_cache_line(LOG_CACHE_LINE)
        .with_cache_line_valid(true)
        // An entry that fills a cache line spares the host's memory a partial write.
        .with_wide_eqes(limits.wide_eqes())
        .with_wide_cqes(limits.wide_cqes())
        .with_auxc_base(auxiliary.base)
        .with_log_responder_depth(plan.log_responder_depth)
        .with_log_eqs(if limits.system_eqs() != 0 { InitHca::USE_SYSTEM_EQS } else { init.log_eqs() })
        .with_system_eqs(limits.system_eqs())
        .with_log_multicast_hash(plan.groups.log_entries() - 1)
        .with_log_uars(limits.log_uar_megabytes() + 8))
}

/// An object's doorbell record.
pub fn record<P: Platform>(card: &Card<P>, object: Object) -> MemoryView<'static> {
    card.record(object).expect("bring-up has made the records").1
}
