//! Declaring a layout.

/// Lets a one-element tuple struct be a field, as its element is.
#[doc(hidden)]
#[macro_export]
macro_rules! newtype_field {
    ($name:ident($inner:ty) $(, $constant:item)?) => {
        impl $crate::layout::Field for $name {
            const BITS: usize = <$inner as $crate::layout::Field>::BITS;
            $($constant)?

            #[inline(always)]
            fn extract(bytes: &[u8], place: $crate::layout::Place) -> Self {
                Self(<$inner as $crate::layout::Field>::extract(bytes, place))
            }

            #[inline(always)]
            fn insert(self, bytes: &mut [u8], place: $crate::layout::Place) {
                $crate::layout::Field::insert(self.0, bytes, place);
            }
        }
    };
}

/// Declares a format of fixed size. Field `x` gets `x()`, `set_x()` and `with_x()`.
///
/// See the [module](mod@crate::layout) for an example.
#[macro_export]
macro_rules! layout {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident[$size:expr] {
            $($(#[$field_meta:meta])* $field:ident: $type:ty = $place:expr),* $(,)?
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        $vis struct $name(pub [u8; $size]);

        impl $name {
            /// The size in bytes.
            pub const SIZE: usize = $size;

            /// A value with every bit clear.
            #[inline]
            pub const fn new() -> Self {
                Self([0; $size])
            }

            /// Copies a value from the start of `bytes`, unless they are too few.
            #[inline]
            pub fn read(bytes: &[u8]) -> Option<Self> {
                bytes.first_chunk().copied().map(Self)
            }

            $($crate::layout::paste! {
                $(#[$field_meta])*
                #[inline(always)]
                pub fn $field(&self) -> $type {
                    $crate::layout::Field::extract(&self.0, const { $place.checked::<$type>($size) })
                }

                #[doc = concat!("Sets [`", stringify!($field), "`](Self::", stringify!($field), ").")]
                #[inline(always)]
                pub fn [<set_ $field>](&mut self, value: $type) {
                    $crate::layout::Field::insert(value, &mut self.0, const { $place.checked::<$type>($size) });
                }

                #[doc = concat!("A copy with another [`", stringify!($field), "`](Self::", stringify!($field), ").")]
                #[inline(always)]
                #[must_use]
                pub fn [<with_ $field>](mut self, value: $type) -> Self {
                    self.[<set_ $field>](value);
                    self
                }
            })*
        }

        impl $crate::layout::Layout for $name {
            const NAME: &'static str = stringify!($name);
            const FIELDS: &'static [$crate::layout::FieldInfo] = &[$(
                $crate::layout::FieldInfo {
                    name: stringify!($field),
                    place: $place.checked::<$type>($size),
                    parts: <$type as $crate::layout::Field>::PARTS,
                    codes: <$type as $crate::layout::Field>::CODES,
                }
            ),*];
        }

        $crate::newtype_field!(
            $name([u8; $size]),
            const PARTS: &'static [$crate::layout::FieldInfo] = <Self as $crate::layout::Layout>::FIELDS;
        );

        impl Default for $name {
            fn default() -> Self {
                Self::new()
            }
        }

        impl AsRef<[u8]> for $name {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        impl AsMut<[u8]> for $name {
            fn as_mut(&mut self) -> &mut [u8] {
                &mut self.0
            }
        }

        impl ::core::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                f.debug_struct(stringify!($name))$(.field(stringify!($field), &self.$field()))*.finish()
            }
        }
    )*};
}
