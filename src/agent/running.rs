//! An agent from its start: exposing regions, and revoking them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::client::AgentState;
use super::exports::Export;
use super::handle::{Access, Handle};
use crate::config::{Progress, Route, Settings};
use crate::data::{ElementType, LentMut};
use crate::error::{Result, ensure, error};
use crate::network::PeerId;
use crate::platform::{
    self, Arena, Bell, Doorbell, Needs, Net, Poller, SealedFile, Survey, Token, Transports,
};
use crate::profile::{Profile, wall_clock};
use crate::transport::{Contents, Engine, Local, Region, Served};
use crate::wait::{Awaited, Runtime, Wait};

pub(crate) struct Running {
    pub runtime: Arc<Runtime<AgentState>>,
    arena: Arc<Arena>,
    address: SocketAddr,
    pub(super) kernel: u64,
    pub(super) has_rdma: bool,
    /// Set once it takes no new regions of either side.
    pub(super) is_closing: AtomicBool,
    pub(super) has_ended: AtomicBool,
}

impl Running {
    /// Starts the thread that serves its peers too.
    pub fn start(settings: Settings) -> Result<Self> {
        let settings = Settings { progress: Progress::Thread, ..settings };
        let (address, (network, has_rdma)) = (settings.listen_address()?, open_network(&settings)?);
        let (arena, poller) = (Arena::new()?, Arc::new(Poller::new()?));
        let doorbell = Arc::new(Doorbell::new(arena.clone())?);
        let (process, kernel) = (Arc::new(doorbell.owner()?), doorbell.identity().kernel());
        let bell = Bell::new(doorbell, &network)?.watching(poller.clone());
        // No message reaches it through the network, so its job is one that nobody knows.
        let (id, job) = (PeerId(0), platform::random()? as u64);
        let local = Local { id, job, process, network, poller: Some(poller.clone()) };
        let transport = Engine::new(local, &settings);
        if has_rdma {
            transport.expect_adapters();
        }
        let state = AgentState::new(platform::random()?, poller, settings.watchdog);
        let mut runtime = Runtime::new(state, settings, transport, bell);
        runtime.profile = Profile::new(&runtime.settings, wall_clock(), None)?;
        let (runtime, (is_closing, has_ended)) = (Arc::new(runtime), Default::default());
        runtime.start_saving()?;
        runtime.start_thread()?;
        Ok(Self { runtime, arena, address, kernel, has_rdma, is_closing, has_ended })
    }

    /// Fails in a forked child, which has neither the agent's thread nor its sockets.
    #[inline]
    pub fn runtime(&self) -> Result<&Runtime<AgentState>> {
        ensure!(
            self.runtime.process.is_current(),
            Resource,
            "a forked child cannot use its parent's agent; start one of its own"
        );
        Ok(&self.runtime)
    }

    pub(super) fn check_open(&self) -> Result<()> {
        ensure!(!self.is_closing.load(SeqCst), Argument, "the agent has been closed");
        Ok(())
    }

    /// Serves `memory`, whose loan lasts until a revocation is over. `file` is where it lies, if the
    /// runtime has allocated it.
    pub fn export(
        &self,
        (memory, file): (LentMut, Option<Arc<SealedFile>>),
        access: Access,
        element: ElementType,
    ) -> Result<(Handle, Arc<Region>)> {
        let (runtime, secret) = (self.runtime()?, platform::random()?);
        let element_size = u32::try_from(element.size).ok().filter(|&size| size > 0);
        let element_size = element_size.ok_or_else(|| error!(Type, "no element is {element}"))?;
        let (read_only, forced) = (access == Access::Read, runtime.settings.route);
        let token = forced.is_none().then(Token::new).transpose()?;
        let is_fragile = file.is_none() && platform::is_fragile(memory.start(), memory.len());
        let contents =
            if is_fragile { Contents::Fragile(memory) } else { Contents::Private(memory) };
        let expose = |rdma| {
            let served = Served::new(&self.arena, contents, Box::new(file.clone()), 0)?;
            runtime.transport.expose(served.with_read_only(read_only), rdma)
        };
        // UCX has an adapter grant writes whatever it is asked for.
        let rdma = self.has_rdma && !(read_only && runtime.transport.abilities.native_rma);
        self.check_open()?;
        let address = runtime.listen(self.address, runtime.settings.shm)?;
        let mut exports = runtime.exports.lock();
        self.check_open()?;
        // Memory that an adapter does not take is still served by frames.
        let (region, descriptor) = match expose(rdma) {
            Err(_) if rdma && forced != Some(Route::Rdma) => expose(false),
            outcome => outcome,
        }?;
        let file = file.filter(|_| forced.is_none());
        let key =
            exports.insert(Export { secret, region: region.clone(), descriptor, file, token });
        let (kernel, agent, element_name) = (self.kernel, runtime.id, Handle::name_of(element));
        Ok((Handle { address, kernel, agent, key, element_size, element_name }, region))
    }

    /// Returns once no peer changes these regions, and the runtime does not read them.
    pub fn revoke(&self, name: &str, mut numbers: Vec<u64>, wait: Wait) -> Result<()> {
        let (runtime, others) = (
            self.runtime()?,
            "a peer to finish what it has begun, on the rdma route or through a mapping",
        );
        runtime.wait(Awaited { others, silent: true, ..Awaited::call(name) }, wait, || {
            numbers.retain(|&number| !runtime.exports.lock().revoke(number, &runtime.transport));
            runtime.send_queued();
            numbers.is_empty().then(|| runtime.wake())
        })
    }

    /// Starts a revocation, and has `keeper` dropped when it is over.
    pub fn abandon(&self, number: u64, keeper: Box<dyn Send>) {
        let Ok(runtime) = self.runtime() else { return };
        let mut exports = runtime.exports.lock();
        if !exports.revoke(number, &runtime.transport) {
            exports.abandon(number, keeper);
        }
        drop(exports);
        runtime.send_queued();
    }
}

/// UCX's own TCP and shared memory ask for no secret, so they stay shut unless `rdma` is forced.
/// Returns whether the worker can do RMA.
fn open_network(settings: &Settings) -> Result<(Net, bool)> {
    let survey = match settings.route {
        Some(Route::Framed) => Survey::default(),
        _ => Survey::new(Transports::Network)?,
    };
    let open = |it| Net::for_strangers(&survey, Needs { rma: true, ..Needs::messages(it) });
    let transports =
        if survey.has_native_rma() { Transports::Adapters } else { Transports::Network };
    if settings.route == Some(Route::Rdma) {
        return Ok((open(transports)?, true));
    }
    // The child of a process that uses an adapter gets none, for one.
    match survey.has_native_rma().then(|| open(transports)) {
        Some(Ok(network)) => return Ok((network, true)),
        Some(Err(cause)) => log::warn!("frames stand in for the adapter: {cause}"),
        None => {}
    }
    Ok((Net::new(&survey, Needs::messages(Transports::Only("self")))?, false))
}
