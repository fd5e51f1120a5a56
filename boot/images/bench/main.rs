//! The guest of `bareib bench`: a light initiator for either target, and a stopwatch for the verbs.
//!
//! The host types a command, and gets indented lines of a name and a number, then `ok`. An error ends the machine.
#![no_std]
#![no_main]

mod address_map;
mod connection;
mod disk;
mod generator;
mod load;
mod nvmeof;
mod srp;
mod verbs;

use core::cell::Cell;
use core::pin::pin;
use core::str::FromStr;

use address_map::AddressMap;
use bareib_boot::{Card, Error, Stack, StackConfig};
use bareib_cm::Manager;
use bareib_kernel::{Mask, console, println, with_tasks};
use bareib_mad::SubnetManager;
use bareib_verbs::sync::Signal;
use bareib_verbs::time::Duration;
use bareib_verbs::{Guid, PortNumber, Wait};
use connection::{Initiator, MAX_CONNECTIONS, Protocol};
use disk::{Checking, Disk, Operation};
use embassy_futures::select::{Either, select};
use generator::Workload;
use load::Load;

const PORT: PortNumber = PortNumber(1);
/// The host may be very busy.
const PATIENCE: Duration = Duration::from_secs(120);
/// The connections, and a few for management.
const QPS: usize = MAX_CONNECTIONS + 16;

static STACK: Stack<QPS, QPS> = Stack::new();
static SUBNET: SubnetManager<Card> = SubnetManager::new();

bareib_boot::entry!(main);

async fn main(wait: Wait) -> Result<(), Error> {
    let address_map = AddressMap::from_arguments()?;
    let program = async |manager: &'static Manager<Card>| {
        // The sweeps of the subnet manager would count as the target's work, so it ends once they are not needed.
        let (is_connected, connected) = (Cell::new(false), Signal::<Mask>::new());
        let subnet = pin!(async {
            if address_map.host_index != 0 {
                return;
            }
            let unneeded = connected.until(wait, || is_connected.get().then_some(()));
            if let Either::First(Err(error)) = select(SUBNET.run(wait, manager.agent(), PORT), unneeded).await {
                println!("error: {error}");
            }
        });
        let note_connection = || {
            is_connected.set(true);
            connected.notify();
        };
        with_tasks([subnet], pin!(obey(wait, manager, address_map, note_connection))).await
    };
    STACK.run(wait, StackConfig::default(), program).await
}

async fn obey(
    wait: Wait,
    manager: &'static Manager<Card>,
    address_map: AddressMap,
    note_connection: impl Fn(),
) -> Result<(), Error> {
    manager.device().wait_for_port(wait, PORT, PATIENCE).await?;
    let pd = manager.device().create_pd(wait).await?;
    let (mut initiator, mut disk) =
        (Initiator::new(wait, manager, &pd).await?, Disk::new(wait, &pd, address_map).await?);
    loop {
        println!("ok");
        let mut line = [0; 128];
        let words: heapless::Vec<&str, 64> =
            console::read_line(wait, &mut line).await?.split_ascii_whitespace().collect();
        match words[..] {
            ["post_poll"] => verbs::post_poll(wait, &pd).await?,
            ["dispatch"] => verbs::dispatch(wait, &pd).await?,
            ["connect", card, protocol, count] => {
                initiator.connect(wait, &disk, Guid(parse(card)?), parse(protocol)?, parse(count)?).await?;
                note_connection();
            }
            ["disconnect", protocol, count] => initiator.disconnect(wait, parse(protocol)?, parse(count)?).await?,
            ["scan", session_count] => srp::scan_luns(wait, &mut initiator, &disk, parse(session_count)?).await?,
            [verb @ ("fill" | "verify"), protocol] => {
                let operation = if verb == "fill" { Operation::Write } else { Operation::Read };
                Load::whole_disk(parse(protocol)?, operation, &disk).run(wait, &mut initiator, &mut disk).await?
            }
            [verb @ ("run" | "check"), protocol, workload, bytes, depth, connections, count] => {
                let load = Load {
                    protocol: parse(protocol)?,
                    workload: parse(workload)?,
                    bytes: parse(bytes)?,
                    depth: parse(depth)?,
                    connections: parse(connections)?,
                    count: parse(count)?,
                    checking: if verb == "run" { Checking::Stamps } else { Checking::EveryByte },
                };
                load.run(wait, &mut initiator, &mut disk).await?
            }
            _ => return Err("there is no such command".into()),
        }
    }
}

fn parse<T: FromStr>(word: &str) -> Result<T, Error> {
    word.parse().map_err(|_| "a word of the command is not understood".into())
}

impl FromStr for Protocol {
    type Err = ();

    fn from_str(word: &str) -> Result<Self, ()> {
        match word {
            "srp" => Ok(Self::Srp),
            "nvmeof" => Ok(Self::NvmeOf),
            _ => Err(()),
        }
    }
}

impl FromStr for Workload {
    type Err = ();

    fn from_str(word: &str) -> Result<Self, ()> {
        match word {
            "read" => Ok(Self::Uniform(Operation::Read)),
            "write" => Ok(Self::Uniform(Operation::Write)),
            "write_inline" => Ok(Self::Uniform(Operation::WriteInline)),
            "write_flush" => Ok(Self::WriteFlush),
            "mixed" => Ok(Self::Mixed),
            _ => Err(()),
        }
    }
}
