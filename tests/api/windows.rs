//! Making and freeing windows of each kind.

use std::ptr;
use std::time::Duration;

use harness::{Setup, job, process};
use onesided::{Config, ErrorKind, Hints, Lock, Op, Result, Route, World};

use crate::support::{Kind, is_mapped, left, on, refused, right, within};

#[test]
fn each_kind_takes_its_route() {
    on(2, |world| {
        let (peer, allocated) = (right(world), harness::setup().route());
        assert_eq!(world.route_to(peer)?.0.to_string(), allocated);
        for kind in Kind::available() {
            let (window, site) = kind.open::<u8>(world, 100)?;
            let expected = match kind {
                Kind::Dynamic | Kind::DynamicMemory
                    if world.settings().route != Some(Route::Rdma) =>
                {
                    "framed"
                }
                Kind::Heap if is_mapped() => "framed",
                _ => allocated,
            };
            assert_eq!(window.route_to(peer)?.to_string(), expected, "{kind:?}");
            site.close(window)?;
        }
        Ok(())
    });
}

#[test]
fn odd_sizes_are_zeroed_and_aligned() {
    on(4, |world| {
        for base in [0, 1, 4093, 1 << 20] {
            let len_of = |rank: usize| base + 7 * rank;
            let mut window = world.allocate::<u8>(len_of(world.rank()))?;
            assert_eq!(window.local().len(), len_of(world.rank()));
            assert!(window.local().is_empty() || window.local().as_ptr().addr() % 64 == 0);
            assert_eq!(window.len_of(right(world))?, len_of(right(world)));
            window.with_local(|bytes| {
                assert!(bytes.iter().all(|&byte| byte == 0));
                // Dirtied, for the next window to find zeroed again.
                bytes.fill(0xff);
            })?;
            window.free()?;
        }
        Ok(())
    });
}

#[test]
fn ranks_without_memory_draw_distinct_tickets() {
    on(4, |world| {
        let mut counter = [0_u64];
        let nothing = ptr::slice_from_raw_parts_mut(ptr::null_mut(), 0);
        let memory = if world.rank() == 0 { &raw mut counter[..] } else { nothing };
        // SAFETY: `counter` is left alone until the window is freed, or the test has failed.
        let mut window = unsafe { world.expose_borrowed(memory) }?;
        let ticket = window.lock_all(|epoch| epoch.fetch_add(1, 0, 0))?;
        let mut tickets = world.allgather(ticket)?;
        tickets.sort_unstable();
        assert_eq!(tickets, [0, 1, 2, 3]);
        assert_eq!(window.with_local(|mine| mine.len())?, memory.len());
        window.free()
    });
}

#[test]
fn exposed_buffers_come_back() {
    on(3, |world| {
        let mut heap = world.expose(vec![7; 1 + world.rank()])?;
        let mut memory = world.expose(world.memory::<usize>(3)?)?;
        let mine = [world.rank()];
        heap.fence(|epoch| epoch.put(&mine, right(world), right(world)))?;
        memory.fence(|epoch| epoch.put(&mine, right(world), 2))?;
        assert_eq!(heap.free()?.last(), Some(&left(world)));
        assert_eq!(*memory.free()?, [0, 0, left(world)]);
        Ok(())
    });
}

#[test]
fn an_impossible_size_fails_on_every_rank() {
    on(3, |world| {
        for len in [usize::MAX, 1 << 57] {
            let window = world.allocate::<u64>(if world.rank() == 1 { len } else { 8 });
            refused(window, ErrorKind::Resource, &[]);
        }
        refused(world.memory::<u64>(1 << 57), ErrorKind::Resource, &[]);
        let window = world.allocate::<u64>(8)?;
        window.lock_all(|epoch| epoch.fetch_add(1, right(world), 7))?;
        window.free()
    });
}

#[test]
fn shared_segments_adjoin_and_are_reached_directly() {
    on(3, |world| {
        for hints in [Hints::empty(), Hints::PADDED_SEGMENTS] {
            let mut window = world.with_hints(hints).allocate_shared::<u16>(3 + world.rank())?;
            window.fence(|epoch| {
                let [first, second] = [epoch.segment(0)?.as_ptr(), epoch.segment(1)?.as_ptr()];
                assert_eq!((first.len(), second.len()), (3, 4));
                if hints.is_empty() {
                    assert_eq!(second.addr(), first.addr() + 6);
                } else {
                    assert_eq!(second.addr() % 64, 0);
                }
                epoch.put(&[9], right(world), 0)?;
                epoch.segment(right(world))?.store(2, world.rank() as u16)
            })?;
            assert_eq!(window.local().to_vec()[..3], [9, 0, left(world) as u16]);

            let elsewhere = |epoch: &onesided::Epoch<_>| epoch.segment(1).map(drop);
            refused(window.lock(Lock::Shared, 0, elsewhere), ErrorKind::Epoch, &["rank 1"]);
            refused(window.start(&[], elsewhere), ErrorKind::Epoch, &["rank 1"]);
            window.free()?;
        }
        Ok(())
    });
}

#[test]
fn direct_access_needs_a_shared_window_of_one_element_size() {
    within(job(2).only(&[Setup::AUTO]), |world| {
        let mixed = match world.rank() {
            0 => world.allocate_shared::<u8>(1).map(drop),
            _ => world.allocate_shared::<u64>(1).map(drop),
        };
        refused(mixed, ErrorKind::Type, &["elements"]);
        let private = world.allocate::<u8>(1)?;
        let direct = private.lock_all(|epoch| epoch.segment(0).map(drop));
        refused(direct, ErrorKind::WindowKind, &["shared"]);
        private.free()
    });
}

#[test]
fn a_window_may_be_freed_right_after_an_unlock() {
    on(3, |world| {
        for _ in 0..100 {
            let window = world.expose(vec![0_u64; 64])?;
            window.lock(Lock::Shared, 0, |epoch| epoch.accumulate(&[1; 64], 0, 0, Op::Sum))?;
            assert_eq!(window.free()?, [if world.rank() == 0 { 3 } else { 0 }; 64]);
        }
        Ok(())
    });
}

/// Jobs whose ranks keep waiting for each other take far longer side by side than in turn.
static LOCKSTEP: std::sync::Mutex<()> = std::sync::Mutex::new(());

#[test]
fn ten_thousand_windows_live_at_once() {
    let _turn = LOCKSTEP.lock();
    on(2, |world| {
        let descriptors = process::open_descriptors();
        let windows = (0..10_000).map(|_| world.allocate(4)).collect::<Result<Vec<_>>>()?;
        assert!(process::open_descriptors() < descriptors + 32);
        let used = || windows.iter().enumerate().step_by(7);
        for (index, window) in used() {
            let mark = [index];
            window.lock(Lock::Shared, right(world), |epoch| epoch.put(&mark, right(world), 3))?;
        }
        world.barrier()?;
        assert!(used().all(|(index, window)| window.local().to_vec() == [0, 0, 0, index]));
        windows.into_iter().try_for_each(|window| window.free())
    });
}

#[test]
fn nothing_grows_as_windows_come_and_go() {
    let _turn = LOCKSTEP.lock();
    // Each cycle waits for the other rank three times, which is slow on a busy machine.
    within(job(2).limit(Duration::from_secs(600)), |world| {
        let churn = |cycles: usize| {
            for cycle in 0..cycles {
                let window = world.allocate::<u64>(1 + cycle % 500)?;
                if cycle % 10 == 0 {
                    window.lock_all(|epoch| epoch.fetch_add(1, right(world), 0))?;
                }
                window.free()?;
            }
            Result::<_>::Ok((process::resident_bytes(), process::open_descriptors()))
        };
        // A ring, also that of a rank to itself, becomes resident as messages first pass through.
        let heap = world.expose(vec![0_u8; 256])?;
        heap.lock_all(|epoch| (0..16_384).try_for_each(|turn| epoch.put(&[1; 256], turn % 2, 0)))?;
        heap.free()?;
        let (memory, descriptors) = churn(1000)?;
        // Off one host each cycle takes several messages, so fewer fit in the time.
        let cycles = if is_mapped() { 100_000 } else { 4000 };
        let after = churn(cycles)?;
        assert!(after.0 < memory + (256 << 10), "{memory} bytes grew to {}", after.0);
        assert_eq!(after.1, descriptors);
        Ok(())
    });
}

#[test]
fn what_outlives_the_job_stays_valid() {
    job(2).run(|| {
        let world = World::init(&Config::new())?;
        let (window, mut memory) = (world.allocate::<u64>(1)?, world.memory::<u64>(1)?);
        let group = world.subgroup(&[0, 1], 5)?;
        window.local().store(0, 7)?;
        world.finalize()?;

        memory[0] = window.local().load(0)?;
        assert_eq!(*memory, [7]);
        assert!(window.lock_all(|epoch| epoch.fetch_add(1, 1 - group.rank(), 0)).is_err());
        assert!(group.barrier().is_err());
        assert!(window.free().is_err());
        Result::<()>::Ok(())
    });
}
