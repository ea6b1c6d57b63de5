//! Start-up over the caller's own allgather, such as a host MPI's.

use super::{Bootstrap, Seat};
use crate::Result;
use crate::error::{ensure, error};

/// Like `MPI_Allgather`: every rank gives equally many bytes, and gets all of them in rank order.
pub type Allgather<'a> = dyn FnMut(&[u8], &mut [u8]) -> Result<(), String> + 'a;

/// Far above any address, so a length beyond it shows an allgather that garbles data.
const MAX_LEN: u32 = 1 << 24;

pub(crate) struct Supplied<'a> {
    rank: usize,
    size: usize,
    allgather: &'a mut Allgather<'a>,
}

impl<'a> Supplied<'a> {
    pub fn new(rank: usize, size: usize, allgather: &'a mut Allgather<'_>) -> Result<Self> {
        ensure!(rank < size, Rank, "rank {rank} is outside a job of {size} ranks");
        ensure!(i32::try_from(size).is_ok(), Argument, "a job cannot have {size} ranks");
        Ok(Self { rank, size, allgather })
    }

    fn exchange(&mut self, mine: &[u8]) -> Result<Vec<u8>> {
        let mut all = vec![0; mine.len() * self.size];
        (self.allgather)(mine, &mut all)
            .map_err(|cause| error!(Bootstrap, "the supplied allgather failed: {cause}"))?;
        ensure!(
            all[self.rank * mine.len()..].starts_with(mine),
            Bootstrap,
            "the supplied allgather did not put rank {0}'s bytes at position {0} of {1}",
            self.rank,
            self.size
        );
        Ok(all)
    }
}

impl Bootstrap for Supplied<'_> {
    fn seat(&self) -> Seat {
        Seat { launcher: "supplied", rank: self.rank, size: self.size }
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        // One more than the length, so that a slot that was never filled shows as zero.
        let slots = self.exchange(&(mine.len() as u32 + 1).to_le_bytes())?;
        let mut lengths = Vec::with_capacity(self.size);
        for (rank, slot) in slots.as_chunks().0.iter().enumerate() {
            let slot = u32::from_le_bytes(*slot);
            ensure!(
                (1..MAX_LEN).contains(&slot),
                Bootstrap,
                "the supplied allgather did not deliver the bytes of rank {rank}"
            );
            lengths.push(slot - 1);
        }
        drop(slots);
        let longest = lengths.iter().copied().fold(1, u32::max) as usize;
        let mut padded = mine.to_vec();
        padded.resize(longest, 0);
        let all = self.exchange(&padded)?;
        Ok(all
            .chunks(longest)
            .zip(lengths)
            .map(|(slot, len)| slot[..len as usize].to_vec())
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_may_differ() {
        let mut peer = [&[4, 0, 0, 0][..], b"abc"].into_iter();
        let mut allgather = |mine: &[u8], all: &mut [u8]| {
            all.copy_from_slice(&[peer.next().unwrap(), mine].concat());
            Ok(())
        };
        let all = Supplied::new(1, 2, &mut allgather).unwrap().allgather(b"z").unwrap();
        assert_eq!(all, [&b"abc"[..], b"z"]);
    }

    #[test]
    fn an_allgather_that_skips_a_rank_is_named() {
        let mut allgather = |mine: &[u8], all: &mut [u8]| {
            all[..mine.len()].copy_from_slice(mine);
            Ok(())
        };
        let mut error_as = |rank| {
            Supplied::new(rank, 2, &mut allgather)
                .and_then(|mut job| job.allgather(b"z"))
                .unwrap_err()
        };
        assert!(error_as(0).to_string().contains("did not deliver the bytes of rank 1"));
        assert!(error_as(1).to_string().contains("at position 1 of 2"));
        assert!(error_as(2).to_string().contains("rank 2 is outside"));
    }
}
