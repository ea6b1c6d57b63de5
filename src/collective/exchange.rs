//! The one pattern of messages with which every collective call begins: Bruck's, in which each rank
//! sends to those 1, 2, 4 and so on behind it.
//!
//! A letter is stamped with what its sender knows of the ranks' signatures, and holds the parts whose
//! way leads through its receiver. As all calls send alike, ranks that are in different ones still finish the
//! O(log p) rounds together. Each learns of the difference, and the group stays in step.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use super::circle::{Circle, out_of_step};
use super::signature::{Digest, Signature};
use crate::error::{Error, Result, error};
use crate::transport::Position;
use crate::wait::{Awaited, Wait};

/// Buffers that have grown past this are not kept for the next call.
const KEPT: usize = 256 << 10;
/// In place of a rank: the part is for all.
const EVERYONE: u32 = u32::MAX;
/// In place of a rank: the part is the bitwise AND of those of all ranks heard from so far.
const FOLDED: u32 = u32::MAX - 1;
/// Set in the length of a part whose bytes come later, as a stream.
const FOLLOWS: u64 = 1 << 63;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Label {
    from: u32,
    to: u32,
    len: u64,
}

/// What one rank has for another.
#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    Here(&'a [u8]),
    /// So many bytes follow as a stream.
    Follows(usize),
}

#[derive(Default)]
pub(super) struct Exchange {
    digest: Digest,
    /// The labelled parts that this rank has given or been sent.
    parts: Vec<u8>,
    letter: Vec<u8>,
    /// How many rounds' letters have been sent, and received.
    sent: u32,
    received: u32,
    /// The letters that did not leave at once.
    departures: Vec<(usize, Position)>,
    /// Whether the ranks have found that they differ, and are telling each other how.
    is_explaining: bool,
}

impl Exchange {
    #[inline]
    pub fn reset(&mut self, digest: Digest) {
        self.parts.clear();
        (self.digest, self.sent, self.received, self.is_explaining) = (digest, 0, 0, false);
    }

    /// Lets go of the memory of a large call.
    #[inline]
    pub fn trim(&mut self) {
        if self.parts.capacity().max(self.letter.capacity()) > KEPT {
            *self = Self::default();
        }
    }

    /// Adds a part from `me` to one rank, or else to all. An empty one is left out.
    #[inline]
    pub fn give(&mut self, me: usize, to: Option<usize>, part: Part) {
        let (len, bytes) = match part {
            Part::Here([]) => return,
            Part::Here(bytes) => (bytes.len() as u64, bytes),
            Part::Follows(len) => (len as u64 | FOLLOWS, &[][..]),
        };
        let label = Label { from: me as u32, to: to.map_or(EVERYONE, |to| to as u32), len };
        self.parts.extend_from_slice(bytes_of(&label));
        self.parts.extend_from_slice(bytes);
    }

    /// Makes `bits` the only part. The exchange leaves the AND of all ranks' in [`Self::folded`].
    pub fn give_to_fold(&mut self, bits: &[u8]) {
        self.parts.clear();
        self.parts.extend(bytes_of(&Label { from: 0, to: FOLDED, len: bits.len() as u64 }));
        self.parts.extend(bits);
    }

    pub fn folded(&self) -> &[u8] {
        &self.parts[size_of::<Label>()..]
    }

    /// The parts for `me`, each with its sender. Those for all come in the order of the ranks, from
    /// `me` on and round.
    #[inline]
    pub fn parts(&self, me: usize) -> impl Iterator<Item = (usize, Part<'_>)> + Clone {
        let mine = labelled(&self.parts).filter(move |(label, _)| label.is_for(me));
        mine.map(|(Label { from, len, .. }, whole)| match len & FOLLOWS {
            0 => (from as usize, Part::Here(&whole[size_of::<Label>()..])),
            _ => (from as usize, Part::Follows((len & !FOLLOWS) as usize)),
        })
    }

    /// The inner error says how the ranks differ. After a timeout, it goes on where it stopped.
    #[inline]
    pub fn run(&mut self, circle: &Circle, call: &Signature, wait: Wait) -> Result<Result<()>> {
        self.finish_rounds(circle, call.name, wait)?;
        if self.digest.is_mixed() { self.explain(circle, call, wait).map(Err) } else { Ok(Ok(())) }
    }

    fn finish_rounds(&mut self, circle: &Circle, name: &str, wait: Wait) -> Result<()> {
        while self.received < circle.rounds() {
            let distance = 1 << self.received;
            if self.sent == self.received {
                self.send(circle, distance);
                self.sent += 1;
            }
            let (from, known) = (circle.ahead(distance), self.parts.len());
            let awaited = Awaited { collective: true, ..circle.awaited(name, from) };
            let stamp = circle.runtime.wait(awaited, wait, || {
                circle.with_mail(from, |mail| mail.take_letter(&mut self.parts))
            })?;
            if stamp == Digest::FAREWELL {
                return Err(out_of_step(&self.parts[known..]).during(name));
            }
            self.digest = self.digest.merge(bytemuck::cast(stamp));
            if labelled(&self.parts[..known]).next().is_some_and(|(label, _)| label.to == FOLDED) {
                let (mine, theirs) = self.parts.split_at_mut(known);
                let pairs = mine.iter_mut().zip(theirs).skip(size_of::<Label>());
                pairs.for_each(|(mine, theirs)| *mine &= *theirs);
                self.parts.truncate(known);
            }
            self.received += 1;
        }
        circle.await_departures(&mut self.departures, name, wait)
    }

    fn send(&mut self, circle: &Circle, distance: usize) {
        let goes = |(label, _): &(Label, &[u8])| match label.to {
            EVERYONE => circle.between(circle.rank, label.from as usize) + distance < circle.size(),
            FOLDED => true,
            // A part takes one step for each bit of its distance, the lowest first.
            to => circle.between(to as usize, circle.rank) & (2 * distance - 1) == distance,
        };
        let mut letter = &self.parts;
        if !labelled(letter).all(|part| goes(&part)) {
            self.letter.clear();
            labelled(letter).filter(goes).for_each(|(_, whole)| self.letter.extend(whole));
            letter = &self.letter;
        }
        let (to, stamp) = (circle.behind(distance), bytemuck::cast(self.digest));
        let queued = circle.with_mail(to, |mail| mail.send_letter(stamp, letter));
        self.departures.extend(queued.map(|position| (to, position)));
    }

    /// Gathers every rank's signature in words, and names two that differ.
    #[cold]
    fn explain(&mut self, circle: &Circle, call: &Signature, wait: Wait) -> Result<Error> {
        if !self.is_explaining {
            self.reset(self.digest);
            self.is_explaining = true;
            let words = [bytes_of(&call.digest()), call.to_string().as_bytes()].concat();
            self.give(circle.rank, None, Part::Here(&words));
            self.finish_rounds(circle, call.name, wait)?;
        }
        let mut calls = Vec::from_iter(self.parts(circle.rank).filter_map(|(rank, part)| {
            let Part::Here(part) = part else { return None };
            let (digest, words) = part.split_at_checked(size_of::<Digest>())?;
            Some((circle.members.get(rank), pod_read_unaligned(digest), words))
        }));
        calls.sort_unstable_by_key(|&(rank, _, words)| (words, rank));
        let has_mixed_calls = self.digest.has_mixed_calls();
        let clash = |one: Digest, other| match has_mixed_calls {
            true => one.merge(other).has_mixed_calls(),
            false => one.merge(other).is_mixed(),
        };
        let pair = calls.iter().find_map(|one| {
            calls.iter().find(|other| clash(one.1, other.1)).map(|other| [one, other])
        });
        let describe = |(rank, _, words): &(usize, Digest, &[u8])| {
            format!("rank {rank} in {}", String::from_utf8_lossy(words))
        };
        let pair = pair.map(|pair| pair.map(describe).join(", and ")).unwrap_or_default();
        Ok(match has_mixed_calls {
            true => error!(Argument, "the ranks are in different collective calls: {pair}"),
            false => error!(Type, "the ranks give different types: {pair}"),
        })
    }
}

impl Label {
    #[inline]
    fn is_for(&self, rank: usize) -> bool {
        self.to == EVERYONE || self.to as usize == rank
    }
}

/// Each part's label, and its bytes with the label.
#[inline]
fn labelled(mut parts: &[u8]) -> impl Iterator<Item = (Label, &[u8])> + Clone {
    std::iter::from_fn(move || {
        let label: Label = pod_read_unaligned(parts.get(..size_of::<Label>())?);
        let len = if label.len & FOLLOWS == 0 { label.len as usize } else { 0 };
        Some((label, parts.split_off(..size_of::<Label>() + len)?))
    })
}
