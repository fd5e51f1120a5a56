//! An initiator's own dead channels do not keep it out.

use bareib_storage::DisconnectReason;
use bareib_test_support::srp::{SrpSession, build_login};

use super::login::room_for_two;
use super::{session, with_session};

#[test]
fn a_login_replaces_a_session_that_holds_all_that_it_may() {
    for options in room_for_two() {
        with_session(&options, async |wait, pair, appliance, _first| {
            let _second = session(wait, pair).await;
            let new = SrpSession::log_in(wait, pair.a, pair.b, build_login(pair.a, pair.b)).await.unwrap();
            new.clear_unit_attentions(wait).await.assert_works(wait).await;
            assert_eq!(appliance.channel_endings()[..2], [DisconnectReason::Replaced; 2]);
            assert_eq!(appliance.target.counters().refusals, 0);
        });
    }
}
