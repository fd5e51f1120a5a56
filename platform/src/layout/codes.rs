//! Numbers with named values.

/// Declares a number with named values. Unlike an enum, it keeps a value that has no name.
///
/// ```
/// bareib_platform::codes! {
///     /// An example.
///     pub struct Speed(u8) {
///         /// 2.5 Gb/s a lane.
///         SDR = 1,
///     }
/// }
/// assert_eq!(format!("{:?} {:?}", Speed(1), Speed(9)), "SDR Speed(0x9)");
/// ```
#[macro_export]
macro_rules! codes {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident($inner:ty) {
            $($(#[$code_meta:meta])* $code:ident = $value:expr),* $(,)?
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis struct $name(pub $inner);

        impl $name {
            $($(#[$code_meta])* pub const $code: Self = Self($value);)*

            /// The value's name, if it has one.
            pub const fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$code => Some(stringify!($code)),)*
                    _ => None,
                }
            }
        }

        $crate::newtype_field!(
            $name($inner),
            const CODES: &'static [(u64, &'static str)] = &[$((Self::$code.0 as u64, stringify!($code))),*];
        );

        impl ::core::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => write!(f, "{}({:#x})", stringify!($name), self.0),
                }
            }
        }
    )*};
}
