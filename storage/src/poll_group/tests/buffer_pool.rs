//! [`BufferPool`]'s quotas and allocation.

extern crate std;

use std::vec::Vec;

use fastrand::Rng;

use crate::DiskId;
use crate::poll_group::buffer_pool::{BUFFER_BYTES, BufferPool, BufferRun, PathId};
use crate::table::Key;
use crate::test_fixture::simulate;

/// Allocates until the pool refuses, and returns the number of buffers.
fn allocate_all(pool: &mut BufferPool, path: u16, disk: u16) -> u16 {
    core::iter::from_fn(|| pool.allocate(PathId::new(path), DiskId::new(disk), 3)).map(|run| run.count).sum()
}

#[test]
fn a_path_gets_half_of_the_buffers_and_the_only_disk_gets_all() {
    simulate(|wait, platform| {
        let pool = &mut BufferPool::new(wait, platform, 16, 3).unwrap();
        assert_eq!([0, 1, 2].map(|path| allocate_all(pool, path, 0)), [8, 8, 0]);
        assert_eq!([0, 1, 2].map(|path| pool.is_under_quota(PathId::new(path))), [false, false, true]);
    });
}

#[test]
fn a_disk_gets_three_quarters_and_another_keeps_a_reserve_beyond_the_path_quota() {
    simulate(|wait, platform| {
        let pool = &mut BufferPool::new(wait, platform, 16, 3).unwrap();
        pool.enable_disk_quota();
        assert_eq!([0, 1, 2].map(|path| allocate_all(pool, path, 0)), [8, 4, 0]);
        assert_eq!([0, 1].map(|path| allocate_all(pool, path, 1)), [2, 2]);
    });
}

#[test]
fn random_allocations_are_disjoint_and_within_their_quotas() {
    simulate(|wait, platform| {
        for buffer_count in [1_u16, 2, 7, 64, 65, 130] {
            let (mut pool, mut rng) = (BufferPool::new(wait, platform, buffer_count, 3).unwrap(), Rng::with_seed(1));
            pool.enable_disk_quota();
            let base_address = pool.get_bytes(BufferRun::default(), 0).address().0;
            let mut is_used = std::vec![false; buffer_count.into()];
            let (mut path_usage, mut disk_usage, mut allocations) = ([0; 3], [0; 3], Vec::new());
            for _ in 0..5000 {
                let is_allocation = allocations.is_empty() || rng.u8(..5) < 3;
                let (path, disk, run) = if is_allocation {
                    let (path, disk, max_count) = (rng.usize(..3), rng.usize(..3), rng.u16(1..=4));
                    let path_room = buffer_count.div_ceil(2).saturating_sub(path_usage[path]);
                    let disk_room = (buffer_count - buffer_count / 4).saturating_sub(disk_usage[disk]);
                    let reserve_room = buffer_count.div_ceil(8).saturating_sub(disk_usage[disk]);
                    let allowed_count = max_count.min(path_room.min(disk_room).max(reserve_room));
                    let run = pool.allocate(PathId::new(path as u16), DiskId::new(disk as u16), max_count);
                    assert_eq!(run.is_some(), allowed_count != 0 && is_used.contains(&false));
                    let Some(run) = run else { continue };
                    assert!((1..=allowed_count).contains(&run.count));
                    allocations.push((path, disk, run));
                    (path, disk, run)
                } else {
                    let (path, disk, run) = allocations.swap_remove(rng.usize(..allocations.len()));
                    pool.free(PathId::new(path as u16), DiskId::new(disk as u16), run);
                    (path, disk, run)
                };
                let first_index = (pool.get_bytes(run, 0).address().0 - base_address) as usize / BUFFER_BYTES;
                for flag in &mut is_used[first_index..][..run.count.into()] {
                    assert_ne!(core::mem::replace(flag, is_allocation), is_allocation, "run at {first_index}");
                }
                for usage in [&mut path_usage[path], &mut disk_usage[disk]] {
                    *usage = if is_allocation { *usage + run.count } else { *usage - run.count };
                }
                assert_eq!(pool.get_path_usage(PathId::new(path as u16)), path_usage[path]);
                assert_eq!(pool.get_used_count(), disk_usage.iter().sum::<u16>());
            }
        }
    });
}
