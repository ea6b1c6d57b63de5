//! A region that an agent exposes, from its owner's side.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use parking_lot::Mutex;

use super::startup::{Agent, random};
use crate::agent::{Access, Export, FLAG_PAGE, Handle, Hub, revoked_flag};
use crate::config::Route;
use crate::data::{ElementType, LentMut};
use crate::error::{Result, ensure, error};
use crate::memory::SealedFile;
use crate::transport::{Contents, ControlBlock, Region};
use crate::wait::{Awaited, Core, Wait};

/// Dropping it starts a revocation, but does not wait for one.
pub struct Exposed {
    agent: Agent,
    number: u64,
    handle: Vec<u8>,
    address: usize,
    len: usize,
    access: Access,
    file: Option<Arc<SealedFile>>,
    /// Whether some peer may still store to the pages that this process has.
    is_shared: Mutex<bool>,
}

impl Agent {
    /// Exposes `len` zeroed bytes, which peers on this host can map. They start on a page.
    pub fn allocate(&self, len: usize, access: Access, element: ElementType) -> Result<Exposed> {
        let allocate = || {
            self.runtime()?;
            let file = SealedFile::new(len.saturating_add(FLAG_PAGE), access == Access::ReadWrite)?;
            // SAFETY: the file has these bytes, and the region keeps it.
            let memory = unsafe { LentMut::new(file.view().base().add(FLAG_PAGE), len) };
            self.export(memory, Some(Arc::new(file)), access, element)
        };
        allocate().map_err(|error| error.during("allocate"))
    }

    /// Exposes the program's own memory, which need not be writable unless `access` says so.
    ///
    /// # Safety
    /// It stays valid until [`Exposed::revoke`] has succeeded, or the process ends.
    pub unsafe fn expose(
        &self,
        base: *mut u8,
        len: usize,
        access: Access,
        element: ElementType,
    ) -> Result<Exposed> {
        let is_range = len == 0 || (!base.is_null() && isize::try_from(len).is_ok());
        ensure!(is_range, Argument, "expose: there cannot be {len} bytes at {base:?}");
        // SAFETY: the caller lends the memory until then, and no write passes the screen without access.
        let memory = unsafe { LentMut::new(base, len) };
        self.export(memory, None, access, element).map_err(|error| error.during("expose"))
    }

    fn export(
        &self,
        memory: LentMut,
        file: Option<Arc<SealedFile>>,
        access: Access,
        element: ElementType,
    ) -> Result<Exposed> {
        let (runtime, secret, len) = (self.runtime()?, random()?, memory.len());
        let element_size = u32::try_from(element.size).ok().filter(|&size| size > 0);
        let element_size = element_size.ok_or_else(|| error!(Type, "no element is {element}"))?;
        let (writable, forced) = (access == Access::ReadWrite, runtime.settings.route);
        let token = Box::new(AtomicU64::new(random()? as u64 | 1));
        let loan = forced.is_none().then(|| (memory.start().expose_provenance(), token));
        let handle = runtime.with_core(|core| -> Result<_> {
            let (hub, transport) = Hub::of(core);
            let address = hub.listen()?;
            let mut expose = |rdma| {
                let (arena, owner) = (&runtime.ranks.host.arena, Box::new(file.clone()));
                let region = Region::new(arena, Contents::Private(memory), owner, 0)?
                    .with_read_only(!writable);
                Ok((transport.expose(region, rdma)?, rdma))
            };
            // Memory that an adapter does not take is still served by frames.
            let (descriptor, is_registered) = match expose(self.0.has_rdma) {
                Err(_) if self.0.has_rdma && forced != Some(Route::Rdma) => expose(false),
                outcome => outcome,
            }?;
            let file = file.clone().filter(|_| forced.is_none());
            let key =
                hub.export(Export { secret, descriptor, len, writable, file, loan, is_registered });
            let (kernel, agent, element_name) =
                (self.0.kernel, hub.agent, Handle::name_of(element));
            Ok(Handle { address, kernel, agent, key, element_size, element_name })
        })?;
        Ok(Exposed {
            agent: self.clone(),
            number: handle.key.number,
            handle: handle.to_bytes(),
            address: memory.start().expose_provenance(),
            len,
            access,
            file,
            is_shared: Mutex::new(false),
        })
    }
}

impl Exposed {
    /// What opens it.
    pub fn handle(&self) -> &[u8] {
        &self.handle
    }

    /// Its first byte. Allocated memory stays valid for as long as `self`, revoked or not.
    pub fn base(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// What keeps allocated memory valid without `self`.
    pub fn keeper(&self) -> Option<Arc<dyn Send + Sync>> {
        self.file.clone().map(|file| file as _)
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether its size is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many notifications `counter` has had.
    pub fn notifications(&self, counter: usize) -> Result<u64> {
        let runtime = self.agent.runtime()?;
        runtime.poll();
        runtime
            .with_core(|core| self.count(counter, core))
            .map_err(|error| error.during("notifications"))
    }

    /// Waits until [`Self::notifications`] is at least `count`, and returns it.
    pub fn wait_notifications(&self, counter: usize, count: u64, wait: Wait) -> Result<u64> {
        let awaited = Awaited { others: "a peer", ..Awaited::call("wait for notifications") };
        let arrived = |core: &mut Core| {
            Some(self.count(counter, core))
                .filter(|seen| !seen.as_ref().is_ok_and(|&seen| seen < count))
        };
        self.agent
            .runtime()?
            .wait_on_core(awaited, wait, arrived)?
            .map_err(|error| error.during(awaited))
    }

    fn count(&self, counter: usize, core: &mut Core) -> Result<u64> {
        let (word, (hub, transport)) =
            (ControlBlock::NOTIFY + check_counter(counter)?, Hub::of(core));
        let region = hub.region(self.number).and_then(|id| transport.region(id));
        let region = region.ok_or_else(|| error!(Revoked, "the region has been revoked"))?;
        Ok(region.control().word(word).load(Acquire))
    }

    /// Once this has succeeded, no peer changes the memory, and the runtime does not read it. It
    /// waits only for peers on `rdma`, and may be repeated. Allocated memory must not be written
    /// meanwhile.
    pub fn revoke(&self, wait: Wait) -> Result<()> {
        self.withdraw(wait)?;
        let mut is_shared = self.is_shared.lock();
        if let Some(file) = self.file.as_ref().filter(|_| *is_shared) {
            file.leave(FLAG_PAGE).map_err(|error| error.during("revoke"))?;
        }
        *is_shared = false;
        Ok(())
    }

    /// As [`Self::revoke`], for an owner that will not look at allocated memory again.
    pub fn withdraw(&self, wait: Wait) -> Result<()> {
        self.start_revocation()?;
        let others = "a peer on the rdma route to finish its operations";
        let awaited = Awaited { others, silent: true, ..Awaited::call("revoke") };
        let has_ended =
            |core: &mut Core| Hub::of(core).0.region(self.number).is_none().then_some(());
        self.agent.runtime()?.wait_on_core(awaited, wait, has_ended)
    }

    fn start_revocation(&self) -> Result<()> {
        let runtime = self.agent.runtime()?;
        if let Some(file) = &self.file {
            // A peer that sees no flag after its put has made that put visible here.
            revoked_flag(file.view()).store(1, SeqCst);
            fence(SeqCst);
        }
        let mut is_shared = self.is_shared.lock();
        let was_mapped = runtime.change_core(|core| {
            let (hub, transport) = Hub::of(core);
            hub.revoke(self.number, transport)
        });
        *is_shared |= was_mapped && self.access == Access::ReadWrite;
        Ok(())
    }
}

impl Drop for Exposed {
    fn drop(&mut self) {
        if let (Ok(()), Some(file)) = (self.start_revocation(), &self.file)
            && Arc::strong_count(file) == 1
        {
            file.discard(FLAG_PAGE, self.len);
        }
    }
}

pub(super) fn check_counter(counter: usize) -> Result<usize> {
    let counters = ControlBlock::NOTIFY_COUNTERS;
    ensure!(
        counter < counters,
        Argument,
        "there is no notification counter {counter}: a region has {counters}"
    );
    Ok(counter)
}
