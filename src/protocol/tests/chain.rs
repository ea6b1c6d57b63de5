use std::collections::VecDeque;
use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::TestRng;

use crate::protocol::chain::{CHUNK, Chain, Event, STAGING, Stage, Step};

/// Memory is modelled in cells of `Network::cell` bytes, so that large pieces cost no more.
type Cell = u32;
const CELLS: usize = 48;
const LARGE_CELL: usize = CHUNK / 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Effect {
    /// Does not commute with another, so any reordering shows.
    Mix(Cell),
    Replace(Cell),
    Read,
    /// A `Mix` that the target applies itself.
    Delegated(Cell),
}

#[derive(Clone, Debug)]
struct Piece {
    cells: Range<usize>,
    effect: Effect,
}

impl Piece {
    fn apply(&self, cells: &mut [Cell]) {
        cells.iter_mut().for_each(|cell| match self.effect {
            Effect::Mix(value) | Effect::Delegated(value) => *cell = cell.wrapping_mul(31) ^ value,
            Effect::Replace(value) => *cell = value,
            Effect::Read => {}
        });
    }
}

/// What is under way. Anything may overtake anything else, but a flush waits for earlier puts.
#[derive(Debug)]
enum Message {
    Lock,
    Unlock,
    Get(Stage),
    Got(Stage, Vec<Cell>),
    /// Has yet to read the staging buffer.
    Put(Stage),
    Write(usize, Vec<Cell>),
    Delegated(Piece),
    Flush,
    Completion(Event),
}

#[derive(Default)]
struct Origin {
    chain: Chain,
    queue: VecDeque<Piece>,
    /// The round's pieces, of which the first `applied` are applied.
    round: Vec<Piece>,
    applied: usize,
    rounds_held: usize,
    retired: usize,
    staging: Vec<Cell>,
    failed: bool,
}

struct Network {
    cell: usize,
    origins: Vec<Origin>,
    flying: Vec<(usize, Message)>,
    holder: Option<usize>,
    memory: Vec<Cell>,
    /// The memory if each piece took effect at the moment that it is applied.
    model: Vec<Cell>,
}

impl Network {
    fn new(origins: usize, cell: usize) -> Self {
        let origin =
            |_| Origin { staging: vec![0; (STAGING / cell).min(CELLS)], ..Origin::default() };
        let memory: Vec<_> = (1..).take(CELLS).collect();
        let (origins, model) = ((0..origins).map(origin).collect(), memory.clone());
        Self { cell, origins, flying: Vec::new(), holder: None, memory, model }
    }

    fn cells(&self, at: usize, len: usize) -> Range<usize> {
        at / self.cell..(at + len) / self.cell
    }

    /// Takes every step that an origin's chain asks for.
    fn drive(&mut self, who: usize) {
        loop {
            let origin = &mut self.origins[who];
            let Some(step) = origin.chain.next(!origin.queue.is_empty()) else { return };
            assert!(!origin.failed, "{step:?} after a failure");
            assert!(step == Step::Lock || self.holder == Some(who), "{step:?} without the lock");
            let message = self.take(who, step);
            self.flying.extend(message.map(|message| (who, message)));
        }
    }

    fn take(&mut self, who: usize, step: Step) -> Option<Message> {
        match step {
            Step::Lock => return Some(Message::Lock),
            Step::Plan => return self.plan(who),
            Step::Fetch(stage) => return Some(Message::Get(stage)),
            Step::Flush => return Some(Message::Flush),
            Step::Unlock => {
                assert_eq!(self.memory, self.model, "unlocked before the puts were visible");
                self.origins[who].rounds_held = 0;
                return Some(Message::Unlock);
            }
            Step::Store(stage) => {
                let writers =
                    || self.origins[who].round.iter().filter(|p| p.effect != Effect::Read);
                let written = |cell| writers().any(|piece| piece.cells.contains(&cell));
                assert!(
                    self.cells(stage.address, stage.len).all(written),
                    "stores what it only read"
                );
                return Some(Message::Put(stage));
            }
            Step::Apply { at, len } => {
                let place = self.cells(at, len);
                let origin = &mut self.origins[who];
                let (piece, staged) = (&origin.round[origin.applied], &mut origin.staging[place]);
                let truth = &mut self.model[piece.cells.clone()];
                assert!(
                    matches!(piece.effect, Effect::Replace(_)) || staged == truth,
                    "stale read"
                );
                piece.apply(staged);
                piece.apply(truth);
                origin.applied += 1;
            }
            Step::Retire => {
                let origin = &mut self.origins[who];
                assert_eq!(self.memory, self.model, "retired before the puts were visible");
                assert_eq!(std::mem::take(&mut origin.applied), origin.round.len());
                origin.retired += std::mem::take(&mut origin.round).len();
                origin.staging.fill(Cell::MAX);
            }
        }
        None
    }

    fn plan(&mut self, who: usize) -> Option<Message> {
        let (cell, origin) = (self.cell, &mut self.origins[who]);
        origin.rounds_held += 1;
        assert!(origin.rounds_held <= 4, "keeps the lock without a bound");
        while let Some(Piece { cells, effect }) = origin.queue.front().cloned() {
            let (reads, writes) = (!matches!(effect, Effect::Replace(_)), effect != Effect::Read);
            if matches!(effect, Effect::Delegated(_)) && origin.round.is_empty() {
                origin.chain.delegate();
                origin.round.extend(origin.queue.pop_front());
                origin.applied = 1;
                origin.round[0].apply(&mut self.model[cells]);
                return Some(Message::Delegated(origin.round[0].clone()));
            } else if matches!(effect, Effect::Delegated(_))
                || origin
                    .chain
                    .admit(cells.start * cell, cells.len() * cell, reads, writes)
                    .is_none()
            {
                break;
            }
            origin.round.extend(origin.queue.pop_front());
        }
        assert!(!origin.round.is_empty(), "a round's first piece was refused");
        None
    }

    /// Moves one message a leg further, or makes it fail.
    fn deliver(&mut self, nth: usize, fails: bool) {
        let (who, message) = self.flying.swap_remove(nth);
        let done = Message::Completion;
        let next = match message {
            Message::Completion(event) => return self.complete(who, event),
            _ if fails => done(Event::Failed),
            Message::Lock if self.holder.is_some() => done(Event::Refused),
            Message::Lock => {
                self.holder = Some(who);
                done(Event::Locked)
            }
            Message::Unlock => {
                assert_eq!(self.holder.take(), Some(who));
                done(Event::Unlocked)
            }
            Message::Get(stage) => {
                Message::Got(stage, self.memory[self.cells(stage.address, stage.len)].to_vec())
            }
            Message::Got(stage, cells) => {
                let place = self.cells(stage.at, stage.len);
                self.origins[who].staging[place].copy_from_slice(&cells);
                done(Event::Fetched(stage.index))
            }
            Message::Put(stage) => {
                let cells = self.origins[who].staging[self.cells(stage.at, stage.len)].to_vec();
                self.flying.push((who, Message::Write(stage.address / self.cell, cells)));
                done(Event::Stored)
            }
            Message::Write(first, cells) => {
                return self.memory[first..][..cells.len()].copy_from_slice(&cells);
            }
            Message::Delegated(piece) => {
                piece.apply(&mut self.memory[piece.cells.clone()]);
                done(Event::Visible)
            }
            Message::Flush if self.is_writing(who) => Message::Flush,
            Message::Flush => done(Event::Visible),
        };
        self.flying.push((who, next));
    }

    /// A flush may succeed after a put has failed, but never before the put has said so.
    fn is_writing(&self, who: usize) -> bool {
        self.flying.iter().any(|(from, message)| {
            use Message::{Completion, Put, Write};
            *from == who && matches!(message, Put(_) | Write(..) | Completion(Event::Failed))
        })
    }

    fn complete(&mut self, who: usize, event: Event) {
        self.origins[who].failed |= event == Event::Failed;
        self.origins[who].chain.on(event);
        self.drive(who);
    }

    /// Issues the pieces at random moments, and delivers in random order until nothing moves.
    /// Delivery number `failure` fails, and may leave the lock taken for good.
    fn run(
        &mut self,
        mut pieces: VecDeque<(usize, Piece)>,
        failure: Option<usize>,
        rng: &mut TestRng,
    ) {
        let eagerness = 1 + rng.next_u32() % 9;
        for turn in 0..failure.map_or(1_000_000, |failure| failure + 500) {
            if (self.flying.is_empty() || rng.next_u32() % 10 < eagerness)
                && let Some((who, piece)) = pieces.pop_front()
            {
                self.origins[who].queue.push_back(piece);
                self.drive(who);
            } else if self.flying.is_empty() {
                return;
            } else {
                self.deliver(rng.next_u32() as usize % self.flying.len(), failure == Some(turn));
            }
        }
    }
}

const ORIGINS: usize = 3;

/// Pieces of up to four cells, which is a chunk if the cells are large.
fn pieces() -> impl Strategy<Value = VecDeque<(usize, Piece)>> {
    let effect = prop_oneof![
        12 => any::<Cell>().prop_map(Effect::Mix),
        4 => any::<Cell>().prop_map(Effect::Replace),
        4 => Just(Effect::Read),
        1 => any::<Cell>().prop_map(Effect::Delegated),
    ];
    let cells = prop_oneof![
        (0..8usize, 1..=4usize).prop_map(|(first, len)| first..first + len),
        (0..CELLS / 4).prop_map(|chunk| 4 * chunk..4 * chunk + 4),
    ];
    let piece = (cells, effect).prop_map(|(cells, effect)| Piece { cells, effect });
    vec((0..ORIGINS, piece), 0..80).prop_map(VecDeque::from)
}

fn assert_all_applied(pieces: VecDeque<(usize, Piece)>, cell: usize, rng: &mut TestRng) {
    let (mut network, count) = (Network::new(ORIGINS, cell), pieces.len());
    network.run(pieces, None, rng);
    assert_eq!(network.origins.iter().map(|origin| origin.retired).sum::<usize>(), count);
    assert!(
        network.holder.is_none() && network.origins.iter().all(|origin| origin.chain.is_idle())
    );
    assert_eq!(network.memory, network.model);
}

proptest! {
    #[test]
    fn pieces_apply_atomically_and_in_order_however_completions_are_reordered(
        pieces in pieces(),
        cell in prop_oneof![Just(1), Just(LARGE_CELL)],
        mut rng in Just(()).prop_perturb(|(), rng| rng),
    ) {
        assert_all_applied(pieces, cell, &mut rng);
    }

    /// `drive` and `take` hold the assertions: no step follows, so nothing is retired or unlocked.
    #[test]
    fn a_failed_chain_stops_whatever_completes_later(
        pieces in pieces(),
        failure in 0..200usize,
        mut rng in Just(()).prop_perturb(|(), rng| rng),
    ) {
        let mut network = Network::new(ORIGINS, 1);
        network.run(pieces, Some(failure), &mut rng);
        for origin in network.origins.iter_mut().filter(|origin| origin.failed) {
            prop_assert_eq!(origin.chain.next(true), None);
        }
    }
}

#[test]
fn queues_longer_than_a_round_are_all_applied() {
    let mut rng = TestRng::deterministic_rng(proptest::test_runner::RngAlgorithm::XorShift);
    for (count, len, cell) in [(20_000, 1, 1), (100, 4, LARGE_CELL)] {
        let piece = |nth: usize| Piece {
            cells: nth * len % CELLS..nth * len % CELLS + len,
            effect: Effect::Mix(nth as Cell),
        };
        let mut network = Network::new(1, cell);
        network.origins[0].queue.extend((1..count).map(piece));
        network.run([(0, piece(0))].into(), None, &mut rng);
        assert!(network.origins[0].retired == count && network.memory == network.model);
    }
}
