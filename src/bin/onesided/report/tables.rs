//! The tables that the summary and the page have in common.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use onesided::raw::profile::{Tally, Traffic};

use super::summary::{Summary, volume};
use super::words::{self, bytes, count, percent, sum, time};

pub struct Table {
    pub title: &'static str,
    pub columns: &'static [&'static str],
    /// The most telling come first.
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// Whether a column holds figures, which line up on the right.
    pub fn is_figure(&self, column: usize) -> bool {
        const WORDS: [&str; 11] = [
            "window", "kind", "routes", "call", "lock of", "rank", "route", "reason", "from", "to",
            "most by",
        ];
        !WORDS.contains(&self.columns[column])
    }
}

fn by_time(mut rows: Vec<(Vec<String>, Tally)>, summary: &Summary) -> Vec<Vec<String>> {
    rows.sort_by_key(|(_, tally)| Reverse(tally.time));
    let row = |(mut row, tally): (Vec<String>, Tally)| {
        let (share, mean) = (summary.share(tally.time), tally.time / tally.count.max(1));
        row.extend([
            count(tally.count),
            time(tally.time),
            percent(share),
            time(mean),
            time(tally.longest),
        ]);
        row
    };
    rows.into_iter().map(row).collect()
}

pub fn windows(summary: &Summary) -> Table {
    let rows = summary.windows.iter().map(|(label, window)| {
        let (operations, moved) = volume(&window.traffic);
        let routes = BTreeSet::from_iter(window.traffic.iter().map(|each| each.route.clone()));
        let label = match window.windows {
            0 | 1 => label.clone(),
            many => format!("{label} ({} of them)", count(many)),
        };
        let (routes, share) = (words::list(routes, 3), percent(summary.share(window.time())));
        vec![
            label,
            window.kind.clone(),
            routes,
            count(operations),
            bytes(moved),
            time(window.time()),
            share,
        ]
    });
    let columns = &["window", "kind", "routes", "operations", "bytes", "time", "share"];
    Table { title: "Windows", columns, rows: rows.collect() }
}

pub fn calls(summary: &Summary) -> Table {
    let scopes = summary.windows.iter().map(|(label, window)| (label.as_str(), &window.calls));
    let rows = scopes.chain([("none", &summary.calls)]).flat_map(|(label, calls)| {
        calls.iter().map(move |(call, tally)| (vec![label.into(), call.clone()], *tally))
    });
    let columns = &["window", "call", "calls", "time", "share", "mean", "longest"];
    Table { title: "Time in each call", columns, rows: by_time(rows.collect(), summary) }
}

pub fn locks(summary: &Summary) -> Table {
    let rows = summary.windows.iter().flat_map(|(label, window)| {
        window.locks.iter().map(|(owner, tally)| {
            let owner = owner.map_or("other ranks".into(), |owner| format!("rank {owner}"));
            (vec![label.clone(), owner], *tally)
        })
    });
    let columns = &["window", "lock of", "waits", "time", "share", "mean", "longest"];
    Table { title: "Time waited for each lock", columns, rows: by_time(rows.collect(), summary) }
}

pub fn waits(summary: &Summary) -> Table {
    let mut by_rank = BTreeMap::<_, (Tally, (u64, usize))>::new();
    for (&(waiter, rank), tally) in &summary.waits {
        let (all, most) = by_rank.entry(rank).or_default();
        all.add(*tally);
        *most = (tally.time, waiter).max(*most);
    }
    let rows = by_rank.into_iter().map(|(rank, (tally, (_, most)))| {
        (vec![format!("rank {rank}"), format!("rank {most}")], tally)
    });
    let columns = &["rank", "most by", "waits", "time", "share", "mean", "longest"];
    Table { title: "Time waited for each rank", columns, rows: by_time(rows.collect(), summary) }
}

pub fn sizes(summary: &Summary) -> Table {
    let rows = size_classes(summary).into_iter().map(|(call, classes)| {
        let all = sum(classes.iter().copied());
        let up_to = |share: f64| {
            let mut seen = 0;
            let mut passes = |count: &u64| {
                seen = sum([seen, *count]);
                seen as f64 >= share * all as f64
            };
            bytes(1 << classes.iter().position(&mut passes).unwrap_or(0))
        };
        vec![call.into(), count(all), up_to(0.5), up_to(0.9), up_to(1.0)]
    });
    let columns = &["call", "operations", "half up to", "90% up to", "all up to"];
    Table { title: "Sizes", columns, rows: rows.collect() }
}

/// By call, how many operations had up to 1, 2, 4, 8 bytes and so on.
pub fn size_classes(summary: &Summary) -> BTreeMap<&str, Vec<u64>> {
    let mut all = BTreeMap::<_, Vec<u64>>::new();
    for (call, counts) in summary.windows.iter().flat_map(|(_, window)| &window.sizes) {
        let sums = all.entry(call.as_str()).or_default();
        sums.resize(sums.len().max(counts.len()), 0);
        sums.iter_mut().zip(counts).for_each(|(all, count)| *all = sum([*all, *count]));
    }
    all
}

pub fn routes(summary: &Summary) -> Table {
    let mut routes = BTreeMap::<_, Vec<&Traffic>>::new();
    for traffic in summary.pairs.values().flatten() {
        routes.entry((&traffic.route, &traffic.reason)).or_default().push(traffic);
    }
    let mut routes = Vec::from_iter(routes);
    routes.sort_by_key(|(_, pairs)| Reverse(volume(pairs.iter().copied())));
    let rows = routes.into_iter().map(|((route, reason), pairs)| {
        let (operations, moved) = volume(pairs.iter().copied());
        vec![
            route.clone(),
            count(pairs.len() as u64),
            count(operations),
            bytes(moved),
            reason.clone(),
        ]
    });
    let columns = &["route", "pairs", "operations", "bytes", "reason"];
    Table { title: "Routes", columns, rows: rows.collect() }
}

pub fn pairs(summary: &Summary) -> Table {
    let mut alike = BTreeMap::<_, (Vec<usize>, Vec<&Traffic>)>::new();
    for (&(origin, target), all) in &summary.pairs {
        for traffic in all {
            let (targets, each) =
                alike.entry((origin, &traffic.route, &traffic.reason)).or_default();
            targets.push(target);
            each.push(traffic);
        }
    }
    let rows = alike.into_iter().map(|((origin, route, reason), (targets, traffic))| {
        let ((operations, moved), from) = (volume(traffic), format!("rank {origin}"));
        vec![
            from,
            words::ranks(targets),
            route.clone(),
            count(operations),
            bytes(moved),
            reason.clone(),
        ]
    });
    let columns = &["from", "to", "route", "operations", "bytes", "reason"];
    Table { title: "The route of each pair", columns, rows: rows.collect() }
}
