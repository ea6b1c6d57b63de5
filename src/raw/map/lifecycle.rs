//! A map's creation, its syncs and its end.

use std::mem;

use super::Sizes;
use super::changes::Changes;
use super::table::{Table, mix};
use crate::error::{Result, ensure, error};
use crate::raw::{Assert, Backing, ElementType, Mailbox, Options, Window, World};

/// Keys and values of fixed sizes, dealt to the ranks of a group by the keys' hashes.
pub struct Map<S: Sizes = (usize, usize)> {
    pub(super) world: World,
    pub(super) sizes: S,
    pub(super) mailbox: Mailbox,
    pub(super) changes: Changes<S>,
    pub(super) published: Published<S>,
    /// The part that a sync has moved out of, until its window is freed.
    replaced: Option<Published<S>>,
    stage: Stage,
    /// On all ranks together.
    len: usize,
    /// Gives each table of changes its seed, which is the same on all ranks.
    syncs: u64,
}

/// How far a collective call has come, so that it can go on after a timeout.
///
/// A rank reads no table from the start of its call to the end, and changes its own only in between,
/// after a drain has shown that all are in theirs.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Open,
    Draining { frees: bool },
    Voting,
    Counting { moves: bool },
    FreeingReplaced,
    Freeing,
}

/// This rank's part as of the last sync. Peers may read it until its window is freed.
pub(super) struct Published<S: Sizes> {
    pub window: Window,
    pub table: Table<S>,
    is_freed: bool,
}

impl<S: Sizes> Published<S> {
    /// Collective.
    fn new(world: &World, mut table: Table<S>) -> Result<Self> {
        let (base, len) = table.extent();
        let options = Options { read_only: true, ..Options::default() };
        // SAFETY: the table's memory is leaked unless the window has been freed.
        let window = unsafe { Window::create(world, Backing::Borrowed { base, len }, options) };
        let this = Self { window: window.inspect_err(|_| table.leak())?, table, is_freed: false };
        this.window.lock_all(Assert::NO_CHECK).map(|()| this)
    }

    /// Collective. No rank reads the table any more.
    fn free(&mut self) -> Result<()> {
        if self.window.open_epochs().lock_all {
            self.window.unlock_all()?;
        }
        // SAFETY: the map has the only handle, and is borrowed uniquely.
        unsafe { self.window.free() }.map(|()| self.is_freed = true)
    }

    fn free_if_deserted(&mut self) -> bool {
        // SAFETY: the map has the only handle, and takes no further lookup in it.
        self.is_freed |= unsafe { self.window.free_if_deserted() };
        self.is_freed
    }
}

impl<S: Sizes> Drop for Published<S> {
    fn drop(&mut self) {
        if !self.is_freed {
            self.table.leak();
        }
    }
}

impl<S: Sizes> Map<S> {
    /// Collectively creates an empty map, on every rank or on none. `sizes` are those of the two types.
    pub fn create(world: &World, key: ElementType, value: ElementType, sizes: S) -> Result<Self> {
        if key.size == 0 {
            return Err(world.refuse(error!(Type, "map: keys of {key} cannot differ")));
        }
        let size = sizes.slot() + size_of::<super::changes::Code>();
        let mailbox = Mailbox::create(world, format!("a map from {key} to {value}"), size)?;
        Ok(Self {
            world: world.clone(),
            sizes,
            changes: Changes::new(sizes, mix(mailbox.id(), 0)),
            published: Published::new(world, Table::new(sizes, 0))?,
            replaced: None,
            mailbox,
            stage: Stage::Open,
            len: 0,
            syncs: 0,
        })
    }

    /// How many entries all ranks had at the last sync.
    pub fn len(&self) -> usize {
        self.len
    }

    /// How many of those are this rank's.
    pub fn local_len(&self) -> usize {
        self.published.table.len
    }

    /// Each of this rank's keys with its value, as of the last sync. Unless the map
    /// [is open](Self::check_open), that may be a sync that did not finish.
    #[inline]
    pub fn local(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.published.table.entries()
    }

    /// The group that it is over.
    pub fn world(&self) -> &World {
        &self.world
    }

    /// Collectively makes every rank's writes visible. After a timeout it may be repeated, and
    /// nothing else may. Only a timeout in making a new window ends the map, and its error says so.
    pub fn sync(&mut self) -> Result<()> {
        self.take_writes("sync", false)?;
        let nothing = &mut |_: &[u8], _: &mut _| Ok(());
        if self.stage == Stage::Voting {
            let vote = !self.changes.suit(&self.published.table);
            let moves = self.mailbox.drain("sync", nothing, vote.into())? > 0;
            if moves {
                let completed = self.changes.complete_from(&self.world, &self.published.table);
                completed.inspect_err(|cause| self.mailbox.give_up(cause))?;
            } else {
                self.changes.merge_into(&mut self.published.table);
            }
            self.stage = Stage::Counting { moves };
        }
        if let Stage::Counting { moves } = self.stage {
            let mine = if moves { self.changes.written.len } else { self.published.table.len };
            let len = self.mailbox.drain("sync", nothing, mine as u64)?;
            self.syncs += 1;
            let fresh = Changes::new(self.sizes, mix(self.mailbox.id(), self.syncs));
            let table = mem::replace(&mut self.changes, fresh).written;
            if moves {
                // The creation of a window cannot be resumed.
                let new = Published::new(&self.world, table).map_err(|it| self.mailbox.fail(it))?;
                self.replaced = Some(mem::replace(&mut self.published, new));
            }
            (self.stage, self.len) = (Stage::FreeingReplaced, len as usize);
        }
        self.replaced.as_mut().map_or(Ok(()), Published::free).inspect_err(|cause| {
            if !cause.is_resumable() {
                self.mailbox.give_up(cause);
            }
        })?;
        (self.stage, self.replaced) = (Stage::Open, None);
        self.published.window.sync()
    }

    /// Collectively frees the map, which then takes no call but another `free`.
    pub fn free(&mut self) -> Result<()> {
        self.take_writes("free", true)?;
        self.published.free()
    }

    /// As [`WindowState::free_if_deserted`](crate::raw::WindowState::free_if_deserted).
    pub fn free_if_deserted(&mut self) -> bool {
        self.replaced.take_if(|replaced| replaced.free_if_deserted());
        let is_freed = self.replaced.is_none() && self.published.free_if_deserted();
        if is_freed {
            self.stage = Stage::Freeing;
        }
        is_freed
    }

    /// The first step of both collective calls, unless that is done.
    fn take_writes(&mut self, call: &str, frees: bool) -> Result<()> {
        self.mailbox.check().and_then(|()| self.mailbox.check_process())?;
        match self.stage {
            // A lookup that timed out may have left gets behind.
            Stage::Open => self.published.window.flush(None)?,
            Stage::Draining { frees: begun } if begun == frees => {}
            Stage::Voting | Stage::Counting { .. } | Stage::FreeingReplaced if !frees => {
                return Ok(());
            }
            Stage::Freeing if frees => return Ok(()),
            _ => self.check_open(call)?,
        }
        self.stage = Stage::Draining { frees };
        let Self { world, changes, published, .. } = self;
        let apply =
            &mut |writes: &[u8], _: &mut _| changes.apply(world, &published.table, writes, 0);
        let (freeing, ranks) =
            (self.mailbox.drain(call, apply, frees.into())?, world.size() as u64);
        self.stage = Stage::Open;
        ensure!(
            freeing.is_multiple_of(ranks),
            Argument,
            "the ranks are in different collective calls: {freeing} of {ranks} free a map, and the others sync it"
        );
        self.stage = if frees { Stage::Freeing } else { Stage::Voting };
        Ok(())
    }

    /// Refuses `call` if the map has failed, or is in the middle of a collective call.
    pub fn check_open(&self, call: &str) -> Result<()> {
        self.mailbox.check()?;
        let unfinished = match self.stage {
            Stage::Open => return Ok(()),
            Stage::Draining { frees: true } | Stage::Freeing => "free",
            _ => "sync",
        };
        Err(error!(
            Epoch,
            "{call}: an earlier {unfinished} of the map did not finish; call it again"
        ))
    }
}
