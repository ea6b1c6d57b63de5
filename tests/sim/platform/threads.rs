//! Threads, the clock and the process.

use std::fmt::{self, Write};
use std::marker::PhantomData;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::machine::scheduler::{self, Signal, Time, log};
use crate::machine::{heap, process};

/// The most that one turn of a polling loop is stretched to.
const LONGEST_SPIN: Time = 400;
const LONGEST_TURN: Time = 5_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ThreadId(usize);

pub(crate) struct JoinHandle<T>(usize, PhantomData<T>);

impl JoinHandle<()> {
    pub fn join(self) -> thread::Result<()> {
        scheduler::join(self.0);
        Ok(())
    }
}

pub(crate) fn spawn_progress_thread(
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    // SAFETY: the work borrows nothing.
    let thread = unsafe { scheduler::spawn(scheduler::process(), " progress", work) };
    Ok(JoinHandle(thread, PhantomData))
}

pub(crate) fn thread_id() -> ThreadId {
    ThreadId(scheduler::thread())
}

/// Every long loop reads the clock, so this is where it is sped up.
pub(super) fn now() -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    scheduler::idle(LONGEST_TURN);
    *START + Duration::from_nanos(scheduler::now())
}

pub(crate) fn spin() {
    scheduler::note_wait();
    scheduler::idle(LONGEST_SPIN);
}

pub(crate) fn yield_now() {
    scheduler::idle(LONGEST_TURN);
}

pub(crate) fn sleep(duration: Duration) {
    scheduler::wait(Signal::Nothing, Some(duration.as_nanos() as Time));
}

pub(crate) fn processors() -> usize {
    process::with_mine(|process| process.processors)
}

pub(crate) fn random() -> crate::Result<u128> {
    Ok(scheduler::secret())
}

pub(crate) fn print(text: fmt::Arguments) {
    log!("prints {}", heap::outside(|| text.to_string()).trim_end());
    let _ = process::with_mine(|process| process.output.write_fmt(text));
}

pub(crate) fn exit(_status: i32) -> ! {
    scheduler::expect_silences();
    process::end(scheduler::process());
    scheduler::halt()
}
