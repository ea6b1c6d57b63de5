//! Closes that meet a stalled owner at a moment which few seeds hit.

use std::sync::OnceLock;
use std::time::Duration;

use onesided::machine::{
    Adapter, Blow, Cluster, Fault, announce, compute, expect_silences, is_alive, threads, until,
};
use onesided::{Access, Agent, ErrorKind, Remote, Result, Route, Wait};

use crate::support::values;

const LEN: usize = 1 << 20;

/// Runs `origin` with an open region and its handle. The owner stops as soon as it is disturbed.
fn with_stalled_owner(route: Route, origin: fn(&Agent, Remote<u8>, &[u8]) -> Result<()>) {
    let cluster = Cluster { socket_buffer: 64 << 10, ..Cluster::new(2, 1, Adapter::TCP) };
    let handle = OnceLock::new();
    let program = |me| {
        let agent = Agent::start(&cluster.config.clone().route(route).listen("192.0.2.1"))?;
        if me == 0 {
            let region = agent.allocate::<u8>(LEN, Access::ReadWrite)?;
            handle.get_or_init(|| &*region.handle().to_vec().leak());
            announce();
            until(|| !is_alive(1));
            return Ok(());
        }
        until(|| handle.get().is_some());
        let remote = agent.open(handle.wait())?;
        compute(Duration::from_millis(5));
        expect_silences();
        Fault { rank: 0, after_steps: 0, blow: Blow::Stop(Duration::from_secs(1)) }.prepare();
        origin(&agent, remote, handle.wait())
    };
    // SAFETY: the handle is neither read nor freed after the run.
    values(unsafe { cluster.run_apart(0, false, program) });
}

#[test]
fn a_close_fails_while_the_network_has_the_buffer_of_a_get() {
    with_stalled_owner(Route::Rdma, |_, remote, _| {
        let _request = remote.rget(vec![0; LEN], 0)?;
        let early = remote.close(Wait::new().timeout(Duration::from_millis(1)));
        assert_eq!(early.map_err(|error| error.kind()), Err(ErrorKind::Timeout));
        remote.close(Wait::new())
    });
}

#[test]
fn a_region_whose_answer_comes_during_a_close_does_not_open() {
    with_stalled_owner(Route::Framed, |agent, remote, handle| {
        let outcomes = threads(2, |thread| {
            if thread == 0 {
                return agent.open::<u8>(handle).map(drop);
            }
            compute(Duration::from_millis(1));
            // This keeps the close waiting until after the answer.
            drop(remote.rput(vec![1; LEN], 0)?);
            agent.close(Wait::new())
        });
        let kinds = Vec::from_iter(outcomes.into_iter().map(|it| it.map_err(|error| error.kind())));
        assert_eq!(kinds, [Err(ErrorKind::Argument), Ok(())]);
        Ok(())
    });
}
