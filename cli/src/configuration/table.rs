//! A TOML table whose keys are all known.

use toml::de::DeTable;

use super::problem::{Fault, suggest};
use super::value::Value;

pub(super) struct Table<'a> {
    /// How messages speak of it.
    title: &'static str,
    offset: usize,
    entries: &'a DeTable<'a>,
}

impl<'a> Table<'a> {
    pub fn root(entries: &'a DeTable<'a>, keys: &[&str]) -> Result<Self, Fault> {
        Self::new("the top of the file", 0, entries, keys)
    }

    pub fn new(title: &'static str, offset: usize, entries: &'a DeTable<'a>, keys: &[&str]) -> Result<Self, Fault> {
        let Some(unknown) = entries.keys().find(|key| !keys.contains(&key.get_ref().as_ref())) else {
            return Ok(Self { title, offset, entries });
        };
        let key: &str = unknown.get_ref();
        let remedy = if super::settings::KEYS.contains(&key) && key != "name" {
            "move it to the top of the file, above the first header".into()
        } else {
            suggest(key, keys)
        };
        Err(Fault::new(unknown.span().start, format!("unknown key {key:?} in {title}"), remedy))
    }

    pub fn fault(&self, cause: impl Into<String>, remedy: impl Into<String>) -> Fault {
        Fault::new(self.offset, cause, remedy)
    }

    pub fn get(&self, key: &'static str) -> Option<Value<'a>> {
        self.entries.get(key).map(|value| Value::new(key, value))
    }

    /// The value of `key` as `read` makes it out, if the key is there.
    pub fn read<T>(&self, key: &'static str, read: impl Fn(Value<'a>) -> Result<T, Fault>) -> Result<Option<T>, Fault> {
        self.get(key).map(read).transpose()
    }

    pub fn require(&self, key: &'static str, example: &str) -> Result<Value<'a>, Fault> {
        let missing =
            || self.fault(format!("{} has no {key}", self.title), format!("add one, as in {key} = {example}"));
        self.get(key).ok_or_else(missing)
    }

    /// The items of the list `key`. A lone value is a list of one, and a missing key of none.
    pub fn list(&self, key: &'static str) -> Vec<Value<'a>> {
        self.get(key).map(Value::items).unwrap_or_default()
    }

    /// The tables in the list `key`, of which there may be `most`.
    pub fn tables(
        &self,
        key: &'static str,
        title: &'static str,
        keys: &[&str],
        most: usize,
    ) -> Result<Vec<Self>, Fault> {
        let items = self.list(key);
        match items.get(most) {
            Some(extra) => Err(extra.fault(format!("{title} is one too many"), format!("keep to {most}"))),
            None => items.into_iter().map(|item| item.table(title, keys)).collect(),
        }
    }
}
