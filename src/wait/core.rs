//! What the runtime's one lock guards.

use super::switchboard::Switchboard;
use super::wakers::Wakers;
use crate::health::Health;
use crate::ranks::{Directory, Topic};
use crate::transport::{Engine, News, Rest};

pub(crate) struct Core {
    pub transport: Engine,
    pub health: Health,
    pub directory: Directory,
    /// Present in an agent, which has no ranks.
    pub switchboard: Option<Box<dyn Switchboard>>,
    pub(super) wakers: Wakers,
}

impl Core {
    pub(super) fn new(transport: Engine, health: Health) -> Self {
        let (directory, switchboard, wakers) = Default::default();
        Self { transport, health, directory, switchboard, wakers }
    }

    /// One round of progress. True if anything happened.
    #[inline]
    pub(super) fn progress(&mut self) -> bool {
        let served = self.switchboard.as_mut().is_some_and(|lines| lines.poll(&mut self.transport));
        (served | self.transport.poll()) && {
            self.take_news();
            true
        }
    }

    /// As [`Engine::poll_before_sleep`].
    pub(super) fn progress_before_sleep(&mut self) -> Rest {
        // The transport goes first, since what it sends may let the switchboard go on.
        let rest = self.transport.poll_before_sleep();
        let lines = self.switchboard.as_mut();
        if lines.is_some_and(|lines| lines.poll_before_sleep(&mut self.transport)) {
            self.transport.pump();
            return Rest::None;
        }
        rest
    }

    /// Hands what the transport has found to those whom it concerns.
    #[inline]
    pub(super) fn take_news(&mut self) {
        while let Some(news) = self.transport.next_news() {
            self.act_on(news);
        }
    }

    #[inline(never)]
    fn act_on(&mut self, news: News) {
        match news {
            News::Message(message) => match Topic::of(message.subject) {
                Some(topic @ (Topic::CardWanted | Topic::Card | Topic::Post | Topic::Signal)) => {
                    self.directory.receive(topic, message, &mut self.transport)
                }
                _ => self.health.receive(message, &mut self.transport),
            },
            News::Lost(peer, error) => match &mut self.switchboard {
                Some(lines) => lines.note_loss(peer, error, &mut self.transport),
                None => self.health.note_loss(peer.0 as usize, error, &mut self.transport),
            },
        }
        self.transport.pump();
    }
}
