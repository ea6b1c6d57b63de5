//! The start and the end of an agent.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::agent::Running;
use crate::config::{Config, Settings};
use crate::error::Result;
use crate::stats::Stats;
use crate::wait::{IdleHook, Wait};

/// Clones refer to the same agent. Unless it is closed, it ends with the last of them, its regions
/// and its requests.
#[derive(Clone)]
pub struct Agent(pub(super) Arc<Running>);

impl Agent {
    /// Starts an agent, and the thread that serves its peers.
    pub fn start(config: &Config) -> Result<Self> {
        Ok(Self(Arc::new(Running::start(config.resolve()?)?)))
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.0.runtime.settings
    }

    /// The address on which it listens, once it has a region or metadata.
    pub fn listen_address(&self) -> IpAddr {
        self.0.place.ip()
    }

    /// What it has done so far.
    pub fn stats(&self) -> Result<Stats> {
        Ok(self.0.runtime()?.stats())
    }

    /// As [`World::set_idle_hook`](crate::raw::World::set_idle_hook).
    pub fn set_idle_hook(&self, period: Duration, hook: Box<dyn Fn() -> bool + Send + Sync>) {
        let _ = self.0.runtime.idle_hook.set(IdleHook { period, call: hook });
    }

    /// [Closes](super::Remote::close) all that it has opened, revokes all that it exposes, and ends.
    /// After a timeout or an interrupt it may be repeated. In a forked child it does nothing.
    pub fn close(&self, wait: Wait) -> Result<()> {
        self.0.close(wait)
    }

    /// Ends without waiting for any peer. Operations under way fail, and let go of their buffers.
    pub fn abort(&self) {
        self.0.abort();
    }
}
