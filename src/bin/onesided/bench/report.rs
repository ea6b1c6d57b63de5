//! Measurements as a table, and as JSON.

use std::fmt::Display;

use onesided::{Route, World};
use serde_json::{Value, json};

use super::case::{name, show_size};
use super::measure::Measurement;
use super::timing::Spread;
use super::{ORIGIN, Options};
use crate::info;

/// What all rows share, and the names of the columns.
pub fn heading(world: &World, options: &Options, route: Route) -> String {
    let (settings, target) = (world.settings(), world.size() - 1);
    let completion = format!(", completion {}", settings.completion);
    let columns = ["operation", "mode", "pattern", "size", "batch"];
    let numbers = ["median", "p99", "median", "p99", "median", "p99", "MB/s", "Mops/s"];
    [
        format!(
            "rank {ORIGIN} to rank {target}: window {}, route {route}{}, wait {}, UCX {}, {} iterations",
            name(options.window),
            if route == Route::Rdma { &completion } else { "" },
            settings.wait,
            world.info().ucx_version,
            options.iters,
        ),
        format!("{:47}{:>20}{:>20}{:>20}", "", "launch, µs", "transfer, µs", "total, µs"),
        line(columns, numbers),
    ]
    .join("\n")
}

pub fn row(result: &Measurement) -> String {
    let Measurement { case, timing, .. } = result;
    let spreads = [timing.launch, timing.transfer, timing.total];
    let times = spreads.iter().flat_map(|spread| [spread.median, spread.p99]);
    let numbers = times.chain([result.bandwidth() / 1e6, result.rate() / 1e6]);
    let (size, batch) = (show_size(case.size), case.batch_size.to_string());
    let columns = [name(case.operation), name(case.mode), name(case.pattern), size, batch];
    line(columns, numbers.map(significant))
}

fn line(columns: [impl Display; 5], numbers: impl IntoIterator<Item: Display>) -> String {
    let [operation, mode, pattern, size, batch] = columns;
    let numbers = String::from_iter(numbers.into_iter().map(|number| format!(" {number:>9}")));
    format!("{operation:<12} {mode:<7} {pattern:<10} {size:>7} {batch:>7}{numbers}")
}

/// Three significant digits, and no fewer than the integer part has.
pub fn significant(number: f64) -> String {
    let decimals = (2.0 - number.log10().floor()).clamp(0.0, 5.0) as usize;
    format!("{number:.decimals$}")
}

pub fn json(world: &World, options: &Options, results: &[Measurement]) -> Value {
    let spread =
        |Spread { median, p99, mean }| json!({ "median": median, "p99": p99, "mean": mean });
    let entry = |result: &Measurement| {
        let Measurement { case, route, timing } = result;
        json!({
            "operation": name(case.operation),
            "mode": name(case.mode),
            "pattern": name(case.pattern),
            "size": case.size,
            "batch_size": case.batch_size,
            "route": route.to_string(),
            "launch_us": spread(timing.launch),
            "transfer_us": spread(timing.transfer),
            "total_us": spread(timing.total),
            "bytes_per_second": result.bandwidth(),
            "operations_per_second": result.rate(),
        })
    };
    let mut report = info::describe(world);
    report["window"] = name(options.window).into();
    report["iters"] = json!(options.iters);
    report["warmup_iters"] = json!(options.warmup_iters);
    report["post_batch_size"] = json!(options.post_batch_size);
    report["results"] = results.iter().map(entry).collect();
    report
}
