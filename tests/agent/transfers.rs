//! Metadata, lists of blocks, and transfers that span regions.

use std::time::Duration;

use harness::process::{resume, stop};
use onesided::{Access, Agent, BlockRun, Blocks, ErrorKind, Exposed, Peer, Result, Transfer, Wait};

use crate::support::{
    Child, WORDS, Way, assert_fails, counting, eventually, on_every_way, patience,
};

pub const NOW: Wait = Wait::new();
pub const BRIEFLY: Wait = Wait::new().timeout(Duration::from_millis(30));

/// Regions that are filled with their own numbers from `first` on, and all their blocks of `words`.
fn layers(
    agent: &Agent,
    first: u64,
    (regions, blocks, words): (u64, usize, usize),
) -> Result<(Vec<Exposed<u64>>, Vec<BlockRun>)> {
    let layer = |index: u64| {
        let region = agent.allocate(blocks * words, Access::ReadWrite)?;
        let value = |word: usize| first + index * blocks as u64 + (word / words) as u64;
        region.local().write(0, &Vec::from_iter((0..blocks * words).map(value)))?;
        Ok(region)
    };
    let regions = (0..regions).map(layer).collect::<Result<Vec<_>>>()?;
    let runs = regions.iter().map(|it| BlockRun::dense(it.address(), 8 * words, blocks)).collect();
    Ok((regions, runs))
}

/// The one value that fills each block.
fn values(regions: &[Exposed<u64>], words: usize) -> Vec<u64> {
    let all = Vec::from_iter(regions.iter().flat_map(|region| region.local().to_vec()));
    let value = |block: &[u64]| {
        assert!(block.iter().all(|&word| word == block[0]), "a block is mixed");
        block[0]
    };
    all.chunks(words).map(value).collect()
}

/// A child's one region, and as much of this process's, each as one block.
pub struct Whole {
    pub agent: Agent,
    pub room: Exposed<u64>,
    pub peer: Peer,
    lists: (Blocks, Blocks),
}

impl Whole {
    pub fn new(way: Way, metadata: &[u8]) -> Result<Self> {
        let agent = way.agent();
        let (room, peer) =
            (agent.allocate(WORDS, Access::ReadWrite)?, agent.connect(metadata, NOW)?);
        let run = |address| [BlockRun::dense(address, 8 * WORDS, 1)];
        let lists =
            (agent.blocks(run(room.address()))?, peer.blocks(run(peer.regions()[0].start))?);
        Ok(Self { agent, room, peer, lists })
    }

    pub fn read(&self) -> Result<Transfer> {
        Transfer::read(&self.lists.0, &[0], &self.lists.1, &[0])
    }

    pub fn write(&self) -> Result<Transfer> {
        Transfer::write(&self.lists.0, &[0], &self.lists.1, &[0])
    }
}

#[test]
fn one_transfer_spans_many_regions_on_both_sides() {
    on_every_way(|way| {
        // The longest is copied in the background.
        for words in [1, 512, 12 << 10] {
            let (owner, origin) = (way.agent(), way.agent());
            let (theirs, their_runs) = layers(&owner, 100, (6, 8, words))?;
            let (ours, our_runs) = layers(&origin, 500, (4, 6, words))?;
            let peer = origin.connect(&owner.metadata()?, NOW)?;
            let (local, remote) = (origin.blocks(our_runs)?, peer.blocks(their_runs)?);
            assert_eq!((local.len(), remote.len()), (24, 48));

            let rows = Vec::from_iter((0..24).rev());
            let picks = Vec::from_iter((0..24).map(|row| row * 7 % 48));
            let read = Transfer::read(&local, &rows, &remote, &picks)?;
            for _ in 0..2 {
                ours[0].local().write(0, &[9])?;
                read.post()?;
                read.wait(NOW)?;
                let expected = picks.iter().rev().map(|&pick| 100 + pick as u64);
                assert_eq!(values(&ours, words), Vec::from_iter(expected));
            }
            let stats = read.stats()?;
            assert_eq!((stats.bytes, stats.pieces), (24 * 8 * words, 24));
            assert!(stats.finish_time >= Some(stats.post_time) && !stats.post_time.is_zero());

            // The origin makes no call until the owner has been told.
            let (mut expected, places) = (values(&theirs, words), Vec::from_iter(9..33));
            expected[9..33].copy_from_slice(&values(&ours, words));
            let write = Transfer::write(&local, &Vec::from_iter(0..24), &remote, &places)?;
            write.post_and_notify(b"written")?;
            assert_eq!(owner.wait_notifications(NOW)?[0].payload, b"written");
            assert_eq!(values(&theirs, words), expected);
            eventually("it has a time", || write.stats().unwrap().finish_time.is_some());
            assert!(write.test()? && write.cancel(NOW)? && write.stats()?.pieces < 24);
        }
        Ok(())
    });
}

#[test]
fn metadata_names_all_regions_or_some_and_is_updated() {
    on_every_way(|way| {
        let (owner, origin) = (Agent::start(&way.config().name("prefill"))?, way.agent());
        let peer = origin.connect(&owner.metadata()?, NOW)?;
        assert_eq!((peer.name(), peer.regions()), ("prefill", vec![]));
        let (mut first, second) =
            (counting(&owner, 1, Access::Read)?, counting(&owner, 2, Access::Read)?);
        let lens = |peer: &Peer| {
            let mut lens = Vec::from_iter(peer.regions().iter().map(|region| region.len()));
            lens.sort_unstable();
            lens
        };
        peer.update(&owner.metadata_of(&[&second])?, NOW)?;
        assert_eq!(lens(&peer), [16]);
        assert_fails(
            peer.blocks([BlockRun::dense(first.address(), 8, 1)]),
            ErrorKind::Range,
            "prefill",
        );
        let both = owner.metadata()?;
        peer.update(&both, NOW)?;
        assert_eq!(lens(&peer), [8, 16]);

        first.revoke(NOW)?;
        eventually("it hears of the revocation", || lens(&peer) == [16]);
        assert_eq!(lens(&origin.connect(&both, NOW)?), [16]);
        assert_fails(owner.metadata_of(&[&first]), ErrorKind::Revoked, "revoked");
        assert_fails(origin.metadata_of(&[&second]), ErrorKind::Argument, "another agent's");
        assert_fails(peer.update(&origin.metadata()?, NOW), ErrorKind::Handle, "another agent's");
        owner.close(NOW)?;
        eventually("it hears of the end", || !peer.is_connected());
        assert_fails(peer.notify(b"", NOW), ErrorKind::PeerFailed, "has ended");
        Ok(())
    });
}

#[test]
fn what_lies_outside_the_regions_or_does_not_match_is_refused() -> Result<()> {
    let (owner, origin) = (Way::Mapped.agent(), Way::Mapped.agent());
    let (theirs, ours) =
        (counting(&owner, 4, Access::Read)?, counting(&origin, 4, Access::ReadWrite)?);
    let (constant, peer) =
        (counting(&origin, 1, Access::Read)?, origin.connect(&owner.metadata()?, NOW)?);
    for (offset, len, stride, count) in [
        (-1, 8, 8, 1),
        (0, 33, 0, 1),
        (0, 8, 8, 5),
        (8, 8, 24, 2),
        (8, usize::MAX, 1, 1),
        (0, 8, usize::MAX, 2),
    ] {
        let run = |start: usize| {
            [BlockRun { address: start.wrapping_add_signed(offset), len, stride, count }]
        };
        assert_fails(origin.blocks(run(ours.address())), ErrorKind::Range, "no known region");
        assert_fails(peer.blocks(run(theirs.address())), ErrorKind::Range, "no known region");
    }
    let runs = [(ours.address(), 8, 2), (ours.address(), 4, 1), (constant.address(), 8, 1)];
    let local =
        origin.blocks(runs.map(|(address, len, count)| BlockRun::dense(address, len, count)))?;
    let remote =
        peer.blocks([BlockRun { address: theirs.address() + 8, len: 8, stride: 16, count: 2 }])?;
    let read = |ours: &[usize], theirs: &[usize]| Transfer::read(&local, ours, &remote, theirs);
    assert_fails(read(&[0, 1], &[0]), ErrorKind::Argument, "2 local blocks, and 1 remote");
    assert_fails(read(&[0, 4], &[0, 0]), ErrorKind::Range, "pair 1 picks local block 4");
    assert_fails(read(&[0], &[2]), ErrorKind::Range, "remote block 2");
    assert_fails(read(&[2], &[0]), ErrorKind::Layout, "4 bytes here, and 8 there");
    assert_fails(read(&[3], &[0]), ErrorKind::Access, "local region");
    assert_fails(Transfer::write(&local, &[0], &remote, &[0]), ErrorKind::Access, "only be read");
    assert_fails(Transfer::read(&remote, &[0], &local, &[0]), ErrorKind::Argument, "first list");

    let good = read(&[0, 1], &[1, 0])?;
    assert_fails(good.test(), ErrorKind::Epoch, "not been posted");
    good.post()?;
    good.wait(NOW)?;
    assert_eq!(ours.local().to_vec(), [3, 1, 2, 3]);
    ours.free()?;
    assert_fails(good.post(), ErrorKind::Revoked, "local region");
    Ok(())
}

#[test]
fn a_read_from_a_stopped_peer_is_cancelled_or_revoked_at_once() -> Result<()> {
    for way in [Way::Rings, Way::Tcp] {
        let (child, metadata) = Child::peer(way);
        let (mut revoked, whole) = (Whole::new(way, &metadata)?, Whole::new(way, &metadata)?);
        let (lost, read) = (revoked.read()?, whole.read()?);
        stop(child.id());
        lost.post()?;
        read.post_and_notify(b"never")?;
        assert_fails(read.post(), ErrorKind::Epoch, "under way");
        assert_fails(read.wait(BRIEFLY), ErrorKind::Timeout, "nothing was cancelled");
        assert!(!read.cancel(NOW)? && !read.cancel(NOW)?);
        assert_fails(read.wait(NOW), ErrorKind::Cancelled, "cancelled");
        revoked.room.revoke(NOW)?;
        assert_fails(lost.test(), ErrorKind::Revoked, "local region");
        resume(child.id());

        // The answers to what had been asked for come before those to this.
        let other = counting(&whole.agent, WORDS, Access::ReadWrite)?;
        let local = whole.agent.blocks([BlockRun::dense(other.address(), 8, 1)])?;
        let remote =
            whole.peer.blocks([BlockRun::dense(whole.peer.regions()[0].start + 56, 8, 1)])?;
        let later = Transfer::read(&local, &[0], &remote, &[0])?;
        later.post()?;
        later.wait(NOW)?;
        revoked.peer.notify(b"", NOW)?;
        revoked.peer.flush(NOW)?;
        assert_eq!(other.local().to_vec()[..2], [7, 1]);
        for room in [&whole.room, &revoked.room] {
            assert!(room.local().to_vec().iter().all(|&word| word == 0));
        }

        // What has been cancelled holds no close up.
        stop(child.id());
        read.post()?;
        assert!(!read.cancel(NOW)?);
        whole.agent.close(Wait::new().timeout(Duration::MAX))?;
    }
    Ok(())
}

#[test]
fn a_cancelled_write_frees_its_source_and_then_waits_for_what_has_left() -> Result<()> {
    for way in [Way::Rings, Way::Tcp] {
        let (child, metadata) = Child::peer(way);
        let whole = Whole::new(way, &metadata)?;
        let (write, read) = (whole.write()?, whole.read()?);
        stop(child.id());
        write.post()?;
        assert_fails(write.cancel(BRIEFLY), ErrorKind::Timeout, "the local blocks are free");
        whole.room.local().write(0, &vec![u64::MAX; WORDS])?;
        resume(child.id());
        assert!(!write.cancel(Wait::new().timeout(patience()))?);
        read.post()?;
        read.wait(NOW)?;
        let words = whole.room.local().to_vec();
        assert!(
            !words.contains(&u64::MAX) && words[1] == 0 && words[WORDS - 1] == WORDS as u64 - 1
        );
    }
    Ok(())
}

#[test]
fn a_copy_that_is_cancelled_in_the_background_holds_up_no_later_one() -> Result<()> {
    let (_child, metadata) = Child::peer(Way::Mapped);
    let whole = Whole::new(Way::Mapped, &metadata)?;
    // The write changes nothing, since it follows a read of the same.
    for cancelled in [whole.read()?, whole.write()?] {
        let (first, last) = (whole.read()?, whole.read()?);
        [&first, &cancelled, &last].into_iter().try_for_each(Transfer::post)?;
        cancelled.cancel(Wait::new().timeout(patience()))?;
        last.wait(NOW)?;
        assert!(whole.room.local().to_vec().into_iter().eq(0..WORDS as u64));
    }
    Ok(())
}

#[test]
fn a_death_fails_transfers_and_a_close_reports_those_that_were_dropped() -> Result<()> {
    for way in [Way::Rings, Way::Tcp, Way::Rdma] {
        let (child, metadata) = Child::peer(way);
        let [kept, dropped, given_up] = [(); 3].map(|()| Whole::new(way, &metadata).unwrap());
        let (write, read) = (kept.write()?, given_up.read()?);
        stop(child.id());
        write.post()?;
        dropped.write()?.post()?;
        read.post_and_notify(b"never")?;
        let unconfirmed = given_up.write()?;
        unconfirmed.post()?;
        given_up.peer.abort();
        assert_fails(dropped.peer.close(BRIEFLY), ErrorKind::Timeout, "may be repeated");
        drop(child);
        assert_fails(write.wait(NOW), ErrorKind::PeerFailed, "the agent at");
        assert_fails(read.wait(NOW), ErrorKind::Cancelled, "given up");
        assert_fails(
            unconfirmed.cancel(Wait::new().timeout(patience())),
            ErrorKind::PeerFailed,
            "may still land",
        );
        assert!(!read.cancel(NOW)?);
        assert_fails(dropped.agent.close(NOW), ErrorKind::PeerFailed, "close");
        kept.agent.close(NOW)?;
        given_up.agent.close(NOW)?;
    }
    Ok(())
}

#[test]
fn one_length_serves_all_the_entries_of_a_batch() -> Result<()> {
    let agent = Way::Mapped.agent();
    let region = counting(&agent, 8, Access::Read)?;
    let remote = agent.open::<u64>(region.handle())?;
    let batch = remote.prepare(&[0, 2], &[6, 1], 2, 4)?;
    assert_eq!(remote.rget_batch(&batch, vec![0; 4])?.wait()?, [6, 7, 1, 2]);
    Ok(())
}
