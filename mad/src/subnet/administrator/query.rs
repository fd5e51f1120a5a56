//! What a request asks for.

use bareib_verbs::Mtu;

use crate::subnet::topology::{Capacity, RATES};
use crate::wire::{Mad, MadStatus, Rate, SaAttribute, SaMad, Selector, fill, response};

/// A request of the administration class.
#[derive(Clone, Copy)]
pub struct Query(pub Mad);

/// The MTU and rate that a request will accept.
pub struct Wish {
    pub mtu: (Selector, Mtu),
    pub rate: (Selector, Rate),
}

impl Query {
    pub fn header(&self) -> SaMad {
        SaMad(self.0.0)
    }

    pub fn attribute(&self) -> SaAttribute {
        SaAttribute(self.0.attribute())
    }

    pub fn components(&self) -> u64 {
        self.header().components()
    }

    /// Whether it gives any of these components.
    pub fn gives(&self, components: u64) -> bool {
        self.components() & components != 0
    }

    /// The record in which it gives them.
    pub fn record<const SIZE: usize>(&self) -> [u8; SIZE] {
        fill(self.header().data())
    }

    /// How the component `value` is meant. `stated` counts only if the component `selector` is given.
    pub fn selector(&self, value: u64, selector: u64, stated: Selector) -> Selector {
        match (self.gives(value), self.gives(selector)) {
            (false, _) => Selector::BEST,
            (true, false) => Selector::EXACTLY,
            (true, true) => stated,
        }
    }

    /// A response with one record, or none.
    pub fn response(&self, status: MadStatus, record: &[u8]) -> Mad {
        let header = SaMad(response(&self.0, status).with_payload([0; _]).0).with_components(self.components());
        Mad(header.with_record_words(record.len().div_ceil(8) as u16).with_data(fill(record)).0)
    }
}

/// Whether two records agree in `components`. `widths` has each component's bits, in order.
pub fn agree(widths: &[u16], components: u64, one: &[u8], other: &[u8]) -> bool {
    let differs = |bit: usize| (one[bit / 8] ^ other[bit / 8]) & 0x80 >> (bit % 8) != 0;
    let mut end = 0;
    widths.iter().enumerate().all(|(component, &width)| {
        let start = end;
        end += usize::from(width);
        components >> component & 1 == 0 || !(start..end).any(differs)
    })
}

impl Wish {
    /// The most that it will accept, up to `best`.
    pub fn within(&self, best: Capacity) -> Option<Capacity> {
        let mtu = Mtu(select(self.mtu.0, Some(self.mtu.1.0), best.mtu.0)?);
        let asked_speed = RATES.iter().position(|(_, rate)| *rate == self.rate.1).map(|speed| speed as u8);
        mtu.bytes().and(Some(Capacity { mtu, speed: select(self.rate.0, asked_speed, best.speed)? }))
    }
}

/// The greatest value up to `best` that stands to `asked` as `selector` says.
fn select(selector: Selector, asked: Option<u8>, best: u8) -> Option<u8> {
    match selector {
        Selector::GREATER => (best > asked?).then_some(best),
        Selector::LESS => Some(best.min(asked?.checked_sub(1)?)),
        Selector::EXACTLY => asked.filter(|asked| *asked <= best),
        _ => Some(best),
    }
}
