//! The calls that a profile tells apart.

use crate::protocol::Action;

macro_rules! calls {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub(crate) enum CallKind {
            $($variant,)*
        }

        impl CallKind {
            pub(super) const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

calls! {
    Put = "put",
    Get = "get",
    Accumulate = "accumulate",
    Fetch = "get_accumulate",
    CompareSwap = "compare_and_swap",
    Lock = "lock",
    Unlock = "unlock",
    LockAll = "lock_all",
    UnlockAll = "unlock_all",
    Flush = "flush",
    FlushAll = "flush_all",
    FlushLocal = "flush_local",
    FlushLocalAll = "flush_local_all",
    Fence = "fence",
    Post = "post",
    Start = "start",
    Complete = "complete",
    Wait = "wait",
    WaitRequest = "wait_request",
    WaitNotifications = "wait_notifications",
    Free = "free",
    WaitUntil = "wait_until",
    Create = "window creation",
    Barrier = "barrier",
    Broadcast = "broadcast",
    Gather = "gather",
    Gatherv = "gatherv",
    Allgather = "allgather",
    Allgatherv = "allgatherv",
    Reduce = "reduce",
    Allreduce = "allreduce",
    Scan = "scan",
    Alltoall = "alltoall",
    Alltoallv = "alltoallv",
    StartUp = "start-up",
    Finalize = "finalize",
    ArraySync = "array sync",
    OtherCollective = "other collective",
}

impl CallKind {
    /// The calls before this one move data.
    pub(super) const OPERATIONS: usize = Self::Lock as usize;

    pub(super) fn of(action: Action) -> Self {
        match action {
            Action::Put => Self::Put,
            Action::Get => Self::Get,
            Action::Accumulate(..) => Self::Accumulate,
            Action::Fetch(..) => Self::Fetch,
            Action::CompareSwap(_) => Self::CompareSwap,
        }
    }

    /// `None` for the later barriers of finalize, which is one call.
    pub fn collective(name: &str) -> Option<Self> {
        let mut collectives = Self::ALL[Self::Create as usize..].iter().copied();
        collectives.find(|call| call.name() == name).or_else(|| match name {
            "leaving" => None,
            _ if name.contains(" on array ") => Some(Self::ArraySync),
            _ => Some(Self::OtherCollective),
        })
    }

    pub fn is_flush(self) -> bool {
        matches!(self, Self::Flush | Self::FlushAll | Self::FlushLocal | Self::FlushLocalAll)
    }

    pub fn flush(of_all: bool, local: bool) -> Self {
        match (of_all, local) {
            (false, false) => Self::Flush,
            (true, false) => Self::FlushAll,
            (false, true) => Self::FlushLocal,
            (true, true) => Self::FlushLocalAll,
        }
    }
}
