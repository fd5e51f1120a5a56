//! What all objects share: a checked reference to a slot of a [`Table`], and an owner.

mod table;

use core::marker::PhantomData;

pub use table::{Key, Kind, Lifecycle, Slot, Table};

use crate::driver::Driver;
use crate::{Buffers, Device, Error, Wait};

/// A reference to an object that may have gone.
pub struct Object<D: Driver> {
    pub device: &'static Device<D>,
    pub key: Key,
}

impl<D: Driver> Clone for Object<D> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<D: Driver> Copy for Object<D> {}

impl<D: Driver> PartialEq for Object<D> {
    fn eq(&self, other: &Self) -> bool {
        self.device == other.device && self.key == other.key
    }
}

impl<D: Driver> Object<D> {
    pub fn retire(self) {
        self.device.retire(self.key);
    }

    /// Keeps `parent` from being torn down before this object is.
    pub fn depend_on(self, parent: Self) -> Result<(), Error> {
        if self.device != parent.device {
            return Err(Error::WrongDevice);
        }
        self.device.table(parent.key.kind).add_user(parent.key)?;
        self.device.table(self.key.kind).add_parent(self.key.index, parent.key);
        Ok(())
    }

    /// Retires the object and tears it down. Gives the buffers that were still posted to it.
    pub async fn destroy(self, wait: Wait) -> Result<Buffers, Error> {
        let mut control = self.device.control(wait).await;
        let (Key { kind, index, .. }, table) = (self.key, self.device.table(self.key.kind));
        self.retire();
        let mut buffers = Buffers::new();
        // Its users, and older retirements of its kind, go first.
        while table.holds(self.key)
            && let Some(next) = control.doomed()
        {
            let theirs = control.tear_down(next.0, next.1).await;
            if next == (kind, index) {
                buffers = theirs;
            }
        }
        control.reap().await;
        self.device.quiesce(wait);
        if table.holds(self.key) { Err(Error::InUse) } else { Ok(buffers) }
    }
}

/// Retires its object when dropped, even by a creation that failed or was cancelled half-way.
pub struct Owned<D: Driver>(pub Object<D>);

impl<D: Driver> Drop for Owned<D> {
    fn drop(&mut self) {
        self.0.retire();
    }
}

/// Holds a borrow until it is dropped, not merely until its last use.
#[derive(Default)]
pub struct Borrow<'a>(PhantomData<&'a ()>);

impl Drop for Borrow<'_> {
    fn drop(&mut self) {}
}

/// Gives a reference to an object the methods and traits that they all have.
macro_rules! reference {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        ///
        /// It does not keep the object alive. Once that is retired, calls through it are refused.
        pub struct $name<D: Driver>(pub(crate) $crate::object::Object<D>);

        impl<D: Driver> $name<D> {
            /// The device that it is on.
            #[inline]
            pub fn device(self) -> &'static $crate::Device<D> {
                self.0.device
            }

            /// Stops the object's events and leaves its destruction to a task. Any context may call it.
            pub fn retire(self) {
                self.0.retire();
            }
        }

        impl<D: Driver> Clone for $name<D> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<D: Driver> Copy for $name<D> {}

        impl<D: Driver> PartialEq for $name<D> {
            fn eq(&self, other: &Self) -> bool {
                self.0 == other.0
            }
        }

        impl<D: Driver> Eq for $name<D> {}

        impl<D: Driver> core::fmt::Debug for $name<D> {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                write!(f, "{:?} in slot {}", self.0.key.kind, self.0.key.index)
            }
        }
    };
}
pub(crate) use reference;
