//! The kernel's log as its console shows it: `<level>[time] text`.

/// The least urgent level that counts as a driver's complaint.
const WARNING: u8 = 4;
/// Lines from user space have a facility above the kernel's eight levels.
const LEVELS: u8 = 8;

const ALARMS: [&str; 7] =
    ["WARNING:", "BUG:", "kernel BUG", "Oops", "general protection", "Kernel panic", "INFO: task"];
const DRIVERS: [&str; 6] = ["mlx4", "mthca", "infiniband", "ib_", "ib0", "rdma"];
/// What Linux says of things that are in order, before it goes on.
const HARMLESS: [&str; 5] = [
    // Under QEMU a Tavor has no PCI-X bridge before it.
    "No bridge found for",
    // Linux raises a link just before it can answer on it, and a subnet manager that is already running may ask then.
    "Unable to find port agent",
    // It was told not to use them.
    "64B EQEs/CQEs supported by the device but not enabled",
    // `ib_srp` finds no fast registration on an mthca card, and does without.
    "FR is not supported",
    "enabling unsafe global rkey",
];

/// The kernel may cut into a line that a program is writing, so its own can start anywhere.
fn parse(line: &str) -> Option<(u8, &str)> {
    line.match_indices('<').find_map(|(start, _)| {
        let (priority, rest) = line[start + 1..].split_once(">[")?;
        Some((priority.parse().ok()?, rest.split_once("] ")?.1))
    })
}

/// A console line without the level and time that Linux puts before it.
pub fn message(line: &str) -> &str {
    parse(line).map_or(line, |(_, text)| text)
}

/// Whether the line is the kernel's warning, bug or oops, or an InfiniBand driver's warning or error.
pub fn is_complaint(line: &str) -> bool {
    parse(line).is_some_and(|(priority, text)| {
        let names = |words: &[&str]| words.iter().any(|word| text.contains(word));
        priority < LEVELS && (names(&ALARMS) || priority <= WARNING && names(&DRIVERS) && !names(&HARMLESS))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alarms_and_driver_errors_are_complaints() {
        assert!(is_complaint("<4>[    3.1] WARNING: CPU: 0 PID: 1 at lib/list_debug.c:25"));
        assert!(is_complaint("<3>[    3.1] mlx4_core 0000:00:02.0: command 0x4 failed: fw status = 0x2"));
    }

    #[test]
    fn news_and_user_text_are_not() {
        assert!(!is_complaint("<6>[    3.1] mlx4_core: Initializing 0000:00:02.0"));
        assert!(!is_complaint("<4>[    3.1] ib_mthca 0000:00:02.0: No bridge found for 0000:00:02.0"));
        assert!(!is_complaint("<3>[    3.1] infiniband mthca0: Unable to find port agent"));
        assert!(!is_complaint("<4>[    0.1] tsc: Unable to calibrate against PIT"));
        assert!(!is_complaint("<10>[    3.1] lab: failed: cannot load mlx4_ib"));
    }

    #[test]
    fn a_message_is_found_with_or_without_its_prefix() {
        assert_eq!(message("<10>[    3.1] lab: exit 3"), "lab: exit 3");
        assert_eq!(message("half a <line<10>[    3.1] lab: exit 3"), "lab: exit 3");
        assert_eq!(message("lab: exit 3"), "lab: exit 3");
    }
}
