//! Each test makes one mistake on a card that has seen none, and names the rule that must catch it.

use bareib_emu::CardKind::{Arbel, ArbelCompat, Sinai, Tavor};

use super::*;
use crate::bench::INBOX;

fn in_init(kind: CardKind) -> Bench {
    let mut b = open(kind);
    create(&mut b, |qp| qp);
    b
}

fn create(b: &mut Bench, change: impl Fn(QpContext) -> QpContext) -> Option<CommandStatus> {
    transition(b, Opcode::RESET_TO_INIT_QP, change)
}

fn responders_at(b: &mut Bench, address: u32) -> Option<CommandStatus> {
    transition(b, Opcode::INIT_TO_RTR_QP, |context| context.with_responder_address(address))
}

fn paged(b: &mut Bench, mtt: u64) -> Option<CommandStatus> {
    b.give(Opcode::SW2HW_MPT, MPT + 1, region(MPT + 1).with_physical(false).with_mtt_offset(base(b) + MTTS + mtt))
}

fn port() -> InitPort {
    InitPort::new().with_mtu(Mtu::BYTES_2048).with_widths(3).with_lanes(1).with_gids(32).with_pkeys(64)
}

fn datagrams(kind: CardKind) -> Bench {
    connect(open(kind), |context| context.with_service(Service::UD))
}

fn long_datagrams(kind: CardKind) -> Bench {
    connect(open(kind), |context| context.with_service(Service::UD).with_mtu(Mtu::BYTES_2048))
}

fn send_to(b: &mut Bench, change: impl FnOnce(DatagramSegment) -> DatagramSegment) {
    let mut gid = bareib_verbs::Gid::default();
    gid.0[15] = LOCAL_GID_MARK;
    let to = DatagramSegment::new().with_port(PortNumber(1)).with_pd(PD).with_gid(gid);
    let to = change(to);
    b.poke(DATA, &to.0);
    let pointer = TavorDatagramSegment::new().with_key(key(b)).with_vector(DATA);
    post(b, 0, SendOpcode::SEND, flags(true), if is_tavor(b) { &pointer.0 } else { &to.0 });
}

fn send(b: &mut Bench) {
    post(b, 0, SendOpcode::SEND, flags(true), &[]);
}

fn shared_context(b: &Bench) -> SrqContext {
    SrqContext::new().with_srq(SRQ).with_log_stride(2).with_pd(PD).with_key(key(b)).with_uar(UAR)
}

// Registers and bring-up.
mistakes! {
    touching_the_card_just_after_reset: Register, Bench::of(MTHCA), |b| {
        b.write(CONTROL_BAR, RESET, &RESET_REQUEST);
        b.enable()
    };
    a_reset_with_another_value: Register, Bench::of(MTHCA), |b| b.write(CONTROL_BAR, RESET, &[1, 0, 0, 0]);
    the_event_cause_in_mem_free_mode: Register, open(MEM_FREE), |b| b.read(EVENT_CAUSE);
    a_receive_doorbell_in_mem_free_mode: Register, connected(MEM_FREE), |b| ring_receive(b, RECEIVE_QUEUE, 2, QP, 1);
    hidden_memory: Register, running(&[Tavor, Arbel, Sinai]), |b| b.write(MEMORY_BAR, 0, &[0]);
    half_a_doorbell: AccessWidth, connected(MTHCA), |b| b.write(DOORBELL_BAR, UAR as usize * UAR_PAGE_SIZE + SEND_DOORBELL, &[0; 4]);
    card_memory_before_sys_en: CommandOrder, Bench::of(&[ArbelCompat]), |b| b.write(MEMORY_BAR, 0, &[0]);
    the_firmwares_card_memory: CardMemory, running(&[ArbelCompat]), |b| b.write(MEMORY_BAR, 127 << 20, &[0]);
    h11_writing_to_a_context_on_the_card: CardMemory, connected(&[ArbelCompat]), |b| {
        b.write(MEMORY_BAR, QP as usize * 256, &[0xff]);
        b.plain(Opcode::TO_RESET_QP, DIRECT_TO_RESET, QP, 0)
    };
    h6_a_toggle: ReservedBit, Bench::of(MTHCA), |b| {
        b.toggle = true;
        b.plain(Opcode::NOP, 0, 0, 0)
    };
    a_query_before_sys_en: CommandOrder, Bench::of(TAVOR_MODE), |b| b.plain(Opcode::QUERY_FW, 0, 0, 0);
    h3_a_second_start_without_reset: CommandOrder, running(TAVOR_MODE), |b| {
        b.plain(Opcode::SYS_DIS, 0, 0, 0);
        b.plain(Opcode::SYS_EN, 0, 0, 0)
    };
    h3_running_the_firmware_twice: CommandOrder, running(MEM_FREE), |b| b.plain(Opcode::RUN_FW, 0, 0, 0);
    icm_in_tavor_mode: Parameter, running(TAVOR_MODE), |b| b.plain(Opcode::SET_ICM_SIZE, 0, 0, 1 << 20);
    a_field_of_connectx: ReservedBit, running(MTHCA), |b| b.ok(Opcode::INIT_HCA, 0, tables(b).with_version(2));
    paired_key_bits_on_arbel: ReservedBit, running(&[Tavor, ArbelCompat, Arbel]), |b| b.give(Opcode::INIT_HCA, 0, tables(b).with_paired_key_bits(true));
    a_table_outside_the_card: Parameter, running(TAVOR_MODE), |b| b.give(Opcode::INIT_HCA, 0, tables(b).with_mpt_base(TABLES));
    a_table_over_the_firmware: Parameter, running(TAVOR_MODE), |b| b.give(Opcode::INIT_HCA, 0, tables(b).with_mpt_base(CARD_MEMORY + (127 << 20)));
    no_uar_scratch_space: Parameter, running(TAVOR_MODE), |b| b.give(Opcode::INIT_HCA, 0, tables(b).with_uar_scratch_base(0));
    longer_mtt_segments: Parameter, running(MTHCA), |b| b.give(Opcode::INIT_HCA, 0, tables(b).with_log_mtt_segment(1));
    uar_contexts_whose_size_overflows: Parameter, running(MEM_FREE), |b| {
        b.give(Opcode::INIT_HCA, 0, tables(b).with_log_uars(31).with_log_uar_context_pages(31))
    };
    three_hash_chains: Parameter, running(MTHCA), |b| b.give(Opcode::INIT_HCA, 0, tables(b).with_multicast_hash_size(3));
    reserved_qps_without_their_extension: UnmappedIcm, running(MEM_FREE), |b| b.give(Opcode::INIT_HCA, 0, tables(b).with_altc_base(1 << 20));
    h21_a_port_with_too_large_an_mtu: Parameter, open(MTHCA), |b| b.give(Opcode::INIT_PORT, 1, port().with_mtu(Mtu::BYTES_4096));
    h21_a_port_without_gids: Parameter, open(MTHCA), |b| b.give(Opcode::INIT_PORT, 1, port().with_gids(0));
    h21_a_port_without_a_width: Parameter, open(MTHCA), |b| b.give(Opcode::INIT_PORT, 1, port().with_widths(0));
    sinais_second_port: Parameter, open(&[Sinai]), |b| b.give(Opcode::INIT_PORT, 2, port());
    h19_an_odd_special_qp: Alignment, open(MTHCA), |b| b.plain(Opcode::CONF_SPECIAL_QP, 0, QP + 1, 0);
    h19_a_third_special_qp: Parameter, open(MTHCA), |b| b.plain(Opcode::CONF_SPECIAL_QP, 2, QP, 0);
    h13_a_port_before_any_eq: CommandOrder, running(MTHCA), |b| {
        b.ok(Opcode::INIT_HCA, 0, tables(b));
        b.give(Opcode::INIT_PORT, 1, port())
    };
    h14_reading_a_doorbell: Register, open(MTHCA), |b| b.fabric.read_bar(b.card, DOORBELL_BAR, SEND_DOORBELL as u64, 4);
    h8_a_misaligned_block: Alignment, Bench::of(MEM_FREE), |b| b.give(Opcode::MAP_FA, 1, block(0, 0x1000, 1));
    h8_a_misaligned_table: Alignment, running(MTHCA), |b| b.give(Opcode::INIT_HCA, 0, tables(b).with_altc_base(base(b) + 0xc_8000));
    h7_reusing_the_firmware_area: CardMemory, running(MEM_FREE), |b| {
        b.poke(FIRMWARE_AREA, &[0]);
        b.plain(Opcode::UNMAP_ICM, 0, u32::MAX, 0);
        b.plain(Opcode::UNMAP_ICM_AUX, 0, 0, 0);
        b.plain(Opcode::UNMAP_FA, 0, 0, 0)
    };
    h11_writing_to_a_context: CardMemory, connected(MEM_FREE), |b| {
        b.poke(TABLES + u64::from(QP) * 256, &[0xff]);
        b.plain(Opcode::TO_RESET_QP, DIRECT_TO_RESET, QP, 0)
    };
    an_object_before_init_hca: CommandOrder, running(MTHCA), |b| b.give(Opcode::SW2HW_MPT, MPT, region(MPT));
    dma_without_bus_mastering: Dma, running(MTHCA), |b| {
        b.fabric.write_config(b.card, 0x04, 2, 0x02);
        b.plain(Opcode::QUERY_FW, 0, 0, 0)
    };
    closing_with_objects_left: Leak, open(MTHCA), |b| b.plain(Opcode::CLOSE_HCA, 0, 0, 0);
}

// Regions, EQs and CQs.
mistakes! {
    h10_a_reserved_mpt_succeeds: ReservedIndex, open(MTHCA), |b| b.ok(Opcode::SW2HW_MPT, 1, region(1));
    a_region_that_starts_valid: Parameter, open(MTHCA), |b| b.give(Opcode::SW2HW_MPT, 17, region(17).with_state(MptState::VALID));
    unpaired_key_bits_on_sinai: Parameter, open(&[Sinai]), |b| b.give(Opcode::SW2HW_MPT, 24, region(24));
    pages_within_a_segment: Alignment, open(MTHCA), |b| paged(b, 136);
    a_reserved_mtt_segment: ReservedIndex, open(TAVOR_MODE), |b| paged(b, 15 * 64);
    an_mtt_index_for_an_address: Parameter, open(TAVOR_MODE), |b| {
        b.poke(INBOX, &WriteMtt::new().with_first(128).0);
        b.plain(Opcode::WRITE_MTT, 0, 2, INBOX)
    };
    an_eq_in_the_other_modes_state: Parameter, open(TAVOR_MODE), |b| b.give(Opcode::SW2HW_EQ, 2, eq_context(b).with_state(EqState::ARMED));
    an_eq_that_software_keeps: Parameter, open(MTHCA), |b| b.give(Opcode::SW2HW_EQ, 2, eq_context(b).with_hardware_owns(false));
    a_vector_without_its_mark: Parameter, open(MTHCA), |b| b.give(Opcode::SW2HW_EQ, 2, eq_context(b).with_interrupt(0));
    an_untranslated_eq: Parameter, open(MTHCA), |b| b.give(Opcode::SW2HW_EQ, 2, eq_context(b).with_translated(false));
    a_misaligned_cq: Alignment, open(MTHCA), |b| b.give(Opcode::SW2HW_CQ, 129, cq_context(b, 129).with_start(CQ_BUFFER + 8));
    a_cq_under_another_number: Parameter, open(MTHCA), |b| b.give(Opcode::SW2HW_CQ, 129, cq_context(b, 130));
    a_cq_without_owner_bits: CardMemory, open(MTHCA), |b| b.give(Opcode::SW2HW_CQ, 129, cq_context(b, 129).with_start(DATA));
    a_cq_in_another_domain: Object, open(MTHCA), |b| b.give(Opcode::SW2HW_CQ, 129, cq_context(b, 129).with_pd(PD + 1));
    records_in_the_wrong_order: Parameter, open(MEM_FREE), |b| b.give(Opcode::SW2HW_CQ, 129, cq_context(b, 129).with_consumer_record(0));
    a_record_past_its_context: Parameter, open(MEM_FREE), |b| b.give(Opcode::SW2HW_CQ, 129, cq_context(b, 129).with_consumer_record(512));
    an_unmapped_record: UnmappedIcm, open(MEM_FREE), |b| {
        b.plain(Opcode::UNMAP_ICM, 0, 4, UAR_CONTEXTS);
        b.give(Opcode::SW2HW_CQ, 129, cq_context(b, 129))
    };
    moderating_a_cq: Parameter, open(MTHCA), |b| b.give(Opcode::MODIFY_CQ, CQ, CqContext::new());
    an_eq_whose_region_is_gone: Object, open(MTHCA), |b| {
        b.plain(Opcode::HW2SW_MPT, NO_OUTPUT, MPT, 0);
        b.fabric.raise_event(b.card, Eqe::new())
    };
    an_entry_freed_without_its_owner_bit: CardMemory, open(TAVOR_MODE), |b| (1..=9).for_each(|index| {
        b.fabric.raise_event(b.card, Eqe::new());
        command_eq(b, EqCommand::SET_CONSUMER, index % 8);
    });
    an_eq_holds_one_entry_less_than_its_size: EqOverflow, open(MTHCA), |b| (0..8).for_each(|_| b.fabric.raise_event(b.card, Eqe::new()));
    a_consumer_index_that_is_not_reduced: Doorbell, open(TAVOR_MODE), |b| command_eq(b, EqCommand::SET_CONSUMER, 8);
    an_unknown_eq_command: Doorbell, open(TAVOR_MODE), |b| command_eq(b, EqCommand(7), 0);
    an_eq_doorbell_in_another_page: Doorbell, open(TAVOR_MODE), |b| b.write(DOORBELL_BAR, EQ_DOORBELL, &TavorEqDoorbell::new().with_eq(1).0);
    an_unknown_cq_command: Doorbell, open(TAVOR_MODE), |b| command_cq(b, CqCommand(7), 0);
    arming_from_an_entry: Doorbell, open(TAVOR_MODE), |b| command_cq(b, CqCommand::ARM_NEXT, 0);
    freeing_more_than_a_cq_holds: Doorbell, connected(TAVOR_MODE), |b| {
        nop(b, 0);
        command_cq(b, CqCommand::CONSUME, 1)
    };
    arming_without_disarming: ArmSequence, connected(TAVOR_MODE), |b| {
        arm(b, 1);
        nop(b, 0);
        command_eq(b, EqCommand::SET_CONSUMER, 1);
        arm(b, 2)
    };
    arming_out_of_sequence: ArmSequence, open(MEM_FREE), |b| arm(b, 0);
    arming_without_the_record: Doorbell, open(MEM_FREE), |b| ring(b, CQ_DOORBELL, CqDoorbell::new().with_cq(CQ));
}

// QPs and SRQs.
mistakes! {
    skipping_a_state: QpTransition, in_init(MTHCA), |b| transition(b, Opcode::RTR_TO_RTS_QP, |qp| qp);
    receiving_without_an_mtu: QpTransition, in_init(MTHCA), |b| transition(b, Opcode::INIT_TO_RTR_QP, |qp| qp.with_mtu(Mtu(0)));
    a_qp_without_a_port: Parameter, open(MTHCA), |b| create(b, |qp| qp.with_path(QpPath::new()));
    unsignalled_receives: Parameter, open(MTHCA), |b| create(b, |qp| qp.with_signal_receives(false));
    wqes_in_no_region: Object, open(MTHCA), |b| create(b, |qp| qp.with_key(LKey(17)));
    wqes_of_32_bytes: Parameter, open(MEM_FREE), |b| create(b, |qp| qp.with_log_receive_stride(1));
    too_long_a_queue: Parameter, open(MEM_FREE), |b| create(b, |qp| qp.with_log_send_entries(15));
    a_misaligned_queue: Alignment, open(MEM_FREE), |b| create(b, |qp| qp.with_send_start(64));
    responder_records_before_their_table: Parameter, in_init(MTHCA), |b| responders_at(b, 0);
    misaligned_responder_records: Alignment, in_init(MTHCA), |b| responders_at(b, (base(b) + RESPONDERS) as u32 + 8);
    unmapped_responder_records: UnmappedIcm, in_init(MEM_FREE), |b| responders_at(b, 1 << 20);
    an_mtu_of_4096: Parameter, in_init(MTHCA), |b| transition(b, Opcode::INIT_TO_RTR_QP, |qp| qp.with_mtu(Mtu::BYTES_4096));
    changing_the_port_of_a_running_qp: QpTransition, connected(MTHCA), |b| {
        b.give(Opcode::RTS_TO_RTS_QP, QP, QpMailbox::new().with_options(QpOptions::new().with_port(true)))
    };
    a_reset_from_the_error_state_alone: Parameter, connected(MTHCA), |b| b.plain(Opcode::TO_RESET_QP, 0, QP, 0);
    sending_before_rts: Doorbell, in_init(MTHCA), |b| nop(b, 0);
    a_doorbell_that_skips_a_wqe: Doorbell, connected(MEM_FREE), |b| nop(b, 1);
    more_wqes_than_the_queue_holds: Doorbell, connected(MEM_FREE), |b| ring_send(b, 0, Link::new(), 5);
    a_doorbell_before_its_record: Doorbell, connected(MEM_FREE), |b| {
        count(b, RecordKind::SEND, QP, 0);
        ring(b, SEND_DOORBELL, SendDoorbell::new().with_qpn(Qpn(QP)).with_count(1).with_units(1))
    };
    h17_a_batch_without_its_links: Wqe, connected(MEM_FREE), |b| {
        let first = write_send(b, 0, SendOpcode::NOP, flags(true), &[]);
        ring_send(b, 0, first, 2)
    };
    h17_a_doorbell_that_differs_from_the_link: Wqe, connected(MTHCA), |b| {
        post(b, 0, SendOpcode::NOP, flags(false), &[]);
        let link = write_send(b, 1, SendOpcode::NOP, flags(true), &[]);
        ring_send(b, 1, link.with_opcode(SendOpcode::SEND), 1)
    };
    h17_a_link_that_was_not_cleared: Wqe, connected(TAVOR_MODE), |b| {
        let own = Link::to(SEND_QUEUE as u32).with_units(1);
        post(b, 0, SendOpcode::NOP, flags(true).with_link(own), &[])
    };
    a_wqe_longer_than_its_slot: Wqe, connected(MEM_FREE), |b| post(b, 0, SendOpcode::SEND, flags(true), &[0; 128]);
    a_send_without_its_last_flag: Wqe, connected(MTHCA), |b| post(b, 0, SendOpcode::NOP, NextSegment::new(), &[]);
    an_address_vector_without_its_mark: Wqe, datagrams(MTHCA), |b| send_to(b, |to| to.with_gid(Default::default()));
    the_gid_of_the_other_port: Wqe, datagrams(MTHCA), |b| send_to(b, |to| to.with_global(true).with_gid_index(32));
    an_address_vector_below_the_mtu: Wqe, long_datagrams(MTHCA), |b| send_to(b, |to| to);
    a_misaligned_address_vector: Alignment, datagrams(TAVOR_MODE), |b| {
        post(b, 0, SendOpcode::SEND, flags(true), &TavorDatagramSegment::new().with_vector(DATA + 16).0)
    };
    receives_that_are_not_linked: Wqe, connected(TAVOR_MODE), |b| ring_receive(b, RECEIVE_QUEUE, 2, QP, 2);
    a_receive_queue_that_was_not_laid_out: Wqe, connected(MEM_FREE), |b| {
        count(b, RecordKind::RECEIVE, QP, 1);
        send(b)
    };
    a_receive_for_a_qp_with_an_srq: Doorbell, sharing(TAVOR_MODE), |b| ring_receive(b, RECEIVE_QUEUE, 2, QP, 1);
    an_srq_doorbell_in_another_page: Doorbell, sharing(TAVOR_MODE), |b| {
        b.write(DOORBELL_BAR, RECEIVE_DOORBELL, &TavorReceiveDoorbell::new().with_number(SRQ).with_count(1).0)
    };
    an_srq_that_was_not_laid_out: Wqe, sharing(MEM_FREE), |b| {
        count(b, RecordKind::SRQ, SRQ, 1);
        send(b)
    };
    an_srq_under_another_number: Parameter, open(MEM_FREE), |b| b.give(Opcode::SW2HW_SRQ, SRQ + 1, shared_context(b));
    too_long_an_srq: Parameter, open(MEM_FREE), |b| b.give(Opcode::SW2HW_SRQ, SRQ, shared_context(b).with_log_entries(15));
    a_misaligned_srq: Alignment, open(MEM_FREE), |b| b.give(Opcode::SW2HW_SRQ, SRQ, shared_context(b).with_wqe_base(32));
    srq_entries_of_32_bytes: Parameter, open(MEM_FREE), |b| b.give(Opcode::SW2HW_SRQ, SRQ, shared_context(b).with_log_stride(1));
}
