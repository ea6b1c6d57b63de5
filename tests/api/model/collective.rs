//! A generated series of collectives, some of them spoilt on one rank. Every rank knows what every
//! other gives, and so what each call must return.

use fastrand::Rng;
use onesided::{ErrorKind, Op, Result, World};

const KINDS: u8 = 9;
const REFUSALS: [ErrorKind; 4] =
    [ErrorKind::Argument, ErrorKind::Rank, ErrorKind::Op, ErrorKind::Type];
const OPS: [Op; 5] = [Op::Sum, Op::Max, Op::Min, Op::BitXor, Op::Product];

#[derive(Clone, Copy, Debug, PartialEq)]
struct Call {
    kind: u8,
    len: usize,
    op: Op,
    root: usize,
    salt: u64,
    is_spoilt: bool,
}

/// Panics unless the calls of `seed`, with up to `largest` elements, do as they should.
pub fn check(world: &World, seed: u64, largest: usize) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let mut members = Vec::from_iter(0..world.size());
    rng.shuffle(&mut members);
    members.truncate(rng.usize(1..=2 * world.size()));
    let Ok(group) = world.subgroup(&members, seed) else { return Ok(()) };
    for _ in 0..8 {
        let call = Call::draw(&mut rng, group.size(), largest);
        let (stray, odd_one) =
            (Call::draw(&mut rng, group.size(), largest), rng.usize(..group.size()));
        let stray = if rng.bool() { stray } else { call.spoilt(&mut rng, group.size()) };
        if rng.u8(..3) == 0 && group.size() > 1 && (stray.kind != call.kind || stray.is_spoilt) {
            let made = if group.rank() == odd_one { stray } else { call }.make(&group);
            match made {
                Ok(_) => panic!("{call:?} met {stray:?} with seed {seed}, and succeeded"),
                Err(error) if REFUSALS.contains(&error.kind()) => {}
                Err(error) => return Err(error),
            }
        } else {
            assert!(call.make(&group)?, "{call:?} on {members:?} with seed {seed}");
        }
    }
    Ok(())
}

impl Call {
    fn draw(rng: &mut Rng, size: usize, largest: usize) -> Self {
        let longest = [2, 100, largest][rng.usize(..3)];
        let (len, op) = (rng.usize(..=longest), OPS[rng.usize(..OPS.len())]);
        let (kind, root, salt) = (rng.u8(..KINDS), rng.usize(..size), rng.u64(..));
        Self { kind, len, op, root, salt, is_spoilt: false }
    }

    /// The same call with one argument that is bad, or unlike the other ranks'.
    fn spoilt(self, rng: &mut Rng, size: usize) -> Self {
        let (call, root) = (Self { is_spoilt: true, ..self }, [size, usize::MAX][rng.usize(..2)]);
        match (self.kind, rng.bool()) {
            (0..=2, true) => Self { op: [Op::Replace, Op::MinLoc][rng.usize(..2)], ..call },
            (3, true) | (4, _) | (5, true) => Self { root, ..call },
            (0..=3 | 7, _) => Self { len: self.len + 1, ..call },
            // These take any lengths, so `make` gives them elements without size.
            _ => Self { kind: self.kind + KINDS, ..call },
        }
    }

    /// What `from` has for `to`.
    fn part(self, from: usize, to: usize, is_ragged: bool) -> Vec<u32> {
        let mut rng = Rng::with_seed(self.salt ^ (from << 20 | to) as u64);
        let len = if is_ragged { [0, 1, self.len][rng.usize(..3)].min(self.len) } else { self.len };
        let first = rng.u32(..);
        (0..len as u32).map(|at| first.wrapping_add(at).wrapping_mul(0x9e37_79b9) | 1).collect()
    }

    /// Whether the call returned what it should.
    fn make(self, group: &World) -> Result<bool> {
        let Self { op, root, .. } = self;
        let (me, size) = (group.rank(), group.size());
        let all = |to, ragged| Vec::from_iter((0..size).map(|from| self.part(from, to, ragged)));
        let mine = |ragged| Vec::from_iter((0..size).map(|to| self.part(me, to, ragged)));
        let reduced = |ranks| {
            let combine = |(left, right)| combine(op, left, right);
            let parts = all(0, false).into_iter().take(ranks);
            parts.reduce(|sum, part| sum.into_iter().zip(part).map(combine).collect())
        };
        let (even, ragged) = (self.part(me, 0, false), self.part(me, 0, true));
        Ok(match self.kind {
            0 => Some(group.allreduce(even, op)?) == reduced(size),
            1 => group.reduce(even, op, root)? == reduced(size).filter(|_| me == root),
            2 => Some(group.scan(even, op)?) == reduced(me + 1),
            3 => {
                let mut data = even;
                group.broadcast(&mut data, root)?;
                data == self.part(root, 0, false)
            }
            4 => group.gather(me, root)? == (me == root).then(|| Vec::from_iter(0..size)),
            5 => group.gatherv(&ragged, root)? == (me == root).then(|| all(0, true)),
            6 => group.allgatherv(&ragged)? == all(0, true),
            7 => {
                let mut result = vec![0; size * self.len];
                group.alltoall(&mine(false).concat(), &mut result)?;
                result == all(me, false).concat()
            }
            8 => group.alltoallv(&mine(true))? == all(me, true),
            14 => group.gatherv(&[()], root).map(|_| false)?,
            15 => group.allgatherv(&[()]).map(|_| false)?,
            _ => group.alltoallv(&vec![[()]; size]).map(|_| false)?,
        })
    }
}

/// What `op` makes of an element and a value.
pub fn combine(op: Op, element: u32, value: u32) -> u32 {
    match op {
        Op::Sum => element.wrapping_add(value),
        Op::Product => element.wrapping_mul(value),
        Op::Max => element.max(value),
        Op::Min => element.min(value),
        Op::BitXor => element ^ value,
        Op::Replace => value,
        _ => unreachable!("no program draws {op:?}"),
    }
}
