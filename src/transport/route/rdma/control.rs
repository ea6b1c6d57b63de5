//! Gives locks, unlocks and signals their turn among a channel's operations.

use super::Rdma;
use super::order::Path;
use crate::protocol::ledger::Depth;
use crate::protocol::{Control, Ticket};
use crate::transport::link::Link;
use crate::transport::route::driver::Driver;

impl Rdma {
    /// False if the control, and all behind it, must wait.
    pub(super) fn start_control(
        &mut self,
        ticket: Ticket,
        control: Control,
        link: &mut Link,
    ) -> bool {
        let (is_next, by_atomics) =
            (self.ledger.reached(Depth::Remote) + 1 == ticket, self.remote.terms.network_atomics);
        if !matches!(control, Control::Lock(_)) {
            self.wanted = self.wanted.max(ticket - 1);
        }
        match control {
            Control::Lock(lock) if by_atomics => {
                if !self.lock.acquire(lock, &mut self.port, &mut self.frames, link) {
                    return false;
                }
            }
            Control::Unlock(_) if !is_next => return false,
            Control::Unlock(lock) if by_atomics => self.lock.release(lock, &mut self.port, link),
            Control::Lock(_) | Control::Unlock(_) => {
                let framed = self.frames.control(control, link);
                self.frames.want_confirmation(framed);
                self.delegated.push_back((ticket, framed, Depth::Remote));
                // Nothing may pass the target's CPU until that has granted the lock.
                self.order.record(Path::Frames, 0..usize::MAX, ticket);
                return true;
            }
            _ => {
                self.signals.push_back((ticket, control));
                return true;
            }
        }
        self.ledger.release(ticket, Depth::Remote);
        true
    }
}
