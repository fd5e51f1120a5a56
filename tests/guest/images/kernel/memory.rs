//! Page tables, DMA blocks and the stack.
#![expect(unsafe_code, reason = "reads page tables and DMA blocks")]

use core::hint::black_box;
use core::slice;

use bareib_kernel::{memory, pci};
use bareib_verbs::Wait;
use bareib_verbs::platform::{Platform, PlatformError};
use embassy_futures::yield_now;
use x86_64::PhysAddr;
use x86_64::registers::control::Cr3;
use x86_64::structures::paging::{PageTable, PageTableFlags as Flags};

const MIB: usize = 1 << 20;

fn for_each_page(table: PhysAddr, level: u8, visit: &mut dyn FnMut(Flags)) {
    // SAFETY: tables are mapped to themselves, and nothing changes them meanwhile.
    for entry in unsafe { &*(table.as_u64() as *const PageTable) }.iter().filter(|entry| !entry.is_unused()) {
        if level == 1 || entry.flags().contains(Flags::HUGE_PAGE) {
            visit(entry.flags());
        } else {
            for_each_page(entry.addr(), level - 1, visit);
        }
    }
}

pub async fn no_page_is_writable_and_executable(wait: Wait) {
    // This maps the firmware's tables and configuration space too.
    assert!(pci::devices(wait).count() > 0);
    let (mut executable, mut writable) = (0, 0);
    for_each_page(Cr3::read().0.start_address(), 4, &mut |flags| {
        assert!(flags.contains(Flags::NO_EXECUTE) || !flags.contains(Flags::WRITABLE), "{flags:?}");
        executable += u32::from(!flags.contains(Flags::NO_EXECUTE));
        writable += u32::from(flags.contains(Flags::WRITABLE));
    });
    assert!(executable > 0 && writable > 0);
}

pub async fn dma_blocks_are_aligned_zeroed_and_reused(wait: Wait) {
    let platform = pci::devices(wait).next().unwrap().claim().unwrap();
    let before = memory::usage();
    assert!(before.free > 56 * MIB, "of 64 MiB, only {} bytes are free", before.free);
    for too_much in [64 * MIB, usize::MAX - 4095] {
        assert_eq!(platform.allocate(wait, too_much, 4096).err(), Some(PlatformError::OutOfMemory(too_much)));
    }
    let [first, second] = [(); 2].map(|()| {
        let blocks = [4096, 8 * MIB, 4 * MIB].map(|size| platform.allocate(wait, size, size).unwrap());
        blocks.map(|block| {
            let address = block.address;
            assert!(address.0.is_multiple_of(block.size as u64) && address.0 == block.pointer.as_ptr() as u64);
            // SAFETY: the block is ours, and no card knows of it.
            unsafe {
                let words = slice::from_raw_parts_mut(block.pointer.as_ptr().cast::<u64>(), block.size / 8);
                assert!(words.iter().all(|&word| word == 0));
                words.fill(u64::MAX);
                platform.free(wait, block);
            }
            address
        })
    });
    assert_eq!(first, second);
    assert_eq!(memory::usage().free, before.free);
}

pub async fn a_future_of_a_mib_fits(_: Wait) {
    let mut bytes = [7u8; MIB];
    black_box(&mut bytes);
    yield_now().await;
    assert!(black_box(&bytes).iter().all(|&byte| byte == 7));
}
