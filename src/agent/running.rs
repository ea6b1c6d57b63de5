//! An agent from its start: exposing regions, and revoking them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::addresses::AddressMap;
use super::client::AgentState;
use super::exports::{Export, Exports};
use super::handle::{Access, Handle, Key};
use super::message::LONGEST_NAME;
use super::metadata::Metadata;
use super::source::Source;
use crate::config::{Progress, Route, Settings};
use crate::data::{ElementType, LentMut};
use crate::error::{Result, ensure, error};
use crate::network::PeerId;
use crate::platform::{
    self, Arena, Bell, Doorbell, Inventory, Needs, Net, Poller, SealedFile, Token, Transports,
};
use crate::profile::{Profile, wall_clock};
use crate::transport::{Contents, Engine, Local, Region, Served};
use crate::wait::{Awaited, Runtime, Wait};

pub(crate) struct Running {
    pub runtime: Arc<Runtime<AgentState>>,
    arena: Arc<Arena>,
    /// Where it is to listen, and where it sends its peers. Port 0 stands for the one that it gets.
    pub place: SocketAddr,
    advertised: Vec<SocketAddr>,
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
        let name_len = settings.name.as_ref().map_or(0, String::len);
        ensure!(
            name_len <= LONGEST_NAME,
            Setting,
            "ONESIDED_NAME: {name_len} bytes are more than {LONGEST_NAME}"
        );
        let place = settings.listen_address()?;
        let (advertised, (network, has_rdma)) =
            (settings.advertised_addresses(place)?, open_network(&settings)?);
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
        let state = AgentState::new(platform::random()?, poller, &settings);
        let mut runtime = Runtime::new(state, settings, transport, bell);
        runtime.profile = Profile::new(&runtime.settings, wall_clock(), None)?;
        let (runtime, (is_closing, has_ended)) = (Arc::new(runtime), Default::default());
        runtime.start_saving()?;
        runtime.start_thread()?;
        Ok(Self { runtime, arena, place, advertised, kernel, has_rdma, is_closing, has_ended })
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

    pub fn check_open(&self) -> Result<()> {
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
    ) -> Result<(Arc<Source>, Arc<Region>)> {
        let (runtime, address) = (self.runtime()?, self.listen()?[0]);
        let is_fragile = file.is_none() && platform::is_fragile(memory.start(), memory.len());
        // UCX has an adapter grant writes whatever it is asked for.
        let rdma =
            self.has_rdma && !(access == Access::Read && runtime.transport.abilities.native_rma);
        self.serve(
            &mut runtime.exports.lock(),
            (memory, file, is_fragile),
            (access, element),
            (address, rdma),
        )
    }

    /// Listens, unless it does already. Returns where its peers are sent.
    fn listen(&self) -> Result<Vec<SocketAddr>> {
        self.check_open()?;
        let port = self.runtime.listen(self.place, self.runtime.settings.shm)?.port();
        let mut addresses = self.advertised.clone();
        addresses.iter_mut().filter(|it| it.port() == 0).for_each(|it| it.set_port(port));
        Ok(addresses)
    }

    fn serve(
        &self,
        exports: &mut Exports,
        (memory, file, is_fragile): (LentMut, Option<Arc<SealedFile>>, bool),
        (access, element): (Access, ElementType),
        (address, rdma): (SocketAddr, bool),
    ) -> Result<(Arc<Source>, Arc<Region>)> {
        let (runtime, secret) = (&self.runtime, platform::random()?);
        let element_size = u32::try_from(element.size).ok().filter(|&size| size > 0);
        let element_size = element_size.ok_or_else(|| error!(Type, "no element is {element}"))?;
        let (is_writable, forced) = (access != Access::Read, runtime.settings.route);
        let token = forced.is_none().then(Token::new).transpose()?;
        let contents = if is_fragile { Contents::Fragile } else { Contents::Private };
        let expose = |rdma| {
            let served = Served::new(&self.arena, contents(memory), Box::new(file.clone()), 0)?;
            runtime.transport.expose(served.with_read_only(!is_writable), rdma)
        };
        self.check_open()?;
        // Memory that an adapter does not take is still served by frames.
        let (region, descriptor) = match expose(rdma) {
            Err(_) if rdma && forced != Some(Route::Rdma) => expose(false),
            outcome => outcome,
        }?;
        let key = Key { number: exports.next_number(), secret };
        let (kernel, agent, element_name) = (self.kernel, runtime.id, Handle::name_of(element));
        let handle = Handle { address, kernel, agent, key, element_size, element_name };
        let start = memory.start().expose_provenance();
        let (addresses, is_revoked) = (start..start + memory.len(), false.into());
        let source = Arc::new(Source { handle, addresses, is_writable, is_revoked });
        let file = file.filter(|_| forced.is_none());
        exports.insert(Export {
            source: source.clone(),
            region: region.clone(),
            descriptor,
            file,
            token,
        });
        Ok((source, region))
    }

    /// The regions that it exposes.
    pub fn sources(&self) -> Result<Arc<AddressMap<Arc<Source>>>> {
        Ok(self.runtime()?.exports.lock().sources())
    }

    /// Describes it with the `chosen` regions, or else all.
    pub fn metadata(&self, chosen: Option<Vec<Arc<Source>>>) -> Result<Metadata> {
        let (runtime, mut addresses) = (self.runtime()?, self.listen()?);
        let mut exports = runtime.exports.lock();
        let door = match exports.door.clone() {
            Some(door) => door,
            None => {
                let nothing = (LentMut::EMPTY, None, false);
                let how = (Access::Read, ElementType::UNTYPED);
                let (door, _) = self.serve(&mut exports, nothing, how, (addresses[0], false))?;
                exports.door.insert(door).clone()
            }
        };
        let all = || exports.sources().regions().iter().map(|(_, it)| it.clone()).collect();
        let describe = |source: Arc<Source>| {
            ensure!(source.handle.agent == runtime.id, Argument, "a region is another agent's");
            source.check().map(|()| (source.addresses.start, source.handle.clone()))
        };
        let regions =
            chosen.unwrap_or_else(all).into_iter().map(describe).collect::<Result<_>>()?;
        let (name, door, elsewhere) =
            (runtime.name.clone(), door.handle.clone(), addresses.split_off(1));
        Ok(Metadata { name, door, elsewhere, regions })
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
    let inventory = match settings.route {
        Some(Route::Framed) => Inventory::default(),
        _ => Inventory::new(Transports::Network)?,
    };
    let open = |it| Net::for_strangers(&inventory, Needs { rma: true, ..Needs::messages(it) });
    let transports =
        if inventory.has_native_rma() { Transports::Adapters } else { Transports::Network };
    if settings.route == Some(Route::Rdma) {
        return Ok((open(transports)?, true));
    }
    // The child of a process that uses an adapter gets none, for one.
    match inventory.has_native_rma().then(|| open(transports)) {
        Some(Ok(network)) => return Ok((network, true)),
        Some(Err(cause)) => log::warn!("frames stand in for the adapter: {cause}"),
        None => {}
    }
    Ok((Net::new(&inventory, Needs::messages(Transports::Only("self")))?, false))
}
