//! Bring-up and teardown: the firmware's own memory, and opening and closing the adapter.

use std::ops::Range;

use bareib_hca_layout::{InitHca, LOG_PAGE_SIZE, MAILBOX_SIZE, MapEntry};
use bareib_verbs::DmaAddr;

use super::{Card, Command, Core, Family, Outcome, Table};
use crate::{Objects, Rule};

/// The firmware writes to this many pages of its area, about 900 KB.
const PAGES_IN_USE: usize = 225;
const MARK: [u8; 16] = *b"firmware at work";
/// Auxiliary memory is this fraction of the ICM address space.
const AUXILIARY_RATIO: u64 = 512;
/// Larger blocks than 1 GiB are taken for a mistake.
const MAX_LOG_PAGES: u8 = 18;
/// So is more than 16 GiB in the firmware's area, in auxiliary memory or in ICM. The model keeps a record of each page.
const MAX_MAPPED_PAGES: u64 = 1 << 22;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    #[default]
    Reset,
    Running,
    Open,
    /// It has given its area back, and only a reset starts it again.
    Stopped,
}

#[derive(Default)]
pub(crate) struct Firmware {
    pub stage: Stage,
    /// It has had a fatal error. Only the error buffer says so.
    pub dead: bool,
    /// A command has never ended.
    pub hung: bool,
    area: Vec<DmaAddr>,
    pub icm_size: u64,
    auxiliary_pages: u64,
}

impl Firmware {
    fn auxiliary_needed(&self) -> u64 {
        self.icm_size.div_ceil(AUXILIARY_RATIO << LOG_PAGE_SIZE)
    }
}

impl<F: Family> Core<F> {
    /// The pages of a mapping command, each with its page number in the ICM address space.
    ///
    /// `mapped` is how many of their kind the card has already.
    fn pages(&mut self, command: Command, mut mapped: u64) -> Outcome<Vec<(u64, DmaAddr)>> {
        let count = command.number as usize;
        require!(
            (1..=MAILBOX_SIZE / MapEntry::SIZE).contains(&count),
            Parameter,
            "a mailbox cannot hold {count} blocks"
        );
        let mut entries = vec![[0; MapEntry::SIZE]; count];
        self.input_bytes(command, entries.as_flattened_mut())?;
        let mut pages = Vec::new();
        for entry in entries.into_iter().map(MapEntry) {
            self.bus.trace(|trace| trace.input(&entry));
            require!(entry.log_pages() <= MAX_LOG_PAGES, Parameter, "{entry:x?} is too large");
            let (length, icm_page) = (1 << entry.log_pages(), entry.icm_address() >> LOG_PAGE_SIZE);
            let aligned =
                entry.page().is_multiple_of(length) && entry.icm_address().is_multiple_of(length << LOG_PAGE_SIZE);
            require!(aligned, Alignment, "{entry:x?} is not aligned to its size");
            mapped += length;
            require!(mapped <= MAX_MAPPED_PAGES, Parameter, "the model takes at most {MAX_MAPPED_PAGES} pages");
            pages.extend((0..length).map(|page| (icm_page + page, DmaAddr((entry.page() + page) << LOG_PAGE_SIZE))));
        }
        Ok(pages)
    }

    pub(super) fn unmap_icm(&mut self, command: Command) -> Outcome {
        require!(command.input.is_multiple_of(1 << LOG_PAGE_SIZE), Alignment, "{:#x} starts no page", command.input);
        let first = command.input >> LOG_PAGE_SIZE;
        self.icm.extract_if(first..first + u64::from(command.number), |_, _| true).for_each(drop);
        Ok(())
    }
}

impl<F: Family> Card<F> {
    pub fn fail_fatally(&mut self) {
        self.firmware.dead = true;
        self.ready.clear();
        self.timers.clear();
    }

    pub(super) fn map_area(&mut self, command: Command) -> Outcome {
        let pages = self.core.pages(command, self.firmware.area.len() as u64)?;
        self.firmware.area.extend(pages.into_iter().map(|(_, page)| page));
        Ok(())
    }

    pub(super) fn run_firmware(&mut self) -> Outcome {
        let (mapped, needed) = (self.firmware.area.len(), self.core.profile.firmware.pages().into());
        require!(mapped >= needed, CommandOrder, "the firmware has {mapped} pages of the {needed} that it needs");
        self.firmware.area.iter().take(PAGES_IN_USE).try_for_each(|&page| self.core.bus.write(page, &MARK))?;
        self.firmware.stage = Stage::Running;
        Ok(())
    }

    pub(super) fn unmap_area(&mut self) -> Outcome {
        require!(self.firmware.auxiliary_pages == 0, CommandOrder, "auxiliary memory is still mapped");
        let area = std::mem::take(&mut self.firmware.area);
        if self.firmware.stage == Stage::Running {
            self.firmware.stage = Stage::Stopped;
            for &page in area.iter().take(PAGES_IN_USE) {
                let mut found = [0; MARK.len()];
                self.core.bus.read(page, &mut found)?;
                require!(found == MARK, CardMemory, "the firmware's page at {page} was overwritten");
            }
        }
        Ok(())
    }

    pub(super) fn set_icm_size(&mut self, size: u64) -> Outcome<u64> {
        require!((1..=self.core.profile.device.max_icm_size()).contains(&size), Parameter, "{size:#x} bytes of ICM");
        self.firmware.icm_size = size;
        Ok(self.firmware.auxiliary_needed())
    }

    pub(super) fn map_auxiliary(&mut self, command: Command) -> Outcome {
        require!(self.firmware.icm_size > 0, CommandOrder, "SET_ICM_SIZE must come first");
        self.firmware.auxiliary_pages += self.core.pages(command, self.firmware.auxiliary_pages)?.len() as u64;
        Ok(())
    }

    pub(super) fn unmap_auxiliary(&mut self) -> Outcome {
        require!(self.core.icm.is_empty(), CommandOrder, "{} pages of ICM are still mapped", self.core.icm.len());
        self.firmware.auxiliary_pages = 0;
        Ok(())
    }

    pub(super) fn map_icm(&mut self, command: Command) -> Outcome {
        let (mapped, needed) = (self.firmware.auxiliary_pages, self.firmware.auxiliary_needed().max(1));
        require!(mapped >= needed, CommandOrder, "{mapped} auxiliary pages are mapped, of {needed}");
        for (number, page) in self.core.pages(command, self.core.icm.len() as u64)? {
            let address = number << LOG_PAGE_SIZE;
            // Linux maps all the system's EQs at the end, past the size that it set, so that size is no limit here.
            require!(address < self.core.profile.device.max_icm_size(), Parameter, "there is no ICM at {address:#x}");
            require!(self.core.icm.insert(number, page).is_none(), Parameter, "ICM at {address:#x} is mapped already");
        }
        Ok(())
    }

    /// Takes the tables, which must lie in `space`. `others` are those that are no part of every object of a kind.
    pub fn open(&mut self, tables: InitHca, space: Range<u64>, others: &[Table]) -> Outcome {
        require!(!tables.big_endian_host(), Parameter, "the host is little-endian");
        require!(tables.log_uar_page_size() == 0, Parameter, "UAR pages must be 4 KiB");
        self.core.tables = tables;
        self.core.check_tables(space, others)?;
        self.core.clear_groups()?;
        self.firmware.stage = Stage::Open;
        Ok(())
    }

    pub(super) fn close(&mut self) -> Outcome {
        let left = self.objects();
        if left != Objects::default() {
            self.core.bus.violation(Rule::Leak, format!("CLOSE_HCA while the card holds {left:?}"));
        }
        let Core { eqs, event_map, cqs, srqs, mpts, groups, node, .. } = &mut self.core;
        (*eqs, *event_map, *cqs, *srqs, *mpts, *groups) = Default::default();
        (self.qps, self.ready, self.timers, self.special) = Default::default();
        node.ports().for_each(|(_, port)| port.enabled = false);
        self.firmware.stage = Stage::Running;
        Ok(())
    }
}
