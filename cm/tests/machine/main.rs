//! The protocol, on two machines with no device between them.

mod alternate;
mod application;
mod bad_input;
mod counters;
mod ending;
mod handshake;
mod listening;
mod pair;
mod random;
mod terms;

fn lasting<T>(value: T) -> &'static mut T {
    Box::leak(Box::new(value))
}
