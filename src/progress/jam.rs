//! Finding out whether a dead rank has jammed this rank's queue in UCX's shared memory.
//!
//! All senders share that queue. One that dies between claiming a slot and filling it holds up every
//! later message for good, and UCX reports nothing. So after a death, this rank sends itself an echo
//! through the queue: once that is out, so is every slot that the dead rank claimed.

use crate::ucx::Worker;

/// A live sender holds a slot for one copy, unless it loses its processor. Looks are 200 ms apart.
const LOOKS_AT_A_STANDSTILL: u32 = 15;

#[derive(Default)]
pub(super) struct JamCheck {
    /// While echoes are out, the rank for which the first was sent.
    suspect: Option<usize>,
    senders: Vec<Worker>,
    echoes: usize,
    standstills: u32,
}

impl JamCheck {
    /// Does nothing if `worker` has no queue in shared memory.
    pub fn start(&mut self, dead: usize, worker: &Worker) {
        for queue in worker.shared_queues() {
            match worker.send_echo(queue) {
                Ok(sender) => {
                    self.senders.push(sender);
                    self.suspect.get_or_insert(dead);
                }
                Err(cause) => log::warn!("cannot check UCX's {queue} queue after a death: {cause}"),
            }
        }
    }

    pub fn is_running(&self) -> bool {
        self.suspect.is_some()
    }

    /// Sends the echoes that found the queue full. True if any left.
    pub fn resend(&self) -> bool {
        self.senders.iter().filter(|sender| sender.progress(&mut |_, _| {})).count() > 0
    }

    pub fn count_echo(&mut self) {
        self.echoes += 1;
        if self.echoes >= self.senders.len() {
            *self = Self::default();
        }
    }

    /// Records a look at which nothing moved. Returns the rank to blame once there were enough.
    pub fn count_standstill(&mut self) -> Option<usize> {
        let suspect = self.suspect?;
        self.standstills += 1;
        (self.standstills >= LOOKS_AT_A_STANDSTILL).then_some(suspect)
    }
}

/// An error would not do: posted operations cannot be withdrawn, so their buffers would never be
/// free, and the other ranks would go on waiting for this one.
pub(super) fn leave(rank: usize, culprit: usize) -> ! {
    let line = format!(
        "onesided: rank {rank}: cannot go on, because rank {culprit} died while writing to this \
         rank's queue in UCX's shared memory; UCX_TLS=^sm avoids that queue\n"
    );
    eprint!("{line}");
    // SAFETY: ends the process, without exit handlers that other threads may be racing with.
    unsafe { libc::_exit(1) }
}
