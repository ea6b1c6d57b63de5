//! The simulated network as a [`Network`], and the bell that it rings.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::memory::Doorbell;
use super::socket::Poller;
use super::threads;
use crate::error::{Result, ensure, error};
use crate::machine::fabric::{self, Delivery};
use crate::machine::operation::{Operation, Remote};
use crate::machine::scheduler::{self, Signal, Time, log};
use crate::machine::trace;
use crate::network::{Abilities, Event, Network, PeerId, Post, Posted};

#[derive(Clone, Copy)]
#[expect(dead_code, reason = "one adapter carries everything")]
pub(crate) enum Transports {
    Network,
    NetworkAndHost,
    Adapters,
    Only(&'static str),
}

#[derive(Clone, Copy)]
#[expect(dead_code, reason = "an adapter needs no tuning")]
pub(crate) struct Needs {
    pub transports: Transports,
    pub rma: bool,
    pub peers: usize,
    pub processes_on_host: usize,
}

impl Needs {
    pub fn messages(transports: Transports) -> Self {
        Self { transports, rma: false, peers: 1, processes_on_host: 1 }
    }
}

pub(crate) struct Inventory(Abilities);

/// That of a process which has not looked for adapters.
impl Default for Inventory {
    fn default() -> Self {
        let abilities = fabric::with(|fabric| fabric.abilities(scheduler::process()));
        Self(Abilities { native_rma: false, ..abilities })
    }
}

impl Inventory {
    pub fn new(_: Transports) -> Result<Self> {
        Ok(Self(fabric::with(|fabric| fabric.abilities(scheduler::process()))))
    }

    pub fn has_adapter_atomics(&self) -> bool {
        fabric::with(|fabric| fabric.has_atomics(scheduler::process()))
    }

    /// So that jobs of mixed hosts use what adapters they have.
    pub fn is_users_list(&self) -> bool {
        true
    }

    pub fn has_native_rma(&self) -> bool {
        self.0.native_rma
    }
}

pub(crate) struct Net {
    rank: usize,
    address: [u8; size_of::<usize>()],
    abilities: Abilities,
    has_rma: bool,
    events: RefCell<VecDeque<Event>>,
}

pub(crate) struct Endpoint(usize);

impl Drop for Endpoint {
    fn drop(&mut self) {
        fabric::with(|fabric| fabric.disconnect(self.0));
    }
}

/// The number of a registration, boxed so that the network can tell whether the key lives.
pub(crate) struct RemoteKey(Box<usize>);

pub(crate) struct Registration(Option<[u8; size_of::<usize>()]>);

impl Registration {
    fn assert_holds(&self, start: *const u8, len: usize) {
        let holds = |number| fabric::with(|fabric| fabric.is_registered(number, start.addr(), len));
        assert!(
            self.0.map(usize::from_ne_bytes).is_some_and(holds),
            "a buffer is outside its registration"
        );
    }
}

impl AsRef<[u8]> for Registration {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |number| number)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(number) = self.0 {
            fabric::with(|fabric| fabric.deregister(usize::from_ne_bytes(number)));
        }
    }
}

impl Net {
    pub fn new(Inventory(abilities): &Inventory, needs: Needs) -> Result<Self> {
        let rank = scheduler::process();
        let native_rma = abilities.native_rma && !matches!(needs.transports, Transports::Only(_));
        let (abilities, events) = (Abilities { native_rma, ..*abilities }, RefCell::default());
        Ok(Self { rank, address: rank.to_ne_bytes(), abilities, has_rma: needs.rma, events })
    }

    /// A simulated process has one network in its life, and so one agent or one world.
    pub fn for_strangers(inventory: &Inventory, needs: Needs) -> Result<Self> {
        fabric::with(|fabric| fabric.expect_strangers(scheduler::process()));
        Self::new(inventory, needs)
    }

    pub fn address(&self) -> &[u8] {
        &self.address
    }

    pub fn describe(&self) -> (String, String, Vec<String>) {
        ("simulated".into(), String::new(), Vec::new())
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        fabric::with(|fabric| fabric.close(self.rank));
    }
}

fn number(bytes: &[u8]) -> Result<usize> {
    let bytes = bytes.try_into().map_err(|_| error!(Transport, "an address or key is garbled"))?;
    Ok(usize::from_ne_bytes(bytes))
}

fn posted(is_pending: bool) -> Posted {
    if is_pending { Posted::Pending } else { Posted::Done }
}

impl Network for Net {
    type Endpoint = Endpoint;
    type RemoteKey = RemoteKey;
    type Registration = Registration;

    fn now() -> Instant {
        threads::now()
    }

    fn abilities(&self) -> Abilities {
        self.abilities
    }

    fn connect(&self, address: &[u8], peer: PeerId) -> Result<Endpoint> {
        let target = number(address)?;
        Ok(Endpoint(fabric::with(|fabric| fabric.connect(self.rank, target, peer))))
    }

    unsafe fn register(&self, base: *mut u8, len: usize) -> Result<Registration> {
        ensure!(self.has_rma, Transport, "this worker was opened without RMA");
        let register = || {
            trace::name_block(base, len, self.rank, "buffer");
            let range = base.expose_provenance()..base.addr() + len;
            fabric::with(|fabric| fabric.register(self.rank, range)).to_ne_bytes()
        };
        Ok(Registration((len > 0).then(register)))
    }

    fn unpack(&self, _: &Endpoint, key: &[u8]) -> Result<RemoteKey> {
        number(key).map(|registration| RemoteKey(Box::new(registration)))
    }

    unsafe fn post(
        &self,
        endpoint: &Endpoint,
        post: Post<RemoteKey, Registration>,
        token: u64,
    ) -> Posted {
        let remote = |address: u64, RemoteKey(key): &RemoteKey| Remote {
            address: ptr::with_exposed_provenance_mut(address as usize),
            registration: **key,
            key: ptr::from_ref(&**key).cast(),
        };
        let operation = match post {
            Post::Send { header, payload, len } => {
                assert!((1..=72).contains(&header.len()), "a header has from 1 to 72 bytes");
                Operation::Send { header: (header.as_ptr(), header.len()), payload: (payload, len) }
            }
            Post::Put { from, len, to, key, registered } => {
                registered.inspect(|memory| memory.assert_holds(from, len));
                Operation::Put { from, len, to: remote(to, key) }
            }
            Post::Get { into, len, from, key, registered } => {
                registered.inspect(|memory| memory.assert_holds(into, len));
                Operation::Get { into, len, from: remote(from, key) }
            }
            Post::Atomic { op, width, operand, reply, at, key } => {
                Operation::Atomic { op, width, operand, reply, at: remote(at, key) }
            }
            Post::Flush => Operation::Flush,
        };
        scheduler::step();
        fabric::with(|fabric| fabric.post(endpoint.0, operation, token))
            .map_or_else(|| Posted::Failed(lost()), posted)
    }

    fn flush_all(&self, token: u64) -> Option<Posted> {
        scheduler::step();
        fabric::with(|fabric| fabric.flush_all(self.rank, token)).map(posted)
    }

    fn poll(&self, receive: &mut dyn FnMut(&[u8], &[u8])) -> bool {
        scheduler::step();
        let Some(arrivals) = fabric::with(|fabric| fabric.poll(self.rank)) else { return false };
        scheduler::note_work(0);
        for _ in 0..arrivals {
            let event = match fabric::with(|fabric| fabric.take(self.rank)) {
                None => continue,
                Some(Delivery::Message { bytes, header_len }) => {
                    receive(&bytes[..header_len], &bytes[header_len..]);
                    continue;
                }
                Some(Delivery::Completed { token, succeeded }) => {
                    Event::Completed { token, status: succeeded.then_some(()).ok_or_else(lost) }
                }
                Some(Delivery::Failed(peer)) => Event::Failed { peer, cause: lost() },
            };
            self.events.borrow_mut().push_back(event);
        }
        true
    }

    fn next_event(&self) -> Option<Event> {
        self.events.borrow_mut().pop_front()
    }

    fn arm(&self) -> bool {
        scheduler::step();
        self.events.borrow().is_empty() && fabric::with(|fabric| fabric.arm(self.rank))
    }

    fn send_echo(&self) -> Result<()> {
        Ok(())
    }

    fn awaits_echo(&self) -> bool {
        false
    }
}

fn lost() -> crate::Error {
    error!(Transport, "the connection is lost")
}

pub(crate) struct Bell(Arc<Doorbell>, Option<Arc<Poller>>);

impl Bell {
    pub fn new(doorbell: Arc<Doorbell>, _: &Net) -> Result<Self> {
        Ok(Self(doorbell, None))
    }

    pub fn watching(self, poller: Arc<Poller>) -> Self {
        Self(self.0, Some(poller))
    }

    pub fn ring(&self) {
        self.0.ring();
    }

    pub fn listen(&self, limit: Duration) {
        scheduler::step();
        assert!(!scheduler::holds_a_lock(), "a mutex is held across a sleep");
        log!("sleeps for up to {limit:?}");
        let (rank, end) = (scheduler::process(), scheduler::now() + limit.as_nanos() as Time);
        let has_edges = || self.1.as_deref().is_some_and(Poller::has_edges);
        while !self.0.answer() && !has_edges() && !fabric::with(|fabric| fabric.is_signalled(rank))
        {
            let Some(left @ 1..) = end.checked_sub(scheduler::now()) else { return };
            scheduler::wait(Signal::Bell, Some(left));
        }
        log!("is woken");
    }
}
