//! Asking a rank that keeps a collective waiting which call it is in.
//!
//! Calls on different windows and groups send each other nothing, and other threads may yet make
//! the matching ones. So the answer only explains a timeout, unless the rank is ending the job.

use std::collections::HashMap;

use slab::Slab;

use crate::ranks::Topic;
use crate::transport::Engine;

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
    pub fn ask(&self, rank: usize, transport: &mut Engine) {
        Topic::Question.send_unless_backed_up(transport, rank);
    }

    pub(super) fn answer(&self, to: usize, transport: &mut Engine) {
        let call = self.waiting_in.iter().next().map_or("", |(_, call)| call);
        Topic::Answer.send(transport, to, 0, call.as_bytes());
    }

    pub(super) fn receive(&mut self, from: usize, answer: &[u8]) {
        self.answers.insert(from, String::from_utf8_lossy(answer).into());
    }

    /// The call that `rank` was in, if it has answered since the last look.
    pub fn take_answer(&mut self, rank: usize) -> Option<String> {
        self.answers.remove(&rank)
    }
}
