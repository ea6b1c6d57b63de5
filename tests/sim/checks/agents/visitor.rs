//! An origin's visit to a region. It keeps a model of its lane, against which it checks what it reads,
//! and what it finds in the owner's memory whenever a call says that something is done.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use onesided::machine::{
    at_once, block_on, is_alive, note, now, rest, until, was_cut, was_stopped,
};
use onesided::{Access, Agent, Error, ErrorKind, Op, Remote, Request, Result, Route};

use super::board::{Board, ORIGINS_LATER, OWNERS_LATER, VERSION, first_value, words};
use super::pause;
use super::plan::{LONG_STOP, SUMS, Visit};
use crate::support::impatiently;

/// What a visit has been promised. It is locked only between steps.
pub struct Account<'a> {
    board: &'a Board<'a>,
    index: usize,
    visit: &'a Visit,
    /// The lane, once all that was accepted has been applied.
    model: Vec<u64>,
    /// Set once a call has said that something may have been lost.
    has_failed: bool,
    /// Set once a close has succeeded, which may have cancelled gets.
    is_closed: bool,
    /// The calls under way, any of which may be the one that reports a loss.
    calls: usize,
    /// Set if a close has succeeded in spite of a loss.
    owes_report: bool,
    /// The buffers of the requests that are kept until the process ends.
    buffers: Vec<Buffer>,
    requests: Vec<Box<dyn Awaited>>,
}

struct Buffer {
    address: usize,
    len: usize,
    is_back: bool,
}

impl<'a> Account<'a> {
    pub fn new(board: &'a Board, index: usize) -> Self {
        let visit = &board.plan.visits[index];
        let model = visit.lane.clone().map(first_value).collect();
        Self {
            board,
            index,
            visit,
            model,
            has_failed: false,
            is_closed: false,
            calls: 0,
            owes_report: false,
            buffers: Vec::new(),
            requests: Vec::new(),
        }
    }

    /// Whether something has happened that explains the error.
    pub fn may_fail(&self, error: &Error) -> bool {
        let parties @ [_, owner] = self.board.plan.parties(self.index);
        let is_closing = self.board.read(|facts| parties.iter().any(|&it| facts.is_closing[it]));
        let is_cut = parties.into_iter().all(was_cut);
        match error.kind() {
            ErrorKind::Revoked => is_closing || self.board.region(self.visit.region).is_ending,
            ErrorKind::PeerFailed => is_closing || is_cut || !is_alive(owner),
            ErrorKind::Argument => {
                self.is_closed || self.board.read(|facts| facts.is_closing[parties[0]])
            }
            _ => false,
        }
    }

    pub fn begin_call(&mut self) {
        self.calls += 1;
    }

    pub fn end_call(&mut self, has_failed: bool) {
        (self.calls, self.has_failed) = (self.calls - 1, self.has_failed || has_failed);
        self.check_reported();
    }

    fn check_reported(&self) {
        let is_silent = self.owes_report && !self.has_failed && self.calls == 0;
        assert!(!is_silent, "a close returns before its data has arrived");
    }

    fn note_failure(&mut self, error: &Error) {
        assert!(self.may_fail(error), "visit {} fails for no reason: {error:?}", self.index);
        self.board.note_sight(match error.kind() {
            ErrorKind::Revoked => "revoked",
            ErrorKind::Argument => "closed in use",
            _ => "owner lost",
        });
    }

    /// Later writes may have raised the words further.
    fn has_arrived(&self, start: usize, values: &[u64]) -> bool {
        let mut has_all = true;
        self.board.inspect(self.visit.region, |words| {
            let mut pairs = words[self.visit.lane.start + start..].iter().zip(values);
            let has_arrived = |(&found, &value): (&u64, &u64)| {
                found >= value && found % VERSION == value % VERSION
            };
            has_all = pairs.all(has_arrived);
        });
        has_all
    }

    fn check_arrived(&self, start: usize, values: &[u64], call: &str) {
        assert!(self.has_arrived(start, values), "{call} returns before its data has arrived");
    }

    /// A close has succeeded.
    pub fn note_close(&mut self) {
        self.is_closed = true;
        self.owes_report |= !self.has_arrived(0, &self.model);
        self.check_reported();
        self.buffers.iter_mut().for_each(Buffer::take_back);
    }

    /// Returns the requests, which are not needed after this.
    pub fn check_quiet(&mut self) -> impl Sized + use<> {
        for mut buffer in self.buffers.drain(..).filter(|buffer| buffer.is_back) {
            let is_quiet = buffer.words().iter().all(|&word| word == ORIGINS_LATER);
            assert!(is_quiet, "a buffer changes after its origin has it back");
        }
        std::mem::take(&mut self.requests)
    }
}

impl Buffer {
    fn words(&mut self) -> &mut [u64] {
        // SAFETY: its request is kept, and no caller takes a step while it has the words.
        unsafe { words(self.address, self.len) }
    }

    fn take_back(&mut self) {
        if !std::mem::replace(&mut self.is_back, true) {
            let is_late = self.words().contains(&OWNERS_LATER);
            assert!(!is_late, "a reader is left with what was stored after a revocation");
            self.words().fill(ORIGINS_LATER);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Get,
    GetInBlocks,
    Put,
    PutInBlocks,
    Add,
    FetchAdd,
    AddToSums,
}

/// An operation that was accepted, and has yet to be waited for.
struct Pending {
    request: Box<dyn Awaited>,
    action: Action,
    start: usize,
    /// What it reads, or else what it leaves behind.
    values: Vec<u64>,
    /// Its place in the account.
    buffer: usize,
}

/// A request with any kind of buffer, which it keeps.
trait Awaited: Send {
    fn finish(&mut self, rng: &mut Rng) -> Result<()>;
}

impl<B: Send> Awaited for Request<B> {
    fn finish(&mut self, rng: &mut Rng) -> Result<()> {
        let start = now();
        match rng.u8(..4) {
            0 => block_on(self).map(std::mem::forget),
            1 => {
                while !at_once(|| self.test())? {
                    rest(((now() - start) / 4).min(Duration::from_millis(5)));
                }
                Ok(())
            }
            _ => impatiently(rng, |wait| self.wait_with(wait)),
        }
    }
}

struct Visitor<'a, 'board> {
    account: &'a Mutex<Account<'board>>,
    board: &'board Board<'board>,
    index: usize,
    visit: &'board Visit,
    rng: Rng,
    pending: Vec<Pending>,
    /// What it has added to the sums, and does not know to have arrived.
    unconfirmed: u64,
}

pub fn visit(agent: &Agent, account: &Mutex<Account>) {
    let Account { board, index, visit, .. } = *account.lock().unwrap();
    let (rng, pending) = (Rng::with_seed(visit.seed), Vec::new());
    let mut visitor = Visitor { account, board, index, visit, rng, pending, unconfirmed: 0 };
    let [_, owner] = board.plan.parties(index);
    until(|| board.region(visit.region).handle.is_some() || !is_alive(owner));
    if let Some((handle, len)) = board.region(visit.region).handle
        && let Some(remote) = visitor.attempt("open", |_| agent.open(&handle[..len]))
    {
        visitor.work(remote);
    }
    board.update(|facts| facts.visits[index].has_ended = true);
}

impl<'board> Visitor<'_, 'board> {
    fn account(&self) -> MutexGuard<'_, Account<'board>> {
        self.account.lock().unwrap()
    }

    /// Makes a call, which may fail only for a reason, and be slow only if one of the two is.
    fn attempt<R>(&mut self, name: &str, call: impl FnOnce(&mut Rng) -> Result<R>) -> Option<R> {
        self.account().begin_call();
        let (start, outcome) = (now(), call(&mut self.rng));
        self.account().end_call(outcome.is_err());
        note(format_args!("visit {}: {name} returns {:?}", self.index, outcome.as_ref().map(drop)));
        let may_be_slow = self.board.plan.parties(self.index).into_iter().any(was_stopped);
        assert!(may_be_slow || now() - start < LONG_STOP / 2, "{name} is held up by a bystander");
        outcome.inspect_err(|error| self.account().note_failure(error)).ok()
    }

    fn work(&mut self, remote: Remote<u64>) {
        let [here, there] =
            self.board.plan.parties(self.index).map(|it| self.board.plan.processes[it].host);
        self.board.note_sight(match remote.route() {
            Route::Mapped => "mapped",
            Route::Rdma => "rdma",
            _ if here == there => "framed on one host",
            _ => "framed between hosts",
        });
        for number in 1..=self.visit.operations {
            self.board.update(|facts| facts.visits[self.index].begun += 1);
            if let Some((_, fault)) = self.visit.fault.filter(|(at, _)| *at == number) {
                fault.prepare();
            }
            match self.rng.u8(..12) {
                0 => self.flush(&remote),
                1 => self.notify(&remote),
                2 if remote.access() == Access::ReadWrite => self.raise_one(&remote),
                _ => self.post(&remote, number),
            }
            while !self.pending.is_empty() && self.rng.u8(..3) == 0 {
                self.finish_one();
            }
            if self.rng.u8(..4) == 0 {
                pause(&mut self.rng);
            }
        }
        match self.rng.u8(..4) {
            0 => at_once(|| drop(remote)),
            1 => self.flush(&remote),
            _ => {
                if self
                    .attempt("close", |rng| impatiently(rng, |wait| remote.close(wait)))
                    .is_some()
                {
                    self.account().note_close();
                    self.confirm_all();
                }
            }
        }
        // What is left is the business of the agent's own end.
        if self.rng.u8(..4) == 0 {
            let left = std::mem::take(&mut self.pending);
            self.account().requests.extend(left.into_iter().map(|pending| pending.request));
        }
        while !self.pending.is_empty() {
            self.finish_one();
        }
    }

    fn draw_words(&mut self) -> Range<usize> {
        let (rng, all) = (&mut self.rng, self.visit.lane.len());
        let len = [1, rng.usize(1..=all.min(64)), rng.usize(1..=all), all][rng.usize(..4)];
        let start = if rng.bool() { 0 } else { rng.usize(..=all - len) };
        start..start + len
    }

    fn post(&mut self, remote: &Remote<u64>, number: usize) {
        use Action::*;
        let actions = [Get, Get, GetInBlocks, Put, Put, PutInBlocks, Add, FetchAdd, AddToSums];
        let action = actions[self.rng.usize(..if remote.access() == Access::Read { 3 } else { 9 })];
        let words = if action == AddToSums { 0..0 } else { self.draw_words() };
        let (at, len) = (self.visit.lane.start + words.start, words.len());
        let old = self.account().model[words.clone()].to_vec();
        let new = match action {
            // No visit adds as often as a put raises the version.
            Put | PutInBlocks => {
                (at..at + len).map(|it| (number as u64 * 64) * VERSION + it as u64).collect()
            }
            Add | FetchAdd => old.iter().map(|word| word + VERSION).collect(),
            _ => old.clone(),
        };
        let buffer = match action {
            Get | GetInBlocks | FetchAdd => vec![0; len],
            Put | PutInBlocks => new.clone(),
            Add => vec![VERSION; len],
            AddToSums => vec![1; SUMS.len()],
        };
        let lent = Buffer {
            address: buffer.as_ptr().expose_provenance(),
            len: buffer.len(),
            is_back: false,
        };
        let added = u64::from(action == AddToSums);
        self.board.update(|facts| facts.regions[self.visit.region].offered += added);
        let name = format!("{action:?} of {len} words at {at}");
        let start = |rng: &mut Rng| at_once(|| start(remote, action, buffer, at, rng));
        let Some(request) = self.attempt(&name, start) else { return };

        self.account().model[words.clone()].copy_from_slice(&new);
        self.unconfirmed += added;
        if action == AddToSums || self.rng.u8(..5) == 0 {
            return at_once(|| drop(request));
        }
        let values = if action == FetchAdd { old } else { new };
        let buffer = self.account().buffers.len();
        self.account().buffers.push(lent);
        self.pending.push(Pending { request, action, start: words.start, values, buffer });
    }

    fn finish_one(&mut self) {
        let chosen = self.rng.usize(..self.pending.len());
        let Pending { mut request, action, start, values, buffer } = self.pending.remove(chosen);
        let name = format!("the request for {action:?} of {} words", values.len());
        let is_done = self.attempt(&name, |rng| request.finish(rng)).is_some();
        let mut account = self.account();
        account.requests.push(request);
        if is_done && !matches!(action, Action::Get | Action::GetInBlocks) {
            account.check_arrived(start, &values, "a request");
        }
        let buffer = &mut account.buffers[buffer];
        let reads = matches!(action, Action::Get | Action::GetInBlocks | Action::FetchAdd);
        if is_done && reads && !buffer.is_back {
            let wrong = buffer.words().iter().zip(&values).enumerate().find(|(_, (a, b))| a != b);
            assert!(wrong.is_none(), "{action:?} reads what it should not: {wrong:x?}");
        }
        buffer.take_back();
    }

    /// An atomic on one word finds what all earlier operations have left there.
    fn raise_one(&mut self, remote: &Remote<u64>) {
        let word = self.draw_words().start;
        let (old, at) = (self.account().model[word], self.visit.lane.start + word);
        let raise = |rng: &mut Rng| match rng.bool() {
            true => remote.fetch_add(VERSION, at),
            false => remote.compare_and_swap(old, old + VERSION, at),
        };
        if let Some(found) = self.attempt("an atomic", raise) {
            assert_eq!(found, old, "an atomic overtakes an earlier operation");
            self.account().model[word] += VERSION;
        }
    }

    fn flush(&mut self, remote: &Remote<u64>) {
        if self.attempt("flush", |rng| impatiently(rng, |wait| remote.flush(wait))).is_some() {
            let account = self.account();
            if !account.has_failed {
                account.check_arrived(0, &account.model, "a flush");
            }
            drop(account);
            self.confirm_all();
        }
    }

    /// All that was accepted has arrived, so the lane is exactly the model, and the sums have its share.
    fn confirm_all(&mut self) {
        let (region, added) = (self.visit.region, std::mem::take(&mut self.unconfirmed));
        let account = self.account();
        if !account.has_failed && !account.owes_report {
            self.board.update(|facts| facts.regions[region].confirmed += added);
            let confirmed = self.board.region(region).confirmed;
            self.board.inspect(region, |words| {
                assert!(words[self.visit.lane.clone()] == account.model, "writes are out of order");
                assert!(words[SUMS].iter().all(|&sum| sum >= confirmed), "an update is lost");
            });
        }
    }

    fn notify(&mut self, remote: &Remote<u64>) {
        let (index, start) = (self.index, self.visit.lane.start);
        let latest = self.account().model.iter().copied().zip(start..).max();
        self.board.update(|facts| {
            let facts = &mut facts.visits[index];
            facts.notified = facts.notified.or(latest.map(|(value, word)| (word, value)));
            facts.notifications += 1;
        });
        self.attempt("notify", |_| at_once(|| remote.notify(index)));
    }
}

fn start(
    remote: &Remote<u64>,
    action: Action,
    buffer: Vec<u64>,
    at: usize,
    rng: &mut Rng,
) -> Result<Box<dyn Awaited>> {
    let len = buffer.len();
    // A few blocks that cover the buffer, in any order.
    let mut blocks = || {
        let size = len.div_ceil(rng.usize(1..=12));
        let mut here = Vec::from_iter((0..len).step_by(size));
        rng.shuffle(&mut here);
        let there = Vec::from_iter(here.iter().map(|start| at + start));
        let lengths = Vec::from_iter(here.iter().map(|start| size.min(len - start)));
        remote.prepare(&here, &there, &lengths, len)
    };
    Ok(match action {
        Action::Get => Box::new(remote.rget(buffer, at)?),
        Action::GetInBlocks => Box::new(remote.rget_batch(&blocks()?, buffer)?),
        Action::Put => Box::new(remote.rput(buffer, at)?),
        Action::PutInBlocks => Box::new(remote.rput_batch(&blocks()?, buffer)?),
        Action::Add => Box::new(remote.raccumulate(buffer, at, Op::Sum)?),
        Action::FetchAdd => {
            Box::new(remote.rget_accumulate(vec![VERSION; len], buffer, at, Op::Sum)?)
        }
        Action::AddToSums => Box::new(remote.raccumulate(buffer, SUMS.start, Op::Sum)?),
    })
}
