//! Test images: the guest's half of `bareib run`.

use core::fmt::Display;

use bareib_cm::Manager;
use bareib_kernel::{Outcome, SystemClock, argument, exit, println};
use bareib_mad::PathQuery;
use bareib_mad::wire::PathRecord;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{PortNumber, Wait};

use crate::{Card, Error};

/// How long [`path_to_target`] waits for the port, and then for the path.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(20);

/// Makes a test image of the named cases, in place of [`entry!`](crate::entry).
///
/// A case is an `async fn(Wait)` that gives `()` or a `Result<(), impl Display>`. A panic or an error fails it.
/// `bareib run` boots a fresh machine for each. With `target = FILE;` in front, it boots that image on a second
/// machine too, and [`path_to_target`] leads there.
///
/// ```no_run
/// use bareib_verbs::Wait;
///
/// bareib_boot::cases![memory_is_free];
///
/// async fn memory_is_free(_: Wait) {
///     assert!(bareib_kernel::memory::usage().free > 0);
/// }
/// ```
#[macro_export]
macro_rules! cases {
    (target = $target:expr; $($cases:tt)+) => {
        $crate::cases!(@image concat!("target=", $target, "\0"); $($cases)+);
    };
    (@image $head:expr; $($first:ident $(:: $rest:ident)*),+ $(,)?) => {
        // The runner reads this from the file, so it boots nothing to tell a test from firmware, or to list cases.
        const _: () = {
            const LIST: &str = concat!($head $(, "case=", stringify!($first) $(, "::", stringify!($rest))*, "\0")+);
            #[used]
            #[unsafe(link_section = ".bareib_cases")]
            static BYTES: [u8; LIST.len()] = *LIST.as_bytes().first_chunk().unwrap();
        };

        $crate::entry!(run_cases);

        async fn run_cases(wait: $crate::cases::Token) -> ::core::result::Result<(), &'static str> {
            $crate::cases::run(wait, &[$((
                concat!(stringify!($first) $(, "::", stringify!($rest))*),
                |wait| {
                    let case = ::core::pin::pin!($first $(:: $rest)*(wait));
                    $crate::cases::Verdict::outcome($crate::kernel::block_on(wait, case))
                },
            )),+])
        }
    };
    ($($first:ident $(:: $rest:ident)*),+ $(,)?) => {
        $crate::cases!(@image ""; $($first $(:: $rest)*),+);
    };
}

/// [`Wait`], under a name that the macro can reach from any crate.
pub type Token = Wait;

/// A case's name, and what runs it.
pub type Case = (&'static str, fn(Wait) -> Outcome);

/// What a case may give.
pub trait Verdict {
    /// Whether it has passed. An error is printed.
    fn outcome(self) -> Outcome;
}

impl Verdict for () {
    fn outcome(self) -> Outcome {
        Outcome::Passed
    }
}

impl<E: Display> Verdict for Result<(), E> {
    fn outcome(self) -> Outcome {
        Outcome::report(self)
    }
}

/// Runs the case that the command line asks for.
pub fn run(wait: Wait, cases: &[Case]) -> Result<(), &'static str> {
    let wanted = argument("case").ok_or("a test image needs case=NAME on its command line")?;
    let (name, case) = cases.iter().find(|(name, _)| *name == wanted).ok_or("this image has no such case")?;
    if case(wait) == Outcome::Failed {
        exit(Outcome::Failed);
    }
    println!("passed {name}");
    Ok(())
}

/// In a test image that has a [target](crate::cases!), gives the path from `port` to the target's first port.
///
/// It waits up to a minute for a subnet manager, in either machine, to bring `port` up, and as long for the path.
pub async fn path_to_target(wait: Wait, manager: &Manager<Card>, port: PortNumber) -> Result<PathRecord, Error> {
    let target = argument("target").and_then(|gid| gid.parse().ok());
    let query = PathQuery::to(target.ok_or("the command line has no target=GID: name a target in cases!")?);
    manager.device().wait_for_port(wait, port, PATIENCE).await?;
    let deadline = SystemClock.now() + PATIENCE;
    loop {
        match manager.agent().path(wait, port, &query).await {
            Err(bareib_mad::Error::NoPath(_) | bareib_mad::Error::TimedOut { .. }) if SystemClock.now() < deadline => {
                SystemClock.sleep(wait, PAUSE).await;
            }
            outcome => return Ok(outcome?),
        }
    }
}
