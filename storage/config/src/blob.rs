//! The blob: a header, then the entries in postcard's encoding. Whatever follows them is padding.

use core::iter;

use bareib_verbs::layout;
use bareib_verbs::layout::at;
use crc::{CRC_32_ISCSI, Crc, NoTable};
use serde::Serialize;

use crate::{
    Address, Disk, Entry, Identity, Lun, Mapping, Member, Port, RetiredNumbers, RetiredRange, Settings, WriteBackDisk,
};

const MAGIC: [u8; 8] = *b"bareibCF";
const VERSION: u32 = 3;
/// That of the first release. Later versions have only added kinds of entries.
const MIN_VERSION: u32 = 2;
const CHECKSUM: Crc<u32, NoTable> = Crc::<u32, NoTable>::new(&CRC_32_ISCSI);

layout! {
    struct Header[20] {
        magic: [u8; 8] = at(0),
        version: u32 = at(8),
        /// The bytes of the entries.
        length: u32 = at(12),
        /// Of the entries.
        checksum: u32 = at(16),
    }
}

/// Why there is no blob, or no configuration in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BlobError {
    /// It does not start as a blob does.
    #[error("this is not a compiled configuration: the kernel does not read TOML, so give the file to `bareib`")]
    Foreign,
    /// It has this other version.
    #[error("the configuration has format {0} and this image reads format {VERSION}: make both with one `bareib`")]
    Version(u32),
    /// It is shorter than its header says.
    #[error("the configuration is cut short")]
    Truncated,
    /// Its checksum is wrong.
    #[error("the configuration is damaged: its checksum is wrong")]
    Damaged,
    /// Its checksum is right, but an entry cannot be read.
    #[error("the configuration holds an entry that this image cannot read")]
    Malformed,
    /// The entries do not fit the room that was given.
    #[error("the configuration is too large")]
    NoRoom,
}

/// Writes the blob of `entries` at the start of `room`, and gives it.
pub fn encode<T: Serialize>(entries: impl IntoIterator<Item = Entry<T>>, room: &mut [u8]) -> Result<&[u8], BlobError> {
    let (header, body) = room.split_first_chunk_mut().ok_or(BlobError::NoRoom)?;
    let mut length = 0;
    for entry in entries {
        length += postcard::to_slice(&entry, &mut body[length..]).map_err(|_| BlobError::NoRoom)?.len();
    }
    *header = Header::new()
        .with_magic(MAGIC)
        .with_version(VERSION)
        .with_length(length.try_into().map_err(|_| BlobError::NoRoom)?)
        .with_checksum(CHECKSUM.checksum(&body[..length]))
        .0;
    Ok(&room[..Header::SIZE + length])
}

/// A blob whose entries can all be read. The default has none, and so serves nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Config<'a>(&'a [u8]);

macro_rules! entries_by_kind {
    ($($method:ident: $kind:ident $(<$text:ty>)?;)*) => {$(
        #[doc = concat!("Each [`", stringify!($kind), "`], in the order of the file.")]
        pub fn $method(self) -> impl Iterator<Item = $kind$(<$text>)?> {
            self.entries().filter_map(|entry| if let Entry::$kind(inner) = entry { Some(inner) } else { None })
        }
    )*};
}

impl<'a> Config<'a> {
    /// Checks `blob` from end to end.
    pub fn parse(blob: &'a [u8]) -> Result<Self, BlobError> {
        Self::parse_version(blob, VERSION)
    }

    /// The same, and also takes the blob of an earlier release. The host reads an image's history from it.
    pub fn parse_any_release(blob: &'a [u8]) -> Result<Self, BlobError> {
        Self::parse_version(blob, MIN_VERSION)
    }

    fn parse_version(blob: &'a [u8], min_version: u32) -> Result<Self, BlobError> {
        if !blob.starts_with(&MAGIC) {
            return Err(BlobError::Foreign);
        }
        let (header, rest) = blob.split_first_chunk().ok_or(BlobError::Truncated)?;
        let header = Header(*header);
        if !(min_version..=VERSION).contains(&header.version()) {
            return Err(BlobError::Version(header.version()));
        }
        let body = rest.get(..header.length() as usize).ok_or(BlobError::Truncated)?;
        if CHECKSUM.checksum(body) != header.checksum() {
            return Err(BlobError::Damaged);
        }
        let mut unread = Self(body);
        while unread.take().is_some() {}
        if unread.0.is_empty() { Ok(Self(body)) } else { Err(BlobError::Malformed) }
    }

    /// Every entry, in order.
    pub fn entries(mut self) -> impl Iterator<Item = Entry<&'a str>> {
        iter::from_fn(move || self.take())
    }

    /// What holds for the whole appliance.
    pub fn settings(self) -> Settings<&'a str> {
        let stated = |entry| if let Entry::Settings(settings) = entry { Some(settings) } else { None };
        self.entries().find_map(stated).unwrap_or(Settings::DEFAULT)
    }

    entries_by_kind! {
        disks: Disk<&'a str>;
        luns: Lun<&'a str>;
        members: Member<&'a str>;
        mappings: Mapping<&'a str>;
        ports: Port;
        addresses: Address;
        write_back_disks: WriteBackDisk<&'a str>;
        identities: Identity<&'a str>;
        retired_ranges: RetiredRange<&'a str>;
        retired_numbers: RetiredNumbers<&'a str>;
    }

    /// One copy of the decoder serves every iterator.
    #[inline(never)]
    fn take(&mut self) -> Option<Entry<&'a str>> {
        let (entry, rest) = postcard::take_from_bytes(self.0).ok()?;
        self.0 = rest;
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use proptest::proptest;

    use super::*;

    const ENTRIES: [Entry<&str>; 2] = [
        Entry::Settings(Settings { name: "vault", ..Settings::DEFAULT }),
        Entry::Mapping(Mapping { rule: "all", number: 255, lun: "data", read_only: true }),
    ];

    fn blob() -> Vec<u8> {
        encode(ENTRIES, &mut [0; 256]).unwrap().to_vec()
    }

    #[test]
    fn entries_come_back_whatever_pads_them() {
        let padded = [blob(), [0xff; 100].into()].concat();
        assert!(Config::parse(&padded).unwrap().entries().eq(ENTRIES));
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        for bit in 0..8 * blob().len() {
            let mut damaged = blob();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(Config::parse(&damaged).is_err(), "bit {bit}");
            assert!(Config::parse(&blob()[..bit / 8]).is_err(), "{} bytes", bit / 8);
            assert_eq!(encode(ENTRIES, &mut damaged[..bit / 8]), Err(BlobError::NoRoom));
        }
    }

    #[test]
    fn each_fault_has_its_own_error() {
        let sealed = |version, body: &[u8]| Config::parse(&seal(version, body)).map(drop);
        assert_eq!(Config::parse(b"name = 'vault'").map(drop), Err(BlobError::Foreign));
        assert_eq!(sealed(VERSION + 1, &[]), Err(BlobError::Version(VERSION + 1)));
        assert_eq!(sealed(VERSION, &[99]), Err(BlobError::Malformed));
    }

    fn seal(version: u32, body: &[u8]) -> Vec<u8> {
        let header = Header::new().with_magic(MAGIC).with_version(version).with_length(body.len() as u32);
        [&header.with_checksum(CHECKSUM.checksum(body)).0, body].concat()
    }

    proptest! {
        #[test]
        fn no_body_panics(body in proptest::collection::vec(0..8u8, 0..64)) {
            if let Ok(config) = Config::parse(&seal(VERSION, &body)) {
                assert_eq!(config.entries().next().is_none(), body.is_empty());
            }
        }
    }
}
