//! The ways of measuring.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};
use bareib_setup::{Cache, Qemu};
use bareib_timed::{DRIVE, LINK, measure_sequential};
use elf::ElfBytes;
use elf::abi::PT_LOAD;
use elf::endian::LittleEndian;

use super::load::{Backing, Load, Operation, Protocol};
use super::profile::Profile;
use super::stand::{Answer, Setup, Side, Stand, number};
use super::target_config::Topology;
use super::{Bench, Key};
use crate::images;

/// How often each measure is taken.
const SAMPLES: u64 = 5;
/// About how long a timed sample takes, in seconds.
const TIMED_SECONDS: f64 = 1.0;
/// The operations of a profile.
const PROFILED_COUNT: u64 = 256;
/// The numbers of connections that `scale` compares, and how many a sample makes on the way to each.
const CROWDS: [u64; 2] = [100, 1000];
const CROWD_STEP: u64 = 10;
/// With this depth, the default receives can back the 7 I/O queues that `nvmeof_connect` creates.
const NVMEOF_CONNECT_LIMITS: &str = "queue_depth = 64";
const MEMORY_SIZES_MIB: [u64; 4] = [64, 80, 96, 128];
const SRP_READ: Load = Load::new(Protocol::Srp, Operation::Read);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Experiment {
    PostPoll,
    Dispatch,
    /// Counts what the target does for each command.
    Counted(Load),
    /// Counts the target's instructions for one more connection, up to its first answer.
    Connect(Protocol),
    Timed(Load),
    Boot,
    Image,
    /// Finds the smallest machine in which an NVMe disk is served over both protocols.
    Memory,
    Scale,
    Cores,
    /// A mixed load from two hosts, on one CPU and on several.
    Mixed,
    /// Runs in this process, under the emulator's timing model.
    Sequential,
    /// Finds the longest interval with interrupts masked.
    Masking,
}

impl Experiment {
    pub fn suits_linux(self) -> bool {
        matches!(self, Self::PostPoll | Self::Counted(_) | Self::Connect(_) | Self::Timed(_) | Self::Boot)
    }
}

/// The samples of each quantity.
pub type Samples = BTreeMap<String, Vec<f64>>;

pub fn sample<N: Into<String>, I>(mut take: impl FnMut() -> Result<I>) -> Result<Samples>
where
    I: IntoIterator<Item = (N, f64)>,
{
    let mut samples = Samples::new();
    for _ in 0..SAMPLES {
        take()?.into_iter().for_each(|(name, value)| samples.entry(name.into()).or_default().push(value));
    }
    Ok(samples)
}

/// Each sample of instructions over its counterpart.
pub fn ratios(above: &Samples, below: &Samples) -> Vec<f64> {
    above["instructions"].iter().zip(&below["instructions"]).map(|(above, below)| above / below).collect()
}

/// Runs the experiments of one side, and keeps the machines of each for the next.
pub struct Runner<'a> {
    pub bench: &'a Bench,
    cache: &'a Cache,
    qemu: &'a Qemu,
    pub usual: Setup,
    stand: Option<Stand>,
}

impl<'a> Runner<'a> {
    pub fn new(bench: &'a Bench, cache: &'a Cache, qemu: &'a Qemu, side: Side) -> Self {
        let usual = Setup {
            side,
            serves: Some(Backing::Ram),
            counted: true,
            cpus: 1,
            limits: "",
            topology: Topology::SINGLE,
            memory_mib: None,
        };
        Self { bench, cache, qemu, usual, stand: None }
    }

    pub fn run(&mut self, key: &Key) -> Result<Samples> {
        let (usual, name) = (self.usual, key.name);
        match key.experiment {
            Experiment::PostPoll => self.verbs("post_poll"),
            Experiment::Dispatch => self.verbs("dispatch"),
            Experiment::Counted(load) => self.count(name, Setup { serves: Some(load.backing), ..usual }, load),
            Experiment::Connect(protocol) => {
                let limits = if protocol == Protocol::NvmeOf { NVMEOF_CONNECT_LIMITS } else { usual.limits };
                self.connect(name, Setup { limits, ..usual }, protocol, 1, 1)
            }
            Experiment::Timed(load) => self.stand(Setup { counted: false, ..usual })?.time(load),
            Experiment::Boot => self.boot(),
            Experiment::Image => Ok([("bytes".into(), vec![loaded_size(images::find("target")?)? as f64])].into()),
            Experiment::Memory => self.memory(),
            Experiment::Scale => self.scale(),
            Experiment::Cores => self.cores(),
            Experiment::Mixed => self.measure_mixed(),
            Experiment::Sequential => {
                let throughput = measure_sequential(self.bench.card, LINK, DRIVE)?;
                Ok([("read".into(), vec![throughput.read]), ("write".into(), vec![throughput.write])].into())
            }
            Experiment::Masking => self.measure_masking(),
        }
    }

    pub fn stand(&mut self, setup: Setup) -> Result<&mut Stand> {
        let stand = match self.stand.take().filter(|stand| stand.setup == setup) {
            Some(stand) => stand,
            None => {
                let mut stand = Stand::boot(self.cache, self.qemu, self.bench.card, setup)?;
                stand.add_driver(self.bench.card).map(|()| stand)?
            }
        };
        Ok(self.stand.insert(stand))
    }

    /// Writes the profile `name`, if profiles are wanted, of a command of the driver that makes so many `operations`.
    fn profile(&mut self, name: &str, command: &str, operations: u64) -> Result<()> {
        self.profile_with(name, operations, |stand| stand.ask(stand.driver, command).map(drop))
    }

    /// The same for any `action` on the running machines.
    pub fn profile_with(
        &mut self,
        name: &str,
        operation_count: u64,
        action: impl FnOnce(&mut Stand) -> Result<()>,
    ) -> Result<()> {
        let (Some(_), Some(stand), Side::Bareib) = (&self.bench.profile, &mut self.stand, self.usual.side) else {
            return Ok(());
        };
        let profile = Profile::read(stand.log_instructions(action)?)?;
        self.write_profile(name, &profile, operation_count)
    }

    /// Writes a profile of the running subject, and its image, if profiles were requested.
    pub fn write_profile(&self, name: &str, profile: &Profile, operation_count: u64) -> Result<()> {
        let (Some(directory), Some(stand)) = (&self.bench.profile, &self.stand) else { return Ok(()) };
        let image_name = stand.setup.image_name();
        let image = images::find(image_name)?;
        let text = profile.describe(image, operation_count)?;
        let written = fs::write(directory.join(format!("{name}.{}.txt", self.bench.card)), text)
            .and_then(|()| fs::write(directory.join(format!("{image_name}.elf")), image));
        written.with_context(|| format!("cannot write a profile in {}", directory.display()))
    }

    fn verbs(&mut self, command: &str) -> Result<Samples> {
        let stand = self.stand(Setup { serves: None, ..self.usual })?;
        let samples =
            sample(|| Ok(stand.ask(stand.subject, command)?.into_iter().map(|(name, count)| (name, count as f64))))?;
        self.profile(command, command, PROFILED_COUNT).map(|()| samples)
    }

    fn count(&mut self, name: &str, setup: Setup, load: Load) -> Result<Samples> {
        let samples = self.stand(setup)?.verified(load, |stand| sample(|| stand.count(load)))?;
        self.profile(name, &format!("run {load} {PROFILED_COUNT}"), PROFILED_COUNT).map(|()| samples)
    }

    /// Samples the connections after the first `held`, which are made beforehand, `step` at a time.
    fn connect(&mut self, name: &str, setup: Setup, protocol: Protocol, mut held: u64, step: u64) -> Result<Samples> {
        let stand = self.stand(setup)?;
        stand.connect(protocol, held)?;
        let samples = sample(|| {
            let before = stand.instructions()?;
            held += step;
            stand.connect(protocol, held)?;
            Ok([("instructions", (stand.instructions()? - before) as f64 / step as f64)])
        })?;
        self.profile(name, &Stand::connect_command(protocol, held + 1), 1).map(|()| samples)
    }

    fn boot(&mut self) -> Result<Samples> {
        self.stand = None;
        let boot = || Stand::boot(self.cache, self.qemu, self.bench.card, Setup { counted: false, ..self.usual });
        sample(|| Ok([("seconds", boot()?.boot_time.as_secs_f64())]))
    }

    fn memory(&mut self) -> Result<Samples> {
        for size in MEMORY_SIZES_MIB {
            let serves = Some(Backing::Nvme { write_cache: false });
            let setup = Setup { serves, counted: false, memory_mib: Some(size), ..self.usual };
            let served = [Protocol::Srp, Protocol::NvmeOf].into_iter().try_for_each(|protocol| {
                self.stand(setup)?.verified(Load::new(protocol, Operation::Write), |_| Ok(()))
            });
            if !served.as_ref().is_err_and(|error| error.to_string().contains("out of DMA memory")) {
                return served.map(|()| [("size".into(), vec![size as f64])].into());
            }
        }
        anyhow::bail!("the target needs more memory than any of {MEMORY_SIZES_MIB:?} MiB")
    }

    fn scale(&mut self) -> Result<Samples> {
        let setup = Setup { limits: Setup::MANY_CONNECTIONS, ..self.usual };
        let [few, many] = CROWDS;
        let mut measure = |crowd: u64| {
            let (name, held) = (format!("scale_connect_{crowd}"), crowd - SAMPLES * CROWD_STEP);
            let connect = self.connect(&name, setup, Protocol::Srp, held, CROWD_STEP)?;
            anyhow::Ok((connect, self.count(&format!("scale_io_{crowd}"), setup, SRP_READ.over(crowd))?))
        };
        let (few, many) = (measure(few)?, measure(many)?);
        let (connect, io) = (ratios(&many.0, &few.0), ratios(&many.1, &few.1));
        let median = |samples: &[f64]| super::Figure::of(samples).map(|figure| figure.median);
        let worse = if median(&io) > median(&connect) { io.clone() } else { connect.clone() };
        Ok([("worse".into(), worse), ("io".into(), io), ("connect".into(), connect)].into())
    }

    /// The same load on one CPU and on several. It has a connection for each of those.
    fn cores(&mut self) -> Result<Samples> {
        let (cpus, load) = (self.bench.cpus, SRP_READ.over(self.bench.cpus.into()));
        let one = self.count("multi_core_1", self.usual, load)?;
        let mut several = self.count(&format!("multi_core_{cpus}"), Setup { cpus, ..self.usual }, load)?;
        several.insert("ratio".into(), ratios(&several, &one));
        Ok(several)
    }
}

impl Stand {
    /// What the appliance counts by itself. Asking costs it instructions.
    fn own_counters(&mut self) -> Result<Answer> {
        if self.setup.side == Side::Bareib { self.ask(self.subject, "counters") } else { Ok(Answer::new()) }
    }

    fn count(&mut self, load: Load) -> Result<Vec<(&'static str, f64)>> {
        let (own_before, before, start) = (self.own_counters()?, self.activity(), self.instructions()?);
        self.ask(self.driver, &format!("run {load} {}", load.count()))?;
        let (end, after, own_after) = (self.instructions()?, self.activity(), self.own_counters()?);
        let bus = [
            ("instructions", end - start),
            ("doorbells", after.send_doorbells - before.send_doorbells),
            ("interrupts", after.interrupts - before.interrupts),
            ("cq_arms", after.cq_arms - before.cq_arms),
            ("eq_writes", after.eq_writes - before.eq_writes),
            ("mmio_reads", after.register_reads - before.register_reads),
        ];
        let own = ["empty_polls", "allocations"].map(|name| Some((name, own_after.get(name)? - own_before.get(name)?)));
        let counts = bus.into_iter().chain(own.into_iter().flatten());
        Ok(counts.map(|(name, count)| (name, count as f64 / load.count() as f64)).collect())
    }

    fn time(&mut self, load: Load) -> Result<Samples> {
        self.verified(load, |stand| {
            let trial = stand.ask(stand.driver, &format!("run {load} {}", load.count()))?;
            let count = (load.count() as f64 * TIMED_SECONDS * 1e9 / number(&trial, "nanoseconds")?).ceil();
            sample(|| {
                let before = stand.model_time();
                let answer = stand.ask(stand.driver, &format!("run {load} {count}"))?;
                let (elapsed, in_model) = (number(&answer, "nanoseconds")?, (stand.model_time() - before).as_nanos());
                let rate = |nanoseconds: f64| count * 1e9 / nanoseconds;
                let idle = number(&answer, "waited")? / elapsed;
                Ok([("rate", rate(elapsed)), ("ceiling", rate(in_model as f64)), ("idle", idle)])
            })
        })
    }
}

/// The bytes of an ELF file up to the end of what is loaded, which leaves out only its symbols.
fn loaded_size(image: &[u8]) -> Result<u64> {
    let segments = ElfBytes::<LittleEndian>::minimal_parse(image)?.segments().into_iter().flatten();
    let loaded = segments.filter(|segment| segment.p_type == PT_LOAD && segment.p_filesz != 0);
    loaded.map(|segment| segment.p_offset + segment.p_filesz).max().context("the image loads nothing")
}
