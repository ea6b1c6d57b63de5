//! Finding out whether a dead rank has jammed this rank's queue in UCX's shared memory.
//!
//! All senders share that queue. One that dies between claiming a slot and filling it holds up every
//! later message for good, and UCX reports nothing. So after a death, this rank sends itself an echo
//! through the queue: once that is out, so is every slot that the dead rank claimed. A rank that
//! cannot show this ends its process.

use std::fmt::Display;

use super::ending::exit;
use crate::network::Network;
use crate::platform::Net;
use crate::transport::Engine;

/// A live sender holds a slot for one copy, unless it loses its processor. Looks are 200 ms apart.
const LOOKS_AT_A_STANDSTILL: u32 = 15;
const QUEUE: &str = "this rank's queue in UCX's shared memory";

pub(super) struct JamCheck {
    rank: usize,
    /// The death for which the oldest echo was sent.
    suspect: usize,
    standstills: u32,
}

impl JamCheck {
    pub fn new(rank: usize) -> Self {
        Self { rank, suspect: rank, standstills: 0 }
    }

    /// Does nothing if `network` has no queue in shared memory.
    pub fn start(&mut self, dead: usize, network: &Net) {
        if !network.awaits_echo() {
            (self.suspect, self.standstills) = (dead, 0);
        }
        if let Err(cause) = network.send_echo() {
            self.leave(format_args!(
                "rank {dead} may have jammed {QUEUE}, which cannot be checked ({cause})"
            ));
        }
    }

    /// One look for the echoes, if any is missing. True if so.
    pub fn look(&mut self, transport: &Engine) -> bool {
        if !transport.with_network(Network::awaits_echo) {
            return false;
        }
        self.standstills += u32::from(transport.receive_all());
        if transport.with_network(Network::awaits_echo) && self.standstills >= LOOKS_AT_A_STANDSTILL
        {
            let suspect = self.suspect;
            self.leave(format_args!("rank {suspect} died while writing to {QUEUE}"));
        }
        true
    }

    /// An error would not do: posted operations cannot be withdrawn, so their buffers would never
    /// be free, and the other ranks would go on waiting for this one.
    fn leave(&self, reason: impl Display) -> ! {
        let reason = format!("cannot go on, because {reason}; UCX_TLS=^sm avoids that queue");
        exit(self.rank, 1, reason, || {})
    }
}
