//! The uses that the fields of a layout make.

use std::fmt::Display;
use std::hash::Hash;

use bareib_verbs::layout::{Field, FieldInfo, Layout};

use super::{Usage, UseKind};
use crate::fields::{Given, is_set};

impl Given {
    /// What its use is known by.
    pub(crate) fn identity(&self) -> (&str, Option<&str>) {
        (&self.name, self.named.then_some(&self.value))
    }
}

/// Equal for two values of a layout, but for the layouts within it, if they make the same uses.
pub(crate) fn outline<L: Layout>(layout: &L) -> impl Hash {
    let mark = |field: &FieldInfo| match field.codes {
        [] => is_set(layout.as_ref(), field.place).into(),
        _ => u64::extract(layout.as_ref(), field.place),
    };
    (L::NAME, L::FIELDS.iter().map(mark).collect::<Vec<_>>())
}

impl Usage {
    /// Adds a use of each field. Each named value is a use of its own.
    pub(crate) fn add_fields<'a>(
        &mut self,
        kind: UseKind,
        prefix: impl Display,
        fields: impl IntoIterator<Item = &'a Given>,
    ) {
        for Given { name, value, named } in fields {
            match named {
                true => self.add(kind, format_args!("{prefix}{name} = {value}")),
                false => self.add(kind, format_args!("{prefix}{name}")),
            }
        }
    }
}
