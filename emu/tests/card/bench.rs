//! The least that a driver must do, with every step open to being done wrongly.

use std::sync::{Arc, Mutex};

use bareib_emu::{CardConfig, CardId, CardKind, DmaFault, Fabric, Host, MsixMessage, Rule};
use bareib_mlx4_layout::registers::*;
use bareib_mlx4_layout::*;
use bareib_verbs::layout::Layout;
use bareib_verbs::wire::{Mad, Method, PortInfo, Smp, SmpAttribute};
use bareib_verbs::{DmaAddr, Guid, Lid, Mtu, Qpn};

pub const MLX4: &[CardKind] = CardKind::MLX4;

pub const INBOX: u64 = 0x1000;
pub const OUTBOX: u64 = 0x2000;
pub const CQ_RECORD: u64 = 0x3000;
pub const RECEIVE_RECORD: u64 = 0x3008;
pub const DATA: u64 = 0x4000;
/// Where the tables start, in ICM and in host memory. The cMPTs lie below them in ICM.
pub const ICM: u64 = 1 << 32;
pub const TABLES: u64 = 1 << 20;
pub const FIRMWARE_AREA: u64 = 8 << 20;
const MTT_TABLE: u64 = 0x4_0000;
const FIRST_MTT: u64 = 64;
/// The pages that the MTT entries from [`FIRST_MTT`] on name. The EQ has one, the CQ one, the SRQ one, and the QP the rest.
const PAGES: u64 = 3 << 20;
pub const EQ_BUFFER: u64 = PAGES;
pub const CQ_BUFFER: u64 = PAGES + 0x1000;
pub const SRQ_BUFFER: u64 = PAGES + 0x2000;
pub const SEND_QUEUE: u64 = PAGES + 0x3000;
pub const RECEIVE_QUEUE: u64 = PAGES + 0x4000;
pub const SEND_STRIDE: u64 = 128;

pub const EQ: u32 = 28;
pub const CQ: u32 = 128;
pub const QP: u32 = 64;
pub const SRQ: u32 = 64;
pub const MPT: u32 = 256;
pub const UAR: u32 = 128;
pub const PD: u32 = 4;
pub const MSIX_CONTROL_WORD: usize = 0x7_c00c;

#[derive(Default)]
pub struct Machine {
    memory: Vec<u8>,
    pub interrupts: usize,
}

struct Socket(Arc<Mutex<Machine>>);

impl Host for Socket {
    fn read(&mut self, address: DmaAddr, bytes: &mut [u8]) -> Result<(), DmaFault> {
        let (memory, start) = (&self.0.lock().unwrap().memory, address.0 as usize);
        memory.get(start..start + bytes.len()).map(|found| bytes.copy_from_slice(found)).ok_or(DmaFault)
    }

    fn write(&mut self, address: DmaAddr, bytes: &[u8]) -> Result<(), DmaFault> {
        let (memory, start) = (&mut self.0.lock().unwrap().memory, address.0 as usize);
        memory.get_mut(start..start + bytes.len()).map(|found| found.copy_from_slice(bytes)).ok_or(DmaFault)
    }

    fn interrupt(&mut self, _: MsixMessage) {
        self.0.lock().unwrap().interrupts += 1;
    }
}

pub struct Bench {
    pub fabric: Fabric,
    pub card: CardId,
    pub kind: CardKind,
    machine: Arc<Mutex<Machine>>,
    pub toggle: bool,
    posted: u16,
}

/// The offset of the MTT entry for one of the bench's pages.
pub fn mtt_of(page: u64) -> u64 {
    (FIRST_MTT + (page - PAGES) / 0x1000) * 8
}

pub fn block(icm_address: u64, address: u64, log_pages: u8) -> MapEntry {
    MapEntry::new().with_icm_address(icm_address).with_page(address >> 12).with_log_pages(log_pages)
}

pub fn tables() -> InitHca {
    let shifted = |offset: u64| (ICM + offset) >> InitHca::BASE_SHIFT;
    let bases = InitHca::new()
        .with_qpc_base(shifted(0))
        .with_altc_base(ICM + 0x8000)
        .with_auxc_base(ICM + 0xa000)
        .with_srqc_base(shifted(0x1_0000))
        .with_cqc_base(shifted(0x1_8000))
        .with_eqc_base(shifted(0x2_0000))
        .with_rdmarc_base(shifted(0x2_4000))
        .with_mpt_base(ICM + 0x2_8000)
        .with_multicast_base(ICM + 0x3_0000)
        .with_mtt_base(ICM + MTT_TABLE);
    let counts =
        bases.with_log_qps(7).with_log_srqs(7).with_log_cqs(8).with_log_eqs(6).with_log_mpts(9).with_log_uars(10);
    counts.with_log_multicast_entry_size(6).with_log_multicast_entries(2).with_version(InitHca::VERSION)
}

pub fn eq_context() -> EqContext {
    EqContext::new().with_state(EqState::ARMED).with_log_entries(3).with_mtt_offset(mtt_of(EQ_BUFFER))
}

pub fn cq_context() -> CqContext {
    let context = CqContext::new().with_log_entries(2).with_mtt_offset(mtt_of(CQ_BUFFER));
    context.with_eq(EQ as u8).with_uar(UAR).with_record(DmaAddr(CQ_RECORD))
}

/// A reliable QP that is connected to itself.
pub fn qp_context() -> QpContext {
    QpContext::new()
        .with_qpn(Qpn(QP))
        .with_remote_qpn(Qpn(QP))
        .with_path(QpPath::new().with_lid(Lid(1)))
        .with_migration(MigrationState::MIGRATED)
        .with_mtu(Mtu::BYTES_256)
        .with_log_message_size(20)
        .with_pd(PD)
        .with_uar(UAR)
        .with_send_cq(CQ)
        .with_receive_cq(CQ)
        .with_log_send_entries(5)
        .with_log_send_stride(3)
        .with_log_receive_entries(2)
        .with_mtt_offset(mtt_of(SEND_QUEUE))
        .with_record(DmaAddr(RECEIVE_RECORD))
        .with_reserved_lkey(true)
        .with_fast_registration(true)
        .with_remote_read(true)
}

pub fn region() -> Mpt {
    Mpt::new().with_state(MptState::SOFTWARE).with_region(true).with_physical(true).with_key(MPT).with_pd(PD)
}

pub fn signalled(opcode: SendOpcode) -> ControlSegment {
    ControlSegment::new().with_opcode(opcode).with_completion(ControlSegment::SIGNALLED)
}

impl Bench {
    /// A card that is switched on, with vector 0 open.
    pub fn of(kind: CardKind) -> Self {
        Self::in_fabric(Fabric::new(0), kind)
    }

    pub fn in_fabric(mut fabric: Fabric, kind: CardKind) -> Self {
        println!("on {kind}");
        let machine = Arc::new(Mutex::new(Machine { memory: vec![0; 16 << 20], interrupts: 0 }));
        let config = CardConfig { lockstep: true, ..CardConfig::new(kind, Guid(0x10)) };
        let card = fabric.add_card(config, Box::new(Socket(machine.clone())));
        let mut bench = Self { fabric, card, kind, machine, toggle: false, posted: 0 };
        bench.enable();
        bench
    }

    pub fn enable(&mut self) {
        self.fabric.write_config(self.card, 0x04, 2, 0x06);
        let (capability, vector_control) = match self.kind {
            CardKind::Tavor => (0x40, 0x8_200c),
            CardKind::ArbelCompat | CardKind::Arbel | CardKind::Sinai => (0x84, 0x8_200c),
            _ => (0x9c, MSIX_CONTROL_WORD),
        };
        self.fabric.write_config(self.card, capability + 2, 2, 0x8000);
        self.write(CONTROL_BAR, vector_control, &[0; 4]);
        self.toggle = false;
    }

    /// A card whose firmware runs and has its context memory.
    pub fn running(kind: CardKind) -> Self {
        let mut bench = Self::of(kind);
        bench.ok(Opcode::MAP_FA, 1, block(0, FIRMWARE_AREA, 11));
        bench.plain(Opcode::RUN_FW, 0, 0, 0);
        bench.plain(Opcode::SET_ICM_SIZE, 0, 0, 2 * ICM);
        bench.ok(Opcode::MAP_ICM_AUX, 1, block(0, 1 << 30, 12));
        bench.ok(Opcode::MAP_ICM, 1, block(ICM, TABLES, 8));
        (0..4).for_each(|part| bench.ok(Opcode::MAP_ICM, 1, block(part << 30, 2 * TABLES + (part << 16), 4)));
        (PAGES..PAGES + 0x8000)
            .step_by(0x1000)
            .for_each(|page| bench.poke(TABLES + MTT_TABLE + mtt_of(page), &Mtt::page(DmaAddr(page)).0));
        bench
    }

    /// An open card with an EQ, a CQ, a LID and a stamped send queue.
    pub fn open(kind: CardKind) -> Self {
        let mut bench = Self::running(kind);
        bench.ok(Opcode::INIT_HCA, 0, tables());
        bench.ok(Opcode::SW2HW_EQ, EQ, eq_context());
        bench.plain(Opcode::MAP_EQ, 0, EQ, u64::MAX >> 40);
        bench.ok(Opcode::SW2HW_CQ, CQ, cq_context());
        bench.set_lid();
        bench.poke(SEND_QUEUE, &[0xff; 0x1000]);
        bench
    }

    pub fn set_lid(&mut self) {
        let set = Mad::smp(Method::SET, SmpAttribute::PORT_INFO, 1);
        self.ok(Opcode::MAD_IFC, 1, Smp(set.0).with_data(PortInfo::new().with_lid(Lid(1)).0));
    }

    pub fn connected(kind: CardKind) -> Self {
        let mut bench = Self::open(kind);
        bench.connect(qp_context());
        bench
    }

    pub fn connect(&mut self, context: QpContext) {
        for opcode in [Opcode::RESET_TO_INIT_QP, Opcode::INIT_TO_RTR_QP, Opcode::RTR_TO_RTS_QP] {
            self.ok(opcode, QP, QpMailbox::new().with_context(context));
        }
    }

    pub fn poke(&mut self, address: u64, bytes: &[u8]) {
        Socket(self.machine.clone()).write(DmaAddr(address), bytes).unwrap();
    }

    pub fn peek<L: Layout>(&self, address: u64) -> L {
        let mut value = L::default();
        Socket(self.machine.clone()).read(DmaAddr(address), value.as_mut()).unwrap();
        value
    }

    pub fn query<L: Layout>(&mut self, opcode: Opcode, number: u32) -> L {
        assert_eq!(self.plain(opcode, 0, number, 0), Some(CommandStatus::OK));
        self.peek(OUTBOX)
    }

    /// A segment under the reserved key.
    pub fn anywhere(&mut self, address: u64, length: u32) -> DataSegment {
        let key = self.query::<DeviceCapabilities>(Opcode::QUERY_DEV_CAP, 0).reserved_lkey();
        DataSegment::new().with_key(key).with_address(address).with_length(length)
    }

    pub fn interrupts(&self) -> usize {
        self.machine.lock().unwrap().interrupts
    }

    pub fn read(&mut self, offset: usize) -> [u8; 4] {
        (self.fabric.read_bar(self.card, CONTROL_BAR, offset as u64, 4) as u32).to_le_bytes()
    }

    pub fn write(&mut self, bar: u8, offset: usize, bytes: &[u8]) {
        let value = bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
        self.fabric.write_bar(self.card, bar, offset as u64, bytes.len(), value);
    }

    pub fn start(&mut self, control: CommandControl, number: u32, input: u64) {
        self.toggle ^= !CardKind::MTHCA.contains(&self.kind);
        let register = CommandRegister::new().with_input(input).with_number(number).with_output(OUTBOX);
        let register = register.with_control(control.with_go(true).with_toggle(self.toggle));
        (COMMAND..)
            .step_by(4)
            .zip(register.0.chunks(4))
            .for_each(|(offset, word)| self.write(CONTROL_BAR, offset, word));
    }

    /// The status of a polled command, unless it hangs.
    pub fn plain(&mut self, opcode: Opcode, modifier: u8, number: u32, input: u64) -> Option<CommandStatus> {
        self.start(CommandControl::new().with_opcode(opcode).with_modifier(modifier), number, input);
        let toggle = self.toggle;
        let mut reads = (0..2).map(|_| CommandControl(self.read(COMMAND_CONTROL)));
        reads.find(|control| !control.go() && control.toggle() == toggle).map(|control| control.status())
    }

    pub fn give(&mut self, opcode: Opcode, number: u32, mailbox: impl Layout) -> Option<CommandStatus> {
        self.poke(INBOX, mailbox.as_ref());
        self.plain(opcode, 0, number, INBOX)
    }

    pub fn ok(&mut self, opcode: Opcode, number: u32, mailbox: impl Layout) {
        assert_eq!(self.give(opcode, number, mailbox), Some(CommandStatus::OK), "{:?}", self.fabric.violations());
    }

    /// Posts a send WQE, with its size unless it has one, and rings the doorbell.
    pub fn post(&mut self, control: ControlSegment, segments: &[&[u8]]) {
        let body = segments.concat();
        let units = if control.units() == 0 { 1 + body.len() as u8 / 16 } else { control.units() };
        self.poke(
            SEND_QUEUE + u64::from(self.posted) * SEND_STRIDE,
            &[&control.with_units(units).0[..], &body].concat(),
        );
        self.posted += 1;
        self.ring(UAR);
    }

    pub fn ring(&mut self, page: u32) {
        self.write(
            DOORBELL_BAR,
            page as usize * UAR_PAGE_SIZE + SEND_DOORBELL,
            &SendDoorbell::new().with_qpn(Qpn(QP)).0,
        );
    }

    pub fn arm(&mut self, sequence: u8, command: ArmCommand, consumed: u32) {
        self.poke(CQ_RECORD + 4, &CqArmRecord::new().with_sequence(sequence).with_command(command).0);
        let doorbell =
            CqDoorbell::new().with_cq(CQ).with_sequence(sequence).with_command(command).with_consumer_index(consumed);
        self.write(DOORBELL_BAR, UAR as usize * UAR_PAGE_SIZE + CQ_DOORBELL, &doorbell.0);
    }

    /// The entries of the first lap that the card has written.
    pub fn completions(&self) -> Vec<Cqe> {
        (0..4).map(|index| self.peek::<Cqe>(CQ_BUFFER + index * 32)).take_while(|entry| !entry.owner()).collect()
    }

    pub fn events(&self) -> Vec<EventType> {
        let entries = (0..8).map(|index| self.peek::<Eqe>(EQ_BUFFER + index * 32));
        entries.take_while(|entry| !entry.owner()).map(|entry| entry.event_type()).collect()
    }

    pub fn rules(&self) -> Vec<Rule> {
        self.fabric.violations().iter().map(|violation| violation.rule).collect()
    }
}
