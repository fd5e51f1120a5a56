//! Calls that must outlast a handler on another CPU, which a second thread plays.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;

use bareib_cm::Listen;
use bareib_emu::CardKind;
use bareib_emu::inprocess::Sim;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{Device, DeviceListener, ServiceId, Unattended};

use crate::fixture::{Hca, Node, QpEvents, for_each_of, leak};

/// How long the handler gives a call to return too early. A busy host can only hide a fault, never make one up.
const CHANCE: Duration = Duration::from_millis(30);

/// Whether `call` returns only after a handler of `device` that is running when it starts.
fn outlasts_a_handler(device: &'static Device<Hca>, call: impl FnOnce()) -> bool {
    let ((enter, entered), (finish, finished)) = (channel(), channel());
    let handler = move || enter.send(()).is_ok() && finished.recv_timeout(CHANCE) == Err(RecvTimeoutError::Timeout);
    let cpu = thread::spawn(move || Sim::new(1).run(async |wait| device.as_handler(wait, move |_| handler())));
    entered.recv().unwrap();
    call();
    // By now nobody should be listening.
    let _ = finish.send(());
    cpu.join().unwrap()
}

#[test]
fn o4_d4_unregistering_and_destroying_wait_for_a_handler_that_is_running() {
    for_each_of(&[CardKind::default()], async |wait, sim, kind| {
        let Node { device, cm, .. } = Node::start(wait, sim.add_card(kind)).await;
        // An interrupt that was still on its way would wait for the handler too.
        sim.sleep(wait, Duration::from_secs(1)).await;
        let (listener, manager) = (leak(DeviceListener::new(&Unattended)), QpEvents::new());
        device.register_listener(listener).unwrap();
        assert!(outlasts_a_handler(device, || device.unregister_listener(wait, listener)));

        let id = cm.listen(Listen::new(ServiceId(1))).unwrap();
        assert!(outlasts_a_handler(device, || id.destroy(wait)));

        cm.stop(wait);
        device.register_connection_handler(manager).unwrap();
        assert!(outlasts_a_handler(device, || device.unregister_connection_handler(wait, manager)));
    });
}
