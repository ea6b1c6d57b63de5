//! The members of a group, as one of them counts the others.

use std::sync::Arc;

use crate::error::{Error, Result, error};
use crate::ranks::{Members, peer};
use crate::transport::{Mail, Peer, Position};
use crate::wait::{Awaited, Runtime, Scope, Wait};

/// How the error begins that another rank's farewell becomes.
pub(super) const OUT_OF_STEP: &str = "the ranks are out of step, because ";

#[cold]
pub(super) fn out_of_step(farewell: &[u8]) -> Error {
    error!(Protocol, "{OUT_OF_STEP}{}", String::from_utf8_lossy(farewell))
}

pub(crate) struct Circle {
    pub runtime: Arc<Runtime>,
    pub members: Members,
    /// This rank's place among `members`.
    pub rank: usize,
    /// Keeps this group's messages apart from those of others. Equal subgroups share it.
    pub context: u64,
}

impl Scope for Circle {
    fn id(&self) -> u64 {
        self.context
    }
}

impl Circle {
    #[inline]
    pub fn size(&self) -> usize {
        self.members.len()
    }

    #[inline]
    pub(super) fn rounds(&self) -> u32 {
        self.size().next_power_of_two().ilog2()
    }

    /// How far `to` is ahead of `from`.
    #[inline]
    pub(super) fn between(&self, from: usize, to: usize) -> usize {
        if from <= to { to - from } else { to + self.size() - from }
    }

    /// `distance` is at most the group's size.
    #[inline]
    pub(super) fn behind(&self, distance: usize) -> usize {
        self.between(distance, self.rank)
    }

    #[inline]
    pub(super) fn ahead(&self, distance: usize) -> usize {
        self.behind(self.size() - distance)
    }

    #[inline]
    pub(super) fn peer(&self, rank: usize) -> &Arc<Peer> {
        self.runtime.transport.rank(peer(self.members.get(rank)))
    }

    /// Lends this group's mail to and from `rank`.
    #[inline]
    pub(super) fn with_mail<R>(&self, rank: usize, work: impl FnOnce(&mut Mail) -> R) -> R {
        self.runtime.with_mail(self.peer(rank), self.context, work)
    }

    /// A wait for `rank` in the call `name`.
    #[inline]
    pub(super) fn awaited<'a>(&'a self, name: &'a str, rank: usize) -> Awaited<'a> {
        Awaited {
            rank: Some(self.members.get(rank)),
            members: &self.members,
            scope: Some(self),
            ..Awaited::call(name)
        }
    }

    /// There may be no thread to send what is left once a call returns.
    #[inline]
    pub(super) fn await_departures(
        &self,
        departures: &mut Vec<(usize, Position)>,
        name: &str,
        wait: Wait,
    ) -> Result<()> {
        while let Some(&(to, position)) = departures.last() {
            self.runtime.wait(self.awaited(name, to), wait, || {
                self.runtime.transport.has_sent(self.peer(to), Some(position)).then_some(())
            })?;
            departures.pop();
        }
        Ok(())
    }
}
