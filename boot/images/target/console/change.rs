//! The commands that change something.

use bareib_storage_config::{Lun, Mapping, Size};

use super::Outcome;
use crate::store::{Lifetime, Refusal, Store};

pub fn add(store: &Store, words: &[&str]) -> Outcome {
    let (&[name, disk, ref options @ ..], lifetime) = split_lifetime(words, 2) else { return None };
    let mut lun = Lun { name, disk, offset: 0, size: None, block_size: Lun::BLOCK_SIZES[0] };
    for option in options {
        let (key, value) = option.split_once('=')?;
        match (key, value.parse()) {
            ("offset", Ok(Size(bytes))) => lun.offset = bytes,
            ("size", Ok(Size(bytes))) => lun.size = Some(bytes),
            ("block_size", Ok(Size(bytes))) => lun.block_size = bytes.try_into().unwrap_or(u32::MAX),
            (_, Err(error)) => return Some(Err(Refusal::Size(error))),
            _ => return None,
        }
    }
    Some(store.add_lun(&lun, lifetime))
}

pub fn map(store: &Store, words: &[&str]) -> Outcome {
    let (&[rule, number, lun, ref option @ ..], lifetime) = split_lifetime(words, 3) else { return None };
    let read_only = match option {
        [] => false,
        ["read_only" | "read-only"] => true,
        _ => return None,
    };
    Some(parse_number(number).and_then(|number| store.map_lun(&Mapping { rule, number, lun, read_only }, lifetime)))
}

pub fn unmap(store: &Store, words: &[&str]) -> Outcome {
    let (&[rule, number], lifetime) = split_lifetime(words, 2) else { return None };
    Some(parse_number(number).and_then(|number| store.unmap_lun(rule, number, lifetime)))
}

pub fn remove(store: &Store, words: &[&str]) -> Outcome {
    let (&[lun], lifetime) = split_lifetime(words, 1) else { return None };
    Some(store.remove_lun(lun, lifetime))
}

/// Panics in the worst place: with the control plane's mutex held.
pub fn panic(store: &Store, words: &[&str]) -> Outcome {
    words.is_empty().then(|| store.target.edit(|_| panic!("the console asked for it")))
}

/// Takes a last word `temporary` off `words`, unless it is one of the command's `argument_count` required arguments.
fn split_lifetime<'a>(words: &'a [&'a str], argument_count: usize) -> (&'a [&'a str], Lifetime) {
    match words {
        [rest @ .., last] if rest.len() >= argument_count && last.eq_ignore_ascii_case("temporary") => {
            (rest, Lifetime::Temporary)
        }
        _ => (words, Lifetime::Permanent),
    }
}

fn parse_number(word: &str) -> Result<u8, Refusal> {
    word.parse().map_err(|_| Refusal::Usage("a NUMBER from 0 to 255"))
}
