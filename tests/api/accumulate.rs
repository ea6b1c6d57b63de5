//! What accumulates compute, and in what order.

use std::fmt::Debug;

use onesided::{
    Bool, Complex, Element, ErrorKind, Hints, Integer, LongDouble, Op, Result, ValueIndex, World,
};

use crate::support::{Access, assert_all, each_window, on, on_windows, refused, right};

/// Checks `op(target, origin) == expected` through every call that takes an `Op`.
fn check<T: Element + PartialEq + Debug>(world: &World, cases: &[(Op, T, T, T)]) -> Result<()> {
    const LEN: usize = 37;
    let peer = right(world);
    each_window::<T>(world, 2 * LEN + 1, |window, site| {
        window.lock_all(|epoch| {
            for &(op, target, origin, expected) in cases {
                let (data, mut old) = ([origin; LEN], [origin; LEN]);
                epoch.rput(vec![target; 2 * LEN + 1], peer, site.at(peer, 0))?.wait()?;
                epoch.flush(peer)?;
                epoch.scope(|epoch| {
                    if op != Op::NoOp {
                        epoch.accumulate(&data, peer, site.at(peer, 0), op)?;
                    }
                    epoch.get_accumulate(&data, &mut old, peer, site.at(peer, LEN), op)
                })?;
                assert_eq!(old, [target; LEN], "{op:?}");
                assert_eq!(epoch.fetch_and_op(origin, peer, site.at(peer, 2 * LEN), op)?, target);
                epoch.flush(peer)?;
                let new = epoch.rget(vec![origin; 2 * LEN + 1], peer, site.at(peer, 0))?.wait()?;
                assert_eq!(new, [expected; 2 * LEN + 1], "{op:?}");
            }
            Ok(())
        })
    })
}

macro_rules! check_integers {
    ($world:expr, $($type:ty),*) => {$(
        let (a, b) = (<$type>::MAX - 5, <$type>::MIN + 12);
        check::<$type>($world, &[
            (Op::Sum, a, 12, a.wrapping_add(12)),
            (Op::Product, a, 3, a.wrapping_mul(3)),
            (Op::Min, a, b, b),
            (Op::Max, b, a, a),
            (Op::LogicalAnd, 2, 4, 1),
            (Op::LogicalOr, 0, a, 1),
            (Op::LogicalXor, 2, 4, 0),
            (Op::BitAnd, a, b, a & b),
            (Op::BitOr, a, b, a | b),
            (Op::BitXor, a, b, a ^ b),
            (Op::Replace, a, b, b),
            (Op::NoOp, a, b, a),
        ])?;
    )*};
}

#[test]
fn every_reduction_works_on_every_integer() {
    on(2, |world| {
        check_integers!(world, i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);
        Ok(())
    });
}

#[test]
fn half_floats_round_to_the_nearest_even() {
    // From `edge` on, the type has only even integers.
    fn cases<T: Copy>(real: fn(f32) -> T, edge: f32) -> [(Op, T, T, T); 5] {
        [
            (Op::Sum, edge, 1.0, edge),
            (Op::Sum, edge, 3.0, edge + 4.0),
            (Op::Product, 1.5, -2.0, -3.0),
            (Op::Min, 1.5, -2.0, -2.0),
            (Op::Max, -2.0, 1.5, 1.5),
        ]
        .map(|(op, target, origin, result)| (op, real(target), real(origin), real(result)))
    }
    on(2, |world| {
        check(world, &cases(onesided::f16::from_f32, 2048.0))?;
        check(world, &cases(onesided::bf16::from_f32, 256.0))
    });
}

fn check_reals<T: Element + PartialEq + Debug>(world: &World, real: fn(f64) -> T) -> Result<()>
where
    Complex<T>: Element,
{
    let results = [(Op::Sum, -0.5), (Op::Product, -3.0), (Op::Min, -2.0), (Op::Max, 1.5)];
    check(world, &results.map(|(op, result)| (op, real(1.5), real(-2.0), real(result))))?;

    let complex = |re, im| Complex::new(real(re), real(im));
    let (a, b) = (complex(1.0, 2.0), complex(3.0, -4.0));
    let results =
        [(Op::Sum, complex(4.0, -2.0)), (Op::Product, complex(11.0, 2.0)), (Op::Replace, b)];
    check(world, &results.map(|(op, result)| (op, a, b, result)))
}

fn check_located<V: Copy + PartialEq + Debug>(world: &World, low: V, high: V) -> Result<()>
where
    ValueIndex<V>: Element,
{
    let pair = ValueIndex::new;
    let cases = [
        (Op::MinLoc, pair(high, 1), pair(low, 2), pair(low, 2)),
        (Op::MaxLoc, pair(high, 3), pair(low, 2), pair(high, 3)),
        (Op::MinLoc, pair(low, 5), pair(low, -4), pair(low, -4)),
        (Op::MaxLoc, pair(low, 4), pair(low, 5), pair(low, 4)),
        (Op::Replace, pair(low, 4), pair(high, 5), pair(high, 5)),
    ];
    check(world, &cases)
}

#[test]
fn every_reduction_works_on_the_other_elements() {
    on(2, |world| {
        check_reals(world, |value| value as f32)?;
        check_reals(world, |value| value)?;
        check_reals(world, LongDouble::from)?;
        check_located(world, -1.5_f32, 2.5)?;
        check_located(world, -1.5_f64, 2.5)?;
        check_located(world, -1_i32, 2)?;
        check_located(world, i64::MIN, 2)?;
        check_located(world, LongDouble::from(-1.5), LongDouble::from(2.5))?;
        let (yes, no) = (Bool::from(true), Bool::from(false));
        let cases = [(Op::LogicalAnd, no), (Op::LogicalOr, yes), (Op::LogicalXor, yes)];
        check(world, &cases.map(|(op, result)| (op, yes, no, result)))
    });
}

#[test]
fn long_double_keeps_more_than_an_f64() {
    on_windows::<LongDouble>(2, 1, |world, window, site| {
        let terms = [1.0, f64::EPSILON / 8.0, -1.0].map(LongDouble::from);
        let (peer, at) = (right(world), site.at(right(world), 0));
        window.fence(|epoch| {
            terms.chunks(1).try_for_each(|term| epoch.accumulate(term, peer, at, Op::Sum))
        })?;
        assert_eq!(site.local(window).load(0)?.to_f64(), f64::EPSILON / 8.0);
        Ok(())
    });
}

#[test]
fn accumulates_of_one_origin_keep_their_order() {
    for len in [2, 40_000] {
        on_windows::<u64>(2, 2 * len, |world, window, site| {
            let peer = right(world);
            let [five, three, one] = [5, 3, 1].map(|value| vec![value; len]);
            for access in Access::EVERY {
                let mut seen = vec![0; len];
                access.run(world, window, peer, |epoch| {
                    epoch.accumulate(&five, peer, site.at(peer, 0), Op::Replace)?;
                    epoch.accumulate(&three, peer, site.at(peer, 0), Op::Sum)?;
                    epoch.accumulate(&one, peer, site.at(peer, len / 2), Op::Sum)?;
                    epoch.get_accumulate(&[], &mut seen, peer, site.at(peer, 0), Op::NoOp)
                })?;
                let expected = |index| if index < len / 2 { 8 } else { 9 };
                assert_all(&seen, expected);
                assert_all(&site.settled(world, window)?[..len], expected);
            }
            Ok(())
        });
    }
}

fn check_narrow<T: Integer + From<u8> + PartialEq + Debug>(world: &World) -> Result<()> {
    let (peer, guard) = (right(world), T::from(0xaa));
    each_window::<T>(world, 11, |window, site| {
        for cell in 1..10 {
            site.local(window).write(0, &[guard; 11])?;
            let at = site.at(peer, cell);
            window.fence(|epoch| {
                assert_eq!(epoch.fetch_and_op(1.into(), peer, at, Op::Replace)?, guard);
                assert_eq!(epoch.fetch_add(2.into(), peer, at)?, 1.into());
                assert_eq!(epoch.compare_and_swap(9.into(), 7.into(), peer, at)?, 3.into());
                assert_eq!(epoch.compare_and_swap(3.into(), 4.into(), peer, at)?, 3.into());
                Ok(())
            })?;
            assert_all(&site.local(window).to_vec(), |i| if i == cell { 4.into() } else { guard });
        }
        Ok(())
    })
}

#[test]
fn atomics_of_any_width_leave_their_neighbours_alone() {
    on(2, |world| {
        check_narrow::<u8>(world)?;
        check_narrow::<u16>(world)?;
        check_narrow::<u32>(world)?;
        check_narrow::<u128>(world)
    });
}

#[test]
fn single_word_atomics_take_no_lock_and_refuse_the_rest() {
    on(3, |world| {
        let hinted = world.with_hints(Hints::SINGLE_WORD_ATOMICS);
        each_window::<u32>(&hinted, 3, |window, site| {
            let locks = world.stats().chain_locks;
            let bit = [1 << world.rank()];
            window.lock_all(|epoch| {
                for _ in 0..100 {
                    epoch.fetch_add(1, 0, site.at(0, 0))?;
                    epoch.accumulate(&[2], 0, site.at(0, 0), Op::Sum)?;
                }
                epoch.accumulate(&bit, 0, site.at(0, 1), Op::BitOr)?;
                epoch.compare_and_swap(0, 7, 0, site.at(0, 2))?;
                let hint = ["single"];
                refused(epoch.accumulate(&[1, 1], 0, site.at(0, 0), Op::Sum), ErrorKind::Op, &hint);
                refused(epoch.fetch_and_op(1, 0, site.at(0, 0), Op::Max), ErrorKind::Op, &hint);
                Ok(())
            })?;
            let words = site.settled(world, window)?;
            assert_eq!(words, if world.rank() == 0 { [900, 0b111, 7] } else { [0; 3] });
            assert_eq!(world.stats().chain_locks, locks);
            Ok(())
        })
    });
}

#[test]
fn single_word_bitwise_atomics_work_on_any_rank() {
    on(2, |world| {
        each_window::<u64>(&world.with_hints(Hints::SINGLE_WORD_ATOMICS), 1, |window, site| {
            // Both ranks work on the same words, each in its own half.
            let (shift, half) = (32 * world.rank(), u64::from(u32::MAX));
            let steps = [
                (Op::BitOr, 0b1100 << shift, 0),
                (Op::BitXor, 0b1010 << shift, 0b1100),
                (Op::BitAnd, !(0b0100 << shift), 0b0110),
                (Op::BitXor, 0b0010 << shift, 0b0010),
            ];
            window.lock_all(|epoch| {
                for target in (0..20).map(|round| round % 2) {
                    for (op, operand, old) in steps {
                        let word = epoch.fetch_and_op(operand, target, site.at(target, 0), op)?;
                        assert_eq!(word >> shift & half, old, "{op:?} on rank {target}");
                    }
                }
                Ok(())
            })
        })
    });
}

#[test]
fn unordered_accumulates_all_apply() {
    on(3, |world| {
        each_window::<u64>(&world.with_hints(Hints::UNORDERED_ACCUMULATES), 100, |window, site| {
            let (peer, at) = (right(world), site.at(right(world), 0));
            let ones = [1; 100];
            window.fence(|epoch| {
                (1..=100).try_for_each(|len| epoch.accumulate(&ones[..len], peer, at, Op::Sum))
            })?;
            assert_all(&site.local(window).to_vec(), |index| 100 - index as u64);
            Ok(())
        })
    });
}
