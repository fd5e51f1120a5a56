//! The fields of a layout, by name.

use bareib_verbs::layout::{Field, FieldInfo, Layout, Place, bits};

/// A field with its value.
pub(crate) struct Given {
    /// With those of the fields that it lies in, joined by dots.
    pub name: String,
    pub value: String,
    /// Whether the value is a name, not a number.
    pub named: bool,
}

/// The fields that are not 0, or whose value has a name.
pub(crate) fn given<L: Layout>(layout: &L) -> Vec<Given> {
    collect(layout.as_ref(), "", 0, L::FIELDS, false)
}

/// The fields that only the other family of cards has, by the name of their layout.
#[derive(Clone, Copy)]
pub(crate) struct Foreign(pub &'static [(&'static str, &'static [&'static str])]);

impl Foreign {
    /// Whether a field, which may lie in a QP's options, is among them.
    pub fn has(self, layout: &str, field: &str) -> bool {
        let (layout, field) = field.strip_prefix("options.").map_or((layout, field), |option| ("QpOptions", option));
        self.0.iter().any(|(owner, fields)| *owner == layout && fields.contains(&field))
    }

    /// The others among the fields that `layout` is [`given`], or `with_zeros` among all that it has.
    pub fn others<L: Layout>(self, layout: &L, with_zeros: bool) -> Vec<Given> {
        let mut fields = collect(layout.as_ref(), "", 0, L::FIELDS, with_zeros);
        fields.retain(|field| !self.has(L::NAME, &field.name));
        fields
    }
}

fn collect(bytes: &[u8], prefix: &str, start: usize, fields: &[FieldInfo], with_zeros: bool) -> Vec<Given> {
    let mut found = Vec::new();
    for field in fields {
        let place = bits(start + field.place.offset, field.place.width);
        if !field.parts.is_empty() {
            found.extend(collect(bytes, &format!("{prefix}{}.", field.name), place.offset, field.parts, with_zeros));
            continue;
        }
        let code = field.codes.iter().find(|code| code.0 == u64::extract(bytes, place)).map(|code| code.1.to_owned());
        let named = code.is_some();
        let value = code.or_else(|| (with_zeros || is_set(bytes, place)).then(|| number(bytes, place)));
        found.extend(value.map(|value| Given { name: format!("{prefix}{}", field.name), value, named }));
    }
    found
}

pub(crate) fn is_set(bytes: &[u8], place: Place) -> bool {
    if place.width <= u64::BITS as usize { u64::extract(bytes, place) != 0 } else { place.is_set(bytes) }
}

fn number(bytes: &[u8], place: Place) -> String {
    if place.width <= u64::BITS as usize {
        return format!("{:#x}", u64::extract(bytes, place));
    }
    bytes[place.offset / 8..][..place.width / 8].iter().map(|byte| format!("{byte:02x}")).collect()
}
