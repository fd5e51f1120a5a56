//! The InfiniHost family: what sets it apart from the [common card](crate::card).

mod chain;
mod command;
mod completion;
mod doorbells;
mod prefetch;
mod profile;
mod queues;
mod records;
mod registers;
mod srq;
mod wqe;

use bareib_mthca_layout::registers::RecordKind;
use bareib_mthca_layout::{
    CommandControl, CqContext, EqContext, InitHca, LOG_PAGE_SIZE, Mpt, QpContext, QpOptions, QpPath, key_to_mpt,
};
use bareib_verbs::PortNumber;
use bareib_verbs::time::Instant;

use crate::CardKind;
use crate::card::{self, Command, CompletionQueue, EventQueue, Family, Outcome, Profile, Table, Word};
use crate::fields::Foreign;

type Card = card::Card<Mthca>;
type Core = card::Core<Mthca>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Tavor,
    MemFree,
}

pub(crate) struct Mthca {
    mode: Mode,
    /// When the card may be touched again, after software has reset it.
    awake: Instant,
}

impl Family for Mthca {
    type Queues = queues::Queues;
    type SharedEntries = srq::Entries;
    type EqContext = EqContext;
    type CqContext = CqContext;

    const FOREIGN: Foreign = Foreign(&[
        (
            "InitHca",
            &[
                "version",
                "log_cache_line",
                "cache_line_valid",
                "wide_cqes",
                "wide_eqes",
                "system_eqs",
                "log_responder_depth",
                "memory_windows",
                "log_multicast_hash",
                "cmpt_base",
            ],
        ),
        (
            "Mpt",
            &[
                "remote_access",
                "fast_registration",
                "remote_invalidation",
                "local_invalidation",
                "mtt_count",
                "page_shift",
            ],
        ),
        ("FirmwareInfo", &["interface_revision", "clear_interrupt_bar", "error_buffer_bar"]),
        ("DeviceCapabilities", &["log_message_size", "rdmarc_size", "auxc_size", "cmpt_size"]),
        ("CqDoorbell", &["consumer_index"]),
        ("QpOptions", &["counter"]),
        ("SetPort", &["change_mtu", "change_lanes", "mtu", "lanes"]),
    ]);
    const FIRST_CONTROL: u32 = 0;
    const RETURNS_ENTRIES: bool = true;
    const COUNTS_MEMBERS: bool = false;
    const PIN_VECTOR: Option<u16> = None;

    fn new(kind: CardKind) -> (Self, Profile) {
        let profile = profile::of(kind);
        let mode = if profile.pci.memory.is_empty() { Mode::MemFree } else { Mode::Tavor };
        (Self { mode, awake: Instant::ZERO }, profile)
    }

    fn read_word(card: &mut Card, offset: u64) -> Outcome<Word> {
        card.check_awake().and_then(|()| card.read_word(offset))
    }

    fn write_word(card: &mut Card, offset: u64, word: Word) -> Outcome {
        card.check_awake().and_then(|()| card.write_word(offset, word))
    }

    fn read_other_bar(card: &mut Card, bar: u8, offset: u64, bytes: &mut [u8]) -> Outcome {
        let address = card.card_memory(bar, offset)?;
        Ok(card.core.bus.read(address, bytes)?)
    }

    fn write_other_bar(card: &mut Card, bar: u8, offset: u64, bytes: &[u8]) -> Outcome {
        card.write_other_bar(bar, offset, bytes)
    }

    fn accept(_: CommandControl, control: CommandControl) -> Outcome<CommandControl> {
        require!(!control.toggle(), ReservedBit, "this card has no toggle");
        Ok(control)
    }

    fn execute(card: &mut Card, command: Command) -> Outcome<u64> {
        card.execute(command)
    }

    fn companions(table: Table) -> &'static [Table] {
        if table == Table::Qp { &[Table::AlternatePath] } else { &[] }
    }

    fn hash_size(tables: &InitHca) -> u64 {
        tables.multicast_hash_size().into()
    }

    fn mpt_key(&self, key: u32) -> u32 {
        if self.mode == Mode::Tavor { key } else { key_to_mpt(key) }
    }

    fn pages(tables: &InitHca, mpt: &Mpt) -> (u64, u32) {
        (mpt.mtt_offset().wrapping_sub(tables.mtt_base()), (mpt.log_page_size() + LOG_PAGE_SIZE).into())
    }

    fn describe_eq(&self, eq: &EventQueue) -> EqContext {
        let context = EqContext(eq.stored).with_state(self.mode.eq_state(eq.armed));
        context.with_consumer_index(eq.ring.consumer).with_producer_index(eq.ring.producer)
    }

    fn describe_cq(cq: &CompletionQueue<CqContext>) -> CqContext {
        cq.context.with_consumer_index(cq.ring.consumer).with_producer_index(cq.ring.producer).with_status(cq.status)
    }

    fn consumer(core: &mut Core, cq: &CompletionQueue<CqContext>) -> Outcome<u32> {
        if core.own.mode == Mode::Tavor {
            return Ok(cq.ring.consumer);
        }
        let context = cq.context;
        Ok(core.record(context.uar(), context.consumer_record(), RecordKind::CQ_CONSUMER, context.cq())?.counter())
    }
}

context!(bareib_mthca_layout, port, rnr_retry, merge_rest);

fn port(path: &QpPath) -> PortNumber {
    path.port()
}

fn rnr_retry(context: &QpContext) -> u8 {
    context.path().rnr_retry()
}

fn merge_rest(mut merged: QpContext, old: &QpContext, wanted: &QpContext, options: QpOptions) -> QpContext {
    let mut path = merged.path().with_port(old.path().port()).with_rnr_retry(old.path().rnr_retry());
    let mut alternate = merged.alternate_path().with_rnr_retry(old.alternate_path().rnr_retry());
    take!(options: wanted.path() => path; port -> port set_port, path_rnr_retry -> rnr_retry set_rnr_retry);
    take!(options: wanted.alternate_path() => alternate; rnr_retry -> rnr_retry set_rnr_retry);
    take!(options: wanted => merged;
        schedule -> schedule set_schedule,
        schedule -> tavor_schedule set_tavor_schedule,
        initiator_depth -> sends_reads set_sends_reads,
        initiator_depth -> sends_atomics set_sends_atomics,
        responder_depth -> responder_address set_responder_address);
    merged.with_path(path).with_alternate_path(alternate)
}
