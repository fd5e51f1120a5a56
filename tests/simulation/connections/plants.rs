//! Faults that are planted to show that each check can fail.

use bareib_emu::inprocess::Sim;
use bareib_verbs::platform::{PAGE_SIZE, Platform};
use bareib_verbs::{CqConfig, Wait};

use super::node::Node;
use super::run::Run;
use super::story::play;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plant {
    /// The fabric loses each REJ and DREQ, but records it as delivered.
    SwallowedFarewell,
    /// The fabric is still cut when it should be sound.
    EndlessBlackout,
    /// No manager serves its timers.
    StoppedTimers,
    /// Identifiers are only said to be destroyed.
    DestroyInVain,
    /// Each event of a direct identifier comes twice.
    RepeatedEvent,
    /// Replies come that no end has sent.
    ForgedReply,
    CorruptData,
    LeakedIdentifier,
    LeakedBuffer,
    LeakedCq,
    LeakedPool,
    LeakedMemory,
    /// A register is written that the card does not have.
    StrayWrite,
}

/// Does what is planted for the end of a run.
pub async fn spoil(wait: Wait, sim: &Sim, run: &Run, node: &Node) {
    if run.has(Plant::LeakedCq) {
        std::mem::forget(node.device.create_cq(wait, CqConfig::new(1)).await);
    } else if run.has(Plant::LeakedPool) {
        std::mem::forget(node.device.create_pool(wait, 1, 1).await);
    } else if run.has(Plant::LeakedMemory) {
        node.function.allocate(wait, PAGE_SIZE, PAGE_SIZE).unwrap();
    } else if run.has(Plant::StrayWrite) {
        sim.fabric(|fabric| fabric.write_bar(node.function.card(), 0, 0x1230, 4, 0));
    }
}

caught! {
    ends_that_disagree_are_caught: SwallowedFarewell => "is connected, but",
    a_stack_that_does_not_recover_is_caught: EndlessBlackout => "did not get through",
    a_wait_that_never_times_out_is_caught: StoppedTimers => "the run does not settle",
    an_event_after_destroy_is_caught: DestroyInVain => "after it was destroyed",
    a_repeated_event_is_caught: RepeatedEvent => "out of order",
    a_forged_message_is_caught: ForgedReply => "that nobody sent",
    corrupt_data_is_caught: CorruptData => "received other data",
    a_leaked_identifier_is_caught: LeakedIdentifier => "identifiers in use, but",
    a_leaked_buffer_is_caught: LeakedBuffer => "have not returned to their pool",
    an_object_left_on_the_card_is_caught: LeakedCq => "left on the card",
    an_object_left_in_a_table_is_caught: LeakedPool => "left in the device's tables",
    leaked_memory_is_caught: LeakedMemory => "memory is left allocated",
    a_violation_is_caught: StrayWrite => "violation",
}
