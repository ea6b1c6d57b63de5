//! The kernel's stream sockets: TCP between any two processes, and Unix sockets on one host.
//!
//! They share nothing with the fabric, so either can fail while the other goes on.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;

use rustix::io::Errno;

use super::cluster::Cluster;
use super::scheduler::{self, Signal, Time, log, now, random, spread};
use super::{heap, process};
use crate::network::{Edge, SocketPlace};

const LATENCY: Time = 5_000;
const FIRST_PORT: u16 = 30_000;
/// The most by which the two ends of a cut connection differ in when they learn of it.
const LONGEST_DETECTION: Time = 20_000_000;

/// The addresses of a shared file's bytes.
pub type File = Range<usize>;

struct Segment {
    bytes: VecDeque<u8>,
    file: Option<File>,
}

#[derive(Default)]
struct Socket {
    process: usize,
    is_local: bool,
    is_closed: bool,
    place: Option<SocketPlace>,
    /// The connections that a listener has yet to accept.
    calls: VecDeque<usize>,
    far_end: Option<usize>,
    input: VecDeque<Segment>,
    /// How many more bytes may be on their way, or unread at the far end.
    room: usize,
    /// Only a send that has found too little room is told of more.
    wants_room: bool,
    /// When the last thing that it has sent arrives.
    busy_until: Time,
    /// Set once nothing more will come.
    has_ended: bool,
    /// What the next call that finds no input fails with.
    error: Option<Errno>,
    cannot_send: bool,
    /// Set once what it has sent, or sends, gets nowhere.
    is_severed: bool,
    /// The poller and the token.
    watcher: Option<(usize, u64)>,
}

#[derive(Default)]
pub struct Sockets {
    sockets: Vec<Socket>,
    /// For each poller, the sockets that have an edge.
    pollers: Vec<Vec<usize>>,
    buffer: usize,
    jitter: Time,
}

thread_local! {
    static SOCKETS: RefCell<Sockets> = RefCell::default();
}

pub fn begin(cluster: &Cluster) {
    let (buffer, jitter) = (cluster.socket_buffer, cluster.noise.jitter.as_nanos() as Time);
    SOCKETS.set(Sockets { buffer, jitter, ..Sockets::default() });
}

pub fn with<R>(work: impl FnOnce(&mut Sockets) -> R) -> R {
    heap::outside(|| SOCKETS.with_borrow_mut(work))
}

fn at(time: Time, stage: impl FnOnce(&mut Sockets) + 'static) {
    scheduler::note_work(time - now());
    scheduler::at(time, || with(stage));
}

fn host_of(rank: usize) -> usize {
    process::with(rank, |process| process.host)
}

/// What a process asks of the kernel.
impl Sockets {
    pub fn open(&mut self, process: usize) -> usize {
        self.sockets.push(Socket { process, ..Socket::default() });
        self.sockets.len() - 1
    }

    pub fn listen(&mut self, rank: usize, at: SocketPlace) -> Result<(usize, SocketPlace), Errno> {
        let mut place = at;
        if let SocketPlace::Network(address) = &mut place
            && address.port() == 0
        {
            address.set_port(FIRST_PORT + self.sockets.len() as u16);
        }
        if self.listener(rank, place).is_some() {
            return Err(Errno::ADDRINUSE);
        }
        let index = self.open(rank);
        self.sockets[index].place = Some(place);
        Ok((index, place))
    }

    pub fn connect(&mut self, rank: usize, place: SocketPlace) -> Result<usize, Errno> {
        let is_local = matches!(place, SocketPlace::Host(_));
        if is_local && self.listener(rank, place).is_none() {
            return Err(Errno::CONNREFUSED);
        }
        let near = self.open(rank);
        (self.sockets[near].is_local, self.sockets[near].wants_room) = (is_local, true);
        self.carry(near, move |all| {
            let Some(listener) = all.listener(rank, place) else {
                return all.end(near, Some(Errno::CONNREFUSED));
            };
            let far = all.open(all.sockets[listener].process);
            log!("socket {near} of rank {rank} reaches rank {}", all.sockets[far].process);
            for (one, other) in [(near, far), (far, near)] {
                let room = random(|rng| rng.usize(all.buffer / 2..=all.buffer));
                let socket = &mut all.sockets[one];
                (socket.far_end, socket.is_local, socket.room) = (Some(other), is_local, room);
            }
            all.sockets[listener].calls.push_back(far);
            all.raise(listener);
            all.make_room(near, 0);
        });
        Ok(near)
    }

    pub fn accept(&mut self, listener: usize) -> Result<usize, Errno> {
        self.sockets[listener].calls.pop_front().ok_or(Errno::AGAIN)
    }

    /// How many of `len` bytes the socket takes now.
    pub fn admit(&mut self, index: usize, len: usize) -> Result<usize, Errno> {
        let socket = &mut self.sockets[index];
        if socket.cannot_send {
            return Err(socket.error.take().unwrap_or(Errno::PIPE));
        }
        socket.wants_room |= socket.room < len;
        if socket.room == 0 { Err(Errno::AGAIN) } else { Ok(len.min(socket.room)) }
    }

    /// Sends bytes that were [admitted](Self::admit). TCP may divide them anywhere.
    pub fn send(&mut self, index: usize, mut bytes: &[u8], mut file: Option<File>) {
        log!("sends {} bytes through socket {index}", bytes.len());
        self.sockets[index].room -= bytes.len();
        while !bytes.is_empty() {
            let is_whole = self.sockets[index].is_local || random(|rng| rng.u8(..4) != 0);
            let len = if is_whole { bytes.len() } else { random(|rng| rng.usize(1..=bytes.len())) };
            let segment = Segment { bytes: bytes[..len].to_vec().into(), file: file.take() };
            bytes = &bytes[len..];
            self.carry(index, move |all| all.arrive(index, segment));
        }
    }

    pub fn receive(
        &mut self,
        index: usize,
        room: &mut [u8],
    ) -> Result<(usize, Option<File>), Errno> {
        let (socket, mut len, mut file) = (&mut self.sockets[index], 0, None);
        if socket.input.is_empty() {
            let end = if socket.has_ended { Ok((0, None)) } else { Err(Errno::AGAIN) };
            return socket.error.take().map_or(end, Err);
        }
        while let Some(segment) = socket.input.front_mut().filter(|_| len < room.len()) {
            len += std::io::Read::read(&mut segment.bytes, &mut room[len..]).expect("it is memory");
            file = segment.file.take();
            socket.input.pop_front_if(|segment| segment.bytes.is_empty());
            if file.is_some() {
                break;
            }
        }
        log!("receives {len} bytes from socket {index}");
        let far = socket.far_end.expect("the bytes came from there");
        self.carry(index, move |all| all.make_room(far, len));
        Ok((len, file))
    }

    pub fn shut_down(&mut self, index: usize) {
        log!("shuts socket {index} down");
        self.sockets[index].cannot_send = true;
        self.end(index, None);
        self.tell_of_end(index, None);
    }

    /// With input unread, TCP resets the connection, and gives up what it has yet to deliver.
    pub fn close(&mut self, index: usize) {
        let socket = &mut self.sockets[index];
        if std::mem::replace(&mut socket.is_closed, true) {
            return;
        }
        log!("closes socket {index}");
        if let Some((poller, _)) = socket.watcher.take() {
            self.pollers[poller].retain(|&other| other != index);
        }
        let is_reset = !std::mem::take(&mut socket.input).is_empty();
        socket.is_severed |= is_reset && !socket.is_local;
        std::mem::take(&mut socket.calls).into_iter().for_each(|call| self.close(call));
        self.tell_of_end(index, is_reset.then_some(Errno::CONNRESET));
    }

    pub fn close_all(&mut self, rank: usize) {
        for index in 0..self.sockets.len() {
            if self.sockets[index].process == rank {
                self.close(index);
            }
        }
    }

    /// Breaks one of the rank's TCP connections, if it has any, as a firewall may.
    pub fn cut(&mut self, rank: usize) {
        let is_whole = |it: &Socket| !(it.is_local || it.is_closed || it.is_severed);
        let ends = self.sockets.iter().enumerate().filter(|(_, it)| it.process == rank);
        let whole =
            ends.filter_map(|(index, it)| Some([index, it.far_end.filter(|_| is_whole(it))?]));
        let whole = Vec::from_iter(whole);
        for index in random(|rng| rng.choice(whole)).into_iter().flatten() {
            log!("socket {index} is cut");
            self.sockets[index].is_severed = true;
            process::with(self.sockets[index].process, |process| process.was_cut = true);
            let time = now() + random(|rng| spread(rng, LONGEST_DETECTION));
            at(time, move |all| all.end(index, Some(Errno::CONNRESET)));
        }
    }

    /// The rank at the far end of a Unix socket.
    pub fn neighbour(&self, index: usize) -> Option<usize> {
        let socket = &self.sockets[index];
        socket.far_end.filter(|_| socket.is_local).map(|far| self.sockets[far].process)
    }

    pub fn new_poller(&mut self) -> usize {
        self.pollers.push(Vec::new());
        self.pollers.len() - 1
    }

    pub fn watch(&mut self, poller: usize, index: usize, token: u64) {
        self.sockets[index].watcher = Some((poller, token));
        self.raise(index);
    }

    pub fn has_edges(&self, poller: usize) -> bool {
        !self.pollers[poller].is_empty()
    }

    /// An edge tells of the socket as it is when the edge is taken.
    pub fn take_edges(&mut self, poller: usize) -> Vec<(u64, Edge)> {
        let edges = std::mem::take(&mut self.pollers[poller]).into_iter().filter_map(|index| {
            let Socket { input, calls, has_ended, watcher, .. } = &self.sockets[index];
            let readable = *has_ended || !input.is_empty() || !calls.is_empty();
            Some((watcher.as_ref()?.1, Edge { readable, ending: *has_ended }))
        });
        edges.collect()
    }
}

/// What the kernels do by themselves.
impl Sockets {
    fn listener(&self, caller: usize, place: SocketPlace) -> Option<usize> {
        let is_routed = matches!(place, SocketPlace::Network(to) if !to.ip().is_loopback());
        self.sockets.iter().position(|socket| {
            (socket.place == Some(place) && !socket.is_closed)
                && (is_routed || host_of(socket.process) == host_of(caller))
        })
    }

    /// Calls `arrival` once all that the socket has sent before has arrived.
    fn carry(&mut self, index: usize, arrival: impl FnOnce(&mut Self) + 'static) {
        let socket = &mut self.sockets[index];
        if socket.is_local {
            scheduler::note_work(0);
            return arrival(self);
        }
        let delay = LATENCY + random(|rng| spread(rng, self.jitter));
        socket.busy_until = socket.busy_until.max(now() + delay);
        at(socket.busy_until, arrival);
    }

    fn arrive(&mut self, from: usize, segment: Segment) {
        let Socket { far_end: Some(to), is_severed: false, .. } = self.sockets[from] else {
            // Whoever misses these bytes has cause to wait for a timer.
            return scheduler::expect_silences();
        };
        let socket = &mut self.sockets[to];
        if socket.is_closed || socket.has_ended {
            socket.is_severed = true;
            return self.tell_of_end(to, Some(Errno::CONNRESET));
        }
        socket.input.push_back(segment);
        self.raise(to);
    }

    fn make_room(&mut self, index: usize, len: usize) {
        self.sockets[index].room += len;
        if std::mem::take(&mut self.sockets[index].wants_room) {
            self.raise(index);
        }
    }

    fn tell_of_end(&mut self, index: usize, error: Option<Errno>) {
        self.carry(index, move |all| {
            // The end of a stream that has lost bytes is never an orderly one.
            let Socket { far_end, is_severed, .. } = all.sockets[index];
            let error = error.or(is_severed.then_some(Errno::CONNRESET));
            far_end.into_iter().for_each(|far| all.end(far, error));
        });
    }

    /// TCP goes on taking bytes after an orderly end, until the far end resets it.
    fn end(&mut self, index: usize, error: Option<Errno>) {
        let socket = &mut self.sockets[index];
        if !std::mem::replace(&mut socket.has_ended, true) {
            socket.error = error;
        }
        socket.cannot_send |= error.is_some() || socket.is_local;
        self.raise(index);
    }

    fn raise(&mut self, index: usize) {
        let Socket { watcher: Some((poller, _)), process, .. } = self.sockets[index] else {
            return;
        };
        if !self.pollers[poller].contains(&index) {
            self.pollers[poller].push(index);
        }
        scheduler::notify(process, Signal::Change);
        scheduler::notify(process, Signal::Bell);
    }
}
