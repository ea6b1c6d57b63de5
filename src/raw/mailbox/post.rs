//! A mailbox's letters on the transport's mail, and the waits for them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::ranks::peer;
use crate::raw::{Wait, World};
use crate::transport::Peer;
use crate::wait::{Awaited, Scope};

/// How long a rank that has failed stays to hear that its neighbours know.
const FAREWELL: Duration = Duration::from_secs(1);

/// What rides in a letter's header.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(super) struct Stamp {
    pub kind: u8,
    /// So many of the receiver's letters, of the generation `of`, have been handled.
    pub handled: u8,
    /// Counts the drains, and wraps.
    pub drain: u16,
    pub of: u32,
    /// For the two kinds of farewell, the rank to blame.
    pub generation: u32,
}

impl Stamp {
    /// Items, or none if the letter only returns credit.
    pub const ITEMS: u8 = 0;
    pub const REPORT: u8 = 1;
    pub const RESULT: u8 = 2;
    /// The sender has returned to the program, and handles nothing for now.
    pub const AWAY: u8 = 3;
    /// The sender's last letter, which says why in words.
    pub const GAVE_UP: u8 = 4;
    pub const DIED: u8 = 5;

    /// The error that a farewell stands for.
    pub fn failure(self, words: &[u8]) -> Error {
        let kind =
            if self.kind == Self::DIED { ErrorKind::PeerFailed } else { ErrorKind::Protocol };
        Error::new(kind, String::from_utf8_lossy(words)).about(self.generation as usize)
    }
}

pub(super) struct Post {
    pub world: World,
    /// What people call the collection.
    pub name: String,
    /// The same on all ranks, and unlike that of any other mail.
    pub tag: u64,
    /// Each lane's rank in the job, with its peer unless that is this process.
    lanes: Vec<(usize, Option<Arc<Peer>>)>,
}

impl Scope for Post {
    fn id(&self) -> u64 {
        self.tag
    }

    fn label(&self) -> Option<String> {
        Some(self.name.clone())
    }
}

impl Post {
    /// Collective. Ranks that differ in `name` all fail.
    pub fn open(world: &World, name: String, neighbours: &[usize]) -> Result<Self> {
        let group = &world.group;
        let me = group.members.get(group.rank);
        let mine = 1 << 63 | (me as u64) << 32 | u64::from(world.launch.tags.fetch_add(1, Relaxed));
        let offered = if group.rank == 0 { mine } else { u64::MAX };
        let [tag, ..] =
            group.begin(&format!("making {name}"))?.and_all([offered; 4], Wait::new())?;
        let lane =
            |rank| (rank, (rank != me).then(|| group.runtime.transport.rank(peer(rank)).clone()));
        let lanes = neighbours.iter().map(|&rank| lane(group.members.get(rank))).collect();
        Ok(Self { world: world.clone(), name, tag, lanes })
    }

    pub fn is_near(&self) -> bool {
        self.lanes.iter().all(|&(rank, _)| self.world.runtime().ranks.host.distance(rank).is_near())
    }

    /// Fails where no letter could be sent.
    pub fn check(&self) -> Result<()> {
        let is_own = self.world.runtime().process.is_current();
        ensure!(is_own, Resource, "a forked child has no part in {}", self.name);
        let has_ended = self.world.launch.finalized.load(Relaxed);
        ensure!(!has_ended, Epoch, "{} is used after finalize", self.name);
        Ok(())
    }

    pub fn send(&self, lane: usize, stamp: Stamp, bytes: &[u8]) {
        if let Some(peer) = &self.lanes[lane].1 {
            let stamp = bytemuck::cast(stamp);
            self.world.runtime().with_mail(peer, self.tag, |mail| mail.send_letter(stamp, bytes));
        }
    }

    /// Appends the lane's next letter to `bytes`.
    pub fn receive(&self, lane: usize, bytes: &mut Vec<u8>) -> Option<Stamp> {
        let peer = self.lanes[lane].1.as_ref()?;
        let stamp = self.world.runtime().with_mail(peer, self.tag, |mail| mail.take_letter(bytes));
        stamp.map(bytemuck::cast)
    }

    /// For a rank that is too busy to wait: does what a wait would, and looks for deaths.
    pub fn look_around(&self) -> Result<()> {
        self.world.poll();
        self.world.runtime().first_death(&self.world.group.members).map_or(Ok(()), Err)
    }

    /// Waits for a letter on any lane, of which `likeliest` is the one to blame for a timeout.
    pub fn await_letter(
        &self,
        call: &str,
        likeliest: Option<usize>,
        wait: Wait,
    ) -> Result<(usize, Stamp, Vec<u8>)> {
        let rank = likeliest.map(|lane| self.lanes[lane].0);
        let (awaited, mut bytes) =
            (Awaited { rank, collective: true, ..self.awaited(call) }, vec![]);
        let (lane, stamp) = self.world.runtime().wait(awaited, wait, || {
            (0..self.lanes.len()).find_map(|lane| Some((lane, self.receive(lane, &mut bytes)?)))
        })?;
        Ok((lane, stamp, bytes))
    }

    /// There may be no thread to send what is left once a call returns.
    pub fn await_departures(&self, call: &str, lanes: &[usize]) -> Result<()> {
        lanes.iter().try_for_each(|&lane| {
            let awaited = Awaited { rank: Some(self.lanes[lane].0), ..self.awaited(call) };
            self.world.runtime().wait(awaited, Wait::new(), || self.has_sent(lane).then_some(()))
        })
    }

    /// Tells the neighbours that this rank has failed, and they pass it on. Returns what they hear.
    pub fn announce(&self, drain: u16, cause: &Error, is_passed_on: bool) -> Error {
        let me = self.world.group.members.get(self.world.rank());
        let is_death = cause.kind() == ErrorKind::PeerFailed;
        let told = match is_passed_on || is_death {
            true => cause.clone(),
            false => {
                let cause = cause.clone().for_good();
                error!(Protocol, "rank {me} gave up {}: {cause}", self.name).about(me)
            }
        };
        let kind = if is_death { Stamp::DIED } else { Stamp::GAVE_UP };
        let blamed = told.rank().unwrap_or(me) as u32;
        let stamp = Stamp { kind, drain, generation: blamed, ..Stamp::default() };
        if self.check().is_ok() {
            let words = told.to_string();
            (0..self.lanes.len()).for_each(|lane| self.send(lane, stamp, words.as_bytes()));
        }
        told
    }

    /// Throws away the letters of `lanes` up to their farewells, so that none stays in the transport.
    /// A stalled neighbour holds that up for a moment at most.
    pub fn see_off(&self, mut lanes: Vec<usize>) {
        let runtime = self.world.runtime();
        let wait = Wait::new().timeout(runtime.settings.timeout.unwrap_or(FAREWELL).min(FAREWELL));
        if self.check().is_ok() {
            let _ = runtime.wait(self.awaited("giving up"), wait, || {
                lanes.retain(|&lane| !self.discard(lane));
                let has_sent = || (0..self.lanes.len()).all(|lane| self.has_sent(lane));
                (lanes.is_empty() && has_sent()).then_some(())
            });
        }
    }

    /// Throws away what a lane has brought. True if that ends with a farewell.
    fn discard(&self, lane: usize) -> bool {
        let last = std::iter::from_fn(|| self.receive(lane, &mut Vec::new())).last();
        self.lanes[lane].1.is_none() || last.is_some_and(|stamp| stamp.kind >= Stamp::GAVE_UP)
    }

    fn has_sent(&self, lane: usize) -> bool {
        let transport = &self.world.runtime().transport;
        self.lanes[lane].1.as_ref().is_none_or(|peer| transport.has_sent(peer, None))
    }

    fn awaited<'a>(&'a self, call: &'a str) -> Awaited<'a> {
        Awaited { members: &self.world.group.members, scope: Some(self), ..Awaited::call(call) }
    }
}

impl Drop for Post {
    fn drop(&mut self) {
        if self.check().is_ok() {
            (0..self.lanes.len()).for_each(|lane| _ = self.discard(lane));
        }
    }
}
