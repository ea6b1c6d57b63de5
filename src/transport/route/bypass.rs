//! Puts and gets that the origin does by itself, where frames would need the target's help.
//!
//! They would overtake frames, so the channel says first whether the way is clear. They run under no
//! lock. Whatever is not copied here goes by frames, which may also repeat a part.

use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};

use super::lease;
use super::pace::Pace;
use crate::data::{self, Op, Span, SpanMut, fence_streams};
use crate::memory::{Direction, Pairing};
use crate::platform::{ForeignMemory, Neighbour, QuickMutex, View};
use crate::protocol::Action;
use crate::transport::operation::{Operation, Transfer};
use crate::transport::remote::RemoteRegion;
use crate::transport::stripes::{BYTES_PER_HOLD, Stripes};
use crate::transport::terms::Access;

/// For shorter blocks, the ring costs less than the system call. A put waits for no answer there.
const SHORTEST_READ: usize = 1 << 10;
const SHORTEST_WRITE: usize = 4 << 10;
/// From here on the call costs little beside its copy, so a stalled neighbour is not waited for.
const LARGE: usize = 128 << 10;
/// The kernel pins each block, which for shorter ones costs more than the owner's help with many.
const SHORTEST_OF_A_LONG_READ: usize = 8 << 10;
/// The kernel copies less than 2 GiB in one call.
const LONGEST: usize = (1 << 30) / ForeignMemory::MOST;
/// From memory rather than a cache, one core cannot keep up. A rank then has its target help through
/// the ring, and an agent leaves the copy to progress, where its thread joins in.
const LONG: usize = 2 << 20;
/// What a thread takes of a long copy at a time, so that other work is held up little.
const SHARE: usize = 256 << 10;

pub(crate) enum Bypass {
    /// The kernel copies from and to the own memory of a rank on this host.
    Neighbour,
    /// The kernel reads a stranger's own memory, for as long as its token stands.
    Lender(ForeignMemory),
    /// A stranger's file is mapped, under a [lease] that has this number for writes.
    File(View, usize),
}

/// Whether a copy is worth trying.
#[inline(always)]
pub(in crate::transport) fn suits(
    operation: &Operation,
    pace: &QuickMutex<Pace>,
    me: &Neighbour,
) -> bool {
    let target = operation.target();
    (operation.len() >= SHORTEST_READ
        && target.allows(Access::KERNEL_COPY)
        && pays(operation, pace, me))
        || (target.allows(Access::LEASED) && suits_lease(operation))
}

/// Whether the copy is left to progress, as a [`LongCopy`].
#[inline(always)]
pub(in crate::transport) fn is_long(operation: &Operation) -> bool {
    operation.len().max(operation.call_len) >= LONG && operation.target().has(Access::LEASED)
}

/// Whether a read that does not [suit](suits) is worth the kernel's call while its target is away.
#[inline(always)]
pub(in crate::transport) fn suits_an_absence(operation: &Operation) -> bool {
    operation.len() < LARGE && operation.blocks() == 1
}

fn suits_lease(operation: &Operation) -> bool {
    match (operation.action(), operation.target().mapping().is_null()) {
        (Action::Put | Action::Get, false) => true,
        (Action::Get, true) => {
            let shortest = if is_long(operation) { SHORTEST_OF_A_LONG_READ } else { SHORTEST_READ };
            operation.len() >= shortest * operation.blocks()
        }
        _ => false,
    }
}

fn pays(operation: &Operation, pace: &QuickMutex<Pace>, me: &Neighbour) -> bool {
    let (len, owner) = (operation.len(), operation.target().owner());
    let shortest = match operation.action() {
        Action::Put => SHORTEST_WRITE,
        Action::Get => SHORTEST_READ,
        Action::Fetch(_, Op::NoOp) if len <= BYTES_PER_HOLD => SHORTEST_READ,
        _ => return false,
    };
    let memory = owner.memory();
    if len < shortest * operation.blocks() || !memory.may_be_open() {
        return false;
    }
    let is_ring_in_turn =
        || pace.try_lock().is_some_and(|mut it| it.gives_the_ring(len, [me, owner]));
    let ring_is_faster = len >= LONG || (len < LARGE && is_ring_in_turn());
    let can_have_help = || !owner.is_asleep() || memory.is_in_demand_with(len);
    !ring_is_faster || memory.is_own() || !can_have_help()
}

impl Bypass {
    /// Does an operation that [suits], unless the kernel or the owner refuses, or the accumulate
    /// lock is taken. `through_mapping` does the copy if there is a file.
    ///
    /// # Safety
    /// The channel has just found the way clear for it.
    pub(in crate::transport) unsafe fn copy(
        &self,
        operation: &Operation,
        through_mapping: impl FnOnce(),
    ) -> bool {
        let target = operation.target();
        let stripes = operation.action().element().map(|_| Stripes::of(operation.bounds()));
        if stripes.is_some_and(|stripes| !target.control().contend_for_accumulates(stripes)) {
            return false;
        }
        // SAFETY: the way is clear, and a file is where the target is mapped.
        let is_copied = unsafe {
            match (self, operation.as_pairing().filter(|block| block.len <= LONGEST)) {
                (Self::Neighbour, Some(block)) => by_kernel(target, operation.action(), &[block]),
                _ => self.run(target, &mut operation.transfer(), |_| through_mapping()),
            }
        };
        stripes.into_iter().for_each(|stripes| target.control().unlock_accumulates(stripes));
        is_copied || self.erase(operation.transfer())
    }

    /// `through_mapping` does the copy if there is a file.
    ///
    /// # Safety
    /// The way is clear for the transfer, so the target has granted the epoch and exposes its bytes.
    unsafe fn run(
        &self,
        target: &RemoteRegion,
        transfer: &mut Transfer,
        through_mapping: impl FnOnce(&mut Transfer),
    ) -> bool {
        let action = transfer.action;
        match self {
            Self::File(file, _) if action.fetches() => {
                lease::read(file, || through_mapping(transfer))
            }
            Self::File(file, writer) => lease::write(file, *writer, || through_mapping(transfer)),
            // SAFETY: the blocks here are those of a get's buffer.
            Self::Lender(memory) => in_batches(target, transfer, |blocks| unsafe {
                memory.may_be_open() && memory.read_while_proven(blocks)
            }),
            Self::Neighbour => {
                // SAFETY: the way is clear, and the blocks here are those of the buffer.
                in_batches(target, transfer, |blocks| unsafe { by_kernel(target, action, blocks) })
            }
        }
    }

    /// Zeroes the buffer of a get that a stranger has refused, since what it found may have been
    /// stored after a revocation. Returns false.
    #[cold]
    fn erase(&self, mut transfer: Transfer) -> bool {
        let erases = transfer.action.fetches() && !matches!(self, Self::Neighbour);
        while let Some(block) = transfer.next_pairing(usize::MAX).filter(|_| erases) {
            // SAFETY: the block lies in the get's buffer.
            unsafe { block.here.write_bytes(0, block.len) };
        }
        false
    }
}

/// Copies from or to the own memory of a rank, which may be this one.
///
/// # Safety
/// The blocks here are lent for the action, and the target exposes those there.
#[inline(always)]
unsafe fn by_kernel(target: &RemoteRegion, action: Action, blocks: &[Pairing]) -> bool {
    let direction = if action.fetches() { Direction::Read } else { Direction::Write };
    let memory = target.owner().memory();
    // SAFETY: the caller vouches for the blocks.
    let is_copied = unsafe {
        match memory.is_own() {
            false => memory.copy(direction, blocks),
            true => blocks.iter().all(|block| {
                let (to, from) = block.ends(direction);
                data::copy(to, from, block.len);
                true
            }),
        }
    };
    fence(SeqCst);
    is_copied
}

/// Pairs the buffer's blocks with the target's addresses, for as long as `visit` succeeds.
#[inline(always)]
fn in_batches(
    target: &RemoteRegion,
    transfer: &mut Transfer,
    visit: impl Fn(&[Pairing]) -> bool,
) -> bool {
    let mut next = || {
        let block = transfer.next_pairing(LONGEST)?;
        Some((Pairing { there: target.address_of(block.there), ..block }, transfer.remaining()))
    };
    let mut batch = Vec::new();
    while let Some((block, left)) = next() {
        if left == 0 && batch.is_empty() {
            return visit(&[block]);
        }
        batch.push(block);
        if left == 0 || batch.len() == ForeignMemory::MOST {
            if !visit(&batch) {
                return false;
            }
            batch.clear();
        }
    }
    true
}

/// A copy that any threads do, a [`Share`] at a time.
pub(in crate::transport) struct LongCopy {
    whole: Transfer,
    way: (Arc<Bypass>, Arc<RemoteRegion>),
    /// Where the blocks of a put overlap, the later one has to win.
    is_ordered: bool,
    taken: usize,
    shares_out: usize,
    is_refused: bool,
}

pub(in crate::transport) struct Share {
    part: Transfer,
    way: (Arc<Bypass>, Arc<RemoteRegion>),
}

impl LongCopy {
    pub fn new(operation: &Operation, way: (Arc<Bypass>, Arc<RemoteRegion>)) -> Self {
        let (taken, shares_out, is_refused) = Default::default();
        let is_ordered = operation.action() == Action::Put && operation.mapped_block().is_none();
        Self { whole: operation.transfer(), way, is_ordered, taken, shares_out, is_refused }
    }

    pub fn has_share(&self) -> bool {
        self.taken < self.whole.remaining()
            && !(self.is_refused || (self.is_ordered && self.shares_out > 0))
    }

    pub fn take_share(&mut self) -> Option<Box<Share>> {
        let part = self.has_share().then(|| self.whole.part(self.taken, SHARE))?;
        (self.taken, self.shares_out) = (self.taken + part.remaining(), self.shares_out + 1);
        Some(Box::new(Share { part, way: self.way.clone() }))
    }

    /// Hands out no more shares. If none is out, it returns an empty transfer to take its place.
    pub fn stop(&mut self) -> Option<Box<Transfer>> {
        self.whole.stop();
        (self.shares_out == 0).then(|| Box::new(self.whole.part(0, 0)))
    }

    /// `Some` after the last share, with the transfer if it is still to be done.
    pub fn return_share(&mut self, is_copied: bool) -> Option<Result<(), Box<Transfer>>> {
        (self.shares_out, self.is_refused) = (self.shares_out - 1, self.is_refused || !is_copied);
        let whole = || Box::new(self.whole.part(0, usize::MAX));
        (self.shares_out == 0 && !self.has_share())
            .then(|| if self.is_refused { Err(whole()) } else { Ok(()) })
    }
}

impl Share {
    pub fn channel(&self) -> u32 {
        self.way.1.channel
    }

    /// False if the kernel or the owner refuses.
    pub fn copy(self) -> bool {
        let Self { part, way: (bypass, target) } = self;
        let through_mapping = |part: &mut Transfer| {
            while let Some(Pairing { here, there, len }) =
                part.streams.then(|| part.next_pairing(usize::MAX)).flatten()
            {
                let there = target.mapping().wrapping_add(there);
                let (to, from) = if part.action.fetches() { (here, there) } else { (there, here) };
                // SAFETY: one block is the buffer's, and the other lies in the file, which the
                // bypass keeps mapped. The fence follows.
                unsafe { SpanMut::new(to, len).stream_unfenced(Span::new(from, len)) }
            }
            fence_streams();
            part.apply_mapped(part.applicable(SHARE), 0);
        };
        // SAFETY: a share is handed out only when the way is clear.
        let is_copied = unsafe { bypass.run(&target, &mut part.part(0, SHARE), through_mapping) };
        is_copied || bypass.erase(part)
    }
}
