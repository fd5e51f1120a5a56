//! Unit tests of a poll group, against a fake queue pair and a fake disk.

mod buffer_pool;
mod fixture;
mod requests;
