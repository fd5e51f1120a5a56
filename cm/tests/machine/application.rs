//! An application that makes any call. The fuzz targets use it too.

use std::collections::{HashMap, HashSet};

use bareib_cm::wire::AlternateStatus;
use bareib_cm::{Connect, Event, Id, Offer, Patience, Reject, Resolution, Resolve, State};
use bareib_mad::Peer;
use bareib_mad::wire::Mad;
use bareib_verbs::time::Instant;
use bareib_verbs::{QKey, Qpn};

use super::pair::*;

#[derive(Default)]
pub struct Application {
    live: Vec<Id>,
    retired: HashSet<Id>,
    /// Everything that was ever sent to it.
    pub history: Vec<(Peer, Mad)>,
    /// Events since each identifier's last exchange of paths, which a channel must have room for.
    runs: HashMap<Id, usize>,
}

impl Application {
    pub fn read(&mut self, side: &mut Side) {
        for report in side.events.drain(..) {
            assert!(!self.retired.contains(&report.id), "{report:?} follows retirement");
            self.live.extend(report.event.listener().map(|_| report.id));
            let run = self.runs.entry(report.id).or_default();
            *run += usize::from(report.event.listener().is_none());
            // The eighth place is for the device's removal.
            assert!(*run < 8, "{report:?}");
            if let Event::Reply(_) = report.event {
                assert_eq!(side.machine.state(report.id), Ok(State::ReplyReceived));
            }
        }
    }

    /// Makes one call on one identifier. Most choices move it on; the others are often refused.
    pub fn act(&mut self, side: &mut Side, now: Instant, choice: u8, pick: usize) {
        let (card, machine, other) = (side.card, &mut side.machine, Card(A.0 + B.0 - side.card.0));
        let (qp, patience) = (qp(pick as u32 % 6), Patience { response_time: 12, retries: 2 });
        let Some(&id) = self.live.get(pick % (self.live.len() + 1)) else { return self.live.extend(machine.create(0)) };
        let outcome = match (choice % 12, machine.state(id).unwrap()) {
            (0, _) | (_, State::Closed) => {
                self.live.retain(|live| *live != id);
                self.retired.insert(id);
                machine.retire(now, id).map(drop)
            }
            (1, _) => machine.reject(now, id, &Reject::consumer(&[])),
            (2, _) => machine.delay(id, 14, &[]),
            (3, State::Idle) => machine.resolve(now, id, &Resolve::new(SERVICE, path(card, other, 1)), &card),
            (3, _) => return side.events.extend(machine.migrated(qp.qpn).or_else(|| machine.first_packet(qp.qpn))),
            (4 | 5, _) => machine.disconnect(now, id, &[]),
            (_, State::Idle) => machine.connect(
                now,
                id,
                qp,
                &Connect { patience, ..Connect::new(SERVICE, path(card, other, 1)) },
                &card,
            ),
            (_, State::RequestReceived) => machine.accept(now, id, qp, &Offer::default()),
            (_, State::ReplyReceived) => machine.confirm(id, &[]),
            (_, State::ResolveReceived) => machine.answer_resolve(id, &Resolution::found(Qpn(1), QKey(1))),
            (_, State::Established) => {
                machine.load_alternate(now, id, &path(card, other, 2), &[], &card).map(|()| _ = self.runs.remove(&id))
            }
            _ => machine.answer_alternate(id, AlternateStatus::LOADED, &[], &[]).map(|()| _ = self.runs.remove(&id)),
        };
        assert_ne!(outcome, Err(bareib_cm::Error::Stale));
    }

    /// Retires every identifier, and checks that both tables empty with no further event.
    pub fn finish(applications: [Self; 2], mut pair: Pair) {
        pair.b.machine.retire(pair.now, pair.listener).unwrap();
        for (side, application) in [&mut pair.a, &mut pair.b].into_iter().zip(applications) {
            application.live.into_iter().for_each(|id| _ = side.machine.retire(pair.now, id).unwrap());
        }
        pair.settle();
        assert_eq!((pair.a.in_use(), pair.b.in_use(), pair.a.events.len(), pair.b.events.len()), (0, 0, 0, 0));
    }
}
