//! Taking a region back from peers that are idle, busy or stopped.

use std::thread;
use std::time::Duration;

use harness::process::{resume, stop};
use onesided::{Access, ErrorKind, Wait};

use crate::support::{Child, Role, WORDS, Way, assert_fails, counting, on_every_way};

#[test]
fn an_old_handle_never_reaches_a_later_region() {
    on_every_way(|way| {
        let (owner, origin) = (way.agent(), way.agent());
        let kept = counting(&owner, 4, Access::Read)?;
        let other = origin.open::<u64>(kept.handle())?;
        let old = counting(&owner, 4, Access::ReadWrite)?;
        let (handle, remote) = (old.handle().to_vec(), origin.open::<u64>(old.handle())?);
        remote.rput(vec![7], 0)?.wait()?;
        old.free()?;
        // The transport's ids for regions come round after 1,024.
        for round in 0..1100 {
            let _later = owner.expose(vec![9_u64; 4], Access::ReadWrite)?;
            if round % 1023 < 2 {
                let read = remote.rget(vec![0], 0).and_then(|request| request.wait());
                assert_fails(read, ErrorKind::Revoked, "has revoked");
                assert_fails(origin.open::<u64>(&handle), ErrorKind::Revoked, "stale");
            }
        }
        assert_fails(way.agent().open::<u64>(&handle), ErrorKind::Revoked, "stale");
        assert_eq!(other.rget(vec![0], 3)?.wait()?, [3]);
        Ok(())
    });
}

#[test]
fn what_took_effect_before_a_revocation_has_succeeded() {
    on_every_way(|way| {
        let (owner, origin) = (way.agent(), way.agent());
        for _ in 0..20 {
            let mut region = owner.allocate::<u64>(1000, Access::ReadWrite)?;
            let remote = origin.open::<u64>(region.handle())?;
            let writing = remote.rput(vec![5; 1000], 0)?;
            remote.notify(0)?;
            region.wait_notifications(0, 1, Wait::new())?;
            region.revoke(Wait::new())?;
            let late = remote.rput(vec![6], 0).and_then(|request| request.wait());
            assert_fails(late, ErrorKind::Revoked, "has revoked");
            writing.wait()?;
            assert_eq!(region.local().to_vec(), [5; 1000]);
            assert_fails(region.notifications(0), ErrorKind::Revoked, "revoked");
        }
        Ok(())
    });
}

#[test]
fn a_busy_or_stopped_writer_changes_nothing_afterwards() {
    on_every_way(|way| {
        for is_stopped in [false, true] {
            let mut region = way.agent().allocate::<u64>(1 << 18, Access::ReadWrite)?;
            let writer = Child::at_work(Role::Writer, way, region.handle());
            if is_stopped {
                stop(writer.id());
            }
            // Whether a writer has stopped inside a copy through its mapping is up to chance.
            let briefly = Wait::new().timeout(Duration::from_millis(150));
            if is_stopped
                && (way == Way::Rdma || (way == Way::Mapped && region.revoke(briefly).is_err()))
            {
                assert_fails(region.revoke(briefly), ErrorKind::Timeout, "a peer to finish");
                resume(writer.id());
            }
            region.revoke(Wait::new())?;
            let frozen = region.local().to_vec();
            assert!(frozen[0] > 0 && frozen[frozen.len() - 1] > 0, "earlier writes were lost");
            resume(writer.id());
            assert_eq!(writer.line(), "Revoked");
            thread::sleep(Duration::from_millis(20));
            assert!(region.local().to_vec() == frozen);
        }
        Ok(())
    });
}

#[test]
fn a_read_that_races_with_a_revocation_never_sees_what_came_after() {
    on_every_way(|way| {
        let (owner, origin) = (way.agent(), way.agent());
        for _ in 0..10 {
            let mut region = owner.expose(vec![1_u8; 1 << 20], Access::Read)?;
            let remote = origin.open::<u8>(region.handle())?;
            let read = || remote.rget(vec![0; 1 << 20], 0)?.wait();
            read()?;
            thread::scope(|threads| {
                threads.spawn(|| {
                    let right = vec![1; 1 << 20];
                    while let Ok(bytes) = read() {
                        assert!(bytes == right);
                    }
                });
                thread::sleep(Duration::from_millis(1));
                region.revoke(Wait::new())?;
                region.local().write(0, &vec![2; 1 << 20])
            })?;
        }
        Ok(())
    });
}

/// Its replies are queued, and point into the buffer.
#[test]
fn a_buffer_may_be_freed_under_a_stopped_reader() {
    on_every_way(|way| {
        let agent = way.agent();
        // So large that it is unmapped when it is freed.
        let region = agent.expose(vec![1_u64; 3 * WORDS], Access::Read)?;
        let reader = Child::at_work(Role::Reader, way, region.handle());
        stop(reader.id());
        if way == Way::Rdma {
            resume(reader.id());
        }
        drop(region.free()?);
        resume(reader.id());
        assert_eq!(reader.line(), "Revoked");
        Ok(())
    });
}
