//! Faults that are planted to show that each check can fail.

use bareib_verbs::platform::{PAGE_SIZE, Platform};
use bareib_verbs::{CqConfig, Wait};

use super::Reached;
use super::card::Card;
use super::story::play;
use super::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plant {
    /// The disk reads its first blocks in place of any.
    MisplacedRead,
    IgnoredWrite,
    IgnoredFlush,
    /// The disk caches a write with FUA.
    IgnoredForce,
    /// The disk does not say that it has lost its cache.
    HiddenLoss,
    /// It says so after every reset.
    FalseLoss,
    RepeatedCompletion,
    /// Each request times out at its first try.
    NoRetry,
    /// Each is counted as sent once more than it was.
    ThirdSend,
    /// A fault of one card strikes the other too.
    SecondCardFails,
    /// A card that has failed is not opened again.
    EndlessRest,
    /// One initiator may have all channels.
    NoLimit,
    /// Workers leave their sessions open.
    LingeringSession,
    LeakedIdentifier,
    LeakedCq,
    LeakedMemory,
    MemoryAfterStop,
}

impl Plant {
    /// The kind of mishap that it needs to show, if any.
    pub fn mishap(self) -> Option<Reached> {
        Some(match self {
            Self::IgnoredFlush | Self::IgnoredForce => Reached::PowerCut,
            Self::HiddenLoss => Reached::DriveCrash,
            Self::FalseLoss | Self::ThirdSend => Reached::TimedOutRequest,
            Self::SecondCardFails | Self::EndlessRest => Reached::ErrorBuffer,
            Self::NoLimit => Reached::GreedyInitiator,
            _ => return None,
        })
    }
}

/// Does what is planted for the end of a run.
pub async fn spoil(wait: Wait, world: &World, card: &Card) {
    if world.has(Plant::LeakedIdentifier) {
        card.cm.get().unwrap().channel().create(card.device.guid(), 0).unwrap();
    } else if world.has(Plant::LeakedCq) {
        std::mem::forget(card.device.create_cq(wait, CqConfig::new(1)).await);
    } else if world.has(Plant::LeakedMemory) {
        card.function.allocate(wait, PAGE_SIZE, PAGE_SIZE).unwrap();
    }
}

caught! {
    a_misplaced_read_is_caught: MisplacedRead => "which nobody wrote there",
    a_lost_write_is_caught: IgnoredWrite => "has gone back to",
    a_flush_that_stores_nothing_is_caught: IgnoredFlush => "has gone back to",
    a_forced_write_that_is_cached_is_caught: IgnoredForce => "has gone back to",
    a_loss_that_nobody_hears_of_is_caught: HiddenLoss => "has gone back to",
    a_report_of_no_loss_is_caught: FalseLoss => "there has been none",
    a_request_that_ends_twice_is_caught: RepeatedCompletion => "finished twice",
    a_request_that_fails_untried_is_caught: NoRetry => "resets, and not two",
    a_second_retry_is_caught: ThirdSend => "more than once",
    a_fault_that_spreads_to_the_other_card_is_caught: SecondCardFails => "has hurt worker",
    a_card_that_stays_off_is_caught: EndlessRest => "has not recovered",
    an_initiator_that_takes_every_channel_is_caught: NoLimit => "no channel for another",
    a_session_that_is_left_is_caught: LingeringSession => "channels, and not",
    an_identifier_that_is_left_is_caught: LeakedIdentifier => "identifiers",
    an_object_that_is_left_is_caught: LeakedCq => "more or less is held",
    memory_that_is_left_is_caught: LeakedMemory => "more or less is held",
    memory_that_outlasts_the_stop_is_caught: MemoryAfterStop => "memory is left allocated",
}
