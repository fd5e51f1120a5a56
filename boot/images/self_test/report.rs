//! A card's part of the report. With the lines around it, it takes at most 22 lines of 80 columns.

use core::fmt::{self, Write};

use bareib_kernel::println;
use bareib_verbs::{Capabilities, Error, PortAttributes, PortNumber, PortState};
use heapless::{String, Vec};

use crate::findings::{Findings, PortFindings, Run};

/// A line that fills the last column takes two on some screens.
const WIDTH: usize = 79;
const STEPS_IN_A_ROW: usize = 3;
/// What the screen has left for causes.
const NOTE_LINES: usize = 4;

/// Prints as much as fits.
fn line(text: fmt::Arguments) {
    let mut line = String::<WIDTH>::new();
    let _ = line.write_fmt(text);
    println!("{}", line.trim_end());
}

pub fn print(card: &Findings) {
    let Findings { pci, revision, subsystem: (vendor, device), counters, .. } = card;
    line(format_args!("card     {pci} rev {revision:02x}, subsystem {vendor:04x}:{device:04x}"));
    let bars = fmt::from_fn(|f| {
        let mut bars = card.bars.iter().zip(0..).filter_map(|(bar, index)| Some((index, bar.as_ref()?)));
        bars.try_for_each(|(index, bar)| write!(f, "{index}: {:#x} {}K  ", bar.start, (bar.end - bar.start) >> 10))
    });
    line(format_args!("BARs     {bars}"));
    if let Some(capabilities) = &card.capabilities {
        print_firmware(capabilities);
        for (number, port) in (1..=capabilities.port_count).map(PortNumber).zip(&card.ports) {
            print_port(number, port, capabilities.check_port(number));
        }
        line(format_args!(
            "events   {} interrupts; dropped {} stale, {} unknown, {} bad completions",
            counters.interrupts, counters.stale_events, counters.unknown_events, counters.bad_completions
        ));
    }
    let mut runs = card.runs().peekable();
    while runs.peek().is_some() {
        let row: Vec<Run, STEPS_IN_A_ROW> = runs.by_ref().take(STEPS_IN_A_ROW).collect();
        let cells =
            fmt::from_fn(|f| row.iter().try_for_each(|run| write!(f, "{:8}{:18}", run.mark(), run.step.name())));
        line(format_args!("{cells}"));
    }
    print_causes(card);
}

fn print_firmware(card: &Capabilities) {
    let Capabilities { model, firmware, board, guid, .. } = card;
    line(format_args!("chip     {model}, firmware {firmware}"));
    line(format_args!("board    {board}, GUID {guid}, features {:#x}", card.features.bits()));
    line(format_args!(
        "limits   QP {}, SRQ {}, CQ {}, segments {}/{}, inline {}, reads {}",
        card.queue_depth,
        card.shared_depth,
        card.completion_depth,
        card.send_segments,
        card.receive_segments,
        card.inline_bytes,
        card.initiator_depth
    ));
}

fn print_port(number: PortNumber, port: &PortFindings, usable: Result<(), Error>) {
    let [down, active] = port.passed;
    let link = fmt::from_fn(|f| match (usable, &port.attributes) {
        (Err(_), _) => f.write_str("Ethernet only"),
        (_, None) => f.write_str("unknown"),
        (_, Some(PortAttributes { state, physical_state, .. })) if *state == PortState::DOWN => {
            write!(f, "DOWN, {physical_state:?}")
        }
        (_, Some(port)) => {
            let (rate, mtu) = (u32::from(port.link_rate()) * 5 / 2, port.mtu.bytes().unwrap_or(0));
            write!(f, "{:?}, {rate} Gb/s, MTU {mtu}, LID {}", port.state, port.lid)
        }
    });
    line(format_args!("port {number}   {link}; verbs ok: {down} down, {active} active"));
}

/// Gives each cause once, at the first step that had it. Failures come first.
fn print_causes(card: &Findings) {
    let is_first = |run: &Run| card.runs().find(|other| other.result == run.result).is_some_and(|f| f.step == run.step);
    let causes = |failed| card.runs().filter(move |run| run.result.is_err() && run.has_failed() == failed);
    let mut room = NOTE_LINES;
    for run in causes(true).chain(causes(false)).filter(is_first) {
        let mut text = String::<{ 3 * WIDTH }>::new();
        let _ = write!(text, "{run}");
        let Some(left) = room.checked_sub(wrap(&text).count()) else {
            return println!("(the other causes are in the lines before this report)");
        };
        wrap(&text).enumerate().for_each(|(index, part)| println!("{}{part}", if index == 0 { "" } else { " " }));
        room = left;
    }
}

/// Breaks ASCII `text` at spaces. Each further line starts with its space.
fn wrap(mut text: &str) -> impl Iterator<Item = &str> {
    core::iter::from_fn(move || {
        let end =
            text.get(..WIDTH).map_or(text.len(), |most| most.rfind(' ').filter(|at| *at > 0).unwrap_or(WIDTH - 1));
        let line;
        (line, text) = text.split_at(end);
        (!line.is_empty()).then_some(line)
    })
}
