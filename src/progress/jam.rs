//! Finding out whether a dead rank has jammed this rank's queue in UCX's shared memory.
//!
//! All senders share that queue. One that dies between claiming a slot and filling it holds up every
//! later message for good, and UCX reports nothing. So after a death, this rank sends itself an echo
//! through the queue: once that is out, so is every slot that the dead rank claimed. A rank that
//! cannot show this ends its process.

use std::fmt::Display;

use crate::error::Result;
use crate::ucx::{EchoSender, Worker};

/// A live sender holds a slot for one copy, unless it loses its processor. Looks are 200 ms apart.
const LOOKS_AT_A_STANDSTILL: u32 = 15;
const QUEUE: &str = "this rank's queue in UCX's shared memory";

pub(super) struct JamCheck {
    rank: usize,
    /// `None` until a death, and again once all echoes are back.
    probe: Option<Probe>,
}

struct Probe {
    /// The death for which the oldest echo was sent.
    suspect: usize,
    senders: Vec<EchoSender>,
    echoes_out: usize,
    standstills: u32,
}

impl JamCheck {
    pub fn new(rank: usize) -> Self {
        Self { rank, probe: None }
    }

    /// Does nothing if `worker` has no queue in shared memory.
    pub fn start(&mut self, dead: usize, worker: &Worker) {
        if worker.has_shared_queue()
            && let Err(cause) = self.send_echoes(dead, worker)
        {
            self.leave(format_args!(
                "rank {dead} may have jammed {QUEUE}, which cannot be checked ({cause})"
            ));
        }
    }

    fn send_echoes(&mut self, suspect: usize, worker: &Worker) -> Result<()> {
        let probe = self.probe.get_or_insert(Probe {
            suspect,
            senders: Vec::new(),
            echoes_out: 0,
            standstills: 0,
        });
        for queue in worker.shared_queues().skip(probe.senders.len()) {
            probe.senders.push(EchoSender::new(worker, queue, self.rank)?);
        }
        probe.echoes_out += probe.senders.len();
        probe.senders.iter().try_for_each(EchoSender::send)
    }

    pub fn is_running(&self) -> bool {
        self.probe.is_some()
    }

    /// Sends the echoes that found the queue full. True if any left.
    pub fn resend(&self) -> bool {
        let senders = self.probe.iter().flat_map(|probe| &probe.senders);
        senders.filter(|sender| sender.progress()).count() > 0
    }

    pub fn count_echo(&mut self) {
        self.probe.take_if(|probe| {
            probe.echoes_out -= 1;
            probe.echoes_out == 0
        });
    }

    /// Records a look at which nothing moved.
    pub fn count_standstill(&mut self) {
        let Some(probe) = &mut self.probe else { return };
        probe.standstills += 1;
        if probe.standstills >= LOOKS_AT_A_STANDSTILL {
            let suspect = probe.suspect;
            self.leave(format_args!("rank {suspect} died while writing to {QUEUE}"));
        }
    }

    /// An error would not do: posted operations cannot be withdrawn, so their buffers would never
    /// be free, and the other ranks would go on waiting for this one.
    fn leave(&self, reason: impl Display) -> ! {
        let line = format!(
            "onesided: rank {}: cannot go on, because {reason}; UCX_TLS=^sm avoids that queue\n",
            self.rank
        );
        eprint!("{line}");
        // SAFETY: ends the process, without exit handlers that other threads may be racing with.
        unsafe { libc::_exit(1) }
    }
}
