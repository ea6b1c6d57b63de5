//! A sender that dies in mid-copy jams a queue in UCX's shared memory, but none of the runtime's.

use std::thread;
use std::time::Duration;

use harness::{Job, Setup, job};
use onesided::{Config, ErrorKind, Progress, Result, World};

use crate::dead_peers::Kill;
use crate::deaths::{assert_named, assert_survivors, meet_and_kill};
use crate::limits::leave_descriptors;
use crate::workload;

/// Unlike [`Setup::AUTO_TCP`], this leaves the choice of transports to the runtime.
fn as_if_remote() -> Job {
    job(4).only(&[Setup::AUTO]).env("ONESIDED_SHM", "off")
}

/// Without cross-memory attach, by which newer versions put past the queue.
fn over_shared_memory_of_ucx() -> [Job; 2] {
    [job(4).only(&[Setup::RDMA_SHM]), as_if_remote()].map(|job| job.env("UCX_TLS", "posix,self"))
}

#[test]
fn by_default_a_death_in_mid_copy_jams_nobody() {
    // Over TCP the kernel copies, and only fails the send. UCX is to abort the victim right there,
    // or it would live to tell the others that its target has failed.
    let fatal = "[ $PMI_RANK$PMIX_RANK != 0 ] || export UCX_LOG_LEVEL_TRIGGER=error; \
                 ulimit -c 0; exec \"$@\"";
    let over_tcp = as_if_remote().inside(&["sh", "-c", fatal, "sh"]);
    for job in [job(4).only(&[Setup::AUTO, Setup::FRAMED_SHM]), over_tcp] {
        assert_survivors(&Kill::IN_COPY.run(&job), 3);
    }
}

#[test]
fn a_jammed_rank_says_so_and_leaves() {
    for output in over_shared_memory_of_ucx().iter().flat_map(|job| Kill::IN_COPY.run(job)) {
        let verdicts: Vec<_> =
            output.stderr.lines().filter(|l| l.contains("cannot go on")).collect();
        let expected = "onesided: rank 1: cannot go on, because rank 0 died while writing";
        assert!(matches!(verdicts[..], [only] if only.starts_with(expected)), "{output}");
        assert!(output.stderr.contains("rank 1 has failed"), "{output}");
    }
}

#[test]
fn a_death_that_leaves_the_queues_whole_ends_nobody_else() {
    let body = || -> Result<()> {
        // The progress thread looks for a jam while this one sleeps.
        let world = World::init(&Config::new().progress(Progress::Thread))?;
        meet_and_kill(&world, 0);
        assert_named(&world.barrier().unwrap_err(), 0);
        // Longer than a rank takes to conclude that it is jammed.
        thread::sleep(Duration::from_secs(4));
        workload::everything(&world.subgroup(&[1, 2, 3], 0)?, 1)?;
        assert_named(&world.finalize().unwrap_err(), 0);
        println!("survived");
        Ok(())
    };
    for job in over_shared_memory_of_ucx() {
        assert_survivors(&job.keep_alive().try_run(body), 3);
    }
}

#[test]
fn a_rank_that_cannot_check_its_queue_leaves_rather_than_risk_a_hang() {
    let body = || -> Result<()> {
        let world = World::init(&Config::new())?;
        let _hoard = (world.rank() == 1).then(|| leave_descriptors(16));
        meet_and_kill(&world, 0);
        // Either of the two deaths may be noticed first.
        assert_eq!(world.barrier().unwrap_err().kind(), ErrorKind::PeerFailed);
        assert_eq!(world.finalize().unwrap_err().kind(), ErrorKind::PeerFailed);
        println!("survived");
        Ok(())
    };
    for job in over_shared_memory_of_ucx() {
        let outputs = job.keep_alive().try_run(body);
        assert_survivors(&outputs, 2);
        for output in outputs {
            let verdict = "rank 1: cannot go on, because rank 0 may have jammed";
            let line = output.stderr.lines().find(|line| line.contains(verdict));
            assert!(line.is_some_and(|line| line.contains("descriptors")), "{output}");
        }
    }
}
