//! SRP logins and information units into the target, on several channels at once.

use bareib_storage::srp::wire::{Command, Format, Function, Indirect, Kind, LoginRequest, Logout, Response};
use bareib_test_support::srp::{
    IMMEDIATE_OFFSET, build_anonymous_login, build_command_header, build_descriptor, build_task_management,
};
use bareib_verbs::ServiceId;

use crate::channels::{self, Op, Protocol};
use crate::script::step;
use crate::world::World;

pub(crate) struct Srp;

impl Protocol for Srp {
    fn service(world: &World) -> ServiceId {
        bareib_storage::srp::service(world.server.device.guid())
    }

    fn tag_of_request(request: &[u8]) -> Option<u64> {
        Command::read(request).map(|command| command.tag())
    }

    fn tag_of_answer(answer: &[u8]) -> Option<u64> {
        if Logout::read(answer).is_some_and(|logout| logout.kind() == Kind::TARGET_LOGOUT) {
            return None;
        }
        let response = Response::read(answer).filter(|response| response.kind() == Kind::RESPONSE).unwrap();
        assert_eq!(answer.len(), Response::SIZE + (response.sense_length() + response.result_length()) as usize);
        assert!(response.credits() != 0 && response.has_sense() == (response.status() == Response::CHECK_CONDITION));
        Some(response.tag())
    }
}

/// Every answer is well formed and has its request, nothing is left behind, and no LUN is overstepped.
pub fn run(input: &[u8]) -> usize {
    channels::run::<Srp>(input)
}

pub(crate) fn login(world: &World) -> LoginRequest {
    build_anonymous_login(world.server.device.guid()).with_multichannel(1)
}

/// Each form of descriptor on both disks, task management on two busy channels, and a session that is replaced.
pub fn seeds() -> Vec<Vec<u8>> {
    let (login, memory) = World::with(async |_, world| ((login(world), world.resources.memory.remote()), true));
    let pieces = [build_descriptor(memory, 4096, 512).0, build_descriptor(memory, 8192, 512).0].concat();
    let table = Indirect::new().with_table(build_descriptor(memory, 0, pieces.len())).with_length(1024);
    let mut immediate = 1024_u32.to_be_bytes().to_vec();
    immediate.resize(IMMEDIATE_OFFSET - Command::SIZE + 1024, 0);
    let mut seeds = Vec::new();
    for lun in [0, 1] {
        let start = [
            step(Op::Connect, 0, &login.0),
            step(Op::Ask, 0, &build_command_header(lun, &[]).0),
            step(Op::Store, 0, &pieces),
        ];
        let [read, write] =
            [0x28, 0x2a].map(|opcode| build_command_header(lun, &[opcode, 0, 0, 0, 0, 1, 0, 0, 2]).with_tag(7));
        let units = [
            [&read.with_in_format(Format::DIRECT).0[..], &build_descriptor(memory, 512, 1024).0].concat(),
            [&write.with_out_format(Format::DIRECT).0[..], &build_descriptor(memory, 512, 1024).0].concat(),
            [&read.with_in_format(Format::INDIRECT).with_in_count(2).0[..], &table.0, &pieces].concat(),
            [&write.with_out_format(Format::INDIRECT).0[..], &table.0].concat(),
            [&write.with_out_format(Format::IMMEDIATE).0[..], &immediate].concat(),
        ];
        seeds
            .extend(units.iter().map(|unit| [start.concat(), step(Op::Ask, 0, unit), step(Op::Ask, 0, unit)].concat()));
        for function in [Function::ABORT_TASK, Function::LOGICAL_UNIT_RESET] {
            let manage = build_task_management(lun, function, 7);
            let busy = [step(Op::Connect, 1, &login.0), step(Op::Send, 1, &units[1]), step(Op::Send, 0, &units[3])];
            let logout = step(Op::Ask, 1, &Logout::new().with_kind(Kind::INITIATOR_LOGOUT).0);
            seeds.push([start.concat(), busy.concat(), step(Op::Ask, 0, &manage.0), logout].concat());
        }
    }
    let logins = [0, 1, 2, 3].map(|channel| step(Op::Connect, channel, &login.0));
    // The first try ends the old session, and the second finds room.
    let anew = [step(Op::Connect, 3, &login.with_multichannel(0).0), step(Op::Wait, 4, &[])].concat();
    seeds.push([logins.concat(), anew.repeat(2), step(Op::Ask, 3, &build_command_header(0, &[]).0)].concat());
    seeds
}
