//! The command line.

use heapless::String;
use spin::Once;

use crate::start::StartError;

/// The most bytes that the command line may have.
pub const MAX_COMMAND_LINE: usize = 2048;

static COMMAND_LINE: Once<String<MAX_COMMAND_LINE>> = Once::new();

pub(crate) fn init(bytes: &[u8]) -> Result<(), StartError> {
    let text = str::from_utf8(bytes).map_err(|_| StartError::CommandLineNotText)?;
    COMMAND_LINE.try_call_once(|| text.try_into().map_err(|_| StartError::CommandLineTooLong))?;
    Ok(())
}

/// The whole command line that the image was booted with.
pub fn command_line() -> &'static str {
    COMMAND_LINE.get().map_or("", String::as_str)
}

/// The value of the command line's last word `name=value`. A bare `name` has the empty value.
pub fn argument(name: &str) -> Option<&'static str> {
    find(command_line(), name)
}

fn find<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_ascii_whitespace().rev().find_map(|word| match word.strip_prefix(name)? {
        "" => Some(""),
        rest => rest.strip_prefix('='),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_word_with_exactly_that_name_counts() {
        let line = "log=warn  quiet\tlog=a=b logs=3";
        assert_eq!(find(line, "log"), Some("a=b"));
        assert_eq!(find(line, "quiet"), Some(""));
        assert_eq!(find(line, "lo"), None);
    }
}
