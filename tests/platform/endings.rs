//! `finalize` among ranks that are dead, dying, stopped or out of step.

use std::thread;
use std::time::Duration;

use harness::{Hosts, Network, Setup, job, process};
use onesided::{Config, ErrorKind, Result, World};

use crate::deaths::{assert_named, assert_survivors, die_after, meet_and_kill, since_death};

/// Enough for a rank to get from one call into the next.
const MOMENT: Duration = Duration::from_millis(300);

#[test]
fn a_survivor_stays_for_slower_ones() {
    let body = || -> Result<()> {
        let world = World::init(&Config::new())?;
        meet_and_kill(&world, 0);
        assert_named(&world.barrier().unwrap_err(), 0);
        let window = world.subgroup(&[1, 2, 3], 0)?.expose(vec![7u8])?;
        // The last rank waits for the victim first, so its `finalize` fails at once.
        if world.rank() == 1 {
            thread::sleep(MOMENT);
            assert_eq!(window.lock_all(|epoch| epoch.rget(vec![0], 2, 0)?.wait())?, [7]);
        }
        assert_named(&world.finalize().unwrap_err(), 0);
        println!("survived");
        Ok(())
    };
    assert_survivors(&job(4).only(&[Setup::AUTO, Setup::AUTO_TCP]).keep_alive().try_run(body), 3);
}

/// The victim has done its part of the first barrier, so only the later steps miss it.
#[test]
fn a_death_inside_finalize_holds_nobody_up() {
    let body = || -> Result<()> {
        let world = World::init(&Config::new())?;
        if world.rank() == 0 {
            die_after(MOMENT);
        }
        while world.rank() == 1 && since_death().is_none() {
            thread::sleep(Duration::from_millis(1));
        }
        if let Err(error) = world.finalize() {
            assert_named(&error, 0);
        }
        if harness::rank() == 1 {
            println!("survived");
        }
        Ok(())
    };
    let job = job(2).only(&[Setup::AUTO]).keep_alive();
    assert_survivors(&job.try_run(body), 1);
    if Hosts::possible() {
        assert_survivors(&job.across_hosts(Network::Veth).try_run(body), 1);
    }
}

/// Rank 0 stops between the rounds of the first barrier, which ranks 1 and 3 can pass without it.
#[test]
fn a_rank_that_stalls_inside_finalize_fails_nobody() {
    job(4).only(&[Setup::AUTO_TCP]).run(|| {
        let world = World::init(&Config::new())?;
        let staller = world.allgather(std::process::id())?[0];
        if world.rank() != 0 {
            thread::sleep(MOMENT);
        }
        if world.rank() == 2 {
            process::stop(staller);
            thread::spawn(move || {
                // Longer than all the waits of `finalize` that have a limit.
                thread::sleep(Duration::from_secs(7));
                process::resume(staller);
            });
        }
        world.finalize()
    });
}

#[test]
fn a_collective_that_was_given_up_does_not_disturb_finalize() {
    job(2).only(&[Setup::AUTO]).run(|| {
        let world = World::init(&Config::new().timeout(MOMENT))?;
        if world.rank() == 0 {
            assert_eq!(world.allgather(0u8).unwrap_err().kind(), ErrorKind::Timeout);
        }
        world.finalize()
    });
}

/// Rank 0 is a server that makes a world with each client, and finalizes only the first of them.
#[test]
fn a_world_whose_other_ranks_have_died_leaves_no_descriptor_behind() {
    let body = || -> Result<()> {
        let job = World::init(&Config::new())?;
        let (pids, is_server) = (job.allgather(std::process::id())?, job.rank() == 0);
        let clients = (1..job.size()).filter(|&client| is_server || client == job.rank());
        // No client may die while another is still in a call of the whole job.
        clients.clone().try_for_each(|client| job.subgroup(&[0, client], 1)?.barrier())?;
        let before = process::open_descriptors();
        for client in clients {
            let pair = job.subgroup(&[0, client], 0)?;
            let world = World::init_with(&Config::new(), pair.rank(), 2, |mine, all| {
                let len = mine.len();
                all[pair.rank() * len..][..len].copy_from_slice(mine);
                Ok((0..2)
                    .try_for_each(|rank| pair.broadcast(&mut all[rank * len..][..len], rank))?)
            })?;
            let window = world.expose(vec![0u8])?;
            pair.barrier()?;
            if !is_server {
                return pair.barrier();
            }
            process::signal(pids[client], libc::SIGKILL);
            assert_named(&window.free().unwrap_err(), 1);
            if client == 1 {
                assert_named(&world.finalize().unwrap_err(), 1);
            }
        }
        // If any is left for good, the job's time limit fails the test.
        while process::open_descriptors() > before {
            thread::sleep(Duration::from_millis(10));
        }
        println!("survived");
        let _ = job.finalize();
        Ok(())
    };
    assert_survivors(&job(3).only(&[Setup::AUTO, Setup::AUTO_TCP]).keep_alive().try_run(body), 1);
}
