//! The one pattern of messages behind every collective on a group: Bruck's allgather.
//!
//! Empty parts are left out, so a barrier is an exchange of nothing, and a broadcast one of the
//! root's part alone. As all calls send alike, ranks that are in different ones still finish the
//! O(log p) rounds together. Each learns of the difference, and the group stays in step.

use crate::error::{Error, Result, ensure, error};
use crate::ranks::{Members, Topic, peer};
use crate::transport::Position;
use crate::wait::{Awaited, Runtime, Wait};

/// In place of a rank: the message says why its sender has left the exchange for good.
const ABANDONED: usize = usize::MAX;

pub(super) struct Exchange {
    members: Members,
    rank: usize,
    context: u64,
    name: String,
    /// The first and the last, in sorted order, of the calls heard of, each with a rank that is in it.
    calls: [(Vec<u8>, usize); 2],
    parts: Vec<(usize, Vec<u8>)>,
    /// Where each round's message stands in its link, and how many rounds' have been received.
    sent: Vec<Position>,
    received: u32,
    /// Why another rank has left, if that is what ended this exchange.
    abandonment: Option<String>,
}

impl Exchange {
    pub fn new(members: Members, rank: usize, context: u64, name: &str, mine: &[u8]) -> Self {
        let call = (name.as_bytes().to_vec(), members.get(rank));
        Self {
            members,
            rank,
            context,
            name: name.into(),
            calls: [call.clone(), call],
            parts: Vec::from_iter((!mine.is_empty()).then(|| (rank, mine.to_vec()))),
            sent: Vec::new(),
            received: 0,
            abandonment: None,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// After a timeout, it goes on where it stopped.
    pub fn run(&mut self, runtime: &Runtime, wait: Wait) -> Result<()> {
        while self.received < self.rounds() {
            let distance = 1 << self.received;
            if self.sent.len() == self.received as usize {
                self.sent.push(self.send(runtime, distance, &self.message(distance)));
            }
            let from = self.ahead(distance);
            let awaited = Awaited { collective: true, ..self.awaited(from) };
            let message = runtime
                .wait_on_core(awaited, wait, |core| core.mailbox.take(from, self.context))?;
            self.absorb(&message).map_err(|error| error.during(&self.name))?;
            self.received += 1;
        }
        (0..self.rounds()).try_for_each(|round| self.await_departure(runtime, 1 << round, wait))
    }

    /// The parts that are not empty, if all ranks were in the same call.
    pub fn into_parts(self) -> Result<Vec<(usize, Vec<u8>)>> {
        let [(one, its_rank), (other, other_rank)] = &self.calls;
        ensure!(
            one == other,
            Argument,
            "the ranks are in different collective calls: rank {its_rank} in {}, and rank {other_rank} in {}",
            String::from_utf8_lossy(one),
            String::from_utf8_lossy(other)
        );
        Ok(self.parts)
    }

    /// Fails the ranks that wait for this one, in this call or their next. They pass it on.
    pub fn abandon(&self, runtime: &Runtime, cause: &Error) {
        let own = || format!("rank {} gave up its {cause}", self.members.get(self.rank));
        let mut message = Vec::new();
        append(&mut message, ABANDONED, self.abandonment.clone().unwrap_or_else(own).as_bytes());
        (0..self.rounds()).for_each(|round| _ = self.send(runtime, 1 << round, &message));
    }

    fn message(&self, distance: usize) -> Vec<u8> {
        let size = self.members.len();
        let is_news = |rank: usize| (rank + size - self.rank) % size < size - distance;
        let mut message = Vec::new();
        for (name, rank) in &self.calls {
            append(&mut message, *rank, name);
        }
        for (rank, part) in self.parts.iter().filter(|(rank, _)| is_news(*rank)) {
            append(&mut message, *rank, part);
        }
        message
    }

    fn absorb(&mut self, message: &[u8]) -> Result<()> {
        for (index, (rank, bytes)) in entries(message).enumerate() {
            if rank == ABANDONED {
                let reason = self.abandonment.insert(String::from_utf8_lossy(bytes).into());
                return Err(error!(Protocol, "the ranks are out of step, because {reason}"));
            }
            let [first, last] = &mut self.calls;
            match index {
                0 if (bytes, rank) < (&first.0[..], first.1) => *first = (bytes.to_vec(), rank),
                1 if (bytes, rank) > (&last.0[..], last.1) => *last = (bytes.to_vec(), rank),
                2.. if rank < self.members.len() => self.parts.push((rank, bytes.to_vec())),
                _ => {}
            }
        }
        Ok(())
    }

    fn rounds(&self) -> u32 {
        self.members.len().next_power_of_two().ilog2()
    }

    fn ahead(&self, distance: usize) -> usize {
        self.members.get((self.rank + distance) % self.members.len())
    }

    fn behind(&self, distance: usize) -> usize {
        self.ahead(self.members.len() - distance)
    }

    fn awaited(&self, rank: usize) -> Awaited<'_> {
        Awaited { rank: Some(rank), members: &self.members, ..Awaited::call(&self.name) }
    }

    fn send(&self, runtime: &Runtime, distance: usize, message: &[u8]) -> Position {
        let to = self.behind(distance);
        runtime.with_transport(|transport| Topic::Mail.send(transport, to, self.context, message))
    }

    /// There may be no thread to send what is left once the call returns.
    fn await_departure(&self, runtime: &Runtime, distance: usize, wait: Wait) -> Result<()> {
        let to = self.behind(distance);
        runtime.wait_on_core(self.awaited(to), wait, |core| {
            core.transport
                .has_sent(peer(to), Some(self.sent[distance.ilog2() as usize]))
                .then_some(())
        })
    }
}

/// Appends bytes of any length, with a number.
fn append(message: &mut Vec<u8>, number: usize, bytes: &[u8]) {
    message.extend_from_slice(bytemuck::bytes_of(&[number, bytes.len()]));
    message.extend_from_slice(bytes);
}

/// What [`append`] wrote.
fn entries(mut message: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    std::iter::from_fn(move || {
        let head = message.split_off(..size_of::<[usize; 2]>())?;
        let [number, len] = bytemuck::pod_read_unaligned::<[usize; 2]>(head);
        Some((number, message.split_off(..len)?))
    })
}
