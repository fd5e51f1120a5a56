//! SCSI commands and their parameter lists, in SRP units that are always well formed.

use bareib_cm::Connect;
use bareib_storage::srp::wire::Response;
use bareib_test_support::srp::{Buffer, SrpSession, build_command_header};
use bareib_verbs::Wait;

use crate::channels::{MOMENT, Protocol, arrivals, build_connection_config};
use crate::script::{operations, step, steps};
use crate::srp::{Srp, login};
use crate::world::{MEMORY, World};

const CDB: usize = 16;
/// Follows the buffer.
const FENCE: [u8; 8] = *b"no entry";

// The argument's low three bits are the LUN, and the next chooses one of two initiators. The bytes are the buffer's
// length in two, the CDB, and the start of the buffer.
operations! {
    Fetch,
    Give,
}

/// Takes the unit attentions of a new session, which would otherwise meet most commands.
async fn session(wait: Wait, world: &World, number: u8) -> SrpSession {
    let login = login(world).with_initiator([number; _]);
    let (connect, config) = (Connect::new(Srp::service(world), world.path()), build_connection_config(world, 0));
    let channel = SrpSession::establish(wait, world.resources.clone(), config, connect, login)
        .await
        .expect("the login should pass");
    (0..4).for_each(|lun| _ = channel.send(&build_command_header(lun, &[]).0));
    world.rest(wait, MOMENT).await;
    assert_eq!(arrivals(world).count(), 4);
    channel
}

/// Every command gets one answer, keeps within its buffer and its LUN, and leaves nothing behind.
pub fn run(input: &[u8]) -> usize {
    World::with_luns(async |wait, world| {
        let (mut sessions, mut good) = ([None, None], 0);
        for ((operation, argument, bytes), tag) in steps(input).zip(1..) {
            let Some((len, bytes)) = bytes.split_first_chunk() else { continue };
            let (len, (cdb, data)) = (u16::from_be_bytes(*len), bytes.split_at(bytes.len().min(CDB)));
            world.resources.memory.write(0, &data[..data.len().min(MEMORY)]).unwrap();
            world.resources.memory.write(len.into(), &FENCE).unwrap();
            let command = build_command_header(argument & 7, cdb).with_tag(tag);
            let number = argument >> 3 & 1;
            let channel = match &mut sessions[usize::from(number)] {
                Some(channel) => channel,
                vacant => vacant.insert(session(wait, world, number).await),
            };
            channel.send(&channel.attach_buffer(
                command,
                matches!(operation, Op::Give),
                &Buffer::Direct(0, len.into()),
            ));
            let answer = loop {
                world.rest(wait, MOMENT).await;
                if let Some((_, answer)) = arrivals(world).next() {
                    break answer;
                }
            };
            assert_eq!(Srp::tag_of_answer(&answer), Some(tag));
            let (response, mut fence) = (Response::read(&answer).unwrap(), [0; FENCE.len()]);
            let unused = if response.in_over() { 0 } else { response.in_residual() } + response.out_residual();
            world.resources.memory.read(len.into(), &mut fence).unwrap();
            assert!(unused <= len.into() && fence == FENCE, "{response:?} oversteps a buffer of {len} bytes");
            good += usize::from(response.status() == 0);
        }
        good
    })
}

/// Each command that the target knows, on both disks, and one initiator keeping another out.
pub fn seeds() -> Vec<Vec<u8>> {
    const RESERVE: u8 = 0x16;
    const RELEASE: u8 = 0x17;
    const START_STOP: u8 = 0x1b;
    let hex =
        |text: &str| (0..text.len() / 2).map(|at| u8::from_str_radix(&text[2 * at..][..2], 16).unwrap()).collect();
    let fetching = "00 03000000ff 0800000102 120000ffff 120183ffff 1201b0ffff 16 17 1a003f00ff 1b00000001 25 \
        280000000001000002 2f0000000001000002 35 56 57 5a003f00000000ffff 8800000000000000000100000002 \
        8f00000000000000000100000002 91 9e10000000000000000000000020 a000000000000000ffff a30a000000000000ffff \
        a30c000000000000ffff a30c012800000000ffff a8000000000100000002 af000000000100000002";
    let giving = "0a00000102 2a0000000001000002 2f0200000001000002 410000000001000009 8900000000000000000100000001 \
        8a08000000000000000100000002 9308000000000000000100000009 aa000000000100000002 \
        42000000000000001800000000000000001600100000000000000000000000080000000800000000";
    let mut seeds = Vec::new();
    for (operation, commands) in [(Op::Fetch, fetching), (Op::Give, giving)] {
        for bytes in commands.split_whitespace().map(hex) {
            let mut bytes: Vec<u8> = bytes;
            // WRITE SAME takes one block.
            let len: u16 = if matches!(bytes[0], 0x41 | 0x93) { 512 } else { 1024 };
            bytes.resize(bytes.len().max(CDB), 0);
            let on = |lun| step(operation, lun, &[&len.to_be_bytes()[..], &bytes].concat());
            seeds.push([on(0), on(1)].concat());
        }
    }
    let plain = |argument, opcode| step(Op::Fetch, argument, &[&[0, 0, opcode][..], &[0; CDB - 1]].concat());
    for exclusion in [RESERVE, START_STOP] {
        seeds.push([plain(0, exclusion), plain(8, 0), plain(8, RELEASE), plain(2, exclusion), plain(5, 0)].concat());
    }
    seeds
}
