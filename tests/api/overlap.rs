//! A source that overlaps its destination gives what `memmove` gives. Only C and Python can ask for
//! that, so these go through the layer under them. Arrays are left to `model`.

use onesided::raw::{
    Action, Assert, Backing, Buffer, Call, Element, Layout, Op, Options, Shape, Target, Targets,
    Window, World,
};
use onesided::{Config, Result};

use crate::support::{assert_all, is_mapped};

/// More than a frame or a hold of the accumulate lock.
const LEN: usize = 40_000;
const ALL: usize = 2 * LEN + 8;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Put,
    Get,
    Accumulate,
    /// The origin is the result, and the target is elsewhere.
    FetchInPlace,
    /// The result overlaps the target.
    FetchOverTarget,
    PutBatch,
    GetBatch,
}

/// One rank's words, and where this process finds them.
struct Site<'a> {
    window: &'a Window,
    rank: usize,
    words: *mut u64,
    displacement: usize,
}

impl Site<'_> {
    /// Runs `kind` on `len` words that are `step` apart: the buffer's from `near` on, and the target's
    /// from `far` on.
    fn check(
        &self,
        kind: Kind,
        (near, far): (usize, usize),
        (len, step): (usize, usize),
    ) -> Result<()> {
        let (window, before) = (self.window, |index: usize| (index * index + 1) as u64);
        // SAFETY: no operation is under way, and the site has these words.
        (0..ALL).for_each(|index| unsafe { self.words.add(index).write(before(index)) });
        window.sync()?;
        let layout = Layout::strided(len, 1, 8 * step as isize, &Layout::bytes(8)?)?;
        let shape = Shape::repeat(&layout, 1)?;
        let buffer = Buffer::new(self.words.wrapping_add(near).cast(), shape);
        let target = Target { rank: self.rank, displacement: self.displacement + 8 * far, shape };
        let ones = vec![1_u64; len];
        let batch = || {
            let from = |first| Vec::from_iter((0..len).map(|nth| first + 8 * step * nth));
            window.prepare(
                self.rank,
                &from(0),
                &from(target.displacement),
                &vec![8; len],
                1,
                8 * ALL,
            )
        };
        let fetch = |origin| Call::get_accumulate(origin, buffer, target, Element::U64, Op::Sum);
        // SAFETY: the buffers outlive the flush.
        unsafe {
            match kind {
                Kind::Put => window.issue(Call::put(buffer, target))?,
                Kind::Get => window.issue(Call::get(buffer, target))?,
                Kind::Accumulate => {
                    window.issue(Call::accumulate(buffer, target, Element::U64, Op::Sum))?
                }
                Kind::FetchInPlace => window.issue(fetch(buffer))?,
                Kind::FetchOverTarget => {
                    window.issue(fetch(Buffer::bytes(ones.as_ptr().cast(), 8 * len)))?
                }
                Kind::PutBatch => drop(window.issue_batch(Action::Put, &batch()?, buffer.base)?),
                Kind::GetBatch => drop(window.issue_batch(Action::Get, &batch()?, buffer.base)?),
            }
        }
        window.flush(self.rank)?;

        let mut expected = Vec::from_iter((0..ALL).map(before));
        let pairs = || (0..len).map(|nth| (near + nth * step, far + nth * step));
        for (near, far) in pairs() {
            match kind {
                Kind::Put | Kind::PutBatch => expected[far] = before(near),
                Kind::Accumulate | Kind::FetchInPlace => expected[far] += before(near),
                Kind::FetchOverTarget => expected[far] += 1,
                Kind::Get | Kind::GetBatch => {}
            }
        }
        if !matches!(kind, Kind::Put | Kind::PutBatch | Kind::Accumulate) {
            pairs().for_each(|(near, far)| expected[near] = before(far));
        }
        eprintln!("{kind:?} of {len} by {step}, at {near} and {far} of rank {}", self.rank);
        // SAFETY: the operation is complete.
        assert_all(unsafe { std::slice::from_raw_parts(self.words, ALL) }, |index| expected[index]);
        Ok(())
    }

    fn check_all(&self) -> Result<()> {
        use Kind::*;
        self.window.lock_all(Assert::empty())?;
        for (size, places) in
            [((LEN, 1), (0, 3)), ((9, 1), (1, 2)), ((LEN / 8, 2), (0, 2)), ((LEN, 1), (1, 0))]
        {
            for kind in [Put, Get, Accumulate, FetchOverTarget, PutBatch, GetBatch] {
                self.check(kind, places, size)?;
            }
            self.check(FetchInPlace, (0, LEN), size)?;
        }
        self.window.unlock_all()
    }
}

#[test]
fn operations_on_memory_that_the_caller_reaches_act_as_memmove() {
    harness::job(2).run(|| {
        let world = World::init(&Config::new())?;
        let mut heap = vec![0_u64; ALL];
        let (base, len) = (heap.as_mut_ptr().cast(), 8 * ALL);
        let shared = is_mapped().then_some(Backing::Shared(len));
        let backings = [Backing::Allocate(len), Backing::Borrowed { base, len }, Backing::Dynamic];
        for backing in backings.into_iter().chain(shared) {
            let (is_dynamic, is_shared) =
                (matches!(backing, Backing::Dynamic), matches!(backing, Backing::Shared(_)));
            let rank = usize::from(is_shared);
            // SAFETY: the heap outlives the window, which this thread alone uses.
            unsafe {
                let window = &Window::create(&world, backing, Options::default())?;
                if is_dynamic {
                    window.attach(base, len)?;
                }
                let words = if is_dynamic { Some(base) } else { window.segment_of(rank)? };
                let displacement = if is_dynamic { base.addr() } else { 0 };
                if world.rank() == 0 {
                    Site { window, rank, words: words.unwrap().cast(), displacement }
                        .check_all()?;
                }
                window.free()?;
            }
        }
        world.finalize()
    });
}
