//! Walks the buses, keeps what the firmware has set up, and sets up the rest.

use core::num::NonZeroU64;
use core::ops::{Range, RangeInclusive};

use heapless::Vec;
use log::warn;

use super::bars::{self, MemoryBar};
use super::bridge::{Bridge, WINDOW_ALIGN};
use super::config::{Bus, ECAM_BUS_SIZE};
use crate::memory::{self, Access, FIRST_MIB, FOUR_GIB};
use crate::ranges::{inner, size};
use crate::start::StartError;
use crate::{RangeSet, acpi, argument, firmware};

pub(super) type Buses = Vec<Bus, 256>;

/// The addresses that reach a bus and that nothing on it decodes yet.
#[derive(Default)]
struct Space {
    plain: RangeSet,
    prefetchable: RangeSet,
}

impl Space {
    fn behind_bridge([plain, prefetchable]: [Range<u64>; 2]) -> Self {
        Self { plain: plain.into(), prefetchable: prefetchable.into() }
    }

    /// Only a bridge's prefetchable window reaches above 4 GiB, so that part is kept for it.
    fn behind_host_bridge(memory: RangeSet) -> Self {
        let mut space = Self { plain: memory.clone(), prefetchable: memory };
        space.plain.remove(0..FIRST_MIB);
        space.plain.remove(FOUR_GIB..u64::MAX);
        space.prefetchable.remove(0..FOUR_GIB);
        // Firmware may offer more than the CPU can address.
        space.prefetchable.remove(memory::address_limit()..u64::MAX);
        space
    }

    fn remove(&mut self, range: Range<u64>) {
        self.plain.remove(range.clone());
        self.prefetchable.remove(range);
    }

    /// Prefers addresses below 4 GiB. Each BAR gets pages of its own.
    fn take(&mut self, bar: MemoryBar) -> Option<u64> {
        let size = bar.size.max(bareib_platform::PAGE_SIZE as u64);
        let take = |free: &mut RangeSet| Some(free.take(size, size, bar.limit())?.start);
        take(&mut self.plain).or_else(|| bar.prefetchable.then(|| take(&mut self.prefetchable))?)
    }
}

/// Whether the command line lets configuration space be reached in memory.
pub(crate) fn allows_ecam() -> Result<bool, StartError> {
    match argument("pci") {
        None => Ok(true),
        Some("ports") => Ok(false),
        Some(_) => Err(StartError::UnknownPciAccess),
    }
}

pub(super) fn enumerate() -> Buses {
    let mut found = Buses::new();
    if let Ok(true) = allows_ecam() {
        for region in acpi::ecam_regions() {
            let at = |bus: u8| region.base.saturating_add(u64::from(bus) * ECAM_BUS_SIZE);
            let memory = at(*region.buses.start())..at(*region.buses.end()).saturating_add(ECAM_BUS_SIZE);
            match memory::map(memory, Access::Device) {
                Ok(()) => walk_roots(NonZeroU64::new(region.base), region.segment, region.buses, &mut found),
                Err(error) => warn!("PCI segment {} cannot be mapped: {error}", region.segment),
            }
        }
    }
    if found.is_empty() {
        walk_roots(None, 0, 0..=u8::MAX, &mut found);
    }
    found
}

/// A bus that answers, and that no earlier bridge covers, has a host bridge of its own.
fn walk_roots(ecam: Option<NonZeroU64>, segment: u16, buses: RangeInclusive<u8>, found: &mut Buses) {
    let mut walked = None;
    for number in buses.clone() {
        let bus = Bus { ecam, segment, number };
        if Some(number) <= walked || bus.functions().next().is_none() {
            continue;
        }
        // A PC's firmware fills in these constants when its code runs, and has set up all that it makes room for.
        let stated = (segment == 0 && !firmware::has_run()).then(|| acpi::host_bridge(number));
        walked = Some(match stated.flatten() {
            Some(bridge) => {
                let last_bus = bridge.last_bus.min(*buses.end());
                walk(bus, last_bus, &mut Space::behind_host_bridge(bridge.memory), found);
                last_bus
            }
            None => walk(bus, *buses.end(), &mut Space::default(), found),
        });
    }
}

/// Sets up `bus` and all behind it, with numbers up to `last_bus`. Gives the highest number in use.
fn walk(bus: Bus, last_bus: u8, space: &mut Space, found: &mut Buses) -> u8 {
    if found.push(bus).is_err() {
        warn!("PCI bus {} is left out: only {} buses are supported", bus.number, found.capacity());
        return bus.number;
    }
    let bridges = || bus.functions().filter_map(Bridge::new);
    let numbered = |bridge: &Bridge| bridge.buses().filter(|buses| *buses.end() <= last_bus);

    let mut highest = bus.number;
    for bridge in bridges() {
        if let Some(buses) = numbered(&bridge) {
            highest = highest.max(*buses.end());
            bridge.windows().into_iter().for_each(|window| space.remove(window));
        }
    }
    assign_bars(bus, space);
    for bridge in bridges() {
        if let Some(buses) = numbered(&bridge) {
            let mut behind = Space::behind_bridge(bridge.windows());
            walk(Bus { number: *buses.start(), ..bus }, *buses.end(), &mut behind, found);
        } else if highest < last_bus {
            highest = set_up_bridge(&bridge, Bus { number: highest + 1, ..bus }, last_bus, space, found);
        } else {
            warn!("a bridge on PCI bus {} is left out: no bus number is free", bus.number);
            continue;
        }
        // SAFETY: its windows and BARs are the firmware's, or have just been set.
        unsafe { bridge.open() };
    }
    highest
}

fn assign_bars(bus: Bus, space: &mut Space) {
    let all =
        || bus.functions().flat_map(|config| bars::probe(config).into_iter().flatten().map(move |bar| (config, bar)));
    let mut any_unassigned = false;
    for (_, bar) in all() {
        match bar.range() {
            Some(range) => space.remove(range),
            None => any_unassigned = true,
        }
    }
    if !any_unassigned {
        return;
    }
    for (config, bar) in all().filter(|(_, bar)| bar.range().is_none()) {
        match space.take(bar) {
            // SAFETY: the block was free.
            Some(address) => unsafe { bar.place(config, address) },
            None => warn!("PCI {} has a BAR of {} bytes for which there is no room", config.address, bar.size),
        }
    }
}

/// Offers a bridge all the numbers and the largest windows that are free, then trims them to what was used.
fn set_up_bridge(bridge: &Bridge, behind: Bus, last_bus: u8, space: &mut Space, found: &mut Buses) -> u8 {
    let largest =
        |free: &RangeSet| free.iter().map(|range| inner(range, WINDOW_ALIGN)).max_by_key(size).unwrap_or(0..0);
    let offered = [largest(&space.plain), if bridge.has_wide_window() { largest(&space.prefetchable) } else { 0..0 }];
    let mut left = Space::behind_bridge(offered.clone());
    bridge.set_buses(behind.number..=last_bus);
    let highest = walk(behind, last_bus, &mut left, found);
    bridge.set_buses(behind.number..=highest);

    let [plain, prefetchable] = offered;
    let windows = [(plain, left.plain), (prefetchable, left.prefetchable)].map(|(offered, left)| {
        let unused = left.iter().find(|range| range.end == offered.end);
        offered.start..unused.map_or(offered.end, |unused| unused.start.next_multiple_of(WINDOW_ALIGN))
    });
    windows.iter().for_each(|window| space.remove(window.clone()));
    // SAFETY: the windows were free.
    unsafe { bridge.set_windows(windows) };
    highest
}
