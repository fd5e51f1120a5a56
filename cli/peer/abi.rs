//! The binary interface of libibverbs, as far as the cases need it.

use std::ffi::c_void;

pub type Handle = *mut c_void;

pub mod opcode {
    pub const WRITE: u32 = 0;
    pub const WRITE_IMMEDIATE: u32 = 1;
    pub const SEND: u32 = 2;
    pub const SEND_IMMEDIATE: u32 = 3;
    pub const READ: u32 = 4;
    pub const COMPARE_SWAP: u32 = 5;
    pub const FETCH_ADD: u32 = 6;
}

pub mod flag {
    pub const FENCE: u32 = 1;
    pub const SIGNALLED: u32 = 2;
    pub const SOLICITED: u32 = 4;
    pub const INLINE: u32 = 8;
}

pub mod status {
    pub const SUCCESS: u32 = 0;
    pub const LOCAL_LENGTH: u32 = 1;
    pub const LOCAL_PROTECTION: u32 = 4;
    pub const FLUSHED: u32 = 5;
    pub const LOCAL_ACCESS: u32 = 8;
    pub const REMOTE_INVALID_REQUEST: u32 = 9;
    pub const REMOTE_ACCESS: u32 = 10;
    pub const REMOTE_OPERATION: u32 = 11;
    pub const RETRY_EXCEEDED: u32 = 12;
    pub const RNR_RETRY_EXCEEDED: u32 = 13;
}

pub mod event {
    pub const CQ_ERROR: u32 = 0;
    pub const QP_FATAL: u32 = 1;
    pub const REQUEST_ERROR: u32 = 2;
    pub const ACCESS_ERROR: u32 = 3;
    pub const ESTABLISHED: u32 = 4;
    pub const DRAINED: u32 = 5;
    pub const MIGRATED: u32 = 6;
    pub const MIGRATION_FAILED: u32 = 7;
    pub const SRQ_LIMIT: u32 = 15;
    pub const LAST_WQE: u32 = 16;
}

pub mod state {
    pub const RESET: u32 = 0;
    pub const INIT: u32 = 1;
    pub const RTR: u32 = 2;
    pub const RTS: u32 = 3;
    pub const SQD: u32 = 4;
    pub const SQ_ERROR: u32 = 5;
    pub const ERROR: u32 = 6;
}

pub mod migration {
    pub const MIGRATED: u32 = 0;
    pub const REARM: u32 = 1;
    pub const ARMED: u32 = 2;
}

/// Which of [`QpAttributes`] to apply, beside the state.
pub mod mask {
    pub const STATE: i32 = 1;
    pub const REPORT_DRAINED: i32 = 1 << 2;
    pub const ACCESS: i32 = 1 << 3;
    pub const PKEY_INDEX: i32 = 1 << 4;
    pub const PORT: i32 = 1 << 5;
    pub const QKEY: i32 = 1 << 6;
    pub const PATH: i32 = 1 << 7;
    /// The path, MTU, receive PSN and remote QP.
    pub const CONNECTION: i32 = PATH | 1 << 8 | 1 << 12 | 1 << 20;
    pub const RNR_TIMER: i32 = 1 << 15;
    pub const SEND_PSN: i32 = 1 << 16;
    pub const RESPONDER_DEPTH: i32 = 1 << 17;
    /// The time-out, both retry counts and the initiator depth.
    pub const RETRYING: i32 = 0b111 << 9 | 1 << 13;
    pub const ALTERNATE_PATH: i32 = 1 << 14;
    pub const MIGRATION: i32 = 1 << 18;
}

pub const RC: u32 = 2;
pub const UC: u32 = 3;
pub const UD: u32 = 4;
pub const LOCAL_WRITE: u32 = 1;
/// Remote write and atomics, which need local write.
pub const CHANGING: u32 = 0b1010;
/// Local write, and remote write, read and atomics.
pub const ALL_ACCESS: u32 = 0xf;
pub const SRQ_LIMIT: i32 = 2;

/// A device's context. The calls of the data path are not exported: the provider leaves them here.
#[repr(C)]
pub struct Context {
    device: Handle,
    before_poll: [usize; 11],
    pub poll_cq: unsafe extern "C" fn(Handle, i32, *mut Completion) -> i32,
    pub arm_cq: unsafe extern "C" fn(Handle, i32) -> i32,
    before_srq: [usize; 7],
    pub post_shared: unsafe extern "C" fn(Handle, *const Receive, *mut Handle) -> i32,
    before_post: [usize; 4],
    pub post_send: unsafe extern "C" fn(Handle, *const Request, *mut Handle) -> i32,
    pub post_receive: unsafe extern "C" fn(Handle, *const Receive, *mut Handle) -> i32,
    after_post: [usize; 5],
    command_fd: i32,
    pub event_fd: i32,
}

#[repr(C)]
pub struct Channel {
    context: Handle,
    pub fd: i32,
}

#[repr(C)]
pub struct Region {
    before_keys: [u32; 9],
    pub key: u32,
}

#[repr(C)]
pub struct QpHead {
    before_number: [u32; 13],
    pub number: u32,
}

#[repr(C)]
pub struct QpRequest {
    pub context: usize,
    pub cqs: [Handle; 2],
    pub srq: Handle,
    /// Send and receive requests, send and receive segments, and inline bytes.
    pub capacities: [u32; 5],
    pub transport: u32,
    pub signal_all: i32,
}

#[repr(C)]
#[derive(Default)]
pub struct PortAttributes {
    state: u32,
    pub largest_mtu: u32,
    rest: [u32; 14],
}

#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
pub struct Route {
    pub gid: [u8; 16],
    pub flow_label: u32,
    pub gid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Address {
    pub route: Route,
    pub lid: u16,
    pub level_bits_rate_global: [u8; 4],
    pub port: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct QpAttributes {
    pub state: u32,
    pub current_state: u32,
    pub mtu: u32,
    pub migration: u32,
    pub qkey: u32,
    pub receive_psn: u32,
    pub send_psn: u32,
    pub remote_qpn: u32,
    pub access: u32,
    pub capacities: [u32; 5],
    pub path: Address,
    pub alternate: Address,
    pub pkey_indexes: [u16; 2],
    pub report_drained: u8,
    pub draining: u8,
    pub depths: [u8; 2],
    pub min_rnr_timer: u8,
    pub port: u8,
    pub timeout: u8,
    pub retries: [u8; 2],
    pub alternate_port: u8,
    pub alternate_timeout: u8,
    pub rate_limit: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct SrqAttributes {
    pub requests: u32,
    pub segments: u32,
    pub limit: u32,
}

#[repr(C)]
pub struct SrqRequest(pub usize, pub SrqAttributes);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Segment {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Request {
    pub id: u64,
    pub next: usize,
    pub segments: *const Segment,
    pub count: i32,
    pub opcode: u32,
    pub flags: u32,
    pub immediate: u32,
    /// The address and key; for an atomic the address, the value to compare or add, the value to swap in, and the key;
    /// for a datagram the address handle, then the QP and Q_Key.
    pub remote: [u64; 4],
    pub rest: [u64; 7],
}

#[repr(C)]
pub struct Receive {
    pub id: u64,
    pub next: usize,
    pub segments: *const Segment,
    pub count: i32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Completion {
    pub id: u64,
    pub status: u32,
    pub opcode: u32,
    pub vendor_code: u32,
    pub length: u32,
    pub immediate: u32,
    pub rest: [u32; 5],
}

#[repr(C)]
#[derive(Default)]
pub struct Event {
    object: usize,
    pub kind: u32,
}
