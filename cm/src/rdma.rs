//! RDMA CM's addressing, which is a convention on top of the connection manager.
//!
//! A port number and its space make a service ID. A peer that is addressed by GID needs nothing
//! more. One that is addressed by IP also expects a [`Header`] before the private data.
//!
//! ```
//! use bareib_cm::rdma::{Header, PortSpace};
//!
//! assert_eq!(PortSpace::TCP.service(4420).0, 0x0106_1144);
//!
//! let header = Header::between("192.0.2.2:50000".parse()?, "192.0.2.1".parse()?)?;
//! let private_data: [u8; 92] = header.before(b"hello")?;
//! let (found, rest) = Header::split(&private_data).ok_or("no header")?;
//! assert_eq!(found.source(), "192.0.2.2:50000".parse().ok());
//! assert!(rest.starts_with(b"hello"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use bareib_verbs::layout::{at, bits};
use bareib_verbs::{QKey, ServiceId, codes, layout};

use crate::Error;

/// The key of every datagram queue pair in [`PortSpace::UDP`].
pub const DATAGRAM_QKEY: QKey = QKey(0x0123_4567);

codes! {
    /// A range of 65,536 service IDs.
    pub struct PortSpace(u16) {
        /// Reliable connections.
        TCP = 0x0106,
        /// Datagrams.
        UDP = 0x0111,
        /// Any transport.
        IB = 0x013f,
    }
}

impl PortSpace {
    /// The service ID of `port`.
    pub const fn service(self, port: u16) -> ServiceId {
        ServiceId((self.0 as u64) << 16 | port as u64)
    }

    /// The port that `service` stands for, if it lies in this space.
    pub const fn port(self, service: ServiceId) -> Option<u16> {
        if service.0 >> 16 == self.0 as u64 { Some(service.0 as u16) } else { None }
    }
}

layout! {
    /// The IP addresses that lead the private data of a REQ or SIDR REQ.
    pub struct Header[36] {
        /// 0.
        version: u8 = at(0),
        /// 4 or 6.
        ip_version: u8 = bits(8, 4),
        /// The sender's port.
        source_port: u16 = at(2),
        /// The sender's address. An IPv4 address fills the last four bytes.
        source_address: [u8; 16] = at(4),
        /// The receiver's, likewise.
        destination_address: [u8; 16] = at(20),
    }
}

impl Header {
    /// The header of a request from `source` to `destination`.
    pub fn between(source: SocketAddr, destination: IpAddr) -> Result<Self, Error> {
        let (ip_version, from, to) = match (source.ip(), destination) {
            (IpAddr::V4(from), IpAddr::V4(to)) => (4, from.to_ipv6_compatible(), to.to_ipv6_compatible()),
            (IpAddr::V6(from), IpAddr::V6(to)) => (6, from, to),
            _ => return Err(Error::Invalid("one address is IPv4 and the other IPv6")),
        };
        Ok(Self::new()
            .with_ip_version(ip_version)
            .with_source_port(source.port())
            .with_source_address(from.octets())
            .with_destination_address(to.octets()))
    }

    /// The header and what follows it, unless the request was not addressed by IP.
    pub fn split(private_data: &[u8]) -> Option<(Self, &[u8])> {
        let (header, rest) = private_data.split_first_chunk()?;
        let header = Self(*header);
        (header.version() == 0 && header.source().is_some()).then_some((header, rest))
    }

    /// Private data of `N` bytes: this header, and then the application's.
    pub fn before<const N: usize>(&self, private_data: &[u8]) -> Result<[u8; N], Error> {
        let mut all: [u8; N] = crate::error::private(&self.0)?;
        let (given, most) = (private_data.len(), N - Self::SIZE);
        let room = all[Self::SIZE..].get_mut(..given).ok_or(Error::TooLong { what: "private data", given, most })?;
        room.copy_from_slice(private_data);
        Ok(all)
    }

    /// The sender, if the IP version is valid.
    pub fn source(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.address(self.source_address())?, self.source_port()))
    }

    /// The receiver, if the IP version is valid. Its port is in the service ID.
    pub fn destination(&self) -> Option<IpAddr> {
        self.address(self.destination_address())
    }

    fn address(&self, bytes: [u8; 16]) -> Option<IpAddr> {
        match (self.ip_version(), bytes) {
            (4, [.., a, b, c, d]) => Some(Ipv4Addr::new(a, b, c, d).into()),
            (6, _) => Some(bytes.into()),
            _ => None,
        }
    }
}
