//! Keeps commands in flight.

use bareib_boot::Error;
use bareib_kernel::{SystemClock, println};
use bareib_verbs::Wait;
use bareib_verbs::time::Clock;
use heapless::Vec;

use crate::connection::{Initiator, MAX_CONNECTIONS, Protocol};
use crate::disk::{BLOCK_SIZE, Checking, Disk, MAX_TRANSFER_SIZE, Operation, SLOTS};
use crate::generator::{Generator, Workload};

/// How many commands go to one connection, with one doorbell, once there is room for them all.
const REFILL: usize = 8;
/// The size of the commands that fill and verify the disk, unless a LUN is smaller.
const WHOLE_DISK_TRANSFER_SIZE: usize = 128 << 10;

pub struct Load {
    pub protocol: Protocol,
    pub workload: Workload,
    /// The size of each command, or the maximum of a mixed workload.
    pub bytes: usize,
    /// The commands in flight, on all connections together.
    pub depth: usize,
    pub connections: usize,
    pub count: usize,
    pub checking: Checking,
}

impl Load {
    pub fn whole_disk(protocol: Protocol, operation: Operation, disk: &Disk<'_>) -> Self {
        let bytes = WHOLE_DISK_TRANSFER_SIZE.min(disk.address_map.bytes_per_lun);
        let (workload, count) = (Workload::Uniform(operation), disk.address_map.total_bytes() / bytes);
        Self {
            protocol,
            workload,
            bytes,
            depth: SLOTS.min(count),
            connections: 1,
            count,
            checking: Checking::EveryByte,
        }
    }

    /// Prints how long it took, and how much of that was spent waiting for the target.
    pub async fn run(&self, wait: Wait, initiator: &mut Initiator<'_>, disk: &mut Disk<'_>) -> Result<(), Error> {
        let Self { protocol, workload, bytes, depth, count, .. } = *self;
        // Discards and reads of discarded blocks overwrite the pattern that `Stamps` expects a slot to keep.
        let checking = if workload == Workload::Mixed { Checking::EveryByte } else { self.checking };
        let connections: Vec<u16, MAX_CONNECTIONS> = initiator.serving(protocol).take(self.connections).collect();
        let disk_bytes = disk.address_map.total_bytes();
        let fits = bytes.is_power_of_two()
            && (BLOCK_SIZE..=MAX_TRANSFER_SIZE.min(disk.address_map.bytes_per_lun)).contains(&bytes)
            && depth <= disk_bytes / bytes;
        if !fits || !(1..=SLOTS).contains(&depth) || connections.len() != self.connections.max(1) {
            return Err("the load's size, depth or connections are out of range".into());
        }
        let (mut turns, refill) = (connections.iter().copied().cycle(), REFILL.min(depth));
        let (mut free, mut in_flight): (Vec<usize, SLOTS>, _) = ((0..depth).collect(), [None; SLOTS]);
        let mut generator = Generator::new(workload, bytes, disk_bytes, count);
        let (start, waited) = (SystemClock.now(), initiator.waited);
        while generator.has_command() || free.len() < depth {
            while generator.has_command()
                && free.len() >= refill
                && let Some(connection) = turns.next()
            {
                for _ in 0..refill {
                    let Some(slot) = generator.has_command().then(|| free.pop()).flatten() else { break };
                    let transfer = generator.generate_command(slot, &in_flight);
                    in_flight[slot] = Some(transfer);
                    disk.prepare(transfer, checking)?;
                    initiator.queue_transfer(connection, disk, transfer)?;
                }
                initiator.ring(connection);
            }
            let slot = initiator.next_success(wait, protocol).await?;
            let transfer = in_flight.get_mut(slot).and_then(Option::take).ok_or("a response names no command")?;
            disk.check(transfer, checking)?;
            generator.record_completion(transfer);
            free.extend([slot]);
        }
        println!("  nanoseconds {}", (SystemClock.now() - start).as_nanos());
        println!("  waited {}", (initiator.waited - waited).as_nanos());
        Ok(())
    }
}
