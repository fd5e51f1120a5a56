//! Runs the examples on the crates' front pages. `build.rs` extracts their text.

use std::net::Ipv4Addr;

use bareib_cm::wire::Kind;
use bareib_emu::inprocess::{Drive, Sim};
use bareib_emu::{CardKind, DriveFault, Medium, Verdict};
use bareib_ipoib::{Interface, Ipoib};
use bareib_nvme::ControllerStorage;
use bareib_storage::block::RamDisk;
use bareib_storage::srp::{self, Transfer};
use bareib_storage::{Limits, TargetStorage};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{DeviceStorage, QpKind};
use embassy_futures::join::join;
use embassy_futures::select::{Either, select};

use crate::connections::Tap;
use crate::fixture::{AMPLE, End, PORT, for_each_of, leak, pattern, with_ends, with_pair};
use crate::ipoib::who_has;
use crate::management::SWEEP;

/// Includes a crate's example as a module. Its functions are private, so the listed ones get public wrappers.
macro_rules! include_example {
    ($name:ident { $($wrappers:item)* }) => {
        #[deny(unused_must_use, clippy::let_underscore_must_use, clippy::unused_result_ok)]
        mod $name {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
            $($wrappers)*
        }
    };
}

include_example!(verbs {
    pub async fn run_create_echo_cq<D: Driver>(wait: Wait, device: &'static Device<D>) -> Result<Cq<D>, Error> {
        create_echo_cq(wait, device).await
    }
});

include_example!(cm {
    pub async fn run_call<D: Driver>(
        wait: Wait,
        cm: &'static Manager<D>,
        queues: (QpRef<D>, CqRef<D>),
        path: PathRecord,
        buffers: (Buffer, Buffer),
    ) -> Result<Completion<D>, Failure> {
        call(wait, cm, queues, path, buffers).await
    }

    pub async fn run_answer<D: Driver>(
        wait: Wait,
        cm: &'static Manager<D>,
        qp: QpRef<D>,
        buffer: Buffer,
    ) -> Result<(), Failure> {
        answer(wait, cm, qp, buffer).await
    }
});

include_example!(mad {
    pub async fn run_find<D: Driver>(wait: Wait, agent: &Agent<D>, peer: Gid) -> Result<PathRecord, Error> {
        find(wait, agent, peer).await
    }
});

include_example!(ipoib {
    pub async fn run_serve<D: Driver>(wait: Wait, ipoib: &'static Ipoib<D>, agent: &'static Agent<D>) -> Error {
        serve(wait, ipoib, agent).await
    }
});

include_example!(storage {
    pub async fn run_serve<D: Driver>(
        wait: Wait,
        target: &'static Target<D>,
        disk: &'static dyn Disk,
        cm: &'static Manager<D>,
    ) -> Result<(), Error> {
        serve(wait, target, disk, cm).await
    }
});

include_example!(storage_nvme {
    pub async fn run_controller<P: Platform>(
        wait: Wait,
        storage: &'static ControllerStorage<P>,
        function: P,
    ) -> Result<(), Error> {
        run(wait, storage, function).await
    }
});

include_example!(hca_mlx4 {
    pub async fn run_start<P: Platform>(
        wait: Wait,
        storage: &'static DeviceStorage<Mlx4<P>>,
        function: P,
    ) -> Result<&'static Device<Mlx4<P>>, Error> {
        start(wait, storage, function).await
    }
});

include_example!(hca_mthca {
    pub async fn run_guid<P: Platform>(
        wait: Wait,
        storage: &'static DeviceStorage<Mthca<P>>,
        function: P,
    ) -> Result<Guid, Error> {
        guid(wait, storage, function).await
    }
});

const CONNECTION_COUNT: usize = 20;

/// Runs the examples of verbs, cm and mad together, with `rtu_verdict` applied to every RTU.
fn check_echo_service(rtu_verdict: Verdict) {
    with_ends(async |wait, pair, client, server| {
        let tap = Tap::doing(pair.sim, rtu_verdict, Kind::RTU);
        let echo_cq = verbs::run_create_echo_cq(wait, pair.b.device).await.unwrap();
        pair.sim.sleep(wait, SWEEP).await;
        let path = mad::run_find(wait, pair.a.cm.agent(), pair.b.port().gid()).await.unwrap();
        for index in 0..CONNECTION_COUNT {
            let (qp, peer) = (client.qp(wait, QpKind::Rc).await, server.qp_on(wait, &echo_cq).await);
            let request = pattern(1 + 200 * index);
            let (served, reply) = join(
                cm::run_answer(wait, pair.b.cm, *peer, server.buffer()),
                cm::run_call(wait, pair.a.cm, (*qp, *client.cq), path, (client.filled(&request), client.buffer())),
            )
            .await;
            let reply = reply.unwrap_or_else(|error| panic!("connection {index}: {error}"));
            assert!(reply.received().is_some() && reply.buffers.slices().eq([&request[..]]), "{reply:?}");
            assert_eq!(served, Ok(()));
            qp.destroy(wait).await.unwrap();
            peer.destroy(wait).await.unwrap();
        }
        assert_eq!(tap.all(Kind::RTU).len(), CONNECTION_COUNT);
        assert_eq!([client.pool.available(), server.pool.available()], [End::BUFFERS; 2]);
    });
}

#[test]
fn f40_the_echo_examples_answer_every_first_request() {
    check_echo_service(Verdict::Pass);
}

#[test]
fn f40_the_echo_examples_answer_every_first_request_when_the_rtu_is_lost() {
    check_echo_service(Verdict::Drop);
}

#[test]
fn the_ipoib_example_answers_arp() {
    with_pair(async |wait, pair| {
        let resolve = async {
            pair.sim.sleep(wait, SWEEP).await;
            who_has(wait, pair.a, PORT, Interface::new(PORT, Ipv4Addr::new(192, 0, 2, 1), 24)).await
        };
        match select(ipoib::run_serve(wait, leak(Ipoib::new()), pair.b.cm.agent()), resolve).await {
            Either::First(error) => panic!("the example returned: {error}"),
            Either::Second(guids) => assert_eq!(guids, [pair.b.port().guid]),
        }
    });
}

#[test]
fn the_storage_example_serves_its_disk_over_srp() {
    const LENGTH: usize = 4096;
    with_ends(async |wait, pair, client, _| {
        let target = leak(TargetStorage::new()).start(wait, &pair.b.function, Limits::default()).unwrap();
        let disk = leak(RamDisk::new(wait, &pair.b.function, 1 << 20).unwrap());
        let region = client.region(wait, 2 * LENGTH).await;
        region.write(0, &pattern(LENGTH)).unwrap();
        let initiator = async {
            pair.sim.sleep(wait, SWEEP).await;
            let path = mad::run_find(wait, pair.a.cm.agent(), pair.b.port().gid()).await.unwrap();
            let guid = pair.b.device.guid();
            let mut session = srp::Initiator::log_in(wait, pair.a.cm, &client.pd, path, guid).await.unwrap();
            let (source, destination) = (region.remote(), region.remote().plus(LENGTH as u64));
            for data in [Transfer::From(source, LENGTH as u32), Transfer::Into(destination, LENGTH as u32)] {
                session.transfer(wait, 0, 2, LENGTH as u32 / 512, data).await.unwrap();
            }
            session.log_out(wait).await.unwrap();
            target.stop(wait).await
        };
        assert_eq!(join(storage::run_serve(wait, target, disk, pair.b.cm), initiator).await, (Ok(()), Ok(())));
        let mut read_back = [0; LENGTH];
        region.read(LENGTH, &mut read_back).unwrap();
        assert!(read_back[..] == pattern(LENGTH));
    });
}

#[test]
fn the_nvme_example_restarts_a_controller_that_crashes() {
    let sim = Sim::new(1);
    let drive = Drive::new(sim.add_card(CardKind::default()), Medium::default(), 1 << 20);
    sim.run(async |wait| {
        let example = storage_nvme::run_controller(wait, leak(ControllerStorage::new()), drive);
        let crash = async {
            sim.sleep(wait, Duration::from_secs(1)).await;
            drive.inject(DriveFault::Crash);
            assert!(drive.needs_reset());
            sim.sleep(wait, AMPLE).await;
        };
        if let Either::First(outcome) = select(example, crash).await {
            panic!("the example returned {outcome:?}");
        }
        assert!(!drive.needs_reset());
    });
}

#[test]
fn the_driver_examples_open_their_cards() {
    for_each_of(&[CardKind::ConnectX3], async |wait, sim, kind| {
        let device = hca_mlx4::run_start(wait, leak(DeviceStorage::new()), sim.add_card(kind)).await.unwrap();
        assert_eq!(device.capabilities().unwrap().ports().count(), 2);
    });
    for_each_of(&[CardKind::Tavor, CardKind::Arbel], async |wait, sim, kind| {
        let get_guid = async || hca_mthca::run_guid(wait, leak(DeviceStorage::new()), sim.add_card(kind)).await;
        assert_ne!(get_guid().await.unwrap(), get_guid().await.unwrap());
    });
}
