//! Peers that stop, die and restart.

use std::net::TcpListener;
use std::time::Duration;

use harness::process::{resume, stop};
use onesided::{Access, Agent, ErrorKind, Op, Wait};

use crate::support::{
    Child, Role, WORDS, Way, assert_fails, counting, eventually, on_every_way, unhex,
};

#[test]
fn an_owners_death_fails_only_what_needs_it() {
    on_every_way(|way| {
        let (agent, (doomed, handle), (_other, other_handle)) =
            (way.agent(), Child::owner(way), Child::owner(way));
        let (remote, other) = (agent.open::<u64>(&handle)?, agent.open::<u64>(&other_handle)?);
        assert_eq!(remote.rget(vec![0], 5)?.wait()?, [5]);

        stop(doomed.id());
        let adding = remote.raccumulate(vec![1; WORDS], 0, Op::Sum)?;
        let mut reading = remote.rget(vec![0; WORDS], 0)?;
        let briefly = Wait::new().timeout(Duration::from_millis(20));
        assert_fails(reading.wait_with(briefly), ErrorKind::Timeout, "the agent at 127.0.0.1:");
        assert_eq!(other.rget(vec![0], 6)?.wait()?, [6]);

        drop(doomed);
        assert_fails(reading.wait(), ErrorKind::PeerFailed, "the agent at 127.0.0.1:");
        assert_fails(adding.wait(), ErrorKind::PeerFailed, "has ended");
        assert_fails(remote.flush(Wait::new()), ErrorKind::PeerFailed, "has ended");
        assert_fails(remote.rget(vec![0], 0), ErrorKind::PeerFailed, "has ended");
        assert_fails(agent.open::<u64>(&handle), ErrorKind::PeerFailed, "stale");
        assert_eq!(other.rget(vec![0], 7)?.wait()?, [7]);
        Ok(())
    });
}

#[test]
fn an_idle_origin_learns_of_a_death() {
    on_every_way(|way| {
        let (owner, handle) = Child::owner(way);
        let remote = way.agent().open::<u64>(&handle)?;
        drop(owner);
        eventually("the death is known", || remote.rget(vec![], 0).is_err());
        Ok(())
    });
}

#[test]
fn an_owner_that_restarts_on_its_port_refuses_its_old_handles() {
    // No other test takes ports at this address.
    let place = TcpListener::bind("127.0.0.17:0").unwrap().local_addr().unwrap().to_string();
    on_every_way(|way| {
        let agent = way.agent();
        let start = || {
            let owner = Child::start(Role::Owner, way, place.as_bytes());
            (unhex(&owner.line()), owner)
        };
        let (old, owner) = start();
        let _open = agent.open::<u64>(&old)?;
        drop(owner);
        let (new, _owner) = start();
        assert_eq!(agent.open::<u64>(&new)?.rget(vec![0], 9)?.wait()?, [9]);
        assert_fails(agent.open::<u64>(&old), ErrorKind::PeerFailed, "another has its port");
        Ok(())
    });
}

#[test]
fn opening_a_stopped_owner_times_out_and_may_be_repeated() {
    on_every_way(|way| {
        let (owner, handle) = Child::owner(way);
        let agent = Agent::start(&way.config().timeout(Duration::from_millis(50)))?;
        stop(owner.id());
        assert_fails(agent.open::<u64>(&handle), ErrorKind::Timeout, "the agent at");
        resume(owner.id());
        eventually("it opens", || agent.open::<u64>(&handle).is_ok());
        Ok(())
    });
}

#[test]
fn origins_that_stop_or_die_hold_up_no_other() {
    on_every_way(|way| {
        let mut region = counting(&way.agent(), WORDS / 2, Access::ReadWrite)?;
        let remote = way.agent().open::<u64>(region.handle())?;
        let check = || {
            let old = remote.rget_accumulate(vec![0], vec![0], 0, Op::Sum)?.wait()?.1;
            assert!(remote.rget(vec![0; WORDS / 2], 0)?.wait()?[0] >= old[0]);
            onesided::Result::<()>::Ok(())
        };
        let origins =
            [Role::Reader, Role::Writer].map(|role| Child::at_work(role, way, region.handle()));
        origins.iter().for_each(|origin| stop(origin.id()));
        check()?;
        drop(origins);
        check()?;
        region.revoke(Wait::new())
    });
}

/// UCX once took such a byte, in a field that it had not set, for the kind of an answer's buffer.
#[test]
fn a_death_is_survived_whatever_fresh_memory_holds() {
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", "deaths::origins_that_stop_or_die_hold_up_no_other"]);
    let output = again.env("MALLOC_PERTURB_", "253").env("AGENT_WAY", "Rdma").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}

#[test]
fn a_forked_child_gets_an_error_and_harms_nothing() {
    let agent = Way::Mapped.agent();
    let region = counting(&agent, 4, Access::ReadWrite).unwrap();
    let remote = agent.open::<u64>(region.handle()).unwrap();
    // SAFETY: the child takes no lock that another thread may hold, and runs no exit handler.
    let status = unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            let refused = remote.rput(vec![9], 0).is_err() && region.free().is_err();
            libc::_exit(i32::from(!refused));
        }
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert_eq!((status, remote.rget(vec![9; 2], 0).unwrap().wait().unwrap()), (0, vec![0, 1]));
}
