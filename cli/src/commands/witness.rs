//! `bareib witness`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use bareib::CardKind;
use clap::Args;

use super::card;

#[derive(Args)]
pub struct WitnessArguments {
    /// A card to report on; may be repeated [default: every card]
    #[arg(long, value_name = "C", value_parser = card())]
    card: Vec<CardKind>,
    /// Also list each field that the drivers fill differently, with the reason
    #[arg(long)]
    contexts: bool,
    /// Keep the recordings in DIR. Linux is not booted for a card whose recording is there
    #[arg(long, value_name = "DIR")]
    recordings: Option<PathBuf>,
}

impl WitnessArguments {
    pub fn run(self) -> Result<u8> {
        let Self { card: cards, contexts, recordings } = self;
        let mut status = 0;
        for &card in if cards.is_empty() { CardKind::ALL } else { &cards } {
            let report = bareib::witness::report(card, recordings.as_deref())?;
            // A reader that went away does not change the verdict.
            let _ = if contexts { write!(stdout(), "{report:#}") } else { write!(stdout(), "{report}") };
            status |= u8::from(!report.is_witnessed());
        }
        Ok(status)
    }
}
