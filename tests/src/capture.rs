//! Wireshark's view of a capture.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use bareib_setup::{Cache, run, tshark};

/// The display filter for a packet that tshark cannot decode.
pub const MALFORMED: &str = "_ws.malformed || !infiniband.bth";
/// The protocols that tshark takes a payload for, if it has no dissector for that.
const GUESSES: [&str; 9] =
    ["infiniband.eoib", "infiniband_sdp", "fcoib", "iser", "lnet", "nvme-rdma", "rpcordma", "smb_direct", "smc"];
const PCAP_HEADER: u64 = 24;

/// tshark's summary of each packet in `pcap` that passes the display filter `filter`.
pub fn dissect(pcap: &Path, filter: &str) -> Result<Vec<String>> {
    dissect_with(pcap, filter, &[])
}

/// Checks that `pcap` has packets, and that none of them passes `filter`.
pub fn expect_no_packet(pcap: &Path, filter: &str) -> Result<()> {
    expect_none(pcap, filter, &[])
}

/// The same for a capture whose payloads tshark has no dissector for. It would guess at a protocol, and fail to read that.
pub fn expect_no_header(pcap: &Path, filter: &str) -> Result<()> {
    let options = GUESSES.into_iter().flat_map(|name| ["--disable-protocol", name]);
    expect_none(pcap, filter, &options.chain(["--disable-heuristic", "eth_over_ib"]).collect::<Vec<_>>())
}

fn expect_none(pcap: &Path, filter: &str, options: &[&str]) -> Result<()> {
    ensure!(fs::metadata(pcap)?.len() > PCAP_HEADER, "the capture is empty");
    let found = dissect_with(pcap, filter, options)?;
    ensure!(found.is_empty(), "tshark finds `{filter}` in:\n{}", found.join("\n"));
    Ok(())
}

fn dissect_with(pcap: &Path, filter: &str, options: &[&str]) -> Result<Vec<String>> {
    // Without -n it would look addresses up on the network.
    let summaries = run(tshark(&Cache::open()?)?.args(options).args(["-n", "-Y", filter, "-r"]).arg(pcap))?;
    Ok(summaries.lines().map(Into::into).collect())
}
