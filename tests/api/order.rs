//! One origin's operations on one location take effect in the order of issue, with no flush between.

use onesided::Op;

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

#[test]
fn any_run_of_puts_gets_and_accumulates_matches_its_order() {
    const LEN: usize = 600;
    on(2, |world| {
        each_window::<u64>(world, LEN, |window, site| {
            let (to, mut random) = (right(world), fastrand::Rng::with_seed(world.rank() as u64));
            let (mut model, mut requests) = (vec![0; LEN], Vec::new());
            window.lock_all(|epoch| {
                for value in 1..200 {
                    let len = [1, 3, 200][random.usize(..3)];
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
