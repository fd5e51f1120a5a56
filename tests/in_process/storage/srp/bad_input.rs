//! A bad command fails alone, and a bad channel ends alone.

use bareib_storage::DisconnectReason;
use bareib_storage::srp::wire::{Command, Descriptor, Format, Indirect, Kind, Logout, LogoutReason};
use bareib_test_support::srp::{Buffer, READ, SrpSession, WRITE, build_cdb, build_login};
use bareib_verbs::{RKey, SendRequest, Status};

use super::{Options, RAM, SLOW, session, with_each_mode, with_session};
use crate::storage::appliance::RAM_BYTES;

fn with_header(mut unit: Vec<u8>, change: impl FnOnce(Command) -> Command) -> Vec<u8> {
    let command = change(Command::read(&unit).unwrap());
    unit[..Command::SIZE].copy_from_slice(&command.0);
    unit
}

fn with_rest(unit: &[u8], rest: &[u8]) -> Vec<u8> {
    [&unit[..Command::SIZE], rest, &unit[Command::SIZE + rest.len()..]].concat()
}

#[test]
fn a_command_that_describes_its_data_wrongly_fails_and_writes_nothing() {
    with_session(&Options::default(), async |wait, _, appliance, host| {
        host.memory.write(0, &[1; 1024]).unwrap();
        for lun in [RAM, SLOW] {
            let write = |buffer| host.build_command(lun, build_cdb(WRITE, 0, 2), true, &buffer);
            let (direct, immediate) = (write(Buffer::Direct(0, 1024)), write(Buffer::Immediate(&[1; 1024])));
            let listed = write(Buffer::Indirect(vec![(0, 512), (512, 512)], 2));
            let table = Indirect::read(&listed[Command::SIZE..]).unwrap();
            let resized = |len| with_rest(&listed, &table.with_table(table.table().with_length(len)).0);
            let cases = [
                direct[..direct.len() - 1].to_vec(),
                listed[..listed.len() - 1].to_vec(),
                immediate[..immediate.len() - 1].to_vec(),
                with_rest(&immediate, &u32::MAX.to_be_bytes()),
                with_header(direct.clone(), |command| command.with_out_format(Format(4))),
                with_header(direct.clone(), |command| command.with_in_format(Format::DIRECT)),
                with_header(direct.clone(), |command| command.with_more_cdb_words(63)),
                with_header(direct.clone(), |command| command.with_attribute(4)),
                with_header(direct.clone(), |command| {
                    command.with_out_format(Format::NONE).with_in_format(Format::DIRECT)
                }),
                with_header(immediate.clone(), |command| {
                    command.with_out_format(Format::NONE).with_in_format(Format::IMMEDIATE)
                }),
                with_header(listed.clone(), |command| command.with_out_count(255)),
                with_rest(&listed, &table.with_length(1023).0),
                with_rest(&listed, &table.with_length(1025).0),
                resized(16),
                resized(33),
                resized(u32::MAX - 15),
                write(Buffer::Indirect(vec![(0, u32::MAX as usize), (0, 1025)], 2)),
                write(Buffer::Direct(0, 1023)),
                write(Buffer::None),
                host.build_command(lun, build_cdb(WRITE, u64::MAX, 2), true, &Buffer::Direct(0, 1024)),
                host.build_command(
                    RAM,
                    build_cdb(WRITE, RAM_BYTES as u64 / 512 - 1, 2),
                    true,
                    &Buffer::Direct(0, 1024),
                ),
            ];
            for (number, unit) in cases.iter().enumerate() {
                assert_eq!(host.execute(wait, unit).await.outcome().map_err(|[key, ..]| key), Err(5), "case {number}");
            }
            assert_eq!(appliance.contents(lun, 0, 1024), [0; 1024]);
        }
        assert_eq!(appliance.contents(RAM, RAM_BYTES as u64 - 512, 512), [0; 512]);
        host.assert_works(wait).await;
        appliance.assert_idle(wait, 1).await;
    });
}

#[test]
fn a_fetched_table_that_ends_early_fails_its_command() {
    with_session(&Options::default(), async |wait, _, appliance, host| {
        for (lun, opening) in [(RAM, READ), (RAM, WRITE), (SLOW, READ), (SLOW, WRITE)] {
            let unit = host.build_command(
                lun,
                build_cdb(opening, 0, 3),
                opening == WRITE,
                &Buffer::Indirect(vec![(0, 512); 2], 1),
            );
            let unit = with_rest(&unit, &Indirect::read(&unit[Command::SIZE..]).unwrap().with_length(1536).0);
            assert!(host.execute(wait, &unit).await.outcome().is_err());
        }
        appliance.assert_idle(wait, 1).await;
    });
}

#[test]
fn what_is_no_request_gets_a_logout() {
    with_session(&Options::default(), async |wait, pair, appliance, bystander| {
        let unit = |kind: Kind, len: usize| [vec![kind.0], vec![0; 300]].concat()[..len].to_vec();
        for (unit, reason) in [
            (unit(Kind::COMMAND, 0), LogoutReason::INVALID_LENGTH),
            (unit(Kind::COMMAND, 47), LogoutReason::INVALID_LENGTH),
            (unit(Kind::COMMAND, 261), LogoutReason::INVALID_LENGTH),
            (unit(Kind::TASK_MANAGEMENT, 47), LogoutReason::INVALID_LENGTH),
            (unit(Kind::LOGIN_REQUEST, 64), LogoutReason::INVALID_KIND),
            (unit(Kind::RESPONSE, 64), LogoutReason::INVALID_KIND),
        ] {
            let request = build_login(pair.a, pair.b).with_max_iu_len(260).with_multichannel(1);
            let host = SrpSession::log_in(wait, pair.a, pair.b, request).await.unwrap();
            host.send(&unit);
            let logout = Logout::read(&host.receive(wait).await.0).unwrap();
            assert_eq!((logout.kind(), logout.reason()), (Kind::TARGET_LOGOUT, reason));
            host.id.wait_for_disconnect(wait, *host.qp).await.unwrap();
            appliance.assert_idle(wait, 1).await;
        }
        bystander.assert_works(wait).await;
    });
}

#[test]
fn a_channel_that_breaks_the_transport_ends_alone_and_leaves_nothing() {
    with_each_mode(async |wait, pair, appliance| {
        let bystander = session(wait, pair).await;
        let bad_key = |host: &SrpSession, lun, opening| {
            let unit = host.build_command(lun, build_cdb(opening, 0, 2), opening == WRITE, &Buffer::Direct(0, 1024));
            let unit =
                with_rest(&unit, &Descriptor::read(&unit[Command::SIZE..]).unwrap().with_key(RKey(0x1234_5678)).0);
            (0..8).for_each(|_| _ = host.send(&unit));
        };
        let faults: [&dyn Fn(&SrpSession); 7] = [
            &|host| bad_key(host, RAM, READ),
            &|host| bad_key(host, RAM, WRITE),
            &|host| bad_key(host, SLOW, READ),
            &|host| bad_key(host, SLOW, WRITE),
            &|host| _ = host.send(&[2; 8321]),
            &|host| {
                host.qp.post_send([SendRequest::write(&host.memory.span(..8).unwrap(), host.memory.remote())]).unwrap()
            },
            &|host| {
                pair.sim.fabric(|fabric| fabric.fail_qp(pair.b.function.card(), host.id.terms().unwrap().remote_qpn))
            },
        ];
        for fault in faults {
            let host = session(wait, pair).await;
            crate::fixture::masked(|| fault(&host));
            appliance.assert_idle(wait, 1).await;
            bystander.assert_works(wait).await;
        }
        let endings = appliance.channel_endings();
        let is_remote_access = |ending: &DisconnectReason| matches!(ending, DisconnectReason::Transfer(failure) if failure.status == Status::RemoteAccess);
        assert!(endings.len() == faults.len() && endings[..4].iter().all(is_remote_access), "{endings:?}");
    });
}

#[test]
fn more_commands_than_credits_end_the_channel() {
    with_session(&Options::default(), async |wait, pair, appliance, bystander| {
        let host = session(wait, pair).await;
        appliance.slow.set_paused(true);
        for _ in 0..=host.login_response.credits() {
            host.send(&host.build_command(SLOW, build_cdb(READ, 0, 1), false, &Buffer::Direct(0, 512)));
        }
        host.id.wait_for_disconnect(wait, *host.qp).await.unwrap();
        appliance.slow.set_paused(false);
        appliance.assert_idle(wait, 1).await;
        assert_eq!(
            appliance.channel_endings(),
            [DisconnectReason::Protocol("the initiator sent more commands than it may")]
        );
        bystander.assert_works(wait).await;
    });
}

#[test]
fn damaged_commands_never_stop_the_target() {
    with_session(&Options::default(), async |wait, pair, appliance, mut host| {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1500 {
            let buffer =
                [Buffer::Direct(0, 1024), Buffer::Immediate(&[1; 1024]), Buffer::Indirect(vec![(0, 256); 4], 2)];
            let opening = [READ, WRITE, [random.u8(..), 0]][random.usize(..3)];
            let mut unit =
                host.build_command(random.u8(..2), build_cdb(opening, 0, 2), random.bool(), &buffer[random.usize(..3)]);
            for _ in 0..random.u8(..3) {
                let place = random.usize(1..unit.len().min(100));
                unit[place] ^= 1 << random.u8(..8);
            }
            host.send(&unit);
            let ended = host.id.wait_for_disconnect(wait, *host.qp);
            if !matches!(
                embassy_futures::select::select(host.try_receive(wait), ended).await,
                embassy_futures::select::Either::First(Ok(_))
            ) {
                drop(host);
                appliance.assert_idle(wait, 0).await;
                host = SrpSession::start(wait, pair.a, pair.b).await;
            }
        }
        appliance.assert_idle(wait, 1).await;
    });
}
