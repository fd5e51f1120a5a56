//! The operator's commands. An answer is any number of indented lines, and then `ok` or `error: CAUSE`.

mod change;
mod counters;
mod show;

use core::future::pending;

use bareib_kernel::console::{self, ReadError};
use bareib_kernel::println;
use bareib_verbs::Wait;
use heapless::Vec;

use crate::Appliance;
use crate::store::{Refusal, Store};

const LONGEST_LINE: usize = 200;

/// Prints a line of an answer.
macro_rules! say {
    ($($text:tt)*) => { bareib_kernel::println!("  {}", format_args!($($text)*)) };
}
use say;

/// Nothing, if a command's words are not as its usage says.
type Outcome = Option<Result<(), Refusal>>;

enum Action {
    Show(fn(&Appliance, &Store)),
    Change(fn(&Store, &[&str]) -> Outcome),
    ShutDown,
}

/// Each command's usage, purpose and action.
const COMMANDS: [(&str, &str, Action); 18] = [
    ("help", "this list", Action::Show(help)),
    ("status", "cards, disks, luns, rules, changes and sessions at once", Action::Show(show::status)),
    ("cards", "each card, its ports, addresses and subnet manager", Action::Show(show::cards)),
    ("disks", "each disk", Action::Show(show::disks)),
    ("luns", "each LUN", Action::Show(show::luns)),
    ("rules", "each access rule, whom it admits and what it shows", Action::Show(show::rules)),
    ("changes", "each console change, which the next boot undoes", Action::Show(show::print_changes)),
    ("sessions", "each connection of an initiator", Action::Show(show::sessions)),
    ("counters", "what has been done since the start, and what is in use", Action::Show(counters::show)),
    ("events", "the latest events, oldest first", Action::Show(show::events)),
    ("refused", "the last login that was refused", Action::Show(show::refused)),
    ("trace on|off|show", "records each request's state changes, or shows the latest", Action::Change(control_trace)),
    ("add LUN DISK [offset=N] [size=N] [block_size=N] [temporary]", "makes a LUN", Action::Change(change::add)),
    ("map RULE NUMBER LUN [read_only] [temporary]", "shows a LUN to a rule's initiators", Action::Change(change::map)),
    ("unmap RULE NUMBER [temporary]", "hides it again", Action::Change(change::unmap)),
    ("remove LUN [temporary]", "takes a LUN away from everyone; its data stays", Action::Change(change::remove)),
    ("panic", "crashes on purpose, to rehearse what follows", Action::Change(change::panic)),
    ("shutdown", "ends the sessions, flushes the disks and stops", Action::ShutDown),
];

/// Obeys until a shutdown is asked for, which the caller is to carry out and answer.
pub async fn run(wait: Wait, appliance: &Appliance, store: &Store) {
    loop {
        let mut buffer = [0; LONGEST_LINE];
        let words: Vec<&str, { LONGEST_LINE / 2 }> = match console::edit_line(wait, &mut buffer).await {
            Ok(line) => line.split_ascii_whitespace().collect(),
            Err(error @ ReadError::NoInput) => {
                log::warn!("{error}");
                pending().await
            }
            Err(error) => {
                println!("error: {error}");
                continue;
            }
        };
        let Some((verb, words)) = words.split_first() else { continue };
        let is_meant = |usage: &str| usage.split(' ').next().is_some_and(|name| name.eq_ignore_ascii_case(verb));
        let Some((usage, _, action)) = COMMANDS.iter().find(|(usage, ..)| is_meant(usage)) else {
            println!("error: there is no such command; help lists them");
            continue;
        };
        let outcome = match action {
            Action::Change(change) => change(store, words),
            _ if !words.is_empty() => None,
            Action::Show(show) => {
                show(appliance, store);
                Some(Ok(()))
            }
            Action::ShutDown => return,
        };
        match outcome.unwrap_or(Err(Refusal::Usage(usage))) {
            Ok(()) => println!("ok"),
            Err(refusal) => println!("error: {refusal}"),
        }
    }
}

fn control_trace(store: &Store, words: &[&str]) -> Outcome {
    match words {
        ["on"] => store.target.set_tracing(true),
        ["off"] => store.target.set_tracing(false),
        ["show"] => store.target.for_each_trace_entry(|entry| say!("{entry}")),
        _ => return None,
    }
    Some(Ok(()))
}

fn help(_: &Appliance, _: &Store) {
    COMMANDS.iter().for_each(|(usage, purpose, _)| say!("{usage:18}  {purpose}"));
}
