//! The multicast table: hash chains of groups in ICM, which the driver links and the card follows.

use bareib_hca_layout::{MulticastGroup, MulticastMember};
use bareib_verbs::Gid;

use super::{Command, Core, Family, Outcome, Table};

impl<F: Family> Core<F> {
    fn blank_entry(&self) -> Vec<u8> {
        vec![0; 1 << self.tables.log_multicast_entry_size()]
    }

    /// A real card's function is not public. Drivers ask the card, so any will do.
    fn chain(&self, gid: Gid) -> u32 {
        gid.0.iter().fold(0_u32, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
            % F::hash_size(&self.tables) as u32
    }

    pub(super) fn clear_groups(&mut self) -> Outcome {
        let mut heads = 0..F::hash_size(&self.tables);
        heads
            .try_for_each(|index| Ok(self.bus.write(self.entry(Table::Multicast, index)?, &MulticastGroup::new().0)?))
    }

    pub(super) fn hash_group(&mut self, command: Command) -> Outcome<u64> {
        let mut gid = Gid::default();
        self.input_bytes(command, &mut gid.0)?;
        self.bus.trace(|trace| trace.value(format_args!("gid={gid}")));
        Ok(self.chain(gid).into())
    }

    fn group(&mut self, index: u32) -> Outcome<Vec<u8>> {
        let mut entry = self.blank_entry();
        self.bus.read(self.entry(Table::Multicast, index.into())?, &mut entry)?;
        Ok(entry)
    }

    pub(super) fn read_group(&mut self, command: Command) -> Outcome {
        let entry = self.group(command.number)?;
        self.bus.trace(|trace| {
            let (group, members) = split::<F>(&entry);
            trace.output(&group);
            members.for_each(|member| trace.output(&member));
        });
        self.answer_bytes(command, &entry)
    }

    pub(super) fn write_group(&mut self, command: Command) -> Outcome {
        let (index, mut entry) = (command.number, self.blank_entry());
        self.input_bytes(command, &mut entry)?;
        let (group, members) = split::<F>(&entry);
        self.bus.trace(|trace| {
            trace.input(&group);
            split::<F>(&entry).1.for_each(|member| trace.input(&member));
        });
        require!(
            !F::COUNTS_MEMBERS || members.count() == group.members() as usize,
            Parameter,
            "an entry has no room for {} members",
            group.members()
        );
        self.bus.write(self.entry(Table::Multicast, index.into())?, &entry)?;
        // Linking or unlinking this entry may also have added or removed another's group.
        let known = std::mem::take(&mut self.groups).into_iter().chain([group.gid()]);
        let next = if group.next() == 0 { None } else { Some(split::<F>(&self.group(group.next())?).0.gid()) };
        self.groups = known.chain(next).filter(|&gid| !self.members(gid).is_empty()).collect();
        Ok(())
    }

    /// The QPs that are attached to a group.
    pub(super) fn members(&mut self, gid: Gid) -> Vec<MulticastMember> {
        self.find_members(gid).unwrap_or_else(|refusal| {
            refusal.record(&mut self.bus, gid);
            Vec::new()
        })
    }

    fn find_members(&mut self, gid: Gid) -> Outcome<Vec<MulticastMember>> {
        let mut index = self.chain(gid);
        for _ in 0..1_u32 << self.tables.log_multicast_entries() {
            let entry = self.group(index)?;
            let (group, members) = split::<F>(&entry);
            if group.gid() == gid {
                return Ok(members.collect());
            }
            index = group.next();
            if index == 0 {
                return Ok(Vec::new());
            }
        }
        Err(broken!(Parameter, "its hash chain has no end"))
    }
}

fn split<F: Family>(entry: &[u8]) -> (MulticastGroup, impl Iterator<Item = MulticastMember>) {
    let group = MulticastGroup::read(entry).unwrap_or_default();
    let members = entry.get(MulticastGroup::SIZE..).unwrap_or_default().as_chunks().0;
    let count = if F::COUNTS_MEMBERS { group.members() as usize } else { members.len() };
    (
        group,
        members
            .iter()
            .copied()
            .map(MulticastMember)
            .take(count)
            .take_while(|member| F::COUNTS_MEMBERS || member.valid()),
    )
}
