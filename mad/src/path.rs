//! Asking the subnet administrator for a path.

use bareib_verbs::{Gid, PKey, ServiceId};

use crate::wire::{Mad, MadStatus, Method, PathRecord, SaAttribute, SaMad, fill, path_component};
use crate::{Error, Retry};

/// A question for a path that works both ways.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathQuery {
    /// The far port.
    pub destination: Gid,
    /// The partition, if it matters.
    pub pkey: Option<PKey>,
    /// The service, if the subnet treats it specially.
    pub service: Option<ServiceId>,
    /// How long to wait for the administrator.
    pub retry: Retry,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl PathQuery {
    /// Any path to `destination`, asked for 12 times in 3 seconds.
    pub const fn to(destination: Gid) -> Self {
        Self { destination, pkey: None, service: None, retry: Retry::ADMINISTRATION, _non_exhaustive: () }
    }

    /// The request, for a path from `source`.
    pub fn request(&self, source: Gid) -> Mad {
        use path_component::*;
        let record = PathRecord::new()
            .with_source_gid(source)
            .with_destination_gid(self.destination)
            .with_reversible(true)
            .with_path_count(1)
            .with_pkey(self.pkey.unwrap_or_default())
            .with_service(self.service.unwrap_or_default());
        let optional = self.pkey.map_or(0, |_| PKEY) | self.service.map_or(0, |_| SERVICE);
        let components = SOURCE_GID | DESTINATION_GID | REVERSIBLE | PATH_COUNT | optional;
        SaMad::request(Method::GET, SaAttribute::PATH_RECORD, components, &record.0)
    }

    /// The path in the administrator's response.
    pub fn result(&self, response: &Mad) -> Result<PathRecord, Error> {
        let record = PathRecord(fill(SaMad(response.0).data()));
        match response.status() {
            MadStatus::OK if record.destination_lid().is_unicast() && record.mtu().bytes().is_some() => Ok(record),
            MadStatus::OK | SaMad::NO_RECORDS => Err(Error::NoPath(self.destination)),
            status => Err(Error::Refused(status)),
        }
    }
}
