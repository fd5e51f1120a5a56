//! A card on the host's clock.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use bareib_emu::qemu::LiveFabric;
use bareib_emu::{CardKind, Fabric};
use bareib_mlx4_layout::registers::ReceiveRecord;
use bareib_mlx4_layout::*;
use bareib_verbs::Mtu;

use crate::bench::*;

const LENGTH: u32 = 1 << 18;

/// Retries a long send every 10 µs, posts its receive late, and gives the lengths of the completions.
fn send_to_a_late_receiver() -> Vec<u32> {
    let mut bench = Bench::open(CardKind::ConnectX3);
    bench.connect(qp_context().with_mtu(Mtu::BYTES_4096).with_rnr_retry(7).with_min_rnr_timer(1));
    let [from, into] = [1, 2].map(|place| bench.anywhere(u64::from(place * LENGTH), LENGTH));
    bench.post(signalled(SendOpcode::SEND), &[&from.0]);

    let live = LiveFabric::new(std::mem::replace(&mut bench.fabric, Fabric::new(0)));
    for _ in 0..200 {
        let transfers = || live.with(|fabric| fabric.activity(bench.card).transfers);
        let before = transfers();
        while transfers() == before {}
    }
    live.with(|_| {
        bench.poke(RECEIVE_QUEUE, &into.0);
        bench.poke(RECEIVE_RECORD, &ReceiveRecord::new().with_posted(1).0);
    });
    while live.with(|_| bench.completions().len()) < 2 {}
    bench.completions().iter().map(Cqe::length).collect()
}

#[test]
fn retries_that_come_faster_than_the_host_makes_them_do_not_lock_the_guest_out() {
    let (sender, lengths) = mpsc::channel();
    thread::spawn(move || sender.send(send_to_a_late_receiver()));
    assert_eq!(lengths.recv_timeout(Duration::from_secs(60)), Ok(vec![LENGTH; 2]));
}
