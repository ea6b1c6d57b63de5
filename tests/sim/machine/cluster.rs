//! What is simulated: the hosts, their adapters, and what goes wrong.

use std::time::Duration;

use crate::{Completion, Config, Progress, WaitMode};

/// A job and the machines that it runs on.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// Ranks are numbered host by host.
    pub hosts: Vec<Host>,
    /// The processors of each host. The runtime is told this, but every thread gets one.
    pub processors: usize,
    /// The settings of every rank.
    pub config: Config,
    /// The operations that may be on their way to one peer. Later ones wait for the origin's poll.
    pub queue_depth: usize,
    /// The bytes worth sending as one message.
    pub max_message: usize,
    /// The most bytes that a socket holds on their way.
    pub socket_buffer: usize,
    /// Whether the kernel lets an agent read the memory of another on its host.
    pub may_debug: bool,
    /// How far timing and order stray from the cost model.
    pub noise: Noise,
    /// What happens to ranks.
    pub faults: Vec<Fault>,
    /// Whether ranks finalize. If not, the run ends when every program has returned.
    pub finalizes: bool,
}

/// Ranks that share memory and an adapter.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    /// How many.
    pub ranks: usize,
    /// Their network.
    pub adapter: Adapter,
}

/// What a network does by itself. The target's CPU does the rest when it polls, as under UCX.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Adapter {
    /// Puts and gets. Such a network tells of a death only those who send to the dead.
    pub rma: bool,
    /// Atomics, which are atomic with each other but not with the CPU's.
    pub atomics: bool,
    /// Whether and, or and xor may be posted at all.
    pub bitwise_atomics: bool,
    /// Whether an arrival can wake a sleeping process.
    pub events: bool,
    /// Whether all endpoints can be flushed in one call.
    pub worker_flush: bool,
}

impl Adapter {
    /// It does everything.
    pub const MLX5: Self =
        Self { rma: true, atomics: true, bitwise_atomics: true, events: true, worker_flush: true };
    /// It has no atomics.
    pub const VERBS: Self = Self { atomics: false, ..Self::MLX5 };
    /// It has neither atomics nor events.
    pub const EFA: Self = Self { events: false, ..Self::VERBS };
    /// It carries only messages.
    pub const TCP: Self = Self { rma: false, ..Self::VERBS };
}

/// The default is none: everything takes the cost model's time, and arrives in order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Noise {
    /// The most by which a packet is late. With any, completions are reported out of order too.
    pub jitter: Duration,
    /// The share of puts that stay invisible until they are flushed.
    pub held_puts: f32,
    /// A thread loses its processor about once in this many steps.
    pub preemption_period: Option<u32>,
    /// The longest that a thread takes to act on a shared word which it has read.
    pub lag: Duration,
    /// Whether operations on a dead peer never complete, instead of failing.
    pub silent_losses: bool,
}

/// What happens to a rank. A step is one use of a lock, a shared word, the network or the clock.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// Whom it hits.
    pub rank: usize,
    /// How many steps the rank takes before, counted from the end of its start-up.
    pub after_steps: u64,
    /// What hits it.
    pub blow: Blow,
}

/// The kinds of [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blow {
    /// Its threads stand still for this long, while its adapter and its kernel go on.
    Stop(Duration),
    /// Its process ends.
    Kill,
    /// One of its TCP connections breaks, while the fabric stays up.
    Cut,
}

impl Cluster {
    /// Equal hosts, without noise or faults. The environment's settings have no say.
    pub fn new(hosts: usize, ranks_per_host: usize, adapter: Adapter) -> Self {
        let config = (Config::new().route(None).shm(true).completion(Completion::Flush))
            .progress(Progress::Auto)
            .wait(WaitMode::Adaptive)
            .timeout(None)
            .stats(false)
            .in_flight(8 << 20);
        Self {
            hosts: vec![Host { ranks: ranks_per_host, adapter }; hosts],
            processors: 64,
            config,
            queue_depth: 256,
            max_message: (512 << 10) + 256,
            socket_buffer: 4 << 20,
            may_debug: true,
            noise: Noise::default(),
            faults: Vec::new(),
            finalizes: true,
        }
    }

    /// How many there are.
    pub fn ranks(&self) -> usize {
        self.hosts.iter().map(|host| host.ranks).sum()
    }

    /// The host of each rank.
    pub fn placement(&self) -> impl Iterator<Item = usize> {
        (self.hosts.iter().enumerate())
            .flat_map(|(index, host)| std::iter::repeat_n(index, host.ranks))
    }
}
