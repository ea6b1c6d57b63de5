//! Picks the route from an origin to a target. Every rank can work out every pair's.

use crate::config::{Route, Settings};

/// Where a rank runs.
#[derive(Clone, Copy)]
pub(super) struct Site {
    /// The lowest rank on its host.
    pub host: u32,
    /// Whether UCX has a network with RMA in hardware there.
    pub native: bool,
}

/// The routing of one window.
pub(super) struct Router<'a> {
    settings: &'a Settings,
    sites: &'a [Site],
    dynamic: bool,
    only_frames: bool,
    /// Whether any pair of the window uses `rdma`.
    pub rdma: bool,
}

impl<'a> Router<'a> {
    /// `sites` are those of the job, and `members` the window's ranks in it.
    pub fn new(
        settings: &'a Settings,
        sites: &'a [Site],
        members: impl Iterator<Item = usize>,
        dynamic: bool,
    ) -> Self {
        let rdma = settings.route == Some(Route::Rdma);
        let mut router = Self { settings, sites, dynamic, only_frames: false, rdma };
        if settings.route.is_none() && !dynamic {
            let mut native = members.filter(|&rank| sites[rank].native);
            router.rdma = native
                .next()
                .is_some_and(|first| native.any(|other| !router.are_near(first, other)));
        }
        router
    }

    /// For memory that no other route can reach. It overrules the settings.
    pub fn use_only_frames(&mut self) {
        (self.only_frames, self.rdma) = (true, false);
    }

    pub fn are_near(&self, one: usize, other: usize) -> bool {
        one == other || (self.settings.shm && self.sites[one].host == self.sites[other].host)
    }

    /// The route and the reason for it. `shareable` says if the target's memory is in its arena.
    pub fn route(&self, origin: usize, target: usize, shareable: bool) -> (Route, &'static str) {
        let near = self.are_near(origin, target);
        match self.settings.route {
            _ if self.only_frames => (Route::Framed, "only the target knows what is mapped"),
            Some(forced) => (forced, "forced by ONESIDED_ROUTE"),
            None if self.dynamic => (Route::Framed, "only the target knows what is attached"),
            None if origin == target => (Route::Mapped, "this rank itself"),
            None if near && shareable => {
                (Route::Mapped, "same host, and the runtime allocated the memory")
            }
            None if self.rdma => (Route::Rdma, "UCX has a network with native RMA"),
            None if near => (Route::Framed, "same host, but the memory is the program's own"),
            None if self.sites[origin].host == self.sites[target].host => {
                (Route::Framed, "ONESIDED_SHM is off, and UCX has no native RMA")
            }
            None => (Route::Framed, "another host, and UCX has no native RMA"),
        }
    }
}
