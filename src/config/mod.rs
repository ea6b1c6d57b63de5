//! Settings: what a program sets in code, over `ONESIDED_*` variables, over the defaults.

mod listen;
mod table;
mod text;

use std::path::PathBuf;
use std::sync::Once;
use std::time::Duration;

use table::settings;
use text::choices;

use crate::Result;
use crate::error::{ensure, error, warn};

choices! {
    /// How operations reach a peer.
    pub enum Route {
        /// Loads and stores through shared memory.
        Mapped = "mapped",
        /// UCX's own put, get and atomics.
        Rdma = "rdma",
        /// Many operations in one message, applied by the target.
        Framed = "framed",
    }
}

choices! {
    /// How requests complete on the `rdma` route.
    pub enum Completion {
        /// By `ucp_worker_flush_nb`, where UCX offers it.
        Flush = "flush",
        /// By a fetching atomic that follows the operation.
        Atomic = "atomic",
    }
}

choices! {
    /// Who serves peers while the program is outside the library.
    pub enum Progress {
        /// A thread, from the moment that some peer needs one.
        Auto = "auto",
        /// A thread, always.
        Thread = "thread",
        /// Nobody: peers wait until the program calls in.
        Manual = "manual",
    }
}

choices! {
    /// What a waiting thread does with its core.
    pub enum WaitMode {
        /// Spins briefly, then yields, then sleeps.
        Adaptive = "adaptive",
        /// Busy-waits, for the lowest latency.
        Spin = "spin",
        /// Sleeps at once, for the least CPU.
        Block = "block",
    }
}

const PREFIX: &str = "ONESIDED_";
const MIN_IN_FLIGHT: usize = 64 << 10;

settings! {
    /// The forced route, or `None` where each peer gets the best one.
    route: Option<Route> = None, "ROUTE", forced_route, show_route;
    /// Forces one route for every peer, or with `None` picks the best for each.
    /// [`Route::Mapped`] cannot be forced.
    fn(route: impl Into<Option<Route>>) => route.into();

    /// Whether ranks on one host share memory.
    shm: bool = true, "SHM", text::switch, text::show_switch;
    /// With `false`, treats ranks on one host as remote.
    fn(on: bool) => on;

    /// How requests complete on the `rdma` route.
    completion: Completion = Completion::Flush, "COMPLETION", str::parse, Completion::to_string;
    /// Sets how requests complete on the `rdma` route.
    fn(completion: Completion) => completion;

    /// Whether a progress thread runs.
    progress: Progress = Progress::Auto, "PROGRESS", progress, Progress::to_string;
    /// Sets whether a progress thread runs.
    fn(progress: Progress) => progress;

    /// The mode of waits that name none.
    wait: WaitMode = WaitMode::Adaptive, "WAIT", str::parse, WaitMode::to_string;
    /// Sets the mode of waits that name none.
    fn(mode: WaitMode) => mode;

    /// The limit of waits that name none.
    timeout: Option<Duration> = None, "TIMEOUT", text::limit, text::show_limit;
    /// Makes any longer wait fail, or with `None` lets it go on.
    fn(timeout: impl Into<Option<Duration>>) => timeout.into();

    /// Whether operations are counted, and the counters printed at the end.
    stats: bool = false, "STATS", text::switch, text::show_switch;
    /// Counts operations, and prints the counters to standard error at the end.
    fn(on: bool) => on;

    /// The bound on bytes under way, per window and peer.
    in_flight: usize = 8 << 20, "IN_FLIGHT", text::size, text::show_size;
    /// Bounds the bytes under way per window and peer; at least 64 KiB.
    fn(bytes: usize) => bytes;

    /// How long a wait lasts before it is reported.
    watchdog: Option<Duration> = None, "WATCHDOG", text::limit, text::show_limit;
    /// Explains any longer wait on standard error, and lets it go on.
    fn(after: impl Into<Option<Duration>>) => after.into();

    /// The folder that the profile goes to.
    profile: Option<PathBuf> = None, "PROFILE", text::folder, text::show_folder;
    /// Has each rank write a profile into `folder`, for `onesided report`.
    fn(folder: impl Into<PathBuf>) => Some(folder.into());

    /// The device, host or address on which an agent listens.
    listen: String = "127.0.0.1".into(), "LISTEN", text::word, String::clone;
    /// Where an agent listens: a device such as `eth0`, a host name or an IP address, each with or
    /// without a port. The default, `127.0.0.1`, lets in no other host. `0.0.0.0` and `::` stand for all
    /// devices.
    fn(place: impl Into<String>) => place.into();

    /// Where an agent sends its peers, if that is not where it listens.
    advertise: Option<String> = None, "ADVERTISE", text::any_word, text::show_any;
    /// Where peers reach an agent, as when a container's port is forwarded: a device, a host name or
    /// an IP address. Without a port it has the one on which the agent listens.
    fn(place: impl Into<String>) => Some(place.into());

    /// What an agent calls itself, or `None` for its random id.
    name: Option<String> = None, "NAME", text::any_name, text::show_any;
    /// Names an agent in its metadata and its notifications, in at most 1,024 bytes.
    fn(name: impl Into<String>) => Some(name.into());
}

impl Config {
    /// Leaves everything to the environment and the defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets an option from text, as its variable would: `set("timeout", "30s")`.
    ///
    /// The name may carry the `ONESIDED_` prefix. Case and surrounding spaces do not matter. After
    /// an error, the configuration is unchanged.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let name = name.trim().to_ascii_uppercase();
        let name = name.strip_prefix(PREFIX).unwrap_or(&name);
        let mut new = self.clone();
        let parsed = new.read(name, value).ok_or_else(|| error!(Setting, "{}", unknown(name)))?;
        parsed.map_err(|error| error.during(format_args!("{PREFIX}{name}")))?;
        new.check()?;
        *self = new;
        Ok(())
    }

    /// For a binding that could not convert its settings: start-up then fails on all ranks.
    #[doc(hidden)]
    pub fn refusing(cause: crate::Error) -> Self {
        Self { refusal: Some(cause), ..Self::default() }
    }

    fn check(&self) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        ensure!(
            self.route != Some(Some(Route::Mapped)),
            Setting,
            "{PREFIX}ROUTE: mapped cannot be forced; use auto, rdma or framed"
        );
        ensure!(
            self.timeout != Some(Some(Duration::ZERO)),
            Setting,
            "{PREFIX}TIMEOUT: zero would fail every wait; use none to wait without a limit"
        );
        ensure!(
            self.watchdog != Some(Some(Duration::ZERO)),
            Setting,
            "{PREFIX}WATCHDOG: zero would report every wait; use none to turn it off"
        );
        let bytes = self.in_flight.unwrap_or(MIN_IN_FLIGHT);
        ensure!(bytes >= MIN_IN_FLIGHT, Setting, "{PREFIX}IN_FLIGHT: {bytes} is below 64KiB");
        Ok(())
    }

    /// Fills in what is unset, from the environment and then the defaults.
    pub(crate) fn resolve(&self) -> Result<Settings> {
        static WARNING: Once = Once::new();

        let (known, misspelt): (Vec<_>, Vec<_>) = std::env::vars_os()
            .filter_map(|(name, value)| {
                let name = name.to_str()?.strip_prefix(PREFIX)?.to_owned();
                Some((name, value.to_string_lossy().into_owned()))
            })
            .partition(|(name, _)| NAMES.contains(&name.as_str()));
        WARNING.call_once(|| misspelt.iter().for_each(|(name, _)| warn(unknown(name))));
        let mut settings = self.over(&known)?;
        // A folder's name need not be text.
        let folder = std::env::var_os("ONESIDED_PROFILE").filter(|name| name.to_str().is_none());
        if let (None, Some(folder)) = (&self.profile, folder) {
            settings.profile = Some(folder.into());
        }
        Ok(settings)
    }

    fn over(&self, variables: &[(String, String)]) -> Result<Settings> {
        self.check()?;
        let mut env = Self::new();
        for (name, value) in variables.iter().filter(|(_, value)| !value.trim().is_empty()) {
            env.set(name, value)?;
        }
        Ok(self.clone().or(env))
    }
}

fn forced_route(text: &str) -> Result<Option<Route>> {
    let routes = [("auto", None), ("rdma", Some(Route::Rdma)), ("framed", Some(Route::Framed))];
    text::unless_off(text, |text| text::choose(text, &routes)).map(Option::flatten)
}

fn show_route(route: &Option<Route>) -> String {
    route.map_or("auto".into(), |route| route.to_string())
}

/// As a switch, it is that of the thread.
fn progress(text: &str) -> Result<Progress> {
    let switched = |is_on| if is_on { Progress::Thread } else { Progress::Manual };
    text::switch(text).map(switched).or_else(|_| text.parse())
}

fn unknown(name: &str) -> String {
    format!("{PREFIX}{name} is not a setting; after {PREFIX} comes {}", text::one_of(NAMES))
}

#[cfg(test)]
mod tests;
