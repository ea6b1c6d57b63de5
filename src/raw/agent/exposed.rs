//! A region that an agent exposes, from its owner's side.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use super::startup::Agent;
use crate::agent::{Access, Source};
use crate::data::{ElementType, LentMut};
use crate::error::{Result, ensure};
use crate::platform::{Mutex, SealedFile};
use crate::transport::{ControlBlock, Region};
use crate::wait::{Awaited, Wait};
use crate::window::check_counter;

/// Dropping it starts a revocation, but does not wait for one.
pub struct Exposed {
    agent: Agent,
    pub(super) source: Arc<Source>,
    region: Arc<Region>,
    handle: Vec<u8>,
    file: Option<Arc<SealedFile>>,
    /// Until a revocation has succeeded.
    keeper: Mutex<Option<Box<dyn Send>>>,
}

impl Agent {
    /// Exposes `len` zeroed bytes, which peers on this host can map. They start on a page.
    pub fn allocate(&self, len: usize, access: Access, element: ElementType) -> Result<Exposed> {
        let allocate = || {
            self.0.runtime()?;
            let size = len.saturating_add(SealedFile::PREFIX);
            let file = SealedFile::for_program(size, access == Access::ReadWrite)?;
            // SAFETY: the file has these bytes, and the region keeps it.
            let memory = unsafe { LentMut::new(file.view().base().add(SealedFile::PREFIX), len) };
            self.export((memory, Some(Arc::new(file))), access, element, Box::new(()))
        };
        allocate().map_err(|error| error.during("allocate"))
    }

    /// Exposes the program's own memory, which need not be writable unless `access` says so.
    ///
    /// # Safety
    /// It stays valid until `keeper` is dropped, which [`Exposed::revoke`] does if it succeeds.
    pub unsafe fn expose(
        &self,
        base: *mut u8,
        len: usize,
        access: Access,
        element: ElementType,
        keeper: Box<dyn Send>,
    ) -> Result<Exposed> {
        let is_range = len == 0 || (!base.is_null() && isize::try_from(len).is_ok());
        ensure!(is_range, Argument, "expose: there cannot be {len} bytes at {base:?}");
        // SAFETY: the caller lends the memory until then, and nothing is written without access.
        let memory = unsafe { LentMut::new(base, len) };
        self.export((memory, None), access, element, keeper).map_err(|error| error.during("expose"))
    }

    fn export(
        &self,
        (memory, file): (LentMut, Option<Arc<SealedFile>>),
        access: Access,
        element: ElementType,
        keeper: Box<dyn Send>,
    ) -> Result<Exposed> {
        let (source, region) = self.0.export((memory, file.clone()), access, element)?;
        Ok(Exposed {
            agent: self.clone(),
            region,
            handle: source.handle.to_bytes(),
            source,
            file,
            keeper: Mutex::new(Some(keeper)),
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
        std::ptr::with_exposed_provenance_mut(self.source.addresses.start)
    }

    /// What keeps allocated memory valid without `self`.
    pub fn keeper(&self) -> Option<Arc<dyn Send + Sync>> {
        self.file.clone().map(|file| file as _)
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.source.addresses.len()
    }

    /// How many notifications `counter` has had.
    pub fn notifications(&self, counter: usize) -> Result<u64> {
        self.agent.0.runtime()?.poll();
        self.count(counter).map_err(|error| error.during("notifications"))
    }

    /// Waits until [`Self::notifications`] is at least `count`, and returns it.
    pub fn wait_notifications(&self, counter: usize, count: u64, wait: Wait) -> Result<u64> {
        let awaited = Awaited { others: "a peer", ..Awaited::call("wait for notifications") };
        let arrived =
            || Some(self.count(counter)).filter(|seen| !seen.iter().any(|&it| it < count));
        self.agent.0.runtime()?.wait(awaited, wait, arrived)?.map_err(|error| error.during(awaited))
    }

    fn count(&self, counter: usize) -> Result<u64> {
        let word = ControlBlock::NOTIFY + check_counter(counter, "region")?;
        let count = self.region.control.word(word).load(Acquire);
        // The words of a region that has been withdrawn may be another's by now.
        ensure!(self.region.is_served(), Revoked, "the region has been revoked");
        Ok(count)
    }

    /// Once this has succeeded, no peer changes the memory, and the runtime does not read it. It waits
    /// for peers on `rdma`, and for those in the middle of a write through a mapping. It may be repeated.
    pub fn revoke(&self, wait: Wait) -> Result<()> {
        self.agent.0.revoke("revoke", vec![self.source.handle.key.number], wait)?;
        let _dropped_unlocked = { self.keeper.lock().take() };
        Ok(())
    }
}

impl Drop for Exposed {
    fn drop(&mut self) {
        if let Some(keeper) = self.keeper.get_mut().take() {
            self.agent.0.abandon(self.source.handle.key.number, keeper);
        }
    }
}
