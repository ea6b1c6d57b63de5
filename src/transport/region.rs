//! Memory of this process that peers can reach.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytemuck::Zeroable;

use super::control::ControlBlock;
use super::descriptor::{self, Area, Descriptor, Summary};
use super::link::{Outbox, Position};
use super::lock_attempt::LockWaits;
use super::target::{Exposed, Extent, Origins, register};
use super::terms::Terms;
use crate::data::LentMut;
use crate::error::{Result, error};
use crate::network::PeerId;
use crate::platform::{Allocation, Arena, FileRange, Net, Registration};
use crate::protocol::frame::{Header, Malformed, Reader};

/// What a region holds. The loans end when the region is withdrawn.
#[derive(Clone, Copy)]
pub(crate) enum Contents {
    /// Memory that neighbours can map from this process's arena, or have mapped already.
    Shareable(LentMut, FileRange),
    Private(LentMut),
    /// Whatever this process has mapped in a range of addresses, which cannot be registered.
    Addresses(LentMut),
    /// Whatever is attached later.
    Dynamic,
}

pub(crate) struct Region {
    /// First, so that they end before their memory.
    registrations: Vec<Registration>,
    exposed: Exposed,
    origins: Origins,
    contents: Contents,
    control_memory: Allocation,
    /// Whatever keeps the contents valid.
    _owner: Box<dyn Any>,
}

impl Region {
    /// A region with `signals` control words for its client. `owner` is dropped with it.
    pub fn new(
        arena: &Arc<Arena>,
        contents: Contents,
        owner: Box<dyn Any>,
        signals: usize,
    ) -> Result<Self> {
        let bytes = size_of::<u64>() * (ControlBlock::SIGNALS + signals);
        let control_memory = arena.allocate(bytes)?;
        let control = ControlBlock::new(control_memory.view().clone(), bytes)?;
        let extent = match contents {
            Contents::Shareable(memory, _)
            | Contents::Private(memory)
            | Contents::Addresses(memory) => Extent::Fixed(memory),
            Contents::Dynamic => Extent::Dynamic(Default::default()),
        };
        Ok(Self {
            registrations: Vec::new(),
            exposed: Exposed { extent, control, lock_free: false, read_only: false },
            origins: Origins::default(),
            contents,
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
            Contents::Addresses(_) => return Ok(()),
        };
        for (memory, read_only) in
            [(self.exposed.control.lend(), false), (data, self.exposed.read_only)]
        {
            self.registrations.push(register(network, memory, read_only)?);
        }
        Ok(())
    }

    pub(super) fn describe(&self, id: u32) -> Descriptor {
        let (kind, memory, in_file) = match self.contents {
            Contents::Shareable(memory, range) => (descriptor::SHAREABLE, memory, range),
            Contents::Private(memory) => (descriptor::PRIVATE, memory, FileRange::zeroed()),
            Contents::Addresses(memory) => (descriptor::ADDRESSES, memory, FileRange::zeroed()),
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
        let summary = Summary { region: id, kind, read_only, control, data };
        Descriptor { summary, keys: keys.concat().into() }
    }

    pub fn control(&self) -> &ControlBlock {
        &self.exposed.control
    }

    /// Adopts what its users have agreed on, before any of them sends a frame.
    pub fn agree(&mut self, terms: Terms) {
        self.exposed.lock_free = terms.has_single_words();
    }

    pub(super) fn attach(&mut self, memory: LentMut, network: &Net) -> Result<()> {
        let (registers, read_only) = (!self.registrations.is_empty(), self.exposed.read_only);
        let Extent::Dynamic(attachments) = &mut self.exposed.extent else { return Err(fixed()) };
        attachments
            .insert(memory, registers.then(|| register(network, memory, read_only)).transpose()?)
    }

    /// Ends the exposure of what was attached at `address`. Replies may read it until each of the
    /// peers' links has released the position returned for it.
    pub fn detach(&mut self, address: usize) -> Result<Vec<(PeerId, Position)>> {
        let Extent::Dynamic(attachments) = &mut self.exposed.extent else { return Err(fixed()) };
        attachments.remove(address)?;
        self.begin_generation();
        Ok(self.origins.loans().collect())
    }

    /// Tells origins that what they know of the exposed memory no longer holds.
    pub(super) fn begin_generation(&self) {
        self.exposed.control.word(ControlBlock::GENERATION).fetch_add(1, SeqCst);
    }

    pub(super) fn admit(&mut self, peer: PeerId, outbox: &Outbox) {
        self.origins.admit(peer, outbox);
    }

    #[inline]
    pub(super) fn receive(
        &mut self,
        frame: (PeerId, Header, Reader),
        outbox: &mut Outbox,
    ) -> Result<(), Malformed> {
        self.origins.receive(&self.exposed, frame, outbox)
    }

    pub(super) fn origins(&self) -> &Origins {
        &self.origins
    }

    pub fn lock_waits(&self) -> LockWaits {
        self.origins.lock_waits()
    }

    /// Whether some frame is parked.
    pub(super) fn is_blocked(&self) -> bool {
        self.origins.is_blocked()
    }

    pub(super) fn resume(&mut self, outbox: &mut Outbox) -> bool {
        self.origins.resume(&self.exposed, outbox)
    }

    pub(super) fn forget(&mut self, peer: PeerId, outbox: &mut Outbox) {
        self.origins.forget(peer, &self.exposed.control, outbox);
    }
}

fn fixed() -> crate::error::Error {
    error!(WindowKind, "the memory is not dynamic")
}
