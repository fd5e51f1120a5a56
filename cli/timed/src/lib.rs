//! Sequential throughput under the emulator's timing model: the timed keys of `bareib bench`.
//!
//! The storage target, the NVMe driver and an SRP initiator run in this process. Time is virtual, so a run is exactly
//! repeatable and does not depend on the host.

mod machines;

use std::num::{NonZeroU64, NonZeroUsize};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use bareib_emu::inprocess::Sim;
use bareib_emu::{CardKind, DriveTiming, LinkTiming, Medium};
use bareib_storage::srp::{Initiator, Transfer};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{Access, Wait};

use crate::machines::Machines;

/// The cable between the initiator and the target.
pub const LINK: LinkTiming =
    LinkTiming { bits_per_second: NonZeroU64::new(56_000_000_000).unwrap(), latency: Duration::from_micros(1) };

/// The target's disk.
pub const DRIVE: DriveTiming = DriveTiming {
    bytes_per_second: NonZeroU64::new(3_000_000_000).unwrap(),
    latency: Duration::from_micros(80),
    parallelism: NonZeroUsize::new(32).unwrap(),
};

const COMMAND_BYTES: usize = 4 << 20;
const COMMAND_COUNT: usize = 4;
const TEST_UNIT_READY: [u8; 16] = [0; _];
/// This crate is not optimised, so its futures are large.
const STACK_SIZE: usize = 64 << 20;

/// The throughput of 4 MiB commands at queue depth 1, as a fraction of the disk's rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Throughput {
    /// Of reads.
    pub read: f64,
    /// Of durable writes.
    pub write: f64,
}

/// Writes the disk sequentially and reads it back. Wrong data or a violation is an error.
pub fn measure_sequential(card: CardKind, link: LinkTiming, drive: DriveTiming) -> Result<Throughput> {
    let thread = thread::Builder::new().stack_size(STACK_SIZE).spawn(move || {
        let sim = Sim::new(1);
        sim.try_run(async |wait| {
            let machines = Machines::start(wait, &sim, card, drive, (COMMAND_COUNT * COMMAND_BYTES) as u64).await?;
            sim.fabric(|fabric| fabric.set_link_timing(Some(link)));
            let [write, read] = time_commands(wait, &sim, &machines).await?.map(|elapsed| {
                (COMMAND_COUNT * COMMAND_BYTES) as f64 / elapsed.as_secs_f64() / drive.bytes_per_second.get() as f64
            });
            Ok(Throughput { read, write })
        })?
    })?;
    thread.join().unwrap_or_else(|_| Err(anyhow!("the simulation panicked")))
}

/// Returns the total duration of the writes, and that of the reads.
async fn time_commands(wait: Wait, sim: &Sim, machines: &Machines) -> Result<[Duration; 2]> {
    let pd = machines.initiator.device().create_pd(wait).await?;
    let access = Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
    let region = pd.create_region(wait, COMMAND_BYTES, access).await?;
    let session = Initiator::log_in(wait, machines.initiator, &pd, machines.path, machines.target_guid).await;
    let mut session = session.context("SRP login failed")?;
    session.command(wait, 0, TEST_UNIT_READY, Transfer::None).await?;

    let mut time_transfer = async |index: usize, data: Transfer| {
        let (block_count, start) = (COMMAND_BYTES / Medium::SECTOR, sim.now());
        session.transfer(wait, 0, (index * block_count) as u64, block_count as u32, data).await?;
        anyhow::Ok(sim.now() - start)
    };
    let [mut write_time, mut read_time] = [Duration::ZERO; 2];
    for index in 0..COMMAND_COUNT {
        region.write(0, &generate_data(index))?;
        write_time += time_transfer(index, Transfer::From(region.remote(), COMMAND_BYTES as u32)).await?;
    }
    let mut actual = vec![0; COMMAND_BYTES];
    for index in 0..COMMAND_COUNT {
        read_time += time_transfer(index, Transfer::Into(region.remote(), COMMAND_BYTES as u32)).await?;
        region.read(0, &mut actual)?;
        ensure!(actual == generate_data(index), "read {index} returned other data than write {index} stored");
    }
    Ok([write_time, read_time])
}

/// Returns the data of one command. Each block is filled with its LBA.
fn generate_data(command_index: usize) -> Vec<u8> {
    let block_count = COMMAND_BYTES / Medium::SECTOR;
    let lbas = (command_index * block_count..).take(block_count);
    Vec::from_iter(lbas.map(|lba| lba.to_le_bytes().repeat(Medium::SECTOR / size_of::<usize>()))).concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn throughput_approaches_and_never_exceeds_the_slower_of_link_and_disk() {
        let slow_link = LinkTiming { bits_per_second: NonZeroU64::new(80_000_000).unwrap(), ..LINK };
        let slow_drive = DriveTiming { bytes_per_second: NonZeroU64::new(10_000_000).unwrap(), ..DRIVE };
        for (link, drive) in [(slow_link, DRIVE), (LINK, slow_drive)] {
            let Throughput { read, write } = measure_sequential(CardKind::ConnectX3, link, drive).unwrap();
            for rate in [read, write].map(|fraction| fraction * drive.bytes_per_second.get() as f64) {
                assert!((9e6..10e6).contains(&rate), "{rate} B/s through a 10 MB/s bottleneck: {link:?}, {drive:?}");
            }
        }
    }
}
