//! Fixed-size tables with typed indices, and intrusive lists of their entries.

use core::marker::PhantomData;
use core::ops::{Index, IndexMut};

use bareib_verbs::Wait;
use bareib_verbs::platform::{Platform, PlatformError};
use bareib_verbs::raw::Array;

/// The typed index of a [`Table`].
pub trait Key: Copy {
    fn new(index: u16) -> Self;
    fn index(self) -> u16;

    #[inline(always)]
    fn to_usize(self) -> usize {
        self.index().into()
    }
}

/// Declares a [`Key`].
macro_rules! key {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name(u16);

        impl $crate::table::Key for $name {
            #[inline(always)]
            fn new(index: u16) -> Self {
                Self(index)
            }

            #[inline(always)]
            fn index(self) -> u16 {
                self.0
            }
        }
    };
}
pub(crate) use key;

/// An array whose length is chosen at start-up.
pub struct Table<K, T>(Array<T>, PhantomData<K>);

impl<K: Key, T> Table<K, T> {
    pub fn new(
        wait: Wait,
        platform: &impl Platform,
        len: u16,
        mut create_entry: impl FnMut(K) -> T,
    ) -> Result<Self, PlatformError> {
        Ok(Self(Array::new(wait, platform, len.into(), |index| create_entry(K::new(index as u16)))?, PhantomData))
    }

    pub fn keys(&self) -> impl Iterator<Item = K> + use<K, T> {
        (0..self.0.len() as u16).map(K::new)
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &T)> {
        self.keys().zip(self.0.iter())
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (K, &mut T)> {
        self.keys().zip(self.0.iter_mut())
    }

    #[inline(always)]
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        &mut self.0
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }
}

impl<K: Key, T> Index<K> for Table<K, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, key: K) -> &T {
        &self.0[key.to_usize()]
    }
}

impl<K: Key, T> IndexMut<K> for Table<K, T> {
    #[inline(always)]
    fn index_mut(&mut self, key: K) -> &mut T {
        &mut self.0[key.to_usize()]
    }
}

const NULL_INDEX: u16 = u16::MAX;

/// Each entry's successor in its [`List`]. An entry is in at most one list per `Links`.
pub struct Links<K>(Table<K, u16>);

impl<K: Key> Links<K> {
    pub fn new(wait: Wait, platform: &impl Platform, len: u16) -> Result<Self, PlatformError> {
        Table::new(wait, platform, len, |_| NULL_INDEX).map(Self)
    }
}

/// A singly linked FIFO list.
#[derive(Clone, Copy, Debug)]
pub struct List<K> {
    head: u16,
    tail: u16,
    key: PhantomData<K>,
}

impl<K> Default for List<K> {
    fn default() -> Self {
        Self { head: NULL_INDEX, tail: NULL_INDEX, key: PhantomData }
    }
}

impl<K: Key> List<K> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head == NULL_INDEX
    }

    #[inline(always)]
    pub fn front(&self) -> Option<K> {
        (!self.is_empty()).then(|| K::new(self.head))
    }

    #[inline(always)]
    pub fn push_back(&mut self, links: &mut Links<K>, key: K) {
        if self.is_empty() {
            self.head = key.index();
        } else {
            links.0[K::new(self.tail)] = key.index();
        }
        self.tail = key.index();
    }

    #[inline(always)]
    pub fn push_front(&mut self, links: &mut Links<K>, key: K) {
        if self.is_empty() {
            self.tail = key.index();
        }
        links.0[key] = core::mem::replace(&mut self.head, key.index());
    }

    #[inline(always)]
    pub fn pop_front(&mut self, links: &Links<K>) -> Option<K> {
        self.front().inspect(|key| self.head = if self.head == self.tail { NULL_INDEX } else { links.0[*key] })
    }

    /// Moves all entries of `other` to the end of this list.
    pub fn append(&mut self, links: &mut Links<K>, other: Self) {
        if self.is_empty() {
            *self = other;
        } else if !other.is_empty() {
            links.0[K::new(self.tail)] = other.head;
            self.tail = other.tail;
        }
    }

    pub fn iter(mut self, links: &Links<K>) -> impl Iterator<Item = K> {
        core::iter::from_fn(move || self.pop_front(links))
    }
}

/// The unused keys of a table, reused in FIFO order.
pub struct FreeList<K> {
    links: Links<K>,
    keys: List<K>,
    len: u16,
}

impl<K: Key> FreeList<K> {
    /// Creates a list that holds the keys `0..len`.
    pub fn new(wait: Wait, platform: &impl Platform, len: u16) -> Result<Self, PlatformError> {
        let mut list = Self { links: Links::new(wait, platform, len)?, keys: List::default(), len: 0 };
        (0..len).for_each(|index| list.push(K::new(index)));
        Ok(list)
    }

    pub fn len(&self) -> u16 {
        self.len
    }

    /// The key that [`pop`](Self::pop) would return.
    pub fn peek(&self) -> Option<K> {
        self.keys.front()
    }

    pub fn pop(&mut self) -> Option<K> {
        self.keys.pop_front(&self.links).inspect(|_| self.len -= 1)
    }

    pub fn push(&mut self, key: K) {
        self.keys.push_back(&mut self.links, key);
        self.len += 1;
    }
}
