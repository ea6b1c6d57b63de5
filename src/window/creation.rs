//! Creates a window, on every rank or on none.
//!
//! Each rank exposes a region, and a first exchange carries the descriptors. Each then opens the
//! others' regions, and a last exchange confirms that all could. A shared window has to agree on
//! its one block before there are regions to describe, and so takes two exchanges more.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Zeroable, bytes_of};

use super::backing::{Backing, Hints, Options};
use super::memory::{self, Kept};
use super::offer::{Offer, Offers};
use super::part::Part;
use super::state::{Agreed, WindowState};
use super::words;
use crate::collective::{Collective, Group, agree, read_card};
use crate::data::LentMut;
use crate::error::{ErrorKind, Result, error};
use crate::platform::FileRange;
use crate::ranks::peer;
use crate::transport::{Access, Atomics, Contents, Descriptor, Region, Terms};
use crate::wait::{Runtime, Wait};

struct Creation<'a> {
    group: &'a Group,
    runtime: &'a Arc<Runtime>,
    call: Collective<'a>,
    /// Only the first exchange may time out. Some ranks could finish a later one without this one.
    wait: Wait,
    region: Option<u32>,
    parts: Vec<Part>,
    /// Whether this rank has told the others that they may use its region.
    promised: bool,
}

/// The terms of a window over `group`, as far as they are known before any exchange.
pub(crate) fn terms_for(group: &Group, dynamic: bool) -> Terms {
    let Runtime { settings, ranks, .. } = &*group.runtime;
    Terms::new(settings, group.members.iter().map(|rank| ranks.sites[rank]), dynamic)
}

/// # Safety
/// What the backing borrows stays valid until the window is freed.
pub(crate) unsafe fn create(
    group: &Group,
    backing: Backing,
    options: Options,
) -> Result<WindowState> {
    let (runtime, call) = (&group.runtime, group.begin("window creation")?);
    let number = runtime.windows_created.fetch_add(1, Relaxed).wrapping_add(1);
    let mut creation = Creation {
        group,
        runtime,
        call,
        wait: Wait::new(),
        region: None,
        parts: Vec::new(),
        promised: false,
    };
    let (host, terms) =
        (&runtime.ranks.host, terms_for(group, matches!(backing, Backing::Dynamic)));
    let maps_it = |origin| terms.access_from(host.distance(origin), true).contains(Access::COPY);
    let is_mapped = || group.members.iter().any(|origin| origin != host.rank && maps_it(origin));
    let card = Offer::new(&backing, options).and_then(|offer| {
        if let Backing::Shared(_) = backing {
            return Ok(offer.to_card(options, &[]));
        }
        // SAFETY: the caller keeps borrowed memory valid for as long as the region.
        let memory = unsafe { memory::provide(&backing, options.alignment, host, is_mapped) }?;
        Ok(offer.to_card(options, &creation.expose(memory, terms)?))
    });
    match creation.run(card, terms) {
        Ok((region, agreed)) => {
            Ok(WindowState::new(group, (number, region), creation.parts.into(), agreed))
        }
        Err(error) => {
            // After a wait that failed, other ranks may believe in the window, and go on using it.
            let known_to_all = !error.is_resumable()
                && !matches!(error.kind(), ErrorKind::PeerFailed | ErrorKind::Protocol);
            creation.undo(known_to_all);
            Err(error.during("cannot create a window"))
        }
    }
}

impl Creation<'_> {
    /// Returns the id of this rank's region.
    fn run(&mut self, card: Result<Vec<u8>>, mut terms: Terms) -> Result<(u32, Agreed)> {
        let mut cards = self.exchange(card)?;
        let offers = Offers::read(&mut cards)?;
        let mut segments = Vec::new();
        if offers.is_shared() {
            let descriptor = self.share(&offers)?.and_then(|Kept { memory: all, owner }| {
                segments = all;
                let memory = Contents::Shareable(segments[self.group.rank], FileRange::zeroed());
                self.expose(Kept { memory, owner }, terms)
            });
            cards = self.exchange(descriptor)?;
        }
        let descriptors =
            cards.iter().map(|card| Descriptor::from_bytes(card)).collect::<Result<Vec<_>>>()?;
        if descriptors.iter().any(Descriptor::needs_frames) {
            terms.use_only_frames();
        }
        terms.atomics = atomics(offers.hints());

        let opened = self.open(&offers, &descriptors, &segments, terms);
        self.promised = opened.is_ok();
        self.exchange(opened.map(|()| Vec::new()))?;
        let (shared, dynamic) = (offers.is_shared(), offers.is_dynamic());
        let agreed = Agreed {
            shared,
            dynamic,
            rdma: terms.rdma,
            network_atomics: terms.network_atomics,
            single_word_atomics: terms.has_single_words(),
        };
        Ok((descriptors[self.group.rank].region(), agreed))
    }

    fn exchange(&mut self, mine: Result<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let wait = std::mem::replace(&mut self.wait, Wait::UNLIMITED);
        agree(mine, |mine| self.call.allgather(mine, wait))
    }

    /// Returns the descriptor.
    fn expose(&mut self, Kept { memory, owner }: Kept<Contents>, terms: Terms) -> Result<Vec<u8>> {
        let region = Region::new(
            &self.runtime.ranks.host.arena,
            memory,
            owner,
            words::count(self.group.size()),
        )?;
        let descriptor =
            self.runtime.with_transport(|transport| transport.expose(region, terms.rdma))?;
        self.region = Some(descriptor.region());
        Ok(descriptor.to_bytes())
    }

    /// The first rank allocates for all, and the others map that. Returns every rank's segment.
    /// All ranks know of the outer error, but only this one of the inner.
    fn share(&mut self, offers: &Offers) -> Result<Result<Kept<Vec<LentMut>>>> {
        let (host, alignment) = (&self.runtime.ranks.host, offers.alignment());
        let (segments, total) = offers.lay_out()?;
        let first = host.process_of(self.group.members.get(0));
        let first = first
            .ok_or_else(|| error!(WindowKind, "a shared window needs all its ranks on one host"));
        let mut own = None;
        let card =
            first.clone().and_then(|_| match self.group.rank {
                0 => Ok(bytes_of(&own.insert(memory::allocate(host, total, alignment)?).memory.1)
                    .to_vec()),
                _ => Ok(Vec::new()),
            });
        let (in_file, _) = read_card(0, &self.exchange(card)?[0])?;
        let block = match own {
            Some(Kept { memory: (memory, _), owner }) => Ok(Kept { memory, owner }),
            None => memory::map(first?, in_file, alignment),
        };
        Ok(block.and_then(|Kept { memory, owner }| {
            let segments: Option<_> =
                segments.iter().map(|&(offset, len)| memory.part(offset, len)).collect();
            let memory =
                segments.ok_or_else(|| error!(Protocol, "the shared block is too short"))?;
            Ok(Kept { memory, owner })
        }))
    }

    fn open(
        &mut self,
        offers: &Offers,
        descriptors: &[Descriptor],
        segments: &[LentMut],
        terms: Terms,
    ) -> Result<()> {
        let (host, own) = (&self.runtime.ranks.host, &descriptors[self.group.rank]);
        self.runtime.with_transport(|transport| {
            transport.region(own.region()).map(|region| region.agree(terms))
        });
        for (index, rank) in self.group.members.iter().enumerate() {
            let region = self.runtime.with_transport(|transport| {
                transport.open(peer(rank), &descriptors[index], terms, segments.get(index).copied())
            })?;
            // Frames can be held back until a post, but loads and stores cannot.
            let theirs = terms.access_from(host.distance(rank), own.is_shareable());
            let awaits_post = theirs.contains(Access::HELD_BACK) && !offers.is_shared();
            self.parts.push(Part::new(region, offers.unit_of(index), awaits_post));
        }
        let needs_service = |part: &Part| !part.region.has(Access::DIRECT) || part.awaits_post;
        if self.parts.iter().any(needs_service) { self.runtime.start_thread() } else { Ok(()) }
    }

    fn undo(self, known_to_all: bool) {
        self.runtime.with_transport(|transport| {
            self.parts.iter().for_each(|part| drop(transport.close(&part.region)));
            if let Some(region) = self.region.filter(|_| known_to_all || !self.promised) {
                transport.withdraw(region);
            }
        });
    }
}

fn atomics(hints: Hints) -> Atomics {
    match (hints.contains(Hints::SINGLE_WORD_ATOMICS), hints.contains(Hints::UNORDERED_ACCUMULATES))
    {
        (false, _) => Atomics::Locked,
        (true, false) => Atomics::OrderedWords,
        (true, true) => Atomics::UnorderedWords,
    }
}
