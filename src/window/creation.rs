//! Creates a window, on every rank or on none.
//!
//! Each rank exposes a region, and a first exchange carries the cards that describe them. Each then
//! opens the others' regions, and a last exchange confirms that all could. A shared window has to
//! agree on its one block before there are regions to describe, and so takes two exchanges more.
//!
//! In a large window across hosts, the ranks only learn what all cards have in common. Neighbours
//! exchange theirs, and any other is fetched on first use.

use std::sync::atomic::Ordering::Relaxed;

use std::sync::Arc;

use bytemuck::{Zeroable, bytes_of};

use super::agreed::Agreed;
use super::backing::{Backing, Hints, Options};
use super::memory::{self, Kept};
use super::offer::{Card, Common, Segments};
use super::part::Part;
use super::state::WindowState;
use super::words;
use crate::collective::{Collective, Group, agree, read_card};
use crate::data::LentMut;
use crate::error::{ErrorKind, Result, error};
use crate::platform::FileRange;
use crate::transport::{Access, Atomics, Contents, Region, Served, Terms};
use crate::wait::{Runtime, Wait};

/// Up to this many ranks, all cards together cost less than a few round trips to fetch some.
const ALL_CARDS: usize = 32;

struct Creation<'a> {
    group: &'a Group,
    runtime: &'a Runtime,
    call: Collective<'a>,
    /// Only the first exchange may time out. Some ranks could finish a later one without this one.
    wait: Wait,
    terms: Terms,
    read_only: bool,
    /// The ranks whose cards this one gets now, in order.
    acquainted: Vec<usize>,
    id: u64,
    region: Option<Arc<Region>>,
    listing: Option<u64>,
    parts: Vec<Part>,
    /// Whether this rank has told the others that they may use its region.
    promised: bool,
}

/// The terms of a window over `group`, as far as they are known before any exchange.
pub(crate) fn terms_for(group: &Group, dynamic: bool) -> Terms {
    let (settings, ranks) = (&group.runtime.settings, &group.runtime.ranks);
    Terms::new(settings, group.members.iter().map(|rank| ranks.sites[rank]), dynamic)
}

/// # Safety
/// What the backing borrows stays valid until the window is freed.
pub(crate) unsafe fn create(
    group: &Group,
    backing: Backing,
    options: Options,
) -> Result<WindowState> {
    let terms = terms_for(group, matches!(backing, Backing::Dynamic));
    let mut creation = Creation::begin(group, terms, options.read_only)?;
    let host = &group.runtime.ranks.host;
    let maps_it = |origin| terms.access_from(host.distance(origin), true).contains(Access::COPY);
    let is_mapped = || group.members.iter().any(|origin| origin != host.rank && maps_it(origin));
    let card = Card::new(&backing, options, creation.id).and_then(|card| {
        if let Backing::Shared(_) = backing {
            return Ok(card);
        }
        // SAFETY: the caller keeps borrowed memory valid for as long as the region.
        let memory = unsafe { memory::provide(&backing, options.alignment, host, is_mapped) }?;
        Ok(card.with_descriptor(creation.expose(memory)?))
    });
    creation.run(card, backing.kind()).map_err(|error| {
        // After a wait that failed, other ranks may believe in the window, and go on using it.
        let known_to_all = !error.is_cut_short()
            && !matches!(error.kind(), ErrorKind::PeerFailed | ErrorKind::Protocol);
        creation.undo(known_to_all);
        error.during("cannot create a window")
    })
}

impl<'a> Creation<'a> {
    fn begin(group: &'a Group, terms: Terms, read_only: bool) -> Result<Self> {
        let (runtime, call) = (&*group.runtime, group.begin("window creation")?);
        let host_of = |rank| runtime.ranks.sites[group.members.get(rank)].host;
        let is_acquainted =
            |&rank: &usize| group.size() <= ALL_CARDS || host_of(rank) == host_of(group.rank);
        let (acquainted, wait) = ((0..group.size()).filter(is_acquainted).collect(), Wait::new());
        let number = runtime.windows_created.fetch_add(1, Relaxed).wrapping_add(1);
        let id = (group.members.get(0) as u64) << 32 | u64::from(number);
        let (region, listing, parts, promised) = Default::default();
        Ok(Self {
            group,
            runtime,
            call,
            wait,
            terms,
            read_only,
            acquainted,
            id,
            region,
            listing,
            parts,
            promised,
        })
    }

    fn run(&mut self, card: Result<Card>, kind: &'static str) -> Result<WindowState> {
        let (common, mut cards) = match self.meet_neighbours(&card)? {
            Some(met) => met,
            None => {
                let cards = self.exchange_cards(card)?;
                (Common::of(&cards)?, cards)
            }
        };
        let mut segments = Vec::new();
        if common.is_shared() {
            let block = self.share(Segments::lay_out(&cards, common.hints())?)?;
            let card = block.and_then(|Kept { memory: all, owner }| {
                segments = all;
                let memory = Contents::Shareable(segments[self.group.rank], FileRange::zeroed());
                let descriptor = self.expose(Kept { memory, owner })?;
                Ok(cards.swap_remove(self.group.rank).with_descriptor(descriptor))
            });
            cards = self.exchange_cards(card)?;
        }
        if common.needs_frames() {
            self.terms.use_only_frames();
        }
        self.terms.atomics = atomics(common.hints());

        let opened = self.open(common, &cards, &segments);
        self.promised = opened.is_ok();
        if self.listing.is_none()
            || self.call.and_all([self.promised.into(); 4], Wait::UNLIMITED)?[0] == 0
        {
            self.exchange(opened.clone().map(|_| Vec::new()))?;
        }
        let (agreed, region) = opened?;
        Ok(WindowState::new(self.group, region, std::mem::take(&mut self.parts), (agreed, kind)))
    }

    /// The first exchanges of a large window. `None` on all ranks if it is none, or if they need
    /// every card to say what is wrong.
    fn meet_neighbours(&mut self, card: &Result<Card>) -> Result<Option<(Common, Vec<Card>)>> {
        if self.acquainted.len() == self.group.size() {
            return Ok(None);
        }
        let mine = card.as_ref().map_or(Common::zeroed(), Card::common);
        let [a, b, c]: [u64; 3] = bytemuck::cast(mine);
        let wait = std::mem::replace(&mut self.wait, Wait::UNLIMITED);
        let [name, common @ ..] =
            self.call.and_all([if self.group.rank == 0 { self.id } else { !0 }, a, b, c], wait)?;
        let common: Common = bytemuck::cast(common);
        let Some(card) = card.as_ref().ok().filter(|_| common.fits() && !common.is_shared()) else {
            return Ok(None);
        };
        let cards =
            self.call.allgather_among(&self.acquainted, &card.to_bytes(), Wait::UNLIMITED)?;
        let cards = self.acquainted.iter().zip(cards).map(|(&rank, card)| Card::read(rank, &card));
        self.runtime.with_core(|core| {
            let control = self.region.as_ref().expect("a rank with a card has one").control.clone();
            core.directory.list(*self.listing.insert(name), card.to_bytes(), control);
        });
        Ok(Some((common, cards.collect::<Result<_>>()?)))
    }

    fn exchange_cards(&mut self, mine: Result<Card>) -> Result<Vec<Card>> {
        let cards = self.exchange(mine.map(|card| card.to_bytes()))?;
        cards.iter().enumerate().map(|(rank, card)| Card::read(rank, card)).collect()
    }

    fn exchange(&mut self, mine: Result<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let wait = std::mem::replace(&mut self.wait, Wait::UNLIMITED);
        agree(mine, |mine| self.call.allgather(mine, wait))
    }

    /// Returns the descriptor.
    fn expose(&mut self, Kept { memory, owner }: Kept<Contents>) -> Result<Vec<u8>> {
        let (arena, signals) = (
            &self.runtime.ranks.host.arena,
            words::count(self.acquainted.len(), matches!(memory, Contents::Dynamic)),
        );
        let region = Served::new(arena, memory, owner, signals)?.with_read_only(self.read_only);
        let (region, descriptor) = self.runtime.transport.expose(region, self.terms.rdma)?;
        self.region = Some(region);
        Ok(descriptor.to_bytes())
    }

    /// The first rank allocates for all, and the others map that. Returns every rank's segment.
    /// All ranks know of the outer error, but only this one of the inner.
    fn share(
        &mut self,
        Segments { ranges, total, alignment }: Segments,
    ) -> Result<Result<Kept<Vec<LentMut>>>> {
        let host = &self.runtime.ranks.host;
        let first = host.process_of(self.group.members.get(0));
        let first = first
            .ok_or_else(|| error!(WindowKind, "a shared window needs all its ranks on one host"));
        let mut own = None;
        let card = first.clone().and_then(|_| {
            own = (self.group.rank == 0)
                .then(|| memory::allocate(host, total, alignment))
                .transpose()?;
            Ok(own.as_ref().map_or(Vec::new(), |block| bytes_of(&block.memory.1).to_vec()))
        });
        let (in_file, _) = read_card(0, &self.exchange(card)?[0])?;
        let block = match own {
            Some(Kept { memory: (memory, _), owner }) => Ok(Kept { memory, owner }),
            None => memory::map(first?, in_file, alignment),
        };
        Ok(block.and_then(|Kept { memory, owner }| {
            let segments: Option<_> =
                ranges.iter().map(|&(offset, len)| memory.part(offset, len)).collect();
            let memory =
                segments.ok_or_else(|| error!(Protocol, "the shared block is too short"))?;
            Ok(Kept { memory, owner })
        }))
    }

    /// Opens the regions of the acquainted ranks. Returns how, and this rank's own.
    fn open(
        &mut self,
        common: Common,
        cards: &[Card],
        segments: &[LentMut],
    ) -> Result<(Agreed, Arc<Region>)> {
        let own_seat = self.acquainted.partition_point(|&rank| rank < self.group.rank);
        let (shared, dynamic) = (common.is_shared(), common.is_dynamic());
        let (id, is_listed) = (self.listing.unwrap_or(cards[0].offer.id), self.listing.is_some());
        let is_shareable = cards[own_seat].descriptor()?.is_shareable();
        let presence = words::presence(self.acquainted.len(), own_seat);
        let agreed =
            Agreed { id, is_listed, shared, dynamic, terms: self.terms, is_shareable, presence };
        let own = self.region.clone().expect("a rank with a card has a region");
        own.agree(self.terms);
        for (seat, (&rank, card)) in self.acquainted.iter().zip(cards).enumerate() {
            let (in_job, segment) = (self.group.members.get(rank), segments.get(rank).copied());
            self.parts.push(agreed.open(
                self.runtime,
                (rank, in_job, Some(seat)),
                card,
                segment,
            )?);
        }
        let needs_service = |part: &Part| !part.region.has(Access::DIRECT) || part.awaits_post;
        if is_listed || self.parts.iter().any(needs_service) {
            self.group.runtime.start_thread()?;
        }
        Ok((agreed, own))
    }

    fn undo(&self, known_to_all: bool) {
        let (runtime, transport) = (&self.runtime, &self.runtime.transport);
        self.parts.iter().for_each(|part| transport.close(&part.region));
        // Ranks that believe in the window may yet ask for this one's card, and use its region.
        if known_to_all || !self.promised {
            if let Some(name) = self.listing {
                runtime.with_core(|core| core.directory.remove(name));
            }
            // SAFETY: no rank has the window, so none reaches the region.
            self.region.iter().for_each(|region| unsafe { transport.withdraw(region.id) });
        }
    }
}

fn atomics(hints: Hints) -> Atomics {
    match hints.contains(Hints::SINGLE_WORD_ATOMICS) {
        false => Atomics::Locked,
        true if hints.contains(Hints::UNORDERED_ACCUMULATES) => Atomics::UnorderedWords,
        true => Atomics::OrderedWords,
    }
}
