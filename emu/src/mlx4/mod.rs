//! The ConnectX family: what sets it apart from the [common card](crate::card).

mod command;
mod completion;
mod doorbells;
mod memory;
mod prefetch;
mod profile;
mod queues;
mod registers;
mod srq;
mod wqe;

use std::collections::{BTreeMap, BTreeSet};

use bareib_mlx4_layout::registers::{CqConsumerRecord, DOORBELL_BAR};
use bareib_mlx4_layout::{
    CmptPart, CommandControl, CqContext, EqContext, EqState, InitHca, Mpt, QpContext, QpOptions, QpPath, key_to_mpt,
};
use bareib_verbs::PortNumber;

use self::profile::Profile;
use crate::CardKind;
use crate::card::{self, Command, CompletionQueue, EventQueue, Family, Outcome, Table, Word};
use crate::fields::Foreign;

type Card = card::Card<Mlx4>;
type Core = card::Core<Mlx4>;

pub(crate) struct Mlx4 {
    profile: Profile,
    owned: bool,
    reset_locked: bool,
    /// The ports that `SET_PORT` has made InfiniBand ones.
    set_ports: BTreeSet<u32>,
    /// What has arrived of a WQE, by the offset of its BlueFlame register.
    blueflame: BTreeMap<u64, Vec<u8>>,
}

impl Family for Mlx4 {
    type Queues = queues::Queues;
    type SharedEntries = srq::Entries;
    type EqContext = EqContext;
    type CqContext = CqContext;

    const FOREIGN: Foreign = Foreign(&[
        (
            "InitHca",
            &[
                "paired_key_bits",
                "eec_base",
                "multicast_hash_size",
                "log_mtt_segment",
                "log_uar_context_pages",
                "uar_scratch_base",
                "uar_context_base",
            ],
        ),
        ("FirmwareInfo", &["start", "end", "eq_arm_offset", "eq_consumer_offset"]),
        ("DeviceCapabilities", &["mtu", "widths", "lanes", "log_gids", "log_pkeys", "uar_scratch_size"]),
        ("CqDoorbell", &["consumer_count"]),
        ("Mpt", &["log_page_size"]),
        ("QpOptions", &["port", "path_rnr_retry"]),
    ]);
    const FIRST_CONTROL: u32 = 0x2645_1463;
    const RETURNS_ENTRIES: bool = false;
    const COUNTS_MEMBERS: bool = true;
    const PIN_VECTOR: Option<u16> = Some(0);

    fn new(kind: CardKind) -> (Self, card::Profile) {
        let profile = Profile::of(kind);
        let (owned, reset_locked, set_ports, blueflame) = Default::default();
        (Self { profile, owned, reset_locked, set_ports, blueflame }, profile.common())
    }

    fn read_word(card: &mut Card, offset: u64) -> Outcome<Word> {
        card.read_word(offset)
    }

    fn write_word(card: &mut Card, offset: u64, word: Word) -> Outcome {
        card.write_word(offset, word)
    }

    fn read_other_bar(_: &mut Card, _: u8, _: u64, _: &mut [u8]) -> Outcome {
        Err(broken!(Register, "nothing there can be read"))
    }

    fn write_other_bar(card: &mut Card, bar: u8, offset: u64, bytes: &[u8]) -> Outcome {
        require!(bar == DOORBELL_BAR, Register, "the card has no such BAR");
        card.doorbell(offset, bytes)
    }

    fn accept(before: CommandControl, control: CommandControl) -> Outcome<CommandControl> {
        require!(control.toggle() != before.toggle(), CommandOrder, "{:?} repeats the last toggle", control.opcode());
        Ok(before)
    }

    fn execute(card: &mut Card, command: Command) -> Outcome<u64> {
        card.execute(command)
    }

    fn companions(table: Table) -> &'static [Table] {
        match table {
            Table::Qp => &[Table::Cmpt(CmptPart::QP), Table::AlternatePath, Table::Auxiliary, Table::Responder],
            Table::Srq => &[Table::Cmpt(CmptPart::SRQ)],
            Table::Cq => &[Table::Cmpt(CmptPart::CQ)],
            Table::Eq => &[Table::Cmpt(CmptPart::EQ)],
            _ => &[],
        }
    }

    fn hash_size(tables: &InitHca) -> u64 {
        1_u64.unbounded_shl(tables.log_multicast_hash().into())
    }

    fn mpt_key(&self, key: u32) -> u32 {
        key_to_mpt(key)
    }

    fn pages(_: &InitHca, mpt: &Mpt) -> (u64, u32) {
        (mpt.mtt_offset(), mpt.page_shift())
    }

    fn describe_eq(&self, eq: &EventQueue) -> EqContext {
        let context = EqContext(eq.stored).with_state(if eq.armed { EqState::ARMED } else { EqState::FIRED });
        context.with_producer_index(eq.ring.producer).with_consumer_index(eq.ring.consumer)
    }

    fn describe_cq(cq: &CompletionQueue<CqContext>) -> CqContext {
        cq.context.with_status(cq.status).with_producer_index(cq.ring.producer).with_consumer_index(cq.ring.consumer)
    }

    fn consumer(core: &mut Core, cq: &CompletionQueue<CqContext>) -> Outcome<u32> {
        Ok(core.bus.load::<CqConsumerRecord>(cq.context.record())?.consumer_index())
    }
}

context!(bareib_mlx4_layout, port, rnr_retry, merge_rest);

fn port(path: &QpPath) -> PortNumber {
    PortNumber(1 + u8::from(path.second_port()))
}

fn rnr_retry(context: &QpContext) -> u8 {
    context.rnr_retry()
}

fn merge_rest(mut merged: QpContext, old: &QpContext, wanted: &QpContext, options: QpOptions) -> QpContext {
    let mut path = merged.path().with_schedule(old.path().schedule());
    take!(options: wanted.path() => path; schedule -> schedule set_schedule, counter -> counter set_counter);
    take!(options: wanted => merged; rnr_retry -> rnr_retry set_rnr_retry);
    merged.with_path(path)
}
