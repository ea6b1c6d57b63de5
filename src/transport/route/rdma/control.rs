//! Gives locks, unlocks and signals their turn among a channel's operations.

use super::Rdma;
use super::order::Path;
use crate::error::Result;
use crate::protocol::ledger::Depth;
use crate::protocol::{Control, Ticket};
use crate::transport::route::driver::Driver;
use crate::transport::route::sender::Sender;

impl Rdma {
    /// False if the control, and all behind it, must wait.
    pub(super) fn start_control(
        &mut self,
        ticket: Ticket,
        control: Control,
        sender: &mut Sender,
    ) -> Result<bool> {
        let (is_next, by_atomics) =
            (self.ledger.reached(Depth::Remote) + 1 == ticket, self.remote.terms.network_atomics);
        if !matches!(control, Control::Lock(_)) {
            self.wanted = self.wanted.max(ticket - 1);
        }
        match control {
            Control::Lock(lock) if by_atomics => {
                if !self.lock.acquire(lock, &mut self.port, &mut self.frames, sender)? {
                    return Ok(false);
                }
            }
            Control::Unlock(_) if !is_next => return Ok(false),
            Control::Unlock(lock) if by_atomics => {
                self.lock.release(lock, &mut self.port, sender)?
            }
            Control::Lock(_) | Control::Unlock(_) => {
                let framed = self.frames.control(control, sender);
                self.frames.want_confirmation(framed);
                self.delegated.push_back((ticket, framed, Depth::Remote));
                // Nothing may pass the target's CPU until that has granted the lock.
                self.order.record(Path::Frames, 0..usize::MAX, ticket);
                return Ok(true);
            }
            _ => {
                self.signals.push_back((ticket, control));
                return Ok(true);
            }
        }
        self.ledger.release(ticket, Depth::Remote);
        Ok(true)
    }
}
