//! A request's data as one run of bytes.

use std::ops::Range;

use super::{Access, Chip, Piece, Status};

impl Piece {
    fn length(&self) -> u32 {
        match self {
            Self::Inline(bytes) => bytes.len() as u32,
            Self::Memory(segment) => segment.length,
        }
    }
}

pub(super) fn length(data: &[Piece]) -> u64 {
    data.iter().map(|piece| u64::from(piece.length())).sum()
}

/// The pieces that hold `count` bytes from `offset`: each with the offset in it, and its share of those bytes.
fn spans(data: &[Piece], mut offset: u32, count: usize) -> impl Iterator<Item = (&Piece, u32, Range<usize>)> {
    let mut done = 0;
    data.iter().filter_map(move |piece| {
        let skipped = offset.min(piece.length());
        let share = done..count.min(done + (piece.length() - skipped) as usize);
        (offset, done) = (offset - skipped, share.end);
        (!share.is_empty()).then_some((piece, skipped, share))
    })
}

pub(super) fn check(chip: &mut impl Chip, data: &[Piece], access: Access) -> Result<(), Status> {
    data.iter().try_for_each(|piece| match piece {
        Piece::Inline(_) if access == Access::Gather => Ok(()),
        Piece::Inline(_) => Err(Status::LocalOperation),
        Piece::Memory(segment) => chip.check(*segment, access).map_err(|_| Status::LocalProtection),
    })
}

/// Appends `count` bytes from `offset` to `body`.
pub(super) fn gather(
    chip: &mut impl Chip,
    data: &[Piece],
    offset: u32,
    count: u32,
    body: &mut Vec<u8>,
) -> Result<(), Status> {
    let start = body.len();
    body.resize(start + count as usize, 0);
    for (piece, skipped, share) in spans(data, offset, count as usize) {
        let bytes = &mut body[start..][share];
        match piece {
            Piece::Inline(inline) => bytes.copy_from_slice(&inline[skipped as usize..][..bytes.len()]),
            Piece::Memory(segment) => chip
                .read(segment.part(skipped, bytes.len() as u32), Access::Gather, bytes)
                .map_err(|_| Status::LocalProtection)?,
        }
    }
    Ok(())
}

pub(super) fn scatter(
    chip: &mut impl Chip,
    data: &[Piece],
    offset: u32,
    access: Access,
    bytes: &[u8],
) -> Result<(), Status> {
    if u64::from(offset) + bytes.len() as u64 > length(data) {
        return Err(Status::LocalLength);
    }
    spans(data, offset, bytes.len()).try_for_each(|(piece, skipped, share)| match piece {
        Piece::Inline(_) => Err(Status::LocalOperation),
        Piece::Memory(segment) => chip
            .write(segment.part(skipped, share.len() as u32), access, &bytes[share])
            .map_err(|_| Status::LocalProtection),
    })
}
