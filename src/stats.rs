//! Counters of what the runtime did.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::config::Route;
use crate::protocol::Action;

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What this rank's runtime has done since it started.
        #[derive(Clone, Copy, Debug, Default)]
        #[non_exhaustive]
        pub struct Stats {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Stats {
            /// Every counter, with its name.
            pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name)),*].into_iter()
            }
        }
    };
}

counters! {
    /// Puts issued. Counted only with the `stats` setting on.
    puts,
    /// Gets issued. Counted only with the `stats` setting on.
    gets,
    /// Accumulates and atomics issued. Counted only with the `stats` setting on.
    accumulates,
    /// Bytes of target memory that operations covered. Counted only with the `stats` setting on.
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

/// The counters that threads keep without the engine's lock.
#[derive(Default)]
pub(crate) struct Counters {
    /// Puts, gets and accumulates.
    operations: [AtomicU64; 3],
    /// By route.
    bytes: [AtomicU64; 3],
    sleeps: AtomicU64,
}

impl Counters {
    #[cold]
    pub fn count(&self, action: Action, route: Route, bytes: usize) {
        let kind =
            [Action::Put, Action::Get].iter().position(|&plain| plain == action).unwrap_or(2);
        self.operations[kind].fetch_add(1, Relaxed);
        self.bytes[route as usize].fetch_add(bytes as u64, Relaxed);
    }

    pub fn count_sleep(&self) {
        self.sleeps.fetch_add(1, Relaxed);
    }

    /// Completes the engine's figures.
    pub fn added_to(&self, stats: Stats) -> Stats {
        let [puts, gets, accumulates] = self.operations.each_ref().map(|count| count.load(Relaxed));
        let bytes = self.bytes.iter().map(|bytes| bytes.load(Relaxed)).sum();
        Stats { puts, gets, accumulates, bytes, sleeps: self.sleeps.load(Relaxed), ..stats }
    }

    /// The two lines that a rank prints at its end.
    pub fn report(&self, rank: usize, stats: Stats) -> String {
        let routes = [Route::Mapped, Route::Rdma, Route::Framed]
            .map(|route| format!("{route}={}", self.bytes[route as usize].load(Relaxed)));
        let counters: Vec<_> =
            stats.counters().map(|(name, count)| format!("{name}={count}")).collect();
        let (routes, counters) = (routes.join(" "), counters.join(" "));
        format!(
            "onesided: rank {rank} bytes by route: {routes}\nonesided: rank {rank} {counters}\n"
        )
    }
}
