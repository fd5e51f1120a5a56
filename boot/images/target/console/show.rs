//! The commands that only look. Each copies one row at a time, since printing under the target's lock would stall I/O.

use bareib_boot::Card;
use bareib_cm::Manager;
use bareib_kernel::SystemClock;
use bareib_storage_config::Size;
use bareib_verbs::time::{Clock, Instant};
use bareib_verbs::{PortNumber, PortState};

use super::say;
use crate::Appliance;
use crate::cards::Slot;
use crate::store::{LunState, NumberUse, Store};

pub fn status(appliance: &Appliance, store: &Store) {
    let (settings, uptime) = (&appliance.settings, SystemClock.now() - Instant::ZERO);
    say!("bareib {} {}, up {} s, NQN {}", env!("CARGO_PKG_VERSION"), settings.name, uptime.as_secs(), settings.nqn);
    [cards, disks, luns, rules, print_changes, sessions].iter().for_each(|show| show(appliance, store));
}

pub fn cards(appliance: &Appliance, _: &Store) {
    for slot in &appliance.slots {
        say!("{slot}");
        if let Some(manager) = slot.manager()
            && let Ok(card) = manager.device().capabilities()
        {
            card.ports().for_each(|number| port(appliance, slot, manager, number));
        }
    }
    let mut last = None;
    for card in appliance.config.ports().map(|port| port.card).filter(|card| last.replace(*card) != Some(*card)) {
        if appliance.slots.iter().all(|slot| slot.guid() != Some(card)) {
            say!("card {card}: in the configuration, but not found");
        }
    }
}

fn port(appliance: &Appliance, slot: &Slot, manager: &Manager<Card>, number: PortNumber) {
    let Ok(port) = manager.device().port(number) else { return };
    let offer = appliance.port(manager.device().guid(), number);
    let protocols = match (offer.srp, offer.nvme_of) {
        (true, true) => "SRP and NVMe-oF",
        (true, false) => "SRP",
        (false, true) => "NVMe-oF",
        (false, false) => "no storage",
    };
    say!("  port {number}, {}: serves {protocols}", port.guid);
    match port.state {
        PortState::ACTIVE => {
            say!("    Active: LID {}, GID {}, subnet manager at LID {}", port.lid, port.gid(), port.sm_lid)
        }
        PortState::DOWN => say!("    Down: check its cable"),
        _ => say!("    has a link, and waits for a subnet manager"),
    }
    if appliance.settings.subnet_manager {
        say!("    built-in subnet manager: {}", slot.services.subnet_managers[usize::from(number.0) - 1].standing());
    }
    slot.services
        .ipoib
        .status()
        .iter()
        .filter(|status| status.interface.port == number)
        .for_each(|status| say!("    {status}"));
}

pub fn disks(_: &Appliance, store: &Store) {
    store.drives.iter().for_each(|drive| say!("{drive}"));
}

pub fn luns(_: &Appliance, store: &Store) {
    let unit = |index| store.target.inspect(|catalog| catalog.units().nth(index).map(|(_, unit)| unit.clone()));
    for unit in (0..).map_while(unit) {
        let drive = store.drives.iter().find(|drive| drive.standing.as_ref().is_ok_and(|disk| disk.id == unit.disk));
        let (disk, identity) = (drive.map_or("", |drive| drive.disk.name), u128::from_be_bytes(unit.identity));
        let (name, size, offset, block_size) = (&unit.name, Size(unit.size()), Size(unit.offset), unit.block_size);
        say!("LUN {name}: {size} at {offset} of disk {disk}, {block_size}-byte blocks, identity {identity:032x}");
    }
    print_unavailable_luns(store);
}

fn print_unavailable_luns(store: &Store) {
    for entry in store.luns.borrow().iter() {
        if let LunState::Unavailable(cause) = &entry.state {
            say!("LUN {} is left out: {cause}", entry.name);
        }
    }
}

/// Prints how the LUNs and rules differ from the configuration.
pub fn print_changes(_: &Appliance, store: &Store) {
    let luns = store.luns.borrow();
    for entry in luns.iter() {
        match (entry.is_configured, &entry.state) {
            (false, LunState::Served(_)) => say!("temporary: LUN {} is added", entry.name),
            (true, LunState::Removed) => say!("temporary: LUN {} is removed", entry.name),
            _ => {}
        }
    }
    for (&(rule_name, rule), number_uses) in store.rules.iter().zip(store.numbers.borrow().iter()) {
        for (number, number_use) in (0..=u8::MAX).zip(number_uses) {
            let (entry, configured_read_only) = match *number_use {
                NumberUse::Configured { read_only, lun } => (&luns[usize::from(lun)], Some(read_only)),
                NumberUse::Console { lun } => (&luns[usize::from(lun)], None),
                NumberUse::Unused | NumberUse::Retired => continue,
            };
            let read_only = store.target.inspect(|catalog| Some(catalog.find(rule, number)?.0.read_only));
            if read_only != configured_read_only && matches!(entry.state, LunState::Served(_)) {
                let access = read_only.map_or("hidden", |read_only| if read_only { "read-only" } else { "writable" });
                say!("temporary: LUN {} is {access} as number {number} of rule {rule_name}", entry.name);
            }
        }
    }
}

pub fn rules(_: &Appliance, store: &Store) {
    for &(name, rule) in &store.rules {
        say!("rule {name}");
        let member =
            |index| store.target.inspect(|catalog| catalog.initiators().filter(|named| named.1 == rule).nth(index));
        (0..).map_while(member).for_each(|(initiator, _)| say!("  admits {initiator}"));
        for number in 0..=u8::MAX {
            let found = store
                .target
                .inspect(|catalog| catalog.find(rule, number).map(|(grant, unit)| (grant, unit.name.clone())));
            if let Some((grant, lun)) = found {
                say!("  shows {lun} as {number}{}", if grant.read_only { ", read-only" } else { "" });
            }
        }
    }
}

pub fn sessions(_: &Appliance, store: &Store) {
    let shown = store.target.channels().inspect(|channel| {
        let (number, ends, active, depth) = (channel.number, &channel.endpoints, channel.active, channel.depth);
        say!("connection {number}: {ends}, {active} of {depth} commands{}", if channel.open { "" } else { ", ending" });
        store.target.nvme_queue(number).iter().for_each(|queue| say!("  {queue}"));
    });
    if shown.count() == 0 {
        say!("no initiator is connected");
    }
}

/// The errors of the boot come first, and no later event displaces them.
pub fn events(_: &Appliance, store: &Store) {
    store.drives.iter().filter(|drive| drive.standing.is_err()).for_each(|drive| say!("{drive}"));
    print_unavailable_luns(store);
    store.target.journal().for_each(|entry| say!("{entry}"));
}

pub fn refused(_: &Appliance, store: &Store) {
    match store.target.last_refusal() {
        Some(entry) => say!("{entry}"),
        None => say!("no login has been refused"),
    }
}
