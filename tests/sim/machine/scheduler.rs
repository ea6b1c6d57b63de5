//! Virtual time, and the threads and timers that take turns in it.
//!
//! Every thread has a processor of its own, and runs until it spends time. Whatever is due first
//! goes next, so the seed decides everything.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use fastrand::Rng;
use slab::Slab;

use super::{heap, trace};

/// In nanoseconds.
pub type Time = u64;
pub type Stack = DefaultStack;

const STEP: Time = 10;
const WAKING: Time = 2_000;
const LONGEST_PREEMPTION: Time = 3_000_000;
/// The runtime bounds every sleep, so a lost wake-up shows only as a silence. Its own pauses are
/// shorter than this, and its longest sleep is longer.
const LONGEST_SILENCE: Time = 50_000_000;
/// Past either of these, some wait is taken to be endless.
const TIME_LIMIT: Time = 120_000_000_000;
const STEPS_PER_PROCESS: u64 = 20_000_000;
const STACK_SIZE: usize = 1 << 20;

/// What a thread waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Lock(usize),
    Condition(usize),
    Bell,
    EndOfThread(usize),
    Launcher,
    /// What programs tell each other behind the runtime's back.
    News,
    /// Anything that a spinning thread might be looking for.
    Change,
    Nothing,
}

struct Thread {
    process: usize,
    name: &'static str,
    /// `None` while it runs, and once it has ended.
    coroutine: Option<Coroutine<(), (), ()>>,
    yielder: *const Yielder<(), ()>,
    has_ended: bool,
    /// The number of its one valid entry in the agenda.
    turn: u64,
    awaits: Option<Signal>,
    locks_held: u32,
    may_wait: bool,
    idle_since: Time,
}

#[derive(Default)]
struct Process {
    threads: Vec<usize>,
    has_ended: bool,
    stopped_until: Time,
    steps: u64,
    /// Timers that come due at a step, the latest first.
    traps: Vec<(u64, usize)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Entry {
    Thread(u32),
    Timer(u32),
}

struct Scheduler {
    rng: Rng,
    secrets: Rng,
    agenda: BinaryHeap<Reverse<(Time, u64, Entry)>>,
    turns: u64,
    timers: Slab<Box<dyn FnOnce()>>,
    threads: Vec<Thread>,
    processes: Vec<Process>,
    living: usize,
    running: Option<usize>,
    spare_stacks: Vec<Stack>,
    preemption_period: Option<u32>,
    steps_to_preemption: u32,
    /// Until when something is known to happen, or `None` if silences are to be expected.
    busy_until: Option<Time>,
    last_work: Time,
    digest: u64,
    violation: Option<String>,
}

thread_local! {
    static SCHEDULER: RefCell<Option<Scheduler>> = const { RefCell::new(None) };
    static NOW: Cell<Time> = const { Cell::new(0) };
}

#[inline]
fn with<R>(work: impl FnOnce(&mut Scheduler) -> R) -> R {
    heap::outside(|| {
        SCHEDULER.with_borrow_mut(|scheduler| work(scheduler.as_mut().expect("a run is going on")))
    })
}

impl Scheduler {
    fn enter(&mut self, time: Time, entry: Entry) {
        self.turns += 1;
        if let Entry::Thread(thread) = entry {
            self.threads[thread as usize].turn = self.turns;
        }
        self.agenda.push(Reverse((time, self.turns, entry)));
    }

    fn me(&mut self) -> &mut Thread {
        &mut self.threads[self.running.expect("a thread is running")]
    }

    fn fail(&mut self, violation: String) {
        self.violation.get_or_insert(violation);
    }

    fn keep_busy_until(&mut self, time: Time) {
        self.busy_until = self.busy_until.map(|until| until.max(time));
    }

    /// Counts a step of the running thread, and says how long it takes.
    fn take_step(&mut self) -> Time {
        let index = self.me().process;
        let process = &mut self.processes[index];
        process.steps += 1;
        let steps = process.steps;
        if let Some((_, timer)) = process.traps.pop_if(|(step, _)| *step <= steps) {
            self.enter(now(), Entry::Timer(timer as u32));
        }
        if steps == STEPS_PER_PROCESS {
            self.fail(format!("a wait does not end: rank {index} has taken {steps} steps"));
        }
        let Some(period) = self.preemption_period else { return STEP };
        if let Some(left) = self.steps_to_preemption.checked_sub(1) {
            self.steps_to_preemption = left;
            return STEP;
        }
        self.steps_to_preemption = self.rng.u32(..2 * period);
        let longest = if self.rng.u8(..32) == 0 { LONGEST_PREEMPTION } else { 20_000 };
        let delay = STEP + spread(&mut self.rng, longest);
        self.keep_busy_until(now() + delay);
        delay
    }

    /// Moves the clock on to what is due next. `None` at the end of the run.
    fn next(&mut self) -> Option<Entry> {
        while self.living > 0 && self.violation.is_none() {
            let Some(Reverse((time, turn, entry))) = self.agenda.pop() else {
                self.fail("a wait does not end: every thread waits for another".into());
                break;
            };
            if let Entry::Thread(index) = entry {
                let thread = &self.threads[index as usize];
                let resumes = self.processes[thread.process].stopped_until;
                if thread.has_ended || thread.turn != turn {
                    continue;
                } else if time < resumes {
                    self.enter(resumes, entry);
                    continue;
                }
            }
            if !self.may_reach(time) {
                let violation = if time > TIME_LIMIT {
                    format!("a wait does not end within {:?}", Duration::from_nanos(TIME_LIMIT))
                } else {
                    let silence = Duration::from_nanos(LONGEST_SILENCE);
                    format!("a wake-up is lost or never due: nothing happens for {silence:?}")
                };
                self.fail(violation);
                break;
            }
            NOW.set(time);
            self.digest =
                (self.digest.rotate_left(5) ^ time ^ turn << 32).wrapping_mul(0x9e37_79b1);
            return Some(entry);
        }
        None
    }

    fn may_reach(&self, time: Time) -> bool {
        time <= TIME_LIMIT && self.busy_until.is_none_or(|busy| time <= busy + LONGEST_SILENCE)
    }
}

/// A number up to `largest`, with every order of magnitude as likely as any other.
pub fn spread(rng: &mut Rng, largest: u64) -> u64 {
    let bits = rng.u32(..=u64::BITS - largest.leading_zeros());
    rng.u64(..1 << bits).min(largest)
}

pub fn begin(seed: u64, processes: usize, preemption_period: Option<u32>, stacks: Vec<Stack>) {
    SCHEDULER.set(Some(Scheduler {
        rng: Rng::with_seed(seed),
        secrets: Rng::with_seed(!seed),
        agenda: BinaryHeap::new(),
        turns: 0,
        timers: Slab::new(),
        threads: Vec::new(),
        processes: (0..processes).map(|_| Process::default()).collect(),
        living: processes,
        running: None,
        spare_stacks: stacks,
        preemption_period,
        steps_to_preemption: 0,
        busy_until: Some(0),
        last_work: 0,
        digest: 0,
        violation: None,
    }));
}

/// What is left of a run.
pub struct Remains {
    pub violation: Option<String>,
    pub digest: u64,
    pub stacks: Vec<Stack>,
    /// Which processes have ended.
    pub ended: Vec<bool>,
}

/// Runs until every process has ended, or a rule is broken.
pub fn run() -> Remains {
    while let Some(entry) = with(Scheduler::next) {
        match entry {
            Entry::Thread(thread) => resume(thread as usize),
            Entry::Timer(timer) => with(|scheduler| scheduler.timers.remove(timer as usize))(),
        }
    }
    if trace::is_on() {
        // After a violation, a thread that is resumed only says where it is.
        let has_begun = |thread: &Thread| !thread.has_ended && !thread.yielder.is_null();
        let all = 0..with(|scheduler| scheduler.threads.len());
        all.filter(|&index| with(|all| has_begun(&all.threads[index]))).for_each(resume);
    }
    let Scheduler { violation, digest, threads, processes, spare_stacks: mut stacks, .. } =
        SCHEDULER.take().expect("a run is going on");
    for mut coroutine in threads.into_iter().filter_map(|thread| thread.coroutine) {
        // SAFETY: nothing runs any more that could refer to what is on this stack.
        unsafe { coroutine.force_reset() };
        stacks.push(coroutine.into_stack());
    }
    let ended = processes.iter().map(|process| process.has_ended).collect();
    Remains { violation, digest, stacks, ended }
}

fn resume(index: usize) {
    let (mut coroutine, process) = with(|scheduler| {
        scheduler.running = Some(index);
        let thread = scheduler.me();
        (thread.coroutine.take().expect("it is suspended"), thread.process)
    });
    heap::set_owner(Some(process));
    let outcome = coroutine.resume(());
    heap::set_owner(None);
    with(|scheduler| {
        match outcome {
            CoroutineResult::Yield(()) => scheduler.me().coroutine = Some(coroutine),
            CoroutineResult::Return(()) => {
                scheduler.me().has_ended = true;
                scheduler.spare_stacks.push(coroutine.into_stack());
            }
        }
        scheduler.running = None;
    });
    if outcome == CoroutineResult::Return(()) {
        notify(process, Signal::EndOfThread(index));
    }
}

fn suspend() {
    // SAFETY: the yielder lies on the stack of the running coroutine, which this is.
    let yielder = unsafe { &*with(|scheduler| scheduler.me().yielder) };
    yielder.suspend(());
    if trace::is_on() && with(|scheduler| scheduler.violation.is_some()) {
        log!("is at {}", heap::outside(trace::call_stack));
        yielder.suspend(());
    }
}

/// Starts a thread, and returns its number.
///
/// # Safety
/// What `work` borrows lasts until the thread, its process or the run has ended.
pub unsafe fn spawn<'a>(process: usize, name: &'static str, work: impl FnOnce() + 'a) -> usize {
    let body = move |yielder: &Yielder<(), ()>, ()| {
        with(|scheduler| scheduler.me().yielder = yielder);
        // The panic hook has recorded a violation, which ends the run.
        let _ = panic::catch_unwind(AssertUnwindSafe(work));
    };
    with(|scheduler| {
        let stack = scheduler.spare_stacks.pop();
        let stack = stack.unwrap_or_else(|| Stack::new(STACK_SIZE).expect("a stack can be mapped"));
        let index = scheduler.threads.len();
        scheduler.threads.push(Thread {
            process,
            name,
            // SAFETY: no thread is resumed after its process or the run has ended.
            coroutine: Some(unsafe { Coroutine::with_stack_unchecked(stack, body) }),
            yielder: std::ptr::null(),
            has_ended: false,
            turn: 0,
            awaits: None,
            locks_held: 0,
            may_wait: true,
            idle_since: now(),
        });
        scheduler.processes[process].threads.push(index);
        scheduler.enter(now() + WAKING, Entry::Thread(index as u32));
        index
    })
}

pub fn join(thread: usize) {
    while !with(|scheduler| scheduler.threads[thread].has_ended) {
        wait(Signal::EndOfThread(thread), None);
    }
}

#[inline]
pub fn now() -> Time {
    NOW.get()
}

pub fn thread() -> usize {
    with(|scheduler| scheduler.running.expect("a thread is running"))
}

pub fn process() -> usize {
    with(|scheduler| scheduler.me().process)
}

pub fn random<R>(draw: impl FnOnce(&mut Rng) -> R) -> R {
    with(|scheduler| draw(&mut scheduler.rng))
}

/// Bits for the runtime, whose drawing changes no other draw.
pub fn secret() -> u128 {
    with(|scheduler| scheduler.secrets.u128(..))
}

/// Calls `action` at `time`, on no thread.
pub fn at(time: Time, action: impl FnOnce() + 'static) {
    with(|scheduler| {
        let timer = scheduler.timers.insert(Box::new(action));
        scheduler.enter(time, Entry::Timer(timer as u32));
    });
}

/// Calls `action` once `process` has taken that many more steps.
pub fn after_steps(process: usize, steps: u64, action: impl FnOnce() + 'static) {
    with(|scheduler| {
        let process = &mut scheduler.processes[process];
        process.traps.push((process.steps + steps, scheduler.timers.insert(Box::new(action))));
        process.traps.sort_by_key(|&trap| Reverse(trap));
    });
}

/// Lets whatever else is due go first. It comes before everything that another thread can see.
pub fn step() {
    long_step(0);
}

/// A step that now and then takes up to `lag` longer.
pub fn long_step(lag: Time) {
    let goes_on = with(|scheduler| {
        let delay =
            if lag > 0 && scheduler.rng.u8(..4) == 0 { scheduler.rng.u64(..lag) } else { 0 };
        let end = now() + scheduler.take_step() + delay;
        let is_next = scheduler.agenda.peek().is_none_or(|Reverse((due, ..))| end < *due);
        let goes_on = is_next && scheduler.violation.is_none() && scheduler.may_reach(end);
        if goes_on {
            NOW.set(end);
        } else {
            let me = scheduler.running.expect("a thread is running");
            scheduler.enter(end, Entry::Thread(me as u32));
        }
        goes_on
    });
    if !goes_on {
        suspend();
    }
}

/// Sleeps until `signal` is given in this process, which is true, or until `limit` has passed.
pub fn wait(signal: Signal, limit: Option<Time>) -> bool {
    if !matches!(signal, Signal::Lock(_)) {
        note_wait();
    }
    with(|scheduler| {
        let me = scheduler.running.expect("a thread is running");
        (scheduler.me().awaits, scheduler.me().turn) = (Some(signal), 0);
        if let Some(limit) = limit {
            scheduler.enter(now().saturating_add(limit), Entry::Thread(me as u32));
        }
    });
    suspend();
    with(|scheduler| {
        let me = scheduler.me();
        let was_given = me.awaits.take().is_none();
        let is_polling =
            matches!(signal, Signal::Lock(_)) || (signal == Signal::Change && !was_given);
        if !is_polling {
            me.idle_since = now();
        }
        was_given
    })
}

pub fn notify(process: usize, signal: Signal) {
    with(|scheduler| {
        let is_prompt = matches!(signal, Signal::Lock(_) | Signal::Change | Signal::News);
        let delay = if is_prompt { STEP } else { WAKING };
        for index in 0..scheduler.processes[process].threads.len() {
            let thread = scheduler.processes[process].threads[index];
            if scheduler.threads[thread].awaits.take_if(|awaited| *awaited == signal).is_some() {
                scheduler.enter(now() + delay, Entry::Thread(thread as u32));
            }
        }
    });
}

/// One turn of a loop that may be polling. Simulating every turn would be slow, so each takes a
/// share of the time that the thread has had no work, up to `longest`, unless something changes.
pub fn idle(longest: Time) {
    step();
    let (since, may_pause) = with(|scheduler| {
        let me = scheduler.me();
        (me.idle_since, me.locks_held == 0 && me.may_wait)
    });
    let pause = ((now() - since) / 2).min(longest);
    if may_pause && pause >= 10 * STEP {
        wait(Signal::Change, Some(pause));
    }
}

/// Records that the job has got on, or will until `duration` has passed.
pub fn note_work(duration: Time) {
    with(|scheduler| {
        scheduler.keep_busy_until(now() + duration);
        scheduler.last_work = now();
        if scheduler.running.is_some() {
            scheduler.me().idle_since = now();
        }
    });
}

/// Hurries the threads that spin in `process`, unless nothing has happened that they could see.
pub fn stir(process: usize) {
    if with(|scheduler| now() <= scheduler.last_work + WAKING) {
        notify(process, Signal::Change);
    }
}

/// From now on, ranks have cause to sleep until a timer of theirs ends.
pub fn expect_silences() {
    with(|scheduler| scheduler.busy_until = None);
}

pub fn forbid_waits(is_forbidden: bool) {
    with(|scheduler| scheduler.me().may_wait = !is_forbidden);
}

/// The running thread spins or sleeps.
pub fn note_wait() {
    if !with(|scheduler| scheduler.me().may_wait) {
        fail(format_args!("a call waits that should return at once"));
    }
}

pub fn holds_a_lock() -> bool {
    with(|scheduler| scheduler.me().locks_held > 0)
}

pub fn count_locks(change: i32) {
    with(|scheduler| {
        let me = scheduler.me();
        me.locks_held = me.locks_held.wrapping_add_signed(change);
    });
}

pub fn stop(process: usize, duration: Time) {
    note_work(duration);
    with(|scheduler| scheduler.processes[process].stopped_until = now() + duration);
}

pub fn was_stopped(process: usize) -> bool {
    with(|scheduler| scheduler.processes[process].stopped_until > 0)
}

pub fn is_alive(process: usize) -> bool {
    with(|scheduler| !scheduler.processes[process].has_ended)
}

/// Its threads never run again, and drop nothing. A running one must [`halt`] next.
pub fn end(process: usize) {
    with(|scheduler| {
        let process = &mut scheduler.processes[process];
        scheduler.living -= usize::from(!std::mem::replace(&mut process.has_ended, true));
        process.threads.iter().for_each(|&thread| scheduler.threads[thread].has_ended = true);
    });
}

pub fn halt() -> ! {
    loop {
        wait(Signal::Nothing, None);
    }
}

/// Ends the run at its next step, because a rule is broken. False if there is no run to end.
pub fn fail(violation: fmt::Arguments) -> bool {
    let is_free = |scheduler: &RefCell<_>| matches!(scheduler.try_borrow().as_deref(), Ok(Some(_)));
    let is_running = SCHEDULER.try_with(is_free).unwrap_or(false);
    if is_running {
        log!("{violation}");
        with(|scheduler| scheduler.fail(violation.to_string()));
    }
    is_running
}

pub fn record(what: fmt::Arguments) {
    let who = with(|scheduler| match scheduler.running.map(|me| &scheduler.threads[me]) {
        Some(thread) => format!("rank {}{}", thread.process, thread.name),
        None => "network".into(),
    });
    trace::record(now(), who, what);
}

/// Adds a line to the trace, if one is kept.
macro_rules! log {
    ($($what:tt)*) => {
        if $crate::machine::trace::is_on() {
            $crate::machine::scheduler::record(format_args!($($what)*));
        }
    };
}
pub(super) use log;
