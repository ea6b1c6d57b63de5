//! Looks keys up in their owners' tables: through a mapping, or by lists of gets.

use std::slice;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Sizes;
use super::lifecycle::Map;
use super::table::{AHEAD, Hash, Plan, View, is_zero, judge};
use crate::error::Result;
use crate::protocol::Action;
use crate::protocol::list::List;
use crate::raw::Wait;
use crate::raw::staged::Staged;

/// The keys that are searched for together have about this many bytes of slots.
const CHUNK_BYTES: usize = 512 << 10;
/// One get lists at most so many.
const PIECE: usize = 4096;
/// The first get of a search takes so many slots, and each later one so many times more, up to the last.
const WIDTHS: [usize; 3] = [2, 4, 128];

/// Where a lookup puts what it finds. Keys that it never mentions are absent.
pub trait Answers {
    /// The key at `position` has `value`.
    fn found(&mut self, position: usize, value: &[u8]);

    /// The key at `position` is that at `earlier`, whose answer is final.
    fn repeat(&mut self, position: usize, earlier: usize);
}

/// The position of a key, and the slot that its search has come to.
type Search = (usize, usize);

/// A get of `width` slots for each of some searches at `rank`.
struct Piece {
    rank: usize,
    searches: Vec<Search>,
    width: usize,
    staged: Option<Staged>,
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.staged.take().into_iter().for_each(Staged::detach);
    }
}

/// A table that gets reach, and the searches in it that need another.
struct Owner {
    plan: Plan,
    searches: Vec<Search>,
}

impl<S: Sizes> Map<S> {
    /// Looks up each of `keys`, as of the last sync. The owners take no part.
    #[inline]
    pub fn get(&self, keys: &[u8], answers: &mut impl Answers) -> Result<()> {
        let (sizes, window) = (self.sizes, &self.published.window);
        let is_long = self.count("get", keys)? >= self.world.size();
        let views = is_long.then(|| (0..self.world.size()).map(|rank| self.view(rank)).collect());
        if let Some::<Vec<_>>(views) = views.flatten() {
            get_mapped(sizes, &views, keys, answers);
            return Ok(());
        }
        let chunk = (CHUNK_BYTES / sizes.slot()).max(1);
        for (number, some) in keys.chunks(chunk * sizes.key()).enumerate() {
            if window.agreed.is_listed {
                let owners = some.chunks_exact(sizes.key()).map(|key| self.owner(key));
                window.fetch_all(&Vec::from_iter(FxHashSet::from_iter(owners)))?;
            }
            let positions = number * chunk..number * chunk + some.len() / sizes.key();
            self.get_far(keys, positions, answers)?;
        }
        Ok(())
    }

    /// The table of `rank`, if it is mapped here.
    fn view(&self, rank: usize) -> Option<View<'_, S>> {
        let table = &self.published.table;
        if rank == self.world.rank() {
            return Some(table.view());
        }
        let memory = self.published.window.mapping(rank)?;
        // SAFETY: the owner changes or frees its table only while this rank is in a collective call
        // on the map, which needs the map uniquely, and until whose end no lookup gets here.
        let bytes = unsafe { slice::from_raw_parts(memory.start(), memory.len()) };
        let (sizes, seed) = (self.sizes, table.plan.seed);
        Some(View { bytes, plan: Plan::of(bytes.len(), sizes, seed), sizes })
    }

    fn get_far(
        &self,
        keys: &[u8],
        positions: std::ops::Range<usize>,
        answers: &mut impl Answers,
    ) -> Result<()> {
        let sizes = self.sizes;
        let key_at = |position: usize| &keys[position * sizes.key()..][..sizes.key()];
        let (ranks, seed) = (self.world.size(), self.published.table.plan.seed);
        let (mut owners, mut pieces) = (FxHashMap::default(), Vec::new());
        // A key that is asked for again and again must not cost its owner a get each time.
        let (mut latest, mut repeats) = (vec![usize::MAX; positions.len().min(1024)], Vec::new());
        let mut width = WIDTHS[0];
        for position in positions {
            let (key, hash) = (key_at(position), Hash::of(key_at(position)));
            let (rank, place) = (hash.owner(ranks), hash.owner(latest.len()));
            if latest[place] != usize::MAX && key_at(latest[place]) == key {
                repeats.push((position, latest[place]));
                continue;
            }
            latest[place] = position;
            let owner = match owners.get_mut(&rank) {
                Some(owner) => owner,
                None => {
                    let plan = Plan::of(self.published.window.extent_of(rank)?.0, sizes, seed);
                    owners.entry(rank).or_insert(Owner { plan, searches: Vec::new() })
                }
            };
            owner.searches.push((position, owner.plan.home(key, hash)));
            if owner.searches.len() == PIECE {
                pieces.push(self.ask(rank, owner, width)?);
            }
        }
        loop {
            for (&rank, owner) in owners.iter_mut().filter(|(_, it)| !it.searches.is_empty()) {
                pieces.push(self.ask(rank, owner, width)?);
            }
            if pieces.is_empty() {
                break;
            }
            // Mapped tables are searched while the gets travel.
            pieces.sort_by_key(|piece| piece.staged.is_some());
            for mut piece in pieces.drain(..) {
                let Some(staged) = &mut piece.staged else {
                    self.view(piece.rank).inspect(|&it| search(it, keys, &piece, answers));
                    continue;
                };
                staged.request.wait(Wait::new())?;
                let fetched = staged.bytes().expect("the get has finished");
                let owner = owners.get_mut(&piece.rank).expect("a piece has an owner");
                let (slots, width) = (owner.plan.slots, piece.width);
                let blocks = fetched.chunks_exact(width * sizes.slot());
                for (&(position, slot), block) in piece.searches.iter().zip(blocks) {
                    let (key, start) = (key_at(position), block_start(slot, width, slots));
                    // Only the key of zeros belongs in the last slot.
                    let end = if is_zero(key) { width } else { width.min(slots - start) };
                    let rest = &block[(slot - start) * sizes.slot()..end * sizes.slot()];
                    let verdict = |it: &'_ [u8]| judge(&it[..sizes.key()], key);
                    match rest.chunks_exact(sizes.slot()).find_map(|it| Some((verdict(it)?, it))) {
                        Some((true, slot)) => answers.found(position, &slot[sizes.key()..]),
                        Some((false, _)) => {}
                        None => owner.searches.push((position, (start + end) % slots)),
                    }
                }
            }
            width = (width * WIDTHS[1]).min(WIDTHS[2]);
        }
        repeats.into_iter().for_each(|(position, earlier)| answers.repeat(position, earlier));
        Ok(())
    }

    /// Starts the next step of an owner's searches. It needs no get if the table is mapped or empty.
    fn ask(&self, rank: usize, owner: &mut Owner, width: usize) -> Result<Piece> {
        let (slots, size, window) = (owner.plan.slots, self.sizes.slot(), &self.published.window);
        let fresh = Vec::with_capacity(owner.searches.len());
        let searches = std::mem::replace(&mut owner.searches, fresh);
        let mut piece = Piece { rank, searches, width: width.min(slots), staged: None };
        if slots > 0 && self.view(rank).is_none() {
            let offset =
                |&(_, slot): &Search| (block_start(slot, piece.width, slots) * size) as u64;
            let offsets = Vec::from_iter(piece.searches.iter().map(offset).map(u64::to_ne_bytes));
            let size = piece.width * size;
            let list = List { action: Action::Get, size, offsets: &offsets, operand: &[] };
            piece.staged = Some(Staged::get_list(window, rank, list)?);
        }
        Ok(piece)
    }
}

/// Where a block of `width` that has `slot` starts, so that it lies inside the table.
#[inline(always)]
fn block_start(slot: usize, width: usize, slots: usize) -> usize {
    slot.min(slots + 1 - width)
}

fn search(view: View<impl Sizes>, keys: &[u8], piece: &Piece, answers: &mut impl Answers) {
    let size = view.sizes.key();
    for (number, &(position, home)) in piece.searches.iter().enumerate() {
        piece.searches.get(number + AHEAD).inspect(|&&(_, later)| view.prefetch(later));
        let key = &keys[position * size..][..size];
        view.get_from(key, home).inspect(|value| answers.found(position, value));
    }
}

fn get_mapped<S: Sizes>(sizes: S, views: &[View<S>], keys: &[u8], answers: &mut impl Answers) {
    let (count, mut homes) = (keys.len() / sizes.key(), [(0, 0); AHEAD]);
    let key_at = |position: usize| &keys[position * sizes.key()..][..sizes.key()];
    for later in 0..count + AHEAD {
        let (rank, home) = homes[later % AHEAD];
        if later < count {
            let hash = Hash::of(key_at(later));
            let rank = hash.owner(views.len());
            let home = views[rank].plan.home(key_at(later), hash);
            views[rank].prefetch(home);
            homes[later % AHEAD] = (rank, home);
        }
        if let Some(position) = later.checked_sub(AHEAD)
            && let Some(value) = views[rank].get_from(key_at(position), home)
        {
            answers.found(position, value);
        }
    }
}
