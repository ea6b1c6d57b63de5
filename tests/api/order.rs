//! One origin's operations on one location take effect in the order of issue, with no flush between.

use onesided::Op;
use onesided::raw::{Assert, Backing, Buffer, Call, Options, Shape, Target, Targets, Window};

use crate::support::*;

#[test]
fn a_get_sees_the_accumulate_before_it() {
    on(2, |world| {
        for len in [1, 20, 3000] {
            each_window::<u64>(world, len, |window, site| {
                let (to, ones) = (right(world), vec![1; len]);
                window.lock_all(|epoch| {
                    for count in 1..=20 {
                        epoch.accumulate(&ones, to, site.at(to, 0), Op::Sum)?;
                        let seen = epoch.rget(vec![0; len], to, site.at(to, 0))?.wait()?;
                        assert_eq!(seen, vec![count; len]);
                    }
                    Ok(())
                })
            })?;
        }
        Ok(())
    });
}

/// Large gets are answered from where they lie, and may go around the frames.
#[test]
fn any_run_of_puts_gets_and_accumulates_matches_its_order() {
    const LEN: usize = 5400;
    on(2, |world| {
        each_window::<u64>(world, LEN, |window, site| {
            let (to, mut random) = (right(world), fastrand::Rng::with_seed(world.rank() as u64));
            let (mut model, mut requests) = (vec![0; LEN], Vec::new());
            window.lock_all(|epoch| {
                for value in 1..200 {
                    let len = [1, 3, 200, 5000][random.usize(..4)];
                    let start = random.usize(..4) * random.usize(..100);
                    let (at, covered) = (site.at(to, start), &mut model[start..start + len]);
                    let (request, expected) = match random.usize(..3) {
                        0 => {
                            covered.fill(value);
                            (epoch.rput(vec![value; len], to, at)?, vec![value; len])
                        }
                        1 => {
                            covered.iter_mut().for_each(|element| *element += value);
                            (
                                epoch.raccumulate(vec![value; len], to, at, Op::Sum)?,
                                vec![value; len],
                            )
                        }
                        _ => (epoch.rget(vec![0; len], to, at)?, covered.to_vec()),
                    };
                    requests.push((request, expected));
                }
                for (request, expected) in requests.drain(..) {
                    assert_eq!(request.wait()?, expected);
                }
                assert_eq!(epoch.rget(vec![0; LEN], to, site.at(to, 0))?.wait()?, model);
                Ok(())
            })
        })
    });
}

#[test]
fn a_fence_ends_a_get_into_the_window_before_a_neighbour_reads_there() {
    const LEN: usize = 1024;
    harness::job(2).run(|| {
        let world = onesided::raw::World::init(&onesided::Config::new())?;
        let mut memory = vec![0_u64; 2 * LEN];
        let base = memory.as_mut_ptr();
        let backing = Backing::Borrowed { base: base.cast(), len: 16 * LEN };
        let at =
            |rank, word, len| Target { rank, displacement: word, shape: Shape::bytes(8 * len) };
        let mut seen = vec![0_u64; LEN];
        // SAFETY: the buffers outlive the window, and fences keep the accesses to each apart.
        unsafe {
            let window =
                Window::create(&world, backing, Options { unit: 8, ..Options::default() })?;
            for round in 1..=300 {
                base.write(round);
                window.fence(Assert::empty())?;
                if world.rank() == 0 {
                    window.issue(Call::get(Buffer::bytes(base.add(LEN).cast(), 8), at(1, 0, 1)))?;
                }
                window.fence(Assert::empty())?;
                if world.rank() == 1 {
                    window.issue(Call::get(
                        Buffer::bytes(seen.as_mut_ptr().cast(), 8 * LEN),
                        at(0, LEN, LEN),
                    ))?;
                }
                window.fence(Assert::empty())?;
                assert!(world.rank() == 0 || seen[0] == round, "{} in round {round}", seen[0]);
            }
            window.free()?;
        }
        world.finalize()
    });
}
