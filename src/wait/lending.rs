//! The transport's calls for a thread that may go on computing afterwards. Each sees to it that
//! whatever it leaves undone gets done.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::client::Client;
use super::runtime::Runtime;
use crate::error::Result;
use crate::transport::{Channel, Issued, Mail, OpenRegion, Operation, Peer};

impl<C: Client + ?Sized> Runtime<C> {
    /// The one path of every operation. See [`Engine::issue`](crate::transport::Engine::issue).
    #[inline(always)]
    pub fn issue(
        &self,
        target: &OpenRegion,
        operation: &mut Operation,
        requested: bool,
        before_queueing: impl Fn(),
    ) -> Result<Issued> {
        let issued = self.transport.issue(target, operation, requested, before_queueing);
        self.leave(&target.peer);
        if self.transport.is_copying() {
            self.call_thread();
        }
        issued
    }

    #[inline(always)]
    pub fn with_channel<R>(
        &self,
        target: &OpenRegion,
        work: impl FnOnce(&mut Channel) -> Result<R>,
    ) -> Result<R> {
        let outcome = self.transport.with_channel(target, work);
        self.leave(&target.peer);
        outcome
    }

    #[inline(always)]
    pub fn with_used_channel<R>(
        &self,
        target: &OpenRegion,
        work: impl FnOnce(&mut Channel) -> R,
    ) -> Option<R> {
        let outcome = self.transport.with_used_channel(target, work);
        self.leave(&target.peer);
        outcome
    }

    #[inline(always)]
    pub fn with_mail<R>(&self, peer: &Arc<Peer>, tag: u64, work: impl FnOnce(&mut Mail) -> R) -> R {
        let outcome = self.transport.with_mail(peer, tag, work);
        self.leave(peer);
        outcome
    }

    /// To be called after any other work with a peer.
    #[inline(always)]
    pub fn leave(&self, peer: &Peer) {
        self.hand_over(peer.has_work());
    }

    /// Sends the messages that were queued under a lock.
    pub fn send_queued(&self) {
        self.hand_over(self.transport.pump());
    }

    #[inline(always)]
    fn hand_over(&self, has_work: bool) {
        if has_work {
            self.issued.store(true, Relaxed);
            self.wake();
        }
        if self.transport.bulletin.is_filled() {
            self.call_thread();
        }
    }
}
