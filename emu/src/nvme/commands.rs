//! What the controller's commands do.

use bareib_nvme_layout::{
    AdminOpcode, BlockFormat, Command, Completion, ControllerData, IoOpcode, NamespaceData, Status, Subject,
};
use bareib_verbs::DmaAddr;
use bareib_verbs::platform::PAGE_SIZE;

use super::{Controller, Medium, NO_MEMORY, Ring};

/// Returns the bytes that an I/O command reads or writes.
pub(super) fn get_transfer_size(command: &Command) -> usize {
    let has_data = [IoOpcode::READ, IoOpcode::WRITE].contains(&command.io_opcode());
    if has_data { (usize::from(command.blocks()) + 1) * Medium::SECTOR } else { 0 }
}

impl Controller {
    pub(super) fn administer(&mut self, command: &Command) -> Completion {
        let ring = Ring { start: command.first_page(), entries: command.entries().wrapping_add(1), ..Ring::default() };
        match command.admin_opcode() {
            // The only feature that a driver sets is the number of queues, and it gets what it asks for.
            AdminOpcode::SET_FEATURES => return Completion::new().with_result(command.value().into()),
            AdminOpcode::CREATE_SUBMISSION_QUEUE => _ = self.submissions.insert(command.queue(), ring),
            AdminOpcode::CREATE_COMPLETION_QUEUE => {
                self.completions.insert(command.queue(), Ring { vector: command.vector(), ..ring });
            }
            AdminOpcode::IDENTIFY => self.host.write(command.first_page(), &self.identity(command)).expect(NO_MEMORY),
            _ => return Completion::new().with_status(Status::INVALID_OPCODE),
        }
        Completion::new()
    }

    /// It claims no version, so nobody asks for a list of namespaces.
    fn identity(&self, command: &Command) -> Vec<u8> {
        if command.subject() == Subject::CONTROLLER {
            let data = ControllerData::new().with_serial(*b"model               ").with_namespaces(1);
            return data.with_log_max_transfer(self.config.mdts).with_volatile_cache(true).0.to_vec();
        }
        let format = BlockFormat::new().with_log_block_size(Medium::SECTOR.ilog2() as u8);
        NamespaceData::new().with_blocks(self.size / Medium::SECTOR as u64).with_first_format(format).0.to_vec()
    }

    pub(super) fn carry_out(&mut self, command: &Command) -> Completion {
        let failure = match command.io_opcode() {
            IoOpcode::FLUSH => {
                self.medium.flush();
                return Completion::new();
            }
            IoOpcode::READ => Status::UNRECOVERED_READ,
            IoOpcode::WRITE => Status::WRITE_FAULT,
            _ => return Completion::new().with_status(Status::INVALID_OPCODE),
        };
        if self.bad_blocks != 0 {
            self.bad_blocks -= 1;
            return Completion::new().with_status(failure);
        }
        self.transfer(command);
        Completion::new()
    }

    fn transfer(&mut self, command: &Command) {
        let offset = command.first_block() * Medium::SECTOR as u64;
        let len = get_transfer_size(command);
        assert!(len <= PAGE_SIZE << self.config.mdts && offset + len as u64 <= self.size, "{command:?} is too long");
        let (mut bytes, is_write) = (self.medium.contents(offset, len), command.io_opcode() == IoOpcode::WRITE);
        let (first, rest) = bytes.split_at_mut(len.min(PAGE_SIZE - command.first_page().0 as usize % PAGE_SIZE));
        let later = self.later_pages(command, rest.len().div_ceil(PAGE_SIZE));
        for (page, part) in
            [(command.first_page(), first)].into_iter().chain(later.into_iter().zip(rest.chunks_mut(PAGE_SIZE)))
        {
            if is_write { self.host.read(page, part) } else { self.host.write(page, part) }.expect(NO_MEMORY);
        }
        if is_write {
            self.medium.store(offset, &bytes, command.force_unit_access());
        }
    }

    fn later_pages(&mut self, command: &Command, count: usize) -> Vec<DmaAddr> {
        if count <= 1 {
            return vec![command.second_page()];
        }
        // The last entry in a page of a PRP list points to the list's next page, unless it ends the list.
        let (mut pages, mut address) = (Vec::new(), command.second_page());
        while pages.len() < count {
            let mut entry = [0; size_of::<DmaAddr>()];
            self.host.read(address, &mut entry).expect(NO_MEMORY);
            address = address.plus(entry.len());
            if address.0.is_multiple_of(PAGE_SIZE as u64) && pages.len() + 1 < count {
                address = DmaAddr(u64::from_le_bytes(entry));
            } else {
                pages.push(DmaAddr(u64::from_le_bytes(entry)));
            }
        }
        pages
    }
}
