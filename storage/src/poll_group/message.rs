//! The only message between poll groups: a request has been granted its range lock.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use bareib_verbs::Wait;
use bareib_verbs::platform::{MAX_CPUS, Platform, PlatformError};
use heapless::Vec;
use spin::mutex::SpinMutex;

use super::RequestId;
use crate::logical_unit::LockOwner;
use crate::table::{Key, Links, List};

struct Mailbox {
    links: Links<RequestId>,
    requests: List<RequestId>,
}

/// One mailbox per poll group. Callers have interrupts masked.
pub struct Mailboxes {
    mailboxes: Vec<SpinMutex<Mailbox>, MAX_CPUS>,
    /// A bit for each mailbox that is not empty.
    pending_cpus: AtomicU32,
}

impl Mailboxes {
    pub fn new(
        wait: Wait,
        platform: &impl Platform,
        cpu_count: usize,
        request_count: u16,
    ) -> Result<Self, PlatformError> {
        let create_mailbox = |_| {
            Ok(SpinMutex::new(Mailbox { links: Links::new(wait, platform, request_count)?, requests: List::default() }))
        };
        let mailboxes = (0..cpu_count).map(create_mailbox).collect::<Result<_, PlatformError>>()?;
        Ok(Self { mailboxes, pending_cpus: AtomicU32::new(0) })
    }

    #[inline(always)]
    pub fn get_pending_cpus(&self) -> u32 {
        self.pending_cpus.load(SeqCst)
    }

    #[cold]
    pub(super) fn send_grant(&self, owner: LockOwner) {
        let Mailbox { links, requests } = &mut *self.mailboxes[usize::from(owner.cpu)].lock();
        requests.push_back(links, RequestId::new(owner.request));
        self.pending_cpus.fetch_or(1 << owner.cpu, SeqCst);
    }

    /// Empties the mailbox of `cpu` into `handle_grant`.
    #[cold]
    pub(super) fn receive_grants(&self, cpu: u16, handle_grant: impl FnMut(RequestId)) {
        let Mailbox { links, requests } = &mut *self.mailboxes[usize::from(cpu)].lock();
        self.pending_cpus.fetch_and(!(1 << cpu), SeqCst);
        core::mem::take(requests).iter(links).for_each(handle_grant);
    }
}
