//! What a program may ask of the machine that it runs on.

use std::cell::Cell;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use super::fabric::{self, Counts};
use super::scheduler::{self, Signal, Time, log};
use super::{heap, process};

/// The virtual time since the run began.
pub fn now() -> Duration {
    Duration::from_nanos(scheduler::now())
}

/// Stays out of the runtime for that long.
pub fn compute(duration: Duration) {
    scheduler::note_work(duration.as_nanos() as Time);
    rest(duration);
}

/// As [`compute`], for the pause in a loop that polls. It does not count as something happening.
pub fn rest(duration: Duration) {
    scheduler::wait(Signal::Nothing, Some(duration.as_nanos() as Time));
}

/// Whether the process of `rank` still exists.
pub fn is_alive(rank: usize) -> bool {
    scheduler::is_alive(rank)
}

/// Whether `rank` has ever been stopped.
pub fn was_stopped(rank: usize) -> bool {
    scheduler::was_stopped(rank)
}

/// Whether a connection from or to `rank` has been cut.
pub fn was_cut(rank: usize) -> bool {
    process::with(rank, |process| process.was_cut)
}

/// Whether the runtime has printed anything in this process.
pub fn has_printed() -> bool {
    process::with_mine(|process| !process.output.is_empty())
}

/// All that the runtime has printed in this process.
pub fn printed() -> String {
    process::with_mine(|process| process.output.clone())
}

/// Sleeps until `holds`, which only an [`announce`] or the end of a process can bring about.
pub fn until(holds: impl Fn() -> bool) {
    while !holds() {
        process::await_news();
    }
}

/// Has every [`until`] look again.
pub fn announce() {
    process::spread_news();
}

/// Runs `work`, which may wait for a mutex or yield to another thread, and must not spin or sleep.
pub fn at_once<R>(work: impl FnOnce() -> R) -> R {
    scheduler::forbid_waits(true);
    let value = work();
    scheduler::forbid_waits(false);
    value
}

/// Adds a line to the trace.
pub fn note(what: fmt::Arguments) {
    log!("{what}");
}

/// What this rank has had the network do since [`reset_counts`].
pub fn counts() -> Counts {
    fabric::with(|fabric| fabric.counts(scheduler::process()))
}

/// Starts every rank's counts anew.
pub fn reset_counts() {
    fabric::with(fabric::Fabric::reset_counts);
}

/// Waits for every rank without the network, and then starts their counts anew. Each must have
/// sent all that the others wait for.
pub fn align(ranks: usize) {
    process::allgather(&[0], &mut vec![0; ranks]);
    if scheduler::process() == 0 {
        reset_counts();
    }
    process::allgather(&[0], &mut vec![0; ranks]);
}

/// The bytes that this rank holds, shared ones too, but not the room that is reserved for rings.
pub fn memory() -> usize {
    heap::bytes_held(scheduler::process()) - process::with_mine(|process| process.reserved)
}

/// Runs `work` on `count` new threads of this rank, and returns what each returns.
pub fn threads<R: Send>(count: usize, work: impl Fn(usize) -> R + Sync) -> Vec<R> {
    let (results, work) = (Vec::from_iter((0..count).map(|_| Cell::new(None))), &work);
    let threads = results.iter().enumerate().map(|(index, result)| {
        let name = [" thread a", " thread b", " thread c", " thread"][index.min(3)];
        // SAFETY: the threads are joined below, unless the whole process ends first.
        unsafe {
            scheduler::spawn(scheduler::process(), name, move || result.set(Some(work(index))))
        }
    });
    Vec::from_iter(threads).into_iter().for_each(scheduler::join);
    results.into_iter().filter_map(Cell::into_inner).collect()
}

/// Polls `future` again only when it has been woken.
pub fn block_on<F: Future>(future: F) -> F::Output {
    struct Woken(AtomicBool);

    impl Woken {
        fn signal(&self) -> Signal {
            Signal::Condition(std::ptr::from_ref(self).addr())
        }
    }

    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
            scheduler::notify(scheduler::process(), self.signal());
        }
    }

    let (mut future, woken) = (pin!(future), Arc::new(Woken(AtomicBool::new(false))));
    let (waker, start) = (Waker::from(woken.clone()), now());
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return value;
        }
        // A future may wake itself, and simulating every turn of that would be slow.
        rest(((now() - start) / 8).min(Duration::from_millis(5)));
        while !woken.0.swap(false, SeqCst) {
            scheduler::wait(woken.signal(), None);
        }
    }
}
