//! A TOML value, and each kind of thing that it can be read as.

use std::fmt::Display;
use std::net::Ipv6Addr;
use std::ops::RangeInclusive;

use bareib_storage_config::limits::MAX_NQN_LENGTH;
use bareib_storage_config::{Size, check_name};
use bareib_verbs::{Gid, Guid};
use toml::Spanned;
use toml::de::DeValue;

use super::problem::{Fault, suggest};
use super::table::Table;

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    key: &'static str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub fn new(key: &'static str, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { key, value }
    }

    pub fn fault(self, cause: impl Into<String>, remedy: impl Into<String>) -> Fault {
        Fault::new(self.value.span().start, cause, remedy)
    }

    /// The fault of not being `what` its key takes.
    pub fn is_not(self, what: impl Display, remedy: impl Display) -> Fault {
        let shown = match self.value.get_ref() {
            DeValue::String(text) => format!("{text:?}"),
            DeValue::Integer(number) => number.to_string(),
            other => format!("this {}", other.type_str()),
        };
        self.fault(format!("{}: {shown} is not {what}", self.key), remedy.to_string())
    }

    pub fn items(self) -> Vec<Self> {
        let items = self.value.get_ref().as_array().map(|items| items.iter().map(|value| Self { value, ..self }));
        items.map_or_else(|| vec![self], Iterator::collect)
    }

    pub fn is_table(self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn table(self, title: &'static str, keys: &[&str]) -> Result<Table<'a>, Fault> {
        let mistyped = || self.is_not("a table", format_args!("write {title} with the keys {}", keys.join(", ")));
        Table::new(title, self.value.span().start, self.value.get_ref().as_table().ok_or_else(mistyped)?, keys)
    }

    /// Its text exactly as it is.
    pub fn verbatim(self) -> Result<&'a str, Fault> {
        self.value.get_ref().as_str().ok_or_else(|| self.is_not("a text", "write one text, in quotes"))
    }

    /// Its text without the spaces that pasting leaves around it.
    pub fn text(self) -> Result<&'a str, Fault> {
        self.verbatim().map(str::trim)
    }

    pub fn flag(self) -> Result<bool, Fault> {
        self.value
            .get_ref()
            .as_bool()
            .ok_or_else(|| self.is_not("a truth value", "write true or false, with no quotes"))
    }

    /// A whole number, in quotes or not.
    fn unsigned(self) -> Option<u64> {
        match self.value.get_ref() {
            DeValue::Integer(number) => u64::from_str_radix(number.as_str(), number.radix()).ok(),
            other => {
                let text = other.as_str()?.trim();
                without_0x(text).map_or_else(|| text.parse().ok(), |digits| u64::from_str_radix(digits, 16).ok())
            }
        }
    }

    pub fn number<T: TryFrom<u64> + PartialOrd + Display>(self, range: RangeInclusive<T>) -> Result<T, Fault> {
        let number =
            self.unsigned().and_then(|number| T::try_from(number).ok()).filter(|number| range.contains(number));
        let remedy = format_args!("write a whole number from {} to {}", range.start(), range.end());
        number.ok_or_else(|| self.is_not("in range", remedy))
    }

    pub fn size(self) -> Result<u64, Fault> {
        let parse = || self.value.get_ref().as_str().unwrap_or_default().parse().map(|Size(bytes)| bytes);
        self.unsigned().map_or_else(parse, Ok).map_err(|error| self.is_not("a size", error))
    }

    pub fn name(self) -> Result<String, Fault> {
        check_name(self.text()?).map(Into::into).map_err(|error| self.is_not("a name", error))
    }

    /// A name that none of the `earlier` things of its kind has.
    pub fn new_name<'b>(self, mut earlier: impl Iterator<Item = &'b String>) -> Result<String, Fault> {
        match self.name()? {
            name if earlier.any(|other| *other == name) => {
                Err(self.fault(format!("the name {name} is taken"), "choose another"))
            }
            name => Ok(name),
        }
    }

    /// The index of the `known` name that it is, each that of a `kind` of table.
    pub fn reference(self, kind: &str, known: &[&str]) -> Result<usize, Fault> {
        let name = self.text()?;
        known.iter().position(|other| *other == name).ok_or_else(|| {
            let remedy = if known.is_empty() { format!("add a {kind} with that name") } else { suggest(name, known) };
            self.fault(format!("no {kind} has the name {name:?}"), remedy)
        })
    }

    pub fn guid(self) -> Result<Guid, Fault> {
        let guid = match self.value.get_ref() {
            DeValue::Integer(number) if number.radix() == 16 => self.unsigned(),
            other => other.as_str().and_then(|text| parse_guid(text.trim())),
        };
        let remedy = r#"write 16 hexadecimal digits, as in "0x0002c90300ba0201" or "0002:c903:00ba:0201""#;
        guid.filter(|&guid| guid != 0).map(Guid).ok_or_else(|| self.is_not("a GUID", remedy))
    }

    pub fn nqn(self) -> Result<String, Fault> {
        let text = self.text()?;
        let is_plain = !text.chars().any(|character| character.is_control() || character.is_whitespace());
        if is_plain && text.len() <= MAX_NQN_LENGTH && text.strip_prefix("nqn.").is_some_and(|rest| !rest.is_empty()) {
            return Ok(text.into());
        }
        let remedy = format_args!("write up to {MAX_NQN_LENGTH} bytes that start with nqn., as in /etc/nvme/hostnqn");
        Err(self.is_not("an NQN", remedy))
    }
}

fn without_0x(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
}

/// Takes a GUID as any of the usual tools print it, or the GID that ends in it.
fn parse_guid(text: &str) -> Option<u64> {
    const DIGITS: usize = 16;
    let groups: Vec<_> = without_0x(text).unwrap_or(text).split([':', '-']).collect();
    let digits = groups.concat();
    let is_even = groups.iter().all(|group| group.len() * groups.len() == DIGITS);
    // OpenSM and the diagnostic tools leave out the zeros in front.
    let is_trimmed = groups.len() == 1 && without_0x(text).is_some() && digits.len() < DIGITS;
    if (is_even || is_trimmed) && digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return u64::from_str_radix(&digits, 16).ok();
    }
    // LIO names an initiator by `ib.`, a subnet prefix or initiator extension, and the port GUID.
    let lio_name = text.get(..3).filter(|prefix| prefix.eq_ignore_ascii_case("ib.")).map(|_| &text[3..]);
    let long_form = lio_name.or(without_0x(text)).unwrap_or(text);
    if long_form.len() == 2 * DIGITS && long_form.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        let gid = Gid(u128::from_str_radix(long_form, 16).ok()?.to_be_bytes());
        return (lio_name.is_some() || [0, Gid::DEFAULT_PREFIX].contains(&gid.prefix())).then_some(gid.guid().0);
    }
    let gid = Gid(text.parse::<Ipv6Addr>().ok()?.octets());
    (gid.prefix() == Gid::DEFAULT_PREFIX).then_some(gid.guid().0)
}
