//! What happens when a peer's lock is let go: all that the work under it has queued.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::Engine;
use crate::platform::QuickGuard;
use crate::protocol::frame::{self, Header};
use crate::transport::link::Batch;
use crate::transport::news::News;
use crate::transport::peer::{Peer, PeerState, Role};

/// One caller sends at most so many batches, however fast other threads queue more.
const MOST_BATCHES: usize = 256;

impl Engine {
    #[inline(always)]
    pub(super) fn with_peer<R>(
        &self,
        peer: &Arc<Peer>,
        work: impl FnOnce(&mut PeerState) -> R,
    ) -> R {
        let mut state = peer.state.lock();
        let outcome = work(&mut state);
        if state.link.is_stirred {
            self.settle(peer, state);
        }
        outcome
    }

    /// As [`Self::with_peer`], where no system call may be made. The next [`Self::pump`] makes them.
    #[inline]
    pub(super) fn with_peer_later<R>(
        &self,
        peer: &Arc<Peer>,
        work: impl FnOnce(&mut PeerState) -> R,
    ) -> R {
        let mut state = peer.state.lock();
        let outcome = work(&mut state);
        if state.link.is_stirred && !mem::replace(&mut state.link.is_put_off, true) {
            self.unsent.push(peer.clone());
        }
        outcome
    }

    /// Does what was put off. True if that leaves work for progress.
    #[inline]
    pub fn pump(&self) -> bool {
        let put_off = std::iter::from_fn(|| self.unsent.pop());
        let settled = put_off.inspect(|peer| _ = self.settle(peer, peer.state.lock()));
        settled.filter(|peer| peer.has_work()).count() > 0
    }

    /// Sends what is queued, says what the peer needs now, and lets it go. True if anything left.
    #[inline(always)]
    pub(super) fn settle(&self, peer: &Arc<Peer>, state: QuickGuard<PeerState>) -> bool {
        // Messages to a ring have mostly been written already.
        if state.link.has_queued() || state.channels.are_awaited() || !peer.has_network() {
            return self.settle_in_full(peer, state);
        }
        self.let_go(peer, state);
        false
    }

    #[inline(never)]
    fn let_go(&self, peer: &Arc<Peer>, mut state: QuickGuard<PeerState>) {
        let alert = state.link.alert.take();
        (state.link.is_stirred, state.link.is_put_off) = (false, false);
        peer.publish_attention(&state);
        drop(state);
        alert.inspect(|&whom| peer.carrier.alert(whom));
        if !peer.is_listed.load(SeqCst) && (peer.has_work() || peer.role != Role::Rank) {
            self.list(peer);
        }
    }

    #[inline(never)]
    fn settle_in_full(&self, peer: &Arc<Peer>, mut state: QuickGuard<PeerState>) -> bool {
        let mut batches = 0;
        self.discard_if_cut_off(peer, &mut state);
        while batches < MOST_BATCHES
            && let Some(mut batch) = state.link.take_batch()
        {
            let alert = state.link.alert.take();
            let has_moved = QuickGuard::unlocked(&mut state, || {
                alert.inspect(|&whom| peer.carrier.alert(whom));
                self.send_batch(peer, &mut batch)
            });
            batch.receipts.drain(..).for_each(|each| peer.absorb(&mut state, each, &self.bulletin));
            state.link.return_batch(batch);
            self.discard_if_cut_off(peer, &mut state);
            if !has_moved {
                break;
            }
            let PeerState { channels, link, .. } = &mut *state;
            channels.resume(link);
            batches += 1;
        }
        let PeerState { channels, link, .. } = &mut *state;
        let retired = channels.release_waiters(link, &self.bulletin);
        let (calls, is_cut_off) =
            (mem::take(&mut link.calls), mem::take(&mut state.is_newly_cut_off));
        self.let_go(peer, state);
        if is_cut_off {
            self.cut_off.push(peer.clone());
        }
        for opened in retired {
            self.bulletin.news.push(News::Retired(opened.remote.name().id));
        }
        for (first, address, queue) in calls {
            self.with_peer(self.rank(first), |PeerState { link, .. }| {
                let mut packet = link.packet();
                frame::write_turn(&mut packet.bytes, queue);
                link.send(address.header(Header::REPLY), packet);
            });
        }
        batches > 0
    }

    #[inline(always)]
    fn discard_if_cut_off(&self, peer: &Peer, state: &mut PeerState) {
        if !peer.has_network() {
            state.link.discard().into_iter().for_each(|it| peer.absorb(state, it, &self.bulletin));
        }
    }

    /// True if any of it has left.
    fn send_batch(&self, peer: &Peer, batch: &mut Batch) -> bool {
        let before = batch.packets.len() + batch.posts.len();
        if !batch.packets.is_empty() {
            peer.carrier.send(batch);
        }
        if !batch.posts.is_empty()
            && let Some(mut worker) = self.worker.try_lock().filter(|_| peer.has_network())
        {
            worker.post_all((peer.id, peer.address.get().map(|address| &**address)), batch);
        }
        batch.packets.len() + batch.posts.len() < before
    }

    /// Has rounds visit a peer.
    pub(super) fn list(&self, peer: &Arc<Peer>) {
        if !peer.is_listed.swap(true, SeqCst) {
            self.joining.push(peer.clone());
        }
    }
}
