//! What a process has beside its threads and its adapter: a host, a launcher and an end.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::cluster::Cluster;
use super::scheduler::{self, Signal, Time, log};
use super::{fabric, heap, sockets};

#[derive(Default)]
pub struct Process {
    pub host: usize,
    pub processors: usize,
    /// Whether the kernel lets it read the memory of strangers.
    pub may_debug: bool,
    /// See [`Noise::lag`](super::Noise::lag).
    pub lag: Time,
    /// Whether one of its connections has been cut.
    pub was_cut: bool,
    /// What it has printed.
    pub output: String,
    /// The bytes of its heap that stand for rings, whose pages exist only once they are touched.
    pub reserved: usize,
    /// Set once its program has returned. Its arena is then never used again.
    pub is_leaving: bool,
    /// The result of the launcher's latest exchange, until it is collected.
    gathered: Option<Rc<Vec<u8>>>,
}

thread_local! {
    static PROCESSES: RefCell<Vec<Process>> = RefCell::default();
    /// What the ranks have given to the exchange that is under way.
    static GIVEN: RefCell<BTreeMap<usize, Vec<u8>>> = RefCell::default();
    /// The ranks whose programs wait for news of the others.
    static CURIOUS: RefCell<Vec<usize>> = RefCell::default();
}

pub fn begin(cluster: &Cluster) {
    let Cluster { processors, may_debug, .. } = *cluster;
    let lag = cluster.noise.lag.as_nanos() as Time;
    let process = |host| Process { host, processors, may_debug, lag, ..Process::default() };
    PROCESSES.set(cluster.placement().map(process).collect());
}

pub fn with<R>(rank: usize, work: impl FnOnce(&mut Process) -> R) -> R {
    heap::outside(|| PROCESSES.with_borrow_mut(|processes| work(&mut processes[rank])))
}

pub fn with_mine<R>(work: impl FnOnce(&mut Process) -> R) -> R {
    with(scheduler::process(), work)
}

/// The launcher's exchange, which takes no time and uses no network.
pub fn allgather(mine: &[u8], all: &mut [u8]) {
    let (me, size) = (scheduler::process(), all.len() / mine.len());
    scheduler::note_work(0);
    heap::outside(|| {
        GIVEN.with_borrow_mut(|given| given.insert(me, mine.to_vec()));
        if GIVEN.with_borrow(BTreeMap::len) == size {
            let gathered = Rc::new(Vec::from_iter(GIVEN.take().into_values().flatten()));
            for rank in 0..size {
                with(rank, |process| process.gathered = Some(gathered.clone()));
                scheduler::notify(rank, Signal::Launcher);
            }
        }
    });
    loop {
        match with(me, |process| process.gathered.take()) {
            Some(gathered) => return all.copy_from_slice(&gathered),
            None => scheduler::wait(Signal::Launcher, None),
        };
    }
}

pub fn await_news() {
    let me = scheduler::process();
    heap::outside(|| CURIOUS.with_borrow_mut(|ranks| ranks.push(me)));
    scheduler::wait(Signal::News, None);
}

pub fn spread_news() {
    CURIOUS.take().into_iter().for_each(|rank| scheduler::notify(rank, Signal::News));
}

/// Ends a process where it stands.
pub fn end(rank: usize) {
    log!("rank {rank} ends");
    scheduler::note_work(0);
    scheduler::end(rank);
    fabric::with(|fabric| fabric.close(rank));
    sockets::with(|sockets| sockets.close_all(rank));
    spread_news();
}
