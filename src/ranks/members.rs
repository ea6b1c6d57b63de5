//! Lists of ranks.

use std::sync::Arc;

/// The ranks of a group, as numbered in the job.
#[derive(Clone)]
pub(crate) enum Members {
    All(usize),
    Listed(Arc<[usize]>),
}

impl Members {
    pub const NONE: &Self = &Self::All(0);

    pub fn len(&self) -> usize {
        match self {
            Self::All(size) => *size,
            Self::Listed(ranks) => ranks.len(),
        }
    }

    pub fn get(&self, index: usize) -> usize {
        match self {
            Self::All(_) => index,
            Self::Listed(ranks) => ranks[index],
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn contains(&self, rank: usize) -> bool {
        self.iter().any(|member| member == rank)
    }
}
