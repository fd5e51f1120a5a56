//! The WQEs that doorbells have announced, each known by the link that leads to it.

use std::collections::VecDeque;

use bareib_mthca_layout::{Link, WQE_UNIT};

use super::Core;
use crate::card::{Buffer, Outcome};

/// No queue can have more WQEs outstanding.
const MAX_OUTSTANDING: usize = u16::MAX as usize;

pub(super) struct Chain {
    buffer: Buffer,
    /// Those that have no completion yet. Software cannot have reused them.
    outstanding: VecDeque<Link>,
    /// How many came before the first of them.
    retired: u16,
    /// How many of them the card has fetched, and how many an error's completion already stands for.
    fetched: usize,
    covered: usize,
}

impl Chain {
    pub fn new(buffer: Buffer) -> Self {
        Self { buffer, outstanding: VecDeque::new(), retired: 0, fetched: 0, covered: 0 }
    }

    pub fn len(&self) -> usize {
        self.outstanding.len()
    }

    /// The link to the last WQE that is outstanding.
    pub fn last(&self) -> Option<Link> {
        self.outstanding.back().copied()
    }

    /// How many WQEs have ever been announced.
    pub fn announced(&self) -> u16 {
        self.retired.wrapping_add(self.len() as u16)
    }

    /// How many WQEs have ever been fetched.
    pub fn taken(&self) -> u16 {
        self.retired.wrapping_add(self.fetched as u16)
    }

    /// Reads the first `size` bytes of the WQE at an address.
    pub fn read(&self, core: &mut Core, address: u32, size: usize) -> Outcome<Vec<u8>> {
        let mut wqe = vec![0; size];
        core.read_buffer(self.buffer, address.into(), &mut wqe).map(|()| wqe)
    }

    pub fn link_in(&self, core: &mut Core, wqe: Link) -> Outcome<Link> {
        Ok(Link::read(&self.read(core, wqe.address(), Link::SIZE)?).unwrap_or_default())
    }

    /// Adds the batch that a doorbell starts. `goes_on` is given its length so far and the link in its last WQE.
    pub fn announce(
        &mut self,
        core: &mut Core,
        first: Link,
        goes_on: impl Fn(usize, Link) -> Outcome<bool>,
    ) -> Outcome {
        let mut wqe = first.with_new_doorbell(true);
        if let Some(last) = self.last() {
            // A card that is still at work on that WQE follows its link, and takes only a credit from the doorbell.
            let link = self.link_in(core, last)?;
            require!(link == wqe, Wqe, "the last WQE has {link:x?}, but the doorbell says {wqe:x?}");
        }
        let mut batch = Vec::new();
        loop {
            batch.push(wqe);
            require!(self.len() + batch.len() <= MAX_OUTSTANDING, Wqe, "the chain of WQEs has no end");
            wqe = self.link_in(core, wqe)?;
            if !goes_on(batch.len(), wqe)? {
                self.outstanding.extend(batch);
                return Ok(());
            }
        }
    }

    /// Adds `count` receives in Tavor mode. Those of an SRQ have no size.
    pub fn announce_receives(&mut self, core: &mut Core, first: Link, count: usize) -> Outcome {
        self.announce(core, first, |length, link| {
            let linked =
                link.new_doorbell() && link.opcode() == Link::RECEIVE && (link.units() == 0) == (first.units() == 0);
            require!(length == count || linked, Wqe, "receive {length} of {count} has {link:x?}");
            Ok(length < count)
        })
    }

    /// The next WQE: how many came before it, and its link.
    pub fn fetch(&mut self) -> Option<(u16, Link)> {
        let fetched = (self.taken(), *self.outstanding.get(self.fetched)?);
        self.fetched += 1;
        Some(fetched)
    }

    /// Retires a WQE and all before it. If it `covers` the rest, one completion stands for all that are outstanding.
    ///
    /// Unless an earlier one does so, gives the WQE's address with its size in the low bits, and the doorbells covered.
    pub fn retire(&mut self, index: u16, covers: bool) -> Option<(u32, u16)> {
        let count = usize::from(index.wrapping_sub(self.retired)) + 1;
        let link = self.outstanding.drain(..count).next_back()?;
        (self.retired, self.fetched) = (index.wrapping_add(1), self.fetched - count);
        if self.covered > 0 {
            self.covered -= count;
            return None;
        }
        self.covered = if covers { self.len() } else { 0 };
        let doorbells = self.outstanding.range(..self.covered).filter(|link| link.new_doorbell()).count();
        Some((link.address() | u32::from(link.units()), doorbells as u16))
    }
}

/// The size of the WQE that a link leads to, if it is within `most` bytes.
pub(super) fn size(link: Link, most: usize) -> Outcome<usize> {
    let size = usize::from(link.units()) * WQE_UNIT;
    require!((WQE_UNIT..=most).contains(&size), Wqe, "a WQE of {size} bytes, where {most} is the most");
    Ok(size)
}
