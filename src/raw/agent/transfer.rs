//! A transfer between the blocks of two agents, which can be posted again and again.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use super::blocks::Blocks;
use super::plan::Plan;
use super::startup::Agent;
use crate::agent::{Flight, checked_payload};
use crate::error::{Error, Result, ensure, error};
use crate::platform::Mutex;
use crate::wait::{Awaited, Polling, Wait};

/// A program cancels when a peer is stalled, so that wait has a limit even if others have none.
const TIME_TO_CANCEL: Duration = Duration::from_secs(2);

/// Moves picked blocks between any regions of an agent and any of one [`Peer`](crate::Peer), as one
/// request. It can be posted again whenever it is over, and threads may share it.
///
/// Dropping it cancels nothing. Revoking one of its local regions fails it, and frees that memory.
///
/// ```
/// use onesided::{Access, Agent, BlockRun, Config, Transfer, Wait};
///
/// let prefill = Agent::start(&Config::new().name("prefill"))?;
/// let cache = prefill.expose(vec![10_u8, 11, 20, 21, 30, 31], Access::Read)?;
/// let metadata = prefill.metadata()?;
///
/// // In another process:
/// let decode = Agent::start(&Config::new().name("decode"))?;
/// let room = decode.allocate::<u8>(4, Access::ReadWrite)?;
/// let peer = decode.connect(&metadata, Wait::new())?;
/// let ours = decode.blocks([BlockRun::dense(room.address(), 2, 2)])?;
/// let theirs = peer.blocks([BlockRun::dense(peer.regions()[0].start, 2, 3)])?;
/// let transfer = Transfer::read(&ours, &[0, 1], &theirs, &[2, 0])?;
/// transfer.post_and_notify(b"request 7")?;
/// transfer.wait(Wait::new())?;
/// assert_eq!(room.local().to_vec(), [30, 31, 10, 11]);
///
/// let heard = &prefill.wait_notifications(Wait::new())?[0];
/// assert_eq!((&*heard.sender, &*heard.payload), ("decode", &b"request 7"[..]));
/// # cache.free()?;
/// # onesided::Result::<()>::Ok(())
/// ```
pub struct Transfer {
    plan: Plan,
    /// The latest posting.
    flight: Mutex<Option<Arc<Flight>>>,
    agent: Agent,
}

/// The figures of a [`Transfer`]'s latest posting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransferStats {
    /// The bytes in all its blocks.
    pub bytes: usize,
    /// How many pairs of blocks are left once neighbours have been merged.
    pub pieces: usize,
    /// How long it took to post.
    pub post_time: Duration,
    /// The time from the start of the posting to its end, however late the program looked. `None`
    /// while it is under way.
    pub finish_time: Option<Duration>,
}

impl Transfer {
    /// Plans to copy block `remote_picks[i]` of `remote` to block `local_picks[i]` of `local`, for
    /// every `i`. The two must be equally long.
    pub fn read(
        local: &Blocks,
        local_picks: &[usize],
        remote: &Blocks,
        remote_picks: &[usize],
    ) -> Result<Self> {
        Self::new(false, (local, local_picks), (remote, remote_picks))
    }

    /// As [`read`](Self::read), in the other direction.
    pub fn write(
        local: &Blocks,
        local_picks: &[usize],
        remote: &Blocks,
        remote_picks: &[usize],
    ) -> Result<Self> {
        Self::new(true, (local, local_picks), (remote, remote_picks))
    }

    fn new(writes: bool, local: (&Blocks, &[usize]), remote: (&Blocks, &[usize])) -> Result<Self> {
        let plan = Plan::new(writes, local, remote).map_err(named)?;
        Ok(Self { plan, flight: Mutex::new(None), agent: local.0.agent.clone() })
    }

    /// Starts it, and waits for no peer. After an error nothing has started.
    pub fn post(&self) -> Result<()> {
        self.launch(None).map_err(named)
    }

    /// As [`post`](Self::post). Once all data has moved, and only then, the peer gets `payload` as a
    /// [notification](crate::Peer::notify). The transfer is over when that has arrived.
    pub fn post_and_notify(&self, payload: &[u8]) -> Result<()> {
        checked_payload(payload).and_then(|payload| self.launch(Some(payload))).map_err(named)
    }

    fn launch(&self, payload: Option<Vec<u8>>) -> Result<()> {
        let runtime = self.agent.0.runtime()?;
        let mut latest = self.flight.lock();
        let is_busy = latest.as_ref().is_some_and(|flight| !self.advance(flight));
        ensure!(!is_busy, Epoch, "it is still under way; wait for it or cancel it first");
        self.plan.check()?;
        // SAFETY: a flight issues only if its local regions stand, and their revocation waits for it.
        let operations = unsafe { self.plan.issue() };
        let flight =
            runtime.flights.launch((&self.plan.ends, payload), operations, &runtime.transport)?;
        *latest = Some(flight);
        self.hand_over();
        Ok(())
    }

    /// Whether it has finished. It does not block, and fails if the transfer has.
    pub fn test(&self) -> Result<bool> {
        let flight = self.latest()?;
        let outcome = flight.tell().or_else(|| {
            self.agent.0.runtime.poll();
            let outcome = self.outcome(&flight);
            self.hand_over();
            outcome
        });
        Ok(outcome.transpose().map_err(named)?.is_some())
    }

    /// Waits until it has finished. A timeout cancels nothing.
    pub fn wait(&self, wait: Wait) -> Result<()> {
        let (flight, runtime) = (self.latest()?, &self.agent.0.runtime);
        runtime.wait(self.awaited("transfer"), wait, || self.outcome(&flight))?.map_err(named)
    }

    /// [`wait`](Self::wait) as a future, for any executor. It times out as the settings say.
    pub async fn finished(&self) -> Result<()> {
        let (flight, mut polling) = (self.latest()?, Polling::default());
        let polled = poll_fn(|context| {
            let waiter = (self.awaited("transfer"), context.waker());
            let (outcome, keep) = (|| self.outcome(&flight), |it: &_| flight.wake_when_over(it));
            self.agent.0.runtime()?.poll_until(&mut polling, waiter, outcome, keep)
        });
        polled.await?.map_err(named)
    }

    /// Stops it. Once this has succeeded, its blocks are no longer touched on either side.
    ///
    /// True if all its data had moved, and its notification is then still delivered. If not, the
    /// destination holds any part of the data, nobody is notified, and waits fail with
    /// [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    ///
    /// A write waits for what has left to land, and the `rdma` route for what the adapter has. So a
    /// stalled peer makes those time out, after two seconds if no other limit is set. The transfer
    /// stays stopped, and the call may be repeated. If the peer was lost or given up before it had
    /// confirmed a write, the call fails for good, and only the local blocks are known to be free.
    pub fn cancel(&self, wait: Wait) -> Result<bool> {
        let runtime = self.agent.0.runtime()?;
        let Some(flight) = self.flight.lock().clone() else { return Ok(false) };
        if !self.advance(&flight) {
            runtime.progress();
            let cancelled = error!(Cancelled, "it has been cancelled");
            let is_free = runtime.flights.stop(&flight, cancelled, &runtime.transport);
            self.hand_over();
            runtime.wake();
            let wait = wait.timeout(runtime.timeout_of(wait).unwrap_or(TIME_TO_CANCEL));
            let is_quiet = || (self.advance(&flight) || flight.has_moved_all()).then_some(());
            runtime.wait(self.awaited("cancel"), wait, is_quiet).map_err(|late| {
                let state = match is_free {
                    true => "the local blocks are free, and what has left may still land",
                    false => "the local blocks are still in use",
                };
                let peer = self.peer_name();
                Error::new(late.kind(), format_args!("cancel: {peer} has not answered; {state}"))
            })?;
        }
        ensure!(
            !flight.may_still_land(),
            PeerFailed,
            "cancel: the line to {} is gone; the local blocks are free, and what had left may still land",
            self.peer_name()
        );
        Ok(flight.has_moved_all())
    }

    /// Its size, and the times of its latest posting.
    pub fn stats(&self) -> Result<TransferStats> {
        let (Plan { bytes, pieces, .. }, (post_time, finish_time)) =
            (&self.plan, self.latest()?.times());
        Ok(TransferStats { bytes: *bytes, pieces: *pieces, post_time, finish_time })
    }

    fn latest(&self) -> Result<Arc<Flight>> {
        self.agent.0.runtime()?;
        self.flight.lock().clone().ok_or_else(|| error!(Epoch, "transfer: it has not been posted"))
    }

    fn outcome(&self, flight: &Flight) -> Option<Result<()>> {
        self.advance(flight).then(|| flight.tell())?
    }

    fn advance(&self, flight: &Flight) -> bool {
        let runtime = &self.agent.0.runtime;
        let is_over = runtime.flights.is_over(flight, &runtime.transport);
        runtime.send_queued();
        is_over
    }

    /// Leaves the rest to the agent's thread, in case the program goes away.
    fn hand_over(&self) {
        self.agent.0.runtime.send_queued();
        self.agent.0.runtime.leave(&self.plan.ends.contact.door.peer);
    }

    fn peer_name(&self) -> &str {
        &self.plan.ends.contact.door.peer.name
    }

    fn awaited<'a>(&'a self, call: &'a str) -> Awaited<'a> {
        let peer = Some(&self.plan.ends.contact.door.peer);
        Awaited { others: self.peer_name(), peer, ..Awaited::call(call) }
    }
}

fn named(error: Error) -> Error {
    error.during("transfer")
}

impl fmt::Debug for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transfer").field("bytes", &self.plan.bytes).finish_non_exhaustive()
    }
}
