//! `bareib demo`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use bareib::CardKind;
use bareib_setup::{Cache, Qemu, progress};
use clap::Args;
use clap::builder::styling::AnsiColor;

use super::card;

#[derive(Args, Default)]
pub struct DemoArguments {
    /// The card in both machines
    #[arg(long, value_name = "C", default_value_t, value_parser = card())]
    card: CardKind,
    /// Write every packet to F, for Wireshark
    #[arg(long, value_name = "F")]
    pcap: Option<PathBuf>,
}

impl DemoArguments {
    pub fn run(self) -> Result<()> {
        let Self { card, pcap } = self;
        let qemu = Qemu::locate(&Cache::open()?)?;
        progress(format_args!("booting two unikernels in QEMU {}, each with an emulated {card}", qemu.version()));
        let start = Instant::now();
        bareib::demo(qemu, card, pcap.as_deref(), |role, line| {
            let colour = if role == "server" { AnsiColor::Cyan } else { AnsiColor::Green }.on_default();
            // A reader that went away does not end the run.
            let _ = writeln!(anstream::stdout(), "{colour}{role} |{colour:#} {line}");
        })?;
        progress(format_args!("both passed in {:.1?}, and the cards saw no violation", start.elapsed()));
        Ok(())
    }
}
