//! What a family of cards must supply: its registers, its own commands, and the formats of its queues.

use bareib_hca_layout::{CommandControl, InitHca, Mpt};
use bareib_verbs::layout::Layout;

use super::{Card, Command, CompletionQueue, Context, Core, Entry, EventQueue, Outcome, Profile, Table, Word};
use crate::CardKind;
use crate::fields::Foreign;
use crate::transport::{Arrival, ReceiveRequest, Registration, SendRequest, Status};

/// A family, and the state that only its cards have.
pub(crate) trait Family: Sized + Send + 'static {
    type Queues: WorkQueues<Self>;
    type SharedEntries: SharedEntries<Self>;
    type EqContext: Layout;
    type CqContext: Layout + Send;

    /// The other family's fields in the layouts that both use. They count as reserved bits.
    const FOREIGN: Foreign;
    /// What the control word of the command register holds after a reset.
    const FIRST_CONTROL: u32;
    /// Whether software gives each entry of an EQ or CQ back, rather than the owner bit changing sense with each pass.
    const RETURNS_ENTRIES: bool;
    /// Whether a multicast group counts its members, rather than marking each.
    const COUNTS_MEMBERS: bool;
    /// The vector that stands for the pin while MSI-X is off, if an EQ has no other way to name that.
    const PIN_VECTOR: Option<u16>;

    /// A card as a reset leaves it.
    fn new(kind: CardKind) -> (Self, Profile);

    /// Reads a word of BAR 0, or leaves it to [`Card::read_common`].
    fn read_word(card: &mut Card<Self>, offset: u64) -> Outcome<Word>;
    /// Writes a word of BAR 0, or leaves it to [`Card::write_common`].
    fn write_word(card: &mut Card<Self>, offset: u64, word: Word) -> Outcome;
    /// Reads one of the other BARs.
    fn read_other_bar(card: &mut Card<Self>, bar: u8, offset: u64, bytes: &mut [u8]) -> Outcome;
    fn write_other_bar(card: &mut Card<Self>, bar: u8, offset: u64, bytes: &[u8]) -> Outcome;

    /// Checks a new control word against the last, and gives what the first read after it shows.
    fn accept(before: CommandControl, control: CommandControl) -> Outcome<CommandControl>;
    /// Carries out a command, or leaves it to [`Card::execute_common`].
    fn execute(card: &mut Card<Self>, command: Command) -> Outcome<u64>;

    /// The other tables in which the card keeps part of an object.
    fn companions(table: Table) -> &'static [Table];
    /// How many multicast entries start a hash chain.
    fn hash_size(tables: &InitHca) -> u64;
    /// The [`Mpt::key`] for a key in a work request or packet.
    fn mpt_key(&self, key: u32) -> u32;
    /// A region's first MTT entry in bytes from the start of the table, and its page size as a power of two.
    fn pages(tables: &InitHca, mpt: &Mpt) -> (u64, u32);

    /// The contexts that a query gives.
    fn describe_eq(&self, eq: &EventQueue) -> Self::EqContext;
    fn describe_cq(cq: &CompletionQueue<Self::CqContext>) -> Self::CqContext;
    /// How many entries software has taken from a CQ.
    fn consumer(core: &mut Core<Self>, cq: &CompletionQueue<Self::CqContext>) -> Outcome<u32>;
}

/// The send and receive queues of a QP.
pub(crate) trait WorkQueues<F: Family>: Sized + Send {
    type Context: Context;

    fn new(core: &mut Core<F>, context: Self::Context) -> Outcome<Self>;
    fn context(&self) -> &Self::Context;
    fn set_context(&mut self, context: Self::Context);
    /// Checks that a context has memory for the reads and atomics that it may be answering.
    fn check_responder(core: &Core<F>, context: &Self::Context) -> Outcome;
    /// Completes the answer to a query. As on a real card, not every field comes back.
    fn describe(&self, context: Self::Context) -> Self::Context;
    /// Whether a doorbell tells of new receives.
    fn rings_for_receives(&self) -> bool;

    /// Looks at the send queue without a doorbell, and says whether it is to start on what it found.
    fn read_ahead(&mut self, core: &mut Core<F>) -> Outcome<bool>;
    fn stop_reading_ahead(&mut self);

    fn next_send(&mut self, core: &mut Core<F>) -> Outcome<Option<SendRequest>>;
    /// Takes a WQE from the QP's own receive queue.
    fn next_receive(&mut self, core: &mut Core<F>) -> Outcome<Option<ReceiveRequest>>;
    /// The CQE of a request, unless an earlier one stands for it.
    fn sent(&mut self, request: &SendRequest, outcome: Result<u32, Status>) -> Option<Entry>;
    fn received(&mut self, request: &ReceiveRequest, outcome: Result<Arrival, Status>) -> Option<Entry>;

    /// Whether a local key names DMA addresses without a region.
    fn is_reserved_key(&self, _: &Core<F>, _key: u32) -> bool {
        false
    }

    /// Fills a free region from a work request. Says whether the region allowed it.
    fn register(&self, _: &mut Core<F>, _: &Registration) -> Outcome<bool> {
        Ok(false)
    }

    /// Frees a region for the next fast registration. Says whether the region allowed it.
    fn invalidate(&self, _: &mut Core<F>, _key: u32, _by_peer: bool) -> Outcome<bool> {
        Ok(false)
    }
}

/// The WQEs of an SRQ.
pub(crate) trait SharedEntries<F: Family>: Sized + Send {
    /// Reads the context in the input mailbox.
    fn new(core: &mut Core<F>, command: Command) -> Outcome<Self>;
    /// That context as it was given.
    fn stored(&self) -> &[u8];
    fn pd(&self) -> u32;
    /// The limit that it starts with, and the most that it can be given.
    fn limits(&self) -> (u16, u64);
    /// Answers a query with its context.
    fn describe(&self, core: &mut Core<F>, command: Command, limit: u16, failed: bool) -> Outcome;
    /// Takes the next WQE, and says how many are left.
    fn take(&mut self, core: &mut Core<F>) -> Outcome<Option<(ReceiveRequest, usize)>>;
}
