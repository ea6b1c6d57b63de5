//! The start and the end of an agent.

use std::sync::Arc;
use std::time::Duration;

use rustix::rand::{GetRandomFlags, getrandom};

use crate::agent::{Hub, Place, Sockets};
use crate::config::{Config, Progress, Route, Settings};
use crate::error::{Result, ensure, error};
use crate::memory::Process;
use crate::platform::{Arena, Bell, Doorbell, Needs, Net, Survey, Transports};
use crate::ranks::{Host, Ranks, peer};
use crate::transport::{Engine, Local, Site};
use crate::wait::{IdleHook, Runtime};

/// Clones refer to the same agent, which ends with the last of them, its regions and its requests.
#[derive(Clone)]
pub struct Agent(pub(super) Arc<Running>);

pub(super) struct Running {
    pub runtime: Arc<Runtime>,
    pub kernel: u64,
    pub has_rdma: bool,
    pub process: Process,
}

impl Agent {
    /// Starts an agent, and the thread that serves its peers.
    pub fn start(config: &Config) -> Result<Self> {
        let settings = Settings { progress: Progress::Thread, ..config.resolve()? };
        let place = Place::new(&settings)?;
        let (network, has_rdma) = open_network(&settings)?;
        let (arena, sockets) = (Arena::new()?, Sockets::new()?);
        let doorbell = Arc::new(Doorbell::new(arena.clone())?);
        let (process, kernel) = (Arc::new(doorbell.owner()?), doorbell.identity().kernel());
        let bell = Bell::new(doorbell, &network)?.watching(sockets.0.clone());
        let local = Local {
            id: peer(0),
            noun: "line",
            process: process.clone(),
            arena: &arena,
            network,
            near: 0,
        };
        let mut transport = Engine::new(local, &settings)?;
        if has_rdma {
            transport.expect_adapters();
        }
        let hub = Hub::new(random()?, place, sockets, (settings.route, has_rdma));

        // The runtime takes it for the only rank of a job.
        let host = Host { rank: 0, process, arena, neighbours: Vec::new(), shm: false };
        let sites = vec![Site { host: 0, native_rma: false, adapter_atomics: false }];
        let runtime = Arc::new(Runtime::new(settings, Ranks { host, sites }, transport, bell));
        runtime.with_core(|core| core.switchboard = Some(Box::new(hub)));
        runtime.start_thread()?;
        Ok(Self(Arc::new(Running { runtime, kernel, has_rdma, process: Process::current() })))
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.0.runtime.settings
    }

    /// As [`World::set_idle_hook`](crate::raw::World::set_idle_hook).
    pub fn set_idle_hook(&self, period: Duration, hook: Box<dyn Fn() -> bool + Send + Sync>) {
        let _ = self.0.runtime.idle_hook.set(IdleHook { period, call: hook });
    }

    /// Fails in a forked child, which has neither the agent's thread nor its sockets.
    #[inline]
    pub(super) fn runtime(&self) -> Result<&Arc<Runtime>> {
        ensure!(
            self.0.process.is_current(),
            Resource,
            "a forked child cannot use its parent's agent; start one of its own"
        );
        Ok(&self.0.runtime)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.process.is_current() {
            // The parent's thread may have held any lock.
            return std::mem::forget(self.runtime.clone());
        }
        self.runtime.stop_thread();
        self.runtime.with_core(|core| {
            core.transport.shut_down(&error!(Revoked, "the agent has ended"));
            core.switchboard = None;
        });
    }
}

/// UCX's own TCP and shared memory ask for no secret, so they stay shut unless `rdma` is forced.
/// Returns whether the worker can do RMA.
fn open_network(settings: &Settings) -> Result<(Net, bool)> {
    let survey = match settings.route {
        Some(Route::Framed) => Survey::default(),
        _ => Survey::new(Transports::Network)?,
    };
    let transports = match settings.route {
        _ if survey.has_native_rma() => Transports::Adapters,
        Some(Route::Rdma) => Transports::Network,
        _ => return Ok((Net::new(&survey, Needs::messages(Transports::Only("self")))?, false)),
    };
    let needs = Needs { rma: true, ..Needs::messages(transports) };
    Ok((Net::new(&survey, needs)?.closing_endpoints(), true))
}

pub(super) fn random() -> Result<u128> {
    let mut bytes = [0; 16];
    // The kernel fills so short a buffer whole.
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))
        .map_err(|cause| error!(Resource, "cannot get random bytes: {cause}"))?;
    Ok(u128::from_ne_bytes(bytes))
}
