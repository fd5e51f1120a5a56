//! The SRP target.

mod attachment;
mod bad_input;
mod cpus;
mod data;
mod discovery;
mod durability;
mod express;
mod fabric;
mod login;
mod management;
mod recovery;
mod replacement;
mod sharing;
mod task_order;

use bareib_emu::CardKind;
use bareib_test_support::srp::{SrpSession, build_login};
use bareib_verbs::Wait;

use super::appliance::{RAM, SLOW};
use super::{Appliance, Options, on_card, with_each_mode, with_target};
use crate::fixture::Pair;

/// A session from node `a` that has taken its unit attentions.
pub async fn session(wait: Wait, pair: &Pair<'_>) -> SrpSession {
    SrpSession::start(wait, pair.a, pair.b).await.clear_unit_attentions(wait).await
}

/// A new session of another initiator port on node `a`.
pub async fn stranger(wait: Wait, pair: &Pair<'_>) -> SrpSession {
    SrpSession::log_in(wait, pair.a, pair.b, build_login(pair.a, pair.b).with_initiator([1; 16])).await.unwrap()
}

/// Runs `test` with one session on the default card.
pub fn with_session(options: &Options, test: impl AsyncFn(Wait, &Pair<'_>, Appliance, SrpSession)) {
    on_card(CardKind::default(), options, async |wait, pair, appliance| {
        test(wait, pair, appliance, session(wait, pair).await).await
    });
}
