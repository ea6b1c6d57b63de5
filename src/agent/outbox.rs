//! The notifications for one other agent, until it has said that they are in its inbox.

use std::collections::VecDeque;
use std::sync::Arc;

use super::message::{FIRST_ALLOWANCE, LONGEST_MESSAGE, Message, cost_of};
use crate::error::{Error, Result};
use crate::transport::{Engine, News, Peer};

pub(crate) struct Outbox {
    to: Arc<Peer>,
    grant: u32,
    /// Those that wait for an allowance.
    queued: VecDeque<Vec<u8>>,
    /// They are numbered from 1.
    pub last: u64,
    arrived: u64,
    /// The last that rides on no transfer, so that no transfer reports its loss.
    last_alone: u64,
    /// The numbers of those that do, each with its flight's.
    riders: VecDeque<(u64, u64)>,
    spent: u64,
    allowed: u64,
    failure: Option<Error>,
}

impl Outbox {
    pub(super) fn new(to: Arc<Peer>, grant: u32) -> Self {
        let (queued, last, arrived, last_alone, riders, spent, failure) = Default::default();
        let allowed = FIRST_ALLOWANCE;
        Self { to, grant, queued, last, arrived, last_alone, riders, spent, allowed, failure }
    }

    /// Whether another would leave at once.
    pub fn has_room(&self) -> bool {
        self.spent < self.allowed
    }

    /// Returns its number. `flight` is told when it has an outcome.
    pub fn push(
        &mut self,
        payload: Vec<u8>,
        flight: Option<u64>,
        transport: &Engine,
    ) -> Result<u64> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.last += 1;
        match flight {
            Some(flight) => self.riders.push_back((self.last, flight)),
            None => self.last_alone = self.last,
        }
        self.queued.push_back(payload);
        self.send(transport);
        Ok(self.last)
    }

    fn send(&mut self, transport: &Engine) {
        while self.has_room()
            && let Some(payload) = self.queued.pop_front()
        {
            self.spent += cost_of(&payload);
            let (mut rest, mut is_last) = (&payload[..], false);
            while !is_last {
                let piece;
                (piece, rest) = rest.split_at(rest.len().min(LONGEST_MESSAGE));
                is_last = rest.is_empty();
                Message::Notify { piece, is_last }.send(self.grant, &self.to, transport);
            }
        }
    }

    pub(super) fn hear_receipt(&mut self, arrived: u64, allowed: u64, transport: &Engine) {
        if self.failure.is_none() {
            (self.arrived, self.allowed) = (arrived.clamp(self.arrived, self.last), allowed);
            self.tell_riders(self.arrived, transport);
            self.send(transport);
        }
    }

    /// Gives up those that have not arrived. True if one of them rode on no transfer.
    pub(super) fn fail(&mut self, error: &Error, transport: &Engine) -> bool {
        self.failure.get_or_insert_with(|| error.clone());
        self.queued.clear();
        self.tell_riders(u64::MAX, transport);
        std::mem::take(&mut self.last_alone) > self.arrived
    }

    fn tell_riders(&mut self, until: u64, transport: &Engine) {
        while let Some((_, flight)) = self.riders.pop_front_if(|(number, _)| *number <= until) {
            transport.bulletin.news.push(News::Ended(flight));
        }
    }

    /// `Some` once all up to `number` have arrived, or one never will.
    pub fn outcome(&self, number: u64) -> Option<Result<()>> {
        if number <= self.arrived { Some(Ok(())) } else { self.failure.clone().map(Err) }
    }

    pub(super) fn unconfirmed(&self) -> u64 {
        if self.failure.is_some() { 0 } else { self.last - self.arrived }
    }
}
