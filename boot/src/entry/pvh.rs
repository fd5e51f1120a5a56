//! The PVH boot protocol, by which QEMU and other hypervisors start an ELF file with no boot loader.

use core::arch::global_asm;
use core::ffi::{CStr, c_char};
use core::slice;

use bareib_kernel::BootInfo;

use super::{BASE, span, usable};

const NOTE_ENTRY_POINT: u32 = 18;
const MAGIC: u32 = 0x336e_c578;
const FIRST_VERSION_WITH_MAP: u32 = 1;
const RAM: u32 = 1;
const RSDP_SIZE: usize = 36;

#[repr(C)]
struct StartInfo {
    magic: u32,
    version: u32,
    flags: u32,
    module_count: u32,
    modules: *const Module,
    command_line: *const c_char,
    rsdp: *const u8,
    map: *const MapEntry,
    map_length: u32,
}

#[repr(C)]
struct Module {
    start: u64,
    size: u64,
}

#[repr(C)]
struct MapEntry {
    start: u64,
    size: u64,
    kind: u32,
    reserved: u32,
}

global_asm!(
    ".pushsection .note.Xen, \"a\", @note",
    ".balign 4",
    ".long 4, 8, {NOTE_ENTRY_POINT}",
    ".asciz \"Xen\"",
    ".quad bareib_pvh_entry - {BASE}",
    ".popsection",
    ".code32",
    ".global bareib_pvh_entry",
    "bareib_pvh_entry:",
    "    mov %ebx, %edi",
    "    xor %ebp, %ebp",
    "    mov ${start} - {BASE}, %esi",
    "    jmp bareib_long_mode",
    ".code64",
    NOTE_ENTRY_POINT = const NOTE_ENTRY_POINT,
    BASE = const BASE,
    start = sym start,
    options(att_syntax),
);

unsafe extern "sysv64" fn start(info: *const StartInfo, moved_by: u64) -> ! {
    // SAFETY: the loader passes this structure, and all that it points to, below 4 GiB.
    let info = unsafe { info.read_unaligned() };
    // Without a map there is no RAM, which the kernel reports.
    let has_map = info.magic == MAGIC && info.version >= FIRST_VERSION_WITH_MAP;
    let length = if has_map { info.map_length as usize } else { 0 };
    // SAFETY: as above.
    let map = (0..length).map(|index| unsafe { info.map.add(index).read_unaligned() });
    // SAFETY: as above.
    let command_line = (has_map && !info.command_line.is_null()).then(|| unsafe { CStr::from_ptr(info.command_line) });
    // SAFETY: as above.
    let module = (has_map && info.module_count > 0).then(|| unsafe { info.modules.read_unaligned() });
    // SAFETY: as above.
    let rsdp = (has_map && !info.rsdp.is_null()).then(|| unsafe { slice::from_raw_parts(info.rsdp, RSDP_SIZE) });
    let info = BootInfo {
        ram: usable(map.map(|entry| (entry.start, entry.size, entry.kind == RAM))),
        command_line: command_line.unwrap_or_default().to_bytes(),
        module: module.map_or(0..0, |module| span(module.start, module.size)),
        rsdp: rsdp.unwrap_or_default(),
        ..BootInfo::default()
    };
    // SAFETY: this is the loader's account, and nothing has run since the entry code.
    unsafe { super::start(info, moved_by) }
}
