//! One run of a program on a cluster.

use std::cell::RefCell;
use std::sync::Mutex;
use std::time::Duration;

use super::cluster::{Blow, Cluster, Fault};
use super::heap::{self, Heap};
use super::scheduler::{self, Remains, Stack, Time, log};
use super::{crash, fabric, process, program, sockets, trace};
use crate::{Error, Result, World};

/// How a rank's process ended.
#[derive(Clone, Debug)]
pub enum Ending<R> {
    /// The program returned this, and the rank finalized.
    Returned(R),
    /// The program or `finalize` returned this error.
    Failed(Error),
    /// The runtime ended the process, having printed this.
    Aborted(String),
    /// By a [`Fault`].
    Killed,
    /// A violation ended the run first.
    Unfinished,
}

/// What a run came to.
#[derive(Debug)]
pub struct Outcome<R> {
    /// The rule that was broken, or the message of a panic.
    pub violation: Option<String>,
    /// Of each rank.
    pub endings: Vec<Ending<R>>,
    /// In virtual time.
    pub duration: Duration,
    /// Equal for runs in which all threads and timers took their turns at the same times.
    pub digest: u64,
    /// The last events, if they were asked for.
    pub trace: Vec<String>,
}

/// Memory that runs hand on to each other, because mapping it takes longer than a small run.
struct Spare(Heap, Vec<Stack>);

// SAFETY: a heap and stacks that no run uses are plain memory.
unsafe impl Send for Spare {}

static SPARES: Mutex<Vec<Spare>> = Mutex::new(Vec::new());

impl Cluster {
    /// Runs `program` on every rank, between start-up and `finalize`.
    ///
    /// # Safety
    /// The ranks' memory ends with the run, so `program` must store nothing that it allocates in
    /// anything that it has borrowed. Its result is cloned, and must not be a shared pointer.
    pub unsafe fn run<R: Clone + Send>(
        &self,
        seed: u64,
        is_traced: bool,
        program: impl Fn(&World) -> Result<R> + Sync,
    ) -> Outcome<R> {
        // SAFETY: the caller vouches for the program, and a world ends with its rank.
        unsafe { self.launch(seed, is_traced, |rank| self.main(rank, &program)) }
    }

    /// Runs `program` in every process, which joins no job, and is told its number.
    ///
    /// # Safety
    /// As [`Self::run`].
    pub unsafe fn run_apart<R: Clone + Send>(
        &self,
        seed: u64,
        is_traced: bool,
        program: impl Fn(usize) -> Result<R> + Sync,
    ) -> Outcome<R> {
        let main = |rank| {
            self.prepare_faults(rank);
            program(rank)
        };
        // SAFETY: the caller vouches for the program.
        unsafe { self.launch(seed, is_traced, main) }
    }

    /// # Safety
    /// As [`Self::run`].
    unsafe fn launch<R: Clone + Send>(
        &self,
        seed: u64,
        is_traced: bool,
        program: impl Fn(usize) -> Result<R> + Sync,
    ) -> Outcome<R> {
        let spare = SPARES.lock().unwrap().pop();
        let mut spare = spare.unwrap_or_else(|| Spare(Heap::new(), Vec::new()));
        let simulate = |Spare(heap, stacks): &mut Spare| {
            // SAFETY: the heap stays here until the thread is joined, and the caller keeps nothing.
            unsafe { heap.enter(self.ranks()) };
            is_traced.then(trace::turn_on);
            let period = self.noise.preemption_period;
            scheduler::begin(seed, self.ranks(), period, std::mem::take(stacks));
            self.simulate(&program, stacks)
        };
        let outcome = crash::on_watched_thread(seed, || simulate(&mut spare));
        if !spare.0.is_large() {
            SPARES.lock().unwrap().push(spare);
        }
        outcome
    }

    fn simulate<R: Clone>(
        &self,
        program: &impl Fn(usize) -> Result<R>,
        spare_stacks: &mut Vec<Stack>,
    ) -> Outcome<R> {
        fabric::begin(self);
        sockets::begin(self);
        process::begin(self);
        let endings = &RefCell::new(vec![Ending::Unfinished; self.ranks()]);
        for rank in 0..self.ranks() {
            let main = move || {
                let ending = program(rank).map_or_else(Ending::Failed, Ending::Returned);
                endings.borrow_mut()[rank] = heap::outside(|| ending.clone());
                process::end(rank);
            };
            // SAFETY: the run ends in this function.
            unsafe { scheduler::spawn(rank, "", main) };
        }
        let Remains { violation, digest, stacks, ended } = scheduler::run();
        *spare_stacks = stacks;
        let mut endings = endings.take();
        for (rank, ending) in endings.iter_mut().enumerate() {
            if matches!(ending, Ending::Unfinished) && ended[rank] {
                let output = process::with(rank, |process| std::mem::take(&mut process.output));
                *ending = if output.is_empty() { Ending::Killed } else { Ending::Aborted(output) };
            }
        }
        let duration = Duration::from_nanos(scheduler::now());
        Outcome { violation, endings, duration, digest, trace: trace::take() }
    }

    fn prepare_faults(&self, rank: usize) {
        self.faults.iter().filter(|fault| fault.rank == rank).for_each(|fault| fault.prepare());
    }

    /// A rank finalizes even after an error, so that only a fault takes a rank from the others.
    fn main<R>(&self, rank: usize, program: impl Fn(&World) -> Result<R>) -> Result<R> {
        let world = World::init_with(&self.config, rank, self.ranks(), |mine, all| {
            process::allgather(mine, all);
            Ok(())
        })?;
        self.prepare_faults(rank);
        let outcome = program(&world);
        if !self.finalizes {
            program::align(self.ranks());
            std::mem::forget(world);
            return outcome;
        }
        match &outcome {
            Ok(_) => log!("finalizes"),
            Err(error) => log!("finalizes after an error: {error:?}"),
        }
        process::with_mine(|process| process.is_leaving = true);
        let finalized = world.finalize();
        outcome.and_then(|value| finalized.map(|()| value))
    }
}

impl Fault {
    /// For a program: has it happen, with its steps counted from now.
    pub fn prepare(self) {
        scheduler::after_steps(self.rank, self.after_steps, move || strike(self));
    }
}

fn strike(Fault { rank, blow, .. }: Fault) {
    match blow {
        Blow::Stop(duration) => {
            log!("rank {rank} stops for {duration:?}");
            scheduler::stop(rank, duration.as_nanos() as Time);
        }
        Blow::Kill => {
            scheduler::expect_silences();
            process::end(rank);
        }
        Blow::Cut => {
            scheduler::expect_silences();
            sockets::with(|sockets| sockets.cut(rank));
        }
    }
}
