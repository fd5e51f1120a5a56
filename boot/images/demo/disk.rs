//! The last act: the server lends a disk over SRP, and the client checks it.

use bareib_boot::{Card, Error, first_card};
use bareib_cm::Manager;
use bareib_kernel::{SystemClock, entropy, println};
use bareib_mad::wire::PathRecord;
use bareib_storage::block::RamDisk;
use bareib_storage::srp::{self, InitiatorError, Transfer};
use bareib_storage::{Grant, Initiator, Limits, ServiceConfig, Target, TargetStorage, Unit};
use bareib_verbs::time::Clock;
use bareib_verbs::{Access, Guid, Wait};
use embassy_futures::join::join;
use static_cell::StaticCell;

use crate::link::{Link, PAUSE, TRANSFER_SIZE, step};

const DISK_SIZE: usize = 4 << 20;
const BLOCK_SIZE: usize = 512;
const LUN: u8 = 0;
const FIRST_BLOCK: u64 = 2048;

/// A target that shows a RAM disk to anyone.
pub fn prepare(wait: Wait) -> Result<&'static Target<Card>, Error> {
    static STORAGE: TargetStorage<Card> = TargetStorage::new();
    static DISK: StaticCell<RamDisk> = StaticCell::new();
    let memory = first_card(wait)?;
    let build = || {
        let target = STORAGE.start(wait, &memory, Limits::MIN)?;
        let disk = target.add_disk(DISK.init(RamDisk::new(wait, &memory, DISK_SIZE)?))?;
        let (blocks, block_size) = ((DISK_SIZE / BLOCK_SIZE) as u64, BLOCK_SIZE as u32);
        let identity = u128::from(entropy()).to_be_bytes();
        target.edit(|catalog| {
            let unit =
                catalog.add_unit(Unit { block_size, ..Unit::new(Default::default(), disk, blocks, identity) })?;
            let rule = catalog.add_rule()?;
            catalog.admit(rule, Initiator::Anyone)?;
            catalog.map(rule, LUN, Grant::new(unit))
        })?;
        Ok(target)
    };
    build().map_err(Error::Storage)
}

/// Serves until an initiator has come and gone.
pub async fn serve(wait: Wait, target: &'static Target<Card>, manager: &'static Manager<Card>) -> Result<(), Error> {
    let visit = async {
        while target.counters().logins == 0 || target.usage().channels != 0 {
            SystemClock.sleep(wait, PAUSE).await;
        }
        target.stop(wait).await
    };
    let service = ServiceConfig { shared_receives: Limits::MIN.commands, ..ServiceConfig::default() };
    step(wait, async {
        let (served, stopped) = join(target.serve(wait, manager, &service), visit).await;
        served.and(stopped)
    })
    .await?;
    let counters = target.counters();
    println!("the disk took {} KiB and gave {} KiB", counters.bytes_written >> 10, counters.bytes_read >> 10);
    Ok(())
}

pub async fn write_and_read_back(wait: Wait, link: &Link, path: PathRecord, card: Guid) -> Result<(), Error> {
    let original = link.pd.create_region(wait, TRANSFER_SIZE, Access::REMOTE_READ).await?;
    let copy = link.pd.create_region(wait, TRANSFER_SIZE, Access::LOCAL_WRITE | Access::REMOTE_WRITE).await?;
    // No two words are alike, so data in the wrong place cannot compare equal.
    let seed = entropy();
    let words = || (0..TRANSFER_SIZE).step_by(size_of::<u64>()).map(|at| (at, (seed ^ at as u64).to_be_bytes()));
    words().try_for_each(|(at, word)| original.write(at, &word))?;

    let mut session = step(wait, log_in(wait, link, path, card)).await?;
    let (blocks, size) = ((TRANSFER_SIZE / BLOCK_SIZE) as u32, TRANSFER_SIZE as u32);
    for data in [Transfer::From(original.remote(), size), Transfer::Into(copy.remote(), size)] {
        session.transfer(wait, LUN, FIRST_BLOCK, blocks, data).await?;
    }
    step(wait, session.log_out(wait)).await?;

    let mut found = [0; size_of::<u64>()];
    if !words().all(|(at, word)| copy.read(at, &mut found).is_ok() && found == word) {
        return Err("the data that was read from the disk differs".into());
    }
    println!("{} KiB written to the server's disk over SRP, read back and compared: equal", TRANSFER_SIZE >> 10);
    Ok(())
}

/// Tries until the server listens.
async fn log_in(wait: Wait, link: &Link, path: PathRecord, card: Guid) -> Result<srp::Initiator<Card>, InitiatorError> {
    loop {
        match srp::Initiator::log_in(wait, link.manager, &link.pd, path, card).await {
            Err(InitiatorError::NoAnswer) => SystemClock.sleep(wait, PAUSE).await,
            outcome => return outcome,
        }
    }
}
