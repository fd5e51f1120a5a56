//! The least that a driver must do for an InfiniHost. One physical region holds every queue.

mod behaviour;
mod prefetch;
mod violations;

use bareib_emu::CardKind;
use bareib_mthca_layout::registers::*;
use bareib_mthca_layout::*;
use bareib_verbs::layout::Layout;
use bareib_verbs::{LKey, Lid, Mtu, PortNumber, Qpn};

use crate::bench::{
    Bench, CQ_BUFFER, DATA, EQ_BUFFER, FIRMWARE_AREA, RECEIVE_QUEUE, SEND_QUEUE, SRQ_BUFFER, TABLES, block,
};

const MTHCA: &[CardKind] = CardKind::MTHCA;
const TAVOR_MODE: &[CardKind] = &[CardKind::Tavor, CardKind::ArbelCompat];
const MEM_FREE: &[CardKind] = &[CardKind::Arbel, CardKind::Sinai];

const EQ: u32 = 1;
const CQ: u32 = 128;
const QP: u32 = 1024;
const SRQ: u32 = 64;
const MPT: u32 = 16;
const UAR: u32 = 2;
const PD: u32 = 4;
/// Every WQE's stride.
const STRIDE: u64 = 128;
/// Offsets from the first table.
const RESPONDERS: u64 = 0x9_0000;
const MTTS: u64 = 0xa_8000;
const UAR_CONTEXTS: u64 = 0xb_0000;
/// Where the model's cards in Tavor mode find their memory.
const CARD_MEMORY: u64 = 0xff_0000_e000_0000;

fn is_tavor(b: &Bench) -> bool {
    TAVOR_MODE.contains(&b.kind)
}

fn base(b: &Bench) -> u64 {
    if is_tavor(b) { CARD_MEMORY } else { 0 }
}

fn key(b: &Bench) -> LKey {
    LKey(if is_tavor(b) { MPT } else { key_from_mpt(MPT) })
}

fn tables(b: &Bench) -> InitHca {
    let (at, shifted) = (|offset| base(b) + offset, |offset: u64| (base(b) + offset) >> InitHca::BASE_SHIFT);
    let queues =
        InitHca::new().with_qpc_base(shifted(0)).with_altc_base(at(0x8_0000)).with_rdmarc_base(shifted(RESPONDERS));
    let queues =
        queues.with_cqc_base(shifted(0xa_0000)).with_srqc_base(shifted(0xa_4000)).with_eqc_base(shifted(0xa_5000));
    let memory = queues.with_mpt_base(at(0xa_6000)).with_multicast_base(at(0xa_7000)).with_mtt_base(at(MTTS));
    let uars = memory.with_uar_scratch_base(at(0xc_0000)).with_uar_context_base(UAR_CONTEXTS).with_log_uars(2);
    let counts = uars.with_log_qps(11).with_log_cqs(8).with_log_srqs(7).with_log_eqs(5).with_log_mpts(6);
    let groups = counts.with_log_multicast_entry_size(6).with_log_multicast_entries(2).with_multicast_hash_size(2);
    groups.with_paired_key_bits(b.kind == CardKind::Sinai)
}

fn region(index: u32) -> Mpt {
    let rights = Mpt::new().with_state(MptState::SOFTWARE).with_region(true).with_local_write(true);
    rights.with_physical(true).with_length(u64::MAX).with_key(index).with_pd(PD)
}

fn eq_context(b: &Bench) -> EqContext {
    let context =
        EqContext::new().with_hardware_owns(true).with_translated(true).with_key(key(b)).with_start(EQ_BUFFER);
    let context = context.with_log_entries(3).with_interrupt(FIRST_VECTOR);
    if is_tavor(b) {
        context.with_state(EqState::TAVOR_ARMED).with_tavor_pd(PD).with_uar(UAR)
    } else {
        context.with_state(EqState::ARMED).with_pd(PD)
    }
}

fn cq_context(b: &Bench, number: u32) -> CqContext {
    let buffer = CqContext::new().with_translated(true).with_key(key(b)).with_pd(PD).with_start(CQ_BUFFER);
    let context = buffer.with_log_entries(3).with_cq(number).with_uar(UAR).with_eq(EQ as u8).with_error_eq(EQ as u8);
    context
        .with_arm_record(record_index(RecordKind::CQ_ARM))
        .with_consumer_record(record_index(RecordKind::CQ_CONSUMER))
}

/// A reliable QP that is connected to itself.
fn qp_context(b: &Bench) -> QpContext {
    let path = QpPath::new().with_port(PortNumber(1)).with_lid(Lid(1));
    let route = QpContext::new().with_qpn(Qpn(QP)).with_remote_qpn(Qpn(QP)).with_path(path).with_mtu(Mtu::BYTES_256);
    let owners = route.with_pd(PD).with_uar(UAR).with_send_cq(CQ).with_receive_cq(CQ).with_key(key(b));
    let sends = owners.with_send_start(SEND_QUEUE as u32).with_log_send_entries(2).with_log_send_stride(3);
    let receives =
        sends.with_receive_start(RECEIVE_QUEUE as u32).with_log_receive_entries(2).with_log_receive_stride(3);
    receives
        .with_send_record(record_index(RecordKind::SEND))
        .with_receive_record(record_index(RecordKind::RECEIVE))
        .with_responder_address((base(b) + RESPONDERS) as u32)
        .with_migration(MigrationState::MIGRATED)
        .with_log_message_size(20)
        .with_signal_receives(true)
}

fn record_index(kind: RecordKind) -> u32 {
    if matches!(kind, RecordKind::CQ_ARM | RecordKind::SEND) { kind.0.into() } else { 512 - u32::from(kind.0) }
}

fn set_record(b: &mut Bench, kind: RecordKind, record: Record) {
    b.poke(TABLES + UAR_CONTEXTS + u64::from(UAR) * 0x1000 + u64::from(record_index(kind)) * 8, &record.0);
}

fn count(b: &mut Bench, kind: RecordKind, number: u32, counter: u32) {
    set_record(b, kind, Record::new().with_kind(kind).with_number(number).with_counter(counter));
}

/// A card whose firmware runs and has its context memory.
pub fn running(kind: CardKind) -> Bench {
    let mut b = Bench::of(kind);
    if is_tavor(&b) {
        b.plain(Opcode::SYS_EN, 0, 0, 0);
    } else {
        b.ok(Opcode::MAP_FA, 1, block(0, FIRMWARE_AREA, 11));
        b.plain(Opcode::RUN_FW, 0, 0, 0);
        b.plain(Opcode::SET_ICM_SIZE, 0, 0, 2 << 20);
        b.ok(Opcode::MAP_ICM_AUX, 1, block(0, 1 << 30, 0));
        b.ok(Opcode::MAP_ICM, 1, block(0, TABLES, 8));
    }
    b
}

/// An open card with a region, an EQ, a CQ and a LID.
pub fn open(kind: CardKind) -> Bench {
    let mut b = running(kind);
    b.poke(EQ_BUFFER, &[0x80; 0x2000]);
    b.ok(Opcode::INIT_HCA, 0, tables(&b));
    b.ok(Opcode::SW2HW_MPT, MPT, region(MPT));
    b.ok(Opcode::SW2HW_EQ, EQ, eq_context(&b));
    b.plain(Opcode::MAP_EQ, 0, EQ, u64::MAX);
    b.ok(Opcode::SW2HW_CQ, CQ, cq_context(&b, CQ));
    count(&mut b, RecordKind::CQ_CONSUMER, CQ, 0);
    count(&mut b, RecordKind::RECEIVE, QP, 0);
    b.set_lid();
    b
}

fn transition(b: &mut Bench, opcode: Opcode, change: impl Fn(QpContext) -> QpContext) -> Option<CommandStatus> {
    b.give(opcode, QP, QpMailbox::new().with_context(change(qp_context(b))))
}

fn connect(mut b: Bench, change: impl Fn(QpContext) -> QpContext) -> Bench {
    for opcode in [Opcode::RESET_TO_INIT_QP, Opcode::INIT_TO_RTR_QP, Opcode::RTR_TO_RTS_QP] {
        assert_eq!(transition(&mut b, opcode, &change), Some(CommandStatus::OK), "{:?}", b.fabric.violations());
    }
    b
}

pub fn connected(kind: CardKind) -> Bench {
    connect(open(kind), |context| context)
}

/// The same with an SRQ of four entries.
fn sharing(kind: CardKind) -> Bench {
    let mut b = open(kind);
    if is_tavor(&b) {
        b.ok(Opcode::SW2HW_SRQ, SRQ, TavorSrqContext::new().with_units(8).with_pd(PD).with_key(key(&b)).with_uar(UAR));
    } else {
        let context = SrqContext::new().with_srq(SRQ).with_log_entries(2).with_log_stride(3).with_wqe_base(SRQ_BUFFER);
        b.ok(
            Opcode::SW2HW_SRQ,
            SRQ,
            context.with_pd(PD).with_key(key(&b)).with_uar(UAR).with_record(record_index(RecordKind::SRQ)),
        );
    }
    connect(b, |context| context.with_uses_srq(true).with_srq(SRQ))
}

fn ring(b: &mut Bench, doorbell: usize, value: impl Layout) {
    b.write(DOORBELL_BAR, UAR as usize * UAR_PAGE_SIZE + doorbell, value.as_ref());
}

fn slot(queue: u64, index: u16) -> u64 {
    queue + u64::from(index) * STRIDE
}

fn flags(signalled: bool) -> NextSegment {
    NextSegment::new().with_always(true).with_signalled(signalled)
}

fn data(b: &Bench, length: u32) -> DataSegment {
    DataSegment::new().with_key(key(b)).with_address(DATA).with_length(length)
}

/// Writes a send WQE and links the last one to it, without a doorbell.
fn write_send(b: &mut Bench, index: u16, opcode: SendOpcode, next: NextSegment, body: &[u8]) -> Link {
    let link = Link::to(slot(SEND_QUEUE, index) as u32).with_opcode(opcode).with_units(1 + body.len() as u8 / 16);
    b.poke(slot(SEND_QUEUE, index), &[&next.0[..], body].concat());
    b.poke(slot(SEND_QUEUE, (index + 3) % 4), &link.with_new_doorbell(true).0);
    link
}

fn ring_send(b: &mut Bench, index: u16, first: Link, batch: u8) {
    let (opcode, units) = (first.opcode(), first.units());
    if is_tavor(b) {
        let doorbell = TavorSendDoorbell::new().with_position(first.position()).with_qpn(Qpn(QP));
        return ring(b, SEND_DOORBELL, doorbell.with_opcode(opcode).with_units(units));
    }
    count(b, RecordKind::SEND, QP, u32::from(index) + u32::from(batch));
    let doorbell = SendDoorbell::new().with_index(index).with_count(batch).with_qpn(Qpn(QP));
    ring(b, SEND_DOORBELL, doorbell.with_opcode(opcode).with_units(units));
}

fn post(b: &mut Bench, index: u16, opcode: SendOpcode, next: NextSegment, body: &[u8]) {
    let link = write_send(b, index, opcode, next, body);
    ring_send(b, index, link, 1);
}

pub fn nop(b: &mut Bench, index: u16) {
    post(b, index, SendOpcode::NOP, flags(true), &[]);
}

/// Posts the first receives of a QP, each of one segment.
fn receive(b: &mut Bench, batch: u8) {
    for index in 0..u16::from(batch) {
        let link = Link::to(slot(RECEIVE_QUEUE, index + 1) as u32).with_units(2);
        let link = if is_tavor(b) { link.with_opcode(Link::RECEIVE).with_new_doorbell(true) } else { link };
        b.poke(slot(RECEIVE_QUEUE, index), &[NextSegment::new().with_link(link).0, data(b, 1000).0].concat());
    }
    if is_tavor(b) {
        ring_receive(b, RECEIVE_QUEUE, 2, QP, batch)
    } else {
        count(b, RecordKind::RECEIVE, QP, batch.into())
    }
}

fn ring_receive(b: &mut Bench, address: u64, units: u8, number: u32, batch: u8) {
    let doorbell = TavorReceiveDoorbell::new().with_position(Link::to(address as u32).position()).with_units(units);
    ring(b, RECEIVE_DOORBELL, doorbell.with_number(number).with_count(batch));
}

fn command_cq(b: &mut Bench, command: CqCommand, parameter: u32) {
    ring(b, CQ_DOORBELL, TavorCqDoorbell::new().with_command(command).with_cq(CQ).with_parameter(parameter));
}

fn command_eq(b: &mut Bench, command: EqCommand, parameter: u32) {
    ring(b, EQ_DOORBELL, TavorEqDoorbell::new().with_command(command).with_eq(EQ as u8).with_parameter(parameter));
}

fn arm(b: &mut Bench, sequence: u8) {
    if is_tavor(b) {
        return command_cq(b, CqCommand::ARM_NEXT, TavorCqDoorbell::AS_CONSUMED);
    }
    let record = Record::new().with_kind(RecordKind::CQ_ARM).with_number(CQ).with_sequence(sequence);
    set_record(b, RecordKind::CQ_ARM, record.with_command(ArmCommand::NEXT));
    ring(b, CQ_DOORBELL, CqDoorbell::new().with_cq(CQ).with_sequence(sequence).with_command(ArmCommand::NEXT));
}

fn completions(b: &Bench) -> Vec<Cqe> {
    (0..8).map(|index| b.peek::<Cqe>(CQ_BUFFER + index * 32)).take_while(|entry| !entry.owner()).collect()
}
