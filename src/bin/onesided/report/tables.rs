//! The tables that the summary and the page have in common.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use onesided::raw::profile::{Tally, Traffic};

use super::summary::{Summary, volume};
use super::words::{self, bytes, count, percent, sum, time};

pub struct Table {
    pub title: &'static str,
    pub columns: Vec<&'static str>,
    /// The most telling come first.
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// Whether a column holds figures, which line up on the right.
    pub fn is_figure(&self, column: usize) -> bool {
        const WORDS: [&str; 12] = [
            "window", "kind", "routes", "call", "lock of", "rank", "route", "reason", "from", "to",
            "most by", "place",
        ];
        !WORDS.contains(&self.columns[column])
    }
}

/// A table in which each row's own cells are followed by the figures of its tally.
fn by_time(
    summary: &Summary,
    title: &'static str,
    columns: &[&'static str],
    rows: impl Iterator<Item = (Vec<String>, Tally)>,
) -> Table {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|(_, tally)| Reverse(tally.time));
    let row = |(own, Tally { count: calls, time: all, longest }): (Vec<String>, Tally)| {
        let (share, mean) = (percent(summary.share(all)), time(all / calls.max(1)));
        [own, vec![count(calls), time(all), share, mean, time(longest)]].concat()
    };
    let columns = [columns, &["time", "share", "mean", "longest"]].concat();
    Table { title, columns, rows: rows.into_iter().map(row).collect() }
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
        let (kind, spent) = (window.kind.clone(), time(window.time()));
        vec![label, kind, routes, count(operations), bytes(moved), spent, share]
    });
    let columns = vec!["window", "kind", "routes", "operations", "bytes", "time", "share"];
    Table { title: "Windows", columns, rows: rows.collect() }
}

/// Each window's calls with its label, and then those on no window.
fn all_calls(summary: &Summary) -> impl Iterator<Item = (&str, &String, Tally)> {
    let scopes = summary.windows.iter().map(|(label, window)| (label.as_str(), &window.calls));
    let scopes = scopes.chain([("none", &summary.calls)]);
    scopes.flat_map(|(label, calls)| calls.iter().map(move |(call, tally)| (label, call, *tally)))
}

pub fn calls(summary: &Summary) -> Table {
    let mut totals = BTreeMap::<_, Tally>::new();
    all_calls(summary).for_each(|(_, call, tally)| totals.entry(call).or_default().add(tally));
    let rows = totals.into_iter().map(|(call, tally)| (vec![call.clone()], tally));
    by_time(summary, "Time in each call", &["call", "calls"], rows)
}

pub fn calls_by_window(summary: &Summary) -> Table {
    let rows =
        all_calls(summary).map(|(label, call, tally)| (vec![label.into(), call.clone()], tally));
    by_time(summary, "Time in each call, by window", &["window", "call", "calls"], rows)
}

/// It has no rows if no place at all is known.
pub fn sites(summary: &Summary) -> Table {
    let any_is_known = summary.sites.keys().any(|(_, place)| place.is_some());
    let mut sites = Vec::from_iter(summary.sites.iter().filter(|_| any_is_known));
    sites.sort_by_key(|(_, spent)| Reverse(**spent));
    let rows = sites.into_iter().map(|((call, place), &spent)| {
        let place = place.as_deref().unwrap_or("other places").into();
        vec![call.clone(), time(spent), percent(summary.share(spent)), place]
    });
    let columns = vec!["call", "time", "share", "place"];
    Table { title: "Time by call site", columns, rows: rows.collect() }
}

/// Ranks that were in the same call share a row.
pub fn unfinished(summary: &Summary) -> Table {
    let mut alike = BTreeMap::<_, (u64, BTreeSet<usize>, BTreeSet<usize>)>::new();
    for (rank, runtime, call) in &summary.unfinished {
        let window = call.window.map_or("none".into(), |id| summary.label(*runtime, id));
        let (longest, ranks, targets) = alike.entry((&call.call, window)).or_default();
        *longest = call.time.max(*longest);
        ranks.insert(*rank);
        targets.extend(call.rank);
    }
    let mut alike = Vec::from_iter(alike);
    alike.sort_by_key(|(_, (longest, ..))| Reverse(*longest));
    let rows = alike.into_iter().map(|((call, window), (longest, ranks, targets))| {
        let targets = if targets.is_empty() { String::new() } else { words::ranks(targets) };
        vec![words::ranks(ranks), call.clone(), targets, window, time(longest)]
    });
    let columns = vec!["from", "call", "to", "window", "longest"];
    Table { title: "Calls that had not returned", columns, rows: rows.collect() }
}

pub fn locks(summary: &Summary) -> Table {
    let rows = summary.windows.iter().flat_map(|(label, window)| {
        window.locks.iter().map(|(owner, tally)| {
            let owner = owner.map_or("other ranks".into(), |owner| format!("rank {owner}"));
            (vec![label.clone(), owner], *tally)
        })
    });
    by_time(summary, "Time waited for each lock", &["window", "lock of", "waits"], rows)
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
    by_time(summary, "Time waited for each rank", &["rank", "most by", "waits"], rows)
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
    let columns = vec!["call", "operations", "half up to", "90% up to", "all up to"];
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
        let (len, (operations, moved)) = (count(pairs.len() as u64), volume(pairs));
        vec![route.clone(), len, count(operations), bytes(moved), reason.clone()]
    });
    let columns = vec!["route", "pairs", "operations", "bytes", "reason"];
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
        let (from, to) = (format!("rank {origin}"), words::ranks(targets));
        let (operations, moved) = volume(traffic);
        vec![from, to, route.clone(), count(operations), bytes(moved), reason.clone()]
    });
    let columns = vec!["from", "to", "route", "operations", "bytes", "reason"];
    Table { title: "The route of each pair", columns, rows: rows.collect() }
}
