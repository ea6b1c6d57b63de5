//! Notices deaths, keeps the record of them, and passes them on.

use std::collections::BTreeSet;
use std::time::Duration;

use super::jam::JamCheck;
use super::polls::Polls;
use super::stalls::Stalls;
use crate::error::{Error, error};
use crate::ranks::{Host, Members, Topic, peer};
use crate::transport::{Engine, Message};

pub(crate) struct Health {
    pub stalls: Stalls,
    rank: usize,
    size: usize,
    /// In the order in which they were noticed, each with the error that names it.
    deaths: Vec<(usize, Error)>,
    /// Set once ranks may be leaving, when peers that vanish are no longer news for others.
    leaving: bool,
    /// Once the runtime has ended, every rank is out of reach.
    ended: Option<Error>,
    jam: JamCheck,
}

impl Health {
    pub fn new(host: &Host, size: usize, watchdog: Option<Duration>) -> Self {
        let (rank, stalls) = (host.rank, Stalls::new(host, size, watchdog));
        let (deaths, leaving, ended) = Default::default();
        Self { stalls, rank, size, deaths, leaving, ended, jam: JamCheck::new(rank) }
    }

    pub fn death_of(&self, rank: usize) -> Option<&Error> {
        self.first(|dead| dead == rank)
    }

    /// Whether every other rank has died.
    pub fn is_alone(&self) -> bool {
        (0..self.size).all(|rank| rank == self.rank || self.death_of(rank).is_some())
    }

    /// Whether every other rank has been seen to die, or is among those `gone`.
    pub fn has_outlived_all(&self, gone: impl Iterator<Item = usize>) -> bool {
        let dead = self.deaths.iter().map(|(rank, _)| *rank).chain(gone);
        dead.chain([self.rank]).collect::<BTreeSet<_>>().len() == self.size
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    /// The earliest death among some ranks, which is the likeliest cause of the later ones.
    pub fn first_death(&self, among: &Members) -> Option<&Error> {
        self.first(|dead| among.contains(dead))
    }

    fn first(&self, among: impl Fn(usize) -> bool) -> Option<&Error> {
        let death = self.deaths.iter().find(|(rank, _)| among(*rank));
        death.map(|(_, error)| error).or(self.ended.as_ref())
    }

    /// Records that the transport has lost a rank. Every death comes through here.
    pub fn note_loss(&mut self, dead: usize, error: Error, transport: &Engine) {
        log::warn!("{error}");
        self.deaths.push((dead, error));
        if self.leaving {
            return;
        }
        // The ranks at distances 1, 2, 4 and so on pass it on, so all know in log p hops.
        for distance in (0..usize::BITS).map(|bit| 1 << bit).take_while(|&step| step < self.size) {
            let mut successors = (distance..self.size).map(|step| (self.rank + step) % self.size);
            if let Some(listener) = successors.find(|&rank| self.death_of(rank).is_none()) {
                Topic::DeathNotice.send(transport, listener, dead as u64, &[]);
            }
        }
        transport.with_network(|network| self.jam.start(dead, network));
    }

    /// Acts on the end of a neighbour's process, after reading what it sent before.
    pub fn note_exit(&self, rank: usize, transport: &Engine) {
        if self.death_of(rank).is_none() {
            transport.receive_all();
            transport.lose(transport.rank(peer(rank)), "its process has ended");
        }
    }

    pub fn receive(&mut self, message: Message, transport: &Engine) {
        match Topic::of(message.subject) {
            Some(Topic::DeathNotice) if message.subject.tag < self.size as u64 => {
                let dead = transport.rank(peer(message.subject.tag as usize));
                transport.lose(dead, "another rank lost contact with it");
            }
            Some(topic @ (Topic::Survey | Topic::Alarm | Topic::Status | Topic::Reported)) => {
                self.stalls.receive(topic, &message, transport)
            }
            Some(_) => {}
            None => {
                transport.lose(transport.rank(message.from), "it sent a message on no known topic")
            }
        }
    }

    /// The nearest live rank below this one. If each pings that, every rank has a watcher.
    pub fn watched_rank(&self) -> Option<usize> {
        let mut below = (1..self.size).map(|step| (self.rank + self.size - step) % self.size);
        below.find(|&rank| self.death_of(rank).is_none()).filter(|_| !self.leaving)
    }

    /// Returns the watchdog's report on polls and foreign calls, if this rank is to print one now.
    pub fn look_out(&mut self, polls: &Polls, transport: &Engine) -> Option<String> {
        // Ranks that are leaving may not be there to answer.
        if self.leaving { None } else { self.stalls.look_out(polls, transport) }
    }

    /// Ends the process if a death has jammed its queue for good. True if there was cause to look.
    pub fn look_for_jam(&mut self, transport: &Engine) -> bool {
        self.jam.look(transport)
    }

    /// From now on, a rank that vanishes may only have left. Returns those that are alive.
    pub fn begin_to_leave(&mut self) -> Vec<usize> {
        self.leaving = true;
        (0..self.size).filter(|&rank| self.death_of(rank).is_none()).collect()
    }

    /// Every later call fails.
    pub fn end(&mut self, transport: &Engine) {
        transport.shut_down(self.ended.insert(error!(Epoch, "the runtime has been finalized")));
    }
}
