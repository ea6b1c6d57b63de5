//! Ends the job, by the steps that [`health`] lays down.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::world::World;
use crate::collective::Group;
use crate::error::Result;
use crate::health::{self, Health, Job, LEAVING};
use crate::ranks::Members;
use crate::transport::Engine;
use crate::wait::{Awaited, Wait};

/// Not the world's own, where the program may have left a collective call unfinished.
const CONTEXT: u64 = 1;

impl World {
    /// Ends the runtime, together with all ranks of the job. Calling it again does nothing.
    pub fn finalize(&self) -> Result<()> {
        if self.launch.finalized.swap(true, SeqCst) {
            return Ok(());
        }
        let ended = health::finalize(self);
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
}

impl Job for World {
    fn meet(&self, call: &str, ranks: Option<&[usize]>, patience: Duration) -> Result<()> {
        let (runtime, job) = (self.runtime(), &self.runtime().ranks);
        let mut group =
            Group::new(runtime.clone(), Members::All(job.sites.len()), job.host.rank, CONTEXT);
        if let Some(ranks) = ranks {
            group = group.subgroup(ranks, 0)?;
        }
        group.barrier(call, Wait::new().timeout(patience))
    }

    fn wait_until(&self, patience: Duration, done: impl Fn(&Engine) -> bool) {
        let (awaited, wait) =
            (Awaited { silent: true, ..Awaited::call(LEAVING) }, Wait::new().timeout(patience));
        let _ =
            self.runtime().wait(awaited, wait, || done(&self.runtime().transport).then_some(()));
    }

    fn stop_working(&self) {
        let runtime = self.runtime();
        runtime.stop_thread();
        if let Some(profile) = &runtime.profile {
            profile.close_all(Some(&runtime.transport));
        }
        runtime.print_stats(format_args!("rank {}", runtime.ranks.host.rank));
    }

    fn with_health<R>(&self, work: impl FnOnce(&mut Health, &Engine) -> R) -> R {
        self.runtime().with_core(|core| work(&mut core.health, &self.runtime().transport))
    }
}
