//! [`RangeLocks`] against a reference model.

extern crate std;

use core::cell::RefCell;
use std::vec::Vec;

use fastrand::Rng;

use super::{LockOwner, LockRange, MAX_NARROW_LOCK_BYTES, RangeLocks, WIDE_SLOT_COUNT};
use crate::DiskId;
use crate::catalog::Extent;
use crate::table::Key;
use crate::test_fixture::simulate;

const CPU_COUNT: u16 = 2;
const REQUEST_COUNT: u16 = 12;
const REGION_SECTORS: u64 = MAX_NARROW_LOCK_BYTES as u64 / 512;

#[derive(Clone, Copy, Debug)]
struct ModelLock {
    owner: LockOwner,
    node: u32,
    extent: Extent,
    is_exclusive: bool,
    is_granted: bool,
}

/// The model grants a lock exactly when no earlier lock, granted or not, conflicts with it.
fn is_grantable(lock: &ModelLock, earlier_locks: &[ModelLock]) -> bool {
    !earlier_locks.iter().any(|other| other.extent.overlaps(&lock.extent) && (other.is_exclusive || lock.is_exclusive))
}

/// Returns an extent near a region boundary. The regions include some that share a bucket, and the last bucket.
fn generate_extent(rng: &mut Rng, is_wide: bool) -> Extent {
    let region = rng.choice([1, 1, 2, 127, 128, 129, 1 << 30]).unwrap();
    let sector_count = match (is_wide, rng.u8(..4)) {
        (false, 0) => REGION_SECTORS - rng.u64(..3),
        (false, _) => rng.u64(1..=6),
        (true, 0) => rng.u64(126..=130) * REGION_SECTORS + rng.u64(..3),
        (true, 1) => rng.u64(REGION_SECTORS + 1..300 * REGION_SECTORS),
        (true, _) => rng.u64(1..=3) * REGION_SECTORS + rng.u64(1..4),
    };
    let disk = DiskId::new(rng.choice([0, 0, 0, 1]).unwrap());
    Extent { disk, offset: (region * REGION_SECTORS - 4 + rng.u64(..8)) * 512, len: sector_count * 512 }
}

/// Requests a random lock for `owner`, and returns whether it must wait.
fn add_lock(locks: &RangeLocks, model: &mut Vec<ModelLock>, rng: &mut Rng, owner: LockOwner) -> bool {
    let wide_node = locks.get_wide_node(owner.cpu, rng.usize(..WIDE_SLOT_COUNT));
    let is_wide = rng.u8(..5) == 0 && model.iter().all(|lock| lock.node != wide_node);
    let node = if is_wide { wide_node } else { locks.get_narrow_node(owner) };
    let (extent, is_exclusive) = (generate_extent(rng, is_wide), rng.bool());
    let is_granted = locks.lock(owner, node, LockRange::new(extent), is_exclusive);
    let lock = ModelLock { owner, node, extent, is_exclusive, is_granted };
    assert_eq!(is_granted, is_grantable(&lock, model), "{lock:?} after {model:#?}");
    model.push(lock);
    !is_granted
}

/// Releases a random granted lock, and checks that each lock that this unblocks is woken exactly once.
fn remove_lock(locks: &RangeLocks, model: &mut Vec<ModelLock>, rng: &mut Rng) {
    let granted_indices: Vec<_> = (0..model.len()).filter(|index| model[*index].is_granted).collect();
    let removed = model.remove(rng.choice(granted_indices).expect("all locks are waiting"));
    let woken = RefCell::new(Vec::new());
    locks.unlock(removed.node, |owner| woken.borrow_mut().push(owner));
    let (mut woken, mut expected) = (woken.into_inner(), Vec::new());
    for index in 0..model.len() {
        if !model[index].is_granted && is_grantable(&model[index], &model[..index]) {
            model[index].is_granted = true;
            expected.push(model[index].owner);
        }
    }
    for owners in [&mut woken, &mut expected] {
        owners.sort_by_key(|owner| (owner.cpu, owner.request));
    }
    assert_eq!(woken, expected, "{removed:?} left {model:#?}");
}

#[test]
fn range_locks_are_granted_in_fifo_order_and_no_wake_up_is_lost() {
    simulate(|wait, platform| {
        let locks = RangeLocks::new(wait, platform, CPU_COUNT.into(), REQUEST_COUNT).unwrap();
        let mut wait_count = 0;
        for seed in 0..50 {
            std::println!("seed {seed}");
            let (mut rng, mut model) = (Rng::with_seed(seed), Vec::<ModelLock>::new());
            for _ in 0..2000 {
                let owner = LockOwner { cpu: rng.u16(..CPU_COUNT), request: rng.u16(..REQUEST_COUNT) };
                if model.iter().any(|lock| lock.owner == owner) {
                    remove_lock(&locks, &mut model, &mut rng);
                } else {
                    wait_count += usize::from(add_lock(&locks, &mut model, &mut rng, owner));
                }
            }
            while !model.is_empty() {
                remove_lock(&locks, &mut model, &mut rng);
            }
        }
        assert!(wait_count > 10_000, "only {wait_count} locks had to wait");
    });
}
