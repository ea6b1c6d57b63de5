//! What a close, a drop and a revocation guarantee.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, thread};

use harness::process::{resume, stop};
use onesided::raw::{self, Buffer, Target, Targets};
use onesided::{Access, ErrorKind, Exposed, Op, Result, Wait};

use crate::support::{Child, WORDS, Way, assert_fails, eventually, on_every_way};

const BRIEFLY: Wait = Wait::new().timeout(Duration::from_millis(100));

#[test]
fn writes_whose_requests_were_dropped_outlast_their_agent() {
    on_every_way(|way| {
        for is_closed in [true, false] {
            let region = way.agent().allocate::<u64>(1 << 19, Access::ReadWrite)?;
            let agent = way.agent();
            let remote = agent.open::<u64>(region.handle())?;
            drop(remote.rput(vec![7; remote.len()], 0)?);
            (0..100).try_for_each(|_| remote.raccumulate(vec![1], 0, Op::Sum).map(drop))?;
            remote.notify(3)?;
            if is_closed {
                agent.close(Wait::new())?;
                assert_fails(remote.rput(vec![0], 0), ErrorKind::Argument, "closed");
                assert_fails(agent.open::<u64>(region.handle()), ErrorKind::Argument, "closed");
            }
            drop((remote, agent));
            let words = region.local().to_vec();
            assert!(words[0] == 107 && words[1..].iter().all(|&word| word == 7));
            assert_eq!(region.notifications(3)?, 1);
        }
        Ok(())
    });
}

#[test]
fn a_close_that_times_out_has_cancelled_no_write() {
    on_every_way(|way| {
        let ((owner, handle), agent) = (Child::owner(way), way.agent());
        let remote = agent.open::<u64>(&handle)?;
        stop(owner.id());
        drop(remote.raccumulate(vec![5], 1, Op::Sum)?);
        assert_fails(agent.close(BRIEFLY), ErrorKind::Timeout, "the agent at");
        resume(owner.id());
        agent.close(Wait::new())?;
        assert_eq!(way.agent().open::<u64>(&handle)?.rget(vec![0], 1)?.wait()?, [6]);
        Ok(())
    });
}

#[test]
fn a_close_reports_the_writes_that_a_death_has_lost() {
    on_every_way(|way| {
        let ((owner, handle), agent) = (Child::owner(way), way.agent());
        let remote = agent.open::<u64>(&handle)?;
        stop(owner.id());
        drop(remote.raccumulate(vec![5], 1, Op::Sum)?);
        drop((remote, owner));
        assert_fails(agent.close(Wait::new()), ErrorKind::PeerFailed, "the agent at");
        agent.close(Wait::new())
    });
}

#[test]
fn a_stalled_owner_holds_up_neither_a_post_nor_the_close_of_its_reader() {
    for way in [Way::Rings, Way::Tcp, Way::Rdma] {
        let ((owner, handle), agent) = (Child::owner(way), way.agent());
        let remote = agent.open::<u64>(&handle).unwrap();
        stop(owner.id());
        let gets = Vec::from_iter((0..20_000).map(|at| remote.rget(vec![0], at).unwrap()));
        agent.close(BRIEFLY).unwrap();
        resume(owner.id());
        for (at, get) in (0..).zip(gets) {
            // An adapter needs no help from the owner.
            assert!(
                get.wait().map_or_else(|it| it.kind() == ErrorKind::Argument, |got| got == [at])
            );
        }
    }
}

#[test]
fn a_closed_agent_has_revoked_its_regions() {
    on_every_way(|way| {
        let agent = way.agent();
        let region = agent.expose(vec![1_u64; 8], Access::ReadWrite)?;
        let remote = way.agent().open::<u64>(region.handle())?;
        agent.close(Wait::new())?;
        assert!(remote.rput(vec![2], 0).and_then(|put| put.wait()).is_err());
        assert_eq!(region.free()?, [1; 8]);
        Ok(())
    });
}

#[test]
fn a_revocation_keeps_the_owners_own_stores() {
    let mut region = Way::Mapped.agent().allocate::<u64>(WORDS, Access::ReadWrite).unwrap();
    let _mapped = Way::Mapped.agent().open::<u64>(region.handle()).unwrap();
    let first = region.local().as_ptr().expose_provenance();
    thread::scope(|threads| {
        threads.spawn(|| {
            let first = ptr::with_exposed_provenance_mut::<u64>(first);
            // SAFETY: allocated memory lasts as long as its region, and nobody else touches it.
            (0..WORDS).rev().for_each(|at| unsafe { first.add(at).write_volatile(1) });
        });
        region.revoke(Wait::new()).unwrap();
    });
    assert!(region.local().to_vec().iter().all(|&word| word == 1));
}

#[test]
fn the_buffer_of_a_dropped_request_is_freed_without_another_call() {
    on_every_way(|way| {
        let ((owner, handle), data) = (Child::owner(way), Arc::new(vec![1_u64; WORDS]));
        let agent = raw::Agent::start(&way.config())?;
        let remote = agent.open(&handle, raw::ElementType::UNTYPED, Wait::new())?;
        let origin = Buffer::bytes(data.as_ptr().cast_mut().cast(), 8 * WORDS);
        let target = Target { rank: 0, displacement: 0, shape: origin.shape };
        stop(owner.id());
        // SAFETY: the keeper shares the data.
        let request = unsafe {
            remote.request(raw::Call::accumulate(origin, target, raw::Element::U64, Op::Sum))
        }?;
        request.detach(Box::new(data.clone()));
        assert_eq!(Arc::strong_count(&data), 2);
        resume(owner.id());
        eventually("the buffer is freed", || Arc::strong_count(&data) == 1);
        Ok(())
    });
}

#[test]
fn a_refused_write_fails_no_later_one_and_is_not_forgotten() {
    on_every_way(|way| {
        let (file, mut region) = served_file(way, Access::ReadWrite)?;
        let remote = way.agent().open::<u8>(region.handle())?;
        file.set_len(LEN as u64 / 2).unwrap();
        assert_fails(remote.rput(vec![1], LEN - 1)?.wait(), ErrorKind::Range, "cut short");
        remote.rput(vec![1], 0)?.wait()?;

        let unheard = way.agent().open::<u8>(region.handle())?;
        drop(unheard.rput(vec![1], LEN - 1)?);
        unheard.rget(vec![0], 0)?.wait()?;
        region.revoke(Wait::new())?;
        eventually("it hears of that", || unheard.rget(vec![0], 0).is_err());
        assert!(unheard.close(Wait::new()).is_err());
        Ok(())
    });
}

const LEN: usize = 1 << 20;

/// A file that is served whole.
fn served_file(way: Way, access: Access) -> Result<(File, Exposed<u8>)> {
    let file = tempfile::tempfile().unwrap();
    file.set_len(LEN as u64).unwrap();
    let (protection, shared) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED);
    // SAFETY: a new mapping, which is never unmapped.
    let region = unsafe {
        let memory = libc::mmap(ptr::null_mut(), LEN, protection, shared, file.as_raw_fd(), 0);
        way.agent().expose_borrowed(ptr::slice_from_raw_parts_mut(memory.cast(), LEN), access)
    };
    Ok((file, region?))
}

#[test]
fn a_file_that_is_cut_short_fails_only_the_reads_past_its_end() {
    on_every_way(|way| {
        let (file, region) = served_file(way, Access::Read)?;
        let remote = way.agent().open::<u8>(region.handle())?;
        file.set_len(LEN as u64 / 2).unwrap();
        for len in [1, 4096, LEN / 2] {
            let past_the_end = remote.rget(vec![1; len], LEN / 2)?.wait();
            assert_fails(past_the_end, ErrorKind::Range, "cut short");
            assert_eq!(remote.rget(vec![1; len], 0)?.wait()?, vec![0; len]);
        }
        Ok(())
    });
}
