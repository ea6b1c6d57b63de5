//! The one error type of the crate.

use std::fmt::{self, Display};

/// A result whose error is, unless stated, this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The cause of an [`Error`], for programs that react to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank is outside the group, or is listed twice.
    Rank,
    /// An access reaches outside the target's memory, or its offset overflows.
    Range,
    /// A call is not allowed in the window's current epoch.
    Epoch,
    /// An element type does not fit the operation or the layout.
    Type,
    /// A reduction is not defined for the element type, or not allowed in this call.
    Op,
    /// A layout overflows, nests too deeply, or differs in size from its counterpart.
    Layout,
    /// An attachment overlaps another, or a detached address is not attached.
    Attach,
    /// The kind of window does not offer this call.
    WindowKind,
    /// Any other bad argument.
    Argument,
    /// A setting is not understood, or differs between ranks.
    Setting,
    /// The ranks could not find each other at start-up.
    Bootstrap,
    /// UCX is missing, or reported a failure.
    Transport,
    /// Memory, shared memory or descriptors ran out.
    Resource,
    /// A rank that the call depends on has died.
    PeerFailed,
    /// A wait ran out of time. It cancelled nothing, and may be repeated, unless the error says that it
    /// has ended a mailbox or a map. Of the collective calls, only a barrier or a fence can be repeated.
    Timeout,
    /// A wait was interrupted at the program's request. It cancelled nothing.
    Interrupted,
    /// The ranks are out of step in their collective calls, or a peer speaks another wire version or
    /// sent a malformed message.
    Protocol,
    /// A write or an atomic was aimed at memory that may only be read.
    Access,
    /// A handle is truncated, corrupt or foreign, or its secret is wrong.
    Handle,
    /// The owner has revoked the region.
    Revoked,
    /// The program has cancelled the transfer.
    Cancelled,
}

/// What went wrong. Its text names the operation, the rank and the numbers involved.
#[derive(Clone, thiserror::Error)]
#[error("{}{}", .0.message, .0.advice)]
pub struct Error(Box<Detail>);

// Boxed, so that a `Result<()>` on the hot path is one register.
#[derive(Clone)]
struct Detail {
    kind: ErrorKind,
    message: String,
    advice: &'static str,
    rank: Option<usize>,
    /// Set if the call cannot be repeated, whatever the kind.
    is_final: bool,
}

impl Error {
    #[doc(hidden)]
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Detail { kind, message, advice: "", rank: None, is_final: false }))
    }

    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The rank that died or held up the wait, as numbered in the whole job.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }

    /// Whether a wait ended with its work still going on.
    #[doc(hidden)]
    pub fn is_cut_short(&self) -> bool {
        matches!(self.kind(), ErrorKind::Timeout | ErrorKind::Interrupted)
    }

    /// Whether repeating the call takes that wait up again.
    #[doc(hidden)]
    pub fn is_resumable(&self) -> bool {
        self.is_cut_short() && !self.0.is_final
    }

    /// Whether a call that failed this way may have left work under way. Every other error either
    /// refuses the call or reports on work that has ended.
    pub(crate) fn is_unsettled(&self) -> bool {
        use ErrorKind::{PeerFailed, Protocol, Transport};
        self.is_cut_short() || matches!(self.kind(), PeerFailed | Transport | Protocol)
    }

    pub(crate) fn about(mut self, rank: usize) -> Self {
        self.0.rank = Some(rank);
        self
    }

    /// Puts what was being done in front of the message.
    #[cold]
    pub(crate) fn during(mut self, activity: impl Display) -> Self {
        self.0.message = format!("{activity}: {}", self.0.message);
        self
    }

    /// Ends the text with the advice to repeat the call.
    pub(crate) fn advising_repeat(mut self) -> Self {
        self.0.advice = "; nothing was cancelled, so the call may be repeated";
        self
    }

    /// Marks the error of a call that cannot be repeated.
    #[cold]
    pub(crate) fn for_good(mut self) -> Self {
        (self.0.advice, self.0.is_final) = ("", true);
        self
    }

    /// Puts a detail behind the message.
    #[cold]
    pub(crate) fn noting(mut self, detail: impl Display) -> Self {
        self.0.message = format!("{} ({detail})", self.0.message);
        self
    }
}

/// What a `main` that returns the error prints, so it reads as a sentence.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?})", self.0.kind)
    }
}

/// Repeats `call` past timeouts and interrupts, for work that cannot be left half done.
pub(crate) fn patiently<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match call() {
            Err(error) if error.is_resumable() => {}
            outcome => return outcome,
        }
    }
}

/// Prints a line in one write, so that those of different processes do not mix.
pub(crate) fn report(text: impl Display) {
    let line = format!("onesided: {text}\n");
    eprint!("{line}");
}

pub(crate) fn warn(text: impl Display) {
    report(format_args!("warning: {text}"));
}

/// Builds an [`Error`] from the name of its kind and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($kind, $($message)+));
        }
    };
}

pub(crate) use {ensure, error};
