//! Sets of ranks that stay short, in a message and in a sentence.

use std::fmt;

use serde::{Deserialize, Serialize};

/// No more runs than this are spelt out.
const SHOWN: usize = 12;

/// Runs of consecutive ranks, each by its first and its last, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RankSet(Vec<(usize, usize)>);

impl RankSet {
    pub fn iter(&self) -> impl Iterator<Item = usize> + Clone {
        self.0.iter().flat_map(|&(first, last)| first..=last)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|(first, last)| last - first + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes the set the subject of a verb, which is given in the singular and the plural.
    pub fn doing(&self, one: &str, several: &str) -> String {
        format!("{self} {}", if self.len() == 1 { one } else { several })
    }
}

impl FromIterator<usize> for RankSet {
    fn from_iter<I: IntoIterator<Item = usize>>(ranks: I) -> Self {
        let mut ranks = Vec::from_iter(ranks);
        ranks.sort_unstable();
        let runs = ranks.chunk_by(|one, next| next - one <= 1);
        Self(runs.map(|run| (run[0], run[run.len() - 1])).collect())
    }
}

impl fmt::Display for RankSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = Self(self.0.iter().take(SHOWN).copied().collect());
        let runs = Vec::from_iter(shown.0.iter().map(|&(first, last)| match last - first {
            0 => first.to_string(),
            1 => format!("{first}, {last}"),
            _ => format!("{first}-{last}"),
        }));
        write!(f, "{} {}", if self.len() == 1 { "rank" } else { "ranks" }, runs.join(", "))?;
        match self.len() - shown.len() {
            0 => Ok(()),
            rest => write!(f, " and {rest} more"),
        }
    }
}
