//! The list of tests, and how each is run.

use std::any::Any;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use bareib::{Lab, Machine, MachineId, TestImage};
use bareib_setup::debian::Suite;
use libtest_mimic::{Arguments, Conclusion, Trial};

use crate::slots::Slots;
use crate::{Rig, tools};

/// How long a test gets after its deadline to say what it was waiting for.
const GRACE: Duration = Duration::from_secs(3);
/// Tests that took this long are listed at the end, for whoever must keep the suite short.
const SLOW: Duration = Duration::from_secs(10);

type Boot = Arc<dyn Fn(&mut Lab, Machine) -> Result<MachineId> + Send + Sync>;
type Body = Box<dyn FnOnce(&Rig) -> Result<()> + Send>;

/// What a scenario, or each case of a suite, needs.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    time: Duration,
    machines: usize,
    qemu: Option<Suite>,
    long: bool,
}

impl Default for Needs {
    fn default() -> Self {
        Self { time: Duration::from_secs(60), machines: 1, qemu: None, long: false }
    }
}

impl Needs {
    /// Sets the time until the deadline, which is otherwise a minute.
    pub fn seconds(&mut self, seconds: u64) -> &mut Self {
        self.time = Duration::from_secs(seconds);
        self
    }

    /// Says how many machines run at once, so that the cores are not overbooked.
    pub fn machines(&mut self, count: usize) -> &mut Self {
        self.machines = count;
        self
    }

    /// Asks for the QEMU of a Debian suite instead of the usual one.
    pub fn qemu(&mut self, suite: Suite) -> &mut Self {
        self.qemu = Some(suite);
        self
    }

    /// Leaves it out of the usual run. `--ignored` runs it.
    pub fn long(&mut self) -> &mut Self {
        self.long = true;
        self
    }

    fn rig(self) -> Result<Rig> {
        Ok(Rig::new(tools::qemu(self.qemu)?, self.time))
    }

    /// Runs `body` on a thread of its own, which is left behind if it ignores the deadline.
    fn supervise(self, body: Body) -> Result<()> {
        let rig = self.rig()?;
        let (sender, result) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || drop(sender.send(body(&rig))))?;
        match result.recv_timeout(self.time + GRACE) {
            Ok(result) => result,
            Err(RecvTimeoutError::Timeout) => bail!("timed out on the host after {:?}", self.time),
            Err(RecvTimeoutError::Disconnected) => thread.join().map_err(|panic| anyhow!("{}", message(&*panic))),
        }
    }
}

fn message(panic: &(dyn Any + Send)) -> &str {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied()).unwrap_or("panicked")
}

enum Entry {
    Suite { image: &'static str, boot: Boot },
    Scenario(Body),
}

/// The tests of one test binary.
#[derive(Default)]
pub struct Plan {
    entries: Vec<(String, Entry, Needs)>,
}

impl Plan {
    /// Adds each case of the guest test image `image`, as `name::case`.
    ///
    /// `boot` completes the machine, boots it, and sets up whatever else the lab needs.
    pub fn suite(
        &mut self,
        name: impl Into<String>,
        image: &'static str,
        boot: impl Fn(&mut Lab, Machine) -> Result<MachineId> + Send + Sync + 'static,
    ) -> &mut Needs {
        self.add(name.into(), Entry::Suite { image, boot: Arc::new(boot) })
    }

    /// Adds a test that runs on the host. An error or a panic fails it.
    pub fn scenario(
        &mut self,
        name: impl Into<String>,
        body: impl FnOnce(&Rig) -> Result<()> + Send + 'static,
    ) -> &mut Needs {
        self.add(name.into(), Entry::Scenario(Box::new(body)))
    }

    fn add(&mut self, name: String, entry: Entry) -> &mut Needs {
        &mut self.entries.push_mut((name, entry, Needs::default())).2
    }

    /// Runs the tests that the process's arguments choose.
    pub fn main(self) -> ExitCode {
        match self.run(&Arguments::from_args()) {
            Ok(conclusion) => conclusion.exit_code(),
            Err(error) => {
                eprintln!("error: {error:#}");
                ExitCode::FAILURE
            }
        }
    }

    /// Runs the tests that `arguments` choose. It is an error if a suite's cases cannot be listed.
    pub fn run(self, arguments: &Arguments) -> Result<Conclusion> {
        let slots = Arc::new(Slots::two_for_each_core());
        let times = Arc::new(Mutex::new(Vec::new()));
        let trial = |name: String, needs: Needs, body: Body| {
            let (slots, times) = (slots.clone(), times.clone());
            Trial::test(name.clone(), move || {
                slots.with(needs.machines, || {
                    let (start, outcome) = (Instant::now(), needs.supervise(body));
                    times.lock().unwrap_or_else(PoisonError::into_inner).push((start.elapsed(), name));
                    outcome.map_err(|error| format!("{error:#}").into())
                })
            })
            .with_ignored_flag(needs.long)
        };
        let mut trials = Vec::new();
        for (name, entry, needs) in self.entries {
            match entry {
                Entry::Scenario(body) => trials.push(trial(name, needs, body)),
                Entry::Suite { image, boot } => {
                    let listed = TestImage::read(&tools::image(image)?)?;
                    let cases = listed.with_context(|| format!("the image {image} has no cases"))?.cases;
                    trials.extend(cases.into_iter().map(|case| {
                        let (name, boot) = (format!("{name}::{case}"), boot.clone());
                        trial(name, needs, Box::new(move |rig| rig.pass(image, &case, &*boot).map(drop)))
                    }));
                }
            }
        }
        // Most tests have one machine, which mostly waits, so the slots are the limit and not the cores.
        let test_threads = arguments.test_threads.or(Some(slots.total));
        let conclusion = libtest_mimic::run(&Arguments { test_threads, ..arguments.clone() }, trials);
        let times = &mut *times.lock().unwrap_or_else(PoisonError::into_inner);
        times.sort();
        for (time, name) in times.iter().rev().take_while(|(time, _)| *time >= SLOW) {
            eprintln!("{:>5} s  {name}", time.as_secs());
        }
        Ok(conclusion)
    }
}
