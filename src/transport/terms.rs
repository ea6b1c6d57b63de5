//! The choice of route. Both ends of a pair can work it out, from what all users of a region agreed on.

use crate::config::{Route, Settings};

/// Where a process runs.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    /// The same for processes that can map each other's memory.
    pub host: u32,
    /// Whether its network has RMA in hardware.
    pub native_rma: bool,
}

/// How far away a peer is.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Distance {
    Itself,
    SharedMemory,
    /// On this host, though the settings ask for the network.
    SameHost,
    OtherHost,
}

impl Distance {
    /// Between two different processes.
    pub fn between(one: Site, other: Site, settings: &Settings) -> Self {
        match (one.host == other.host, settings.shm) {
            (true, true) => Self::SharedMemory,
            (true, false) => Self::SameHost,
            (false, _) => Self::OtherHost,
        }
    }

    pub fn is_near(self) -> bool {
        self <= Self::SharedMemory
    }
}

/// How accumulates stay atomic.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Atomics {
    /// Under a lock.
    Locked,
    /// Each is one instruction on one word, and waits for the one before.
    OrderedWords,
    UnorderedWords,
}

bitflags::bitflags! {
    /// What an origin can do with a remote region. Code above the transport asks this, not the route.
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub(crate) struct Access: u8 {
        /// Put, get and signal through a mapping.
        const COPY = 1;
        /// Lock and accumulate with this CPU too, so that no channel is needed.
        const DIRECT = 2;
        /// Accumulate through the mapping, under the accumulate lock.
        const UPDATE = 4;
        /// Have the target apply everything in order, and hold it back until it admits this origin.
        const HELD_BACK = 8;
        /// Append any operation to a frame, with no further check.
        const GATHER = 16;
    }
}

/// What all who use a region have agreed on.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    forced: Option<Route>,
    /// Why only frames will do, if so.
    only_frames: Option<&'static str>,
    /// Some pair uses `rdma`, so all use the adapter's atomics for locks and accumulates.
    pub rdma: bool,
    pub atomics: Atomics,
}

impl Terms {
    /// For users at `sites`.
    pub fn new(settings: &Settings, sites: impl Iterator<Item = Site>, dynamic: bool) -> Self {
        let mut native = sites.filter(|site| site.native_rma);
        let mut spans_adapters = || {
            let first = native.next()?;
            native.find(|&other| !Distance::between(first, other, settings).is_near())
        };
        let (forced, atomics) = (settings.route, Atomics::Locked);
        let only_frames =
            (dynamic && forced.is_none()).then_some("only the target knows what is attached");
        let rdma = forced.map_or_else(
            || only_frames.is_none() && spans_adapters().is_some(),
            |forced| forced == Route::Rdma,
        );
        Self { forced, only_frames, rdma, atomics }
    }

    /// For memory that can be neither mapped nor registered. It overrules the settings.
    pub fn use_only_frames(&mut self) {
        (self.only_frames, self.rdma) = (Some("only the target knows what is mapped"), false);
    }

    pub fn has_single_words(self) -> bool {
        self.atomics != Atomics::Locked
    }

    /// The route and the reason for it. `shareable` says if a neighbour can map the target's memory.
    pub fn route(self, distance: Distance, shareable: bool) -> (Route, &'static str) {
        use Distance::*;
        match (self.only_frames, self.forced, distance) {
            (Some(reason), ..) => (Route::Framed, reason),
            (_, Some(forced), _) => (forced, "forced by ONESIDED_ROUTE"),
            (.., Itself) => (Route::Mapped, "this rank itself"),
            (.., SharedMemory) if shareable => {
                (Route::Mapped, "same host, and the runtime allocated the memory")
            }
            _ if self.rdma => (Route::Rdma, "UCX has a network with native RMA"),
            (.., SharedMemory) => (Route::Framed, "same host, but the memory is the program's own"),
            (.., SameHost) => (Route::Framed, "ONESIDED_SHM is off, and UCX has no native RMA"),
            (.., OtherHost) => (Route::Framed, "another host, and UCX has no native RMA"),
        }
    }

    /// What the [route](Self::route) of such a pair allows.
    pub fn access_from(self, distance: Distance, shareable: bool) -> Access {
        self.access(self.route(distance, shareable).0)
    }

    /// What a route allows under these terms.
    pub(super) fn access(self, route: Route) -> Access {
        let access = match route {
            Route::Mapped if self.rdma => Access::COPY,
            Route::Mapped => Access::COPY | Access::DIRECT | Access::UPDATE,
            Route::Framed => Access::HELD_BACK | Access::GATHER,
            Route::Rdma => Access::empty(),
        };
        // Each single word has its alignment checked, and takes no lock.
        if self.has_single_words() { access - Access::UPDATE - Access::GATHER } else { access }
    }
}
