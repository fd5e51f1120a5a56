//! Multicast membership of datagram queue pairs.

use super::{QpKind, QpRef};
use crate::driver::Driver;
use crate::{Error, Features, Gid, Wait};

impl<D: Driver> QpRef<D> {
    /// Has the card give it the datagrams of `group` that reach its port. Attaching twice is attaching once.
    ///
    /// This tells only the card: joining the group on the fabric is asked of the subnet administrator.
    pub async fn attach_multicast(self, wait: Wait, group: Gid) -> Result<(), Error> {
        self.set_membership(wait, group, true).await
    }

    /// Undoes [`attach_multicast`](Self::attach_multicast). Destroying the queue pair does too.
    pub async fn detach_multicast(self, wait: Wait, group: Gid) -> Result<(), Error> {
        self.set_membership(wait, group, false).await
    }

    async fn set_membership(self, wait: Wait, group: Gid, member: bool) -> Result<(), Error> {
        let mut control = self.0.device.control(wait).await;
        if self.kind()? != QpKind::Ud {
            return Err(Error::Invalid("only a datagram queue pair can be in a multicast group"));
        }
        if self.port()?.is_none() {
            return Err(Error::Invalid("a queue pair needs a port before it can be in a multicast group"));
        }
        if !group.is_multicast() {
            return Err(Error::Invalid("the GID names no multicast group"));
        }
        self.0.device.capabilities()?.require(Features::MULTICAST)?;
        control.driver()?.set_membership(wait, self.0.key.index, group, member).await
    }
}
