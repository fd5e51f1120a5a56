//! Layouts against a bit-by-bit reading of their own tables.

use bareib_verbs::layout::{Field, Layout, Place, bits};
use bareib_verbs::wire::{Bth, Deth, Grh, Lrh, Mad, NodeInfo, PortInfo, Smp};
use proptest::prelude::*;

fn bit(bytes: &[u8], place: usize) -> bool {
    bytes[place / 8] & (0x80 >> (place % 8)) != 0
}

fn place() -> impl Strategy<Value = Place> {
    (0..64usize).prop_flat_map(|offset| (1..=64 - offset % 8).prop_map(move |width| bits(offset, width)))
}

proptest! {
    #[test]
    fn a_field_is_its_bits_most_significant_first(bytes: [u8; 16], place in place()) {
        let expected = (0..place.width).fold(0, |value, step| value << 1 | u64::from(bit(&bytes, place.offset + step)));
        prop_assert_eq!(u64::extract(&bytes, place), expected);
        prop_assert_eq!(place.is_set(&bytes), expected != 0);
    }

    #[test]
    fn setting_a_field_changes_no_other_bit(before: [u8; 16], place in place(), value: u64) {
        let mut after = before;
        value.insert(&mut after, place);
        prop_assert_eq!(u64::extract(&after, place), value & u64::MAX >> (64 - place.width));
        let mut outside = (0..128).filter(|other| !(place.offset..place.offset + place.width).contains(other));
        prop_assert!(outside.all(|other| bit(&before, other) == bit(&after, other)));
    }
}

#[test]
fn no_two_fields_of_a_wire_format_share_a_bit() {
    fn check<L: Layout>() {
        for pair in L::FIELDS.windows(2) {
            assert!(pair[0].place.offset + pair[0].place.width <= pair[1].place.offset, "{}: {pair:?}", L::NAME);
        }
    }
    let checks = [
        check::<Lrh>,
        check::<Grh>,
        check::<Bth>,
        check::<Deth>,
        check::<Mad>,
        check::<Smp>,
        check::<NodeInfo>,
        check::<PortInfo>,
    ];
    checks.iter().for_each(|check| check());
}
