//! The real dispatch code, with every interleaving of two or three CPUs tried by a model checker.

#[path = "../../src/dispatch/mod.rs"]
mod dispatch;
mod lanes;
mod sync;

use dispatch::{Gate, HandlerSlot, Life, Listener, Listeners};
use loom::cell::Cell;
use loom::thread::{self, JoinHandle};
use sync::{Cpu, task};

/// What a handler works on. It is a plain cell, so the checker fails any access that races with another.
struct Context(Cell<(u32, bool)>);

#[expect(unsafe_code, reason = "the checker finds any race that this lets through")]
// SAFETY: the checker runs one thread at a time.
unsafe impl Sync for Context {}

type Handler = &'static Context;

impl Context {
    fn new() -> Handler {
        leak(Self(Cell::new((0, true))))
    }

    fn call(&self) {
        let (calls, alive) = self.0.get();
        assert!(alive, "a handler ran after its removal had returned");
        self.0.set((calls + 1, alive));
    }

    /// What an owner may do once removal has returned. Gives the number of calls.
    fn free(&self) -> u32 {
        self.0.replace((0, false)).0
    }
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Takes an interrupt on another CPU.
fn interrupt(gate: &'static Gate<Cpu, ()>, pass: impl FnOnce() + 'static) -> JoinHandle<()> {
    thread::spawn(move || gate.pass(|_, ()| pass()))
}

fn deliver(life: &Life<Cpu, Handler>) {
    life.occupant().into_iter().for_each(|(_, handler)| handler.call());
}

/// Retires an object under two interrupts, waits them out if asked to, and frees its context.
fn destroy_under_interrupts(quiesce: bool) {
    loom::model(move || {
        let (gate, life, handler) = (leak(Gate::new(())), leak(Life::new()), Context::new());
        let generation = life.begin(handler).unwrap();
        let cpus = [(); 2].map(|()| interrupt(gate, || deliver(life)));
        assert!(life.retire(generation));
        if quiesce {
            gate.quiesce(task());
        }
        handler.free();
        cpus.into_iter().for_each(|cpu| cpu.join().unwrap());
    });
}

#[test]
fn o4_o7_calls_never_overlap_and_none_outlasts_destroy() {
    destroy_under_interrupts(true);
}

#[test]
#[should_panic = "Causality violation"]
fn the_checker_catches_a_destroy_that_does_not_wait() {
    destroy_under_interrupts(false);
}

#[test]
fn o7_a_handler_and_its_owner_retire_at_once_and_it_is_torn_down_once() {
    loom::model(|| {
        let (gate, life) = (leak(Gate::<Cpu, ()>::new(())), leak(Life::<Cpu, Handler>::new()));
        let generation = life.begin(Context::new()).unwrap();
        assert!(life.add_user(generation));
        let handler = thread::spawn(|| gate.pass(|_, ()| life.occupant().is_some_and(|(seen, _)| life.retire(seen))));
        let user = thread::spawn(|| life.drop_user());
        let ready = [life.retire(generation), handler.join().unwrap(), user.join().unwrap()];
        assert_eq!(ready.iter().filter(|ready| **ready).count(), 1);
    });
}

#[test]
fn o4_a_stale_retirement_never_hits_the_next_occupant() {
    loom::model(|| {
        let life = leak(Life::<Cpu, Handler>::new());
        let old = life.begin(Context::new()).unwrap();
        assert!(life.retire(old));
        let latecomer = thread::spawn(move || (life.retire(old), life.add_user(old)));
        life.end();
        let new = life.begin(Context::new()).unwrap();
        assert_eq!((latecomer.join().unwrap(), life.is_live(new)), ((false, false), true));
    });
}

#[test]
fn d1_d4_a_listener_that_stays_gets_the_event_once_while_others_come_and_go() {
    loom::model(|| {
        let (gate, list) = (leak(Gate::new(())), leak(Listeners::<Cpu, Handler>::new()));
        let [leaving, staying, coming] = [(); 3].map(|()| Context::new());
        let [first, second, third] = [leaving, staying, coming].map(|handler| leak(Listener::new(handler)));
        assert!(list.add(first) && list.add(second));
        let cpu = interrupt(gate, || list.for_each(Context::call));
        list.remove(first);
        gate.quiesce(task());
        assert!(leaving.free() <= 1 && list.add(third));
        cpu.join().unwrap();
        assert!(staying.free() == 1 && coming.free() <= 1);
    });
}

#[test]
fn d1_a_listener_that_registers_again_is_not_called_twice() {
    loom::model(|| {
        let (gate, list, handler) = (leak(Gate::new(())), leak(Listeners::<Cpu, Handler>::new()), Context::new());
        let listener = leak(Listener::new(handler));
        assert!(list.add(listener));
        let cpu = interrupt(gate, || list.for_each(Context::call));
        list.remove(listener);
        assert!(list.add(listener));
        cpu.join().unwrap();
        assert!(handler.free() <= 1);
    });
}

#[test]
fn c1_one_of_two_rivals_gets_the_slot_and_is_not_called_after_leaving_it() {
    loom::model(|| {
        let (gate, slot) = (leak(Gate::new(())), leak(HandlerSlot::<Cpu, Handler>::new()));
        let (mine, theirs) = (Context::new(), Context::new());
        let cpu = interrupt(gate, || slot.get().into_iter().for_each(Context::call));
        let rival = thread::spawn(move || slot.fill(theirs));
        assert_ne!(slot.fill(mine), rival.join().unwrap());
        slot.clear(|holder| std::ptr::eq(holder, mine));
        gate.quiesce(task());
        mine.free();
        cpu.join().unwrap();
    });
}

#[test]
fn o7_a_slot_is_held_until_its_occupant_has_lost_its_users_and_been_torn_down() {
    loom::model(|| {
        let life = Life::<Cpu, ()>::new();
        let old = life.begin(()).unwrap();
        let stands = |generation| (life.holds(generation), life.has_users(), life.is_free());
        assert!(life.add_user(old) && !life.retire(old));
        assert_eq!((stands(old), life.begin(())), ((true, true, false), None));
        assert!(life.drop_user());
        life.end();
        assert_eq!(stands(old), (false, false, true));
        let new = life.begin(()).unwrap();
        assert_eq!([old, new].map(stands), [(false, false, false), (true, false, false)]);
    });
}
