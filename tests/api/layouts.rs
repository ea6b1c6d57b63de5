//! Layouts at the origin, the target and the result.

use harness::{Setup, job};
use onesided::{ErrorKind, Layout, Op, Result};

use crate::support::{assert_all, on, on_windows, refused, right, within};

/// Layouts of 12 elements, each with the offsets that it stands for.
fn samples() -> Result<Vec<(Layout<usize>, Vec<isize>)>> {
    let pair = Layout::strided(2, 1, 5)?;
    let inner = pair.repeat(3, 1)?;
    Ok(vec![
        (Layout::contiguous(12)?, Vec::from_iter(0..12)),
        (Layout::strided(4, 3, 5)?, vec![0, 1, 2, 5, 6, 7, 10, 11, 12, 15, 16, 17]),
        (Layout::strided(12, 1, -1)?, Vec::from_iter((-11..=0).rev())),
        (
            Layout::subarray(&[3, 3, 4], &[2, 2, 3], &[1, 0, 1])?,
            vec![13, 14, 15, 17, 18, 19, 25, 26, 27, 29, 30, 31],
        ),
        (
            Layout::indexed([(20, 4), (-9, 7), (3, 0), (2, 1)])?,
            vec![20, 21, 22, 23, -9, -8, -7, -6, -5, -4, -3, 2],
        ),
        (
            Layout::composite([(10, &inner), (-12, &inner)])?,
            vec![10, 15, 11, 16, 12, 17, -12, -7, -11, -6, -10, -5],
        ),
    ])
}

#[test]
fn every_layout_pairs_with_every_other() {
    const LEN: usize = 50;
    const ORIGIN: usize = 12;
    on_windows::<usize>(2, LEN, |world, window, site| {
        let (peer, samples) = (right(world), samples()?);
        let numbered = Vec::from_iter(1..=LEN);
        // What a zeroed array holds after `numbered` goes through `from` into `to`.
        let moved = |from: &[isize], to: &[isize], times: usize| {
            let mut array = vec![0; LEN];
            let index = |offset| ORIGIN.checked_add_signed(offset).unwrap();
            from.iter().zip(to).for_each(|(&f, &t)| array[index(t)] = times * numbered[index(f)]);
            array
        };
        window.lock_all(|epoch| {
            for ((near, from), (far, to)) in
                samples.iter().flat_map(|a| samples.iter().map(move |b| (a, b)))
            {
                let (near, far) = (near.at(ORIGIN), far.at(site.at(peer, ORIGIN)));
                let whole = site.at(peer, 0);
                epoch.put(&[0; LEN], peer, whole).and(epoch.flush(peer))?;
                epoch.put(near.of(&numbered), peer, far).and(epoch.flush(peer))?;
                epoch.accumulate(near.of(&numbered), peer, far, Op::Sum)?;
                let (data, result) = (near.of(numbered.clone()), near.of(vec![0; LEN]));
                let (_, old) = epoch.rget_accumulate(data, result, peer, far, Op::Sum)?.wait()?;
                assert_eq!(old, moved(from, from, 2));
                epoch.flush(peer)?;
                assert_eq!(epoch.rget(vec![0; LEN], peer, whole)?.wait()?, moved(from, to, 3));
                let back = epoch.rget(near.of(vec![0; LEN]), peer, far)?.wait()?;
                assert_eq!(back, moved(from, from, 3));
            }
            Ok(())
        })
    });
}

#[test]
fn a_strided_result_keeps_its_gaps() {
    on_windows::<u32>(2, 4, |world, window, site| {
        site.local(window).write(0, &[1, 2, 3, 4])?;
        let (peer, every_second) = (right(world), Layout::strided(4, 1, 2)?);
        let mut result = [9; 8];
        let slots = every_second.at(0).of(&mut result);
        window.fence(|epoch| {
            epoch.get_accumulate(&[10; 4], slots, peer, site.at(peer, 0), Op::Sum)
        })?;
        assert_eq!(result, [1, 9, 2, 9, 3, 9, 4, 9]);
        assert_eq!(site.local(window).to_vec(), [11, 12, 13, 14]);
        Ok(())
    });
}

#[test]
fn a_hundred_thousand_scattered_blocks_all_apply() {
    const BLOCKS: usize = 100_000;
    on(2, |world| {
        let slot = |block: usize| 2 * (block * 7919 % BLOCKS);
        let scattered = Layout::indexed((0..BLOCKS).map(|block| (slot(block) as isize, 1)))?;
        let data = Vec::from_iter((0..BLOCKS).map(|block| slot(block) + 1));
        let window = world.expose(vec![1; 2 * BLOCKS])?;
        if world.rank() == 0 {
            window.lock_all(|epoch| epoch.accumulate(&data, 1, scattered.at(0), Op::Sum))?;
        }
        let added = |index| if index % 2 == 0 { (index + 1) * world.rank() } else { 0 };
        assert_all(&window.free()?, |index| 1 + added(index));
        Ok(())
    });
}

#[test]
fn a_regular_layout_takes_no_message_per_piece() {
    const PIECES: usize = 10_000;
    within(job(2).only(&[Setup::AUTO_TCP, Setup::FRAMED_SHM, Setup::RDMA_TCP]), |world| {
        let window = world.allocate::<u8>(3 * PIECES)?;
        if world.rank() == 0 {
            let (thirds, before) = (Layout::strided(PIECES, 1, 3)?, world.stats().messages);
            window.lock_all(|epoch| epoch.put(&[1; PIECES], 1, thirds.at(0)))?;
            let messages = world.stats().messages - before;
            assert!((1..10).contains(&messages), "{messages} messages");
        }
        world.barrier()?;
        assert_all(&window.local().to_vec(), |index| u8::from(index % 3 == 0 && world.rank() == 1));
        window.free()
    });
}

#[test]
fn a_negative_offset_is_checked_against_the_start() {
    on(2, |world| {
        let window = world.expose(vec![1_u8, 2, 3, 4, 5, 6, 7, 8])?;
        let (peer, behind) = (right(world), Layout::indexed([(-4, 4)])?);
        window.lock_all(|epoch| {
            assert_eq!(epoch.rget(vec![0; 4], peer, behind.at(4))?.wait()?, [1, 2, 3, 4]);
            assert_eq!(epoch.rget(vec![0; 4], peer, behind.at(8))?.wait()?, [5, 6, 7, 8]);
            for outside in [0, 3, 9] {
                refused(epoch.rget(vec![0; 4], peer, behind.at(outside)), ErrorKind::Range, &[]);
            }
            Ok(())
        })?;
        window.free().map(drop)
    });
}

#[test]
fn layouts_that_do_not_fit_are_refused() {
    on_windows::<u32>(2, 8, |world, window, site| {
        let (peer, at) = (right(world), site.at(right(world), 0));
        let (three, behind) = (Layout::strided(3, 1, 2)?, Layout::indexed([(-1, 1)])?);
        window.lock_all(|epoch| {
            refused(epoch.put(&[1; 2], peer, three.at(at)), ErrorKind::Layout, &["8", "12"]);
            refused(epoch.put(&[1; 4], peer, three.at(at)), ErrorKind::Layout, &["16", "12"]);
            for outside in [three.at(1), behind.at(0), three.at(usize::MAX)] {
                refused(
                    epoch.put(outside.of(&[1; 5]), peer, at),
                    ErrorKind::Range,
                    &["buffer of 5"],
                );
            }
            let twice = behind.at(1).of(three.at(0).of(&[1; 5]));
            refused(epoch.put(twice, peer, at), ErrorKind::Layout, &["view"]);
            epoch.put(three.at(0).of(&[1, 0, 2, 0, 3]), peer, at)
        })?;
        assert_eq!(site.settled(world, window)?, [1, 2, 3, 0, 0, 0, 0, 0]);
        Ok(())
    });
}

#[test]
fn layouts_that_overflow_or_nest_too_deeply_are_refused() -> Result<()> {
    type Words = Layout<u64>;
    let overflowing = [
        Words::contiguous(usize::MAX),
        Words::strided(2, 1, isize::MAX),
        Words::strided(1 << 40, 1, 1 << 40),
        Words::indexed([(isize::MIN, 1)]),
        Words::subarray(&[1 << 40, 1 << 40], &[1, 1], &[0, 0]),
        Words::contiguous(1 << 40)?.repeat(1 << 40, 0),
    ];
    overflowing.into_iter().for_each(|layout| refused(layout, ErrorKind::Layout, &["overflow"]));
    refused(Words::subarray(&[4], &[3], &[2]), ErrorKind::Layout, &["dimension 0"]);

    let one = Words::contiguous(1)?;
    let deepen = |inner: Words, level: isize| Words::composite([(0, &inner), (level.pow(2), &one)]);
    assert_eq!((1..64).try_fold(one.clone(), deepen)?.len(), 64);
    refused((1..1000).try_fold(one.clone(), deepen), ErrorKind::Layout, &["nest", "64"]);

    // A regular layout is never expanded, so its length costs nothing.
    assert_eq!(Words::strided(1 << 40, 1, 2)?.len(), 1 << 40);
    Ok(())
}

#[test]
fn thousands_of_short_irregular_blocks_move_in_order() {
    let (mut random, mut end) = (fastrand::Rng::with_seed(1), 0);
    let blocks = Vec::from_iter((0..1500).map(|_| {
        let (start, len) = (end + random.isize(1..5), random.usize(1..20));
        end = start + len as isize;
        (start, len)
    }));
    let places =
        Vec::from_iter(blocks.iter().flat_map(|&(at, len)| at as usize..at as usize + len));
    on_windows::<u32>(2, end as usize, |world, window, site| {
        let (peer, layout) = (right(world), Layout::indexed(blocks.iter().copied())?);
        let (numbered, there) =
            (Vec::from_iter(1..=places.len() as u32), layout.at(site.at(peer, 0)));
        let mut expected = vec![0; end as usize];
        places.iter().zip(&numbered).for_each(|(&place, number)| expected[place] = 2 * number);
        window.lock_all(|epoch| {
            epoch.put(&numbered, peer, there).and(epoch.flush(peer))?;
            epoch.accumulate(&numbered, peer, there, Op::Sum).and(epoch.flush(peer))?;
            let spread = epoch.rget(layout.at(0).of(vec![0; end as usize]), peer, there)?.wait()?;
            assert_all(&spread, |index| expected[index]);
            Ok(())
        })?;
        assert_all(&site.settled(world, window)?, |index| expected[index]);
        Ok(())
    });
}
