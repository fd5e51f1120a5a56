//! Each test makes one mistake on a card that has seen none, and names the rule that must catch it.

use bareib_emu::CardKind::{self, ConnectX, ConnectX2};
use bareib_mlx4_layout::registers::*;
use bareib_mlx4_layout::*;
use bareib_verbs::{DmaAddr, Mtu};

use crate::bench::*;

fn transition(bench: &mut Bench, opcode: Opcode, context: QpContext) -> Option<CommandStatus> {
    bench.give(opcode, QP, QpMailbox::new().with_context(context))
}

fn in_init(kind: CardKind) -> Bench {
    let mut bench = Bench::open(kind);
    transition(&mut bench, Opcode::RESET_TO_INIT_QP, qp_context());
    bench
}

const UAR_PAGE: usize = UAR as usize * UAR_PAGE_SIZE;

mistakes! {
    a_register_that_does_not_exist: Register, Bench::of(MLX4), |b| b.read(0x1230);
    h14_reading_a_doorbell: Register, Bench::of(MLX4), |b| b.fabric.read_bar(b.card, DOORBELL_BAR, 0x14, 4);
    a_byte_of_the_command_register: AccessWidth, Bench::of(MLX4), |b| b.write(CONTROL_BAR, COMMAND, &[0]);
    half_a_cq_doorbell: AccessWidth, Bench::open(MLX4), |b| b.write(DOORBELL_BAR, UAR_PAGE + CQ_DOORBELL, &[0; 4]);
    a_reset_without_the_lock: CommandOrder, Bench::of(MLX4), |b| b.write(CONTROL_BAR, RESET, &RESET_REQUEST);
    a_query_before_the_firmware_runs: CommandOrder, Bench::of(MLX4), |b| b.plain(Opcode::QUERY_DEV_CAP, 0, 0, 0);
    running_without_the_firmware_area: CommandOrder, Bench::of(MLX4), |b| b.plain(Opcode::RUN_FW, 0, 0, 0);
    h3_a_second_start_without_reset: CommandOrder, Bench::running(MLX4), |b| b.plain(Opcode::RUN_FW, 0, 0, 0);
    h5_a_first_toggle_of_0: CommandOrder, Bench::of(MLX4), |b| {
        b.toggle = true;
        b.plain(Opcode::NOP, 0, 0, 0)
    };
    an_unknown_command: Parameter, Bench::open(MLX4), |b| b.plain(Opcode(0x7ff), 0, 0, 0);
    a_query_that_only_later_cards_have: Parameter, Bench::running(&[ConnectX, ConnectX2]), |b| b.plain(Opcode::QUERY_FUNC, 0, 0, 0);
    tables_that_overlap: Parameter, Bench::running(MLX4), |b| b.give(Opcode::INIT_HCA, 0, tables().with_altc_base(ICM));
    h8_a_misaligned_block: Alignment, Bench::of(MLX4), |b| b.give(Opcode::MAP_FA, 1, block(0, 0x1000, 1));
    mapping_without_end: Parameter, Bench::running(&[ConnectX]), |b| {
        (0..16).for_each(|_| _ = b.give(Opcode::MAP_ICM_AUX, 1, block(0, 1 << 30, 18)))
    };
    h8_a_misaligned_table: Alignment, Bench::running(MLX4), |b| b.give(Opcode::INIT_HCA, 0, tables().with_altc_base(ICM + 0xd000));
    h16_a_misaligned_record: Alignment, Bench::open(MLX4), |b| b.give(Opcode::SW2HW_CQ, CQ + 1, cq_context().with_record(DmaAddr(0x3004)));
    a_reserved_cq: ReservedIndex, Bench::open(MLX4), |b| b.give(Opcode::SW2HW_CQ, CQ - 1, cq_context());
    a_reserved_uar: ReservedIndex, Bench::open(MLX4), |b| b.give(Opcode::SW2HW_CQ, CQ + 1, cq_context().with_uar(6));
    h14_a_queue_in_a_page_of_eq_doorbells: ReservedIndex, Bench::open(&[ConnectX, ConnectX2]), |b| {
        b.give(Opcode::SW2HW_CQ, CQ + 1, cq_context().with_uar(127))
    };
    h3_restoring_all_of_configuration_space: Register, Bench::of(CardKind::ALL), |b| b.fabric.write_config(b.card, 0x5c, 4, 0);
    h21_a_port_that_was_not_set: CommandOrder, Bench::open(MLX4), |b| b.plain(Opcode::INIT_PORT, 0, 1, 0);
    h13_a_port_before_any_eq: CommandOrder, Bench::running(MLX4), |b| {
        b.ok(Opcode::INIT_HCA, 0, tables());
        b.ok(Opcode::SET_PORT, 1, SetPort::new());
        b.plain(Opcode::INIT_PORT, 0, 1, 0)
    };
    h12_wide_entries_that_are_not_offered: ReservedBit, Bench::running(&[ConnectX, ConnectX2]), |b| {
        b.give(Opcode::INIT_HCA, 0, tables().with_wide_cqes(true))
    };
    a_reserved_mtt: ReservedIndex, Bench::open(MLX4), |b| b.give(Opcode::SW2HW_EQ, EQ + 1, eq_context().with_mtt_offset(8));
    h10_a_reserved_mpt_succeeds: ReservedIndex, Bench::open(MLX4), |b| b.ok(Opcode::SW2HW_MPT, 1, region().with_key(1));
    a_reserved_bit: ReservedBit, Bench::open(MLX4), |b| {
        let mut context = cq_context();
        context.0[5] = 1;
        b.ok(Opcode::SW2HW_CQ, CQ + 1, context);
    };
    a_queue_without_its_cmpt: UnmappedIcm, Bench::open(MLX4), |b| {
        b.plain(Opcode::UNMAP_ICM, 0, 16, 0);
        transition(b, Opcode::RESET_TO_INIT_QP, qp_context())
    };
    a_queue_without_its_pages: UnmappedIcm, Bench::open(MLX4), |b| b.give(Opcode::SW2HW_CQ, CQ + 1, cq_context().with_log_entries(12));
    h11_writing_to_a_context: CardMemory, Bench::connected(MLX4), |b| {
        b.poke(TABLES + u64::from(QP) * 256, &[0xff]);
        b.plain(Opcode::TO_RESET_QP, DIRECT_TO_RESET, QP, 0)
    };
    h7_reusing_the_firmware_area: CardMemory, Bench::running(MLX4), |b| {
        b.poke(FIRMWARE_AREA, &[0]);
        b.plain(Opcode::UNMAP_ICM, 0, u32::MAX, 0);
        b.plain(Opcode::UNMAP_ICM_AUX, 0, 0, 0);
        b.plain(Opcode::UNMAP_FA, 0, 0, 0)
    };
    destroying_a_cq_in_use: Object, Bench::connected(MLX4), |b| b.plain(Opcode::HW2SW_CQ, NO_OUTPUT, CQ, 0);
    skipping_a_state: QpTransition, in_init(MLX4), |b| transition(b, Opcode::RTR_TO_RTS_QP, qp_context());
    receiving_without_an_mtu: QpTransition, in_init(MLX4), |b| transition(b, Opcode::INIT_TO_RTR_QP, qp_context().with_mtu(Mtu(0)));
    sending_before_rts: Doorbell, in_init(MLX4), |b| b.ring(UAR);
    ringing_through_another_uar: Doorbell, Bench::connected(MLX4), |b| b.ring(UAR + 1);
    h17_a_new_queue_without_stamps: Wqe, Bench::open(MLX4), |b| {
        b.poke(SEND_QUEUE + 64, &[0]);
        transition(b, Opcode::RESET_TO_INIT_QP, qp_context())
    };
    h17_a_missing_stamp_within_the_prefetch: Wqe, Bench::connected(MLX4), |b| {
        b.poke(SEND_QUEUE + 16 * SEND_STRIDE + 64, &[0]);
        b.post(signalled(SendOpcode::NOP), &[]);
    };
    h17_a_half_written_wqe: Wqe, Bench::connected(MLX4), |b| b.post(signalled(SendOpcode::SEND).with_units(5), &[]);
    inline_data_across_a_chunk: Wqe, Bench::connected(MLX4), |b| {
        b.post(signalled(SendOpcode::SEND), &[&InlineSegment::new().with_inline(true).with_length(60).0, &[0; 60]]);
    };
    a_blueflame_wqe_that_is_not_in_the_queue: Wqe, Bench::connected(MLX4), |b| {
        let control = signalled(SendOpcode::NOP).with_units(1).with_blueflame_qpn(bareib_verbs::Qpn(QP));
        let words = control.0.chunks(8).chain([&[0; 8][..]; 6]);
        ((4 << 20) + UAR_PAGE..).step_by(8).zip(words).for_each(|(offset, word)| b.write(DOORBELL_BAR, offset, word));
    };
    a_blueflame_wqe_that_is_longer_than_its_register: Wqe, Bench::connected(MLX4), |b| {
        let control = signalled(SendOpcode::SEND).with_units(17);
        ((4 << 20) + UAR_PAGE..).step_by(8).zip(control.0.chunks(8)).for_each(|(offset, word)| b.write(DOORBELL_BAR, offset, word));
    };
    arming_out_of_sequence: ArmSequence, Bench::open(MLX4), |b| b.arm(0, ArmCommand::NEXT, 0);
    an_eq_that_is_never_read: EqOverflow, Bench::open(MLX4), |b| (0..9).for_each(|_| b.fabric.raise_event(b.card, Eqe::new()));
    dma_without_bus_mastering: Dma, Bench::of(MLX4), |b| {
        b.fabric.write_config(b.card, 0x04, 2, 0x02);
        b.plain(Opcode::QUERY_FW, 0, 0, 0)
    };
    dma_to_no_memory: Dma, Bench::open(MLX4), |b| b.plain(Opcode::SW2HW_MPT, 0, MPT, 1 << 40);
    closing_with_objects_left: Leak, Bench::open(MLX4), |b| b.plain(Opcode::CLOSE_HCA, 0, 0, 0);
}
