//! What the transport has for its client, and for the program. Any lock may be held to add to it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::task::Waker;

use super::mailbox::Message;
use crate::error::Error;
use crate::network::PeerId;
use crate::platform::QuickMutex;

/// What a client has to hear of.
pub(crate) enum News {
    /// One that is no rank sends nothing more until it is [resumed](super::Engine::resume).
    Message(Message),
    /// All work with the peer has failed with this error.
    Lost(PeerId, Error),
    /// The region that its owner calls this has been [retired](super::Engine::retire), and is now closed.
    Retired(u32),
    /// The work that the client [watches](super::Channel::watch) under this number has ended.
    Ended(u64),
    /// A socket that the client has the poller watch, under this token, has changed.
    Edge(u64),
}

/// A queue that can be seen to be empty without its lock.
pub(crate) struct Tray<T> {
    is_filled: AtomicBool,
    items: QuickMutex<VecDeque<T>>,
}

impl<T> Default for Tray<T> {
    fn default() -> Self {
        Self { is_filled: false.into(), items: QuickMutex::default() }
    }
}

impl<T> Tray<T> {
    #[inline(always)]
    pub fn is_filled(&self) -> bool {
        self.is_filled.load(SeqCst)
    }

    pub fn push(&self, item: T) {
        let mut items = self.items.lock();
        items.push_back(item);
        if items.len() == 1 {
            self.is_filled.store(true, SeqCst);
        }
    }

    #[inline(always)]
    pub fn pop(&self) -> Option<T> {
        let mut items = self.is_filled().then(|| self.items.lock())?;
        self.is_filled.store(items.len() > 1, Release);
        items.pop_front()
    }
}

#[derive(Default)]
pub(crate) struct Bulletin {
    pub news: Tray<News>,
    /// Those of futures whose operations have ended. They are the program's code, as is the drop of
    /// a keeper, so both are taken out where no lock is held.
    pub wakers: Tray<Waker>,
    /// What kept memory valid that is now free.
    pub keepers: Tray<Box<dyn Send>>,
}

impl Bulletin {
    #[inline(always)]
    pub fn is_filled(&self) -> bool {
        self.news.is_filled() || self.wakers.is_filled() || self.keepers.is_filled()
    }
}
