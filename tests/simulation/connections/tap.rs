//! A record of the messages that the weather hits.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Mutex;

use bareib_cm::wire::{Ids, Kind};
use bareib_emu::{Endpoint, Packet, Verdict};
use bareib_mad::wire::Class;

use super::Reached;
use super::plants::Plant;
use super::run::Run;
use crate::lock;
use crate::weather::Weather;

/// What became of the REJs and DREQs that one end of a connection sent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Farewells {
    pub lost: u32,
    pub delivered: u32,
}

#[derive(Default)]
pub struct Seen {
    pub weather: Weather,
    /// By the sender's communication ID and then the receiver's.
    pub farewells: BTreeMap<[u32; 2], Farewells>,
    pub packets: u64,
    /// Of every management datagram, in order.
    pub digest: DefaultHasher,
}

/// Sits between the cards and their cables.
pub struct Tap {
    pub run: &'static Run,
    pub seen: Mutex<Seen>,
}

impl Tap {
    pub fn set(&self, weather: Weather) {
        self.run.tell(format_args!("{weather:?}"));
        lock(&self.seen).weather = weather;
    }

    pub fn judge(&self, from: Endpoint, packet: &Packet) -> Verdict {
        let (run, mut seen, mad) = (self.run, lock(&self.seen), packet.mad());
        let class = mad.map(|mad| mad.class());
        seen.digest.write(mad.as_ref().map_or(&[], |mad| &mad.0));
        let Some(verdict) = seen.weather.judge(run, packet) else { return Verdict::Pass };
        seen.packets += 1;
        let reached = match verdict {
            Verdict::Drop => Some([Reached::LostData, Reached::LostMessage]),
            Verdict::Duplicate => Some([Reached::RepeatedData, Reached::RepeatedMessage]),
            Verdict::Delay(_) => Some([Reached::DelayedData, Reached::DelayedMessage]),
            _ => None,
        };
        reached.inspect(|reached| run.reach(reached[usize::from(mad.is_some())]));
        let Some(mad) = mad.filter(|_| class == Some(Class::CONNECTION)) else { return verdict };
        let (kind, ids) = (Kind(mad.attribute()), Ids(mad.payload()));
        let ids = [ids.local_id().0, ids.remote_id().0];
        run.tell(format_args!("  {kind:?} {ids:08x?} leaves {from}: {verdict:?}"));
        if let Kind::REJ | Kind::DREQ = kind {
            let farewells = seen.farewells.entry(ids).or_default();
            *if verdict == Verdict::Drop { &mut farewells.lost } else { &mut farewells.delivered } += 1;
            if run.has(Plant::SwallowedFarewell) {
                return Verdict::Drop;
            }
        }
        verdict
    }
}
