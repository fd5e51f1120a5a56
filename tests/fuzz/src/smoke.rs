//! Runs each target on its seeds, and on a few damaged copies.

use crate::world::World;

const DAMAGED: usize = 24;

fn smoke(run: fn(&[u8]) -> usize, seeds: Vec<Vec<u8>>) {
    for (number, seed) in seeds.iter().enumerate() {
        assert_ne!(run(seed), 0, "seed {number} has no effect");
    }
    let mut dice = fastrand::Rng::with_seed(1);
    for _ in 0..DAMAGED {
        let mut input = seeds[dice.usize(..seeds.len())].clone();
        for _ in 0..4 {
            let place = dice.usize(..input.len());
            input[place] = dice.u8(..);
        }
        run(&input);
    }
}

macro_rules! smoke {
    ($($target:ident),*) => {$(
        #[test]
        fn $target() {
            smoke(crate::$target::run, crate::$target::seeds());
        }
    )*};
}
smoke!(agent, card, cm, config, ipoib, subnet);

/// Refusals are effects too, so these must also get past every login.
macro_rules! smoke_to_the_disk {
    ($($target:ident),*) => {$(
        #[test]
        fn $target() {
            smoke(crate::$target::run, crate::$target::seeds());
            assert!(World::with(async |_, world| (world.has_written.take(), true)), "no seed reaches the disk");
        }
    )*};
}
smoke_to_the_disk!(nvmeof, scsi, srp);
