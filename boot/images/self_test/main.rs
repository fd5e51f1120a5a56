//! Tests every card of the machine, and ends with a report to paste into a bug. It drives no other device.
#![no_std]
#![no_main]

mod card;
mod findings;
mod pair;
mod problem;
mod report;
mod traffic;

use bareib_boot::is_supported;
use bareib_hca::MELLANOX;
use bareib_kernel::{Outcome, argument, exit, pci, println};
use bareib_verbs::Wait;
use bareib_verbs::time::Duration;
use heapless::Vec;

use crate::card::{MAX_CARDS, Tester};
use crate::findings::{Findings, Verdict};

/// A link can take 20 s to train, and a subnet manager sweeps every 10 s.
const LINK_SECONDS: u16 = 30;
const BRIDGE_CLASS: u8 = 0x06;

bareib_boot::entry!(main);

async fn main(wait: Wait) -> Result<(), &'static str> {
    let seconds = argument("link_seconds").map_or(Ok(LINK_SECONDS), str::parse);
    let link_time = Duration::from_secs(seconds.map_err(|_| "link_seconds must be from 0 to 65535")?.into());
    let mut cards: Vec<Findings, MAX_CARDS> = Vec::new();
    for (index, found) in pci::devices(wait).filter(is_supported).take(MAX_CARDS).enumerate() {
        println!("testing card {found}");
        cards.extend([Tester::test(wait, index, found, link_time).await]);
    }

    println!("==== bareib {} self-test ====", env!("CARGO_PKG_VERSION"));
    cards.iter().for_each(report::print);
    let untested = pci::devices(wait).filter(is_supported).skip(MAX_CARDS);
    untested.for_each(|found| println!("not tested: {found} comes after the first {MAX_CARDS} cards"));
    // Tavor's own bridge has the card's vendor.
    let strangers = pci::devices(wait).filter(|found| found.vendor == MELLANOX && !is_supported(found));
    strangers.filter(|found| found.class[0] != BRIDGE_CLASS).for_each(|found| println!("not supported: {found}"));

    let (outcome, verdict) = match cards.iter().map(Findings::verdict).max() {
        Some(Verdict::Passed) => (Outcome::Passed, "PASSED"),
        Some(Verdict::Incomplete) => (Outcome::Failed, "INCOMPLETE: no traffic ran; cable a port to a managed subnet"),
        Some(Verdict::Failed) => (Outcome::Failed, "FAILED"),
        None => (Outcome::Failed, "FAILED: no supported InfiniBand card was found"),
    };
    println!("==== {verdict} ====");
    exit(outcome)
}
