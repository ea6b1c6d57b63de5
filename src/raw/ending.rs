//! The end of a job: no rank leaves while another needs it, and none waits for a dead one.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::world::World;
use crate::collective::Group;
use crate::error::{Error, Result};
use crate::health::{self, FINALIZE, LEAVING};
use crate::ranks::{Members, peer};
use crate::wait::{Awaited, Wait};

/// Not the world's own, where the program may have left a collective call unfinished.
const CONTEXT: u64 = 1;
/// For answers that a rank can do without.
const BRIEFLY: Duration = Duration::from_secs(2);
/// The timeout setting limits waits for work, but ranks may finish theirs at any time.
const FOR_EVER: Duration = Duration::MAX;

impl World {
    /// Ends the runtime, together with all ranks of the job. Calling it again does nothing.
    pub fn finalize(&self) -> Result<()> {
        if self.launch.finalized.swap(true, SeqCst) {
            return Ok(());
        }
        let ended = self.leave();
        self.runtime().wake_futures();
        self.runtime().profile.iter().for_each(|profile| profile.write());
        ended?;
        let launcher = self.launch.launcher.lock().take();
        launcher.map_or(Ok(()), |mut launcher| launcher.finalize())
    }

    /// Prints `message`, and ends the whole job with `status`.
    pub fn abort(&self, status: i32, message: &str) -> ! {
        health::exit(self.runtime().ranks.host.rank, status, message, || {
            if let Some(profile) = &self.runtime().profile {
                profile.close_all(None);
                profile.write();
            }
            let mut launcher = self.launch.launcher.try_lock();
            if let Some(launcher) = launcher.as_deref_mut().and_then(Option::as_mut) {
                launcher.abort(status, message);
            }
        })
    }

    /// Ends the runtime, together with the ranks that are alive. It has ended even if this fails.
    fn leave(&self) -> Result<()> {
        let (runtime, transport) = (self.runtime(), &self.runtime().transport);
        let met = self.meet(FINALIZE, None, FOR_EVER);
        runtime.stop_thread();
        runtime.profile.iter().for_each(|profile| profile.close_all(Some(transport)));
        runtime.print_stats(format_args!("rank {}", runtime.ranks.host.rank));
        if met.is_ok() {
            // Others need this rank's answers to empty their connections. All work is done by now, so
            // a failure costs nothing.
            runtime.with_core(|_| transport.flush_endpoints());
            self.wait_briefly(|| transport.are_endpoints_flushed());
            let _ = self.meet(LEAVING, None, FOR_EVER);
        }
        if !met.as_ref().is_err_and(Error::is_resumable) {
            // This keeps a rank from mistaking another's leaving for a death. It is brief, because
            // nothing confirms a job's last message, and a survivor may be waiting in some other call.
            let alive = runtime.with_core(|core| core.health.begin_to_leave());
            if self.meet(LEAVING, Some(&alive), BRIEFLY).is_ok() {
                // This rank's own last messages may still be queued, and others wait for them.
                let has_sent = |&rank: &usize| transport.has_sent(transport.rank(peer(rank)), None);
                self.wait_briefly(|| alive.iter().all(has_sent));
            }
        }
        runtime.with_core(|core| core.health.end(transport));
        met
    }

    /// A barrier of `ranks`, or else of all, apart from the program's own collective calls.
    fn meet(&self, call: &str, ranks: Option<&[usize]>, patience: Duration) -> Result<()> {
        let (runtime, job) = (self.runtime(), &self.runtime().ranks);
        let mut group =
            Group::new(runtime.clone(), Members::All(job.sites.len()), job.host.rank, CONTEXT);
        if let Some(ranks) = ranks {
            group = group.subgroup(ranks, 0)?;
        }
        group.barrier(call, Wait::new().timeout(patience))
    }

    fn wait_briefly(&self, done: impl Fn() -> bool) {
        let awaited = Awaited { silent: true, ..Awaited::call(LEAVING) };
        let _ = self.runtime().wait(awaited, Wait::new().timeout(BRIEFLY), || done().then_some(()));
    }
}
