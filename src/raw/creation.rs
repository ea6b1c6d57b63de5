//! Creates a window, on every rank or on none.
//!
//! The ranks first exchange what each has to offer. Each then maps its neighbours and opens its
//! part, and a second exchange confirms that all could, and carries the remote keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8};

use bytemuck::{Pod, Zeroable, bytes_of};

use super::agreement::{agree, read_card};
use super::routing::Router;
use super::{Backing, Hints, Options, World};
use crate::config::Route;
use crate::error::{ErrorKind, Result, ensure, error};
use crate::memory::{ControlBlock, RangeMap};
use crate::network::Network as _;
use crate::platform::LINE;
use crate::platform::{Allocation, FileRange, Mapping, Registration, View};
use crate::progress::{OpenWindow, RdmaSetup, Wait};
use crate::route::{Atomics, Keys, Peer};
use crate::sync::{Collective, Synchronizer, Traits, append, entries};
use crate::target::{Exposure, Extent};

/// Below this, memory comes from the arena even if no other rank will map it.
const WORTH_A_MAPPING: usize = 256 << 10;

// The kinds of window, besides 0 for one over fixed memory.
const SHARED: u32 = 1;
const DYNAMIC: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Offer {
    kind: u32,
    hints: u32,
    window: u32,
    /// Non-zero if `data` is valid, or there is no data.
    shareable: u8,
    /// Non-zero if only frames can reach the memory.
    needs_frames: u8,
    alignment: u16,
    len: u64,
    unit: u64,
    wanted_alignment: u64,
    data: FileRange,
    control: FileRange,
}

/// What a window keeps alive. Registrations come first, so that they end before their memory.
#[derive(Default)]
struct Resources {
    registrations: Vec<Registration>,
    views: Vec<View>,
    blocks: Vec<Allocation>,
    private: Option<Mapping>,
}

struct Creation<'a> {
    world: &'a World,
    id: u32,
    resources: Resources,
    base: *mut u8,
    control: ControlBlock,
}

/// # Safety
/// Borrowed memory stays valid until the window is freed.
pub(super) unsafe fn create(
    world: &World,
    backing: Backing,
    options: Options,
) -> Result<Synchronizer> {
    let (runtime, mut call) = (world.runtime(), world.group.begin("window creation")?);
    let (id, number) = runtime.with_engine(|engine| engine.windows.reserve());
    let creation = Creation {
        world,
        id,
        resources: Resources::default(),
        base: std::ptr::null_mut(),
        control: ControlBlock::ABSENT,
    };
    creation.run(&mut call, backing, options, number).map_err(|error| {
        // After a wait that failed, other ranks may believe in the window, and go on using it.
        let agreed = !error.is_resumable()
            && !matches!(error.kind(), ErrorKind::PeerFailed | ErrorKind::Protocol);
        runtime.with_engine(|engine| {
            if agreed || engine.windows.get(id).is_none() {
                engine.windows.close(id);
            }
        });
        error.during("cannot create a window")
    })
}

impl Creation<'_> {
    fn run(
        mut self,
        call: &mut Collective,
        backing: Backing,
        options: Options,
        number: u32,
    ) -> Result<Synchronizer> {
        let world = self.world;
        // Only the first exchange may time out. Some ranks could finish a later one without this one.
        let mut wait = Wait::new();
        let mut exchange = |mine| {
            agree(mine, |mine| call.allgather(mine, std::mem::replace(&mut wait, Wait::UNLIMITED)))
        };
        let element = options.element.unwrap_or_default().as_bytes();
        let offer = self.offer(backing, options);
        let offers = exchange(offer.map(|offer| [bytes_of(&offer), element].concat()))?;
        check_elements(&offers)?;
        let read = |(rank, card): (usize, &Vec<u8>)| {
            read_card::<Offer>(rank, card).map(|(offer, _)| offer)
        };
        let mut offers = offers.iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
        let kind = offers[0].kind;
        ensure!(
            offers.iter().all(|offer| offer.kind == kind),
            WindowKind,
            "the ranks ask for different kinds of window"
        );
        let hints =
            Hints::from_bits_truncate(offers.iter().fold(!0, |common, offer| common & offer.hints));

        let mut segments = Vec::new();
        if kind == SHARED {
            let alignment = shared_alignment(&offers);
            let (offsets, total) = lay_out(&offers, hints, alignment)?;
            let places = exchange(self.allocate_shared(total, alignment))?;
            segments = offsets;
            offers[0].data = read_card(0, &places[0])?.0;
        }
        let mut router = world.router(kind == DYNAMIC);
        if offers.iter().any(|offer| offer.needs_frames != 0) {
            router.use_only_frames();
        }
        let single_word_atomics = hints.contains(Hints::SINGLE_WORD_ATOMICS);
        let traits = Traits {
            shared: kind == SHARED,
            dynamic: kind == DYNAMIC,
            rdma: router.rdma,
            single_word_atomics,
        };

        let id = self.id;
        let opened = self.open(&offers, &segments, &router, traits);
        let keys = exchange(opened.as_ref().map(|(_, keys)| keys.clone()).map_err(Clone::clone))?;
        if traits.rdma {
            let setup = RdmaSetup {
                keys: keys.iter().enumerate().map(read_keys).collect::<Result<_>>()?,
                atomics: atomics(hints),
            };
            world.runtime().with_engine(|engine| {
                engine.windows.get(id).map(|window| window.rdma = Some(setup))
            });
        }
        Ok(Synchronizer::new(&world.group, number, opened?.0, traits))
    }

    fn offer(&mut self, backing: Backing, options: Options) -> Result<Offer> {
        let Options { unit, hints, alignment, .. } = options;
        let mut offer = Offer {
            hints: hints.bits(),
            window: self.id,
            shareable: 1,
            unit: unit as u64,
            wanted_alignment: alignment as u64,
            ..Offer::zeroed()
        };
        let len = match backing {
            Backing::Refuse(error) => return Err(error),
            Backing::Allocate(len) | Backing::Shared(len) | Backing::Borrowed { len, .. } => len,
            Backing::Addresses(len) => len,
            Backing::Dynamic => 0,
        };
        ensure!(unit > 0, Argument, "the displacement unit is 0");
        ensure!(alignment.is_power_of_two(), Argument, "{alignment} is no alignment");
        ensure!(len <= isize::MAX as usize, Resource, "{len} bytes are more than any memory holds");
        let place = match backing {
            Backing::Allocate(_) if len > WORTH_A_MAPPING && !self.will_be_mapped() => {
                let mapping = Mapping::private(len + padding(alignment))?;
                let base = self.resources.private.insert(mapping).base();
                self.base = base.wrapping_add(base.align_offset(alignment));
                None
            }
            Backing::Allocate(_) => {
                let (base, place) = self.allocate(len, alignment)?;
                self.base = base;
                Some(place)
            }
            Backing::Borrowed { base, .. } => {
                ensure!(len == 0 || !base.is_null(), Argument, "{len} bytes at a null address");
                self.base = base;
                if len == 0 {
                    Some(FileRange::zeroed())
                } else {
                    self.world.runtime().host.arena.range_of(base, len)
                }
            }
            Backing::Addresses(_) => {
                (self.base, offer.needs_frames) = (std::ptr::with_exposed_provenance_mut(0), 1);
                None
            }
            _ => {
                offer.kind = if let Backing::Shared(_) = backing { SHARED } else { DYNAMIC };
                Some(FileRange::zeroed())
            }
        };
        let (control, control_place) = self.allocate(self.control_len(), 1)?;
        // SAFETY: the block is aligned and large enough, and is kept until the window is freed.
        self.control = unsafe { ControlBlock::new(control) };
        let (shareable, data) = (place.is_some().into(), place.unwrap_or(FileRange::zeroed()));
        Ok(Offer {
            len: len as u64,
            shareable,
            alignment: self.base.addr() as u16,
            data,
            control: control_place,
            ..offer
        })
    }

    fn control_len(&self) -> usize {
        size_of::<u64>() * ControlBlock::words(self.world.size())
    }

    fn will_be_mapped(&self) -> bool {
        let (router, me) = (self.world.router(false), self.world.runtime().host.rank);
        let mut origins = (0..self.world.size()).map(|rank| self.world.group.members.get(rank));
        origins.any(|origin| origin != me && router.route(origin, me, true).0 == Route::Mapped)
    }

    fn allocate(&mut self, len: usize, alignment: usize) -> Result<(*mut u8, FileRange)> {
        let arena = &self.world.runtime().host.arena;
        let block = arena.allocate(len.saturating_add(padding(alignment)))?;
        let skip = block.base().align_offset(alignment);
        let allocated = (block.base().wrapping_add(skip), block.range().advanced(skip));
        self.resources.blocks.push(block);
        Ok(allocated)
    }

    /// The first rank allocates for all.
    fn allocate_shared(&mut self, total: usize, alignment: usize) -> Result<Vec<u8>> {
        let first = self.world.group.members.get(0);
        ensure!(
            self.world.runtime().host.neighbour(first).is_some(),
            WindowKind,
            "a shared window needs all its ranks on one host"
        );
        if self.world.rank() != 0 {
            return Ok(Vec::new());
        }
        let (base, place) = self.allocate(total, alignment)?;
        self.base = base;
        Ok(bytes_of(&place).to_vec())
    }

    /// Maps memory of the window's rank `owner`.
    fn map(&mut self, owner: usize, place: FileRange, alignment: usize) -> Result<*mut u8> {
        let rank = self.world.group.members.get(owner);
        let neighbour = self.world.runtime().host.neighbour(rank);
        let view = neighbour
            .ok_or_else(|| error!(Resource, "cannot reach the memory of rank {rank}"))?
            .map_aligned(place, alignment)?;
        let base = view.base();
        self.resources.views.push(view);
        Ok(base)
    }

    /// Lets the engine serve the window. Returns the peers, and this rank's keys.
    fn open(
        mut self,
        offers: &[Offer],
        segments: &[usize],
        router: &Router,
        traits: Traits,
    ) -> Result<(Arc<[Peer]>, Vec<u8>)> {
        let (runtime, me) = (self.world.runtime(), self.world.rank());
        let mut shared = self.base;
        if traits.shared && me != 0 {
            shared = self.map(0, offers[0].data, shared_alignment(offers))?;
            self.base = shared.wrapping_add(segments[me]);
        }
        let peers = (0..offers.len()).map(|rank| {
            let segment = segments.get(rank).map(|&offset| shared.wrapping_add(offset));
            self.peer(rank, offers, segment, router)
        });
        let peers: Arc<[Peer]> = peers.collect::<Result<_>>()?;
        if peers.iter().any(|peer| !peer.direct || peer.awaits_post) {
            runtime.start_thread()?;
        }
        let (base, len) = (self.base, offers[me].len as usize);
        let keys = if traits.rdma {
            self.register([(self.control.base(), self.control_len()), (base, len)])?
        } else {
            Vec::new()
        };
        let extent = if traits.dynamic {
            Extent::Dynamic(RangeMap::default())
        } else {
            Extent::Fixed { base, len }
        };
        let exposure = Exposure::new(extent, self.control, peers.len(), traits.single_word_atomics);
        runtime.with_engine(|engine| {
            engine.windows.open(OpenWindow::new(
                self.id,
                me,
                peers.clone(),
                exposure,
                Box::new(self.resources),
            ))
        });
        Ok((peers, keys))
    }

    fn peer(
        &mut self,
        index: usize,
        offers: &[Offer],
        segment: Option<*mut u8>,
        router: &Router,
    ) -> Result<Peer> {
        let (host, offer) = (&self.world.runtime().host, &offers[index]);
        let rank = self.world.group.members.get(index);
        let route = router.route(host.rank, rank, offer.shareable != 0).0;
        let (mut base, mut control) =
            (segment.unwrap_or(std::ptr::null_mut()), ControlBlock::ABSENT);
        if rank == host.rank {
            (base, control) = (self.base, self.control);
        } else if host.neighbour(rank).is_some() {
            // SAFETY: the owner made the block for this window, and the mapping is kept as long.
            control = unsafe { ControlBlock::new(self.map(index, offer.control, 1)?) };
            if route == Route::Mapped && segment.is_none() && offer.len > 0 {
                base = self.map(index, offer.data, 1)?;
            }
        }
        let route_here = router.route(rank, host.rank, offers[self.world.rank()].shareable != 0).0;
        Ok(Peer {
            gate: AtomicU8::new(0),
            failed: AtomicBool::new(false),
            backlog: AtomicBool::new(false),
            route,
            direct: route == Route::Mapped && !router.rdma,
            awaits_post: route_here == Route::Framed && segment.is_none(),
            window: offer.window,
            rank,
            base,
            limit: if offer.kind == DYNAMIC { isize::MAX as usize } else { offer.len as usize },
            unit: offer.unit as usize,
            alignment: segment.map_or(offer.alignment as u8, |base| base.addr() as u8),
            control,
            neighbour: host.neighbour(rank).cloned(),
        })
    }

    /// Returns each range's address, followed by its key.
    fn register(&mut self, ranges: [(*mut u8, usize); 2]) -> Result<Vec<u8>> {
        let mut keys = Vec::new();
        for (base, len) in ranges {
            // SAFETY: the memory outlives the registration, which is dropped before it.
            let registration = self
                .world
                .runtime()
                .with_engine(|engine| unsafe { engine.worker().register(base, len) })?;
            append(&mut keys, base.expose_provenance(), registration.as_ref());
            self.resources.registrations.push(registration);
        }
        Ok(keys)
    }
}

fn read_keys((rank, card): (usize, &Vec<u8>)) -> Result<Keys> {
    let mut keys = entries(card).map(|(address, key)| (address as u64, key.into()));
    let mut next = || keys.next().ok_or_else(|| error!(Protocol, "rank {rank} sent no remote key"));
    Ok(Keys { control: next()?, data: next()? })
}

/// Fails if two ranks name different types of element.
fn check_elements(offers: &[Vec<u8>]) -> Result<()> {
    let name = |offer: &Vec<u8>| {
        String::from_utf8_lossy(offer.get(size_of::<Offer>()..).unwrap_or_default()).into_owned()
    };
    let mut named = offers.iter().map(name).enumerate().filter(|(_, name)| !name.is_empty());
    let Some((first, its)) = named.next() else { return Ok(()) };
    named.find(|(_, theirs)| *theirs != its).map_or(Ok(()), |(other, theirs)| {
        Err(error!(Type, "rank {first} has elements of {its}, but rank {other} of {theirs}"))
    })
}

/// The bytes to add to a block, so that an aligned one fits in it.
fn padding(alignment: usize) -> usize {
    alignment.saturating_sub(LINE)
}

fn atomics(hints: Hints) -> Atomics {
    match (hints.contains(Hints::SINGLE_WORD_ATOMICS), hints.contains(Hints::UNORDERED_ACCUMULATES))
    {
        (false, _) => Atomics::Chained,
        (true, false) => Atomics::OrderedWords,
        (true, true) => Atomics::UnorderedWords,
    }
}

/// The largest alignment that any rank of a shared window asks for.
fn shared_alignment(offers: &[Offer]) -> usize {
    offers.iter().map(|offer| offer.wanted_alignment as usize).max().unwrap_or(1)
}

/// The offset of each segment of a shared window, and their total size.
fn lay_out(offers: &[Offer], hints: Hints, alignment: usize) -> Result<(Vec<usize>, usize)> {
    let alignment = if hints.contains(Hints::PADDED_SEGMENTS) { alignment.max(LINE) } else { 1 };
    let (mut offsets, mut end) = (Vec::new(), 0usize);
    for offer in offers {
        offsets.push(end);
        let next = end
            .checked_add(offer.len as usize)
            .and_then(|end| end.checked_next_multiple_of(alignment));
        end = next
            .ok_or_else(|| error!(Resource, "the segments add up to more than any memory holds"))?;
    }
    Ok((offsets, end))
}
