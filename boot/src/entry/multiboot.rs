//! The Multiboot2 protocol, by which GRUB starts an ELF file after a PC's BIOS or UEFI.

use core::arch::global_asm;

use bareib_kernel::console::{Screen, ScreenKind};
use bareib_kernel::{BootInfo, MAX_COMMAND_LINE};
use heapless::Vec;
use multiboot2::{BootInformation, BootInformationHeader, FramebufferType, MemoryAreaType, TagType};

use super::{BASE, usable};

const HEADER_MAGIC: u32 = 0xe852_50d6;
const OPTIONAL: u16 = 1;
const TAG_CONSOLES: u16 = 4;
const TEXT_MODE_WILL_DO: u32 = 0b10;
const TAG_FRAMEBUFFER: u16 = 5;
const TAG_RELOCATABLE: u16 = 10;
/// Below this, firmware is fond of keeping ranges for itself, and old chip sets have a hole.
const LOWEST_ADDRESS: u32 = 16 << 20;
const HUGE_PAGE: u32 = 2 << 20;
const PREFER_LOW: u32 = 1;

global_asm!(
    ".pushsection .multiboot2, \"a\"",
    ".balign 8",
    "2:  .long {HEADER_MAGIC}, 0, 3f - 2b, 0x100000000 - {HEADER_MAGIC} - (3f - 2b)",
    "    .short {TAG_CONSOLES}, {OPTIONAL}",
    "    .long 12, {TEXT_MODE_WILL_DO}, 0",
    // Every monitor and management controller can show this size.
    "    .short {TAG_FRAMEBUFFER}, {OPTIONAL}",
    "    .long 20, 1024, 768, 32, 0",
    "    .short {TAG_RELOCATABLE}, {OPTIONAL}",
    "    .long 24, {LOWEST_ADDRESS}, 0xffffffff, {HUGE_PAGE}, {PREFER_LOW}",
    "    .long 0, 8",
    "3:",
    ".popsection",
    ".code32",
    ".global bareib_multiboot2_entry",
    "bareib_multiboot2_entry:",
    // Only a call tells where this is. There is no stack, but the information's second word is unused.
    "    lea 8(%ebx), %esp",
    "    call 2f",
    "2:  pop %ebp",
    "    sub $2b - {BASE}, %ebp",
    "    mov %ebx, %edi",
    "    mov ${start} - {BASE}, %esi",
    "    jmp bareib_long_mode",
    ".code64",
    HEADER_MAGIC = const HEADER_MAGIC,
    OPTIONAL = const OPTIONAL,
    TAG_CONSOLES = const TAG_CONSOLES,
    TEXT_MODE_WILL_DO = const TEXT_MODE_WILL_DO,
    TAG_FRAMEBUFFER = const TAG_FRAMEBUFFER,
    TAG_RELOCATABLE = const TAG_RELOCATABLE,
    LOWEST_ADDRESS = const LOWEST_ADDRESS,
    HUGE_PAGE = const HUGE_PAGE,
    PREFER_LOW = const PREFER_LOW,
    BASE = const BASE,
    start = sym start,
    options(att_syntax),
);

unsafe extern "sysv64" fn start(tags: *const BootInformationHeader, moved_by: u64) -> ! {
    // SAFETY: the loader passes this structure below 4 GiB, and the kernel copies from it before it uses any RAM.
    let Ok(tags) = (unsafe { BootInformation::load(tags) }) else {
        // SAFETY: without a map there is no RAM, which the kernel reports.
        unsafe { super::start(BootInfo::default(), moved_by) }
    };
    let payload = |kind: TagType| Some(tags.tags().find(|tag| tag.header().typ == kind)?.payload());
    let map = tags.memory_map_tag().map_or(&[][..], |map| map.memory_areas()).iter();
    let module = tags.module_tags().next();
    let is_grub = payload(TagType::BootLoaderName).is_some_and(|name| name.starts_with(b"GRUB"));
    let info = BootInfo {
        ram: usable(map.map(|area| (area.start_address(), area.size(), area.typ() == MemoryAreaType::Available))),
        command_line: &command_line(payload(TagType::Cmdline).unwrap_or_default(), is_grub),
        module: module.map_or(0..0, |module| module.start_address().into()..module.end_address().into()),
        rsdp: payload(TagType::AcpiV2).or(payload(TagType::AcpiV1)).unwrap_or_default(),
        screen: screen(&tags),
        after_firmware: true,
        ..BootInfo::default()
    };
    // SAFETY: this is the loader's account, and nothing has run since the entry code.
    unsafe { super::start(info, moved_by) }
}

/// The text as it was written: GRUB puts a backslash before each quote and backslash. One that is too long stays so.
fn command_line(tag: &[u8], is_escaped: bool) -> Vec<u8, { MAX_COMMAND_LINE + 1 }> {
    let (mut text, mut bytes) = (Vec::new(), tag.iter().copied().take_while(|&byte| byte != 0));
    while let Some(byte) = bytes.next() {
        let _ = text.push(if is_escaped && byte == b'\\' { bytes.next().unwrap_or(byte) } else { byte });
    }
    text
}

fn screen(tags: &BootInformation) -> Option<Screen> {
    let tag = tags.framebuffer_tag()?.ok()?;
    let kind = match tag.buffer_type().ok()? {
        FramebufferType::Text => ScreenKind::Text,
        FramebufferType::RGB { .. } => ScreenKind::Pixels { bytes: tag.bpp().div_ceil(8) },
        FramebufferType::Indexed { .. } => return None,
    };
    Some(Screen { address: tag.address(), pitch: tag.pitch(), width: tag.width(), height: tag.height(), kind })
}
