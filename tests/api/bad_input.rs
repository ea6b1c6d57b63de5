//! A bad call names its cause, sends nothing, and leaves the window usable.

use harness::{Setup, job};
use onesided::raw::Targets;
use onesided::{Complex, ErrorKind, Layout, Op, Result, raw};

use crate::support::{Kind, on, refused, right, within};

#[test]
fn bad_operations_are_refused_at_the_origin() {
    on(2, |world| {
        for kind in Kind::available()
            .into_iter()
            .filter(|kind| !matches!(kind, Kind::Dynamic | Kind::DynamicMemory))
        {
            let (window, site) = kind.open::<u32>(world, 10)?;
            let peer = right(world);
            let spread = Layout::strided(2, 1, 10)?;
            window.lock_all(|epoch| {
                let places = [
                    (2, 0, ErrorKind::Rank, "rank 2"),
                    (usize::MAX, 0, ErrorKind::Rank, "rank"),
                    (peer, 10, ErrorKind::Range, "40"),
                    (peer, usize::MAX, ErrorKind::Range, ""),
                    // In bytes, this offset wraps around to 0.
                    (peer, 1 << 62, ErrorKind::Range, ""),
                ];
                for (rank, at, kind, word) in places {
                    let outcomes = [
                        epoch.put(&[1], rank, at),
                        epoch.put_notify(&[1], rank, at, 0),
                        epoch.accumulate(&[1], rank, at, Op::Sum),
                        epoch.scope(|epoch| epoch.get(epoch.local(), rank, at)),
                        epoch.rput(vec![1], rank, at).map(drop),
                        epoch.rget(vec![1], rank, at).map(drop),
                        epoch.raccumulate(vec![1], rank, at, Op::Sum).map(drop),
                        epoch.rget_accumulate(vec![1], vec![1], rank, at, Op::Sum).map(drop),
                        epoch.fetch_add(1, rank, at).map(drop),
                        epoch.compare_and_swap(0, 1, rank, at).map(drop),
                    ];
                    outcomes.into_iter().for_each(|outcome| refused(outcome, kind, &[word]));
                }
                refused(epoch.put(&[1, 1], peer, 9), ErrorKind::Range, &[&format!("rank {peer}")]);
                refused(epoch.put(&[1, 1], peer, spread.at(0)), ErrorKind::Range, &[]);
                refused(epoch.flush(2), ErrorKind::Rank, &["rank 2"]);
                refused(epoch.accumulate(&[1], peer, 0, Op::MinLoc), ErrorKind::Op, &["MinLoc"]);
                let uneven = epoch.rget_accumulate(vec![1], vec![0; 2], peer, 0, Op::Sum);
                refused(uneven, ErrorKind::Layout, &["4", "8"]);
                epoch.put(&[], peer, 10)?;
                epoch.put(&[7], peer, 9)
            })?;
            assert_eq!(site.settled(world, &window)?, [0, 0, 0, 0, 0, 0, 0, 0, 0, 7]);
            assert_eq!(window.notifications(0)?, 0);
            site.close(window)?;
        }
        Ok(())
    });
}

#[test]
fn a_refused_operation_sends_nothing() {
    within(job(2).only(&[Setup::AUTO_TCP]), |world| {
        let window = world.allocate::<u8>(8)?;
        let frames = world.stats().frames;
        window.lock_all(|epoch| {
            refused(epoch.put(&[1], right(world), 8), ErrorKind::Range, &["8"]);
            epoch.flush_all()
        })?;
        assert_eq!(world.stats().frames, frames);
        window.free()
    });
}

#[test]
fn reductions_that_a_type_lacks_are_refused() {
    on(2, |world| {
        let window = world.allocate::<Complex<f64>>(1)?;
        window.lock_all(|epoch| {
            for op in [Op::Min, Op::BitOr, Op::LogicalAnd, Op::MaxLoc] {
                let outcome = epoch.fetch_and_op(Complex::new(1.0, 1.0), right(world), 0, op);
                refused(outcome, ErrorKind::Op, &[&format!("{op:?}"), "Complex"]);
            }
            Ok(())
        })?;
        window.free()
    });
}

#[test]
fn local_accesses_are_checked() {
    within(job(1).only(&[Setup::AUTO]), |world| {
        let window = world.allocate::<u64>(4)?;
        let local = window.local();
        refused(local.load(4), ErrorKind::Range, &["offset 4", "of 4"]);
        refused(local.store(usize::MAX, 1), ErrorKind::Range, &[]);
        refused(local.write(3, &[1, 1]), ErrorKind::Range, &["2 elements"]);
        refused(local.read(5, &mut []), ErrorKind::Range, &[]);
        refused(window.len_of(1), ErrorKind::Rank, &["rank 1"]);
        refused(window.notifications(16), ErrorKind::Argument, &["16"]);
        assert_eq!(local.to_vec(), [0; 4]);
        window.free()
    });
}

/// The typed API cannot express these, but C and MPI callers can.
#[test]
fn calls_outside_an_epoch_are_refused() {
    job(2).run(|| {
        let world = raw::World::init(&onesided::Config::new())?;
        let (backing, none) = (raw::Backing::Allocate(8), raw::Assert::empty());
        // SAFETY: the runtime owns the memory.
        let window = unsafe { raw::Window::create(&world, backing, raw::Options::default()) }?;
        let peer = 1 - world.rank();
        let put = || {
            let target = raw::Target { rank: peer, displacement: 0, shape: raw::Shape::bytes(1) };
            // SAFETY: the buffer is static.
            unsafe { window.issue(raw::Call::put(raw::Buffer::bytes(&7, 1), target)) }
        };
        // SAFETY: this thread alone uses the window.
        let free = || unsafe { window.free() };
        let misuse = |outcomes: &[Result<()>]| {
            outcomes.iter().for_each(|outcome| refused(outcome.clone(), ErrorKind::Epoch, &[]));
        };
        let all_refused = || {
            misuse(&[put(), window.unlock(peer), window.unlock_all(), window.flush(peer)]);
            misuse(&[window.complete(), window.wait(), window.test().map(drop)]);
        };

        all_refused();
        window.lock(raw::Lock::Shared, peer, none)?;
        misuse(&[window.fence(none), free(), window.unlock_all()]);
        put().and(window.unlock(peer))?;
        all_refused();
        window.fence(none).and(put())?;
        misuse(&[window.lock_all(none), free()]);
        window.fence(raw::Assert::NO_SUCCEED)?;
        all_refused();

        // SAFETY: the window has 8 bytes, and no epoch is open.
        assert_eq!(unsafe { window.base().read() }, 7);
        free().and(world.finalize())
    });
}
