//! Two connection managers whose applications call anything, on a wire that loses, repeats and rewrites messages.

#[path = "../../../cm/tests/machine/application.rs"]
mod application;
#[expect(dead_code, unused_imports, reason = "the manager's own tests use the rest")]
#[path = "../../../cm/tests/machine/pair.rs"]
mod pair;

use application::Application;
use bareib_cm::Event;
use bareib_cm::rdma::Header;
use bareib_test_support::arena::{Arena, leak_mut as lasting};
use pair::{Pair, Side};

use crate::script::{operations, patch, step, steps};

// The argument's lowest bit chooses the side.
operations! {
    /// It gets what the other has sent, patched with the bytes.
    Deliver,
    /// That is lost.
    Lose,
    /// It gets an older message again, patched with the bytes. The rest of the argument says which.
    Replay,
    /// Its application makes the call that the rest of the argument chooses, on the identifier that the first byte does.
    Call,
    /// Time goes on to the next deadline.
    Tick,
}

/// No event follows an identifier's retirement, none has more events than its channel holds, and both tables empty.
pub fn run(input: &[u8]) -> usize {
    let events = converse(input);
    #[expect(unsafe_code, reason = "the machines' tables")]
    // SAFETY: both machines are gone.
    unsafe {
        Arena::collect().free(None)
    };
    events
}

fn converse(input: &[u8]) -> usize {
    let (mut pair, mut applications, mut events) = (Pair::new(), <[Application; 2]>::default(), 0);
    for (operation, argument, bytes) in steps(input) {
        let (at_b, choice, now) = (argument & 1 != 0, argument >> 1, pair.now);
        let (side, other) = if at_b { (&mut pair.b, &mut pair.a) } else { (&mut pair.a, &mut pair.b) };
        let application = &mut applications[usize::from(at_b)];
        let mut arriving = Vec::new();
        match operation {
            Op::Deliver => {
                arriving = other.sent();
                application.history.extend(&arriving);
            }
            Op::Lose => application.history.extend(other.sent()),
            Op::Replay => arriving.extend(application.history.iter().rev().nth(choice.into())),
            Op::Call => application.act(side, now, choice, bytes.first().copied().unwrap_or(0).into()),
            Op::Tick => {}
        }
        for (to, mut mad) in arriving {
            patch(&mut mad.0, bytes);
            side.take(now, &[(to, mad)]);
            // A handler sees an event before the next message can change the state.
            events += read(side, application);
        }
        if operation == Op::Tick {
            pair.tick();
        }
        for (side, application) in [&mut pair.a, &mut pair.b].into_iter().zip(&mut applications) {
            events += read(side, application);
        }
    }
    Application::finish(applications, pair);
    events
}

fn read(side: &mut Side, application: &mut Application) -> usize {
    let events = side.events.len();
    side.events.iter().for_each(|report| check_addresses(&report.event));
    application.read(side);
    events
}

/// RDMA CM's header, where there is one, reads back as it was written.
fn check_addresses(event: &Event) {
    let Event::Request(request) = event else { return };
    let private_data = request.message.private_data();
    if let Some((header, rest)) = Header::split(&private_data) {
        let again = Header::between(header.source().unwrap(), header.destination().unwrap()).unwrap();
        let again: [u8; 92] = again.before(rest).unwrap();
        let (read, its_rest) = Header::split(&again).unwrap();
        assert_eq!((read.source(), read.destination(), its_rest), (header.source(), header.destination(), rest));
    }
}

/// A connection that each call of either side then acts on, and a resolution.
pub fn seeds() -> Vec<Vec<u8>> {
    const ONWARD: u8 = 6;
    const RESOLVE: u8 = 3;
    // The listener is not among the identifiers that can be picked, and a pick past the last makes a new one.
    let call =
        |side: u8, choice: u8| [step(Op::Call, choice << 1 | side, &[0]), step(Op::Deliver, side ^ 1, &[])].concat();
    let header = Header::between("192.0.2.2:5000".parse().unwrap(), "192.0.2.1".parse().unwrap()).unwrap();
    let request = [step(Op::Call, ONWARD << 1, &[0]), step(Op::Deliver, 1, &[&[164], &header.0[..]].concat())].concat();
    let handshake = [call(0, ONWARD), request, call(1, ONWARD), call(0, ONWARD), call(0, ONWARD), call(1, ONWARD)];
    let mut seeds = vec![[call(0, ONWARD), call(0, RESOLVE), call(1, ONWARD), step(Op::Replay, 1, &[])].concat()];
    for (done, choice, side) in (2..=6).flat_map(|done| [0, 1, 2, 4].map(|choice| (done, choice, (done ^ choice) & 1)))
    {
        let after =
            [call(side, choice), step(Op::Replay, side ^ 1, &[0, 1]), call(side ^ 1, 4), step(Op::Tick, 0, &[])];
        seeds.push([&handshake[..done.into()], &after].concat().concat());
    }
    seeds
}
