//! What Wireshark must make of the packets that the unikernel sends.

use std::net::Ipv6Addr;
use std::path::Path;

use anyhow::{Result, ensure};
use bareib_tests::dissect;

/// The connection manager's messages, as Wireshark names them.
const MESSAGES: [&str; 11] = [
    "ConnectRequest",
    "MsgRcptAck",
    "ConnectReject",
    "ConnectReply",
    "ReadyToUse",
    "DisconnectRequest",
    "DisconnectReply",
    "ServiceIDResReq",
    "ServiceIDResReqResp",
    "LoadAlternatePath",
    "AlternatePathResponse",
];

/// Checks that each message is there, and that a REQ and a REJ mean to Wireshark what their senders meant.
pub fn expect_every_message(pcap: &Path, caller: Ipv6Addr, listener: Ipv6Addr) -> Result<()> {
    let summaries = dissect(pcap, "infiniband.mad.mgmtclass == 7")?;
    for name in MESSAGES {
        let is_named = |summary: &String| summary.split_whitespace().any(|word| word == name);
        ensure!(summaries.iter().any(is_named), "there is no {name} in:\n{}", summaries.join("\n"));
    }
    let request = [
        "serviceid == 0x1061ce8".into(),
        format!("prim_localgid == {caller}"),
        format!("prim_remotegid == {listener}"),
        "pkey == 0xffff".into(),
        "remoteresptout == 20".into(),
        "maxcmretr == 15".into(),
        "rnrretrcount == 7".into(),
    ];
    let request = request.map(|field| format!("infiniband.cm.req.{field}")).join(" && ");
    for filter in [&request, r#"infiniband.cm.rej.reason == 28 && infiniband.cm.rej.private contains "not yet""#] {
        ensure!(!dissect(pcap, filter)?.is_empty(), "no packet has {filter}");
    }
    Ok(())
}
