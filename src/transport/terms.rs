//! The choice of route. Both ends of a pair can work it out, from what all users of a region agreed on.

use crate::config::{Route, Settings};

const WITHOUT_ATOMICS: &str = "UCX has a network with native RMA, but not every rank has an adapter \
    with atomics, so targets apply locks and accumulates";
const ONLY_TARGET_KNOWS: &str = "only the target knows what is attached";
const PARTLY_MAPPED: &str = "same host, so attached memory is mapped where it can be";

/// Where a process runs.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    /// The same for processes that can map each other's memory.
    pub host: u32,
    /// Whether its network has RMA in hardware.
    pub native_rma: bool,
    /// Whether that hardware does atomics too.
    pub adapter_atomics: bool,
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
        /// Have the kernel copy large puts and gets, from and to a neighbour's own memory.
        const KERNEL_COPY = 32;
        /// Put and get around the frames, in memory that its owner may take back at any time.
        const LEASED = 64;
        /// Map what a dynamic region has attached, where that can be done. While no frame is under way,
        /// the region then allows [`Self::DIRECT`] too.
        const ATTACHED = 128;
    }
}

/// What all who use a region have agreed on.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    forced: Option<Route>,
    dynamic: bool,
    /// Its users may die at any time, so none takes a lock or relies on another's help.
    pub(super) among_strangers: bool,
    /// Some user's memory can be neither mapped nor registered.
    only_frames: bool,
    /// Some pair uses `rdma`.
    pub rdma: bool,
    /// All take locks and accumulate by the network's atomics, the owner too. Otherwise CPUs do,
    /// since a target whose adapter serves some atomics would race with it in emulating others.
    pub network_atomics: bool,
    /// Some have an adapter with atomics and some have none, so no word is safe for both to post to.
    pub(super) mixed: bool,
    pub atomics: Atomics,
}

impl Terms {
    /// For users at `sites`.
    pub fn new(settings: &Settings, sites: impl Iterator<Item = Site>, dynamic: bool) -> Self {
        let (mut first_adapter, mut spans_adapters, mut all_have_atomics) = (None, false, true);
        let mut some_have_atomics = false;
        for site in sites {
            some_have_atomics |= site.adapter_atomics;
            all_have_atomics &= site.adapter_atomics;
            match first_adapter {
                _ if !site.native_rma => {}
                None => first_adapter = Some(site),
                Some(first) => spans_adapters |= !settings.shm || site.host != first.host,
            }
        }
        let forced = settings.route;
        let rdma = forced.map_or(spans_adapters, |forced| forced == Route::Rdma);
        let mixed = some_have_atomics && !all_have_atomics;
        let network_atomics = rdma && (all_have_atomics || (forced.is_some() && !mixed));
        Self {
            forced,
            dynamic,
            among_strangers: false,
            only_frames: false,
            rdma,
            network_atomics,
            mixed,
            atomics: Atomics::Locked,
        }
    }

    /// For an owner and one origin, which knows nothing of the other users.
    pub fn among_strangers(forced: Option<Route>) -> Self {
        Self {
            forced,
            dynamic: false,
            among_strangers: true,
            only_frames: false,
            rdma: forced == Some(Route::Rdma),
            network_atomics: false,
            mixed: true,
            atomics: Atomics::Locked,
        }
    }

    /// For memory that can be neither mapped nor registered. It overrules the settings.
    pub fn use_only_frames(&mut self) {
        (self.only_frames, self.rdma, self.network_atomics) = (true, false, false);
    }

    pub fn has_single_words(self) -> bool {
        self.atomics != Atomics::Locked
    }

    /// The route and the reason for it. `shareable` says if a neighbour can map the target's memory.
    pub fn route(self, distance: Distance, shareable: bool) -> (Route, &'static str) {
        use Distance::*;
        match (self.forced, distance) {
            _ if self.only_frames => (Route::Framed, "only the target knows what is mapped"),
            (Some(forced), _) => (forced, "forced by ONESIDED_ROUTE"),
            (_, Itself) if !self.dynamic => (Route::Mapped, "this rank itself"),
            (_, SharedMemory) if shareable && !self.dynamic => {
                (Route::Mapped, "same host, and the runtime allocated the memory")
            }
            _ if self.network_atomics => {
                (Route::Rdma, "UCX has a network with native RMA, and every adapter has atomics")
            }
            _ if self.rdma => (Route::Rdma, WITHOUT_ATOMICS),
            (_, Itself | SharedMemory) if self.dynamic => (Route::Framed, PARTLY_MAPPED),
            _ if self.dynamic => (Route::Framed, ONLY_TARGET_KNOWS),
            (_, Itself | SharedMemory) => {
                (Route::Framed, "same host, but the memory is the program's own")
            }
            (_, SameHost) => (Route::Framed, "ONESIDED_SHM is off, and UCX has no native RMA"),
            (_, OtherHost) => (Route::Framed, "another host, and UCX has no native RMA"),
        }
    }

    /// What the [route](Self::route) of such a pair allows.
    pub fn access_from(self, distance: Distance, shareable: bool) -> Access {
        let route = self.route(distance, shareable).0;
        match self.dynamic && self.allows_kernel_copy(distance, route) {
            false => self.access(route),
            // An epoch that the target holds back begins with a frame, which no store may overtake.
            true if shareable => (self.access(route) | Access::ATTACHED) - Access::HELD_BACK,
            true => self.access(route) | Access::ATTACHED,
        }
    }

    /// Whether the kernel may copy for such a pair. A forced route carries everything itself.
    pub fn allows_kernel_copy(self, distance: Distance, route: Route) -> bool {
        distance.is_near() && route == Route::Framed && self.forced.is_none() && !self.only_frames
    }

    /// What a route allows under these terms.
    fn access(self, route: Route) -> Access {
        let access = match route {
            _ if self.among_strangers => Access::empty(),
            Route::Mapped if self.network_atomics => Access::COPY,
            Route::Mapped => Access::COPY | Access::DIRECT | Access::UPDATE,
            Route::Framed => Access::HELD_BACK | Access::GATHER,
            Route::Rdma => Access::empty(),
        };
        // Each single word has its alignment checked, and takes no lock.
        if self.has_single_words() { access - Access::UPDATE - Access::GATHER } else { access }
    }
}
