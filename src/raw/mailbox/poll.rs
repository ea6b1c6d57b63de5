//! How the ranks find that no item is left. No I/O.
//!
//! A rank is idle when it holds no letter, and all that it has sent have been handled. It then
//! reports to its parent, once its children have, and says whether any of them has sent or handled a
//! letter since its last report. If none has, all were idle at once, between this poll and the one
//! before, and nothing can wake them. Otherwise the root asks for another poll.

use bytemuck::{Pod, Zeroable};

/// What is known of some ranks.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(super) struct Report {
    /// How many have sent or handled a letter since the last poll.
    pub stirred: u64,
    /// The sum of the numbers that they gave to the drain.
    pub total: u64,
}

pub(super) struct Poll {
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    /// The children that have yet to report.
    silent: Vec<usize>,
    /// Their reports so far, unless this rank has made its own.
    gathered: Option<Report>,
    pub is_stirred: bool,
    /// The report on all ranks, until it has been passed down.
    pub result: Option<Report>,
}

impl Poll {
    pub fn new(parent: Option<usize>, children: Vec<usize>) -> Self {
        let (silent, gathered) = (children.clone(), Some(Report::default()));
        Self { parent, children, silent, gathered, is_stirred: false, result: None }
    }

    pub fn hear(&mut self, child: usize, report: Report) {
        self.silent.retain(|&lane| lane != child);
        self.gathered = self.gathered.map(|gathered| gathered.with(report));
    }

    /// The report of an idle rank, if that is due.
    pub fn report(&mut self, total: u64) -> Option<Report> {
        let gathered = self.gathered.take_if(|_| self.silent.is_empty())?;
        Some(gathered.with(Report { stirred: std::mem::take(&mut self.is_stirred).into(), total }))
    }

    /// Takes the result, if it has come, and begins the next poll.
    pub fn conclude(&mut self) -> Option<Report> {
        let result = self.result.take()?;
        self.silent.clone_from(&self.children);
        self.gathered = Some(Report::default());
        Some(result)
    }

    /// The lane from which the poll needs to hear next.
    pub fn awaited(&self) -> Option<usize> {
        self.silent.first().copied().or(self.parent)
    }
}

impl Report {
    fn with(self, other: Self) -> Self {
        Self { stirred: self.stirred + other.stirred, total: self.total.wrapping_add(other.total) }
    }
}
