//! What real cards are known to do, and the hooks for tests.

use bareib_emu::{CommandFault, Objects, Rule};
use bareib_mlx4_layout::registers::*;
use bareib_mlx4_layout::*;
use bareib_verbs::{DmaAddr, Qpn, RKey};

use crate::bench::*;

const OK: Option<CommandStatus> = Some(CommandStatus::OK);

#[test]
fn h1_h3_a_reset_frees_the_lock_and_clears_configuration_space_but_keeps_the_owner() {
    for &kind in MLX4 {
        let mut bench = Bench::running(kind);
        let taken = |bench: &mut Bench| [OWNER, RESET_LOCK].map(|semaphore| bench.read(semaphore) != [0; 4]);
        assert_eq!([taken(&mut bench), taken(&mut bench)], [[false; 2], [true; 2]]);
        bench.write(CONTROL_BAR, RESET, &RESET_REQUEST);
        assert_eq!(bench.fabric.read_config(bench.card, 0x04, 2), 0);
        assert_eq!(bench.read(COMMAND_CONTROL), [0xff; 4], "h4: with decoding off, all reads as ones");
        bench.enable();
        assert_eq!(taken(&mut bench), [true, false]);
        bench.write(CONTROL_BAR, OWNER, &[0; 4]);
        assert_eq!((bench.read(OWNER), bench.rules()), ([0; 4], vec![]));
    }
}

#[test]
fn h2_reading_the_reset_lock_hangs_run_fw() {
    for &kind in MLX4 {
        let mut bench = Bench::of(kind);
        bench.read(RESET_LOCK);
        bench.ok(Opcode::MAP_FA, 1, block(0, FIRMWARE_AREA, 11));
        assert_eq!((bench.plain(Opcode::RUN_FW, 0, 0, 0), bench.rules()), (None, vec![Rule::CommandOrder]));
    }
}

#[test]
fn h5_h6_the_status_word_starts_as_junk_and_is_stale_at_first() {
    for &kind in MLX4 {
        let mut bench = Bench::of(kind);
        bench.start(CommandControl::new().with_opcode(Opcode::QUERY_FW), 0, 0);
        assert_eq!(bench.read(COMMAND_CONTROL), [0x26, 0x45, 0x14, 0x63]);
        assert_eq!(bench.read(COMMAND_CONTROL), [0x00, 0x20, 0x00, 0x04]);
        assert_eq!(bench.peek::<FirmwareInfo>(OUTBOX).pages(), 1542);
        assert_ne!(bench.read(COMMAND + 0x10), (OUTBOX as u32).to_be_bytes(), "an unused output word is junk");
    }
}

#[test]
fn h13_an_eq_interrupts_once_until_it_is_armed_and_a_masked_vector_waits() {
    for &kind in MLX4 {
        let mut bench = Bench::open(kind);
        let nop = CommandControl::new().with_opcode(Opcode::NOP).with_event(true);
        (0..2).for_each(|_| bench.start(nop, 0, 0));
        assert_eq!((bench.interrupts(), bench.events()), (1, vec![EventType::COMMAND; 2]));

        bench.write(CONTROL_BAR, MSIX_CONTROL_WORD, &[1, 0, 0, 0]);
        bench.write(DOORBELL_BAR, eq_doorbell(EQ), &EqDoorbell::new().with_arm(true).with_consumer_index(1).0);
        assert_eq!((bench.interrupts(), bench.read(0x7_d000)), (1, [1, 0, 0, 0]));
        bench.write(CONTROL_BAR, MSIX_CONTROL_WORD, &[0; 4]);
        assert_eq!((bench.interrupts(), bench.rules()), (2, vec![]));
    }
}

#[test]
fn a_cq_reports_once_for_each_sequence_number_and_at_once_what_is_unread() {
    for &kind in MLX4 {
        let mut bench = Bench::connected(kind);
        bench.arm(1, ArmCommand::SOLICITED, 0);
        bench.post(signalled(SendOpcode::NOP), &[]);
        assert_eq!(bench.events().len(), 0);
        (0..2).for_each(|_| bench.arm(1, ArmCommand::NEXT, 0));
        bench.arm(2, ArmCommand::NEXT, 1);
        assert_eq!(bench.events().len(), 1);
        bench.post(signalled(SendOpcode::NOP), &[]);
        assert_eq!((bench.events(), bench.rules()), (vec![EventType::COMPLETION; 2], vec![]));
    }
}

#[test]
fn f12_an_overrun_fails_the_cq_and_then_its_qp() {
    for &kind in MLX4 {
        let mut bench = Bench::connected(kind);
        (0..5).for_each(|_| bench.post(signalled(SendOpcode::NOP), &[]));
        assert_eq!((bench.completions().len(), bench.events()), (4, vec![EventType::CQ_ERROR, EventType::QP_FATAL]));
    }
}

#[test]
fn h15_a_wqe_of_the_wrong_size_gives_no_completion_and_no_event() {
    for &kind in MLX4 {
        let mut bench = Bench::connected(kind);
        bench.post(signalled(SendOpcode::READ).with_units(1), &[&RemoteSegment::new().0]);
        bench.post(signalled(SendOpcode::NOP), &[]);
        assert_eq!((bench.completions(), bench.events(), bench.rules()), (vec![], vec![], vec![Rule::Wqe]));
    }
}

#[test]
fn h18_a_receive_posted_in_the_error_state_is_flushed_without_a_doorbell_or_a_length() {
    for &kind in MLX4 {
        let mut bench = Bench::connected(kind);
        bench.fabric.fail_qp(bench.card, Qpn(QP));
        bench.poke(RECEIVE_RECORD, &ReceiveRecord::new().with_posted(1).0);
        bench.fabric.advance(bench.fabric.next_deadline().unwrap());
        assert_eq!(
            bench.completions().iter().map(|entry| (entry.syndrome(), entry.length())).collect::<Vec<_>>(),
            [(Syndrome::FLUSHED, u32::MAX)]
        );
    }
}

#[test]
fn a_fast_registration_lends_scattered_pages_until_it_is_invalidated() {
    for &kind in MLX4 {
        let mut bench = Bench::connected(kind);
        let free = region().with_physical(false).with_state(MptState::FREE).with_mtt_offset(0x1000).with_mtt_count(2);
        bench.ok(
            Opcode::SW2HW_MPT,
            MPT,
            free.with_fast_registration(true).with_remote_access(true).with_local_invalidation(true),
        );
        bench.poke(DATA, &[0x9000, 0x7000].map(|page| Mtt::page(DmaAddr(page)).0).concat());
        bench.poke(0x9ffe, &[1, 2]);
        bench.poke(0x7000, &[3, 4]);

        let key = RKey(key_from_mpt(MPT) | 0x5a);
        let place = RegisterSegment::new().with_key(key).with_page_list(DmaAddr(DATA)).with_page_shift(12);
        let remote = RemoteSegment::new().with_key(key).with_address(0x1ffe);
        let local = bench.anywhere(0xa000, 4);
        bench.post(
            signalled(SendOpcode::FAST_REGISTER),
            &[&place.with_start(0x1ffe).with_length(4).with_remote_read(true).0],
        );
        bench.post(signalled(SendOpcode::READ), &[&remote.0, &local.0]);
        bench.post(signalled(SendOpcode::LOCAL_INVALIDATE), &[&InvalidateSegment::new().with_key(key).0]);
        bench.post(signalled(SendOpcode::READ), &[&remote.0, &local.0]);

        assert_eq!(bench.peek::<InlineSegment>(0xa000).0, [1, 2, 3, 4]);
        let failed = bench.completions().iter().map(|entry| entry.opcode() == CqeOpcode::ERROR).collect::<Vec<_>>();
        assert_eq!((failed, bench.events()), (vec![false, false, false, true], vec![EventType::QP_ACCESS_ERROR]));
    }
}

#[test]
fn an_srq_whose_link_leads_outside_it_fails_with_its_qp() {
    for &kind in MLX4 {
        let mut bench = Bench::open(kind);
        let srq = SrqContext::new().with_srq(SRQ).with_pd(PD).with_log_entries(2).with_log_stride(1);
        bench.ok(Opcode::SW2HW_SRQ, SRQ, srq.with_mtt_offset(mtt_of(SRQ_BUFFER)).with_record(DmaAddr(RECEIVE_RECORD)));
        bench.connect(qp_context().with_uses_srq(true).with_srq(SRQ));
        bench.poke(SRQ_BUFFER, &SrqLink::new().with_next(4).0);
        bench.poke(RECEIVE_RECORD, &ReceiveRecord::new().with_posted(2).0);
        bench.plain(Opcode::ARM_SRQ, 0, SRQ, 2);
        (0..2).for_each(|_| bench.post(signalled(SendOpcode::SEND), &[]));
        assert_eq!(
            bench.events(),
            [EventType::SRQ_LIMIT, EventType::SRQ_ERROR, EventType::QP_FATAL, EventType::LAST_WQE_REACHED]
        );
    }
}

#[test]
fn h22_the_high_bits_of_a_qp_number_do_not_choose_the_qp() {
    for &kind in MLX4 {
        let mut bench = Bench::open(kind);
        bench.connect(qp_context().with_remote_qpn(Qpn(0xab_0000 | QP)));
        bench.poke(RECEIVE_QUEUE, &DataSegment::new().with_key(END_OF_LIST).0);
        bench.poke(RECEIVE_RECORD, &ReceiveRecord::new().with_posted(1).0);
        bench.post(signalled(SendOpcode::SEND), &[]);
        assert_eq!(
            bench.completions().iter().map(|entry| (entry.is_send(), entry.opcode().0)).collect::<Vec<_>>(),
            [(false, 1), (true, 0x0a)]
        );
    }
}

#[test]
fn a_planted_fault_strikes_one_command_once() {
    for &kind in MLX4 {
        let mut bench = Bench::open(kind);
        bench.fabric.fail_command(bench.card, Opcode::SW2HW_MPT, CommandFault::Fail(CommandStatus::EXCEEDS_LIMIT));
        bench.fabric.fail_command(bench.card, Opcode::NOP, CommandFault::Hang);
        assert_eq!(
            [(); 2].map(|()| bench.give(Opcode::SW2HW_MPT, MPT, region())),
            [Some(CommandStatus::EXCEEDS_LIMIT), OK]
        );
        let mut held = Objects::default();
        (held.eqs, held.cqs, held.regions) = (1, 1, 1);
        assert_eq!(bench.fabric.objects(bench.card), held);
        assert_eq!((bench.plain(Opcode::NOP, 0, 0, 0), bench.rules()), (None, vec![]));
    }
}

#[test]
fn h24_a_fatal_error_shows_only_in_the_error_buffer() {
    for &kind in MLX4 {
        let mut bench = Bench::connected(kind);
        assert_eq!(bench.read(0x1_f020), [0; 4]);
        bench.fabric.fail_card(bench.card);
        bench.post(signalled(SendOpcode::NOP), &[]);
        assert_ne!(bench.read(0x1_f020), [0; 4]);
        assert_eq!((bench.completions(), bench.events(), bench.plain(Opcode::NOP, 0, 0, 0)), (vec![], vec![], None));
    }
}

#[test]
fn an_event_of_any_type_can_be_raised() {
    for &kind in MLX4 {
        let mut bench = Bench::open(kind);
        bench.fabric.raise_event(bench.card, Eqe::new().with_event_type(EventType(0x77)));
        assert_eq!((bench.events(), bench.interrupts()), (vec![EventType(0x77)], 1));
    }
}

#[test]
fn h9_translation_entries_can_be_written_by_command_and_queries_show_progress() {
    for &kind in MLX4 {
        let mut bench = Bench::open(kind);
        bench.poke(INBOX + WriteMtt::SIZE as u64, &Mtt::page(DmaAddr(DATA)).0);
        bench.ok(Opcode::WRITE_MTT, 1, WriteMtt::new().with_first(0x200));
        bench.ok(Opcode::SW2HW_CQ, CQ + 1, cq_context().with_mtt_offset(0x1000));
        bench.connect(qp_context().with_send_cq(CQ + 1));
        bench.post(signalled(SendOpcode::NOP), &[]);
        assert_eq!(bench.peek::<Cqe>(DATA).qpn(), Qpn(QP));

        bench.plain(Opcode::QUERY_CQ, 0, CQ + 1, 0);
        assert_eq!(bench.peek::<CqContext>(OUTBOX).producer_index(), 1);
        bench.plain(Opcode::QUERY_EQ, 0, EQ, 0);
        assert_eq!(bench.peek::<EqContext>(OUTBOX), eq_context());
        bench.ok(Opcode::SW2HW_MPT, MPT, region());
        bench.plain(Opcode::QUERY_MPT, 0, MPT, 0);
        assert_eq!((bench.peek::<Mpt>(OUTBOX), bench.rules()), (region().with_state(MptState::VALID), vec![]));
    }
}

#[test]
fn h11_a_query_does_not_give_the_whole_context_back() {
    for &kind in MLX4 {
        let context = Bench::connected(kind).query::<QpMailbox>(Opcode::QUERY_QP, QP).context();
        assert_eq!((context.state(), context.pd(), context.mtt_offset()), (QpState::RTS, PD, 0));
    }
}

#[test]
fn h12_a_new_queue_is_filled_and_a_wide_entry_lies_in_its_second_half() {
    for &kind in MLX4 {
        let mut bench = Bench::running(kind);
        let wide = bench.query::<DeviceCapabilities>(Opcode::QUERY_DEV_CAP, 0).wide_eqes();
        bench.ok(Opcode::INIT_HCA, 0, tables().with_wide_eqes(wide));
        bench.ok(Opcode::SW2HW_EQ, EQ, eq_context());
        let (event, fill) = (Eqe::new().with_event_type(EventType(0x77)), Eqe([0xcc; 32]));
        bench.fabric.raise_event(bench.card, event);
        let halves = [0, 32].map(|offset| bench.peek::<Eqe>(EQ_BUFFER + offset));
        assert_eq!(halves, if wide { [fill, event] } else { [event, fill] });
    }
}

#[test]
fn h16_the_low_bits_of_a_records_address_are_dropped() {
    for &kind in MLX4 {
        let mut bench = Bench::open(kind);
        bench.connect(qp_context().with_record(DmaAddr(RECEIVE_RECORD + 2)));
        bench.poke(RECEIVE_RECORD, &ReceiveRecord::new().with_posted(1).0);
        bench.fabric.fail_qp(bench.card, Qpn(QP));
        assert_eq!((bench.completions().len(), bench.rules()), (1, vec![Rule::Alignment]));
    }
}
