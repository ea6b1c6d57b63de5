//! Counters of what the runtime did.

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What this rank's runtime has done since it started.
        #[derive(Clone, Copy, Debug, Default)]
        #[non_exhaustive]
        pub struct Stats {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Stats {
            pub(crate) fn add(&mut self, other: &Self) {
                $(self.$name += other.$name;)*
            }

            /// Every counter, with its name.
            pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name)),*].into_iter()
            }
        }
    };
}

counters! {
    /// Puts issued. Counted only with the `stats` or `profile` setting on.
    puts,
    /// Gets issued. Counted only with the `stats` or `profile` setting on.
    gets,
    /// Accumulates and atomics issued. Counted only with the `stats` or `profile` setting on.
    accumulates,
    /// Bytes of target memory that operations covered. Counted only with the `stats` or `profile` setting on.
    bytes,
    /// Frames of operations sent.
    frames,
    /// Frames sent in answer to other ranks' operations.
    replies,
    /// Messages of every kind sent, those of collectives too.
    messages,
    /// Worker flushes that the `rdma` route started.
    worker_flushes,
    /// Endpoint flushes that the `rdma` route started.
    endpoint_flushes,
    /// Atomics that the `rdma` route used to complete requests.
    atomic_completions,
    /// Times that an accumulate chain took a target's lock.
    chain_locks,
    /// Times that a waiting thread of the program went to sleep.
    sleeps,
}
