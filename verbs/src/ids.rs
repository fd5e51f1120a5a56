//! One type for each kind of number, so that they cannot be mixed up.

use core::fmt;

use crate::newtype_field;

macro_rules! numbers {
    ($($(#[$meta:meta])* $name:ident($inner:ty) shown as $format:literal;)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);

        newtype_field!($name($inner));

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }
    )*};
}

numbers! {
    /// A port's address within its subnet.
    Lid(u16) shown as "{}";
    /// The worldwide name of a node or port.
    Guid(u64) shown as "{:#018x}";
    /// A queue pair's 24-bit number.
    Qpn(u32) shown as "{:#08x}";
    /// A 24-bit packet sequence number.
    Psn(u32) shown as "{:#08x}";
    /// A partition key.
    PKey(u16) shown as "{:#06x}";
    /// The key that admits a datagram to a queue pair.
    QKey(u32) shown as "{:#010x}";
    /// The key by which a work request names local memory.
    LKey(u32) shown as "{:#010x}";
    /// The key by which a peer names memory.
    RKey(u32) shown as "{:#010x}";
    /// The name of a service that connections are made to.
    ServiceId(u64) shown as "{:#018x}";
    /// A port of a node. An adapter's ports count from 1.
    PortNumber(u8) shown as "{}";
}

impl Lid {
    /// Matches any port; directed-route packets travel under it.
    pub const PERMISSIVE: Self = Self(0xffff);
    /// The lowest multicast LID.
    pub const FIRST_MULTICAST: Self = Self(0xc000);

    /// Whether it names one port.
    pub const fn is_unicast(self) -> bool {
        self.0 != 0 && self.0 < Self::FIRST_MULTICAST.0
    }

    /// Whether it names a multicast group.
    pub const fn is_multicast(self) -> bool {
        self.0 >= Self::FIRST_MULTICAST.0 && self.0 != Self::PERMISSIVE.0
    }
}

impl Qpn {
    /// QP0, for subnet management.
    pub const SMI: Self = Self(0);
    /// QP1, for every other kind of management.
    pub const GSI: Self = Self(1);
    /// The destination of every multicast packet, and the largest number.
    pub const MULTICAST: Self = Self(0xff_ffff);
}

impl Psn {
    /// The largest sequence number.
    pub const MAX: Self = Self(0xff_ffff);

    /// The number `count` packets later.
    #[must_use]
    pub const fn plus(self, count: u32) -> Self {
        Self(self.0.wrapping_add(count) & Self::MAX.0)
    }

    /// How many packets this lies after `earlier`.
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & Self::MAX.0
    }
}

impl PKey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xffff);

    /// The partition, without the membership bit. Zero is no partition.
    pub const fn partition(self) -> u16 {
        self.0 & 0x7fff
    }

    /// Full membership of the same partition.
    #[must_use]
    pub const fn full(self) -> Self {
        Self(self.0 | 0x8000)
    }

    /// Whether the holder may talk to limited members too.
    pub const fn is_full_member(self) -> bool {
        self.0 & 0x8000 != 0
    }

    /// Whether holders of the two keys may talk to each other.
    pub const fn admits(self, other: Self) -> bool {
        self.partition() != 0
            && self.partition() == other.partition()
            && (self.is_full_member() || other.is_full_member())
    }
}

impl QKey {
    /// The key of QP1.
    pub const GSI: Self = Self(0x8001_0000);
    /// In a [`Destination`](crate::Destination): send the queue pair's own key. So does any key with this bit.
    pub const OWN: Self = Self(1 << 31);
}

/// A global address: a subnet prefix and a port's GUID, or a multicast group.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid(pub [u8; 16]);

newtype_field!(Gid([u8; 16]));

impl Gid {
    /// The prefix of a subnet that was given no other.
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

    /// The address of port `guid` in subnet `prefix`.
    pub const fn new(prefix: u64, guid: Guid) -> Self {
        Self(((prefix as u128) << 64 | guid.0 as u128).to_be_bytes())
    }

    /// The subnet prefix.
    pub const fn prefix(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }

    /// The port's GUID.
    pub const fn guid(self) -> Guid {
        Guid(u128::from_be_bytes(self.0) as u64)
    }

    /// Whether it names a multicast group.
    pub const fn is_multicast(self) -> bool {
        self.0[0] == 0xff
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        core::net::Ipv6Addr::from(self.0).fmt(f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gid({self})")
    }
}

impl core::str::FromStr for Gid {
    type Err = core::net::AddrParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(|address: core::net::Ipv6Addr| Self(address.octets()))
    }
}
