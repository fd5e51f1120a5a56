//! Connections through librdmacm's calls that wait, addressed by GID.
#![expect(unsafe_code, reason = "calls a C library")]

use std::net::Ipv6Addr;
use std::ptr::{null, null_mut};

use crate::abi::{Handle, QpRequest};
use crate::library::{call, succeed};
use crate::verbs::object;

const FAMILY_IB: u16 = 27;
const ANY_TRANSPORT_SPACE: u32 = 0x013f;
const PASSIVE: i32 = 1;
const DEFAULT_PKEY: u16 = 0xffff;

pub const REJECTED: u32 = 8;
pub const ESTABLISHED: u32 = 9;
const DISCONNECTED: u32 = 10;

/// `struct sockaddr_ib`.
#[repr(C)]
struct Socket {
    family: u16,
    pkey: u16,
    flow: u32,
    gid: [u8; 16],
    service: [u8; 8],
    service_mask: u64,
    scope: u64,
}

/// `struct rdma_addrinfo`.
#[repr(C)]
struct Addresses {
    flags: i32,
    family: i32,
    transport: u32,
    port_space: u32,
    lengths: [u32; 2],
    source_and_destination: [*const Socket; 2],
    rest: [usize; 7],
}

/// `struct rdma_conn_param`.
#[repr(C)]
struct Terms {
    private_data: *const u8,
    private_length: u8,
    read_depths: [u8; 2],
    flow_control: u8,
    retries: [u8; 2],
    srq: u8,
    qpn: u32,
}

/// The start of `struct rdma_cm_event`.
#[repr(C)]
struct Event {
    ids: [Handle; 2],
    kind: u32,
    status: i32,
    terms: Terms,
}

/// The start of `struct rdma_cm_id`.
#[repr(C)]
struct Id {
    verbs: Handle,
    channel: Handle,
    context: usize,
    qp: Handle,
    route_space_and_port: [u64; 40],
    event: Handle,
}

/// What the peer's last message said.
#[derive(Debug)]
pub struct Message {
    pub kind: u32,
    /// The reason of a rejection.
    pub status: i32,
    pub private_data: Vec<u8>,
    pub peer_shares_receives: bool,
}

pub struct Endpoint(Handle);

fn terms(private_data: &[u8]) -> Terms {
    let (private_data, private_length) = (private_data.as_ptr(), private_data.len() as u8);
    Terms { private_data, private_length, read_depths: [2; 2], flow_control: 1, retries: [7; 2], srq: 0, qpn: 0 }
}

impl Endpoint {
    /// One that has a path to `port` of `peer`, or with no peer, one that is bound to that port.
    pub fn new(own: Ipv6Addr, peer: Option<Ipv6Addr>, port: u16, transport: u32) -> Self {
        let socket = |gid: Ipv6Addr, port: u16| Socket {
            family: FAMILY_IB,
            pkey: DEFAULT_PKEY,
            flow: 0,
            gid: gid.octets(),
            service: (u64::from(ANY_TRANSPORT_SPACE) << 16 | u64::from(port)).to_be_bytes(),
            service_mask: u64::MAX,
            scope: 0,
        };
        let (source, destination) = (socket(own, peer.map_or(port, |_| 0)), peer.map(|peer| socket(peer, port)));
        let addresses = Addresses {
            flags: peer.map_or(PASSIVE, |_| 0),
            family: FAMILY_IB.into(),
            transport,
            port_space: ANY_TRANSPORT_SPACE,
            lengths: [size_of::<Socket>() as u32; 2],
            source_and_destination: [&source, destination.as_ref().map_or(null(), |socket| socket)],
            rest: [0; 7],
        };
        let mut id = null_mut();
        succeed(
            call!(rdma_create_ep(&mut id => *mut Handle, &addresses => *const Addresses, 0 => usize, 0 => usize) -> i32),
        );
        Self(id)
    }

    /// Listens, and waits for a request, which is the new endpoint's last message.
    pub fn next_request(&self) -> Self {
        let mut id = null_mut();
        succeed(call!(rdma_listen(self.0 => Handle, 1 => i32) -> i32));
        succeed(call!(rdma_get_request(self.0 => Handle, &mut id => *mut Handle) -> i32));
        Self(id)
    }

    /// Makes the queue pair that the library moves as the connection is made.
    pub fn create_qp(&self, pd: Handle, mut request: QpRequest) -> Handle {
        succeed(call!(rdma_create_qp(self.0 => Handle, pd => Handle, &mut request => *mut QpRequest) -> i32));
        object::<Id>(self.0).qp
    }

    /// Gives the answer, which may be a rejection.
    pub fn connect(&self, private_data: &[u8]) -> Message {
        call!(rdma_connect(self.0 => Handle, &terms(private_data) => *const Terms) -> i32);
        self.last_message()
    }

    pub fn accept(&self, private_data: &[u8]) {
        succeed(call!(rdma_accept(self.0 => Handle, &terms(private_data) => *const Terms) -> i32));
        assert_eq!(self.last_message().kind, ESTABLISHED);
    }

    pub fn reject(&self, private_data: &[u8]) {
        let Terms { private_data, private_length, .. } = terms(private_data);
        succeed(call!(rdma_reject(self.0 => Handle, private_data => *const u8, private_length => u8) -> i32));
    }

    /// Ends the connection, and waits for the peer to agree.
    pub fn disconnect(&self) {
        succeed(call!(rdma_disconnect(self.0 => Handle) -> i32));
        assert_eq!(self.last_message().kind, DISCONNECTED);
    }

    /// Waits for the peer to end the connection. Dropping the endpoint agrees.
    pub fn wait_for_disconnect(&self) {
        let mut event = null_mut();
        succeed(call!(rdma_get_cm_event(object::<Id>(self.0).channel => Handle, &mut event => *mut Handle) -> i32));
        assert_eq!(object::<Event>(event).kind, DISCONNECTED);
        succeed(call!(rdma_ack_cm_event(event => Handle) -> i32));
    }

    pub fn last_message(&self) -> Message {
        let Event { kind, status, terms, .. } = object(object::<Id>(self.0).event);
        // SAFETY: the event holds that many bytes until the endpoint's next call.
        let bytes = (0..terms.private_length.into()).map(|index| unsafe { terms.private_data.add(index).read() });
        Message { kind: *kind, status: *status, private_data: bytes.collect(), peer_shares_receives: terms.srq != 0 }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        call!(rdma_destroy_id(self.0 => Handle) -> i32);
    }
}
