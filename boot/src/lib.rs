//! Makes a bootable image of a program: the entry code, the linker script and the panic handler.
//!
//! An image is a `#![no_std]`, `#![no_main]` binary for `x86_64-unknown-none`, built with
//! `-Crelocation-model=static -Clink-arg=-Tbareib.ld`. QEMU boots it with `-kernel`, and GRUB with `multiboot2`.
//! [`entry!`] makes firmware, and [`cases!`] a test image.
//!
//! ```no_run
//! use bareib_kernel::{pci, println};
//! use bareib_verbs::Wait;
//!
//! bareib_boot::entry!(first_device);
//!
//! async fn first_device(wait: Wait) -> Result<(), &'static str> {
//!     println!("{}", pci::devices(wait).next().ok_or("no PCI device")?);
//!     Ok(())
//! }
//! ```
#![no_std]

mod card;
#[doc(hidden)]
pub mod cases;
#[cfg(target_os = "none")]
mod entry;
mod error;
mod stack;

pub use card::{Card, Hca, first_card, is_supported};
#[doc(inline)]
pub use cases::path_to_target;
pub use error::Error;
pub use stack::{Stack, StackConfig, with_stack};

#[doc(hidden)]
pub use bareib_kernel as kernel;

/// The size in bytes of the tasks' stack, unless [`entry!`] is given another.
pub const DEFAULT_STACK_SIZE: usize = 4 << 20;

/// Names the image's program, an `async fn(Wait) -> Result<(), impl Display>`.
///
/// The machine stops when it returns, and an error is printed as one line.
/// `entry!(main, stack_size = 8 << 20)` asks for another size of stack.
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        $crate::entry!($main, stack_size = $crate::DEFAULT_STACK_SIZE);
    };
    ($main:path, stack_size = $size:expr) => {
        #[unsafe(no_mangle)]
        static BAREIB_PROGRAM: $crate::kernel::Program = $crate::kernel::Program::new(
            |wait| $crate::kernel::Outcome::report($crate::kernel::block_on(wait, ::core::pin::pin!($main(wait)))),
            $size,
        );
    };
}
