//! What is wrong with a file, where, and what to do about it.

/// How much of a line, or of a cause that quotes one, is shown.
const LONGEST_QUOTE: usize = 300;

/// Why a file is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}\n  {line} | {text}\n  remedy: {remedy}")]
pub struct Problem {
    /// The number of the line at fault, from 1.
    pub line: usize,
    /// What that line says.
    pub text: String,
    /// What is wrong.
    pub cause: String,
    /// What would put it right.
    pub remedy: String,
}

/// A problem at a byte of the file.
pub(super) struct Fault {
    offset: usize,
    cause: String,
    remedy: String,
}

impl Fault {
    pub fn new(offset: usize, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { offset, cause: cause.into(), remedy: remedy.into() }
    }

    pub fn of_syntax(error: &toml::de::Error, text: &str) -> Self {
        let (span, cause) = (error.span().unwrap_or_default(), format!("this is not TOML: {}", error.message()));
        let is_invisible =
            |character: &char| character.is_whitespace() && !character.is_ascii() || *character == '\u{feff}';
        if let Some(invisible) = text.get(span.start..).and_then(|rest| rest.lines().next()?.chars().find(is_invisible))
        {
            let remedy = format!("retype the invisible character U+{:04X} as a plain space", u32::from(invisible));
            return Self::new(span.start, cause, remedy);
        }
        let remedy = if error.message().contains("duplicate") {
            "say it once; each disk, lun, access and card has a header in double brackets, such as [[disk]]"
        } else {
            r#"write key = value, one to a line, with sizes, names and addresses in straight quotes: ram = "4GiB""#
        };
        Self::new(span.start, cause, remedy)
    }

    pub fn locate(self, file: &[u8]) -> Problem {
        // What is missing at the very end is missing from the last line.
        let before = &file[..self.offset.min(file.trim_ascii_end().len())];
        let index = before.iter().filter(|&&byte| byte == b'\n').count();
        let text = file.split(|&byte| byte == b'\n').nth(index).unwrap_or_default();
        let (text, cause) = (quote(String::from_utf8_lossy(text).trim()), quote(&self.cause));
        Problem { line: index + 1, text, cause, remedy: self.remedy }
    }
}

/// Keeps a file's text from flooding or steering the terminal.
fn quote(text: &str) -> String {
    let shown = text.chars().take(LONGEST_QUOTE).map(|character| match character {
        '\t' => ' ',
        control if control.is_control() => char::REPLACEMENT_CHARACTER,
        plain => plain,
    });
    shown.chain(text.chars().nth(LONGEST_QUOTE).map(|_| '…')).collect()
}

/// Says which of the `known` words to write in place of `word`.
pub(super) fn suggest(word: &str, known: &[&str]) -> String {
    const ALIKE: f64 = 0.6;
    const MAX_LISTED: usize = 12;
    let word: String = word.chars().take(LONGEST_QUOTE).collect::<String>().to_lowercase();
    let likeness = |other: &str| strsim::normalized_damerau_levenshtein(&word, &other.to_lowercase());
    match known.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other))) {
        Some(best) if likeness(best) >= ALIKE => format!("write {best}, if that is meant"),
        _ if known.len() > MAX_LISTED => format!("use one of {}, …", known[..MAX_LISTED].join(", ")),
        _ => format!("use one of {}", known.join(", ")),
    }
}
