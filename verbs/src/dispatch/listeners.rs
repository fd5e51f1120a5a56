//! A list of handlers whose nodes its clients provide.

use core::ptr;

use crate::sync::{InterruptMask, Lock};

type Next<M, H> = Option<&'static Listener<M, H>>;

struct Link<M: 'static, H: 'static> {
    next: Next<M, H>,
    /// The order of registration, from 1; 0 while it is in no list.
    ticket: u64,
}

/// A handler and its place in a list.
pub struct Listener<M: 'static, H: 'static> {
    handler: H,
    link: Lock<M, Link<M, H>>,
}

impl<M, H> Listener<M, H> {
    pub const fn new(handler: H) -> Self {
        Self { handler, link: Lock::new(Link { next: None, ticket: 0 }) }
    }
}

/// Listeners in the order that they came. The head's ticket is the last that was given out.
pub struct Listeners<M: 'static, H: 'static>(Lock<M, Link<M, H>>);

impl<M: InterruptMask, H: Copy> Listeners<M, H> {
    pub fn new() -> Self {
        Self(Lock::new(Link { next: None, ticket: 0 }))
    }

    fn walk(head: &Link<M, H>) -> impl Iterator<Item = &'static Listener<M, H>> + use<M, H> {
        core::iter::successors(head.next, |listener| listener.link.lock().next)
    }

    /// Appends `listener`, unless it is in a list already.
    #[must_use]
    pub fn add(&self, listener: &'static Listener<M, H>) -> bool {
        let mut head = self.0.lock();
        {
            let mut link = listener.link.lock();
            if link.ticket != 0 {
                return false;
            }
            head.ticket += 1;
            link.ticket = head.ticket;
        }
        match Self::walk(&head).last() {
            Some(last) => last.link.lock().next = Some(listener),
            None => head.next = Some(listener),
        }
        true
    }

    /// Takes `listener` out, if it is in this list.
    pub fn remove(&self, listener: &Listener<M, H>) {
        let mut head = self.0.lock();
        let leads_to_it = |next: Next<M, H>| next.is_some_and(|next| ptr::eq(next, listener));
        let unlink = || core::mem::replace(&mut *listener.link.lock(), Link { next: None, ticket: 0 }).next;
        if leads_to_it(head.next) {
            head.next = unlink();
        } else if let Some(before) = Self::walk(&head).find(|before| leads_to_it(before.link.lock().next)) {
            let after = unlink();
            before.link.lock().next = after;
        }
    }

    /// Calls each handler that is in the list now and still is at its turn, with no lock held.
    pub fn for_each(&self, mut call: impl FnMut(H)) {
        let newest = self.0.lock().ticket;
        let mut served = 0;
        // A handler may remove any listener, so the place is kept by ticket, not by pointer.
        while let Some((ticket, handler)) = self.first_after(served).filter(|(ticket, _)| *ticket <= newest) {
            served = ticket;
            call(handler);
        }
    }

    fn first_after(&self, served: u64) -> Option<(u64, H)> {
        let head = self.0.lock();
        Self::walk(&head)
            .map(|listener| (listener.link.lock().ticket, listener.handler))
            .find(|(ticket, _)| *ticket > served)
    }
}
