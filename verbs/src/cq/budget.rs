//! The account that keeps a completion queue from overrunning.

use heapless::Vec;

use crate::{Error, Resource};

/// How many shared receive queues can feed one completion queue that is not overcommitted.
const SHARED_QUEUES: usize = 8;

/// The room that one queue needs: a completion for each request that it can hold.
#[derive(Clone, Copy)]
pub struct Claim {
    pub entries: u32,
    /// A shared receive queue is counted once, however many queue pairs bring it.
    pub shared: Option<u16>,
}

pub struct Budget {
    pub depth: u32,
    overcommit: bool,
    claimed: u32,
    /// Each shared queue, and how many queue pairs bring it.
    shared: Vec<(u16, u16), SHARED_QUEUES>,
}

impl Budget {
    pub fn new(depth: u32, overcommit: bool) -> Self {
        Self { depth, overcommit, claimed: 0, shared: Vec::new() }
    }

    fn place_of(&self, claim: Claim) -> Option<usize> {
        self.shared.iter().position(|(queue, _)| Some(*queue) == claim.shared)
    }

    pub fn claim(&mut self, claim: Claim) -> Result<(), Error> {
        if self.overcommit {
            return Ok(());
        }
        if let Some(place) = self.place_of(claim) {
            self.shared[place].1 += 1;
            return Ok(());
        }
        if claim.entries > self.depth - self.claimed {
            return Err(Error::Exhausted(Resource::CompletionEntries));
        }
        if let Some(queue) = claim.shared {
            let too_many = Error::Invalid("at most 8 shared receive queues can feed one completion queue");
            self.shared.push((queue, 1)).map_err(|_| too_many)?;
        }
        self.claimed += claim.entries;
        Ok(())
    }

    pub fn release(&mut self, claim: Claim) {
        if self.overcommit {
            return;
        }
        if let Some(place) = self.place_of(claim) {
            self.shared[place].1 -= 1;
            if self.shared[place].1 != 0 {
                return;
            }
            self.shared.swap_remove(place);
        }
        self.claimed -= claim.entries;
    }
}
