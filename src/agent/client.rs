//! An agent as its runtime's client: what it does about news, and by the clock.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::exports::Exports;
use super::flight::Flights;
use super::greeting::Refusal;
use super::imports::Imports;
use super::inbox::Inbox;
use super::line::Line;
use super::listener::Listener;
use crate::config::Settings;
use crate::error::{Result, report};
use crate::platform::{Mutex, Poller};
use crate::transport::{Engine, Message, News, Role};
use crate::wait::{Awaited, Client, LongWait};

/// Its locks come before those of peers, in the order of the fields. No operation on a single region
/// takes them.
pub(crate) struct AgentState {
    pub(super) id: u128,
    pub(super) name: String,
    pub(super) poller: Arc<Poller>,
    /// Made with the first region, so that an agent which only opens others' has no open port.
    pub(super) listener: Mutex<Option<Listener>>,
    pub(super) exports: Mutex<Exports>,
    pub(super) imports: Mutex<Imports>,
    pub flights: Arc<Flights>,
    pub inbox: Arc<Mutex<Inbox>>,
    watchdog: Option<Duration>,
    /// One report stands for all the waits that had begun by then.
    last_report: Mutex<Option<Instant>>,
}

impl AgentState {
    pub(super) fn new(id: u128, poller: Arc<Poller>, settings: &Settings) -> Self {
        let (name, watchdog) =
            (settings.name.clone().unwrap_or(format!("{id:032x}")), settings.watchdog);
        let (flights, inbox) =
            (Arc::<Flights>::default(), Arc::new(Mutex::new(Inbox::new(settings.in_flight))));
        let exports = Mutex::new(Exports::new(inbox.clone(), flights.clone()));
        let (listener, imports, last_report) = Default::default();
        Self { id, name, poller, listener, exports, imports, flights, inbox, watchdog, last_report }
    }

    /// Listens, unless it does already. With `shm`, the processes of this host are offered rings.
    pub(super) fn listen(&self, address: SocketAddr, shm: bool) -> Result<SocketAddr> {
        let mut kept = self.listener.lock();
        let new = || Listener::new(address, shm.then_some(self.id), self.poller.clone());
        let listener = kept.take().map_or_else(new, Ok)?;
        Ok(kept.insert(listener).address)
    }

    fn take_caller(&self, token: u64, transport: &Engine) {
        let Some(listener) = &mut *self.listener.lock() else { return };
        if listener.step(token) {
            transport.bulletin.news.push(News::Edge(token));
        }
        for (caller, greeting) in listener.greeted.drain(..) {
            let mut exports = self.exports.lock();
            let is_ours = greeting.agent == self.id;
            match if is_ours { exports.check(greeting.key) } else { Err(Refusal::OtherAgent) } {
                Err(refusal) => caller.refuse(refusal),
                Ok(()) => {
                    let (who, local) =
                        ((Role::Guest, "a guest".into()), (transport, &*self.poller));
                    let line = caller.welcome().and_then(|ends| Line::new(ends, who, local).ok());
                    line.into_iter().for_each(|line| exports.add_guest(line));
                }
            }
        }
    }
}

impl Client for AgentState {
    fn hear(&self, news: News, transport: &Engine) -> bool {
        match news {
            News::Message(Message { from, subject, bytes }) => {
                let (grant, peer) = (subject.topic, |line: &Line| line.peer.clone());
                let guest = self.exports.lock().hear(from, grant, &bytes, transport).map(peer);
                let owner = || self.imports.lock().hear(from, grant, &bytes, transport).map(peer);
                guest.or_else(owner).iter().for_each(|peer| transport.resume(peer));
            }
            News::Lost(peer, error) => {
                log::debug!("{error}");
                self.exports.lock().lose_guest(peer, transport);
                self.imports.lock().lose_owner(peer, &error, transport);
            }
            News::Retired(grant) => self.imports.lock().forget(grant, transport),
            News::Ended(flight) => self.flights.hear(flight, transport),
            News::Edge(token) => self.take_caller(token, transport),
        }
        false
    }

    fn watch(&self, now: Instant, transport: &Engine) -> bool {
        let unheard = self.listener.lock().as_mut().map(|listener| listener.tidy(now));
        unheard
            .into_iter()
            .flatten()
            .for_each(|token| transport.bulletin.news.push(News::Edge(token)));
        self.exports.lock().sweep(transport);
        self.imports.lock().sweep_contacts(transport);
        self.imports.lock().hang_up_idle(now, transport);
        false
    }

    fn review(&self, wait: &mut LongWait, awaited: &Awaited, _: &Engine) -> Result<()> {
        let (waited, whom) = (wait.waited, awaited.others);
        if self.watchdog.is_some_and(|limit| waited >= limit)
            && let last = &mut *self.last_report.lock()
            && last.is_none_or(|last| last < wait.start)
        {
            *last = Some(wait.start + waited);
            report(format_args!(
                "an agent has waited {waited:.1?} in {awaited} for {whom}, and goes on waiting"
            ));
        }
        Ok(())
    }

    fn next_review(&self, wait: &LongWait, _: &Awaited) -> Duration {
        self.watchdog.and_then(|limit| limit.checked_sub(wait.waited)).unwrap_or(Duration::MAX)
    }
}
