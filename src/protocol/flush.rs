//! Flush generations. One flush is in flight at a time, and whoever comes later waits for the next.

/// Waiters of type `W`, each of which needs a flush that starts after it was added.
pub(crate) struct Generations<W> {
    next: Vec<W>,
    wanted: bool,
    /// Empty unless a flush is in flight.
    current: Vec<W>,
    generation: u64,
}

impl<W> Default for Generations<W> {
    fn default() -> Self {
        Self { next: Vec::new(), wanted: false, current: Vec::new(), generation: 0 }
    }
}

impl<W> Generations<W> {
    /// Adds a waiter whose operation has been posted. It starts no flush until [`Self::want`].
    pub fn add(&mut self, waiter: W) {
        self.next.push(waiter);
    }

    /// Asks for a flush for all that have been added.
    pub fn want(&mut self) {
        self.wanted = !self.next.is_empty();
    }

    /// If a flush is due, returns its generation and waiters. The caller must post it.
    pub fn start(&mut self) -> Option<(u64, &[W])> {
        if !self.wanted || !self.current.is_empty() {
            return None;
        }
        self.wanted = false;
        self.generation += 1;
        std::mem::swap(&mut self.next, &mut self.current);
        Some((self.generation, &self.current))
    }

    pub fn in_flight(&self) -> Option<u64> {
        (!self.current.is_empty()).then_some(self.generation)
    }

    /// Releases a generation's waiters. Where a second flush stood in, the later one releases none.
    pub fn finish(&mut self, generation: u64) -> impl Iterator<Item = W> {
        let finished = if generation == self.generation { self.current.len() } else { 0 };
        self.current.drain(..finished)
    }
}
