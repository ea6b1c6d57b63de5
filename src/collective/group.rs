//! A group of ranks, on which one collective call runs at a time.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};

use super::circle::{Circle, OUT_OF_STEP};
use super::exchange::{Exchange, Part};
use super::signature::{Digest, Signature, mix};
use super::stream;
use crate::data::{Element, Op};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::platform::{Mutex, QuickMutex};
use crate::profile::{CallKind, Span};
use crate::ranks::Members;
use crate::wait::{Runtime, Wait};

/// How many bytes a rank sends in its letters, beyond which streams are quicker. Letters are copied
/// more often, and streams need one more message.
const LETTERS_ON_ONE_HOST: usize = 1 << 10;
const LETTERS_ON_A_NETWORK: usize = 64 << 10;
/// A part of this size is always worth a place in a letter.
const SMALL_PART: usize = 32;

pub(crate) struct Group {
    circle: Circle,
    /// The most bytes that this rank may have for each of the others, and still send them in letters.
    /// No call relies on the others having the same number.
    pub(super) small: usize,
    turn: SharedTurn,
    groups: GroupTable,
}

/// The turns, by context, of all groups of the job that exist or have a call unfinished.
type GroupTable = Arc<Mutex<HashMap<u64, SharedTurn>>>;
/// The turn to make a call, unless a thread has taken it.
type SharedTurn = Arc<QuickMutex<Option<Box<Turn>>>>;

#[derive(Default)]
struct Turn {
    exchange: Exchange,
    unfinished: Option<Unfinished>,
}

enum Unfinished {
    /// A panic cut the call short.
    Unwound,
    /// A barrier that stopped waiting, and may be called again.
    Paused(String),
    /// The call's messages may still arrive, and no later call may take them for its own.
    Abandoned(String, Error),
}

impl Deref for Group {
    type Target = Circle;

    #[inline]
    fn deref(&self) -> &Circle {
        &self.circle
    }
}

impl Group {
    pub fn new(runtime: Arc<Runtime>, members: Members, rank: usize, context: u64) -> Self {
        Self::among(Circle { runtime, members, rank, context }, Arc::default())
    }

    fn among(circle: Circle, groups: GroupTable) -> Self {
        let is_near = |rank| circle.runtime.ranks.host.distance(rank).is_near();
        let letters = match circle.members.iter().all(is_near) {
            true => LETTERS_ON_ONE_HOST,
            false => LETTERS_ON_A_NETWORK,
        };
        let small = SMALL_PART.max(letters / (circle.size() - 1).max(1));
        let unused = || Arc::new(QuickMutex::new(Some(Box::default())));
        let turn = groups.lock().entry(circle.context).or_insert_with(unused).clone();
        Self { circle, small, turn, groups }
    }

    pub fn subgroup(&self, ranks: &[usize], tag: u64) -> Result<Self> {
        let mut sorted = ranks.to_vec();
        sorted.sort_unstable();
        let (last, size) = (sorted.last().copied().unwrap_or(0), self.size());
        ensure!(
            last < size,
            Rank,
            "subgroup: rank {last} is not in the group, which has {size} ranks"
        );
        if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(error!(Rank, "subgroup: rank {} is listed twice", pair[0]));
        }
        let rank = ranks.iter().position(|&rank| rank == self.rank);
        let rank = rank.ok_or_else(|| {
            error!(Rank, "subgroup: the caller, rank {}, is not listed", self.rank)
        })?;
        let members: Arc<[usize]> = ranks.iter().map(|&rank| self.members.get(rank)).collect();
        let context =
            members.iter().fold(mix(self.context, tag), |context, &rank| mix(context, rank as u64));
        let (runtime, members) = (self.runtime.clone(), Members::Listed(members));
        Ok(Self::among(Circle { runtime, members, rank, context }, self.groups.clone()))
    }

    /// If it times out, calling it again resumes it.
    pub fn barrier(&self, name: &str, wait: Wait) -> Result<()> {
        let mut call = self.begin_or_resume(Signature::named(name), true)?;
        let signature = call.signature;
        match call.turn().exchange.run(self, &signature, wait) {
            Err(error) if error.is_resumable() => {
                call.turn().unfinished = Some(Unfinished::Paused(name.into()));
                Err(error)
            }
            outcome => outcome.map_err(|cause| call.abandon(cause))?,
        }
    }

    /// Takes part in a call that this rank cannot make, so that it fails on all.
    pub fn refuse(&self, cause: Error) -> Error {
        let name = format!("a call that failed ({cause})");
        let _ = self.begin(&name).and_then(|mut call| call.exchange(Wait::new()));
        cause
    }

    /// Begins a collective call, which has the group to itself until it is dropped.
    pub fn begin<'a>(&'a self, name: &'a str) -> Result<Collective<'a>> {
        self.begin_with(Signature::named(name))
    }

    #[inline(always)]
    pub(super) fn begin_with<'a>(&'a self, signature: Signature<'a>) -> Result<Collective<'a>> {
        self.begin_or_resume(signature, false)
    }

    /// Inlined, so that the name's share of the digest is a constant.
    #[inline(always)]
    fn begin_or_resume<'a>(
        &'a self,
        signature: Signature<'a>,
        resumes: bool,
    ) -> Result<Collective<'a>> {
        let name = signature.name;
        let profile = self.runtime.profile.as_ref();
        let _span =
            profile.and_then(|profile| profile.call(CallKind::collective(name)?, None, None));
        let mut shared = self.turn.lock();
        let turn = shared.as_mut().ok_or_else(|| {
            error!(
                Argument,
                "{name}: another thread is in a collective call on this group; give each its own subgroup and tag"
            )
        })?;
        match &turn.unfinished {
            None => turn.exchange.reset(signature.digest()),
            Some(Unfinished::Paused(paused)) if resumes && paused == name => {}
            Some(earlier) => return Err(earlier.refusal().during(name)),
        }
        turn.unfinished = None;
        Ok(Collective { group: self, signature, turn: shared.take(), is_streaming: false, _span })
    }

    /// Refuses a call, on all ranks, unless `root` is a member.
    #[inline]
    pub(super) fn check_root(&self, name: &str, root: Option<usize>) -> Result<()> {
        let size = self.size();
        let Some(root) = root.filter(|&root| root >= size) else { return Ok(()) };
        let cause = error!(Rank, "{name}: root {root} is not in the group, which has {size} ranks");
        Err(self.refuse(cause))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let mut groups = self.groups.lock();
        let is_idle = self.turn.lock().as_ref().is_some_and(|turn| turn.unfinished.is_none());
        if is_idle && Arc::strong_count(&self.turn) == 2 {
            groups.remove(&self.circle.context);
        }
    }
}

impl Unfinished {
    #[cold]
    fn refusal(&self) -> Error {
        match self {
            Self::Unwound => error!(Epoch, "a panic cut short an earlier call on this group"),
            Self::Paused(name) => {
                error!(Epoch, "an earlier {name} on this group did not finish; call it again first")
            }
            Self::Abandoned(_, cause) if cause.kind() == ErrorKind::PeerFailed => cause.clone(),
            Self::Abandoned(name, cause) => error!(
                Epoch,
                "an earlier {name} on this group did not finish, and only a barrier can be resumed; go on in a subgroup with a new tag ({cause})"
            ),
        }
    }
}

const HAS_THE_TURN: &str = "a call has the turn until it is dropped";

/// One collective call: an exchange or several, and the streams that follow.
pub(crate) struct Collective<'a> {
    group: &'a Group,
    signature: Signature<'a>,
    /// `None` only once it has been put back.
    turn: Option<Box<Turn>>,
    is_streaming: bool,
    _span: Option<Span<'a>>,
}

impl Collective<'_> {
    /// Returns every rank's part, in rank order. They may differ in length.
    pub fn allgather<T: Pod>(&mut self, mine: &[T], wait: Wait) -> Result<Vec<Vec<T>>> {
        self.restart();
        self.give(None, Part::Here(cast_slice(mine)));
        self.exchange(wait)?;
        let mut all = vec![Vec::new(); self.group.size()];
        self.letters().for_each(|(rank, part)| all[rank] = pod_collect_to_vec(part));
        Ok(all)
    }

    /// As [`Self::allgather`] among `ranks`, which are sorted and have this one among them. All
    /// ranks of the group take part, each with the list that it is on. No part is empty.
    pub fn allgather_among(
        &mut self,
        ranks: &[usize],
        mine: &[u8],
        wait: Wait,
    ) -> Result<Vec<Vec<u8>>> {
        self.restart();
        ranks.iter().for_each(|&rank| self.give(Some(rank), Part::Here(mine)));
        self.exchange(wait)?;
        let mut parts: Vec<_> = self.letters().collect();
        parts.sort_unstable_by_key(|&(rank, _)| rank);
        let is_complete = parts.iter().map(|(rank, _)| rank).eq(ranks);
        ensure!(is_complete, Protocol, "the ranks disagree on which of them share a host");
        Ok(parts.into_iter().map(|(_, part)| part.to_vec()).collect())
    }

    /// The bitwise AND of every rank's words, in messages that do not grow with the group.
    pub fn and_all(&mut self, mine: [u64; 4], wait: Wait) -> Result<[u64; 4]> {
        self.restart();
        self.turn().exchange.give_to_fold(bytemuck::bytes_of(&mine));
        self.exchange(wait)?;
        Ok(bytemuck::pod_read_unaligned(self.turn().exchange.folded()))
    }

    /// Adds a part to the exchange, for one rank or else for all.
    #[inline]
    pub(super) fn give(&mut self, to: Option<usize>, part: Part) {
        let me = self.group.rank;
        self.turn().exchange.give(me, to, part);
    }

    #[inline]
    pub(super) fn exchange(&mut self, wait: Wait) -> Result<()> {
        let (group, signature) = (self.group, self.signature);
        self.turn().exchange.run(group, &signature, wait).map_err(|cause| self.abandon(cause))?
    }

    /// What the exchange has brought, as [`Exchange::parts`] orders it.
    #[inline]
    pub(super) fn parts(&self) -> impl Iterator<Item = (usize, Part<'_>)> + Clone {
        self.turn.as_ref().expect(HAS_THE_TURN).exchange.parts(self.group.rank)
    }

    /// Those of the [`parts`](Self::parts) that came in letters.
    #[inline]
    pub(super) fn letters(&self) -> impl Iterator<Item = (usize, &[u8])> + Clone {
        self.parts().filter_map(|(rank, part)| match part {
            Part::Here(bytes) => Some((rank, bytes)),
            Part::Follows(_) => None,
        })
    }

    /// See [`stream::transfer`].
    pub(super) fn transfer<'a>(
        &mut self,
        sends: impl IntoIterator<Item = (usize, &'a [u8])>,
        receives: impl IntoIterator<Item = (usize, &'a mut [u8])>,
        reduction: Option<(Element, Op)>,
    ) -> Result<()> {
        self.is_streaming = true;
        stream::transfer(self.group, self.signature.name, sends, receives, reduction)
            .map_err(|cause| self.abandon(cause))
    }

    #[inline]
    fn turn(&mut self) -> &mut Turn {
        self.turn.as_mut().expect(HAS_THE_TURN)
    }

    /// Prepares another exchange of the same call.
    fn restart(&mut self) {
        let digest = self.signature.digest();
        self.turn().exchange.reset(digest);
    }

    /// Leaves the group for good, and fails the ranks that wait for this one, in this call or their
    /// next. They pass it on.
    #[cold]
    fn abandon(&mut self, cause: Error) -> Error {
        let (group, name, cause) = (self.group, self.signature.name, cause.for_good());
        // The others hear of a death by themselves.
        if cause.kind() != ErrorKind::PeerFailed {
            let words = cause.to_string();
            let own = || format!("rank {} gave up its {words}", group.members.get(group.rank));
            let reason = words.split_once(OUT_OF_STEP).map_or_else(own, |(_, first)| first.into());
            // Any rank may be waiting for a stream.
            let waits = |distance: &usize| self.is_streaming || distance.is_power_of_two();
            for to in (1..group.size()).filter(waits).map(|distance| group.behind(distance)) {
                group.with_mail(to, |mail| mail.send_letter(Digest::FAREWELL, reason.as_bytes()));
            }
        }
        self.turn().unfinished = Some(Unfinished::Abandoned(name.into(), cause.clone()));
        cause
    }
}

impl Drop for Collective<'_> {
    #[inline]
    fn drop(&mut self) {
        let turn = self.turn();
        match turn.unfinished {
            None if std::thread::panicking() => turn.unfinished = Some(Unfinished::Unwound),
            None => turn.exchange.trim(),
            Some(_) => {}
        }
        *self.group.turn.lock() = self.turn.take();
    }
}
