//! The optional rate, latency and parallelism of the NVMe model.

use std::num::{NonZeroU64, NonZeroUsize};

use bareib_verbs::time::{Duration, Instant};

/// The service time of I/O commands.
///
/// A command waits for one of `parallelism` units, then for `latency`, then for the data channel that all units share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DriveTiming {
    /// The rate of the data channel, for reads and writes together.
    pub bytes_per_second: NonZeroU64,
    /// The fixed part of each command's service time.
    pub latency: Duration,
    /// The maximum number of commands in service at once.
    pub parallelism: NonZeroUsize,
}

pub(super) struct CommandScheduler {
    timing: DriveTiming,
    unit_busy_until: Vec<Instant>,
    channel_busy_until: Instant,
}

impl CommandScheduler {
    pub fn new(timing: DriveTiming) -> Self {
        let unit_busy_until = vec![Instant::ZERO; timing.parallelism.get()];
        Self { timing, unit_busy_until, channel_busy_until: Instant::ZERO }
    }

    /// Returns the completion time of a command that is submitted at `now` and transfers `byte_count` bytes.
    pub fn schedule(&mut self, now: Instant, byte_count: u64) -> Instant {
        let unit = self.unit_busy_until.iter_mut().min().expect("parallelism is nonzero");
        *unit = now.max(*unit) + self.timing.latency;
        if byte_count != 0 {
            let nanoseconds = (byte_count * 1_000_000_000).div_ceil(self.timing.bytes_per_second.get());
            *unit = self.channel_busy_until.max(*unit) + Duration::from_nanos(nanoseconds);
            self.channel_busy_until = *unit;
        }
        *unit
    }

    /// Forgets the commands that a controller reset has aborted.
    pub fn reset(&mut self) {
        *self = Self::new(self.timing);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One byte per microsecond, after 80 µs.
    fn create_scheduler(parallelism: usize) -> CommandScheduler {
        CommandScheduler::new(DriveTiming {
            bytes_per_second: 1_000_000.try_into().unwrap(),
            latency: Duration::from_micros(80),
            parallelism: parallelism.try_into().unwrap(),
        })
    }

    fn get_completion_micros(scheduler: &mut CommandScheduler, byte_counts: [u64; 4]) -> [u128; 4] {
        byte_counts.map(|byte_count| (scheduler.schedule(Instant::ZERO, byte_count) - Instant::ZERO).as_micros())
    }

    #[test]
    fn latencies_overlap_up_to_the_parallelism_and_transfers_do_not() {
        for (parallelism, expected) in [(1, [90, 180, 270, 360]), (2, [90, 100, 180, 190]), (4, [90, 100, 110, 120])] {
            assert_eq!(get_completion_micros(&mut create_scheduler(parallelism), [10; 4]), expected);
        }
    }

    #[test]
    fn a_command_without_data_does_not_wait_for_the_channel() {
        assert_eq!(get_completion_micros(&mut create_scheduler(4), [1000, 0, 10, 0]), [1080, 80, 1090, 80]);
    }

    #[test]
    fn a_reset_frees_the_units_and_the_channel() {
        let mut scheduler = create_scheduler(1);
        let expected = get_completion_micros(&mut scheduler, [10; 4]);
        scheduler.reset();
        assert_eq!(get_completion_micros(&mut scheduler, [10; 4]), expected);
    }
}
