//! What the counters say.

use bareib_cm::wire::{Dreq, Kind, Message};
use bareib_cm::{Connect, Event, Patience};
use bareib_mad::Peer;
use bareib_verbs::PortNumber;

use crate::pair::*;

#[test]
fn every_datagram_retry_and_ignored_request_is_counted() {
    let mut pair = Pair::new();
    pair.ask(10, &Connect { patience: Patience { response_time: 10, retries: 2 }, ..to_b() });
    pair.deliver();
    pair.b.machine.ignore(event!(pair.b, Event::Request(_))).unwrap();
    pair.settle();
    // Three REQs, the last of them a duplicate, and the REJ that gives up.
    let (a, b) = (pair.a.machine.counters(), pair.b.machine.counters());
    assert_eq!((a.sent, a.retries, a.received), (4, 2, 0));
    assert_eq!((b.received, b.overflowed, b.duplicates, b.sent), (4, 1, 1, 0));
}

#[test]
fn eight_answers_to_strangers_wait_for_their_turn_and_the_rest_are_counted() {
    let mut pair = Pair::new();
    let stray = (Peer::general(PortNumber(1), B.lid(1)), Dreq::new().seal(0).to_mad());
    assert_eq!(kinds(&pair.replay(&[stray; 11])), [Kind::DREP; 8]);
    assert_eq!(pair.b.machine.counters().overflowed, 3);
}
