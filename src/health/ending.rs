//! The end of a job: no rank leaves while another needs it, and none waits for a dead one.

use std::time::Duration;

use super::monitor::Health;
use crate::error::{Error, Result};
use crate::ranks::peer;
use crate::transport::Engine;

/// For answers that a rank can do without.
const BRIEFLY: Duration = Duration::from_secs(2);
/// The timeout setting limits waits for work, but ranks may finish theirs at any time.
const FOR_EVER: Duration = Duration::MAX;
/// The call after which a rank makes no other.
pub(crate) const FINALIZE: &str = "finalize";
pub(crate) const LEAVING: &str = "leaving";

/// Whether `call` is one of the waits of [`finalize`], which ranks pass through at their own pace.
pub(crate) fn is_part_of_finalize(call: &str) -> bool {
    [FINALIZE, LEAVING].contains(&call)
}

/// Whether `call` is one of those that follow once all ranks are in [`finalize`].
pub(crate) fn is_leaving(call: &str) -> bool {
    call == LEAVING
}

/// What ending a job takes from the layers above.
pub(crate) trait Job {
    /// A barrier of `ranks`, or else of all, apart from the program's own collective calls.
    fn meet(&self, call: &str, ranks: Option<&[usize]>, patience: Duration) -> Result<()>;
    fn wait_until(&self, patience: Duration, done: impl Fn(&Engine) -> bool);
    /// Stops the progress thread, and reports on the work that was done.
    fn stop_working(&self);
    fn with_health<R>(&self, work: impl FnOnce(&mut Health, &Engine) -> R) -> R;
}

/// Ends the runtime, together with the ranks that are alive. It has ended even if this fails.
pub(crate) fn finalize(job: &impl Job) -> Result<()> {
    let met = job.meet(FINALIZE, None, FOR_EVER);
    job.stop_working();
    if met.is_ok() {
        // Others need this rank's answers to empty their connections. All work is done by now, so
        // a failure costs nothing.
        job.with_health(|_, transport| transport.flush_endpoints());
        job.wait_until(BRIEFLY, Engine::are_endpoints_flushed);
        let _ = job.meet(LEAVING, None, FOR_EVER);
    }
    if !met.as_ref().is_err_and(Error::is_resumable) {
        // This keeps a rank from mistaking another's leaving for a death. It is brief, because
        // nothing confirms a job's last message, and a survivor may be waiting in some other call.
        let alive = job.with_health(|health, _| health.begin_to_leave());
        if job.meet(LEAVING, Some(&alive), BRIEFLY).is_ok() {
            // This rank's own last messages may still be queued, and others wait for them.
            job.wait_until(BRIEFLY, |transport| {
                alive.iter().all(|&rank| transport.has_sent(transport.rank(peer(rank)), None))
            });
        }
    }
    job.with_health(Health::end);
    met
}
