//! A wrong program: a right one, in which some ranks' steps were then spoilt.

use std::time::Duration;

use fastrand::Rng;
use onesided::Lock;

pub const RANKS: usize = 3;
/// The timeout of every wait. Programs must be sound at any timing, so load only changes the search.
pub const TIMEOUT: Duration = Duration::from_millis(60);

#[derive(Debug)]
pub struct Program {
    pub kind: Kind,
    /// By rank. The job's other ranks sit it out.
    pub scripts: Vec<Script>,
}

/// Where the window's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Allocated,
    Heap,
    Memory,
    Dynamic,
}

#[derive(Debug, Default)]
pub struct Script {
    /// Before the window is made.
    pub delay: Duration,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub call: Call,
    pub body: Body,
    pub delay: Duration,
    /// Whether the call is made again if it fails.
    pub retried: bool,
    /// The body of a second thread that makes the same call, where Rust allows that.
    pub rival: Option<Body>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Barrier,
    Allgather,
    Broadcast,
    /// Of this many elements.
    Allreduce(usize),
    Alltoall(usize),
    /// Adds to every element of the program's array.
    Scatter,
    Sync,
    /// Takes this rank's part of the array as a `&mut`.
    SyncLocal,
    /// Makes and frees another window, of signed or unsigned elements.
    Create(bool),
    Fence(usize),
    Lock(Lock, usize),
    LockAll(usize),
    Start(usize),
    Post(usize),
    /// Takes this rank's memory as a `&mut`, or detaches it.
    Borrow,
    Free,
    Forget,
}

impl Call {
    pub fn needs_window(self) -> bool {
        use Call::*;
        matches!(self, Fence(_) | Lock(..) | LockAll(_) | Start(_) | Post(_) | Borrow)
    }
}

/// What the closure of an epoch does.
#[derive(Clone, Copy, Debug)]
pub struct Body {
    pub pause: Duration,
    pub operation: Operation,
    pub panics: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Put,
    Accumulate,
    ForgottenPut,
    Get,
    /// Two threads get, each in a scope of its own.
    RacingGets,
    /// A request that is waited for after its epoch.
    LateGet,
}

impl Program {
    pub fn generate(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let kind = pick(&mut rng, &[Kind::Allocated, Kind::Heap, Kind::Memory, Kind::Dynamic]);
        let size = rng.usize(2..=RANKS);
        // A read behind a start that is never posted to cannot return, which ends the job.
        let has_posts = rng.bool();
        let mut author = Author { rng, size, has_posts };
        let mut scripts = Vec::from_iter((0..size).map(|_| Script::default()));
        for _ in 0..author.rng.usize(1..=4) {
            author.add_round(&mut scripts);
        }
        scripts.iter_mut().for_each(|script| script.steps.push(author.step(Call::Free)));
        // Races are narrow, so in half of the programs one rank makes all its calls on two threads.
        if author.rng.bool() {
            let steps = &mut scripts[author.rank()].steps;
            steps.iter_mut().for_each(|step| step.rival = Some(author.body()));
        }
        for _ in 0..author.rng.usize(1..=2) {
            let rank = author.rank();
            author.spoil(&mut scripts[rank]);
        }
        Self { kind, scripts }
    }
}

struct Author {
    rng: Rng,
    size: usize,
    has_posts: bool,
}

impl Author {
    /// Adds calls that match one another.
    fn add_round(&mut self, scripts: &mut [Script]) {
        let first = self.call();
        let shift = self.rng.usize(1..self.size);
        for (rank, script) in scripts.iter_mut().enumerate() {
            let (next, previous) =
                ((rank + shift) % self.size, (rank + self.size - shift) % self.size);
            let calls = match first {
                Call::Fence(_) => vec![Call::Fence(next)],
                Call::Lock(lock, _) => vec![Call::Lock(lock, self.rank())],
                // Some rank must post before it starts, or all would wait.
                Call::Start(leader) | Call::Post(leader) if rank == leader => {
                    vec![Call::Post(previous), Call::Start(next)]
                }
                Call::Start(_) | Call::Post(_) => vec![Call::Start(next), Call::Post(previous)],
                same => vec![same],
            };
            for call in calls {
                script.steps.push(self.step(call));
                if self.rng.bool() {
                    script.steps.push(self.step(Call::Borrow));
                }
            }
        }
    }

    fn spoil(&mut self, script: &mut Script) {
        let steps = &mut script.steps;
        let at = self.rng.usize(..steps.len());
        let late = TIMEOUT + 2 * self.pause();
        match self.rng.u8(..11) {
            0 if steps.len() > 1 => drop(steps.remove(at)),
            1 => steps.insert(at, steps[at]),
            2 => steps.swap(at, at.saturating_sub(1)),
            3 => {
                let stray = self.call();
                steps.insert(at, self.step(stray));
            }
            4 => steps[at].call = self.call(),
            5 => steps[at].call = pick(&mut self.rng, &[Call::Free, Call::Free, Call::Forget]),
            6 => steps[at].delay = late,
            7 => steps[at].body.pause = late,
            8 => steps[at].body.panics = true,
            9 => script.delay = late,
            _ => steps[at].rival = Some(self.body()),
        }
    }

    fn call(&mut self) -> Call {
        let rank = self.rank();
        let len = pick(&mut self.rng, &[1, 10_000]);
        let (sum, exchange) = (Call::Allreduce(len), Call::Alltoall(len));
        match self.rng.u8(..if self.has_posts { 30 } else { 16 }) {
            10..16 if !self.has_posts => {
                let on_array = [Call::Scatter, Call::Sync, Call::SyncLocal, Call::SyncLocal];
                pick(&mut self.rng, &[&[sum, exchange][..], &on_array].concat())
            }
            0 => Call::Barrier,
            1 => pick(&mut self.rng, &[Call::Allgather, Call::Broadcast]),
            2 => Call::Create(self.rng.bool()),
            3..=6 => Call::Fence(rank),
            7 | 8 => Call::Lock(pick(&mut self.rng, &[Lock::Shared, Lock::Exclusive]), rank),
            9 => Call::LockAll(rank),
            10..20 => Call::Start(rank),
            _ => Call::Post(rank),
        }
    }

    fn step(&mut self, call: Call) -> Step {
        Step { call, body: self.body(), delay: self.pause(), retried: self.rng.bool(), rival: None }
    }

    fn body(&mut self) -> Body {
        use Operation::*;
        let all = [Put, Accumulate, ForgottenPut, Get, RacingGets, LateGet];
        let operation = pick(&mut self.rng, &all[..if self.has_posts { 3 } else { 6 }]);
        Body { pause: self.pause(), operation, panics: false }
    }

    fn pause(&mut self) -> Duration {
        if self.rng.bool() { Duration::ZERO } else { TIMEOUT * self.rng.u32(1..=10) / 50 }
    }

    fn rank(&mut self) -> usize {
        self.rng.usize(..self.size)
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
