//! What an interface is given, and why that may be refused.

use core::fmt;
use core::net::Ipv4Addr;

use bareib_verbs::{PKey, PortNumber};

/// How many interfaces one [`Ipoib`](crate::Ipoib) serves.
pub const MAX_INTERFACES: usize = 8;

/// An address on one port, in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interface {
    /// The port.
    pub port: PortNumber,
    /// The partition. The membership bit does not matter.
    pub pkey: PKey,
    /// The address.
    pub address: Ipv4Addr,
    /// How many of its leading bits name the network.
    pub prefix_length: u8,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

/// Why interfaces cannot be served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A verb failed, or the device has failed or closed.
    #[error(transparent)]
    Verbs(#[from] bareib_verbs::Error),
    /// This many interfaces are more than [`MAX_INTERFACES`].
    #[error("{0} IPoIB interfaces are more than the {MAX_INTERFACES} that can be served")]
    TooMany(usize),
    /// An interface is wrong in the way that the text says.
    #[error("{0}: {1}")]
    Invalid(Interface, &'static str),
}

impl Interface {
    /// `address` on `port`, in the default partition.
    pub const fn new(port: PortNumber, address: Ipv4Addr, prefix_length: u8) -> Self {
        Self { port, pkey: PKey::DEFAULT, address, prefix_length, _non_exhaustive: () }
    }

    /// Refuses a list that no card could serve.
    pub fn check_all(interfaces: &[Self]) -> Result<(), Error> {
        if interfaces.len() > MAX_INTERFACES {
            return Err(Error::TooMany(interfaces.len()));
        }
        let identity = |interface: &Self| (interface.port, interface.pkey.partition(), interface.address);
        for (index, interface) in interfaces.iter().enumerate() {
            let fault = match interface {
                Self { prefix_length: 33.., .. } => "the prefix is longer than 32 bits",
                Self { pkey, .. } if pkey.partition() == 0 => "the P_Key names no partition",
                Self { address, .. } if !interface.is_host(*address) => "the address is not a host's",
                _ if interfaces[..index].iter().any(|other| identity(other) == identity(interface)) => {
                    "it is given twice"
                }
                _ => continue,
            };
            return Err(Error::Invalid(*interface, fault));
        }
        Ok(())
    }

    /// Whether one machine can have `address`, on this network or beyond it.
    pub(crate) fn is_host(&self, address: Ipv4Addr) -> bool {
        let hosts = u32::MAX.checked_shr(self.prefix_length.into()).unwrap_or(0);
        // A network of one or two addresses sets none aside.
        let ends = [self.address.to_bits() & !hosts, self.address.to_bits() | hosts];
        let is_set_aside = hosts > 1 && ends.contains(&address.to_bits());
        let is_special = address.is_unspecified() || address.is_loopback() || address.is_broadcast();
        !(is_set_aside || is_special || address.is_multicast())
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{} on port {}, P_Key {}", self.address, self.prefix_length, self.port, self.pkey)
    }
}
