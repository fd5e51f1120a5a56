//! The C libraries of the Linux machine. They are found as the program runs, since the host need not have them.
#![expect(unsafe_code, reason = "calls a C library")]

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::null_mut;
use std::sync::Once;

use crate::abi::Handle;

/// libibverbs and the C library come with these.
const LIBRARIES: [&CStr; 2] = [c"librdmacm.so.1", c"libibumad.so.3"];
/// Binds lazily, and lets a search of the whole program find the symbols.
const LAZY_AND_GLOBAL: c_int = 0x101;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> Handle;
    fn dlsym(library: Handle, name: *const c_char) -> Handle;
}

pub fn symbol(name: &str) -> Handle {
    static LOADED: Once = Once::new();
    LOADED.call_once(|| {
        for library in LIBRARIES {
            // SAFETY: loading them runs only their own harmless constructors.
            assert!(!unsafe { dlopen(library.as_ptr(), LAZY_AND_GLOBAL) }.is_null(), "cannot load {library:?}");
        }
    });
    // SAFETY: the name ends with a zero.
    let address = unsafe { dlsym(null_mut(), CString::new(name).unwrap().as_ptr()) };
    assert!(!address.is_null(), "no library has {name}");
    address
}

/// Calls a function of those libraries, which must have the signature that is written here.
macro_rules! call {
    ($name:ident($($value:expr => $type:ty),*) -> $result:ty) => {{
        let address = $crate::library::symbol(stringify!($name));
        // SAFETY: the signature is the library's, and every handle came from it and is live.
        unsafe { std::mem::transmute::<$crate::abi::Handle, unsafe extern "C" fn($($type),*) -> $result>(address)($($value),*) }
    }};
}
pub(crate) use call;

/// Checks a result that is negative on failure.
#[track_caller]
pub fn succeed(status: i32) -> i32 {
    assert!(status >= 0, "{}", std::io::Error::last_os_error());
    status
}
