//! Undoes what UCX's constructors do to the program's signal handling.

use std::ffi::c_int;
use std::{mem, ptr};

/// The handlers and this thread's alternate stack, which dropping puts back.
pub(crate) struct SignalHandling {
    actions: Vec<(c_int, libc::sigaction)>,
    stack: libc::stack_t,
}

impl SignalHandling {
    pub(crate) fn save() -> Self {
        let actions = (1..libc::SIGRTMIN()).map(|signal| (signal, action_of(signal))).collect();
        // SAFETY: `stack_t` is plain data, and a null first argument only reads.
        let stack = unsafe {
            let mut stack = mem::zeroed();
            libc::sigaltstack(ptr::null(), &mut stack);
            stack
        };
        Self { actions, stack }
    }
}

impl Drop for SignalHandling {
    fn drop(&mut self) {
        for (signal, saved) in &self.actions {
            if action_of(*signal).sa_sigaction != saved.sa_sigaction {
                // SAFETY: the program had installed this very action.
                unsafe { libc::sigaction(*signal, saved, ptr::null_mut()) };
            }
        }
        // SAFETY: the program had installed this very stack, on this thread.
        unsafe { libc::sigaltstack(&self.stack, ptr::null_mut()) };
    }
}

fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: `sigaction` is plain data, and a null second argument only reads.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}
