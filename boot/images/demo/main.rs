//! The image that `bareib demo` boots twice. The two connect, move and compare data, survive a
//! lost RTU and a pulled cable, and disconnect. Then one writes to the other's disk over SRP, and reads it back.
#![no_std]
#![no_main]

mod client;
mod disk;
mod link;
mod server;

use bareib_boot::Error;
use bareib_kernel::argument;
use bareib_verbs::Wait;

bareib_boot::entry!(main);

async fn main(wait: Wait) -> Result<(), Error> {
    match argument("role") {
        Some("server") => server::run(wait).await,
        Some("client") => client::run(wait).await,
        _ => Err("the command line needs role=server or role=client".into()),
    }
}
