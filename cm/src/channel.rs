//! Events that wait in one ordered queue, for applications that want them outside interrupt context.

use bareib_verbs::driver::{Driver, MaskOf};
use bareib_verbs::sync::{Lock, Signal};
use bareib_verbs::{Guid, Wait};
use heapless::binary_heap::{BinaryHeap, BinaryHeapView, Min};
use heapless::{Deque, Vec, VecView};
use spin::Once;
use static_cell::ConstStaticCell;

use crate::identifier::Owner;
use crate::{Error, Event, IdRef, Manager};

/// The most events that an identifier can have unread.
///
/// The longest run starts at `load_alternate`: migrated, delayed, the answer, migrated, the peer's
/// own alternate path, its disconnection, the end of timewait, and the device's removal.
const RESERVE: usize = 8;
/// How many devices a channel spans.
const DEVICES: usize = 8;

/// An event, taken out of a channel.
#[non_exhaustive]
pub struct Queued<D: Driver> {
    /// The identifier. With a request it is new, and belongs to the channel too.
    pub id: IdRef<D>,
    /// The identifier's context. A request's starts as its listener's.
    pub context: u64,
    /// What happened.
    pub event: Event,
}

impl<D: Driver> core::fmt::Debug for Queued<D> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "{:?} with context {}: {:?}", self.id, self.context, self.event)
    }
}

struct Member<D: Driver> {
    id: Option<IdRef<D>>,
    context: u64,
    reported: u32,
    /// The listener, while the request that made this member is unread.
    listener: Option<u16>,
    /// How many members name this one as their listener.
    unread_requests: u16,
    /// Each with its place in the channel's order.
    events: Deque<(u64, Event), RESERVE>,
    /// Whether it has an entry in the order.
    listed: bool,
}

struct Tables<D: Driver, const N: usize> {
    members: Vec<Member<D>, N>,
    free: Vec<u16, N>,
    order: BinaryHeap<(u64, u16), Min, N>,
}

/// Room for a [`Channel`] of `N` identifiers, to be put in a `static`. It takes no space in the image.
pub struct ChannelStorage<D: Driver, const N: usize> {
    tables: ConstStaticCell<Tables<D, N>>,
    channel: Once<Channel<D>>,
}

impl<D: Driver, const N: usize> ChannelStorage<D, N> {
    /// What each of the `N` takes, besides its place in its manager.
    pub const BYTES_PER_IDENTIFIER: usize = size_of::<Member<D>>() + size_of::<u16>() + size_of::<(u64, u16)>();

    /// Storage for a channel that has no device yet.
    #[expect(clippy::new_without_default, reason = "it is only of use in a static, which `Default` cannot fill")]
    pub const fn new() -> Self {
        const { assert!(N <= u16::MAX as usize, "a channel has up to 65,535 identifiers") };
        let tables = Tables { members: Vec::new(), free: Vec::new(), order: BinaryHeap::new() };
        Self { tables: ConstStaticCell::new(tables), channel: Once::new() }
    }

    /// The channel. [Attach](Channel::attach) the managers that it is to use.
    pub fn open(&'static self) -> &'static Channel<D> {
        self.channel.call_once(|| {
            let Tables { members, free, order } = self.tables.take();
            let vacant = |_| Member {
                id: None,
                context: 0,
                reported: 0,
                listener: None,
                unread_requests: 0,
                events: Deque::new(),
                listed: false,
            };
            members.extend((0..N).map(vacant));
            free.extend(0..N as u16);
            let queue = Queue { managers: Vec::new(), members, free, order, pushed: 0 };
            Channel { queue: Lock::new(queue), changed: Signal::new() }
        })
    }
}

/// Its lock is taken before a manager's, never after.
struct Queue<D: Driver> {
    managers: Vec<&'static Manager<D>, DEVICES>,
    members: &'static mut [Member<D>],
    free: &'static mut VecView<u16>,
    /// For each member with events, a place that is no later than that of its oldest.
    order: &'static mut BinaryHeapView<(u64, u16), Min>,
    pushed: u64,
}

/// Owns identifiers, on any number of devices, and queues their events in the order that they happened.
pub struct Channel<D: Driver> {
    queue: Lock<MaskOf<D>, Queue<D>>,
    changed: Signal<MaskOf<D>>,
}

impl<D: Driver> Channel<D> {
    /// Lets identifiers be made on the device of `manager`.
    pub fn attach(&self, manager: &'static Manager<D>) -> Result<(), Error> {
        let managers = &mut self.queue.lock().managers;
        if managers.iter().any(|attached| core::ptr::eq(*attached, manager)) {
            return Ok(());
        }
        managers.push(manager).map_err(|_| Error::Invalid("a channel spans at most 8 devices"))
    }

    /// Makes an identifier on the device with this node GUID. Each of its events carries `context`.
    pub fn create(&'static self, device: Guid, context: u64) -> Result<IdRef<D>, Error> {
        let mut queue = self.queue.lock();
        let manager = queue.managers.iter().find(|manager| manager.device().guid() == device);
        let manager = *manager.ok_or(Error::UnknownDevice(device))?;
        let member = queue.admit(context, |member| manager.create_for(Owner::Queued { channel: self, member }))?;
        queue.member(member).id.ok_or(Error::Stale)
    }

    /// Changes the context that an identifier's events carry, unread ones included.
    pub fn set_context(&self, id: IdRef<D>, context: u64) -> Result<(), Error> {
        let member = self.member_of(id)?;
        self.queue.lock().holding(member, id).map(|member| member.context = context)
    }

    /// Destroys an identifier with its unread events, and tells how many were read.
    ///
    /// For a listener, that counts its requests; those that are unread are rejected.
    pub fn destroy(&self, wait: Wait, id: IdRef<D>) -> Result<u32, Error> {
        let member = self.member_of(id)?;
        let reported = self.release(member, id);
        id.destroy(wait);
        reported.ok_or(Error::Stale)
    }

    /// Destroys every identifier that it owns. It can be used again afterwards.
    pub fn close(&self, wait: Wait) {
        let ids = (0..).map_while(|index| self.queue.lock().members.get(index).map(|member: &Member<D>| member.id));
        ids.flatten().for_each(|id| id.destroy(wait));
    }

    /// Takes the oldest event, if there is one. Any context may call it.
    pub fn poll(&self) -> Option<Queued<D>> {
        let mut queue = self.queue.lock();
        loop {
            let (place, index) = queue.order.pop()?;
            let member = queue.member(index);
            member.listed = false;
            let is_oldest = member.events.front().is_some_and(|(oldest, _)| *oldest == place);
            let taken = if is_oldest { queue.take(index) } else { None };
            queue.list(index);
            if taken.is_some() {
                return taken;
            }
        }
    }

    /// Waits for the oldest event. Dropping the future loses nothing.
    pub async fn next(&self, wait: Wait) -> Queued<D> {
        self.changed.until(wait, || self.poll()).await
    }

    fn member_of(&self, id: IdRef<D>) -> Result<u16, Error> {
        let (channel, member) = id.membership()?;
        if core::ptr::eq(channel, self) { Ok(member) } else { Err(Error::NotInChannel) }
    }

    pub(crate) fn has_unread(&self, member: u16) -> bool {
        !self.queue.lock().member(member).events.is_empty()
    }

    pub(crate) async fn next_of(&self, wait: Wait, member: u16, id: IdRef<D>) -> Result<Event, Error> {
        let check = || {
            let mut queue = self.queue.lock();
            queue.holding(member, id)?;
            Ok(queue.take(member).map(|queued| queued.event))
        };
        self.changed.until(wait, || check().transpose()).await
    }

    pub(crate) async fn next_for_listener(&self, wait: Wait, member: u16, id: IdRef<D>) -> Result<Queued<D>, Error> {
        let check = || {
            let mut queue = self.queue.lock();
            queue.holding(member, id)?;
            match (queue.oldest_request(member), id.state()?) {
                (Some(request), _) => Ok(queue.take(request)),
                (None, crate::State::Listening) => Ok(None),
                (None, crate::State::Closed) => Err(Error::DeviceRemoved),
                (None, state) => Err(Error::WrongState(state)),
            }
        };
        self.changed.until(wait, || check().transpose()).await
    }

    /// Queues an event of `id`. For a request, `member` is the listener.
    pub(crate) fn push(&'static self, mut member: u16, id: IdRef<D>, event: Event) {
        let mut queue = self.queue.lock();
        if let Some(listener) = event.listener() {
            let context = queue.holding(member, IdRef { id: listener, ..id }).map(|listener| listener.context);
            let adopt = |member| {
                let owner = Owner::Queued { channel: self, member };
                id.manager.step(|machine, _| machine.set_owner(id.id, owner)).map(|()| id)
            };
            let Ok(request) = context.and_then(|context| queue.admit(context, adopt)) else {
                // The peer asks again, and finds room or no listener.
                let _ = id.manager.step(|machine, _| machine.ignore(id.id));
                return;
            };
            queue.member(request).listener = Some(member);
            queue.member(member).unread_requests += 1;
            member = request;
        }
        queue.pushed += 1;
        let place = queue.pushed;
        // Another CPU may have retired it since the event was made.
        if let Ok(held) = queue.holding(member, id) {
            let pushed = held.events.push_back((place, event));
            debug_assert!(pushed.is_ok());
            queue.list(member);
        }
        drop(queue);
        self.changed.notify();
    }

    /// Frees the member of an identifier, and tells how many of its events were read.
    pub(crate) fn release(&self, member: u16, id: IdRef<D>) -> Option<u32> {
        let mut queue = self.queue.lock();
        let reported = queue.holding(member, id).ok()?.reported;
        queue.vacate(member);
        while let Some(request) = queue.oldest_request(member) {
            if let Some(id) = queue.vacate(request) {
                let _ = id.manager.step(|machine, now| machine.retire(now, id.id));
            }
        }
        debug_assert_eq!(queue.member(member).unread_requests, 0);
        drop(queue);
        self.changed.notify();
        Some(reported)
    }
}

impl<D: Driver> Queue<D> {
    fn member(&mut self, index: u16) -> &mut Member<D> {
        &mut self.members[usize::from(index)]
    }

    fn holding(&mut self, index: u16, id: IdRef<D>) -> Result<&mut Member<D>, Error> {
        Some(self.member(index)).filter(|member| member.id == Some(id)).ok_or(Error::Stale)
    }

    /// Gives a free member to the identifier that `bind` ties to it.
    fn admit(&mut self, context: u64, bind: impl FnOnce(u16) -> Result<IdRef<D>, Error>) -> Result<u16, Error> {
        let index = *self.free.last().ok_or(Error::ChannelFull(self.members.len()))?;
        let id = bind(index)?;
        self.free.pop();
        let member = self.member(index);
        (member.id, member.context, member.reported) = (Some(id), context, 0);
        Ok(index)
    }

    fn vacate(&mut self, index: u16) -> Option<IdRef<D>> {
        self.free.extend([index]);
        self.leave_listener(index);
        self.member(index).events.clear();
        self.member(index).id.take()
    }

    fn leave_listener(&mut self, index: u16) -> Option<u16> {
        self.member(index).listener.take().inspect(|listener| self.member(*listener).unread_requests -= 1)
    }

    /// Puts a member that has events into the order, unless it is there.
    fn list(&mut self, index: u16) {
        let member = &mut self.members[usize::from(index)];
        if let (false, Some((oldest, _))) = (member.listed, member.events.front()) {
            member.listed = self.order.push((*oldest, index)).is_ok();
        }
    }

    fn take(&mut self, index: u16) -> Option<Queued<D>> {
        let member = self.member(index);
        let (_, event) = member.events.pop_front()?;
        let queued = Queued { id: member.id?, context: member.context, event };
        let counted = self.leave_listener(index).unwrap_or(index);
        self.member(counted).reported += 1;
        Some(queued)
    }

    fn oldest_request(&self, listener: u16) -> Option<u16> {
        let listed = self.order.iter().map(|(_, index)| (&self.members[usize::from(*index)], *index));
        let requests = listed.filter(|(member, _)| member.listener == Some(listener));
        let requests = requests.take(self.members[usize::from(listener)].unread_requests.into());
        requests.min_by_key(|(member, _)| member.events.front().map(|(place, _)| *place)).map(|(_, index)| index)
    }
}
