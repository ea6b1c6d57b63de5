//! Gathers the statistics from those who count: the transport, the profile and the waits.

use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;

use super::runtime::Runtime;
use crate::config::Route;
use crate::profile::{Profile, Totals};
use crate::stats::Stats;

impl<C: ?Sized> Runtime<C> {
    /// What this process has done so far.
    pub fn stats(&self) -> Stats {
        let Totals { puts, gets, accumulates, bytes } = self.totals();
        let (bytes, sleeps) = (bytes.iter().sum(), self.sleeps.load(Relaxed));
        Stats { puts, gets, accumulates, bytes, sleeps, ..self.transport.stats() }
    }

    /// Prints them to standard error, if the settings ask for that.
    pub fn print_stats(&self, who: impl Display) {
        if !self.settings.stats {
            return;
        }
        let bytes = self.totals().bytes;
        let routes = [Route::Mapped, Route::Rdma, Route::Framed]
            .map(|route| format!("{route}={}", bytes[route as usize]));
        let counters = self.stats().counters().map(|(name, count)| format!("{name}={count}"));
        let (routes, counters) = (routes.join(" "), Vec::from_iter(counters).join(" "));
        // One write, so that the lines of different ranks do not mix.
        let lines =
            format!("onesided: {who} bytes by route: {routes}\nonesided: {who} {counters}\n");
        eprint!("{lines}");
    }

    fn totals(&self) -> Totals {
        self.profile.as_deref().map(Profile::totals).unwrap_or_default()
    }
}
