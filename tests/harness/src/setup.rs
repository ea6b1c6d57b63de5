//! The combinations of route, transport and completion mode that tests run on.

use std::env;

/// One combination, as the environment that brings it about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setup {
    /// How `HARNESS_SETUPS` and failure reports call it.
    pub name: &'static str,
    forced_route: Option<&'static str>,
    transport: Transport,
    atomic: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Transport {
    /// Whatever UCX and the runtime pick.
    Default,
    Tcp,
    /// The RDMA device that the caller's `UCX_*` variables name.
    Verbs,
}

/// What a job runs on unless it says otherwise.
pub const MATRIX: &[Setup] = &[
    Setup::AUTO,
    Setup::AUTO_TCP,
    Setup::FRAMED_SHM,
    Setup::RDMA_SHM,
    Setup::RDMA_TCP,
    Setup::RDMA_TCP_ATOMIC,
];

const OUTSIDE_MATRIX: &[Setup] = &[Setup::RDMA_SHM_ATOMIC, Setup::VERBS, Setup::VERBS_ATOMIC];

impl Setup {
    /// No setting at all.
    pub const AUTO: Self = Self::new("auto", None, Transport::Default);
    /// Ranks treat each other as remote, over TCP.
    pub const AUTO_TCP: Self = Self::new("auto-tcp", None, Transport::Tcp);
    /// Frames over UCX's shared memory.
    pub const FRAMED_SHM: Self = Self::new("framed-shm", Some("framed"), Transport::Default);
    /// UCX's RMA over its shared memory.
    pub const RDMA_SHM: Self = Self::new("rdma-shm", Some("rdma"), Transport::Default);
    /// As [`RDMA_SHM`](Self::RDMA_SHM), completing by atomics.
    pub const RDMA_SHM_ATOMIC: Self = Self::RDMA_SHM.with_atomics("rdma-shm-atomic");
    /// UCX's RMA, emulated over TCP.
    pub const RDMA_TCP: Self = Self::new("rdma-tcp", Some("rdma"), Transport::Tcp);
    /// As [`RDMA_TCP`](Self::RDMA_TCP), completing by atomics.
    pub const RDMA_TCP_ATOMIC: Self = Self::RDMA_TCP.with_atomics("rdma-tcp-atomic");
    /// Ranks treat each other as remote, over an RDMA device.
    pub const VERBS: Self = Self::new("verbs", None, Transport::Verbs);
    /// As [`VERBS`](Self::VERBS), completing by atomics.
    pub const VERBS_ATOMIC: Self = Self::VERBS.with_atomics("verbs-atomic");

    const fn new(name: &'static str, route: Option<&'static str>, transport: Transport) -> Self {
        Self { name, forced_route: route, transport, atomic: false }
    }

    const fn with_atomics(self, name: &'static str) -> Self {
        Self { name, atomic: true, ..self }
    }

    /// The route to another rank of one host, in an allocated window.
    pub fn route(self) -> &'static str {
        self.forced_route.unwrap_or(match self.transport {
            Transport::Default => "mapped",
            Transport::Tcp => "framed",
            Transport::Verbs => "rdma",
        })
    }

    /// Whether everything crosses TCP.
    pub fn is_tcp(self) -> bool {
        self.transport == Transport::Tcp
    }

    /// Whether requests on `rdma` complete by atomics.
    pub fn is_atomic(self) -> bool {
        self.atomic
    }

    pub(crate) fn environment(self) -> Vec<(&'static str, &'static str)> {
        let loopback = ("UCX_NET_DEVICES", "lo");
        let remote = ("ONESIDED_SHM", "off");
        let mut variables = match self.transport {
            Transport::Default => vec![loopback],
            Transport::Tcp => vec![loopback, remote, ("UCX_TLS", "tcp,self")],
            Transport::Verbs => vec![remote],
        };
        variables.extend(self.forced_route.map(|route| ("ONESIDED_ROUTE", route)));
        variables.extend(self.atomic.then_some(("ONESIDED_COMPLETION", "atomic")));
        variables
    }

    pub(crate) fn named(name: &str) -> Self {
        let all = || MATRIX.iter().chain(OUTSIDE_MATRIX);
        *all().find(|setup| setup.name == name).unwrap_or_else(|| {
            panic!("no setup {name:?} among {:?}", all().map(|s| s.name).collect::<Vec<_>>())
        })
    }

    /// Those to run now, of the ones that a job allows.
    pub(crate) fn selected(allowed: Option<&[Self]>) -> Vec<Self> {
        match env::var("HARNESS_SETUPS") {
            Err(_) => allowed.unwrap_or(MATRIX).to_vec(),
            Ok(names) => (names.split(',').map(Self::named))
                .filter(|setup| allowed.is_none_or(|allowed| allowed.contains(setup)))
                .collect(),
        }
    }
}
