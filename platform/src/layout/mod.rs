//! Formats as tables of named fields: big-endian, unless their places come from [`little`].
//!
//! Packets, management datagrams and the cards' contexts are all declared with [`layout!`](crate::layout!).
//! A layout is its own bytes, so whatever it does not name survives a round trip.
//!
//! ```
//! use bareib_platform::layout;
//! use bareib_platform::layout::{at, flag, word};
//!
//! layout! {
//!     /// An example.
//!     pub struct Route[8] {
//!         /// The destination LID.
//!         lid: u16 = at(2),
//!         /// Its service level.
//!         level: u8 = word(4, 31, 28),
//!         /// Whether it is in use.
//!         valid: bool = flag(4, 0),
//!     }
//! }
//!
//! let route = Route::new().with_lid(7).with_level(3).with_valid(true);
//! assert_eq!(route.0, [0, 0, 0, 7, 0x30, 0, 0, 1]);
//! assert_eq!(Route::read(&route.0).map(|route| route.lid()), Some(7));
//! ```

mod codes;
mod field;
mod macros;
mod place;

pub use field::Field;
#[doc(hidden)]
pub use pastey::paste;
pub use place::{Place, at, bits, flag, little, word};

/// A field's name and place, for code that walks a layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldInfo {
    /// The name of its getter.
    pub name: &'static str,
    /// Where it lies.
    pub place: Place,
    /// Its type's [`Field::PARTS`], placed from its own start.
    pub parts: &'static [FieldInfo],
    /// Its type's [`Field::CODES`].
    pub codes: &'static [(u64, &'static str)],
}

/// What every type declared with [`layout!`](crate::layout!) offers to generic code.
pub trait Layout: Copy + Default + AsRef<[u8]> + AsMut<[u8]> {
    /// The type's name.
    const NAME: &'static str;
    /// Its named fields, as declared.
    const FIELDS: &'static [FieldInfo];
}
