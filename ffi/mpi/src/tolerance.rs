//! What the hosts accept although MPI forbids it.
//!
//! Where such a call has one sensible meaning, the shim gives it that meaning and warns once. It
//! does so only where the error would have ended the job: a program that asked for errors gets them.

use parking_lot::Mutex;

use crate::blame::{Blame, report};
use crate::failure::{Failure, Result};

macro_rules! bends {
    ($($name:ident: $deed:literal => $meaning:literal,)*) => {
        /// A rule of MPI that a program has bent.
        #[derive(Clone, Copy, PartialEq)]
        pub enum Bend { $($name),* }

        /// What the program did, and what the shim makes of it.
        const WORDS: &[(&str, &str)] = &[$(($deed, $meaning)),*];
    };
}

bends! {
    FreeInEpoch: "a window is freed with an epoch open" => "the epoch ends first",
    FinalizeInEpoch: "MPI is finalised with an epoch open" => "the epoch ends first",
    FenceInEpoch: "a fence is inside another epoch"
        => "it completes all operations, and that epoch stays open",
    FalseNoPrecede: "a fence with MPI_MODE_NOPRECEDE follows operations" => "it completes them",
    UnfinishedFence: "an epoch begins before a fence has ended the last one's operations"
        => "they complete first",
    OverlappingEpochs: "a lock and a start epoch overlap" => "both stay open",
    FlushOutsideLock: "a flush has no lock on its target" => "it completes the operations",
    OperationOutsideEpoch: "an operation has no epoch on its target" => "it completes at once",
    CompleteWithoutStart: "MPI_Win_complete follows no MPI_Win_start" => "it does nothing",
    NullGroup: "an epoch has MPI_GROUP_NULL for its group" => "it counts as empty",
    NullBase: "a window has a size and a null base" => "its displacements are addresses",
    OddAlignment: "mpi_minimum_memory_alignment is not a power of two" => "it is ignored",
    OverlappingAttachment: "attached regions overlap"
        => "memory stays exposed while any of them holds it",
    DetachOfNothing: "a detached address is not attached" => "nothing happens",
    MixedTypes: "an accumulate mixes predefined types"
        => "the origin's bytes count as the target's type",
    AtomicOnOtherType: "an atomic has a derived or a real type" => "it works on that type's bytes",
    NumericOnBoolean: "an operator on integers is applied to booleans" => "it works on their bytes",
    Cancel: "a one-sided request is cancelled" => "its operation goes on",
}

impl Bend {
    /// Says so, unless this process has before.
    #[cold]
    pub fn warn(self) {
        static WARNED: Mutex<Vec<Bend>> = Mutex::new(Vec::new());
        let mut warned = WARNED.lock();
        if !warned.contains(&self) {
            warned.push(self);
            let (deed, meaning) = WORDS[self as usize];
            report(format_args!("warning: {deed}, which MPI forbids; {meaning}"));
        }
    }

    /// Lets the call go on if the handler of `blame` is the default one, and else refuses it.
    #[cold]
    pub fn excuse(self, refusal: Failure, blame: &impl Blame) -> Result {
        blame.has_default_handler().then(|| self.warn()).ok_or(refusal)
    }
}
