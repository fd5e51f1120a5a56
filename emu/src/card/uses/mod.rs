//! Names what a driver uses of a card, for a [`Recorder`](crate::usage::Recorder).

mod commands;
mod registers;
mod requests;
