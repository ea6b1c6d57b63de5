//! What progress and waiting cost, in time and in CPU.

use std::thread::sleep;
use std::time::Duration;

use onesided::{Lock, Result, Wait, WaitMode, World};

use crate::clock::{compute, cpu_share, now, percentile, time};
use crate::transfer::Transfer;
use crate::{ORIGIN, TARGET, judge, show};

/// Each operation starts 2 ms into 10 ms that the target spends outside the library.
pub fn on_a_computing_target(world: &World) -> Result<()> {
    let window = world.allocate::<f64>(1)?;
    for transfer in Transfer::ALL {
        let mut times = Vec::new();
        for _ in 0..101 {
            world.barrier()?;
            compute(if world.rank() == TARGET { 10e3 } else { 2e3 });
            if world.rank() == ORIGIN {
                times.push(time(|| {
                    window.lock(Lock::Exclusive, TARGET, |epoch| {
                        transfer.run(epoch, &mut [1.0], 1, |_| 0)
                    })
                })?);
            }
        }
        if world.rank() == ORIGIN {
            let label = format!("lock, {transfer:?}, flush, unlock");
            judge(format!("{label}: median"), percentile(&mut times, 50), "µs", 500.0);
            show(format!("{label}: 90th"), percentile(&mut times, 90), "µs");
        }
    }
    window.free()
}

/// Both ranks sleep inside an epoch in which they have just exchanged traffic.
pub fn idle_cost(world: &World) -> Result<()> {
    let window = world.allocate::<u64>(1)?;
    let share = window.lock_all(|epoch| {
        epoch.fetch_add(1, 1 - world.rank(), 0)?;
        world.barrier()?;
        cpu_share(|| {
            sleep(Duration::from_secs(2));
            Ok(())
        })
    })?;
    judge(format!("rank {} over 2 s", world.rank()), share, "% of a core", 1.0);
    window.free()
}

/// The target waits for notifications, and each carries the time at which it was sent.
pub fn wake_ups(world: &World) -> Result<()> {
    const ROUNDS: usize = 200;
    let window = world.allocate::<f64>(ROUNDS)?;
    let mut arrived = 0;
    for mode in [WaitMode::Spin, WaitMode::Adaptive, WaitMode::Block] {
        for pause in [50.0, 5e3] {
            world.barrier()?;
            if world.rank() == ORIGIN {
                window.lock_all(|epoch| {
                    (0..ROUNDS).try_for_each(|round| {
                        compute(pause);
                        let stamp = [now()];
                        epoch.scope(|epoch| {
                            epoch.put_notify(&stamp, TARGET, round, 0)?;
                            epoch.flush(TARGET)
                        })
                    })
                })?;
                continue;
            }
            let mut delays = Vec::new();
            let share = cpu_share(|| {
                (0..ROUNDS).try_for_each(|round| {
                    arrived += 1;
                    window.wait_notifications(0, arrived, Wait::new().mode(mode))?;
                    delays.push(now() - window.local().load(round)?);
                    Ok(())
                })
            })?;
            let label = format!("{mode}, after {pause} µs");
            show(format!("{label}: median delay"), percentile(&mut delays, 50), "µs");
            show(format!("{label}: CPU"), share, "% of a core");
        }
    }
    window.free()
}
