//! A run that panics, crashes or never takes another step still names its seed.

use std::cell::Cell;
use std::io::Write;
use std::sync::Once;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, process, thread};

use super::{heap, scheduler};

/// In real time.
const TIME_LIMIT: Duration = Duration::from_secs(600);

thread_local! {
    static SEED: Cell<Option<u64>> = const { Cell::new(None) };
}

/// The thread is new, and so are its thread-locals, both the simulator's and the runtime's.
pub fn on_watched_thread<R: Send>(seed: u64, run: impl FnOnce() -> R + Send) -> R {
    static ONCE: Once = Once::new();
    ONCE.call_once(install_handlers);
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let thread = scope.spawn(move || {
            let _running = running;
            SEED.set(Some(seed));
            run()
        });
        if ended.recv_timeout(TIME_LIMIT) == Err(RecvTimeoutError::Timeout) {
            report(seed, "is stuck in a loop that takes no step");
            process::abort();
        }
        thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}

fn install_handlers() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !scheduler::fail(format_args!("{panic}")) {
            heap::outside(|| usual(panic));
        }
    }));
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT] {
        // SAFETY: the action is plain data, and its handler neither allocates nor locks.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = on_crash as extern "C" fn(i32) as usize;
            action.sa_flags = libc::SA_ONSTACK | libc::SA_RESETHAND;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

/// The signal comes again on return, and then ends the process.
extern "C" fn on_crash(_: i32) {
    if let Some(seed) = SEED.get() {
        report(seed, "has crashed");
    }
}

fn report(seed: u64, what: &str) {
    let mut line = [0; 80];
    let _ = writeln!(&mut line[..], "seed {seed} {what}");
    let len = line.iter().position(|&byte| byte == 0).unwrap_or(line.len());
    // SAFETY: the bytes lie in `line`.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), len) };
}
