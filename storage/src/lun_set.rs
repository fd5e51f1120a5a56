//! A set of LUNs.

/// A bit for each of the 256 LUNs of a rule, or each of the 256 units of a target.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct LunSet([u64; 4]);

impl LunSet {
    pub fn add(&mut self, lun: u8) {
        self.0[usize::from(lun / 64)] |= 1 << (lun % 64);
    }

    pub fn add_all(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(word, more)| *word |= more);
    }

    pub fn contains(&self, lun: u8) -> bool {
        self.0[usize::from(lun / 64)] & 1 << (lun % 64) != 0
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn iter(self) -> impl Iterator<Item = u8> {
        (0..=u8::MAX).filter(move |lun| self.contains(*lun))
    }
}

impl FromIterator<u8> for LunSet {
    fn from_iter<I: IntoIterator<Item = u8>>(luns: I) -> Self {
        let mut set = Self::default();
        luns.into_iter().for_each(|lun| set.add(lun));
        set
    }
}
