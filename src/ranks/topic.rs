//! What ranks send each other, besides operations and the mail of collective calls.

use bytemuck::{CheckedBitPattern, checked};

use super::table::peer;
use crate::transport::{Engine, Subject};

#[derive(Clone, Copy, PartialEq, CheckedBitPattern)]
#[repr(u32)]
pub(crate) enum Topic {
    /// The tag is a rank that has died.
    DeathNotice,
    /// Carries nothing, but makes the network notice a dead receiver.
    Ping,
    /// These four are for the directory. The tag is a window.
    CardWanted,
    Card,
    Post,
    /// A control word, and what to add to it.
    Signal,
    /// Asks for the receiver's status. The tag says how much of it, and the answer repeats that.
    Survey,
    /// The same from a watchdog, which holds back the receiver's own.
    Alarm,
    Status,
    /// The watchdog that asked has reported the receiver's long waits.
    Reported,
}

impl Topic {
    pub fn of(subject: Subject) -> Option<Self> {
        checked::try_cast(subject.topic).ok()
    }

    pub fn send(self, transport: &Engine, to: usize, tag: u64, bytes: &[u8]) {
        transport.send(transport.rank(peer(to)), Subject { topic: self as u32, tag }, bytes)
    }

    /// Sends an empty message, unless earlier ones have yet to leave, so that repeats do not pile up.
    pub fn send_unless_backed_up(self, transport: &Engine, to: usize) {
        if transport.has_sent(transport.rank(peer(to)), None) {
            self.send(transport, to, 0, &[]);
        }
    }
}
