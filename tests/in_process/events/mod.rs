//! The contract of events: who gets which, in what context, and until when.

mod cpus;
mod device;
mod identity;
mod objects;
mod registry;
mod retiring;
mod waiting;

use bareib_emu::inprocess::{Function, Sim};
use bareib_mlx4_layout::{Eqe, EventType};
use bareib_verbs::Wait;
use bareib_verbs::time::{Clock, Duration};

/// Has the card write `eqe` and interrupt.
fn raise(sim: &Sim, card: Function, eqe: Eqe) {
    sim.fabric(|fabric| fabric.raise_event(card.card(), eqe));
}

/// Raises an event for every low number, to reach an object whose number only the driver knows.
async fn raise_for_all(wait: Wait, sim: &Sim, card: Function, event_type: EventType) {
    for number in 0..1100 {
        raise(sim, card, eqe(event_type, number));
        sim.sleep(wait, Duration::from_micros(10)).await;
    }
}

fn eqe(event_type: EventType, number: u32) -> Eqe {
    Eqe::new().with_event_type(event_type).with_number(number)
}
