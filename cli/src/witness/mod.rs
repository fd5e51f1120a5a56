//! What `bareib witness` does: records stock Linux on a card, and sets our driver's recording beside it.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use bareib_emu::usage::{Recorder, Usage};
use bareib_setup::{Cache, Qemu, progress};
pub use bareib_witness::{Report, exercise};

use crate::{CardKind, Node, Output, Session, SubnetManager, is_complaint};

/// Shell functions that check the output of commands, in one machine or in both.
pub const CHECKS: &str = include_str!("checks.sh");

/// The target registers memory for its RDMA too, and its ConnectX has multicast entries of the size that ours has.
const TARGET_OPTIONS: &str = "ib_core.force_mr=1 mlx4_core.log_num_mgm_entry_size=8";

/// Far more than Linux needs, even on a busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(900);

/// Two Linux machines for [`linux_script`]. They need a QEMU with vfio-user, since no other route carries the pin.
pub fn linux_session(card: CardKind, recorder: &Recorder) -> Session {
    let node = Node { card, ..Node::default() };
    Session {
        target: Node { root_port: true, append: TARGET_OPTIONS.into(), ..node.clone() },
        peer: node,
        subnet_manager: SubnetManager::None,
        limit: Some(TIME_LIMIT),
        recorder: Some(recorder.clone()),
        ..Session::default()
    }
}

/// Makes Linux use all that it can of a card. It ends at the first check that fails.
pub fn linux_script(card: CardKind) -> String {
    let (modules, options, registration) = match CardKind::MTHCA.contains(&card) {
        true => ("ib_mthca", "", ""),
        false => ("mlx4_ib mlx4_core", "enable_64b_cqe_eqe=0", include_str!("registration.sh")),
    };
    [
        &format!("set -e\nports={} modules='{modules}' options='{options}'\n", card.ports()),
        CHECKS,
        include_str!("subnet.sh"),
        include_str!("features.sh"),
        include_str!("ipoib.sh"),
        registration,
        include_str!("reload.sh"),
    ]
    .concat()
}

fn record_linux(card: CardKind) -> Result<Usage> {
    let (cache, recorder) = (Cache::open()?, Recorder::default());
    let qemu = Qemu::with_vfio_user(&cache)?;
    progress(format_args!("recording stock Linux on {card}"));
    let session = Session { script: Some(linux_script(card).into()), ..linux_session(card, &recorder) };
    let (mut stdout, mut stderr, mut complaints) = (Vec::new(), Vec::new(), String::new());
    let mut console = |machine: &str, line: &str| {
        complaints.extend(is_complaint(line).then(|| format!("{machine} | {line}\n")));
    };
    let status = session.run(&cache, qemu, Output { stdout: &mut stdout, stderr: &mut stderr, console: &mut console });
    let printed = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    let status = status.with_context(|| format!("{printed}Linux did not get through its exercise on {card}"))?;
    ensure!(status == 0 && complaints.is_empty(), "Linux failed its exercise on {card}:\n{printed}{complaints}");
    Ok(recorder.usage(card))
}

/// Records both drivers on `card`, and compares them.
///
/// With a `folder`, the recordings are kept there, and one of Linux that is there already is used again.
pub fn report(card: CardKind, folder: Option<&Path>) -> Result<Report> {
    let file = |driver| folder.map(|folder| folder.join(format!("{card}.{driver}.txt")));
    let keep = |driver, usage: Usage| {
        let Some(file) = file(driver) else { return Ok(usage) };
        // A recording that was cut short must not pass for a whole one.
        let partial = file.with_extension("partial");
        let written = fs::write(&partial, usage.to_string()).and_then(|()| fs::rename(&partial, &file));
        written.map(|()| usage).with_context(|| format!("cannot write {}", file.display()))
    };
    if let Some(folder) = folder {
        fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    }
    let ours = keep("bareib", exercise(card)?)?;
    let linux = match file("linux").filter(|file| file.exists()) {
        Some(file) => {
            progress(format_args!("using the recording {}", file.display()));
            let read = || anyhow::Ok(fs::read_to_string(&file)?.parse()?);
            read().with_context(|| format!("cannot read {}", file.display()))?
        }
        None => keep("linux", record_linux(card)?)?,
    };
    Ok(Report::new(card, &ours, &linux))
}
