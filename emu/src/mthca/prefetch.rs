//! Following the links of a send queue ahead of its doorbell.

use std::collections::BTreeMap;

use bareib_mthca_layout::{Link, WQE_ALIGNMENT};

use super::Core;
use super::chain::Chain;
use crate::card::Outcome;

/// The last WQE that is known to be linked, and what its link led to at the last look if that had no size yet.
struct Tail {
    wqe: Link,
    onward: Option<(Link, Vec<u8>)>,
}

#[derive(Default)]
pub(super) struct Prefetch {
    tail: Option<Tail>,
    /// The WQEs as the card found them with their links, by address.
    fetched: BTreeMap<u32, Vec<u8>>,
}

/// As much of the longest WQE as lies in the region. An empty link may lead outside it.
fn read_unsized(core: &mut Core, chain: &Chain, address: u32) -> Vec<u8> {
    let most = usize::from(core.profile.device.send_wqe_size()).next_multiple_of(WQE_ALIGNMENT);
    let mut sizes = (WQE_ALIGNMENT..=most).rev().step_by(WQE_ALIGNMENT);
    sizes.find_map(|size| chain.read(core, address, size).ok()).unwrap_or_default()
}

impl Prefetch {
    pub fn stop(&mut self) {
        self.tail = None;
    }

    /// Goes on from the last WQE that a doorbell has announced.
    pub fn resume(&mut self, chain: &Chain) {
        self.tail = chain.last().map(|wqe| Tail { wqe, onward: None });
    }

    pub fn look(&mut self, core: &mut Core, chain: &Chain) -> Outcome {
        while let Some(Tail { wqe, onward }) = self.tail.take() {
            let link = chain.link_in(core, wqe)?;
            if link.units() == 0 {
                self.tail = Some(Tail { wqe, onward: Some((link, read_unsized(core, chain, link.address()))) });
                break;
            }
            // In mem-free mode a link that had its size all along may be one from the last lap.
            let Some((before, bytes)) = onward else { break };
            require!(
                (before.address(), before.opcode()) == (link.address(), link.opcode()),
                Wqe,
                "{link:x?} got its size with no barrier after its address"
            );
            self.fetched.insert(link.address(), bytes);
            self.tail = Some(Tail { wqe: link, onward: None });
        }
        Ok(())
    }

    /// Checks a WQE against what the card has fetched of it. Only its own link may have changed.
    pub fn check(&mut self, link: Link, wqe: &[u8]) -> Outcome {
        let early = self.fetched.remove(&link.address());
        let whole = early.is_none_or(|early| early.get(Link::SIZE..wqe.len()) == wqe.get(Link::SIZE..));
        require!(whole, Wqe, "the card could have fetched it half written");
        Ok(())
    }
}
