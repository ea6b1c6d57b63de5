//! Settings: what a program sets in code, over `ONESIDED_*` variables, over the defaults.

mod listen;
mod text;

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Once;
use std::time::Duration;

use text::choices;

use crate::Result;
use crate::error::{ensure, error};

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
const NAMES: [&str; 11] = [
    "ROUTE",
    "SHM",
    "COMPLETION",
    "PROGRESS",
    "WAIT",
    "TIMEOUT",
    "STATS",
    "IN_FLIGHT",
    "WATCHDOG",
    "PROFILE",
    "LISTEN",
];
const MIN_IN_FLIGHT: usize = 64 << 10;

/// Options for start-up. Each that is left unset comes from its `ONESIDED_*` variable.
///
/// ```
/// use std::time::Duration;
/// use onesided::{Config, WaitMode};
///
/// let config = Config::new().wait(WaitMode::Block).timeout(Duration::from_secs(30));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Config {
    route: Option<Option<Route>>,
    shm: Option<bool>,
    completion: Option<Completion>,
    progress: Option<Progress>,
    wait: Option<WaitMode>,
    timeout: Option<Option<Duration>>,
    stats: Option<bool>,
    in_flight: Option<usize>,
    watchdog: Option<Option<Duration>>,
    profile: Option<Option<PathBuf>>,
    listen: Option<String>,
    refusal: Option<crate::Error>,
}

impl Config {
    /// Leaves everything to the environment and the defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Forces one route for every peer, or with `None` picks the best for each.
    /// [`Route::Mapped`] cannot be forced. (`ONESIDED_ROUTE`)
    #[must_use]
    pub fn route(self, route: impl Into<Option<Route>>) -> Self {
        Self { route: Some(route.into()), ..self }
    }

    /// With `false`, treats ranks on one host as remote. (`ONESIDED_SHM`)
    #[must_use]
    pub fn shm(self, on: bool) -> Self {
        Self { shm: Some(on), ..self }
    }

    /// Sets how requests complete on the `rdma` route. (`ONESIDED_COMPLETION`)
    #[must_use]
    pub fn completion(self, completion: Completion) -> Self {
        Self { completion: Some(completion), ..self }
    }

    /// Sets whether a progress thread runs. (`ONESIDED_PROGRESS`)
    #[must_use]
    pub fn progress(self, progress: Progress) -> Self {
        Self { progress: Some(progress), ..self }
    }

    /// Sets the mode of waits that name none. (`ONESIDED_WAIT`)
    #[must_use]
    pub fn wait(self, mode: WaitMode) -> Self {
        Self { wait: Some(mode), ..self }
    }

    /// Makes any longer wait fail, or with `None` lets it go on. (`ONESIDED_TIMEOUT`)
    #[must_use]
    pub fn timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { timeout: Some(timeout.into()), ..self }
    }

    /// Counts operations, and prints the counters to standard error at the end. (`ONESIDED_STATS`)
    #[must_use]
    pub fn stats(self, on: bool) -> Self {
        Self { stats: Some(on), ..self }
    }

    /// Bounds the bytes under way per window and peer; at least 64 KiB. (`ONESIDED_IN_FLIGHT`)
    #[must_use]
    pub fn in_flight(self, bytes: usize) -> Self {
        Self { in_flight: Some(bytes), ..self }
    }

    /// Explains any longer wait on standard error, and lets it go on. (`ONESIDED_WATCHDOG`)
    #[must_use]
    pub fn watchdog(self, after: impl Into<Option<Duration>>) -> Self {
        Self { watchdog: Some(after.into()), ..self }
    }

    /// Has each rank write a profile into `folder`, for `onesided report`. (`ONESIDED_PROFILE`)
    #[must_use]
    pub fn profile(self, folder: impl Into<PathBuf>) -> Self {
        Self { profile: Some(Some(folder.into())), ..self }
    }

    /// Where an agent listens: a device such as `eth0`, a host name or an IP address, each with or
    /// without a port. The default, `127.0.0.1`, lets in no other host. (`ONESIDED_LISTEN`)
    #[must_use]
    pub fn listen(self, place: impl Into<String>) -> Self {
        Self { listen: Some(place.into()), ..self }
    }

    /// Sets an option from text, as its variable would: `set("timeout", "30s")`.
    ///
    /// The name may carry the `ONESIDED_` prefix. Case and surrounding spaces do not matter. After
    /// an error, the configuration is unchanged.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let name = name.trim().to_ascii_uppercase();
        let name = name.strip_prefix(PREFIX).unwrap_or(&name);
        let mut new = self.clone();
        let parsed = match name {
            "ROUTE" => text::unless_off(value, |v| text::choose(v, FORCED_ROUTES))
                .map(|v| new.route = Some(v.flatten())),
            "SHM" => text::switch(value).map(|v| new.shm = Some(v)),
            "COMPLETION" => value.parse().map(|v| new.completion = Some(v)),
            "PROGRESS" => progress(value).map(|v| new.progress = Some(v)),
            "WAIT" => value.parse().map(|v| new.wait = Some(v)),
            "TIMEOUT" => text::limit(value).map(|v| new.timeout = Some(v)),
            "STATS" => text::switch(value).map(|v| new.stats = Some(v)),
            "IN_FLIGHT" => text::size(value).map(|v| new.in_flight = Some(v)),
            "WATCHDOG" => text::limit(value).map(|v| new.watchdog = Some(v)),
            "PROFILE" => {
                new.profile = Some(text::folder(value));
                Ok(())
            }
            "LISTEN" => text::word(value).map(|v| new.listen = Some(v)),
            _ => return Err(error!(Setting, "{}", unknown(name))),
        };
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
        WARNING.call_once(|| {
            for (name, _) in misspelt {
                // One write, so that the ranks' lines do not mix.
                let line = format!("onesided: warning: {}\n", unknown(&name));
                eprint!("{line}");
            }
        });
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
        Ok(Settings {
            route: self.route.or(env.route).flatten(),
            shm: self.shm.or(env.shm).unwrap_or(true),
            completion: self.completion.or(env.completion).unwrap_or(Completion::Flush),
            progress: self.progress.or(env.progress).unwrap_or(Progress::Auto),
            wait: self.wait.or(env.wait).unwrap_or(WaitMode::Adaptive),
            timeout: self.timeout.or(env.timeout).flatten(),
            stats: self.stats.or(env.stats).unwrap_or(false),
            in_flight: self.in_flight.or(env.in_flight).unwrap_or(8 << 20),
            watchdog: self.watchdog.or(env.watchdog).flatten(),
            profile: self.profile.clone().or(env.profile).flatten(),
            listen: self.listen.clone().or(env.listen).unwrap_or_else(|| "127.0.0.1".into()),
        })
    }
}

const FORCED_ROUTES: &[(&str, Option<Route>)] =
    &[("auto", None), ("rdma", Some(Route::Rdma)), ("framed", Some(Route::Framed))];

/// As a switch, it is that of the thread.
fn progress(text: &str) -> Result<Progress> {
    let switched = |is_on| if is_on { Progress::Thread } else { Progress::Manual };
    text::switch(text).map(switched).or_else(|_| text.parse())
}

fn unknown(name: &str) -> String {
    format!("{PREFIX}{name} is not a setting; after {PREFIX} comes {}", text::one_of(&NAMES))
}

/// The settings in force. They display as one `NAME=value` per line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The forced route, or `None` where each peer gets the best one.
    pub route: Option<Route>,
    /// Whether ranks on one host share memory.
    pub shm: bool,
    /// How requests complete on the `rdma` route.
    pub completion: Completion,
    /// Whether a progress thread runs.
    pub progress: Progress,
    /// The mode of waits that name none.
    pub wait: WaitMode,
    /// The limit of waits that name none.
    pub timeout: Option<Duration>,
    /// Whether operations are counted, and the counters printed at the end.
    pub stats: bool,
    /// The bound on bytes under way, per window and peer.
    pub in_flight: usize,
    /// How long a wait lasts before it is reported.
    pub watchdog: Option<Duration>,
    /// The folder that the profile goes to.
    pub profile: Option<PathBuf>,
    /// The device, host or address on which an agent listens.
    pub listen: String,
}

impl Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let switch = |on| String::from(if on { "on" } else { "off" });
        let values: [String; NAMES.len()] = [
            self.route.map_or("auto".into(), |route| route.to_string()),
            switch(self.shm),
            self.completion.to_string(),
            self.progress.to_string(),
            self.wait.to_string(),
            self.timeout.map_or("none".into(), |timeout| format!("{timeout:?}")),
            switch(self.stats),
            text::show_size(self.in_flight),
            self.watchdog.map_or("none".into(), |after| format!("{after:?}")),
            self.profile.as_ref().map_or("none".into(), |folder| folder.display().to_string()),
            self.listen.clone(),
        ];
        let lines = NAMES.iter().zip(values).map(|(name, value)| format!("{PREFIX}{name}={value}"));
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

#[cfg(test)]
mod tests;
