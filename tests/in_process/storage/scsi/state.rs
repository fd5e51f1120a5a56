//! Unit attentions, reservations, stopped units and read-only maps.

use bareib_storage::srp::wire::{Function, FunctionResult};

use super::*;
use crate::fixture::Pair;
use crate::storage::appliance::RAM;
use crate::storage::srp::stranger;

const CONFLICT: &str = "status 18";
const SENSE: &str = "03 00 0000 12 00";
const READ: &str = "28 00 00000000 00 0001 00";
const RESERVE: &str = "16";
const RELEASE: &str = "17";
const STOP: &str = "1b 00 0000 00 00";
const START: &str = "1b 00 0000 01 00";

const WRITES: [&str; 8] = [
    "0a 000000 01 00 < 01*512",
    "2a 00 00000000 00 0001 00 < 01*512",
    "aa 00 00000000 00000001 00 00 < 01*512",
    "8a 00 0000000000000000 00000001 00 00 < 01*512",
    "41 00 00000000 00 0001 00 < 01*512",
    "93 09 0000000000000000 00000001 00 00",
    "89 00 0000000000000000 000000 01 00 00 < 00*1024",
    "42 00 00000000 00 0018 00 < 0016 0010 00*12 00000001 00*4",
];
const READS: [&str; 5] = [READY, READ, "88 00 00*8 00000001", "2f 00 00000000 00 0001 00", "35"];
/// Those that pass a reservation.
const QUESTIONS: [&str; 6] = ["12", "a0", SENSE, "25", "9e 10", "a3 0a"];

async fn all_end(lun: Lun<'_>, commands: &[&str], expected: &str) {
    lun.ends(&commands.iter().map(|command| (*command, expected)).collect::<Vec<_>>()).await;
}

/// Runs `test` on one LUN from two sessions, of which the second is new.
fn with_two(test: impl AsyncFn(Lun<'_>, Lun<'_>, &Pair<'_>, Appliance)) {
    with_session(&Options::default(), async |wait, pair, appliance, host| {
        let (one, other) = (Lun { wait, host: &host, number: SLOW }, stranger(wait, pair).await);
        test(one, Lun { host: &other, ..one }, pair, appliance).await
    });
}

async fn reset(lun: Lun<'_>) {
    lun.host.send_task_management(lun.number, Function::LOGICAL_UNIT_RESET, 0);
    assert_eq!(lun.host.receive(lun.wait).await.result(), Some(FunctionResult::COMPLETE));
}

#[test]
fn attentions_come_once_and_in_order_and_hold_a_write_back() {
    with_two(async |one, other, _, appliance| {
        reset(one).await;
        all_end(other, &["12", "a0"], GOOD).await;
        appliance.target.edit(|catalog| {
            let (grant, _) = catalog.find(appliance.rule, RAM).unwrap();
            catalog.unmap(appliance.rule, RAM).and_then(|()| catalog.map(appliance.rule, 7, grant)).unwrap();
        });
        other.ends(&[(WRITES[1], "06/29/00"), ("ff", "06/29/03"), (WRITES[3], "06/3f/0e"), (READY, GOOD)]).await;
        other.at(7).ends(&[(READ, "06/29/00"), (READ, GOOD)]).await;
        assert!(appliance.slow.medium().log.is_empty());
        one.ends(&[("03 01 0000 12 00", "05/24/00 cdb 1.0")]).await;
        one.gives(&[
            (SENSE, "70 00 06 00*4 0a 00*4 29 03 00*4"),
            (SENSE, "70 00 06 00*4 0a 00*4 3f 0e 00*4"),
            (SENSE, "70 00 00 00*4 0a 00*10"),
        ])
        .await;
    });
}

#[test]
fn a_reservation_keeps_others_to_questions_until_it_is_released() {
    with_two(async |one, other, _, appliance| {
        all_end(one, &[RESERVE, "56", READ, WRITES[1]], GOOD).await;
        other
            .ends(&[(READ, "06/29/00"), (RELEASE, GOOD), ("57", GOOD), (START, GOOD), ("ff", "05/20/00 cdb 0.7")])
            .await;
        all_end(other, &[&WRITES[..], &READS, &[RESERVE, STOP, "1a 00 3f", "a3 0c"]].concat(), CONFLICT).await;
        all_end(other, &QUESTIONS, GOOD).await;
        other.at(RAM).ends(&[(READ, "06/29/00"), (READ, GOOD)]).await;
        appliance.target.edit(|catalog| catalog.unmap(appliance.rule, RAM)).unwrap();
        other.ends(&[(READ, CONFLICT)]).await;
        one.ends(&[("57", "06/3f/0e"), ("57", GOOD)]).await;
        other.ends(&[(READ, "06/3f/0e"), (READ, GOOD), (RESERVE, GOOD)]).await;
        one.ends(&[(READ, CONFLICT)]).await;
    });
}

#[test]
fn a_reservation_ends_with_a_reset_its_session_or_its_unit() {
    with_two(async |one, other, pair, appliance| {
        other.ends(&[(RESERVE, "06/29/00"), (RESERVE, GOOD)]).await;
        reset(one).await;
        one.ends(&[(READ, "06/29/03"), (READ, GOOD)]).await;

        other.ends(&[(RESERVE, "06/29/03"), (RESERVE, GOOD)]).await;
        let again = stranger(one.wait, pair).await;
        one.ends(&[(READ, GOOD)]).await;

        Lun { host: &again, ..one }.ends(&[(RESERVE, "06/29/00"), (RESERVE, GOOD)]).await;
        replace(one, appliance, false, |unit| unit).await;
    });
}

#[test]
fn a_reservation_ends_when_its_holder_loses_the_unit_from_its_map() {
    with_two(async |one, _, pair, appliance| {
        let rule = appliance.single_out(pair.a, SLOW, false);
        let holder = stranger(one.wait, pair).await;
        Lun { host: &holder, ..one }.ends(&[(RESERVE, "06/29/00"), (RESERVE, GOOD)]).await;
        one.ends(&[(READ, CONFLICT)]).await;
        appliance.target.edit(|catalog| catalog.unmap(rule, SLOW)).unwrap();
        one.ends(&[(READ, GOOD)]).await;
    });
}

#[test]
fn a_stop_flushes_and_closes_the_medium_to_everyone() {
    with_two(async |one, other, _, appliance| {
        one.ends(&[("1b 00 0000 31 00", "05/24/00 cdb 4.7"), (WRITES[1], GOOD), (STOP, GOOD)]).await;
        appliance.slow.medium().cut_power();
        other.ends(&[(READY, "06/29/00")]).await;
        all_end(other, &[&WRITES[..], &READS].concat(), "02/04/02").await;
        all_end(other, &QUESTIONS, GOOD).await;
        other.gives(&[(SENSE, "70 00 02 00*4 0a 00*4 04 02 00*4"), (START, ""), (READ, "01*512")]).await;

        let flushes = appliance.target.counters().flushes;
        one.ends(&[("1b 01 0000 04 00", GOOD), (READ, "02/04/02")]).await;
        assert_eq!(appliance.target.counters().flushes, flushes);
        reset(one).await;
        one.ends(&[(READ, "06/29/03"), (READ, GOOD)]).await;
    });
}

#[test]
fn a_read_only_map_changes_nothing_and_locks_nobody_out() {
    with_lun(async |lun, appliance| {
        replace(lun, appliance, true, |unit| unit).await;
        all_end(lun, &[&WRITES[..], &[RESERVE, STOP]].concat(), "07/27/00").await;
        assert!(appliance.slow.medium().log.is_empty());
        all_end(lun, &[&READS[..], &QUESTIONS, &[START]].concat(), GOOD).await;
        lun.gives(&[("1a 08 08 00 04 00", "17 00 90 00")]).await;
    });
}
