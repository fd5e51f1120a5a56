//! Messages that find no send buffer free.

use bareib_cm::State;
use bareib_cm::wire::{Kind, Message, Req, Rtu};
use bareib_emu::Verdict;
use bareib_mad::Peer;
use bareib_verbs::QpKind;
use bareib_verbs::time::Clock;

use super::{MOMENT, Tap, Told, call};
use crate::fixture::{PORT, masked, with_ends};

#[test]
fn messages_wait_for_a_send_buffer_and_leave_in_order_before_any_retry() {
    with_ends(async |wait, pair, a, _| {
        let tap = Tap::new(pair.sim, |_| Verdict::Drop);
        let qps = [a.qp(wait, QpKind::Rc).await, a.qp(wait, QpKind::Rc).await];
        let ids = [0, 1].map(|context| pair.a.cm.create(Told::new(), context).unwrap());
        let (to, filler) = (Peer::general(PORT, pair.b.port().lid), Rtu::new().seal(0).to_mad());
        // Buffers come back in an interrupt.
        masked(|| {
            let refusal = std::iter::repeat_with(|| pair.a.cm.agent().try_send(&to, &filler)).find_map(Result::err);
            assert_eq!(refusal, Some(bareib_mad::Error::NoBuffer));
            ids.iter().zip(&qps).for_each(|(id, qp)| id.connect(**qp, &call(&pair.a, &pair.b)).unwrap());
        });
        pair.sim.sleep(wait, MOMENT).await;
        let asked: Vec<_> = tap.all(Kind::REQ).iter().map(|mad| Req(mad.payload()).qpn()).collect();
        assert_eq!(asked, qps.each_ref().map(|qp| qp.number().unwrap()));
        assert_eq!((ids[0].state(), pair.a.cm.counters().retries), (Ok(State::RequestSent), 0));
    });
}
