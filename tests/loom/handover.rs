//! The hand-over between sleeping threads, in every interleaving that loom finds.
//!
//! No sleep ends by itself here, so a lost wake-up is a deadlock, which loom reports.

#[path = "../../src/wait/handover.rs"]
mod handover;

use std::time::Duration;

use loom::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use loom::sync::atomic::{AtomicBool, fence};
use loom::sync::{Arc, Condvar, Mutex};
use loom::thread::{self, JoinHandle};

use handover::{Alarm, Handover};

/// A rank as the runtime builds it: its flag, its bell and its engine.
#[derive(Default)]
struct Rank {
    handover: Handover,
    asleep: AtomicBool,
    rung: Mutex<bool>,
    bell: Condvar,
    engine: Mutex<Engine>,
    /// Words of a window, which a neighbour writes without any lock.
    words: [AtomicBool; 2],
}

#[derive(Default)]
struct Engine {
    queued: usize,
    finished: usize,
    stopping: bool,
}

impl Alarm for Rank {
    fn set_asleep(&self, asleep: bool) {
        self.asleep.swap(asleep, SeqCst);
        fence(SeqCst);
    }

    fn listen(&self, _: Duration) {
        let mut rung = self.rung.lock().unwrap();
        while !std::mem::take(&mut *rung) {
            rung = self.bell.wait(rung).unwrap();
        }
    }
}

impl Rank {
    fn wake(&self) {
        if self.asleep.load(Relaxed) && self.asleep.swap(false, SeqCst) {
            *self.rung.lock().unwrap() = true;
            self.bell.notify_one();
        }
    }

    fn sleep_until(&self, mut done: impl FnMut() -> bool) {
        let mut is_over = false;
        while !is_over {
            self.handover.sleep(self, || {
                is_over = done();
                (!is_over).then_some(Duration::MAX)
            });
        }
    }

    fn change_engine(&self, change: impl FnOnce(&mut Engine)) {
        change(&mut self.engine.lock().unwrap());
        self.wake();
    }

    /// Finishes what is queued, tells whoever waits for it, and sleeps.
    fn run_progress_thread(&self) {
        let mut stopping = false;
        while !stopping {
            self.sleep_until(|| {
                let mut engine = self.engine.lock().unwrap();
                let found = std::mem::take(&mut engine.queued);
                (engine.finished, stopping) = (engine.finished + found, engine.stopping);
                drop(engine);
                if found > 0 {
                    self.wake();
                }
                found > 0 || stopping
            });
        }
    }

    fn write_as_neighbour(&self, word: usize) {
        self.words[word].store(true, Release);
        fence(SeqCst);
        self.wake();
    }
}

fn spawn(rank: &Arc<Rank>, body: impl FnOnce(&Rank) + 'static) -> JoinHandle<()> {
    let rank = rank.clone();
    thread::spawn(move || body(&rank))
}

fn explore(preemptions: usize, scenario: fn(&Arc<Rank>)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(move || {
        let rank = Arc::new(Rank::default());
        scenario(&rank);
        assert!(!rank.asleep.load(SeqCst), "nobody sleeps, yet the flag is up");
    });
}

#[test]
fn two_sleepers_each_see_a_neighbours_write() {
    explore(2, |rank| {
        let sleeper = |word: usize| {
            spawn(rank, move |rank| rank.sleep_until(|| rank.words[word].load(Acquire)))
        };
        for (word, sleeper) in [sleeper(0), sleeper(1)].into_iter().enumerate() {
            rank.write_as_neighbour(word);
            sleeper.join().unwrap();
        }
    });
}

#[test]
fn the_progress_thread_takes_over_what_a_caller_leaves_and_wakes_it() {
    explore(3, |rank| {
        let progress = spawn(rank, Rank::run_progress_thread);
        for operations in 1..=2 {
            rank.change_engine(|engine| engine.queued += 1);
            rank.sleep_until(|| rank.engine.lock().unwrap().finished == operations);
        }
        rank.change_engine(|engine| engine.stopping = true);
        progress.join().unwrap();
    });
}

#[test]
fn a_caller_sees_a_neighbours_write_while_the_progress_thread_keeps_watch() {
    explore(2, |rank| {
        let progress = spawn(rank, Rank::run_progress_thread);
        let neighbour = spawn(rank, |rank| rank.write_as_neighbour(0));
        rank.sleep_until(|| rank.words[0].load(Acquire));
        rank.change_engine(|engine| engine.stopping = true);
        [progress, neighbour].into_iter().for_each(|thread| thread.join().unwrap());
    });
}
