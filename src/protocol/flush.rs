//! Flush generations. One flush is in flight at a time, and whoever comes later rides the next.

/// Riders of type `R`, each waiting for a flush that starts after it boarded.
pub(crate) struct Generations<R> {
    boarded: Vec<R>,
    wanted: bool,
    /// Empty unless a flush is in flight.
    flying: Vec<R>,
    generation: u64,
}

impl<R> Default for Generations<R> {
    fn default() -> Self {
        Self { boarded: Vec::new(), wanted: false, flying: Vec::new(), generation: 0 }
    }
}

impl<R> Generations<R> {
    /// Adds a rider whose operation has been posted. It starts no flush until [`Self::want`].
    pub fn board(&mut self, rider: R) {
        self.boarded.push(rider);
    }

    /// Asks for a flush for all who have boarded.
    pub fn want(&mut self) {
        self.wanted = !self.boarded.is_empty();
    }

    /// If a flush is due, returns its generation and riders. The caller must start it.
    pub fn depart(&mut self) -> Option<(u64, &[R])> {
        if !self.wanted || !self.flying.is_empty() {
            return None;
        }
        self.wanted = false;
        self.generation += 1;
        std::mem::swap(&mut self.boarded, &mut self.flying);
        Some((self.generation, &self.flying))
    }

    /// The generation in flight.
    pub fn flying(&self) -> Option<u64> {
        (!self.flying.is_empty()).then_some(self.generation)
    }

    /// Releases a generation's riders. Where a second flush stood in, the later one releases none.
    pub fn land(&mut self, generation: u64) -> impl Iterator<Item = R> {
        let landed = if generation == self.generation { self.flying.len() } else { 0 };
        self.flying.drain(..landed)
    }
}
