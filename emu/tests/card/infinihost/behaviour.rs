//! What real cards are known to do, and the hooks for tests.

use bareib_emu::CardKind::{ArbelCompat, Tavor};
use bareib_emu::{CommandFault, Rule};
use bareib_verbs::DmaAddr;

use super::*;

/// The WQE, opcode and covered doorbells of each failed completion.
fn failures(b: &Bench) -> Vec<(u64, CqeOpcode, u16)> {
    completions(b)
        .iter()
        .map(|entry| (u64::from(entry.wqe()) / STRIDE * STRIDE, entry.opcode(), entry.doorbells()))
        .collect()
}

#[test]
fn a_message_of_several_packets_arrives_and_interrupts_on_every_card() {
    for &kind in MTHCA {
        let mut b = connected(kind);
        receive(&mut b, 1);
        arm(&mut b, 1);
        let body = data(&b, 600);
        post(&mut b, 0, SendOpcode::SEND_IMMEDIATE, flags(true).with_immediate(7), &body.0);
        let [received, sent] = completions(&b)[..] else { panic!("{kind}: {:?}", b.fabric.violations()) };
        assert_eq!(
            (received.operation(), received.length(), received.immediate()),
            (CqeOpcode::SEND_LAST_IMMEDIATE, 600, 7)
        );
        assert_eq!((sent.is_send(), sent.opcode().0), (true, SendOpcode::SEND_IMMEDIATE.0));
        assert_eq!((b.events(), b.interrupts(), b.rules()), (vec![EventType::COMPLETION], 1, vec![]));
    }
}

#[test]
fn h3_h4_a_reset_clears_configuration_space_and_lets_the_firmware_start_again() {
    for &kind in MTHCA {
        let mut b = running(kind);
        b.write(CONTROL_BAR, RESET, &RESET_REQUEST);
        assert_eq!((b.fabric.read_config(b.card, 0x04, 2), b.read(COMMAND_CONTROL)), (0, [0xff; 4]));
        b.fabric.advance(b.fabric.now() + RESET_TIME);
        b.enable();
        let start = if is_tavor(&b) {
            b.plain(Opcode::SYS_EN, 0, 0, 0)
        } else {
            b.give(Opcode::MAP_FA, 1, block(0, FIRMWARE_AREA, 11))
        };
        assert_eq!((start, b.rules()), (Some(CommandStatus::OK), vec![]));
    }
}

#[test]
fn h6_a_command_is_still_busy_at_the_first_look() {
    for &kind in MTHCA {
        let mut b = running(kind);
        b.start(CommandControl::new().with_opcode(Opcode::NOP), 0, 0);
        let [first, second] = [(); 2].map(|()| CommandControl(b.read(COMMAND_CONTROL)));
        assert_eq!((first.go(), second.go(), second.status()), (true, false, CommandStatus::OK));
    }
}

#[test]
fn h9_an_mtt_entry_that_a_command_writes_shows_in_visible_memory() {
    assert!(running(Tavor).query::<MemoryInfo>(Opcode::QUERY_DDR, 0).hidden());
    let mut b = open(ArbelCompat);
    let (info, entry) = (b.query::<MemoryInfo>(Opcode::QUERY_DDR, 0), Mtt::page(DmaAddr(DATA)));
    assert_eq!((info.hidden(), info.start()), (false, CARD_MEMORY));
    b.poke(crate::bench::INBOX + WriteMtt::SIZE as u64, &entry.0);
    b.ok(Opcode::WRITE_MTT, 1, WriteMtt::new().with_first(CARD_MEMORY + MTTS + 1024));
    assert_eq!(b.fabric.read_bar(b.card, MEMORY_BAR, MTTS + 1024, 8).to_le_bytes(), entry.0);
}

#[test]
fn h13_the_event_cause_names_the_eq_that_interrupted_once() {
    for &kind in TAVOR_MODE {
        let (mut b, (word, bit)) = (open(kind), set_bit(EQ as u8));
        (0..2).for_each(|_| b.fabric.raise_event(b.card, Eqe::new()));
        assert_eq!((b.interrupts(), b.read(EVENT_CAUSE + word), b.read(EVENT_CAUSE)), (1, bit, [0; 4]));
        b.write(CONTROL_BAR, CLEAR_EVENT_CAUSE + word, &bit);
        assert_eq!(b.read(EVENT_CAUSE + word), [0; 4]);
        command_eq(&mut b, EqCommand::ARM, 0);
        assert_eq!((b.interrupts(), b.read(EVENT_CAUSE + word), b.rules()), (2, bit, vec![]));
    }
}

#[test]
fn a_cq_in_tavor_mode_ignores_arming_until_it_is_disarmed() {
    for &kind in TAVOR_MODE {
        let mut b = connected(kind);
        nop(&mut b, 0);
        (0..2).for_each(|_| arm(&mut b, 0));
        assert_eq!(b.events().len(), 1);
        command_eq(&mut b, EqCommand::DISARM_CQ, CQ);
        arm(&mut b, 0);
        assert_eq!((b.events().len(), b.rules()), (2, vec![]));
    }
}

#[test]
fn one_failure_covers_the_whole_queue_in_tavor_mode_only() {
    let (send, recv) = (CqeOpcode::SEND_ERROR, CqeOpcode::RECEIVE_ERROR);
    let each = [(SEND_QUEUE, send), (SEND_QUEUE + STRIDE, send), (RECEIVE_QUEUE, recv), (RECEIVE_QUEUE + STRIDE, recv)];
    let covering = vec![(SEND_QUEUE, send, 1), (RECEIVE_QUEUE, recv, 1)];
    for &kind in MTHCA {
        let expected = if TAVOR_MODE.contains(&kind) {
            covering.clone()
        } else {
            each.map(|(wqe, opcode)| (wqe, opcode, 0)).to_vec()
        };
        // Nobody answers, so the sends stay outstanding.
        let mut b = connect(open(kind), |qp| qp.with_remote_qpn(Qpn(QP + 1)));
        receive(&mut b, 2);
        (0..2).for_each(|index| post(&mut b, index, SendOpcode::SEND, flags(false), &[]));
        b.plain(Opcode::TO_ERROR_QP, 0, QP, 0);
        assert_eq!((failures(&b), b.rules()), (expected, vec![]));
        nop(&mut b, 2);
        assert_eq!(failures(&b).last(), Some(&(SEND_QUEUE + 2 * STRIDE, send, 0)));
    }
}

#[test]
fn h15_a_wrong_size_gives_silence() {
    for &kind in MTHCA {
        let mut b = connected(kind);
        post(&mut b, 0, SendOpcode::WRITE, flags(true), &[]);
        nop(&mut b, 1);
        assert_eq!((completions(&b), b.events(), b.rules()), (vec![], vec![], vec![Rule::Wqe]));
    }
}

#[test]
fn an_operation_that_the_context_does_not_enable_fails() {
    for &kind in MTHCA {
        let mut b = connected(kind);
        post(&mut b, 0, SendOpcode::READ, flags(true), &RemoteSegment::new().0);
        assert_eq!((completions(&b)[0].syndrome(), b.rules()), (Syndrome::LOCAL_QP_OPERATION, vec![]));
    }
}

#[test]
fn h24_the_hooks_work_on_every_card() {
    for &kind in MTHCA {
        let mut b = connected(kind);
        let buffer = b.query::<FirmwareInfo>(Opcode::QUERY_FW, 0).error_buffer_offset() as usize % (1 << 20);
        b.fabric.fail_command(b.card, Opcode::NOP, CommandFault::Fail(CommandStatus::RESOURCE_BUSY));
        assert_eq!(b.plain(Opcode::NOP, 0, 0, 0), Some(CommandStatus::RESOURCE_BUSY));
        b.fabric.fail_qp(b.card, Qpn(QP));
        assert_eq!((b.events(), b.fabric.objects(b.card).qps, b.read(buffer)), (vec![EventType::QP_FATAL], 1, [0; 4]));
        b.fabric.fail_card(b.card);
        assert_ne!(b.read(buffer), [0; 4]);
        assert_eq!((b.plain(Opcode::NOP, 0, 0, 0), b.rules()), (None, vec![]));
    }
}

#[test]
fn h13_a_mem_free_eq_interrupts_once_until_it_is_armed() {
    for &kind in MEM_FREE {
        let (mut b, (word, bit)) = (open(kind), set_bit(EQ as u8));
        (0..2).for_each(|_| b.fabric.raise_event(b.card, Eqe::new()));
        assert_eq!(b.interrupts(), 1);
        b.write(CONTROL_BAR, 0x6_1748 + word, &bit);
        assert_eq!((b.interrupts(), b.rules()), (2, vec![]));
    }
}

#[test]
fn h11_h18_a_query_leaves_a_field_out_and_a_failure_has_no_length() {
    for &kind in MTHCA {
        let mut b = connected(kind);
        let context = b.query::<QpMailbox>(Opcode::QUERY_QP, QP).context();
        assert_eq!((context.pd(), context.responder_address()), (PD, 0));
        b.plain(Opcode::TO_ERROR_QP, 0, QP, 0);
        nop(&mut b, 0);
        assert_eq!(completions(&b)[0].length(), u32::MAX);
    }
}

#[test]
fn h22_the_high_bits_of_a_qp_number_do_not_choose_the_qp() {
    for &kind in MTHCA {
        let mut b = connect(open(kind), |qp| qp.with_remote_qpn(Qpn(0xab_0000 | QP)));
        receive(&mut b, 1);
        post(&mut b, 0, SendOpcode::SEND, flags(false), &[]);
        assert_eq!(completions(&b)[0].operation(), CqeOpcode::SEND_ONLY);
    }
}
