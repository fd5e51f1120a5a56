//! The first card, through libibverbs. Nothing is freed: the kernel does that when the process ends.
#![expect(unsafe_code, reason = "calls a C library")]

use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::time::{Duration, Instant};

use crate::abi::*;
use crate::library::call;
use crate::requests::{DEPTH, INLINE_BYTES, SEGMENTS};

const MEMORY: usize = 1 << 16;
const PATIENCE: Duration = Duration::from_secs(60);

/// Calls a function of the provider's data path.
macro_rules! provider {
    ($card:expr, $name:ident($($value:expr),*)) => {
        // SAFETY: the handles are live, and the request and its segments outlive the call.
        unsafe { ($card.context.$name)($($value),*) }
    };
}

#[track_caller]
pub fn object<T>(handle: Handle) -> &'static T {
    // SAFETY: the library returns null, or an object that starts as `T` does and outlives its use here.
    unsafe { handle.cast::<T>().as_ref() }.unwrap_or_else(|| panic!("{}", std::io::Error::last_os_error()))
}

#[track_caller]
fn created(handle: Handle) -> Handle {
    object::<()>(handle);
    handle
}

fn stop_blocking(fd: i32) {
    // SAFETY: the descriptor is open, and stays so. The call is an ioctl that suits any file.
    ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(fd) }).set_nonblocking(true).unwrap();
}

#[track_caller]
pub fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    std::iter::from_fn(|| (Instant::now() < deadline).then(&mut attempt)).flatten().next().expect("it never happened")
}

pub struct Card {
    pub context: &'static Context,
    handle: Handle,
    pub pd: Handle,
    channel: Handle,
    /// Registered memory that starts out as a pattern.
    memory: usize,
    key: u32,
}

impl Card {
    pub fn open() -> Self {
        let device = *object::<Handle>(call!(ibv_get_device_list(null_mut() => *mut i32) -> Handle));
        Self::with_context(call!(ibv_open_device(created(device) => Handle) -> Handle))
    }

    /// The card as librdmacm has opened it, which its connections need.
    pub fn open_for_connections() -> Self {
        Self::with_context(*object(call!(rdma_get_devices(null_mut() => *mut i32) -> Handle)))
    }

    fn with_context(handle: Handle) -> Self {
        let context: &Context = object(handle);
        let pd = created(call!(ibv_alloc_pd(handle => Handle) -> Handle));
        let channel = call!(ibv_create_comp_channel(handle => Handle) -> Handle);
        [context.event_fd, object::<Channel>(channel).fd].into_iter().for_each(stop_blocking);
        let pattern = (0..MEMORY as u64 / 8).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let memory = pattern.collect::<Vec<_>>().leak().as_mut_ptr().expose_provenance();
        let region = call!(ibv_reg_mr(pd => Handle, memory => usize, MEMORY => usize, ALL_ACCESS => u32) -> Handle);
        Self { context, handle, pd, channel, memory, key: object::<Region>(region).key }
    }

    pub fn at(&self, offset: usize, length: u32) -> Segment {
        assert!(offset + length as usize <= MEMORY);
        Segment { address: (self.memory + offset) as u64, length, key: self.key }
    }

    pub fn bytes(&self, offset: usize, length: u32) -> Vec<u8> {
        let start = with_exposed_provenance_mut::<u8>(self.at(offset, length).address as usize);
        // SAFETY: `at` checked the range, and the memory is never freed.
        (0..length as usize).map(|index| unsafe { start.add(index).read_volatile() }).collect()
    }

    /// Replaces the start of the memory.
    pub fn write(&self, bytes: &[u8]) {
        let start = with_exposed_provenance_mut::<u8>(self.at(0, bytes.len() as u32).address as usize);
        // SAFETY: `at` checked the range, and no reference into the memory exists.
        unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    /// Makes another region of the memory.
    pub fn register(&self, access: u32) {
        created(call!(ibv_reg_mr(self.pd => Handle, self.memory => usize, MEMORY => usize, access => u32) -> Handle));
    }

    pub fn largest_mtu(&self) -> u8 {
        let mut attributes = PortAttributes::default();
        let status =
            call!(ibv_query_port(self.handle => Handle, 1 => u8, &mut attributes => *mut PortAttributes) -> i32);
        assert_eq!(status, 0);
        attributes.largest_mtu as u8
    }

    pub fn address_handle(&self, mut address: Address) -> Handle {
        created(call!(ibv_create_ah(self.pd => Handle, &mut address => *mut Address) -> Handle))
    }

    pub fn set_membership(&self, qp: Handle, gid: [u8; 16], lid: u16, member: bool) {
        let group = &Route { gid, ..Route::default() };
        let status = match member {
            true => call!(ibv_attach_mcast(qp => Handle, group => *const Route, lid => u16) -> i32),
            false => call!(ibv_detach_mcast(qp => Handle, group => *const Route, lid => u16) -> i32),
        };
        assert_eq!(status, 0);
    }

    pub fn cq(&self, entries: i32) -> Handle {
        created(
            call!(ibv_create_cq(self.handle => Handle, entries => i32, 0 => usize, self.channel => Handle, 0 => i32) -> Handle),
        )
    }

    pub fn resize(&self, cq: Handle, entries: i32) {
        assert_eq!(call!(ibv_resize_cq(cq => Handle, entries => i32) -> i32), 0);
    }

    pub fn arm(&self, cq: Handle, solicited_only: bool) {
        assert_eq!(provider!(self, arm_cq(cq, solicited_only.into())), 0);
    }

    pub fn poll(&self, cq: Handle) -> Option<Completion> {
        let mut completion = Completion::default();
        let found = provider!(self, poll_cq(cq, 1, &mut completion));
        assert!(found >= 0, "the provider cannot read a completion");
        (found == 1).then_some(completion)
    }

    pub fn notification(&self) -> Option<Handle> {
        let (mut cq, mut context) = (null_mut(), 0);
        let status =
            call!(ibv_get_cq_event(self.channel => Handle, &mut cq => *mut Handle, &mut context => *mut usize) -> i32);
        (status == 0).then_some(cq)
    }

    pub fn event(&self) -> Option<u32> {
        let mut event = Event::default();
        (call!(ibv_get_async_event(self.handle => Handle, &mut event => *mut Event) -> i32) == 0).then_some(event.kind)
    }

    pub fn srq(&self, requests: u32) -> Handle {
        let mut request = SrqRequest(0, SrqAttributes { requests, segments: SEGMENTS, limit: 0 });
        created(call!(ibv_create_srq(self.pd => Handle, &mut request => *mut SrqRequest) -> Handle))
    }

    pub fn set_limit(&self, srq: Handle, limit: u32) {
        let mut attributes = SrqAttributes { limit, ..Default::default() };
        assert_eq!(
            call!(ibv_modify_srq(srq => Handle, &mut attributes => *mut SrqAttributes, SRQ_LIMIT => i32) -> i32),
            0
        );
    }

    pub fn limit(&self, srq: Handle) -> u32 {
        let mut attributes = SrqAttributes::default();
        assert_eq!(call!(ibv_query_srq(srq => Handle, &mut attributes => *mut SrqAttributes) -> i32), 0);
        attributes.limit
    }

    /// A QP, and its number.
    pub fn qp(&self, transport: u32, cq: Handle, srq: Handle) -> (Handle, u32) {
        let mut request = qp_request(transport, cq, srq);
        let qp = call!(ibv_create_qp(self.pd => Handle, &mut request => *mut QpRequest) -> Handle);
        (qp, object::<QpHead>(qp).number)
    }

    #[track_caller]
    pub fn modify(&self, qp: Handle, mut attributes: QpAttributes, mask: i32) {
        assert_eq!(
            call!(ibv_modify_qp(qp => Handle, &mut attributes => *mut QpAttributes, mask | mask::STATE => i32) -> i32),
            0
        );
    }

    pub fn query(&self, qp: Handle) -> QpAttributes {
        let (mut attributes, mut request) = (QpAttributes::default(), [0_u64; size_of::<QpRequest>() / 8]);
        let status = call!(ibv_query_qp(qp => Handle, &mut attributes => *mut QpAttributes, mask::STATE => i32, request.as_mut_ptr() => *mut u64) -> i32);
        assert_eq!(status, 0);
        attributes
    }

    /// Posts requests as one list, so that one doorbell serves them all.
    pub fn post(&self, qp: Handle, list: &[(Request, &[Segment])]) {
        let filled = list.iter().map(|&(request, data)| Request {
            segments: data.as_ptr(),
            count: data.len() as i32,
            ..request
        });
        let mut requests: Vec<_> = filled.collect();
        let first = requests.as_ptr().expose_provenance();
        (1..requests.len()).for_each(|index| requests[index - 1].next = first + index * size_of::<Request>());
        assert_eq!(provider!(self, post_send(qp, requests.as_ptr(), &mut null_mut())), 0);
    }

    pub fn receive(&self, qp: Handle, data: &[Segment]) {
        assert_eq!(provider!(self, post_receive(qp, &receive(data), &mut null_mut())), 0);
    }

    pub fn receive_shared(&self, srq: Handle, data: &[Segment]) {
        assert_eq!(provider!(self, post_shared(srq, &receive(data), &mut null_mut())), 0);
    }
}

pub fn qp_request(transport: u32, cq: Handle, srq: Handle) -> QpRequest {
    QpRequest {
        context: 0,
        cqs: [cq; 2],
        srq,
        capacities: [DEPTH, DEPTH, SEGMENTS, SEGMENTS, INLINE_BYTES],
        transport,
        signal_all: 0,
    }
}

fn receive(data: &[Segment]) -> Receive {
    Receive { id: 0, next: 0, segments: data.as_ptr(), count: data.len() as i32 }
}
