//! Any order of calls, losses, repeats and damage.

use proptest::prelude::*;

use crate::application::Application;
use crate::pair::*;

proptest! {
    #[test]
    fn no_event_follows_retirement_and_every_table_empties(steps in prop::collection::vec(any::<(bool, u8, u8, usize)>(), 600)) {
        let (mut pair, mut applications) = (Pair::new(), <[Application; 2]>::default());
        for (at_b, kind, choice, pick) in steps {
            let (side, other) = if at_b { (&mut pair.b, &mut pair.a) } else { (&mut pair.a, &mut pair.b) };
            let application = &mut applications[usize::from(at_b)];
            let arriving = other.sent();
            application.history.extend(&arriving);
            let old = application.history.iter().rev().nth(pick % 8).copied();
            match (kind % 16, old) {
                (0, _) => {}
                (1, Some(old)) => side.take(pair.now, &[old]),
                (2, Some((to, mut mad))) => {
                    mad.0[pick / 8 % 100] ^= choice;
                    side.take(pair.now, &[(to, mad)]);
                }
                // A handler sees an event before the next message can change the state.
                _ => for datagram in arriving {
                    side.take(pair.now, &[datagram]);
                    application.read(side);
                },
            }
            application.read(side);
            application.act(side, pair.now, choice, pick / 8);
            if kind > 250 {
                pair.tick();
            }
            applications[0].read(&mut pair.a);
            applications[1].read(&mut pair.b);
        }
        Application::finish(applications, pair);
    }
}
