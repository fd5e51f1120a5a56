//! The card's table of multicast groups.
//!
//! The table's first half is indexed by a hash of the GID, and the second takes the collisions.
//! The driver keeps the truth itself and writes a whole chain out whenever a member changes.

use bareib_hca_layout::{MulticastGroup, MulticastMember, Opcode};
use bareib_verbs::platform::Platform;
use bareib_verbs::{Error, Fault, Gid, Qpn, Resource, Wait};

use crate::{Card, Command, Family};

/// The size of an entry of the table.
pub const ENTRY_SIZE: usize = 256;
const MEMBERS: usize = (ENTRY_SIZE - MulticastGroup::SIZE) / MulticastMember::SIZE;

/// How many entries the table has if all of `groups` may collide.
pub fn table_entries(groups: u16) -> u32 {
    2 * u32::from(groups).next_power_of_two()
}

/// A group with members. In place `n` of the driver's list, it owns entry `n` of the second half.
pub struct Group {
    gid: Gid,
    hash: u32,
    members: heapless::Vec<Qpn, MEMBERS>,
}

impl Group {
    fn entry(&self, next: u32, family: Family) -> [u8; ENTRY_SIZE] {
        // One family counts the members, and the other marks each.
        let count = (family == Family::ConnectX).then_some(self.members.len() as u32);
        let mut entry = [0; ENTRY_SIZE];
        let (head, members) = entry.split_at_mut(MulticastGroup::SIZE);
        head.copy_from_slice(
            &MulticastGroup::new().with_next(next).with_members(count.unwrap_or(0)).with_gid(self.gid).0,
        );
        for (place, qpn) in members.as_chunks_mut().0.iter_mut().zip(&self.members) {
            *place = MulticastMember::new().with_valid(count.is_none()).with_qpn(*qpn).0;
        }
        entry
    }
}

impl<P: Platform> Card<P> {
    fn hash_entries(&self) -> u32 {
        table_entries(self.held.groups.len() as u16) / 2
    }

    fn find_group(&self, wanted: impl Fn(&Group) -> bool) -> Option<usize> {
        self.held.groups.iter().position(|group| group.as_ref().is_some_and(&wanted))
    }

    /// Writes a chain from its end, so that the card never follows a link to an unwritten entry.
    async fn write_chain(&mut self, wait: Wait, hash: u32) -> Result<(), Error> {
        let Some(first) = self.find_group(|group| group.hash == hash) else {
            return self.run(wait, Command::new(Opcode::WRITE_MCG, hash), &[0; ENTRY_SIZE]).await.map(drop);
        };
        let mut next = 0;
        for place in (first..self.held.groups.len()).rev() {
            let Some(group) = self.held.groups[place].as_ref().filter(|group| group.hash == hash) else { continue };
            let entry = group.entry(next, self.family);
            next = if place == first { hash } else { self.hash_entries() + place as u32 };
            self.run(wait, Command::new(Opcode::WRITE_MCG, next), &entry).await?;
        }
        Ok(())
    }

    /// Tells the card of a change. If it will not hear of it, its table is no longer ours, and it is stopped.
    pub(crate) async fn publish_chain(&mut self, wait: Wait, hash: u32) -> Result<(), Error> {
        self.unwritten_chain = Some(hash);
        let outcome = self.write_chain(wait, hash).await;
        self.unwritten_chain = None;
        if let Err(Error::CommandFailed { command, .. }) = outcome {
            self.firmware.commands.fail(Fault::Command(command));
        }
        outcome
    }

    pub(crate) async fn join_group(&mut self, wait: Wait, qp: u16, gid: Gid) -> Result<(), Error> {
        let hash = self.run(wait, Command::new(Opcode::MGID_HASH, 0), &gid.0).await? as u16;
        let (hash, qpn) = (u32::from(hash), self.qpn(qp));
        if hash >= self.hash_entries() {
            return Err(Error::Unusable("its firmware hashed a group to a place outside the table"));
        }
        let place =
            self.find_group(|group| group.gid == gid).or_else(|| self.held.groups.iter().position(Option::is_none));
        let place = &mut self.held.groups[place.ok_or(Error::Exhausted(Resource::MulticastGroups))?];
        let members = &mut place.get_or_insert(Group { gid, hash, members: heapless::Vec::new() }).members;
        if !members.contains(&qpn) {
            members.push(qpn).map_err(|_| Error::Exhausted(Resource::MulticastMembers))?;
        }
        self.publish_chain(wait, hash).await
    }

    pub(crate) async fn leave_group(&mut self, wait: Wait, qp: u16, gid: Gid) -> Result<(), Error> {
        let qpn = self.qpn(qp);
        let place = self.find_group(|group| group.gid == gid && group.members.contains(&qpn));
        self.remove_member(wait, place.ok_or(Error::Invalid("the queue pair is not in that multicast group"))?, qpn)
            .await
    }

    pub(crate) async fn leave_all_groups(&mut self, wait: Wait, qp: u16) {
        let qpn = self.qpn(qp);
        while let Some(place) = self.find_group(|group| group.members.contains(&qpn)) {
            // A card that fails here has been stopped, and delivers nothing more.
            let _ = self.remove_member(wait, place, qpn).await;
        }
    }

    async fn remove_member(&mut self, wait: Wait, place: usize, qpn: Qpn) -> Result<(), Error> {
        let place = &mut self.held.groups[place];
        let Some(group) = place else { return Ok(()) };
        group.members.retain(|member| *member != qpn);
        let hash = group.hash;
        place.take_if(|group| group.members.is_empty());
        self.publish_chain(wait, hash).await
    }
}
