//! The watchdog of a large job prints one report, which fits a screen.

use std::time::Duration;

use onesided::machine::{Adapter, Cluster, align, counts, expect_silences, now, printed, rest};
use onesided::{Progress, Result, World};

use crate::support::values;

const LIMIT: Duration = Duration::from_secs(1);
/// Rank 0 is not stuck, so some other has to report. All waves have had their turn by then.
const END: Duration = Duration::from_millis(3500);

/// The first half of the ranks poll one word, the next quarter each a word of their own, and the
/// rest wait in a barrier. Returns what the rank has printed, and how many messages it has sent.
fn stuck(world: &World) -> Result<(String, u64)> {
    let (rank, size) = (world.rank(), world.size());
    let window = world.allocate::<u64>(2)?;
    window.set_name("flags");
    align(size);
    expect_silences();
    let end = now() + END;
    window.lock_all(|epoch| {
        while rank < size / 4 * 3 && now() < end {
            match rank {
                0 => _ = world.progress(),
                _ => _ = epoch.fetch_add(0, if rank < size / 2 { 1 } else { rank }, 1)?,
            }
            rest(Duration::from_millis(100));
        }
        Ok(())
    })?;
    world.barrier()?;
    Ok((printed(), counts().messages))
}

fn check(ranks: usize) {
    let mut cluster = Cluster { finalizes: false, ..Cluster::new(ranks, 1, Adapter::MLX5) };
    cluster.config = cluster.config.progress(Progress::Manual).watchdog(LIMIT);
    // SAFETY: the program stores nothing outside its rank, and its result shares nothing.
    let all = values(unsafe { cluster.run(0, false, stuck) });
    let report = String::from_iter(all.iter().map(|(printed, _)| printed.as_str()));
    let messages = all.iter().map(|(_, messages)| messages).sum::<u64>() / ranks as u64;
    println!("{report}{messages} simulated messages for each of {ranks} ranks");
    assert_eq!(report.matches("this is the watchdog's report").count(), 1);
    assert!(report.lines().map(|line| line.len().div_ceil(100)).sum::<usize>() <= 24);
    for words in [
        format!("ranks 1-{} have polled", ranks / 2 - 1),
        "on window \"flags\"; the word at offset 8 of rank 1 does not change".into(),
        format!("-{} have polled", ranks / 4 * 3 - 1),
        format!("ranks {}-{} have waited", ranks / 4 * 3, ranks - 1),
    ] {
        assert!(report.contains(&words), "no {words:?}");
    }
}

#[test]
fn a_report_fits_a_screen() {
    check(128);
}

#[test]
#[ignore = "it takes minutes and much memory; `make scale-sim` runs it"]
fn a_report_fits_a_screen_at_scale() {
    check(16_384);
}
