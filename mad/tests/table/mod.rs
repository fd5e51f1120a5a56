//! Compares a layout with the specification's table.

use bareib_verbs::layout::Layout;

/// `table` lists every field in order with its width in bits, as the specification does. `_` is not ours to name.
pub fn check<L: Layout>(table: &str) {
    let mut offset = 0;
    for (name, width) in table.split_whitespace().map(|field| field.split_once(':').unwrap()) {
        let width: usize = width.parse().unwrap();
        let found =
            L::FIELDS.iter().find(|field| field.name == name).map(|field| (field.place.offset, field.place.width));
        assert_eq!(found, (name != "_").then_some((offset, width)), "{}.{name}", L::NAME);
        offset += width;
    }
    assert_eq!(offset, size_of::<L>() * 8, "{}", L::NAME);
}
