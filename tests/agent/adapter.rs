//! What only a real RDMA device shows. `make test-verbs` provides one.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use onesided::{Access, Agent, Result, Route, Wait};

use crate::handles::{PORT, changed};
use crate::support::{Child, Role, Way, unhex};

/// With the default route, as if it were on another host.
fn far_agent() -> Agent {
    Agent::start(&Way::Mapped.config().shm(false)).unwrap()
}

#[test]
#[ignore = "needs an RDMA device"]
fn only_a_region_that_may_be_written_gives_out_keys() -> Result<()> {
    let (owner, origin) = (far_agent(), far_agent());
    for (access, route) in [(Access::ReadWrite, Route::Rdma), (Access::Read, Route::Framed)] {
        let region = owner.expose(vec![7_u64; 1000], access)?;
        let remote = origin.open::<u64>(region.handle())?;
        assert_eq!(
            (remote.route(), remote.rget(vec![0; 1000], 0)?.wait()?),
            (route, vec![7; 1000])
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs an RDMA device"]
fn memory_that_was_mapped_and_revoked_is_reached_when_it_is_exposed_again() -> Result<()> {
    const LEN: usize = 1 << 18;
    let owner = Way::Mapped.agent();
    let mut first = owner.allocate::<u8>(LEN, Access::ReadWrite)?;
    assert_eq!(Way::Mapped.agent().open::<u8>(first.handle())?.route(), Route::Mapped);
    first.revoke(Wait::new())?;
    first.local().write(0, &[0xbb; LEN])?;
    // SAFETY: the first region keeps the memory until the second has been freed.
    let second = unsafe { owner.expose_borrowed(first.local().as_ptr(), Access::ReadWrite) }?;
    let remote = far_agent().open::<u8>(second.handle())?;
    assert!(remote.rget(vec![0; LEN], 0)?.wait()? == [0xbb; LEN]);
    remote.rput(vec![0xcc; LEN], 0)?.wait()?;
    assert!(first.local().to_vec() == [0xcc; LEN]);
    second.free()
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_peer_whose_socket_is_cut_writes_nothing_after_a_revocation() -> Result<()> {
    let mut region = far_agent().expose(vec![0_u64; 1000], Access::ReadWrite)?;
    let port = u16::from_le_bytes([region.handle()[PORT], region.handle()[PORT + 1]]);
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let handle = changed(region.handle(), PORT, &relay.local_addr().unwrap().port().to_le_bytes());
    let relaying = thread::spawn(move || {
        let ends = [relay.accept().unwrap().0, TcpStream::connect(("127.0.0.1", port)).unwrap()];
        for from in [0, 1] {
            let [mut from, mut to] = [from, 1 - from].map(|end| ends[end].try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
        }
        ends
    });
    let remote = far_agent().open::<u64>(&handle)?;
    remote.rput(vec![1; 1000], 0)?.wait()?;
    assert_eq!(remote.route(), Route::Rdma);

    // Only the owner's half is cut, so the origin hears of nothing.
    let [_to_origin, to_owner] = relaying.join().unwrap();
    to_owner.shutdown(Shutdown::Both).unwrap();
    region.revoke(Wait::new())?;
    assert!(remote.rput(vec![2; 1000], 0).and_then(|put| put.wait()).is_err());
    assert_eq!(region.free()?, [1; 1000]);
    Ok(())
}

#[test]
#[ignore = "needs an RDMA device"]
fn frames_stand_in_where_the_adapter_does_not_reach_the_owner() -> Result<()> {
    let elsewhere = [("UCX_TLS", "tcp,self"), ("UCX_NET_DEVICES", "lo")];
    let owner = Child::start_with(Role::Owner, Way::Rdma, b"lo", &elsewhere);
    let remote = far_agent().open::<u64>(&unhex(&owner.line()))?;
    assert_eq!((remote.route(), remote.rget(vec![0], 5)?.wait()?), (Route::Framed, vec![5]));
    Ok(())
}
