//! The command line. Each command has its arguments, and what it does with them, in a module.

mod attach;
mod bench;
mod configuration;
mod demo;
mod firmware;
mod image;
mod lab;
mod witness;

use anyhow::Result;
use bareib::CardKind;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, Subcommand};

/// Marks a line of the appliance's log that a user must see, such as that of a missing disk.
const LOGGED_ERROR: &str = "] ERROR ";

#[derive(Parser)]
#[command(version, about)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Boot two unikernels that connect, move and verify data, and disconnect (the default)
    Demo(demo::DemoArguments),
    /// Boot a target and a stock Linux peer on one fabric, and give a shell in the peer
    Lab(Box<lab::LabArguments>),
    /// Attach emulated cards to your own QEMU command line, to develop a driver
    Attach(attach::AttachArguments),
    /// Measure bareib beside stock Linux, on the same card and under the same load
    Bench(bench::BenchArguments),
    /// Validate an appliance's configuration, and print it normalised
    Check(configuration::CheckArguments),
    /// Write an image that boots a real machine from USB or CD, under BIOS or UEFI
    Image(image::ImageArguments),
    /// Start a firmware project from the example
    New(firmware::NewArguments),
    /// Boot firmware with an emulated card, or run the cases of a test image: cargo's runner
    Run(Box<firmware::RunArguments>),
    /// Get the bare-metal Rust target for the firmware project in this folder
    Sysroot,
    /// List what bareib's drivers use of a card and stock Linux's do not
    Witness(witness::WitnessArguments),
}

impl Arguments {
    /// Runs the command, and gives its exit status.
    pub fn run(self) -> Result<u8> {
        match self.command.unwrap_or(Command::Demo(demo::DemoArguments::default())) {
            Command::Demo(arguments) => arguments.run().map(|()| 0),
            Command::Lab(arguments) => arguments.run(),
            Command::Attach(arguments) => arguments.run(),
            Command::Bench(arguments) => arguments.run().map(|()| 0),
            Command::Check(arguments) => arguments.run().map(|()| 0),
            Command::Image(arguments) => arguments.run().map(|()| 0),
            Command::New(arguments) => arguments.run().map(|()| 0),
            Command::Run(arguments) => arguments.run(),
            Command::Sysroot => firmware::sysroot().map(|()| 0),
            Command::Witness(arguments) => arguments.run(),
        }
    }
}

fn card() -> impl TypedValueParser<Value = CardKind> {
    PossibleValuesParser::new(CardKind::ALL.iter().map(|kind| kind.name())).try_map(|name| name.parse::<CardKind>())
}
