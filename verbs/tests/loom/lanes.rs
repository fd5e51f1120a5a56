//! Further CPUs, each with a gate of its own and an inbox.

use loom::thread;

use crate::dispatch::{Gate, Inbox, Life, Notices};
use crate::sync::{Cpu, task};
use crate::{Context, Handler, deliver, interrupt, leak};

/// Retires a queue while CPU 0 delivers its event and CPU 1 its notice, and waits out `gates_awaited` of their gates.
fn destroy_on_two_cpus(gates_awaited: usize) {
    loom::model(move || {
        let (gates, life) = ([(); 2].map(|()| leak(Gate::new(()))), leak(Life::<Cpu, [Handler; 2]>::new()));
        // The two may overlap, so each has a context of its own.
        let contexts = [(); 2].map(|()| Context::new());
        let generation = life.begin(contexts).unwrap();
        let call = move |cpu: usize| life.occupant().into_iter().for_each(|(_, contexts)| contexts[cpu].call());
        let cpus = [0, 1].map(|cpu| interrupt(gates[cpu], move || call(cpu)));
        assert!(life.retire(generation));
        gates[..gates_awaited].iter().for_each(|gate| gate.quiesce(task()));
        assert!(contexts.iter().all(|context| context.free() <= 1));
        cpus.into_iter().for_each(|cpu| cpu.join().unwrap());
    });
}

#[test]
fn o4_no_call_on_any_cpu_outlasts_destroy() {
    destroy_on_two_cpus(2);
}

#[test]
#[should_panic = "Causality violation"]
fn the_checker_catches_a_destroy_that_waits_for_cpu_0_alone() {
    destroy_on_two_cpus(1);
}

#[test]
fn a_forwarded_notice_comes_once_and_never_lacks_its_interrupt() {
    loom::model(|| {
        let (inbox, notices) = (leak(Inbox::new()), leak([Notices::default(), Notices::default()]));
        let take = move |counts: &mut [u32; 2]| {
            if !inbox.is_empty() {
                inbox.take(|index| &notices[index as usize], |index| counts[index as usize] += 1);
            }
        };
        // An interrupt is a thread that starts after the notice that raised it. Two never overlap.
        let gate = leak(Gate::<Cpu, _>::new([0; 2]));
        let serve = move || gate.pass(|_, counts| take(counts));
        let raised = [0, 1, 0].map(|index| inbox.post(index, &notices[index as usize]).then(|| thread::spawn(serve)));
        raised.into_iter().flatten().for_each(|cpu| cpu.join().unwrap());
        assert_eq!((gate.pass(|_, counts| *counts), inbox.is_empty()), ([2, 1], true));
    });
}

#[test]
fn o4_a_forwarded_notice_never_reaches_the_next_occupant() {
    loom::model(|| {
        let (gate, inbox, notices) = (leak(Gate::new(())), leak(Inbox::new()), leak(Notices::default()));
        let (life, old, new) = (leak(Life::new()), Context::new(), Context::new());
        let generation = life.begin(old).unwrap();
        let drain = || inbox.take(|_| notices, |_| deliver(life));
        assert!(inbox.post(0, notices));
        let cpu = interrupt(gate, drain);
        assert!(life.retire(generation));
        gate.pass(|_, ()| drain());
        assert!(old.free() <= 1);
        life.end();
        life.begin(new).unwrap();
        cpu.join().unwrap();
        assert_eq!(new.free(), 0);
    });
}
