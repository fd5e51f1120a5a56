//! Reads the user's QEMU command line, as far as attaching a card depends on it.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde_json::Value;

/// The options whose value is free text, which may look like another option.
const TAKE_TEXT: [&str; 2] = ["append", "name"];

/// The `key=value` pairs of an option.
pub(super) type Settings = BTreeMap<String, String>;

/// Each option without its dashes, and with the word that follows it unless that is an option too.
pub(super) struct Options(Vec<(String, String)>);

impl Options {
    pub fn new(arguments: &[OsString]) -> Self {
        let mut words = arguments.iter().map(|word| word.to_string_lossy()).peekable();
        let mut options = Vec::new();
        while let Some(word) = words.next() {
            if let Some(name) = word.strip_prefix("--").or_else(|| word.strip_prefix('-')) {
                let value = words.next_if(|next| TAKE_TEXT.contains(&name) || !next.starts_with('-'));
                options.push((if name == "M" { "machine" } else { name }.into(), value.unwrap_or_default().into()));
            }
        }
        Self(options)
    }

    pub fn has(&self, name: &str) -> bool {
        self.values(name).next().is_some()
    }

    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |option| option.0 == name).map(|option| option.1.as_str())
    }

    /// The settings of each use of an option. `implied` is the key that its first value may go without.
    pub fn each(&self, name: &str, implied: &str) -> Vec<Settings> {
        self.values(name).map(|value| settings(value, implied)).collect()
    }

    /// The same for an option whose uses add up.
    pub fn merged(&self, name: &str, implied: &str) -> Settings {
        self.each(name, implied).into_iter().flatten().collect()
    }
}

fn settings(text: &str, implied: &str) -> Settings {
    if let Ok(Value::Object(object)) = serde_json::from_str(text) {
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        return object.into_iter().map(|(key, value)| (key, text(value))).collect();
    }
    // A doubled comma is part of a value, and no argument can hold a NUL.
    let escaped = text.replace(",,", "\0");
    let pairs = escaped.split(',').enumerate().map(|(place, part)| match part.split_once('=') {
        Some(pair) => pair,
        None if place == 0 => (implied, part),
        None => (part, "on"),
    });
    pairs.map(|(key, value)| (key.into(), value.replace('\0', ","))).collect()
}

/// Whether a setting is on, unless it is not there.
pub(super) fn switch(settings: &Settings, key: &str) -> Option<bool> {
    settings.get(key).map(|value| ["on", "yes", "true", "y"].contains(&value.as_str()))
}
