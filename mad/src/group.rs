//! Asking the subnet administrator for a place in a multicast group.

use bareib_verbs::{Gid, PKey};

use crate::wire::member_component::{GROUP, JOIN_STATE, PKEY, PORT};
use crate::wire::{Mad, MadStatus, MemberRecord, Method, SaAttribute, SaMad, fill, join_state};
use crate::{Error, Retry};

/// Full membership of a group that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupQuery {
    /// The group.
    pub group: Gid,
    /// Its partition. The membership bit does not matter.
    pub pkey: PKey,
    /// How long to wait for the administrator.
    pub retry: Retry,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl GroupQuery {
    /// The IPv4 broadcast group of a partition, asked for 12 times in 3 seconds.
    pub fn broadcast(pkey: PKey) -> Self {
        Self { group: MemberRecord::broadcast_group(pkey), pkey, retry: Retry::ADMINISTRATION, _non_exhaustive: () }
    }

    /// The request by which `port` joins, with [`Method::SET`], or leaves, with [`Method::DELETE`].
    pub fn request(&self, method: Method, port: Gid) -> Mad {
        let record = MemberRecord::new()
            .with_group(self.group)
            .with_port(port)
            .with_pkey(self.pkey.full())
            .with_join_state(join_state::FULL);
        SaMad::request(method, SaAttribute::MEMBER_RECORD, GROUP | PORT | PKEY | JOIN_STATE, &record.0)
    }

    /// The group in the administrator's response to a join.
    pub fn result(&self, response: &Mad) -> Result<MemberRecord, Error> {
        let record = MemberRecord(fill(SaMad(response.0).data()));
        let is_usable = record.group() == self.group && record.lid().is_multicast() && record.mtu().bytes().is_some();
        match response.status() {
            MadStatus::OK if is_usable => Ok(record),
            // The second says that the request would have had to create the group.
            MadStatus::OK | SaMad::TOO_FEW_COMPONENTS => Err(Error::NoGroup(self.group)),
            status => Err(Error::Refused(status)),
        }
    }
}
