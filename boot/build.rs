//! Lets the linker find `bareib.ld` for every image that depends on this crate.

fn main() {
    println!("cargo::rustc-link-search={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=bareib.ld");
}
