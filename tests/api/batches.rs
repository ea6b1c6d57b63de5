//! Batches: many pieces, checked once.

use harness::{Setup, job};
use onesided::{ErrorKind, Layout, Lock, Op};

use crate::support::{Access, Kind, assert_all, on, on_windows, refused, right, within};

#[test]
fn a_prepared_batch_is_issued_again_and_again() {
    const ENTRIES: usize = 600;
    /// Each entry has a slot of this many elements on both sides, and fills part of it.
    const SLOT: usize = 40;
    const LEN: usize = ENTRIES * SLOT;
    on_windows::<u32>(2, LEN, |world, window, site| {
        let peer = right(world);
        let length = |entry: usize| entry % (SLOT + 1);
        let lengths = Vec::from_iter((0..ENTRIES).map(length));
        let local = Vec::from_iter((0..ENTRIES).map(|entry| entry * SLOT));
        let remote = Vec::from_iter(local.iter().rev().map(|&at| site.at(peer, at)));
        let batch = window.prepare(peer, &local, &remote, &lengths, LEN)?;
        let data = Vec::from_iter(1..=LEN as u32);
        let moved =
            |index: usize| if index % SLOT < length(index / SLOT) { data[index] } else { 0 };
        let mirror = |index: usize| (ENTRIES - 1 - index / SLOT) * SLOT + index % SLOT;

        for (access, post_size) in Access::EVERY.into_iter().zip([1, 7, 64, ENTRIES, usize::MAX]) {
            let batch = batch.clone().with_post_size(post_size);
            let mut back = vec![0; LEN];
            access.run(world, window, peer, |epoch| epoch.put_batch(&batch, &data))?;
            access
                .run(world, window, peer, |epoch| epoch.accumulate_batch(&batch, &data, Op::Sum))?;
            access.run(world, window, peer, |epoch| epoch.get_batch(&batch, &mut back))?;
            assert_all(&back, |index| 2 * moved(index));
            assert_all(&site.settled(world, window)?, |index| 2 * moved(mirror(index)));
        }
        window.lock_all(|epoch| {
            let data = epoch.rput_batch(&batch, data.clone())?.wait()?;
            epoch.flush(peer)?;
            epoch.raccumulate_batch(&batch, data, Op::Product)?.wait()?;
            epoch.flush(peer)?;
            assert_all(&epoch.rget_batch(&batch, vec![0; LEN])?.wait()?, |i| moved(i).pow(2));
            Ok(())
        })
    });
}

#[test]
fn long_and_short_entries_mix() {
    const LONG: usize = 100_000;
    on_windows::<u64>(2, 2 * LONG + 3, |world, window, site| {
        let peer = right(world);
        let remote = [2 * LONG + 2, 0, LONG, LONG + 1].map(|index| site.at(peer, index));
        let (local, lengths) = ([0, 1, 0, 1], [1, LONG, 1, LONG]);
        let batch = window.prepare(peer, &local, &remote, &lengths, LONG + 1)?;
        let data = Vec::from_iter(1..=LONG as u64 + 1);
        window.fence(|epoch| epoch.put_batch(&batch, &data))?;
        window.fence(|epoch| epoch.accumulate_batch(&batch, &data, Op::Sum))?;
        let expected = [&data[1..], &data[..], &[0, 1]].concat();
        assert_all(&site.local(window).to_vec(), |index| 2 * expected[index]);
        Ok(())
    });
}

#[test]
fn overlapping_writes_apply_in_entry_order() {
    on_windows::<u32>(2, 3, |world, window, site| {
        let peer = right(world);
        let remote = [0, 1, 1].map(|index| site.at(peer, index));
        let batch = window.prepare(peer, &[0, 2, 4], &remote, &[2, 2, 1], 5)?;
        let data = [1, 2, 3, 4, 5];
        window.fence(|epoch| epoch.accumulate_batch(&batch, &data, Op::Sum))?;
        assert_eq!(site.local(window).to_vec(), [1, 10, 4]);
        window.fence(|epoch| epoch.accumulate_batch(&batch, &data, Op::Replace))?;
        assert_eq!(site.local(window).to_vec(), [1, 5, 4]);

        window.fence(|epoch| epoch.put_batch(&batch, &[6, 7, 8, 9, 10]))?;
        let last: &[u32] = if harness::setup().route() == "rdma" { &[7, 8, 10] } else { &[10] };
        let found = site.local(window).to_vec();
        assert!(matches!(found[..], [6, middle, 9] if last.contains(&middle)), "{found:?}");
        Ok(())
    });
}

#[test]
fn neighbouring_entries_merge() {
    const LEN: usize = 100_000;
    within(job(2).only(&[Setup::AUTO_TCP]), |world| {
        let window = world.allocate::<u8>(LEN)?;
        if world.rank() == 0 {
            let offsets = Vec::from_iter(0..LEN);
            let batch = window.prepare(1, &offsets, &offsets, &[1; LEN], LEN)?.with_post_size(1);
            let before = world.stats().messages;
            window.lock_all(|epoch| epoch.put_batch(&batch, &[1; LEN]))?;
            let messages = world.stats().messages - before;
            assert!(messages < 5, "{messages} messages");
        }
        world.barrier()?;
        assert_all(&window.local().to_vec(), |_| world.rank() as u8);
        window.free()
    });
}

#[test]
fn one_bad_entry_refuses_the_whole_batch() {
    on(2, |world| {
        let (peer, huge) = (right(world), usize::MAX);
        let (window, site) = Kind::Allocated.open::<u32>(world, 8)?;
        let prepare = |local: &[usize], remote: &[usize], lengths: &[usize]| {
            window.prepare(peer, local, remote, lengths, 4)
        };
        refused(prepare(&[0, 1], &[0], &[1, 1]), ErrorKind::Argument, &["2", "1"]);
        refused(prepare(&[0], &[0], &[]), ErrorKind::Argument, &["1", "0"]);
        for (local, remote, length) in
            [(0, 8, 1), (4, 0, 1), (huge, 0, 1), (0, huge, 1), (1, 1, huge)]
        {
            let batch = prepare(&[0, 1, local, 3], &[0, 1, remote, 3], &[1, 1, length, 1]);
            refused(batch, ErrorKind::Range, &["entry 2"]);
        }
        refused(window.prepare(2, &[], &[], &[], 0), ErrorKind::Rank, &["rank 2"]);

        let (batch, empty) = (prepare(&[3], &[7], &[1])?, prepare(&[], &[], &[])?);
        let other = world.allocate::<u32>(1)?;
        let foreign = other.lock_all(|epoch| epoch.put_batch(&batch, &[1; 4]));
        refused(foreign, ErrorKind::Range, &[]);
        let elsewhere = window.lock(Lock::Shared, world.rank(), |e| e.put_batch(&batch, &[1; 4]));
        refused(elsewhere, ErrorKind::Epoch, &[]);
        let spaced = Layout::strided(4, 1, 2)?;
        window.lock_all(|epoch| {
            refused(epoch.put_batch(&batch, &[1; 3]), ErrorKind::Range, &["4 elements", "has 3"]);
            refused(epoch.put_batch(&batch, spaced.at(0).of(&[1; 8])), ErrorKind::Layout, &[]);
            refused(epoch.accumulate_batch(&batch, &[1; 4], Op::MaxLoc), ErrorKind::Op, &[]);
            epoch.rget_batch(&empty, Vec::new())?.wait()?;
            epoch.accumulate_batch(&batch, &[1, 2, 3, 4], Op::Sum)
        })?;
        assert_eq!(site.settled(world, &window)?, [0, 0, 0, 0, 0, 0, 0, 4]);
        other.free().and(site.close(window))
    });
}
