//! The experiments with two initiator machines and many LUNs: the mixed load, and masked intervals.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::experiment::{Runner, Samples, ratios, sample};
use super::load::{Load, Operation, Protocol};
use super::masking::Code;
use super::stand::{Setup, Stand, number};
use super::target_config::Topology;
use crate::images;

/// The protocol of each host in the mixed load.
const MIXED_PROTOCOLS: [Protocol; 2] = [Protocol::Srp, Protocol::NvmeOf];
const MIXED_TOPOLOGY: Topology = Topology { host_count: 2, lun_count: 8, bytes_per_lun: 2 << 20 };
const MIXED_MAX_BYTES: u64 = 256 << 10;
/// Enough receives to back an NVMe I/O queue for each of 8 CPUs.
const MIXED_LIMITS: &str = "commands = 2048\nqueue_depth = 64";

/// The SRP sessions of each host, and the LUNs, at scale factor 1.
const MASKING_SESSION_COUNT: u64 = 50;
const MASKING_LUN_COUNT: u64 = 25;
const MASKING_BYTES_PER_LUN: u64 = 64 << 10;
/// The SRP sessions that carry I/O.
const MASKING_ACTIVE_SESSION_COUNT: u64 = 4;
const MASKING_COMMAND_COUNT: u64 = 128;
/// Longer than the 10 s after which the target probes a silent connection.
const IDLE_TIME: Duration = Duration::from_secs(12);
/// The target releases a connection's resources after the initiator has seen it end.
const TEARDOWN_TIME: Duration = Duration::from_secs(1);

const fn create_mixed_load(protocol: Protocol, max_bytes: u64) -> Load {
    Load { bytes: max_bytes, ..Load::new(protocol, Operation::Mixed).on_nvme() }
}

impl Runner<'_> {
    /// Counts the instructions per command of the mixed load, on one CPU and on several.
    pub fn measure_mixed(&mut self) -> Result<Samples> {
        let single = self.count_mixed(1)?;
        let mut several = self.count_mixed(self.bench.cpus)?;
        several.insert("ratio".into(), ratios(&several, &single));
        several.insert("single_cpu".into(), single["instructions"].clone());
        Ok(several)
    }

    fn count_mixed(&mut self, cpus: u8) -> Result<Samples> {
        let connection_count = self.bench.cpus.into();
        let loads = MIXED_PROTOCOLS.map(|protocol| create_mixed_load(protocol, MIXED_MAX_BYTES).over(connection_count));
        let (serves, topology) = (Some(loads[0].backing), MIXED_TOPOLOGY);
        let stand = self.stand(Setup { serves, cpus, limits: MIXED_LIMITS, topology, ..self.usual })?;
        stand.connect_hosts(&MIXED_PROTOCOLS, connection_count)?;
        stand.ask(stand.driver, &format!("scan {connection_count}"))?;
        stand.ask_hosts(&MIXED_PROTOCOLS.map(|protocol| format!("fill {protocol}")))?;
        let format_runs = |count: u64| loads.map(|load| format!("run {load} {count}"));
        let (count, host_count) = (loads[0].count(), topology.host_count);
        stand.ask_hosts(&format_runs(count / 4))?;
        let samples = sample(|| {
            let start = stand.instructions()?;
            stand.ask_hosts(&format_runs(count))?;
            Ok([("instructions", (stand.instructions()? - start) as f64 / (host_count * count) as f64)])
        })?;
        stand.ask_hosts(&MIXED_PROTOCOLS.map(|protocol| format!("verify {protocol}")))?;
        let name = format!("mixed_multi_core_{cpus}");
        self.profile_with(&name, host_count * count / 4, |stand| stand.ask_hosts(&format_runs(count / 4)))?;
        Ok(samples)
    }

    /// Finds the longest masked interval of each phase, at the default limits and at ten times the scale.
    pub fn measure_masking(&mut self) -> Result<Samples> {
        let mut samples = Samples::new();
        let baseline = self.measure_masked_phases(1, "", "", &mut samples)?;
        let scaled = self.measure_masked_phases(10, Setup::MANY_CONNECTIONS, "_10x", &mut samples)?;
        samples.insert("growth".into(), vec![scaled / baseline]);
        Ok(samples)
    }

    /// Adds each phase's maximum and the overall maximum to `samples`, and returns the latter.
    fn measure_masked_phases(
        &mut self,
        scale_factor: u64,
        limits: &'static str,
        suffix: &str,
        samples: &mut Samples,
    ) -> Result<f64> {
        let (session_count, lun_count) = (scale_factor * MASKING_SESSION_COUNT, scale_factor * MASKING_LUN_COUNT);
        let topology = Topology { host_count: 2, lun_count, bytes_per_lun: MASKING_BYTES_PER_LUN };
        // At depth 1 a handler's work does not depend on how the host schedules the initiator.
        let create_load = |protocol| create_mixed_load(protocol, MASKING_BYTES_PER_LUN).at_depth(1);
        let loads = [create_load(Protocol::Srp).over(MASKING_ACTIVE_SESSION_COUNT), create_load(Protocol::NvmeOf)];
        let stand = self.stand(Setup { serves: Some(loads[0].backing), limits, topology, ..self.usual })?;
        stand.connect_hosts(&[Protocol::Srp; 2], session_count)?;
        stand.connect(Protocol::NvmeOf, 1)?;
        stand.ask(stand.driver, &format!("scan {MASKING_ACTIVE_SESSION_COUNT}"))?;
        stand.ask(stand.driver, "fill srp")?;

        let io_commands = loads.map(|load| format!("run {load} {MASKING_COMMAND_COUNT}"));
        let login_commands = [
            format!("disconnect srp {}", session_count - 2),
            "disconnect nvmeof 0".into(),
            Stand::connect_command(Protocol::Srp, session_count),
            Stand::connect_command(Protocol::NvmeOf, 1),
        ];
        let phases: [(_, &[String], _); 3] =
            [("io", &io_commands, Duration::ZERO), ("login", &login_commands, TEARDOWN_TIME), ("idle", &[], IDLE_TIME)];
        let code = Code::parse(images::find(stand.setup.image_name())?)?;
        let mut intervals = Vec::new();
        for (phase, commands, idle_time) in phases {
            let log = stand.log_instructions(|stand| {
                commands.iter().try_for_each(|command| stand.ask(stand.driver, command).map(drop))?;
                thread::sleep(idle_time);
                Ok(())
            })?;
            intervals.push((format!("masked_{phase}{suffix}"), code.find_longest_interval(log)?));
        }
        // The NVMe controller has an admin queue and an I/O queue.
        let expected = (topology.host_count * session_count + 2) as f64;
        let actual = number(&stand.ask(stand.subject, "counters")?, "connections")?;
        ensure!(actual == expected, "the target has {actual} connections after the measurement, expected {expected}");

        let mut max_count: f64 = 0.0;
        for (name, interval) in intervals {
            ensure!(interval.instruction_count() != 0, "the instruction log of {name} has no masked interval");
            self.write_profile(&name, &interval, 1)?;
            max_count = max_count.max(interval.instruction_count() as f64);
            samples.insert(name, vec![interval.instruction_count() as f64]);
        }
        samples.insert(format!("masked{suffix}"), vec![max_count]);
        Ok(max_count)
    }
}
