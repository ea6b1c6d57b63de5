//! The end of a job: no rank leaves while another needs it, and none waits for a dead one.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::World;
use crate::error::{Error, Result};
use crate::progress::{FINALIZE, Members, Wait};
use crate::sync::Group;

/// For answers that a rank can do without.
const BRIEFLY: Wait = Wait::new().timeout(Duration::from_secs(2));
/// Not the world's own, where the program may have left a collective call unfinished.
const CONTEXT: u64 = 1;

impl World {
    /// Ends the runtime, together with all ranks of the job. Calling it again does nothing.
    pub fn finalize(&self) -> Result<()> {
        let runtime = self.runtime();
        if self.job.finalized.swap(true, SeqCst) {
            return Ok(());
        }
        let members = Members::All(self.job.sites.len());
        let everyone = Group::new(runtime.clone(), members, runtime.host.rank, CONTEXT);
        // The timeout setting limits waits for work, but ranks may finish theirs at any time.
        let met = everyone.barrier(FINALIZE, Wait::UNLIMITED);
        runtime.stop_thread();
        if self.settings().stats {
            self.print_stats();
        }
        if met.is_ok() {
            self.settle(&everyone);
        }
        if !met.as_ref().is_err_and(Error::is_resumable) {
            self.part(&everyone);
        }
        runtime.with_engine(|engine| engine.close());
        met?;
        let launcher = self.job.launcher.lock().take();
        launcher.map_or(Ok(()), |mut launcher| launcher.finalize())
    }

    /// Empties the connections, and stays until the others have, because they need this rank's
    /// answers for that. All work is done by now, so a failure costs nothing.
    fn settle(&self, everyone: &Group) {
        let runtime = self.runtime();
        runtime.with_engine(|engine| engine.flush_endpoints());
        let flushed = || Ok(runtime.with_engine(|engine| engine.are_endpoints_flushed()));
        let _ = self.wait_until("finalize", BRIEFLY, flushed);
        let _ = everyone.barrier("leaving", Wait::UNLIMITED);
    }

    /// Meets the ranks that are alive, so that none mistakes another's leaving for a death. It is
    /// brief, because nothing confirms a job's last message, and a survivor may be waiting for this
    /// rank in some other call.
    fn part(&self, everyone: &Group) {
        let alive: Vec<_> = self.runtime().with_engine(|engine| {
            engine.ending = true;
            (0..everyone.size()).filter(|&rank| engine.failures.of(rank).is_none()).collect()
        });
        let _ = everyone.subgroup(&alive, 0).and_then(|alive| alive.barrier("leaving", BRIEFLY));
    }
}
