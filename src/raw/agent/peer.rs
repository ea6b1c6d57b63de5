//! Another agent, which this one knows by its metadata.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::blocks::{BlockRun, Blocks, List, Owner};
use super::exposed::Exposed;
use super::startup::Agent;
use crate::agent::{AddressMap, Contact, Import, Metadata, checked_payload};
use crate::error::{Result, ensure, error};
use crate::platform::Mutex;
use crate::wait::{Awaited, Wait};

/// Another agent, with the regions that its metadata has named. It is made by
/// [`Agent::connect`](crate::Agent::connect), and threads may share it.
///
/// Dropping it cancels nothing. [`Transfer`](crate::Transfer) has an example.
pub struct Peer {
    name: String,
    id: u128,
    contact: Arc<Contact>,
    regions: Mutex<Arc<AddressMap<Arc<Import>>>>,
    agent: Agent,
}

impl Agent {
    /// The bytes by which others [connect](Self::connect) to it: with `regions`, or else all.
    pub fn metadata(&self, regions: Option<&[&Exposed]>) -> Result<Vec<u8>> {
        let chosen = regions.map(|all| all.iter().map(|region| region.source.clone()).collect());
        Ok(self.0.metadata(chosen).map_err(|error| error.during("metadata"))?.to_bytes())
    }

    /// Opens all that the metadata names. It waits for that agent to answer.
    pub fn connect(&self, metadata: &[u8], wait: Wait) -> Result<Peer> {
        let metadata = Metadata::from_bytes(metadata).map_err(|error| error.during("connect"))?;
        let peer = Peer {
            name: metadata.name.clone(),
            id: metadata.door.agent,
            contact: self.0.connect(&metadata, wait)?,
            regions: Mutex::new(Arc::new(AddressMap::new(Vec::new()))),
            agent: self.clone(),
        };
        peer.open(metadata, wait).map(|()| peer)
    }
}

impl Peer {
    /// The name of the agent that some metadata describes. It asks nobody.
    pub fn name_in(metadata: &[u8]) -> Result<String> {
        Ok(Metadata::from_bytes(metadata)?.name)
    }

    /// The [name](crate::Config::name) that it gives itself.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// False once it is known to have ended, or has been closed here.
    pub fn is_connected(&self) -> bool {
        self.agent.0.runtime().is_ok() && self.contact.check().is_ok()
    }

    /// The addresses that its regions have in its own process, the lowest first. Those that it is
    /// known to have revoked are left out.
    pub fn regions(&self) -> Vec<Range<usize>> {
        let map = self.map();
        map.iter().flat_map(|map| standing(map)).map(|(addresses, _)| addresses.clone()).collect()
    }

    /// Adds the regions in later metadata of the same agent, and forgets those that it has revoked.
    /// Lists and transfers on the others stay valid.
    pub fn update(&self, metadata: &[u8], wait: Wait) -> Result<()> {
        let metadata = Metadata::from_bytes(metadata).map_err(|error| error.during("update"))?;
        ensure!(
            metadata.door.agent == self.id,
            Handle,
            "update: the metadata is another agent's, or this one has restarted; connect anew"
        );
        self.open(metadata, wait)
    }

    fn open(&self, metadata: Metadata, wait: Wait) -> Result<()> {
        self.contact.check()?;
        let numbers = |map: &AddressMap<Arc<Import>>| {
            FxHashSet::from_iter(standing(map).map(|(_, import)| import.number))
        };
        let mut known = numbers(&*self.map()?);
        let new = metadata.regions.into_iter().filter(|(_, it)| known.insert(it.key.number));
        let (addresses, handles): (Vec<_>, Vec<_>) = new.unzip();
        let imports = self.agent.0.open_all(&handles, &metadata.elsewhere, wait)?;

        // Another thread may have opened some of them meanwhile.
        let mut map = self.regions.lock();
        let (known, mut regions) = (numbers(&map), Vec::from_iter(standing(&map).cloned()));
        for (start, import) in addresses.into_iter().zip(imports) {
            if let Some(import) = import.filter(|import| !known.contains(&import.number)) {
                regions
                    .push((start..start.saturating_add(import.region.limit()), Arc::new(import)));
            }
        }
        let mut listed = self.contact.regions.lock();
        self.contact.check()?;
        *listed = regions.iter().map(|(_, import)| import.region.clone()).collect();
        drop(listed);
        *map = Arc::new(AddressMap::new(regions));
        Ok(())
    }

    fn map(&self) -> Result<Arc<AddressMap<Arc<Import>>>> {
        self.agent.0.runtime().map(|_| self.regions.lock().clone())
    }

    /// Checks a list of blocks in its regions. It asks nobody.
    pub fn blocks(&self, runs: impl IntoIterator<Item = BlockRun>) -> Result<Blocks> {
        let (list, regions) = List::new(runs, &*self.map()?, &self.name)?;
        let owner = Owner::Peer(self.contact.clone(), regions);
        Ok(Blocks { agent: self.agent.clone(), owner, list })
    }

    /// Sends it a notification of at most 16 MiB, which arrives after those sent before.
    ///
    /// It waits only while the peer has yet to take [`in_flight`](crate::Config::in_flight) bytes of
    /// earlier ones, as the peer has set that. After an error nothing has been sent.
    pub fn notify(&self, payload: &[u8], wait: Wait) -> Result<()> {
        let (runtime, named) =
            (self.agent.0.runtime()?, |error: crate::Error| error.during("notify"));
        let mut payload = checked_payload(payload).map_err(named)?;
        let others = format!("{} to take earlier notifications", self.name);
        let pushed =
            runtime.wait(Awaited { others: &others, ..Awaited::call("notify") }, wait, || {
                let mut outbox = self.contact.outbox.lock();
                match self.contact.check() {
                    Ok(()) => outbox.has_room().then(|| {
                        outbox
                            .push(std::mem::take(&mut payload), None, &runtime.transport)
                            .map(drop)
                    }),
                    refusal => Some(refusal),
                }
            });
        runtime.send_queued();
        pushed?.map_err(named)
    }

    /// Waits until the notifications that have been sent so far are in its inbox.
    pub fn flush(&self, wait: Wait) -> Result<()> {
        let (runtime, outbox) = (self.agent.0.runtime()?, &self.contact.outbox);
        let (last, awaited) =
            (outbox.lock().last, Awaited { others: &self.name, ..Awaited::call("flush") });
        let flushed = runtime.wait(awaited, wait, || outbox.lock().outcome(last))?;
        flushed.map_err(|error| self.contact.tell_all().unwrap_or(error).during("flush"))
    }

    /// Takes no more transfers or notifications, and waits for those so far. It fails if a write or a
    /// notification was lost and no other call has said so. After a timeout it may be repeated, but if
    /// only reads without a notification are left by then, they fail and it succeeds.
    pub fn close(&self, wait: Wait) -> Result<()> {
        self.agent.0.close_contact(&self.contact, wait)
    }

    /// Closes it without waiting. What is under way fails with
    /// [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled), though what has left may still arrive.
    pub fn abort(&self) {
        let Ok(runtime) = self.agent.0.runtime() else { return };
        self.contact.hang_up(&error!(Cancelled, "its peer has been given up"), &runtime.transport);
        runtime.leave(&self.contact.door.peer);
        runtime.wake();
    }
}

fn standing(map: &AddressMap<Arc<Import>>) -> impl Iterator<Item = &(Range<usize>, Arc<Import>)> {
    map.regions().iter().filter(|(_, import)| import.region.check().is_ok())
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peer").field("name", &self.name).finish_non_exhaustive()
    }
}
