//! What only a real RDMA device shows. `make test-verbs` provides one.

use std::{env, ptr};

use harness::{Job, Network, Setup, job, process};
use onesided::{Access, Agent, Config, ErrorKind, Result, Route};

use crate::{cluster, dead_peers, workload};

const VERBS: &[Setup] = &[Setup::VERBS, Setup::VERBS_ATOMIC];

#[test]
#[ignore = "needs an RDMA device"]
fn auto_picks_rdma_and_each_completion_mode_takes_its_path() {
    job(3).only(VERBS).run(|| {
        onesided::run(|world| {
            assert_eq!(world.settings().route, None);
            let next = (world.rank() + 1) % world.size();
            assert_eq!(world.route_to(next)?.0, Route::Rdma);
            workload::everything(world, 2)?;

            let stats = world.stats();
            assert_eq!(stats.atomic_completions > 0, harness::setup().is_atomic(), "{stats:?}");
            assert_eq!(stats.worker_flushes == 0, harness::setup().is_atomic(), "{stats:?}");
            Result::<()>::Ok(())
        })
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_get_from_a_stopped_target_completes() {
    // This device has no atomics that UCX uses, so the other completion mode needs the target.
    job(2).only(&[Setup::VERBS]).run(|| {
        onesided::run(|world| {
            let window = world.expose(vec![7u64; 1000])?;
            let target = world.allgather(std::process::id())?[1];
            if world.rank() == 0 {
                window.lock_all(|epoch| {
                    // The lock and the connection do need it.
                    epoch.rget(vec![0], 1, 0)?.wait()?;
                    process::stop(target);
                    let read = epoch.rget(vec![0; 1000], 1, 0)?.wait();
                    process::resume(target);
                    read.map(|read| assert_eq!(read, [7; 1000]))
                })?;
            }
            window.free().map(drop)
        })
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn one_window_mixes_mapped_and_rdma_peers() {
    let job = job(4).only(VERBS).across_hosts(Network::Shared).env("ONESIDED_SHM", "on");
    job.run(|| {
        onesided::run(|world| {
            cluster::assert_mixed_routes(world, Route::Rdma)?;
            workload::everything(world, 2)
        })
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_failed_registration_is_an_error_on_every_rank() {
    job(3).only(&[Setup::VERBS]).run(|| {
        onesided::run(|world| {
            const LEN: usize = 1 << 20;
            // The kernel refuses to pin what it may not write.
            let access = if world.rank() == 1 { libc::PROT_NONE } else { libc::PROT_WRITE };
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            // SAFETY: a new mapping, which is never unmapped, and which no operation touches.
            let refusal = unsafe {
                let memory = libc::mmap(ptr::null_mut(), LEN, access, flags, -1, 0);
                world.expose_borrowed(ptr::slice_from_raw_parts_mut(memory.cast::<u8>(), LEN))
            }
            .unwrap_err();
            assert!(matches!(refusal.kind(), ErrorKind::Transport | ErrorKind::Resource));
            let text = refusal.to_string();
            assert!(text.contains("register"), "{text}");
            assert!(world.rank() == 1 || text.contains("rank 1"), "{text}");
            workload::everything(world, 1)
        })
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_death_ends_the_job_with_a_message() {
    // At the second, no survivor has anything to send to the dead rank.
    (0..2).for_each(|seed| dead_peers::kill(&job(4).only(&[Setup::VERBS]), seed));
}

/// UCX finds TCP beside the adapter, and takes `transports` as its `UCX_TLS`.
fn beside_tcp(ranks: usize, transports: Option<&str>) -> Job {
    let devices = env::var("UCX_NET_DEVICES").expect("the adapter is named") + ",lo";
    let job = job(ranks).only(&[Setup::VERBS]).env("UCX_NET_DEVICES", devices);
    match transports {
        Some(transports) => job.env("UCX_TLS", transports),
        None => job.inside(&["env", "--unset=UCX_TLS"]),
    }
}

/// Checks that data reaches every rank, by `route` between the first two. Returns how many TCP ports
/// the rank has open.
fn ports_of_a_rank_on(route: Route) -> Result<usize> {
    onesided::run(|world| {
        let window = world.allocate::<u64>(1)?;
        if world.rank() == 0 {
            assert_eq!(world.route_to(1)?.0, route);
        }
        window.lock_all(|epoch| epoch.put(&[7], (world.rank() + 1) % world.size(), 0))?;
        world.barrier()?;
        assert_eq!(window.local().to_vec(), [7]);
        window.free().map(|()| process::listening_ports())
    })
}

#[test]
#[ignore = "needs an RDMA device"]
fn tcp_stays_shut_beside_an_adapter_unless_the_user_names_it() {
    for (transports, is_open) in
        [(None, false), (Some("all"), false), (Some("^sysv"), false), (Some("rc,tcp,self"), true)]
    {
        beside_tcp(2, transports).run(|| {
            assert_eq!(ports_of_a_rank_on(Route::Rdma)? > 0, is_open, "{transports:?}");
            let agent = Agent::start(&Config::new())?;
            let _region = agent.allocate::<u8>(1, Access::Read)?;
            // One port is the agent's own.
            assert_eq!(process::listening_ports() - 1 > 0, is_open, "{transports:?}");
            Result::<()>::Ok(())
        });
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn tcp_carries_only_messages_for_a_job_that_cannot_do_without_it() {
    let third_without_adapter = "[ $PMIX_RANK != 2 ] || export UCX_NET_DEVICES=lo; exec \"$@\"";
    for (transports, route) in [("^sm", Route::Framed), ("rc,tcp,self", Route::Rdma)] {
        let job =
            beside_tcp(3, Some(transports)).inside(&["sh", "-c", third_without_adapter, "sh"]);
        job.run(|| ports_of_a_rank_on(route).map(drop));
    }
}
