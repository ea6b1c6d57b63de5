//! Start-up, collectives and subgroups.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use harness::{Launcher, Setup, job};
use onesided::{Config, ErrorKind, Op, Result, World};

use crate::support::{each_window, on, refused, sleep_until, within};

/// Every rank adds its number, plus one, to every rank.
fn exchange(world: &World) -> Result<()> {
    let mut window = world.allocate::<usize>(1)?;
    let mine = [world.rank() + 1];
    window.fence(|epoch| {
        (0..world.size()).try_for_each(|rank| epoch.accumulate(&mine, rank, 0, Op::Sum))
    })?;
    assert_eq!(window.local().load(0)?, (1..=world.size()).sum::<usize>());
    window.free()
}

#[test]
fn each_launcher_starts_a_job() {
    let launchers = [
        (Launcher::OpenMpi, 3, "pmix"),
        (Launcher::Mpich, 3, "pmi1"),
        (Launcher::None, 1, "single"),
    ];
    for (launcher, ranks, name) in launchers {
        within(job(ranks).launcher(launcher), |world| {
            assert_eq!((world.size(), world.info().launcher), (ranks, name));
            exchange(world)
        });
    }
}

#[test]
fn a_job_starts_from_the_callers_allgather() {
    within(job(2), |outer| {
        let path = harness::scratch().join("socket");
        let mut socket = if outer.rank() == 0 {
            UnixListener::bind(&path).unwrap().accept().unwrap().0
        } else {
            let mut socket = None;
            sleep_until(|| Ok(UnixStream::connect(&path).map(|s| socket = Some(s)).is_ok()))?;
            socket.unwrap()
        };
        // Numbered backwards, so that nothing can have come from the launcher.
        let rank = 1 - outer.rank();
        let world = World::init_with(&Config::new(), rank, 2, |mine, all| {
            socket.write_all(mine)?;
            all[rank * mine.len()..][..mine.len()].copy_from_slice(mine);
            Ok(socket.read_exact(&mut all[(1 - rank) * mine.len()..][..mine.len()])?)
        })?;
        assert_eq!(world.allgather(outer.rank())?, [1, 0]);
        exchange(&world)?;
        world.finalize()
    });
}

#[test]
fn ranks_part_cleanly_without_a_launchers_barrier() {
    let outputs = job(3).only(&[Setup::AUTO_TCP]).run(|| {
        onesided::run(|outer| {
            (0..100).try_for_each(|_| {
                let world = World::init_with(&Config::new(), outer.rank(), 3, |mine, all| {
                    for (rank, part) in all.chunks_mut(mine.len()).enumerate() {
                        part.copy_from_slice(mine);
                        outer.broadcast(part, rank)?;
                    }
                    Ok(())
                })?;
                world.finalize()
            })
        })
    });
    // UCX reports a connection that is cut under it.
    for output in outputs {
        assert!(!output.stdout.contains("UCX") && !output.stderr.contains("UCX"), "{output}");
    }
}

#[test]
fn a_failing_allgather_is_reported() {
    let failure = World::init_with(&Config::new(), 0, 2, |_, _| Err("the cable is out".into()));
    refused(failure, ErrorKind::Bootstrap, &["the cable is out"]);
}

#[test]
fn collectives_work_at_an_odd_size() {
    on(5, |world| {
        for (root, len) in [(0, 0), (1, 1), (4, 1000), (2, 200_000)] {
            let expected: Vec<_> = (0..len).map(|index| index ^ root).collect();
            let mut data = if world.rank() == root { expected.clone() } else { vec![0; len] };
            world.broadcast(&mut data, root)?;
            assert!(data == expected);
            assert_eq!(world.allgather([root, world.rank()])?[3], [root, 3]);
        }
        refused(world.broadcast(&mut [0_u8], 5), ErrorKind::Rank, &["5"]);
        Ok(())
    });
}

#[test]
fn a_barrier_waits_for_every_rank() {
    on(5, |world| {
        for round in 0..20 {
            let mark = |rank| harness::scratch().join(format!("{round}.{rank}"));
            std::fs::write(mark(world.rank()), "").unwrap();
            world.barrier()?;
            assert!((0..world.size()).all(|rank| mark(rank).exists()));
        }
        Ok(())
    });
}

#[test]
fn windows_live_on_subgroups_in_any_order() {
    on(4, |world| {
        for members in [&[3, 0, 2][..], &[1], &[2, 1], &[3, 2, 1, 0]] {
            if !members.contains(&world.rank()) {
                continue;
            }
            let group = world.subgroup(members, 0)?;
            assert_eq!(group.allgather(world.rank())?, members);
            each_window::<usize>(&group, 1, |window, site| {
                let next = (group.rank() + 1) % group.size();
                let meant_for = [members[next]];
                window.fence(|epoch| epoch.put(&meant_for, next, site.at(next, 0)))?;
                assert_eq!(site.local(window).load(0)?, world.rank());
                Ok(())
            })?;
            let reversed: Vec<_> = (0..group.size()).rev().collect();
            let nested = group.subgroup(&reversed, 1)?;
            assert_eq!(nested.allgather(world.rank())?.last(), members.first());
            exchange(&nested)?;
        }
        Ok(())
    });
}

#[test]
fn bad_subgroups_are_refused() {
    within(job(2).only(&[Setup::AUTO]), |world| {
        let me = world.rank();
        refused(world.subgroup(&[me, 7], 0), ErrorKind::Rank, &["7"]);
        refused(world.subgroup(&[me, me], 0), ErrorKind::Rank, &["twice"]);
        refused(world.subgroup(&[1 - me], 0), ErrorKind::Rank, &[]);
        refused(world.subgroup(&[me], 0)?.finalize(), ErrorKind::Argument, &["init"]);
        exchange(world)
    });
}

#[test]
fn ranks_that_gather_different_types_are_told() {
    within(job(2).only(&[Setup::AUTO]), |world| {
        let gathered = match world.rank() {
            0 => world.allgather(0_u32).map(drop),
            _ => world.allgather(0_u64).map(drop),
        };
        refused(gathered, ErrorKind::Type, &["4", "8"]);
        Ok(())
    });
}

#[test]
fn a_bad_setting_or_a_missing_ucx_is_named() {
    let alone = || job(1).launcher(Launcher::None).only(&[Setup::AUTO]);
    let start = || World::init(&Config::new());
    alone().env("ONESIDED_WAIT", "nap").run(|| {
        refused(start(), ErrorKind::Setting, &["ONESIDED_WAIT", "nap", "adaptive"]);
    });
    alone().env("UCX_DIR", "/nonexistent").run(|| {
        refused(start(), ErrorKind::Transport, &["UCX", "/nonexistent"]);
    });
}

#[test]
fn stats_are_printed_at_the_end() {
    let outputs = job(2).env("ONESIDED_STATS", "on").run(|| {
        onesided::run(|world| {
            exchange(world)?;
            let stats = world.stats();
            assert_eq!((stats.puts, stats.gets, stats.accumulates, stats.bytes), (0, 0, 2, 16));

            // All but the first operation of an epoch take the fast paths.
            let (window, other) = (world.allocate::<u64>(3)?, 1 - world.rank());
            window.lock_all(|epoch| {
                (0..10).try_for_each(|_| {
                    epoch.put(&[1], other, 0)?;
                    epoch.accumulate(&[1], other, 1, onesided::Op::Sum)?;
                    epoch.rget(vec![0], other, 2)?.wait().map(drop)
                })
            })?;
            let stats = world.stats();
            assert_eq!((stats.puts, stats.gets, stats.accumulates, stats.bytes), (10, 10, 12, 256));
            window.free()
        })
    });
    for output in outputs {
        let names_route = |line: &str| line.contains(output.setup.route());
        let mut lines = output.stderr.lines().filter(|line| line.starts_with("onesided:"));
        assert!(lines.any(names_route), "{output}");
    }
}

#[test]
fn a_panic_inside_an_epoch_ends_the_job() {
    let outputs = job(3).keep_alive().launcher(Launcher::Mpich).try_run(|| {
        onesided::run(|world| {
            let mut window = world.allocate::<u64>(1)?;
            window.fence(|epoch| {
                epoch.put(&[1], 0, 0)?;
                assert_ne!(world.rank(), 1, "this rank gives up");
                world.barrier()
            })?;
            window.free()
        })
    });
    for output in outputs {
        assert!(!output.status.success(), "{output}");
        assert!(output.stderr.contains("rank 1: panicked"), "{output}");
    }
}
