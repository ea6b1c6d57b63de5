//! One rank's part of a wrong program. Any call may fail; what succeeds must be true.

use std::cell::Cell;
use std::hint::black_box;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError, RwLock};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use onesided::{Array, Distribution, Epoch, Op, Region, Request, Result, Segment, Window, World};

use super::program::{Body, Call, Kind, Operation, Program, Script, Step, TIMEOUT};
use super::record::{CELLS_PER_ORIGIN, CONSTANT, Record, check_collectives, check_writes};

const LEN: usize = CONSTANT + 1;
/// How long a canary watches memory that nobody may write.
const WATCH: Duration = Duration::from_millis(12);
const BROADCAST: u64 = 0xb0ad;

/// What became of a program on one rank.
#[derive(Default)]
pub struct Outcome {
    pub faults: Vec<String>,
    pub succeeded: usize,
    pub failed: usize,
}

/// The program misuses subgroups of `subject`. Its ranks compare notes through `referee`, a group
/// of the same processes in another runtime, which has no timeout.
pub fn run(program: &Program, seed: u64, subject: &World, referee: &World) -> Result<Outcome> {
    let members = Vec::from_iter(0..referee.size());
    let group = || subject.subgroup(&members, seed);
    let script = &program.scripts[referee.rank()];
    sleep(script.delay);
    match program.kind {
        Kind::Allocated => play(script, referee, group, |group| group.allocate(LEN), |()| None),
        Kind::Dynamic => play(script, referee, group, World::dynamic, |()| None),
        Kind::Heap => {
            play(script, referee, group, |group| group.expose(vec![0; LEN]), |mine| Some(mine))
        }
        Kind::Memory => {
            let expose = |group: &World| group.expose(group.memory(LEN)?);
            play(script, referee, group, expose, |mine| Some(mine))
        }
    }
}

fn play<B: Sync>(
    script: &Script,
    referee: &World,
    group: impl Fn() -> Result<World>,
    create: impl Fn(&World) -> Result<Window<u64, B>>,
    cells_of: fn(&B) -> Option<&[u64]>,
) -> Result<Outcome> {
    let attempt = || {
        group()
            .and_then(|group| Ok((create(&group)?, group.array(LEN, Distribution::Cyclic)?, group)))
    };
    let created = attempt().or_else(|_| attempt());
    // A read from a rank that has no window cannot return, which ends the job.
    if referee.allgather(u8::from(created.is_ok()))?.contains(&0) {
        return Ok(Outcome { failed: 1, ..Outcome::default() });
    }
    let (window, array, group) = created?;
    let is_dynamic = window.local().is_empty();
    let region = if is_dynamic { window.attach(vec![0; LEN])? } else { Region::zeroed() };
    let mut rank = Rank {
        group,
        array: RwLock::new(array),
        regions: Vec::new(),
        writes: AtomicUsize::new(0),
        record: Mutex::default(),
        outcome: Mutex::default(),
    };
    let memory = if is_dynamic { window.region(region)? } else { window.local() };
    memory.store(CONSTANT, constant_of(referee.rank()))?;
    rank.regions = referee.allgather(region)?;
    rank.regions.retain(|_| is_dynamic);

    let (mut window, mut returned) = (Some(window), None);
    for step in &script.steps {
        sleep(step.delay);
        match step.call {
            Call::Free => {
                let Some(freed) = window.take().map(Window::free) else { continue };
                rank.count(Call::Free, freed.is_ok());
                returned = freed.ok().map(|buffer| (cells_of(&buffer).map(Vec::from), buffer));
            }
            Call::Forget => mem::forget(window.take()),
            _ => {
                if !rank.take(step, window.as_mut()) && step.retried {
                    rank.take(step, window.as_mut());
                }
            }
        }
    }

    let record = *rank.record.lock().unwrap();
    let (records, me) = (referee.allgather(record)?, referee.rank());
    rank.note(check_collectives(&records, me));
    if let Some((Some(at_free), buffer)) = &returned {
        sleep(WATCH);
        let unchanged = cells_of(black_box(buffer)) == Some(at_free);
        rank.expect(unchanged, "a peer wrote to memory that `free` gave back");
        rank.note(check_writes(&records, me, at_free));
    } else if let Some(memory) = window.as_ref().and_then(|window| rank.memory(window)) {
        // This rank's last fence may have failed, and left writes on their way.
        let (start, check) = (Instant::now(), || check_writes(&records, me, &memory.to_vec()));
        while check().is_err() && start.elapsed() < harness::scaled(Duration::from_secs(5)) {
            sleep(TIMEOUT);
        }
        rank.note(check());
    }
    Ok(rank.outcome.into_inner().unwrap())
}

fn constant_of(rank: usize) -> u64 {
    0xc0de + rank as u64
}

struct Rank {
    group: World,
    array: RwLock<Array<u64>>,
    /// By rank, in a dynamic window.
    regions: Vec<Region<u64>>,
    /// How many of this rank's cells are used up.
    writes: AtomicUsize,
    record: Mutex<Record>,
    outcome: Mutex<Outcome>,
}

/// What a body leaves to be checked once its epoch has ended.
#[derive(Default)]
struct Issued {
    /// The bit of the cell that it wrote.
    cell: Cell<u64>,
    request: Cell<Option<Request<Vec<u64>>>>,
}

impl Rank {
    /// Makes the step's call, and says whether it succeeded.
    fn take<B: Sync>(&self, step: &Step, window: Option<&mut Window<u64, B>>) -> bool {
        let Step { call, body, rival, .. } = *step;
        match (call, window) {
            (Call::Borrow, Some(window)) => self.attempt(call, |_| self.borrow(window, body)),
            (Call::Fence(target), Some(window)) => self.attempt(call, |issued| {
                window.fence(|epoch| self.operate(epoch, target, body, issued))
            }),
            (_, None) if call.needs_window() => true,
            (_, window) => {
                let window = window.as_deref();
                let make =
                    |body| self.attempt(call, |issued| self.call(call, window, body, issued));
                scope(|threads| {
                    if let Some(rival) = rival {
                        threads.spawn(move || make(rival));
                    }
                    make(body)
                })
            }
        }
    }

    /// Makes a call that needs no unique borrow.
    fn call<B>(
        &self,
        call: Call,
        window: Option<&Window<u64, B>>,
        body: Body,
        issued: &Issued,
    ) -> Result<()> {
        let (group, me) = (&self.group, self.group.rank());
        let operate = |target| move |epoch: &Epoch<u64>| self.operate(epoch, target, body, issued);
        match (call, window) {
            (Call::Barrier, _) => group.barrier(),
            (Call::Allgather, _) => group.allgather(constant_of(me)).map(|all| {
                let right = all.into_iter().eq((0..group.size()).map(constant_of));
                self.expect(right, "an allgather returned something else");
            }),
            (Call::Broadcast, _) => {
                let mut word = [if me == 0 { BROADCAST } else { 0 }];
                group.broadcast(&mut word, 0)?;
                self.expect(word == [BROADCAST], "a broadcast returned something else");
                Ok(())
            }
            (Call::Allreduce(len), _) => group.allreduce(vec![1; len], Op::Sum).map(|sums| {
                self.expect(
                    sums == vec![group.size(); len],
                    "an allreduce returned something else",
                );
            }),
            (Call::Alltoall(len), _) => {
                group.alltoallv(&vec![vec![me; len]; group.size()]).map(|all| {
                    let right = all.into_iter().eq((0..group.size()).map(|rank| vec![rank; len]));
                    self.expect(right, "an alltoall returned something else");
                })
            }
            (Call::Scatter | Call::Sync | Call::SyncLocal, _) => self.use_array(call, body),
            (Call::Create(false), _) => group.allocate::<u64>(1).map(|other| drop(other.free())),
            (Call::Create(true), _) => group.allocate::<i64>(1).map(|other| drop(other.free())),
            (Call::Lock(lock, target), Some(window)) => window.lock(lock, target, operate(target)),
            (Call::LockAll(target), Some(window)) => window.lock_all(operate(target)),
            (Call::Start(target), Some(window)) => window.start(&[target], operate(target)),
            (Call::Post(origin), Some(window)) => window.post(&[origin], |exposure| {
                sleep(body.pause);
                exposure.test().map(|_| finish(body))
            }),
            _ => unreachable!("{call:?} is made elsewhere"),
        }
    }

    /// Records how `make` went. A panic counts as a failure.
    fn attempt(&self, call: Call, make: impl FnOnce(&Issued) -> Result<()>) -> bool {
        let issued = Issued::default();
        let outcome = catch_unwind(AssertUnwindSafe(|| make(&issued)));
        if let Err(panic) = &outcome {
            self.expect(panic.is::<Planned>(), "the library panicked");
        }
        let succeeded = matches!(outcome, Ok(Ok(())));
        self.count(call, succeeded);
        let (Call::Fence(target)
        | Call::Lock(_, target)
        | Call::LockAll(target)
        | Call::Start(target)) = call
        else {
            return succeeded;
        };
        if let Some(Ok(row)) = issued.request.take().map(Request::wait) {
            self.expect(row == [constant_of(target)], "a request returned Ok without its data");
        }
        let (cell, mut record) = (issued.cell.get(), self.record.lock().unwrap());
        let done = if succeeded { cell } else { 0 };
        if let Call::Start(_) = call {
            record.started[target] |= cell;
            record.completed[target] |= done;
        } else {
            record.done[target] |= done;
        }
        succeeded
    }

    fn operate(
        &self,
        epoch: &Epoch<u64>,
        target: usize,
        body: Body,
        issued: &Issued,
    ) -> Result<()> {
        let fresh_cell = || {
            let index = self.writes.fetch_add(1, Relaxed);
            issued.cell.set(1 << index);
            self.offset(target, self.group.rank() * CELLS_PER_ORIGIN + index)
        };
        let constant = self.offset(target, CONSTANT);
        let get = || {
            let mut row = [0];
            epoch.scope(|inner| inner.get(&mut row, target, constant))?;
            self.expect(row == [constant_of(target)], "a scope returned Ok without its data");
            Ok(())
        };
        sleep(body.pause);
        match body.operation {
            Operation::Put => epoch.put(&[1], target, fresh_cell())?,
            Operation::Accumulate => epoch.accumulate(&[1], target, fresh_cell(), Op::Sum)?,
            Operation::ForgottenPut => mem::forget(epoch.rput(vec![1], target, fresh_cell())?),
            Operation::Get => get()?,
            Operation::RacingGets => scope(|threads| {
                let other = threads.spawn(get);
                get().and(other.join().unwrap())
            })?,
            Operation::LateGet => {
                issued.request.set(Some(epoch.rget(vec![0], target, constant)?))
            }
        }
        finish(body);
        Ok(())
    }

    /// Whatever became of the call, it then tries to write to every rank's part.
    fn use_array(&self, call: Call, body: Body) -> Result<()> {
        let shared = || self.array.read().unwrap_or_else(PoisonError::into_inner);
        let outcome = match call {
            Call::Sync => shared().sync(),
            Call::SyncLocal => {
                let mut array = self.array.write().unwrap_or_else(PoisonError::into_inner);
                array.sync_local(|cells| {
                    self.watch(cells, body);
                    finish(body);
                })
            }
            _ => Ok(()),
        };
        let scattered = shared().scatter(&Vec::from_iter(0..LEN), &[1; LEN], Op::Sum);
        if call == Call::Scatter { scattered } else { outcome }
    }

    fn watch(&self, cells: &mut [u64], body: Body) {
        let before = cells.to_vec();
        sleep(WATCH + body.pause);
        self.expect(black_box(cells) == before, "a peer wrote through a `&mut [T]`");
    }

    fn borrow<B>(&self, window: &mut Window<u64, B>, body: Body) -> Result<()> {
        let Some(&mine) = self.regions.get(self.group.rank()) else {
            return window.with_local(|cells| {
                self.watch(cells, body);
                finish(body);
            });
        };
        let mut buffer = window.detach(mine)?;
        self.watch(&mut buffer, body);
        window.attach(buffer).map(drop)
    }

    fn offset(&self, target: usize, cell: usize) -> usize {
        self.regions.get(target).map_or(cell, |region| region.at(cell))
    }

    fn memory<'a, B>(&self, window: &'a Window<u64, B>) -> Option<Segment<'a, u64>> {
        let mine = self.regions.get(self.group.rank());
        mine.map_or(Some(window.local()), |&mine| window.region(mine).ok())
    }

    fn count(&self, call: Call, succeeded: bool) {
        self.record.lock().unwrap().count(call, succeeded);
        let outcome = &mut *self.outcome.lock().unwrap();
        *if succeeded { &mut outcome.succeeded } else { &mut outcome.failed } += 1;
    }

    fn expect(&self, holds: bool, fault: &str) {
        self.note(if holds { Ok(()) } else { Err(fault.to_owned()) });
    }

    fn note(&self, check: Result<(), String>) {
        self.outcome.lock().unwrap().faults.extend(check.err());
    }
}

/// The payload of a panic that the program asks for.
struct Planned;

fn finish(body: Body) {
    if body.panics {
        resume_unwind(Box::new(Planned));
    }
}
