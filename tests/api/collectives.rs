//! Typed collectives: what the generated programs leave out.

use harness::Setup;
use onesided::{Bool, Complex, ErrorKind, Op, ValueIndex};

use crate::support::{assert_all, impatient, meet, refused, within};

/// Collectives use no route, but only the way that messages take.
pub const CARRIERS: &[Setup] = &[Setup::AUTO, Setup::AUTO_TCP, Setup::RDMA_SHM];

#[test]
fn reductions_take_every_kind_of_element_and_of_buffer() {
    within(harness::job(3).only(CARRIERS), |world| {
        let me = world.rank();
        assert_eq!(world.allreduce(Complex::new(0.0, 2.0), Op::Product)?, Complex::new(0.0, -8.0));
        let votes = world.allreduce([Bool::from(me == 1), false.into()], Op::LogicalOr)?;
        assert_eq!(votes.map(bool::from), [true, false]);

        // These have 12 bytes, which no piece of a message may split.
        let bid = |at: usize| ValueIndex::new(((at + me) % 3) as f64, me as i32);
        let best = world.allreduce(Vec::from_iter((0..50_000).map(bid)), Op::MinLoc)?;
        assert_all(&best, |at| ValueIndex::new(0.0, ((3 - at % 3) % 3) as i32));

        let mut mine = vec![me; 50_000];
        assert_eq!(world.reduce(&mut mine[..], Op::Sum, 1)?.is_some(), me == 1);
        assert_all(&mine, |_| if me == 1 { 3 } else { me });
        Ok(())
    });
}

#[test]
fn all_ranks_round_a_sum_alike() {
    within(harness::job(5).only(&[Setup::AUTO]), |world| {
        for len in [3, 30_000] {
            let mut rng = fastrand::Rng::with_seed(world.rank() as u64);
            let mine = Vec::from_iter((0..len).map(|_| rng.f32() * 10_f32.powi(rng.i32(0..6))));
            let sums = world.allgatherv(&world.allreduce(mine, Op::Sum)?)?;
            assert!(sums.iter().all(|sum| *sum == sums[0]));
        }
        Ok(())
    });
}

#[test]
fn collectives_that_disagree_fail_on_every_rank_and_leave_the_group_in_step() {
    within(harness::job(3).only(CARRIERS), |world| {
        let odd = world.rank() == 2;
        let either = |usual: usize, other| if odd { other } else { usual };
        let differ = ErrorKind::Argument;

        let types = match odd {
            true => world.allreduce(1_i64, Op::Sum).map(drop),
            false => world.allreduce(1.0, Op::Sum).map(drop),
        };
        refused(types, ErrorKind::Type, &["I64", "F64"]);
        refused(world.scan(1, if odd { Op::Max } else { Op::Sum }), differ, &["Max", "Sum"]);
        refused(world.allreduce(vec![0; either(1, 100_000)], Op::Sum), differ, &["100000"]);
        refused(world.reduce(1, Op::Sum, either(0, 1)), differ, &["rank 0", "rank 1"]);
        refused(world.gather(1, either(0, 7)), if odd { ErrorKind::Rank } else { differ }, &["7"]);
        let types = match odd {
            true => world.allgatherv(&[1_f32]).map(drop),
            false => world.allgatherv(&[1_u32]).map(drop),
        };
        refused(types, ErrorKind::Type, &["f32", "u32"]);
        let types = match odd {
            true => world.broadcast(&mut [1_f32], 0),
            false => world.broadcast(&mut [1_u32], 0),
        };
        refused(types, ErrorKind::Type, &["f32", "u32"]);
        for len in [2, 100_000] {
            let mut data = vec![world.rank(); either(len, 1)];
            refused(world.broadcast(&mut data, 1), differ, &["broadcast of 8 bytes"]);
            assert_all(&data, |_| world.rank());
        }
        refused(world.alltoall(&[0; 3], &mut vec![0; either(3, 6)]), differ, &["3 and 6"]);
        let len = either(3, 300_000);
        refused(world.alltoall(&vec![0_u8; len], &mut vec![0; len]), differ, &["100000 bytes"]);
        refused(world.alltoallv(&vec![[0]; either(3, 2)]), differ, &["2 parts"]);
        let calls = match world.rank() {
            0 => world.barrier(),
            1 => world.allocate::<u8>(1).map(drop),
            _ => world.allreduce(vec![0; 100_000], Op::Sum).map(drop),
        };
        refused(calls, differ, &["different collective calls"]);

        refused(world.allreduce(1.0, Op::BitOr), ErrorKind::Op, &["BitOr", "F64"]);
        refused(world.allreduce(1, Op::Replace), ErrorKind::Op, &["Replace"]);
        refused(world.gatherv(&[1], 3), ErrorKind::Rank, &["root 3"]);
        refused(world.alltoall(&[0; 4], &mut [0; 4]), differ, &["equal"]);

        // These are one type by two names.
        let all = match odd {
            true => world.allgatherv(&[7_usize])?.concat().len(),
            false => world.allgatherv(&[7_u64])?.concat().len(),
        };
        assert_eq!(world.allreduce(all, Op::Sum)?, 9);
        Ok(())
    });
}

#[test]
fn a_rank_that_has_given_up_a_large_call_fails_the_one_that_comes_late() {
    within(impatient(2).only(&CARRIERS[..2]), |world| {
        let group = world.subgroup(&[0, 1], 1)?;
        let mut data = vec![1_u64; 1 << 18];
        if world.rank() == 0 {
            refused(group.allreduce(&mut data, Op::Sum), ErrorKind::Timeout, &["rank 1"]);
        }
        meet(world.rank(), "timed out")?;
        if world.rank() == 1 {
            refused(group.allreduce(&mut data, Op::Sum), ErrorKind::Protocol, &["rank 0 gave up"]);
        }
        while world.barrier().is_err_and(|error| error.kind() == ErrorKind::Timeout) {}
        // What rank 1 has sent by now must not have reached the buffer.
        assert_all(&data, |_| 1);
        refused(group.barrier(), ErrorKind::Epoch, &["allreduce", "new tag"]);
        assert_all(&world.allreduce(data, Op::Sum)?, |_| 2);
        Ok(())
    });
}
