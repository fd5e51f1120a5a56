//! Gives libFuzzer the target of this name.
#![no_main]

bareib_fuzz::fuzz!(scsi);
