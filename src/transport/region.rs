//! Memory of this process that peers can reach.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytemuck::Zeroable;

use super::control::ControlBlock;
use super::descriptor::{self, Area, Descriptor, Summary};
use super::listing::Listing;
use super::lock_attempt::LockWaits;
use super::table::Table;
use super::target::{Exposed, Extent, Queues, register};
use super::terms::Terms;
use crate::data::LentMut;
use crate::error::{Result, error};
use crate::network::PeerId;
use crate::platform::{Allocation, Arena, FileRange, Net, QuickMutex, Registration};

/// What a region holds. The loans end when the region is withdrawn.
#[derive(Clone, Copy)]
pub(crate) enum Contents {
    /// Memory that neighbours can map from this process's arena, or have mapped already.
    Shareable(LentMut, FileRange),
    Private(LentMut),
    /// Memory that may vanish while it is mapped, which only the kernel touches.
    Fragile(LentMut),
    /// Whatever this process has mapped in a range of addresses, which cannot be registered.
    Addresses(LentMut),
    /// Whatever is attached later.
    Dynamic,
}

pub(crate) struct Region {
    pub id: u32,
    pub control: ControlBlock,
    pub is_registered: bool,
    /// Taken for each frame, after the lock of its sender. `None` once it has been withdrawn.
    pub(super) served: QuickMutex<Option<Served>>,
}

/// All of a region that ends with its withdrawal.
pub(crate) struct Served {
    /// First, so that they end before their memory.
    registrations: Vec<Registration>,
    pub(super) exposed: Exposed,
    pub(super) queues: Queues,
    /// What origins have waited for the locks that their frames took.
    pub(super) lock_waits: LockWaits,
    /// Those that have sent a frame, or have been admitted.
    pub(super) ranks: Vec<PeerId>,
    contents: Contents,
    /// Present if the contents are dynamic.
    listing: Option<Listing>,
    control_memory: Allocation,
    /// Whatever keeps the contents valid.
    _owner: Box<dyn Send>,
}

// SAFETY: the pointers inside are to lent memory, which any thread may touch.
unsafe impl Send for Served {}

impl Served {
    /// A region with `signals` control words for its client. `owner` is dropped with it.
    pub fn new(
        arena: &Arc<Arena>,
        contents: Contents,
        owner: Box<dyn Send>,
        signals: usize,
    ) -> Result<Self> {
        let bytes = size_of::<u64>() * (ControlBlock::SIGNALS + signals);
        let control_memory = arena.allocate(bytes)?;
        let control = ControlBlock::new(control_memory.view().clone(), bytes)?;
        let extent = match contents {
            Contents::Shareable(memory, _)
            | Contents::Private(memory)
            | Contents::Fragile(memory)
            | Contents::Addresses(memory) => Extent::Fixed(memory),
            Contents::Dynamic => Extent::Dynamic(Default::default()),
        };
        let is_fragile = matches!(contents, Contents::Fragile(_));
        let exposed = Exposed { extent, control, lock_free: false, read_only: false, is_fragile };
        let (registrations, queues, lock_waits, ranks) = Default::default();
        Ok(Self {
            registrations,
            exposed,
            queues,
            lock_waits,
            ranks,
            contents,
            listing: matches!(contents, Contents::Dynamic).then(|| Listing::new(arena.clone())),
            control_memory,
            _owner: owner,
        })
    }

    /// Leaves peers no operation but get, if `read_only`. The contents then need not be writable.
    pub fn with_read_only(mut self, read_only: bool) -> Self {
        self.exposed.read_only = read_only;
        self
    }

    /// Lets adapters reach the control words and the contents, where that can be done.
    pub(super) fn register(&mut self, network: &Net) -> Result<()> {
        let data = match self.contents {
            Contents::Shareable(memory, _) | Contents::Private(memory) => memory,
            Contents::Dynamic => LentMut::EMPTY,
            Contents::Fragile(_) | Contents::Addresses(_) => return Ok(()),
        };
        for (memory, read_only) in
            [(self.exposed.control.lend(), false), (data, self.exposed.read_only)]
        {
            self.registrations.push(register(network, memory, read_only)?);
        }
        Ok(())
    }

    fn describe(&self) -> Descriptor {
        let (kind, memory, in_file) = match self.contents {
            Contents::Shareable(memory, range) => (descriptor::SHAREABLE, memory, range),
            Contents::Private(memory) | Contents::Fragile(memory) => {
                (descriptor::PRIVATE, memory, FileRange::zeroed())
            }
            Contents::Addresses(memory) => (descriptor::ADDRESSES, memory, FileRange::zeroed()),
            Contents::Dynamic if self.listing.as_ref().is_some_and(Listing::expects_shareable) => {
                (descriptor::DYNAMIC_SHAREABLE, LentMut::EMPTY, FileRange::zeroed())
            }
            Contents::Dynamic => (descriptor::DYNAMIC, LentMut::EMPTY, FileRange::zeroed()),
        };
        let keys = [0, 1].map(|nth| self.registrations.get(nth).map_or(&[][..], AsRef::as_ref));
        let area = |memory: LentMut, in_file, key: &[u8]| Area {
            address: memory.start().expose_provenance() as u64,
            len: memory.len() as u64,
            in_file,
            key_len: key.len() as u64,
        };
        let control = area(self.exposed.control.lend(), self.control_memory.range(), keys[0]);
        let (data, read_only) = (area(memory, in_file, keys[1]), self.exposed.read_only.into());
        let summary = Summary { region: 0, kind, read_only, control, data };
        Descriptor { summary, keys: keys.concat().into() }
    }
}

impl Region {
    /// Adopts what its users have agreed on, before any of them sends a frame.
    pub fn agree(&self, terms: Terms) {
        self.served
            .lock()
            .iter_mut()
            .for_each(|it| it.exposed.lock_free = terms.has_single_words());
    }

    pub(super) fn attach(&self, memory: LentMut, registration: Option<Registration>) -> Result<()> {
        let mut guard = self.served.lock();
        let served = guard.as_mut().ok_or_else(freed)?;
        served.exposed.extent.attachments()?.insert(memory, registration)?;
        if let Some(listing) = served.listing.as_mut().filter(|_| memory.len() > 0) {
            listing.insert(memory, &self.control);
        }
        Ok(())
    }

    /// Returns the ranks whose replies may still read the memory, and the change of the listing, if any.
    pub(super) fn detach(&self, address: usize) -> Result<(Vec<PeerId>, Option<u64>)> {
        let mut guard = self.served.lock();
        let served = guard.as_mut().ok_or_else(freed)?;
        let (len, registration) = served.exposed.extent.attachments()?.remove(address)?;
        let listing = served.listing.as_mut().filter(|_| len > 0);
        let change = listing.and_then(|listing| listing.remove(address, &self.control));
        let ranks = served.ranks.clone();
        self.begin_generation();
        drop((guard, registration));
        Ok((ranks, change))
    }

    /// Tells origins that what they know of the exposed memory no longer holds.
    pub(super) fn begin_generation(&self) {
        self.control.word(ControlBlock::GENERATION).fetch_add(1, SeqCst);
    }

    pub fn is_served(&self) -> bool {
        self.served.lock().is_some()
    }

    pub fn lock_waits(&self) -> LockWaits {
        self.served.lock().as_ref().map(|served| served.lock_waits).unwrap_or_default()
    }
}

fn freed() -> crate::error::Error {
    error!(Epoch, "the window has been freed")
}

/// Those that are being served, by their ids.
#[derive(Default)]
pub(super) struct Regions(QuickMutex<Table<Arc<Region>>>);

impl Regions {
    pub fn insert(&self, served: Served) -> Result<(Arc<Region>, Descriptor)> {
        let (descriptor, control) = (served.describe(), served.exposed.control.clone());
        let (is_registered, served) =
            (!served.registrations.is_empty(), QuickMutex::new(Some(served)));
        let make = |id| Arc::new(Region { id, control, is_registered, served });
        let region = self.0.lock().insert_with(make)?.clone();
        Ok((region.clone(), descriptor.renumbered(region.id)))
    }

    pub fn get(&self, id: u32) -> Option<Arc<Region>> {
        self.0.lock().get(id).cloned()
    }

    /// No frame is applied to it afterwards.
    pub fn remove(&self, id: u32) -> Option<Served> {
        let region = self.0.lock().remove(id)?;
        region.served.lock().take()
    }

    pub fn for_each(&self, visit: impl Fn(&Region)) {
        self.0.lock().values().for_each(|region| visit(region));
    }
}
