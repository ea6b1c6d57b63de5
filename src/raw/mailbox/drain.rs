//! Sends letters as credit allows, and handles those that arrive, until none is left.

use std::cmp::Reverse;
use std::mem;
use std::time::Duration;

use bytemuck::{bytes_of, pod_read_unaligned};

use super::grid::Grid;
use super::outbox::{Address, Letter, Outbox, Pressure};
use super::poll::Poll;
use super::post::{Post, Stamp};
use crate::error::{Error, Result, error};
use crate::raw::{Wait, World};

/// A letter for a ring is one piece of it. On a network, each costs system calls.
const LETTER_ON_ONE_HOST: usize = 16 << 10;
const LETTER_ON_A_NETWORK: usize = 64 << 10;
/// How many letters of a lane may be unhandled: a share of the first number, within the others.
const CREDIT: [usize; 3] = [32, 4, 8];
const LETTERS_PER_LOOK: u32 = 64;
/// A neighbour that handles nothing for this long is taken to be stalled.
const PATIENCE: Duration = Duration::from_secs(1);
const PATIENCE_IF_AWAY: Duration = Duration::from_millis(5);

/// Gets some items side by side, and may send more.
pub type Handler<'a> = dyn FnMut(&[u8], &mut Outbox) -> Result<()> + 'a;

/// Whether a neighbour is in a call that handles letters, as far as is known.
#[derive(Clone, Copy, Default, PartialEq)]
enum Presence {
    #[default]
    Away,
    Present,
    /// It is no longer waited for.
    Stalled,
}

#[derive(Default)]
struct Lane {
    /// The generations of the letters that the neighbour has not been heard to handle.
    flying: Vec<u32>,
    /// And of its letters that this rank has handled, and not yet said so.
    owed: Vec<u32>,
    presence: Presence,
    thinks_us_present: bool,
    has_said_farewell: bool,
}

/// Carries items of one size among the ranks of a group.
pub struct Mailbox {
    outbox: Outbox,
    /// The letters that wait to be handled, each with its lane, oldest first.
    inbox: Vec<(usize, Letter)>,
    /// Letters of the next drain, from ranks that have seen the end of this one.
    early: Vec<(usize, Stamp, Vec<u8>)>,
    lanes: Vec<Lane>,
    own_lane: usize,
    credit: usize,
    poll: Poll,
    post: Post,
    drain: u16,
    /// The total of a drain that has ended, until its last letters have left.
    ended: Option<u64>,
    handled: u32,
    /// Stays set if the handler panics.
    is_handling: bool,
    failure: Option<Error>,
}

impl Mailbox {
    /// Collectively creates one for items of `size`, which is not 0. All ranks give it the same `name`.
    pub fn create(world: &World, name: String, size: usize) -> Result<Self> {
        let grid = Grid::new(world.rank(), world.size());
        let (post, lanes) = (Post::open(world, name, &grid.neighbours)?, grid.neighbours.len());
        let longest = if post.is_near() { LETTER_ON_ONE_HOST } else { LETTER_ON_A_NETWORK };
        Ok(Self {
            inbox: Vec::new(),
            early: Vec::new(),
            lanes: Vec::from_iter((0..lanes).map(|_| Lane::default())),
            own_lane: grid.lane_to(grid.me),
            credit: (CREDIT[0] / lanes).clamp(CREDIT[1], CREDIT[2]),
            poll: Poll::new(grid.parent(), grid.children()),
            outbox: Outbox::new(grid, size, longest),
            post,
            drain: 0,
            ended: None,
            handled: 0,
            is_handling: false,
            failure: None,
        })
    }

    /// A number that is the same on all ranks, and unlike that of other mailboxes.
    pub(crate) fn id(&self) -> u64 {
        self.post.tag
    }

    /// Where the program's items go. Once a letter is full, it should [`Self::keep_pace`].
    #[inline(always)]
    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    /// Fails if the mailbox has.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Fails in a forked child, and after `finalize`.
    pub(crate) fn check_process(&self) -> Result<()> {
        self.post.check()
    }

    /// Sends and handles letters until there is room for more of the program's items. After a timeout
    /// it may be repeated, and any other error is [for good](Self::give_up).
    pub fn keep_pace(&mut self, call: &str, handler: &mut Handler) -> Result<()> {
        self.make_room(handler, |this| this.await_letter(call, Wait::new()))
    }

    /// As [`Self::keep_pace`], in a call that the other ranks need not be in. It never times out, but
    /// runs ahead of a neighbour that handles nothing, until that does.
    pub(crate) fn keep_pace_briefly(&mut self, call: &str, handler: &mut Handler) -> Result<()> {
        self.make_room(handler, |this| {
            let is_away = |lane: &Lane| lane.presence == Presence::Away && !lane.flying.is_empty();
            let is_brief = this.lanes.iter().any(is_away);
            let patience = if is_brief { PATIENCE_IF_AWAY } else { PATIENCE };
            match this.await_letter(call, Wait::new().timeout(patience)) {
                Err(error) if error.is_resumable() => {
                    let late = this.lanes.iter_mut().filter(|lane| !is_brief || is_away(lane));
                    late.for_each(|lane| lane.presence = Presence::Stalled);
                    Ok(())
                }
                outcome => outcome,
            }
        })
    }

    /// Ends such a call, so that no neighbour waits long for a rank that has gone on to other things.
    pub(crate) fn step_away(&mut self) {
        for lane in 0..self.lanes.len() {
            if mem::take(&mut self.lanes[lane].thinks_us_present) {
                self.return_credit(lane);
                self.send(lane, Stamp::AWAY, 0, &[]);
            }
        }
    }

    fn make_room(
        &mut self,
        handler: &mut Handler,
        wait: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.run(|this| {
            loop {
                while this.step(handler, true)? {}
                if this.has_room() {
                    return Ok(());
                }
                wait(this)?;
            }
        })
    }

    /// Collectively handles letters until no rank has any, and returns the sum of every rank's
    /// `number`. Errors are as for [`Self::keep_pace`].
    pub fn drain(&mut self, call: &str, handler: &mut Handler, number: u64) -> Result<u64> {
        self.run(|this| {
            loop {
                if let Some(total) = this.ended {
                    this.post.await_departures(call, &this.poll.children)?;
                    this.ended = None;
                    return Ok(total);
                }
                if !(this.step(handler, false)? || this.advance_poll(number)) {
                    this.await_letter(call, Wait::new())?;
                }
            }
        })
    }

    /// Ends the mailbox on all ranks. This and every later call of theirs fails.
    pub fn give_up(&mut self, cause: &Error) {
        if self.failure.is_some() {
            return;
        }
        let is_passed_on = self.lanes.iter().any(|lane| lane.has_said_farewell);
        let told = self.post.announce(self.drain, cause, is_passed_on);
        let has_left = |lane: usize| {
            let is_last = |(from, stamp, _): &(usize, Stamp, _)| {
                *from == lane && stamp.kind >= Stamp::GAVE_UP
            };
            self.lanes[lane].has_said_farewell || self.early.iter().any(is_last)
        };
        let is_death = told.kind() == crate::ErrorKind::PeerFailed;
        self.post
            .see_off((0..self.lanes.len()).filter(|&it| !(is_death || has_left(it))).collect());
        self.outbox.clear();
        (self.inbox, self.early, self.failure) = (Vec::new(), Vec::new(), Some(told));
    }

    /// Gives up for the error of a call that cannot be resumed, and returns what its caller is told.
    #[cold]
    pub(crate) fn fail(&mut self, cause: Error) -> Error {
        let cause = cause.for_good();
        self.give_up(&cause);
        if !cause.is_cut_short() {
            return cause;
        }
        let name = &self.post.name;
        cause.noting(format_args!("that has ended {name} on all ranks; make another"))
    }

    fn run<R>(&mut self, work: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        if self.is_handling {
            self.give_up(&error!(Protocol, "its handler panicked"));
        }
        self.check().and_then(|()| self.post.check())?;
        self.outbox.close_all();
        let outcome = work(self);
        self.outbox.open_all(0);
        outcome.inspect_err(|cause| {
            if !cause.is_resumable() {
                self.give_up(cause);
            }
        })
    }

    /// Takes in what has arrived, sends what may leave, and handles one letter. False if nothing
    /// could be sent or handled. While the program `is_sending`, letters that have room wait to be filled.
    fn step(&mut self, handler: &mut Handler, is_sending: bool) -> Result<bool> {
        self.post.world.progress();
        self.collect()?;
        let pressure = self.outbox.pressure();
        let ripe = match self.choose(pressure) {
            // No letter of these generations will get another item soon.
            Some(next) if !is_sending => Some(self.inbox[next].1.generation),
            None if !is_sending || pressure.is_some() => Some(u32::MAX),
            _ => None,
        };
        let sent: usize =
            (0..self.lanes.len()).map(|lane| self.dispatch(lane, ripe, pressure)).sum();
        let Some(next) = self.choose(self.outbox.pressure()) else { return Ok(sent > 0) };
        let (lane, Letter { generation, mut bytes }) = self.inbox.remove(next);

        self.outbox.open_all(generation.saturating_add(1));
        (self.is_handling, self.poll.is_stirred) = (true, true);
        let outcome = self.pass_on(&mut bytes).and_then(|()| handler(&bytes, &mut self.outbox));
        self.is_handling = false;
        // Even a timeout has lost the rest of the letter.
        outcome.inspect_err(|cause| self.give_up(cause))?;
        self.outbox.close_all();
        self.outbox.recycle(bytes);

        if lane == self.own_lane {
            self.repay(lane, generation, 1);
        } else {
            self.lanes[lane].owed.push(generation);
            self.lanes[lane].thinks_us_present = true;
            if 2 * self.lanes[lane].owed.len() >= self.credit {
                self.return_credit(lane);
            }
        }
        self.handled = self.handled.wrapping_add(1);
        if self.handled.is_multiple_of(LETTERS_PER_LOOK) {
            self.post.look_around()?;
        }
        Ok(true)
    }

    /// The letter to handle next: the oldest of the shallowest, or in a dive of the deepest.
    fn choose(&self, pressure: Option<Pressure>) -> Option<usize> {
        let generations = self.inbox.iter().map(|(_, letter)| letter.generation).enumerate();
        let admitted = generations.filter(|&(_, it)| pressure.is_none_or(|under| under.admits(it)));
        let next = match pressure {
            Some(Pressure { dives: true, .. }) => admitted.min_by_key(|&(_, it)| Reverse(it)),
            _ => admitted.min_by_key(|&(_, it)| it),
        };
        next.map(|(index, _)| index)
    }

    /// Sends on the items that are for other ranks, and leaves this one's without their addresses.
    fn pass_on(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        if self.outbox.grid.hops == 1 {
            return Ok(());
        }
        let (stride, mut kept) = (self.outbox.stride, 0);
        for start in (0..bytes.len()).step_by(stride) {
            let item = start + size_of::<Address>()..start + stride;
            let rank = pod_read_unaligned::<u32>(&bytes[start..item.start]) as usize;
            if rank == self.outbox.grid.me {
                bytes.copy_within(item.clone(), kept);
                kept += item.len();
            } else {
                self.outbox.push(rank, [&bytes[item]])?;
            }
        }
        bytes.truncate(kept);
        Ok(())
    }

    /// Returns how many letters have left.
    fn dispatch(&mut self, lane: usize, ripe: Option<u32>, pressure: Option<Pressure>) -> usize {
        let before = self.lanes[lane].flying.len();
        loop {
            let flying = &self.lanes[lane].flying;
            let least = match flying.len() < self.credit {
                true => Some(0),
                false => pressure.and_then(|_| flying.iter().max()?.checked_add(1)),
            };
            let dives = pressure.is_some_and(|pressure| pressure.dives);
            let letter = least.and_then(|least| self.outbox.take(lane, (least, ripe), dives));
            let Some(letter) = letter else { return flying.len() - before };
            self.lanes[lane].flying.push(letter.generation);
            self.poll.is_stirred = true;
            if lane == self.own_lane {
                self.inbox.push((lane, letter));
            } else {
                self.send(lane, Stamp::ITEMS, letter.generation, &letter.bytes);
                self.outbox.recycle(letter.bytes);
            }
        }
    }

    /// Any letter returns the credit for one generation.
    fn send(&mut self, lane: usize, kind: u8, generation: u32, bytes: &[u8]) {
        let owed = &mut self.lanes[lane].owed;
        let (of, before) = (owed.first().copied().unwrap_or(0), owed.len());
        owed.retain(|&generation| generation != of);
        let handled = (before - owed.len()) as u8;
        self.post.send(lane, Stamp { kind, handled, drain: self.drain, of, generation }, bytes);
    }

    fn return_credit(&mut self, lane: usize) {
        while !self.lanes[lane].owed.is_empty() {
            self.send(lane, Stamp::ITEMS, 0, &[]);
        }
    }

    fn repay(&mut self, lane: usize, generation: u32, letters: u8) {
        let Lane { flying, presence, .. } = &mut self.lanes[lane];
        flying.extract_if(.., |it| *it == generation).take(letters.into()).for_each(drop);
        if letters > 0 {
            *presence = Presence::Present;
        }
    }

    fn collect(&mut self) -> Result<()> {
        for (lane, stamp, bytes) in mem::take(&mut self.early) {
            self.accept(lane, stamp, bytes)?;
        }
        let mut bytes = self.outbox.buffer();
        for lane in 0..self.lanes.len() {
            while let Some(stamp) = self.post.receive(lane, &mut bytes) {
                self.accept(lane, stamp, bytes)?;
                bytes = self.outbox.buffer();
            }
        }
        self.outbox.recycle(bytes);
        Ok(())
    }

    fn accept(&mut self, lane: usize, stamp: Stamp, bytes: Vec<u8>) -> Result<()> {
        if stamp.drain == self.drain.wrapping_add(1) {
            self.early.push((lane, stamp, bytes));
            return Ok(());
        }
        self.repay(lane, stamp.of, stamp.handled);
        match stamp.kind {
            Stamp::ITEMS if bytes.is_empty() => {}
            Stamp::ITEMS => {
                self.inbox.push((lane, Letter { generation: stamp.generation, bytes }));
                return Ok(());
            }
            Stamp::AWAY => self.lanes[lane].presence = Presence::Away,
            Stamp::REPORT => self.poll.hear(lane, pod_read_unaligned(&bytes)),
            Stamp::RESULT => self.poll.result = Some(pod_read_unaligned(&bytes)),
            _ => {
                self.lanes[lane].has_said_farewell = true;
                return Err(stamp.failure(&bytes));
            }
        }
        self.outbox.recycle(bytes);
        Ok(())
    }

    fn has_room(&self) -> bool {
        let is_stalled =
            |lane: &Lane| lane.presence == Presence::Stalled && !lane.flying.is_empty();
        let is_clear = |(lane, it)| is_stalled(it) || !self.outbox.has_full_letter(lane);
        self.lanes.iter().enumerate().all(is_clear)
            && (self.outbox.pressure().is_none() || self.lanes.iter().any(is_stalled))
    }

    /// Takes the poll's next step, if there is one.
    fn advance_poll(&mut self, number: u64) -> bool {
        if let Some(result) = self.poll.conclude() {
            for child in self.poll.children.clone() {
                self.send(child, Stamp::RESULT, 0, bytes_of(&result));
            }
            if result.stirred == 0 {
                (self.ended, self.drain) = (Some(result.total), self.drain.wrapping_add(1));
                for lane in &mut self.lanes {
                    (lane.presence, lane.thinks_us_present) = Default::default();
                }
            }
            return true;
        }
        let is_idle = self.inbox.is_empty()
            && self.outbox.is_empty()
            && self.lanes.iter().all(|lane| lane.flying.is_empty());
        let Some(report) = is_idle.then(|| self.poll.report(number)).flatten() else {
            return false;
        };
        match self.poll.parent {
            Some(parent) => self.send(parent, Stamp::REPORT, 0, bytes_of(&report)),
            None => self.poll.result = Some(report),
        }
        true
    }

    fn await_letter(&mut self, call: &str, wait: Wait) -> Result<()> {
        (0..self.lanes.len()).for_each(|lane| self.return_credit(lane));
        let others = (0..self.lanes.len()).filter(|&lane| lane != self.own_lane);
        let busy = others.filter(|&lane| !self.lanes[lane].flying.is_empty());
        let busiest = busy.max_by_key(|&lane| self.lanes[lane].flying.len());
        let (lane, stamp, bytes) =
            self.post.await_letter(call, busiest.or(self.poll.awaited()), wait)?;
        self.accept(lane, stamp, bytes)
    }
}

impl Drop for Mailbox {
    /// Other ranks may be waiting for this one, if it has begun an exchange or is failing.
    fn drop(&mut self) {
        if self.poll.is_stirred || std::thread::panicking() {
            self.give_up(&error!(Protocol, "it was dropped with work unfinished"));
        }
    }
}
