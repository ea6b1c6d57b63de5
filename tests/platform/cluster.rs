//! Two hosts of two ranks each, started by the real `mpirun`.

use std::time::Duration;

use harness::{Hosts, Job, Network, Setup, job};
use onesided::{Lock, Op, Result, Route, World};

use crate::workload;

/// Four ranks on two hosts, with no setting. `None` where this user may not make hosts.
pub fn two_by_two() -> Option<Job> {
    Hosts::possible().then(|| job(4).only(&[Setup::AUTO]).across_hosts(Network::Veth))
}

/// Checks that a window is mapped within a host, and takes `remote` to the other.
pub fn assert_mixed_routes(world: &World, remote: Route) -> Result<()> {
    let window = world.allocate::<u64>(1)?;
    for peer in 0..world.size() {
        let expected = if peer / 2 == world.rank() / 2 { Route::Mapped } else { remote };
        assert_eq!(window.route_to(peer)?, expected, "to rank {peer}");
        assert_eq!(world.route_to(peer)?.0, expected, "to rank {peer}");
    }
    window.free()
}

#[test]
fn routes_come_out_mixed_and_contended_updates_are_exact() {
    let Some(job) = two_by_two() else { return };
    job.run(|| {
        onesided::run(|world| {
            assert_mixed_routes(world, Route::Framed)?;
            workload::everything(world, 50)
        })
    });
}

#[test]
fn forced_rdma_is_exact_across_hosts() {
    let Some(job) = two_by_two() else { return };
    let job = job.only(&[Setup::RDMA_SHM, Setup::RDMA_SHM_ATOMIC]);
    job.run(|| onesided::run(|world| workload::everything(world, 10)));
}

/// Past 32 ranks, those of the other host are strangers until they are touched.
#[test]
fn a_large_window_reaches_strangers_in_every_epoch() {
    if !Hosts::possible() {
        return;
    }
    let job = job(34).only(&[Setup::AUTO, Setup::RDMA_SHM]).across_hosts(Network::Veth);
    job.limit(Duration::from_secs(300)).run(|| {
        onesided::run(|world| {
            let (me, mine, size) = (world.rank(), [world.rank()], world.size());
            let (far, behind) = ((me + 15) % size, (me + size - 15) % size);
            let mut window = world.allocate::<usize>(3 + me)?;
            window.lock(Lock::Exclusive, far, |epoch| epoch.put(&mine, far, 0))?;
            assert_eq!(window.len_of(far)?, 3 + far);
            window.fence(|epoch| epoch.put(&mine, behind, 1))?;
            let (to, from) = ((me + 11) % size, (me + size - 11) % size);
            for _ in 0..2 {
                window.post(&[from], |_| {
                    window.start(&[to], |epoch| epoch.accumulate(&mine, to, 2, Op::Sum))
                })?;
            }
            assert_eq!(window.with_local(|local| local[..3].to_vec())?, [behind, far, 2 * from]);
            window.free()?;

            let refusal = match me {
                33 => world.allocate::<f32>(1).unwrap_err(),
                _ => world.allocate::<u32>(1).unwrap_err(),
            };
            assert!(refusal.to_string().contains("rank 33 of f32"), "{refusal}");
            Result::<()>::Ok(())
        })
    });
}

#[test]
fn a_shared_window_is_refused_across_hosts_and_works_within_one() {
    let Some(job) = two_by_two() else { return };
    job.run(|| {
        onesided::run(|world| {
            let refusal = world.allocate_shared::<u64>(1).unwrap_err();
            assert!(refusal.to_string().contains("host"), "{refusal}");

            let first = world.rank() / 2 * 2;
            let host = world.subgroup(&[first, first + 1], 0)?;
            let mut window = host.allocate_shared(workload::LEN)?;
            workload::exchange(&host, &mut window, 7)?;
            window.free()
        })
    });
}
