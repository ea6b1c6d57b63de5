//! Asking a rank that keeps a collective waiting which call it is in.
//!
//! Calls on different windows and groups send each other nothing, and other threads may yet make
//! the matching ones. So the answer only explains a timeout, unless the rank is ending the job.

use std::collections::HashMap;

use slab::Slab;

use crate::link::Outbox;
use crate::protocol::frame::{Header, Reader};

/// The call after which a rank makes no other.
pub(crate) const FINALIZE: &str = "finalize";

#[derive(Default)]
pub(crate) struct Inquiries {
    /// The collective calls in which this rank's threads have been waiting for a while.
    pub waiting_in: Slab<String>,
    /// By rank, the answer to the latest question.
    answers: HashMap<usize, String>,
}

impl Inquiries {
    pub fn ask(&mut self, rank: usize, outbox: &mut Outbox) {
        if outbox.is_drained(rank) {
            let packet = outbox.packet();
            outbox.send(rank, Header { kind: Header::QUESTION, ..Header::default() }, packet);
        }
    }

    pub fn answer(&self, to: usize, outbox: &mut Outbox) {
        let mut packet = outbox.packet();
        let call = self.waiting_in.iter().next().map_or("", |(_, call)| call);
        packet.bytes.extend_from_slice(call.as_bytes());
        outbox.send(to, Header { kind: Header::ANSWER, ..Header::default() }, packet);
    }

    pub fn receive(&mut self, from: usize, answer: Reader) {
        self.answers.insert(from, String::from_utf8_lossy(&answer.to_vec()).into());
    }

    /// The call that `rank` was in, if it has answered since the last look.
    pub fn take_answer(&mut self, rank: usize) -> Option<String> {
        self.answers.remove(&rank)
    }
}
