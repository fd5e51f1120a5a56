//! The lock file: LUN numbers and blocks never shift under an edit of the configuration.

mod command;
mod edits;
mod random_edits;

use bareib::Configuration;
use bareib::configuration::{History, Update};

const DISKS: &str = "disk = [{ name = 'x', serial = 'X' }, { name = 'y', serial = 'Y' }]\n";
const LUNS: &str = "lun = [
    { name = 'a', disk = 'x', size = '32MiB' },
    { name = 'b', disk = 'x', offset = '32MiB', size = '32MiB' },
]\n";
const RULES: &str = "access = [{ name = 'all', anyone = true, luns = ['a', 'b'] }]\n";

fn get_base_text() -> String {
    [DISKS, LUNS, RULES].concat()
}

/// Applies `text` to `history` as it reads back from a lock file.
#[track_caller]
fn apply_text(history: &History, text: &str) -> Update {
    let configuration = Configuration::parse(text.as_bytes()).unwrap_or_else(|problem| panic!("{problem}"));
    let stored = History::parse(history.to_string().as_bytes()).unwrap_or_else(|problem| panic!("{problem}"));
    assert_eq!(&stored, history);
    stored.apply(&configuration).unwrap()
}
