//! Dynamic windows.

use std::ptr;
use std::time::Duration;

use harness::Setup;
use onesided::{ErrorKind, Layout, Lock, Op, Region, Request, Result, Wait, Window, World};

use crate::support::{
    OVER_TCP, Stopped, assert_all, left, on, refused, right, sleep_until, within,
};

/// Memory that lasts as long as the process.
fn leaked(len: usize) -> *mut u64 {
    vec![0; len].leak().as_mut_ptr()
}

/// Attaches `len` elements at `base`, which the test leaves to the window.
fn attach(window: &Window<u64>, base: *mut u64, len: usize) -> Result<Region<u64>> {
    // SAFETY: every caller's memory outlasts the attachment, and has no reference to it.
    unsafe { window.attach_borrowed(ptr::slice_from_raw_parts_mut(base, len)) }
}

fn detach(window: &Window<u64>, region: Region<u64>) -> Result<()> {
    // SAFETY: every caller has completed the operations on the region.
    unsafe { window.detach_borrowed(region) }
}

/// The next rank's counterpart of `mine`.
fn theirs(world: &World, mine: Region<u64>) -> Result<Region<u64>> {
    Ok(world.allgather(mine)?[right(world)])
}

#[test]
fn regions_round_trip_and_other_addresses_fail() {
    on(2, |world| {
        let window = world.dynamic::<u64>()?;
        let peer = right(world);
        let small = theirs(world, window.attach(vec![0; 4])?)?;
        let large = theirs(world, window.attach(vec![0; 100_000])?)?;
        let round_trip = |region: Region<u64>, len: u64| {
            window.lock_all(|epoch| {
                let sent = epoch.rput(Vec::from_iter(1..=len), peer, region.at(0))?.wait()?;
                epoch.flush(peer)?;
                assert!(epoch.rget(vec![0; sent.len()], peer, region.at(0))?.wait()? == sent);
                Ok(())
            })
        };
        round_trip(small, 4).and(round_trip(large, 100_000))?;

        // Never attached, and partly attached.
        for (at, len) in [(4096, 1), (small.at(3), 2), (large.at(1), 100_000)] {
            let bad = |outcome: Result<()>| refused(outcome, ErrorKind::Range, &["attached"]);
            let ones = vec![1; len];
            bad(window.lock_all(|epoch| epoch.rget(ones.clone(), peer, at)?.wait().map(drop)));
            bad(window.lock_all(|epoch| epoch.put(&ones, peer, at)));
            bad(window
                .lock(Lock::Exclusive, peer, |epoch| epoch.accumulate(&ones, peer, at, Op::Sum)));
            window.lock_all(|epoch| {
                bad(epoch.put(&ones, peer, at).and_then(|()| epoch.flush(peer)));
                bad(epoch.fetch_add(1, peer, 4096).map(drop));
                epoch.flush(peer)
            })?;
        }
        round_trip(small, 4)?;
        window.free()
    });
}

#[test]
fn a_failed_request_stays_failed_and_fails_no_other() {
    on(2, |world| {
        let window = world.dynamic::<u64>()?;
        let (peer, region) = (right(world), theirs(world, window.attach(vec![7])?)?);
        window.lock_all(|epoch| {
            let get = |at| epoch.rget(vec![0], peer, at);
            let (before, mut failing, after) = (get(region.at(0))?, [get(64)?], get(region.at(0))?);
            assert_eq!(Request::wait_any(&mut failing, Wait::new())?, Some(0));
            refused(failing[0].test(), ErrorKind::Range, &[]);
            refused(Request::wait_all(failing), ErrorKind::Range, &[]);
            assert_eq!(Request::wait_all([after, before])?, [[7], [7]]);
            Ok(())
        })?;
        window.free()
    });
}

#[test]
fn a_refusal_hides_no_timeout() {
    within(harness::job(3).only(OVER_TCP), |world| {
        let window = world.dynamic::<u64>()?;
        let regions = world.allgather(window.attach(vec![7])?)?;
        if let Some(stopped) = Stopped::by_rank_0(world, &[2])? {
            let mut late = [0];
            let closed = window.lock_all(|epoch| {
                epoch.put(&[1], 1, 64)?;
                epoch.get(&mut late, 2, regions[2].at(0))?;
                let brief = Wait::new().timeout(Duration::from_millis(100));
                refused(epoch.flush_with(None, brief), ErrorKind::Timeout, &[]);
                drop(stopped);
                Ok(())
            });
            refused(closed, ErrorKind::Range, &["rank 1"]);
            assert_eq!(late, [7]);
        }
        window.free()
    });
}

#[test]
fn active_epochs_stay_in_step_after_a_bad_address() {
    on(3, |world| {
        let mut window = world.dynamic::<u64>()?;
        let mine = window.attach(vec![0])?;
        let (peer, region) = (right(world), theirs(world, mine)?);
        let body = |epoch: &onesided::Epoch<u64>| {
            epoch.accumulate(&[1], peer, region.at(0), Op::Sum)?;
            if world.rank() == 0 { epoch.put(&[1], peer, 64) } else { Ok(()) }
        };
        for _ in 0..3 {
            let fenced = window.fence(body);
            let posted = window.post(&[left(world)], |_| window.start(&[peer], body));
            let expected = (world.rank() == 0).then_some(ErrorKind::Range);
            assert_eq!([fenced, posted].map(|end| end.err().map(|e| e.kind())), [expected; 2]);
        }
        assert_eq!(window.detach(mine)?, [6]);
        window.free()
    });
}

#[test]
fn four_ranks_add_to_attached_doubles() {
    on(4, |world| {
        let mut window = world.dynamic::<f64>()?;
        let mine = window.attach(vec![0.0; 1000])?;
        let at = world.allgather(mine)?[0].at(0);
        window.lock_all(|epoch| {
            (0..100).try_for_each(|_| epoch.accumulate(&[1.0; 1000], 0, at, Op::Sum))
        })?;
        world.barrier()?;
        assert_all(&window.detach(mine)?, |_| if world.rank() == 0 { 400.0 } else { 0.0 });
        window.free()
    });
}

#[test]
fn new_memory_at_an_old_address_gets_the_put() {
    let map = |at: *mut u64, fixed| {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | fixed);
        // SAFETY: it maps a fresh page, over nothing or over the test's own.
        unsafe { libc::mmap(at.cast(), 4096, access, flags | libc::MAP_ANONYMOUS, -1, 0) }.cast()
    };
    on(2, |world| {
        let window = world.dynamic::<u64>()?;
        let (peer, page) = (right(world), map(ptr::null_mut(), 0));
        for round in 1..5 {
            assert_eq!(map(page, libc::MAP_FIXED), page);
            let mine = attach(&window, page, 512)?;
            let (at, data) = (theirs(world, mine)?.at(9), [round]);
            window.lock_all(|epoch| epoch.put(&data, peer, at))?;
            world.barrier()?;
            detach(&window, mine)?;
            world.barrier()?;
            refused(window.lock_all(|epoch| epoch.put(&[99], peer, at)), ErrorKind::Range, &[]);
            world.barrier()?;
            // SAFETY: the page is mapped, and no longer attached.
            assert_eq!(unsafe { page.add(9).read() }, round);
        }
        window.free()
    });
}

#[test]
fn one_operation_spans_adjacent_regions() {
    on(2, |world| {
        let window = world.dynamic::<u64>()?;
        let (peer, base) = (right(world), leaked(40_000));
        for (start, len) in [(10, 20), (30, 29_970), (30_001, 9_999)] {
            attach(&window, base.wrapping_add(start), len)?;
        }
        let region = theirs(world, attach(&window, base, 10)?)?;
        let around_the_gap = Layout::strided(2, 2, 3)?;
        window.lock_all(|epoch| {
            let data = epoch.rput(Vec::from_iter(0..30_000), peer, region.at(0))?.wait()?;
            epoch.flush(peer)?;
            epoch.raccumulate(data, peer, region.at(0), Op::Sum)?.wait()?;
            epoch.flush(peer)?;
            let back = epoch.rget(vec![0; 29_995], peer, region.at(5))?.wait()?;
            assert_all(&back, |index| 2 * (index as u64 + 5));

            let edges = epoch.rget(vec![1; 4], peer, around_the_gap.at(region.at(29_998)))?;
            assert_eq!(edges.wait()?, [59_996, 59_998, 0, 0]);
            let across = epoch.rget(vec![0; 3], peer, region.at(29_999));
            refused(across.and_then(Request::wait), ErrorKind::Range, &[]);
            Ok(())
        })?;
        window.free()
    });
}

#[test]
fn bad_attachments_are_refused() {
    on(2, |world| {
        let mut window = world.dynamic::<u64>()?;
        let base = leaked(30);
        let middle = attach(&window, base.wrapping_add(10), 10)?;
        for (start, len) in [(10, 10), (5, 6), (19, 5), (12, 2), (0, 30)] {
            refused(
                attach(&window, base.wrapping_add(start), len),
                ErrorKind::Attach,
                &["overlap"],
            );
        }
        refused(window.attach(Vec::new()), ErrorKind::Attach, &["empty"]);

        let owned = window.attach(vec![1])?;
        refused(detach(&window, owned), ErrorKind::Attach, &["`detach`"]);
        refused(window.detach(middle), ErrorKind::Attach, &[]);
        assert_eq!(window.detach(owned)?, [1]);
        refused(window.detach(owned), ErrorKind::Attach, &[]);
        refused(detach(&window, owned), ErrorKind::Attach, &["attached"]);
        refused(detach(&window, bytemuck::cast(middle.at(1))), ErrorKind::Attach, &["attached"]);

        let fixed = world.allocate::<u64>(1)?;
        refused(fixed.attach(vec![1]), ErrorKind::WindowKind, &["dynamic"]);

        let at = theirs(world, middle)?.at(9);
        let add = |epoch: &onesided::Epoch<u64>| epoch.fetch_add(5, right(world), at);
        assert_eq!([window.lock_all(add)?, window.lock_all(add)?], [0, 5]);
        fixed.free().and(window.free())
    });
}

#[test]
fn ten_thousand_regions_are_attached_at_once() {
    const REGIONS: usize = 10_000;
    on(2, |world| {
        let mut window = world.dynamic::<usize>()?;
        let attached = (0..REGIONS * world.rank()).map(|index| window.attach(vec![index; 2]));
        let mine = attached.collect::<Result<Vec<_>>>()?;
        let mut regions = mine.clone();
        regions.resize(REGIONS, bytemuck::Zeroable::zeroed());
        world.broadcast(&mut regions, 1)?;
        window.lock_all(|epoch| {
            let mut targets = regions.iter().step_by(3).filter(|_| world.rank() == 0);
            targets.try_for_each(|region| epoch.accumulate(&[1], 1, region.at(1), Op::Sum))
        })?;
        world.barrier()?;
        for (index, &region) in mine.iter().enumerate() {
            let expected = [index, index + usize::from(index % 3 == 0)];
            assert_eq!(window.region(region)?.to_vec(), expected);
            if index % 50 == 0 {
                assert_eq!(window.detach(region)?, expected);
            }
        }
        window.free()
    });
}

#[test]
fn regions_come_and_go_while_another_is_in_use() {
    on(2, |world| {
        let window = world.dynamic::<u64>()?;
        let steady = theirs(world, window.attach(vec![0])?)?;
        let spare = leaked(8);
        window.lock_all(|epoch| {
            (0..300).try_for_each(|round| {
                let passing = attach(&window, spare, 8)?;
                assert_eq!(epoch.fetch_add(1, right(world), steady.at(0))?, round);
                detach(&window, passing)
            })
        })?;
        window.free()
    });
}

/// Attaches all of `memory`, and returns the next rank's counterpart too.
fn share(world: &World, window: &Window<u64>, memory: &mut [u64]) -> Result<[Region<u64>; 2]> {
    let mine = attach(window, memory.as_mut_ptr(), memory.len())?;
    Ok([mine, theirs(world, mine)?])
}

#[test]
fn mappable_memory_needs_no_help_from_its_owner() {
    within(harness::job(2).only(&[Setup::AUTO]), |world| {
        // Each half is so large that a burst in it takes a lane.
        let (mut memory, window) = (world.memory::<u64>(2 << 20)?, world.dynamic::<u64>()?);
        let [mine, region] = share(world, &window, &mut memory[..1 << 20])?;
        let [_, other] = share(world, &window, &mut memory[1 << 20..])?;
        window.lock_all(|epoch| {
            // The lock travels in a frame, which needs the owner once.
            epoch.fetch_add(0, right(world), region.at(0))?;
            if let Some(_stopped) = Stopped::by_rank_0(world, &[1])? {
                epoch.rput(vec![1; 5000], 1, region.at(0))?.wait()?;
                (0..5000).try_for_each(|at| epoch.accumulate(&[2], 1, region.at(at), Op::Sum))?;
                assert_eq!(epoch.fetch_add(1, 1, region.at(4999))?, 3);
                let mut in_turn = [region.at(5000), other.at(0)].into_iter().cycle().take(200);
                in_turn.try_for_each(|at| epoch.accumulate(&[1], 1, at, Op::Sum))?;
                assert_eq!(epoch.fetch_add(0, 1, other.at(0))?, 100);
                let found = epoch.rget(vec![0; 5000], 1, region.at(0))?.wait()?;
                assert_all(&found, |at| 3 + u64::from(at == 4999));
                epoch.flush(1)?;
            }
            world.barrier()
        })?;
        detach(&window, mine).and(window.free())
    });
}

#[test]
fn mapped_and_framed_accesses_stay_in_order_and_in_bounds() {
    on(2, |world| {
        let (mut memory, window) = (world.memory::<u64>(3000)?, world.dynamic::<u64>()?);
        let (peer, private) = (right(world), theirs(world, window.attach(vec![0])?)?);
        // Two adjoin, and the rest of the block is not attached.
        let [_, first] = share(world, &window, &mut memory[..1000])?;
        share(world, &window, &mut memory[1000..2000])?;
        let places = [first.at(0), first.at(999), first.at(1000), private.at(0)];
        window.lock_all(|epoch| {
            for round in 1..=60 {
                // A burst in one attachment, in two, or with memory that only frames reach.
                for at in places[..2 + round % 3].iter().cycle().take(120) {
                    epoch.accumulate(&[1], peer, *at, Op::Sum)?;
                }
                let added = (120 / (2 + round % 3)) as u64;
                assert_eq!(epoch.fetch_and_op(0, peer, first.at(0), Op::Replace)?, added);
                epoch.accumulate(&[7, 7], peer, first.at(999), Op::Replace)?;
                assert_eq!(epoch.fetch_and_op(0, peer, first.at(999), Op::Replace)?, 7);
            }
            Ok(())
        })?;
        for (at, count) in [(first.at(1999), 1), (first.at(2000), 1), (first.at(2000), 100)] {
            let outcome = window.lock_all(|epoch| {
                epoch.fetch_add(0, peer, first.at(0))?;
                (1..count)
                    .try_for_each(|_| epoch.accumulate(&[0, 0], peer, first.at(0), Op::Sum))?;
                epoch.accumulate(&[1, 1], peer, at, Op::Sum)
            });
            refused(outcome, ErrorKind::Range, &["attached"]);
        }
        window.free()?;
        assert_all(&memory[1999..], |_| 0);
        Ok(())
    });
}

#[test]
fn nothing_touches_mapped_memory_after_its_detachment() {
    within(harness::job(2).only(&[Setup::AUTO]), |world| {
        let mut memory = world.memory::<u64>(1 << 20)?;
        for (len, pause) in [1, 1 << 17].into_iter().cycle().zip(0..10) {
            let (window, ones) = (world.dynamic::<u64>()?, vec![1; len]);
            let [mine, region] = share(world, &window, &mut memory)?;
            if world.rank() == 0 {
                let outcome: Result<()> = window.lock_all(|epoch| {
                    loop {
                        let count = if len == 1 { 100 } else { 1 };
                        (0..count)
                            .try_for_each(|_| epoch.accumulate(&ones, 1, region.at(0), Op::Sum))?;
                        epoch.flush(1)?;
                    }
                });
                refused(outcome, ErrorKind::Range, &["attached"]);
            } else {
                // SAFETY: the element is in the memory, and is only read.
                sleep_until(|| Ok(unsafe { memory.as_ptr().read_volatile() } > 100 + pause))?;
                // MPI calls this an error of the program's, but the memory must come to no harm.
                detach(&window, mine)?;
                memory[..len].iter_mut().rev().for_each(|element| *element = 0);
            }
            window.free()?;
            assert_all(&memory[..len], |_| 0);
        }
        Ok(())
    });
}

#[test]
fn mappable_regions_come_and_go_in_any_number() {
    on(2, |world| {
        let (mut memory, window) = (world.memory::<u64>(3000)?, world.dynamic::<u64>()?);
        let (peer, base) = (right(world), memory.as_mut_ptr());
        for (round, step) in [(1, 2), (2, 3)] {
            let mine = (0..3000).step_by(step).map(|at| attach(&window, base.wrapping_add(at), 1));
            let mine = mine.collect::<Result<Vec<_>>>()?;
            let first = theirs(world, mine[0])?;
            window.lock_all(|epoch| {
                let mut places = (0..3000).step_by(step).map(|at| first.at(at));
                places.try_for_each(|at| epoch.fetch_add(round, peer, at).map(drop))
            })?;
            world.barrier()?;
            mine.into_iter().try_for_each(|region| detach(&window, region))?;
        }
        window.free()?;
        assert_all(&memory, |at| u64::from(at % 2 == 0) + 2 * u64::from(at % 3 == 0));
        Ok(())
    });
}
