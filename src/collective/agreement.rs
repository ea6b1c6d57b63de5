//! Exchanges in which a failure on one rank becomes an error on all.

use bytemuck::{Pod, bytes_of};

use crate::error::{Error, ErrorKind, Result, error};

/// The kinds that keep their name on the way to other ranks. The first stands in for the rest.
const KINDS: [ErrorKind; 9] = {
    use ErrorKind::*;
    [Argument, Resource, Transport, Setting, Range, Layout, WindowKind, Protocol, PeerFailed]
};

/// In place of the rank that an error is about.
const NOBODY: u32 = u32::MAX;

/// Contributes `mine`, or its error, to `allgather`. Returns all cards, or the first error.
pub(crate) fn agree(
    mine: Result<Vec<u8>>,
    allgather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
) -> Result<Vec<Vec<u8>>> {
    let (mut message, status) = match &mine {
        Ok(card) => (card.clone(), 0),
        Err(error) => {
            let about = error.rank().map_or(NOBODY, |rank| rank as u32);
            let kind = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0);
            ([bytes_of(&about), error.to_string().as_bytes()].concat(), 1 + kind)
        }
    };
    message.push(status as u8);
    let mut cards = allgather(&message)?;
    mine?;
    for (rank, card) in cards.iter_mut().enumerate() {
        let status = card.pop().ok_or_else(|| foreign(rank))?;
        if let Some(kind) = status.checked_sub(1) {
            let kind = *KINDS.get(usize::from(kind)).ok_or_else(|| foreign(rank))?;
            let (about, text) = read_card::<u32>(rank, card)?;
            let text = String::from_utf8_lossy(text);
            let error = Error::new(kind, format_args!("on rank {rank}: {text}"));
            return Err(if about == NOBODY { error } else { error.about(about as usize) });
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
