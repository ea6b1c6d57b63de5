//! Real arenas and doorbells, in one process.

use std::os::fd::AsFd;

use proptest::prelude::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::*;

pub(super) fn committed(arena: &Arena) -> usize {
    rustix::fs::fstat(arena.file()).unwrap().st_blocks as usize * 512
}

pub(super) fn fill(base: *mut u8, len: usize, byte: u8) {
    // SAFETY: every caller names a live block or a view of one, which nothing else is using.
    unsafe { base.write_bytes(byte, len) }
}

pub(super) fn holds(base: *mut u8, len: usize, byte: u8) -> bool {
    // SAFETY: every caller names a live block or a view of one, which nothing is writing to.
    unsafe { std::slice::from_raw_parts(base, len) == vec![byte; len] }
}

/// A doorbell, and its owner as another process sees it.
fn neighbours() -> (Doorbell, Neighbour) {
    let [owner, other] = [(); 2].map(|()| Doorbell::new(Arena::new().unwrap()).unwrap());
    let neighbour = owner.answer_during(|_| other.reach(&owner.identity()));
    (owner, neighbour.unwrap().unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(20))]

    /// Sizes come in runs, so that more blocks are freed than the arena keeps as spares.
    #[test]
    fn blocks_start_as_zeros_and_never_overlap(
        runs in prop::collection::vec((1..=20u32, any::<usize>(), 1..80usize, any::<bool>()), 1..12),
    ) {
        let (owner, neighbour) = neighbours();
        let mut live: Vec<(Allocation, usize, u8)> = Vec::new();
        for (bits, seed, count, thin_out) in runs {
            let len = seed % (1 << bits);
            for mark in 1..=count.min((2 << 20) >> bits) as u8 {
                let block = owner.arena().allocate(len).unwrap();
                prop_assert!(block.base().addr() % LINE == 0 && holds(block.base(), len, 0));
                let view = neighbour.map(block.range()).unwrap();
                fill(view.base(), len, mark);
                live.push((block, len, mark));
            }
            live.retain(|(_, _, mark)| !thin_out || mark % 8 == 0);
            prop_assert!(live.iter().all(|(block, len, mark)| holds(block.base(), *len, *mark)));
        }
    }
}

#[test]
fn pages_exist_from_their_first_touch_until_they_are_freed() {
    for len in [64, 1000, 100_000, 1 << 20] {
        let (arena, count) = (Arena::new().unwrap(), (4 << 20) / len);
        let blocks: Vec<_> = (0..count).map(|_| arena.allocate(len).unwrap()).collect();
        assert_eq!(committed(&arena), 0);
        blocks.iter().for_each(|block| fill(block.base(), len, 1));
        assert!(committed(&arena) >= count * len);
        drop(blocks);
        assert!(committed(&arena) <= 256 << 10, "{} after blocks of {len}", committed(&arena));
    }
}

#[test]
fn an_absurd_size_is_refused_and_harms_nothing() {
    let arena = Arena::new().unwrap();
    for len in [usize::MAX, 1 << 62, 1 << 45] {
        assert!(arena.allocate(len).is_err());
    }
    assert!(arena.allocate(1 << 20).is_ok());
}

#[test]
fn only_ranges_inside_a_published_block_have_a_place() {
    let arena = Arena::new().unwrap();
    let block = arena.allocate(1000).unwrap();
    let inner = block.base().wrapping_add(8);
    assert!(arena.range_of(inner, 8).is_none());
    block.publish();
    assert_eq!(arena.range_of(inner, 992).unwrap().offset, block.range().offset + 8);
    assert!(arena.range_of(inner, 993).is_none());
    drop(block);
    assert!(arena.range_of(inner, 8).is_none());
}

#[test]
fn only_the_secret_opens_an_arena() {
    let (owner, _) = neighbours();
    let mut guess = owner.identity();
    guess.secret[15] ^= 1;
    assert!(owner.answer_during(|_| owner.reach(&guess)).is_err());
}

#[test]
fn a_neighbour_lives_until_its_doorbell_closes() {
    let (owner, neighbour) = neighbours();
    assert!(neighbour.is_alive());
    drop(owner);
    // Another test's child may hold the socket until it has started.
    let start = std::time::Instant::now();
    while neighbour.is_alive() {
        assert!(start.elapsed().as_secs() < 30);
    }
}

#[test]
fn a_sleeper_is_woken_however_many_rings_others_leave_unread() {
    let ringer = Doorbell::new(Arena::new().unwrap()).unwrap();
    let owners: Vec<_> = (0..60).map(|_| neighbours().0).collect();
    for owner in &owners {
        let neighbour = owner.answer_during(|_| ringer.reach(&owner.identity())).unwrap().unwrap();
        for _ in 0..10 {
            neighbour.set_asleep(true);
            neighbour.wake();
        }
        let watched = &mut [PollFd::from_borrowed_fd(owner.as_fd(), PollFlags::IN)];
        assert_eq!(poll(watched, Some(&Timespec::default())), Ok(1));
    }
}

#[test]
fn a_header_takes_any_number_of_rings_in_turns() {
    let (owner, neighbour) = neighbours();
    let (header, place) = (neighbour.header(), owner.arena().allocate(64).unwrap().range());
    let mut writers = Vec::new();
    for writer in 0..1000 {
        while !header.announce_ring(writer, place) {
            writers.extend(header.collect_rings().map(|(writer, _)| writer));
        }
    }
    writers.extend(header.collect_rings().map(|(writer, _)| writer));
    assert!(writers.into_iter().eq(0..1000));
}
