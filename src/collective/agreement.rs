//! Exchanges in which a failure on one rank becomes an error on all.

use bytemuck::Pod;

use crate::error::{Error, ErrorKind, Result, error};

/// The kinds that keep their name on the way to other ranks. The first stands in for the rest.
const KINDS: [ErrorKind; 8] = {
    use ErrorKind::*;
    [Argument, Resource, Transport, Setting, Range, Layout, WindowKind, Protocol]
};

/// Contributes `mine`, or its error, to `allgather`. Returns all cards, or the first error.
pub(crate) fn agree(
    mine: Result<Vec<u8>>,
    allgather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
) -> Result<Vec<Vec<u8>>> {
    let (mut message, status) = match &mine {
        Ok(card) => (card.clone(), 0),
        Err(error) => (
            error.to_string().into_bytes(),
            1 + KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0),
        ),
    };
    message.push(status as u8);
    let mut cards = allgather(&message)?;
    mine?;
    for (rank, card) in cards.iter_mut().enumerate() {
        let status = card.pop().ok_or_else(|| foreign(rank))?;
        if let Some(kind) = status.checked_sub(1) {
            let kind = *KINDS.get(usize::from(kind)).ok_or_else(|| foreign(rank))?;
            return Err(Error::new(
                kind,
                format_args!("on rank {rank}: {}", String::from_utf8_lossy(card)),
            ));
        }
    }
    Ok(cards)
}

/// Reads the fixed part of the card of `rank`, and returns the rest too.
pub(crate) fn read_card<T: Pod>(rank: usize, card: &[u8]) -> Result<(T, &[u8])> {
    let (fixed, rest) = card.split_at_checked(size_of::<T>()).ok_or_else(|| foreign(rank))?;
    Ok((bytemuck::pod_read_unaligned(fixed), rest))
}

fn foreign(rank: usize) -> Error {
    error!(Argument, "rank {rank} is in a different collective call")
}
