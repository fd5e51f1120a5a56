//! Counts that do not depend on the host's speed must not grow. They hold for the images as they ship.

use bareib::CardKind;
use bareib::bench::{Bench, KEYS, Report, Row};
use bareib_setup::{Cache, Qemu};

const CARDS: [CardKind; 2] = [CardKind::ConnectX3, CardKind::Arbel];

/// The most for each key on each of those cards.
///
/// A load is repeatable if each refill waits for the last. Even so an interrupt may serve two, or a refill come in two
/// parts, so the bounds of the loads have some room. A load on an NVMe disk is repeatable at depth 32 too.
const BOUNDS: [(&str, [f64; 2]); 15] = [
    ("post_poll", [266.0, 330.0]),
    ("dispatch", [140.0, 145.0]),
    ("srp_read_4k_depth8", [1400.0, 1500.0]),
    ("doorbells_depth8", [0.25, 0.25]),
    ("allocations", [0.0, 0.0]),
    ("srp_read_4k_depth1", [2900.0, 3100.0]),
    ("nvmeof_read_4k_depth1", [2800.0, 3000.0]),
    ("srp_read_4k_nvme", [1600.0, 1700.0]),
    ("nvmeof_read_4k_nvme", [1550.0, 1650.0]),
    ("nvmeof_write_4k_nvme", [1880.0, 1980.0]),
    ("nvmeof_write_4k_depth1_nvme", [4100.0, 4300.0]),
    ("nvmeof_write_4k_inline_nvme", [1550.0, 1650.0]),
    ("nvmeof_read_128k_nvme", [2000.0, 2100.0]),
    ("nvmeof_write_128k_nvme", [2300.0, 2400.0]),
    ("nvmeof_flush_nvme", [3550.0, 3700.0]),
];

/// The minimum of each key of the timing model, on every card. These are exactly repeatable.
const MIN_THROUGHPUTS: [(&str, f64); 2] = [("sequential_read", 0.9), ("sequential_write", 0.9)];

fn measure_keys(card: CardKind, names: &[&str]) -> Report {
    let cache = Cache::open().unwrap();
    let keys = names.iter().map(|name| KEYS.iter().find(|key| key.name == *name).unwrap()).collect();
    let bench = Bench { card, keys, linux: false, cpus: Bench::CPUS, profile: None };
    bench.run(&cache, &Qemu::locate(&cache).unwrap()).unwrap()
}

#[test]
fn sequential_throughput_stays_above_its_bounds() {
    for card in CARDS {
        let report = measure_keys(card, &MIN_THROUGHPUTS.map(|(name, _)| name));
        for (row, (name, min)) in report.0.iter().zip(MIN_THROUGHPUTS) {
            assert!((min..=1.0).contains(&row.bareib.median), "on {card}, {name} is outside {min}..=1\n{report}");
        }
    }
}

#[test]
fn repeatable_counts_keep_their_bounds() {
    for (column, card) in CARDS.into_iter().enumerate() {
        let report = measure_keys(card, &BOUNDS.map(|(name, _)| name));
        for (Row { bareib, .. }, (name, bounds)) in report.0.iter().zip(BOUNDS) {
            let (count, bound) = (bareib.median, bounds[column]);
            assert!(count <= bound, "on {card}, {name} has grown past {bound}\n{report}");
            // This also catches a counter that has stopped.
            assert!(count >= bound / 3.0, "on {card}, {name} is far below {bound}: lower its bound\n{report}");
        }
    }
}
